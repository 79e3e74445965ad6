import io
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

from mvdgp_tf.analysis import plots

NAMES = ["$x$", r"$\broken{$", "_hidden", "<script>", "=1+1"]


def drawn_texts(figure):
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(buffer, format="svg")
    return [node.text for node in ElementTree.fromstring(buffer.getvalue()).iterfind(".//{*}text")]


@pytest.mark.parametrize(
    "plot",
    [
        lambda: plots.plot_importance(dict.fromkeys([*NAMES, "bell\a"], 1.0)),
        lambda: plots.plot_embedding(np.eye(5), labels=NAMES),
        lambda: plots.plot_coverage(np.eye(5), np.ones((5, 5)), np.ones((5, 5)), NAMES),
    ],
)
def test_names_are_drawn_as_they_are_written_and_pyplot_is_not_involved(plot):
    figure = plot()
    assert set(NAMES) <= set(drawn_texts(figure))
    assert figure.canvas.manager is None


def test_validation_is_drawn_at_its_epochs():
    history = {"svgp": {"loss": [2.0]}, "fine_tuning": {"loss": [4, 3, 2, 1], "val_loss": [5, 4], "val_epoch": [1, 3]}}
    solved, tuned = plots.plot_training(history).axes
    assert "One pass" in solved.texts[0].get_text()
    assert tuned.lines[1].get_xydata().tolist() == [[2, 5], [4, 4]]


def test_thousands_of_scores_show_the_largest():
    (axes,) = plots.plot_importance({f"{'long ' * 50}{index}": index for index in range(5000)}, top=3).axes
    assert [bar.get_width() for bar in axes.patches] == [4999, 4998, 4997]
    assert all(len(label.get_text()) < 30 for label in axes.get_yticklabels())
    assert axes.get_yticklabels()[0].get_text().endswith("4999") and "5,000" in axes.get_title()


def test_a_hundred_classes_keep_a_short_legend_and_a_bounded_number_of_points():
    embedding = np.random.default_rng(0).normal(size=(5000, 3))
    (axes,) = plots.plot_embedding(embedding, labels=np.arange(5000) % 100).axes
    assert axes.get_legend().get_texts()[-1].get_text() == "82 other classes"
    assert sum(len(points.get_offsets()) for points in axes.collections) == 2000


@pytest.mark.parametrize("shape", [(1, 4), (6, 1)])
def test_an_embedding_without_two_directions_is_still_drawn(shape):
    axes = plots.plot_embedding(np.ones(shape), values=np.ones(shape[0])).axes[0]
    assert axes.collections[0].get_offsets().tolist() == [[0, 0]] * shape[0]


def test_reliability_has_a_point_per_filled_bin():
    (axes,) = plots.plot_reliability([0, 1, 1], [[0.75, 0.25], [0.75, 0.25], [0.05, 0.95]]).axes
    assert axes.collections[0].get_offsets().tolist() == [[0.75, 0.5], [0.95, 1]]


def test_squared_errors_are_drawn_as_rmse_between_the_best_and_chance():
    errors = np.arange(20.0)
    ours, chance, best = plots.plot_rejection(errors, errors // 5, squared=True).axes[0].lines
    np.testing.assert_allclose(chance.get_ydata(), np.sqrt(errors.mean()))
    assert (best.get_ydata() <= ours.get_ydata()).all() and (ours.get_ydata() <= chance.get_ydata()).all()
