"""Sums that several heads take: over a normal f, over probabilities, and over the targets that are known."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

LEAST_DENSITY = 1e-30
"""Keeps the logarithm of a density finite, in float32 too."""


class GaussHermite(NamedTuple):
    """A quadrature rule for the expectation over a standard normal."""

    nodes: np.ndarray  # [G]
    weights: np.ndarray  # [G], which add up to 1

    @classmethod
    def of(cls, points: int) -> "GaussHermite":
        """Make a rule.

        :param points: G, the number of nodes.
        :return: the rule that is exact for polynomials of a degree below 2 G.
        """
        nodes, weights = np.polynomial.hermite_e.hermegauss(points)
        return cls(nodes, weights / weights.sum())


_RULE = GaussHermite.of(20)  # as many points as GPflow uses
_STACKING_RULE = GaussHermite.of(12)  # fewer, since a search for weights takes this expectation hundreds of times


def at_nodes(mean: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
    """Place the quadrature nodes of a normal distribution.

    :param mean: of f, in any shape.
    :param variance: of f, in a shape that broadcasts with the mean.
    :return: the values of f to `average` a function over, on a new last axis.
    """
    return mean[..., None] + tf.sqrt(variance)[..., None] * _RULE.nodes


def average(values: tf.Tensor) -> tf.Tensor:
    """Take an expectation by quadrature.

    :param values: of a function `at_nodes`, [..., G].
    :return: its expectation, [...].
    """
    return tf.reduce_sum(values * _RULE.weights, -1)


def log_expectation(
    log_function: Callable[[tf.Tensor], tf.Tensor], mean: tf.Tensor, std: tf.Tensor | None
) -> tf.Tensor:
    """Compute log E[exp(log_function(f))] for a normal f, as the stacking weights are fitted with.

    :param log_function: from values of f, [G, N, Q], to the same shape.
    :param mean: of f, [N, Q].
    :param std: of f, [N, 1]; None if f is certain.
    :return: [N, Q].
    """
    if std is None:
        return log_function(mean[None])[0]
    f = mean + _STACKING_RULE.nodes[:, None, None] * std  # [G, N, Q]
    log_weights = np.log(_STACKING_RULE.weights)[:, None, None]
    return tf.reduce_logsumexp(log_weights + log_function(f), 0)


def entropy(probabilities: tf.Tensor) -> tf.Tensor:
    """Compute Shannon's entropy.

    :param probabilities: [..., C], which add up to 1 on the last axis.
    :return: [...], in nats.
    """
    return -tf.reduce_sum(tf.math.xlogy(probabilities, probabilities), -1)


def binary_entropy(positive: tf.Tensor) -> tf.Tensor:
    """Compute the entropy of a yes or a no.

    :param positive: the probability of a yes, in any shape.
    :return: the entropy in nats, in the same shape.
    """
    return entropy(tf.stack([1.0 - positive, positive], -1))


def logistic_log_density(f: tf.Tensor, y: tf.Tensor | float) -> tf.Tensor:
    """Compute log p(y | f) under the logistic link.

    :param f: the log odds of a 1.
    :param y: 0 or 1, in a shape that broadcasts with f.
    :return: the log density of each cell.
    """
    return -tf.nn.softplus(f * (1.0 - 2.0 * y))


def sum_known(by_cell: Callable[[tf.Tensor], tf.Tensor], y: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Add up a function of the targets over those that are known.

    :param by_cell: from targets [N, T] to values [..., N, T].
    :param y: [N, T], with NaN where a target is unknown.
    :param dtype: in which `by_cell` takes the targets.
    :return: [..., N].
    """
    # A NaN would spoil the gradient even where it is masked, so 1, which every likelihood takes, stands in.
    unknown = tf.math.is_nan(y)
    cells = by_cell(tf.cast(tf.where(unknown, tf.ones_like(y), y), dtype))
    return tf.reduce_sum(tf.where(unknown, tf.zeros_like(cells), cells), -1)
