import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from mvdgp_tf.layers.fusion.view_pool import ViewPool


def pool_of(covariance, weights, outputs, by_class=False, swap_odds=0.0):
    pool = ViewPool().for_model([outputs] * len(weights), "float64", by_class)
    pool.assign(covariance, weights, np.zeros(outputs))
    pool.swap_odds.assign(swap_odds)
    return pool


@given(st.integers(1, 7), st.integers(0, 2**16))
def test_missing_views_get_their_gaussian_conditional(count, seed):
    generator = np.random.default_rng(seed)
    root, weights = generator.normal(size=(count, count + 2)), generator.uniform(0.1, 2, count)
    means, variances = generator.normal(size=(5, count, 2)), generator.random((5, count))
    covariance, present = root @ root.T, generator.random((5, count)) < 0.6
    filled, variance = pool_of(covariance, weights, 2).pool(*map(tf.constant, (means, variances, present)))
    for row, seen in enumerate(present):
        gain = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen]).T
        spread = gain * variances[row, seen] @ gain.T + covariance - gain @ covariance[seen]
        np.testing.assert_allclose(filled[row], gain @ means[row, seen], atol=1e-8)
        assert float(variance[row, 0]) == pytest.approx(weights @ spread @ weights)


@pytest.mark.parametrize("by_class", [False, True])
def test_a_view_that_contradicts_the_others_is_set_aside_and_one_that_agrees_is_not(by_class):
    pool = pool_of(4 * (0.9 + 0.1 * np.eye(4)), np.ones(4), 3, by_class, swap_odds=0.1)
    means = np.tile([4.0, -2, -2], (2, 4, 1))
    means[1, 3] = [-2, 4, -2]
    filled, variance = (part.numpy() for part in pool.pool(tf.constant(means), tf.zeros((2, 4), tf.float64), None))
    np.testing.assert_allclose(filled[0], means[0], atol=0.02)
    assert filled[1, 3].argmax() == 0 and np.abs(filled[1, :3] - means[1, :3]).max() < 0.3
    assert variance[1] > 5 * variance[0]
