"""Sums that several heads take: over a normal f, over probabilities, and over the targets that are known."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy.linalg import sqrtm
from scipy.special import ndtri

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
# Of the nodes for several outputs, likewise.
_PAIRS = 16
_STACKING_PAIRS = 4


class Cubature(NamedTuple):
    """A rule for the expectation over Q independent normal outputs, where a density depends on all of them at once."""

    nodes: np.ndarray  # [G, Q], of a standard normal
    weights: np.ndarray  # [G], which add up to 1

    @staticmethod
    @cache
    def of(outputs: int, for_stacking: bool = False) -> "Cubature":
        """Make a rule.

        :param outputs: Q.
        :param for_stacking: take fewer nodes.
        :return: Gauss and Hermite's for one output. For more, whose grid would be too large, a Latin hypercube with its
            mirror image, scaled so that it is exact for polynomials up to the third degree.
        """
        if outputs == 1:
            rule = _STACKING_RULE if for_stacking else _RULE
            return Cubature(rule.nodes[:, None], rule.weights)
        pairs = max(_STACKING_PAIRS if for_stacking else _PAIRS, 2 * outputs)
        generator = np.random.RandomState(0)  # whose numbers NumPy never changes, so a saved model keeps its answers
        sizes = ndtri(0.5 + (np.arange(pairs) + 0.5) / (2 * pairs))
        half = np.column_stack([generator.permutation(sizes) for _ in range(outputs)])
        half *= generator.choice([-1.0, 1.0], half.shape)
        half = half @ np.linalg.inv(sqrtm(half.T @ half / pairs).real)
        return Cubature(np.r_[half, -half], np.full(2 * pairs, 0.5 / pairs))

    def place(self, mean: tf.Tensor, std: tf.Tensor) -> tf.Tensor:
        """Place the nodes.

        :param mean: of f, [..., Q].
        :param std: of f, in a shape that broadcasts with the mean.
        :return: the values of f, [G, ..., Q].
        """
        return mean + std * self.nodes.reshape(len(self.nodes), *[1] * (len(mean.shape) - 1), -1)

    def average(self, values: tf.Tensor) -> tf.Tensor:
        """Take an expectation.

        :param values: of a function at the nodes, [G, ...].
        :return: [...].
        """
        return tf.reduce_sum(values * self._weights_for(values), 0)

    def log_average(self, logs: tf.Tensor) -> tf.Tensor:
        """Take the logarithm of an expectation.

        :param logs: the logarithms of a function at the nodes, [G, ...].
        :return: [...].
        """
        return tf.reduce_logsumexp(logs + np.log(self._weights_for(logs)), 0)

    def _weights_for(self, values: tf.Tensor) -> np.ndarray:
        return self.weights.reshape(-1, *[1] * (len(values.shape) - 1))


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
    log_function: Callable[[tf.Tensor], tf.Tensor], mean: tf.Tensor, std: tf.Tensor | None, is_joint: bool = False
) -> tf.Tensor:
    """Compute log E[exp(log_function(f))] for a normal f, as the stacking weights are fitted with.

    :param log_function: from values of f, [G, N, Q], to [G, N, ...].
    :param mean: of f, [N, Q].
    :param std: of f, [N, 1]; None if f is certain.
    :param is_joint: whether any of the function's values depends on several outputs.
    :return: [N, ...].
    """
    if std is None:
        return log_function(mean[None])[0]
    rule = Cubature.of(mean.shape[1] if is_joint else 1, for_stacking=True)
    return rule.log_average(log_function(rule.place(mean, std)))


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
