import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from mvdgp_tf import ViewConcatenate
from mvdgp_tf.layers.fusion.donors import _RIDGE, ExactDonors
from mvdgp_tf.layers.fusion.memory import MEMORY_ROWS, ViewMemory
from tests.helpers import tiny_model


def test_noise_variance_is_the_variance_of_what_is_added():
    views = {"a": tf.ones([20_000, 1], tf.float64), "b": tf.zeros([20_000, 2], tf.float64)}
    np.testing.assert_array_equal(ViewConcatenate()(views)[0], [1, 0, 0])
    tf.random.set_seed(0)
    np.testing.assert_allclose(np.var(ViewConcatenate(noise_variance=4.0)(views), axis=0), 4, rtol=0.05)


@given(seed=st.integers(0, 1000), present=st.lists(st.booleans(), min_size=3, max_size=3))
def test_a_missing_view_is_its_donor_moved_by_regression_on_the_others(seed, present):
    generator, layer = np.random.default_rng(seed), ViewMemory(6, "float64")
    memory = generator.normal(size=(200, 3)) @ generator.normal(size=(3, 6)) + 0.2 * generator.normal(size=(200, 6))
    row, donors = generator.normal(size=6), memory[:4]
    outputs = [tf.constant(np.tile(part, (4, 1, 1))) for part in np.split(row, [2, 5])]
    layer.remember(memory)
    first_four = layer.donors(tf.constant((np.arange(4)[:, None] + 0.5) / 200))
    joined = tf.concat(first_four.fill(outputs, tf.constant([present])), -1)
    among_others = tf.constant([present, [False, True, False], [True] * 3, present])
    exact = tf.concat(ExactDonors.of(first_four).fill([tf.tile(part, [1, 4, 1]) for part in outputs], among_others), -1)

    seen, covariance = np.repeat(present, [2, 3, 1]), np.cov(memory.T, bias=True)
    ridged = (covariance + _RIDGE * np.diag(np.diag(covariance)))[seen][:, seen]
    expected = donors + (row - donors)[:, seen] @ np.linalg.solve(ridged, covariance[seen])
    np.testing.assert_allclose(joined[:, 0], np.where(seen, row, expected), atol=1e-3)
    for place, is_seen in ((0, seen), (2, True), (3, seen)):
        np.testing.assert_allclose(exact[:, place], np.where(is_seen, row + 0 * expected, expected), atol=1e-8)


def test_the_memory_holds_the_latest_rows():
    layer = ViewMemory(1, "float64")
    layer.remember(np.array([[1.0], [2.0]]))
    np.testing.assert_array_equal(layer.remembered(), [[1], [2]])
    layer.remember(np.full((MEMORY_ROWS - 1, 1), 3.0))
    assert sorted(set(layer.remembered().numpy().ravel())) == [1, 3]


@pytest.mark.usefixtures("eager")
def test_one_layer_that_is_given_to_two_models_does_not_tie_them(views, labels):
    layer = ViewConcatenate(noise_variance=0.1)
    first = tiny_model(views, labels, concatenate=layer)
    expected = first.predict({"a": views["a"]})  # the missing view is drawn from the layer's memory
    weights = first.get_weights()

    second = tiny_model(views, 1 - labels, concatenate=layer, view_layers=(3,))
    second.compile("adam")
    second.fit(views, 1 - labels, verbose=0)
    assert second.concatenate.noise_variance == 0.1
    assert not set(map(id, first.variables)) & set(map(id, second.variables))
    for now, then in zip(first.get_weights(), weights, strict=True):
        np.testing.assert_array_equal(now, then)
    np.testing.assert_array_equal(first.predict({"a": views["a"]}), expected)
