"""Sums that several heads take: over a normal f, over probabilities, and over the targets that are known."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

# Gauss-Hermite quadrature for a standard normal, with as many points as GPflow uses.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(20)
_WEIGHTS /= _WEIGHTS.sum()


def at_nodes(mean: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
    """The values of f ~ N(mean, variance) to `average` a function over, on a new last axis."""
    return mean[..., None] + tf.sqrt(variance)[..., None] * _NODES


def average(values: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(values * _WEIGHTS, -1)


def entropy(probabilities: tf.Tensor) -> tf.Tensor:
    return -tf.reduce_sum(tf.math.xlogy(probabilities, probabilities), -1)


def binary_entropy(positive: tf.Tensor) -> tf.Tensor:
    return entropy(tf.stack([1.0 - positive, positive], -1))


def sum_known(by_cell: Callable[[tf.Tensor], tf.Tensor], y: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """`by_cell(y)` [..., N, T], summed over the targets that are not NaN."""
    # A NaN would spoil the gradient even where it is masked, so 1, which every likelihood takes, stands in.
    unknown = tf.math.is_nan(y)
    cells = by_cell(tf.cast(tf.where(unknown, tf.ones_like(y), y), dtype))
    return tf.reduce_sum(tf.where(unknown, tf.zeros_like(cells), cells), -1)
