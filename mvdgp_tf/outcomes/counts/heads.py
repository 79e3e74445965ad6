"""Heads for counts with the mean exp(f): Poisson's, and the negative binomial for counts that vary more.

The dispersion a gives a count with the mean m the variance m + a m^2. N counts rows, T targets and G quadrature nodes.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from gpflow import likelihoods
from tensorflow_probability import distributions as tfd

from mvdgp_tf.data.summary import TargetSummary
from mvdgp_tf.layers.parameters import on_log_scale, value
from mvdgp_tf.outcomes.base import Outcome
from mvdgp_tf.outcomes.counts.outcome import NEGATIVE_BINOMIAL, Counts
from mvdgp_tf.outcomes.expectations import GaussHermite, sum_known
from mvdgp_tf.outcomes.head import Latent, WorkingTargets
from mvdgp_tf.outcomes.numbers.regression_head import RegressionHead, Support

_RULE = GaussHermite.of(12)
_NEWTON_STEPS = 5
_HALF_A_COUNT = 0.5  # keeps the logarithm of a count of 0 finite
_DISPERSION_RANGE = (0.01, 1.0)  # of its first value, since the views will explain much of a larger one
_LEAST_STD = 1e-12


class NegativeBinomial(likelihoods.ScalarLikelihood):
    """Poisson counts whose rate is itself gamma-distributed, around exp(f).

    :param dispersion: [T].
    """

    def __init__(self, dispersion: np.ndarray) -> None:
        super().__init__()
        self.dispersion = on_log_scale(tf.convert_to_tensor(dispersion))

    def _scalar_log_prob(self, X: tf.Tensor, F: tf.Tensor, Y: tf.Tensor) -> tf.Tensor:
        return _log_probability(F, Y, value(self.dispersion))

    def _conditional_mean(self, X: tf.Tensor, F: tf.Tensor) -> tf.Tensor:
        return tf.exp(F)

    def _conditional_variance(self, X: tf.Tensor, F: tf.Tensor) -> tf.Tensor:
        return tf.exp(F) + value(self.dispersion) * tf.exp(2 * F)


class CountsHead(RegressionHead):
    """What the two share."""

    outcome_class = Counts
    support = Support("whole numbers from 0", lambda y: (y >= 0) & (y == np.round(y)))

    def outcome(self, names: Sequence[object] | None = None) -> Outcome:
        return Counts.of(self.targets.scale.numpy(), names)

    def working_targets(self, y: np.ndarray, weights: np.ndarray) -> WorkingTargets:
        """The counts' logarithms, on one scale for all targets as their outputs are."""
        logs = np.ma.masked_invalid(np.log(y + _HALF_A_COUNT))
        centre = np.ma.average(logs, 0, weights).filled(0.0)
        std = np.sqrt(np.ma.average((logs - centre) ** 2, 0, weights).mean()) + _LEAST_STD
        return WorkingTargets(lambda y: (np.log(y + _HALF_A_COUNT) - centre) / std, _log_means(y, weights))

    def output_for_no_view(self, f: Latent, y: np.ndarray, weights: np.ndarray, step: float) -> np.ndarray:
        return _log_means(y, weights) - f.variance.numpy()[0, 0] / 2


class PoissonHead(CountsHead, name="poisson", likelihood=likelihoods.Poisson, pooled=True):
    """Counts whose variance is their mean."""

    def given(self, f: tf.Tensor) -> tfd.Distribution:
        return tfd.Poisson(self.likelihood.invlink(f) * self.likelihood.binsize)

    def log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        likelihood = self.likelihood
        if type(likelihood) is not likelihoods.Poisson or likelihood.invlink is not tf.exp or likelihood.binsize != 1:
            return super().log_density(f, y)
        return _log_density(f.mean, tf.sqrt(f.variance), y, None)

    def stacking_log_density(
        self, mean: tf.Tensor, std: tf.Tensor | None, noise: tf.Tensor, y: np.ndarray, smoothing: float
    ) -> tf.Tensor:
        return _log_density(mean, std, y, None)


