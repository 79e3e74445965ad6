import numpy as np

from mvdgp_tf.analysis.latent.plots import plot_latent_space

LATENTS = np.random.default_rng(0).normal(size=(12, 3))
RELEVANCE = {"a": np.array([0.1, 0.3, 0.6]), "b": np.array([0.5, 0.0, 0.5])}


def test_classes_are_drawn_in_the_two_most_relevant_dimensions(tmp_path):
    labels = np.array(["x", "y", "y"] * 4)
    figure = plot_latent_space(LATENTS, RELEVANCE, labels)
    points, bars = figure.axes
    np.testing.assert_array_equal(points.collections[0].get_offsets(), LATENTS[labels == "x"][:, [2, 0]])
    assert [text.get_text() for text in points.get_legend().get_texts()] == ["x", "y"]
    assert [bar.get_height() for bar in bars.patches] == [0.1, 0.3, 0.6, 0.5, 0.0, 0.5]
    figure.savefig(tmp_path / "latents.png")


def test_many_numbers_get_a_colour_bar():
    assert len(plot_latent_space(LATENTS, RELEVANCE, np.arange(12.0)).axes) == 3


def test_one_dimension_is_drawn_against_the_row():
    points, _ = plot_latent_space(LATENTS[:, :1], {"a": np.ones(1)}).axes
    np.testing.assert_array_equal(points.collections[0].get_offsets(), np.column_stack([LATENTS[:, 0], range(12)]))