class NegativeBinomialHead(CountsHead, name=NEGATIVE_BINOMIAL, likelihood=NegativeBinomial, pooled=True):
    """Counts that vary more, with a dispersion for each target."""

    @classmethod
    def default_likelihood(cls, y: TargetSummary) -> likelihoods.Likelihood:
        excess = (y.std**2 - y.mean) / np.maximum(y.mean**2, _LEAST_STD)
        return NegativeBinomial(np.clip(excess, *_DISPERSION_RANGE))

    def given(self, f: tf.Tensor) -> tfd.Distribution:
        dispersion = tf.cast(value(self.likelihood.dispersion), f.dtype)
        return tfd.NegativeBinomial(1 / dispersion, logits=f + tf.math.log(dispersion))

    def log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        return _log_density(f.mean, tf.sqrt(f.variance), y, value(self.likelihood.dispersion))

    def working_targets(self, y: np.ndarray, weights: np.ndarray) -> WorkingTargets:
        return super().working_targets(y, weights)._replace(noise=self.likelihood.dispersion.numpy())

    def stacking_log_density(
        self, mean: tf.Tensor, std: tf.Tensor | None, noise: tf.Tensor, y: np.ndarray, smoothing: float
    ) -> tf.Tensor:
        return _log_density(mean, std, y, noise)


def _log_means(y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[T], over the rows in which each target is known."""
    return np.log((weights @ np.nan_to_num(y) + _HALF_A_COUNT) / np.maximum(weights @ ~np.isnan(y), 1.0))


def _log_probability(f: tf.Tensor, y: tf.Tensor, dispersion: tf.Tensor | None) -> tf.Tensor:
    """log p(y | f) for each cell. No dispersion stands for Poisson's likelihood."""
    if dispersion is None:
        return y * f - tf.exp(f) - tf.math.lgamma(y + 1)
    total = 1 / dispersion
    log_odds = f + tf.math.log(dispersion)
    log_ways = tf.math.lgamma(y + total) - tf.math.lgamma(total) - tf.math.lgamma(y + 1)
    return log_ways + y * log_odds - (y + total) * tf.nn.softplus(log_odds)


def _log_density(mean: tf.Tensor, std: tf.Tensor | None, y: tf.Tensor, dispersion: tf.Tensor | None) -> tf.Tensor:
    """log E[p(y | f)] for f = mean + std z, summed over the targets that are known: from [..., N, T] to [..., N].

    A large count pins f down far more closely than the model does, and would fall between fixed nodes. So they are
    placed around the most probable z, as in adaptive quadrature (Liu and Pierce, 1994).
    """
    dtype = mean.dtype
    mean = tf.cast(mean, tf.float64)  # the terms of a large count nearly cancel
    dispersion = None if dispersion is None else tf.cast(dispersion, tf.float64)

    def by_cell(y: tf.Tensor) -> tf.Tensor:
        if std is None:
            return _log_probability(mean, y, dispersion)
        spread = tf.cast(std, tf.float64)
        centre, width = map(tf.stop_gradient, _most_probable(mean, spread, y, dispersion))
        on_first_axis = (-1, *[1] * len(mean.shape))
        nodes = _RULE.nodes.reshape(on_first_axis)
        z = centre + width * nodes  # [G, ..., N, T]
        log_weights = np.log(_RULE.weights).reshape(on_first_axis) + tf.math.log(width) + (nodes**2 - tf.square(z)) / 2
        return tf.reduce_logsumexp(log_weights + _log_probability(mean + spread * z, y, dispersion), 0)

    return tf.cast(sum_known(by_cell, y, tf.float64), dtype)


def _most_probable(
    mean: tf.Tensor, std: tf.Tensor, y: tf.Tensor, dispersion: tf.Tensor | None
) -> tuple[tf.Tensor, tf.Tensor]:
    """The mode of z given y and its width there, by Newton's method from the f that the count alone suggests."""
    a = 0.0 if dispersion is None else dispersion
    rate = y + _HALF_A_COUNT
    for _ in range(_NEWTON_STEPS):
        slope = (y - rate) / (1 + a * rate)
        curvature = rate * (1 + a * y) / tf.square(1 + a * rate)
        precision = 1 + tf.square(std) * curvature
        z = std * (slope + curvature * (tf.math.log(rate) - mean)) / precision
        rate = tf.exp(mean + std * z)
    return z, tf.math.rsqrt(precision)
