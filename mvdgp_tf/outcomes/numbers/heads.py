"""The heads for GPflow's likelihoods of numbers. N counts rows and T targets."""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf
from gpflow import likelihoods
from tensorflow_probability import distributions as tfd

from mvdgp_tf.data.summary import TargetSummary
from mvdgp_tf.layers.parameters import value
from mvdgp_tf.outcomes.base import TINY
from mvdgp_tf.outcomes.expectations import sum_known
from mvdgp_tf.outcomes.head import Latent, WorkingTargets
from mvdgp_tf.outcomes.numbers.regression_head import RegressionHead, Support, normal_mixture

# All three are for standardised targets.
_FIRST_NOISE_VARIANCE = 0.05
_FIRST_STUDENT_SCALE = 0.2
_LEAST_STARTING_NOISE = 1e-3  # a start near zero would make the first steps of fine-tuning wild


class LocationScaleHead(RegressionHead, likelihood=likelihoods.HeteroskedasticTFPConditional):
    """A likelihood for which y may be standardised."""

    scales_targets = True


class GaussianHead(LocationScaleHead, name="gaussian", likelihood=likelihoods.Gaussian, pooled=True):
    """Gaussian noise, with a variance per target. Everything is in closed form."""

    serves_subclasses = False

    @classmethod
    def default_likelihood(cls, y: TargetSummary) -> likelihoods.Likelihood:
        return likelihoods.Gaussian(np.full(len(y.mean), _FIRST_NOISE_VARIANCE).squeeze())

    def expected_log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        noise = self._noise(f.mean.dtype)
        return sum_known(lambda y: _log_normal(tf.square(y - f.mean) + f.variance, noise), y, noise.dtype)

    def log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        return _normal_log_density(y, f.mean, f.variance + self._noise(f.mean.dtype))

    def point_log_density(self, f: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return _normal_log_density(y, f, self._noise(f.dtype))

    def moments(self, f: Latent) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        zeros = tf.zeros_like(f.mean)
        return f.mean, zeros + self._noise(f.mean.dtype), zeros + f.variance

    def distribution(self, f: Latent) -> tfd.Distribution:
        mean, noise, spread = (tf.cast(part, tf.float64) for part in self.moments(f))
        return normal_mixture(self.targets.restore(mean), self.targets.scale * tf.sqrt(noise + spread))

    def start_from_errors(self, errors: Callable[[], np.ndarray]) -> None:
        noise = self.likelihood.variance
        if noise is None or not noise.trainable:
            return
        squares = np.ma.masked_invalid(np.square(errors() / self.targets.scale.numpy()))
        mean_square = squares.mean(0 if noise.shape.rank else None)
        noise.assign(np.maximum(np.ma.filled(mean_square, 1.0), _LEAST_STARTING_NOISE))

    def working_targets(self, y: np.ndarray, weights: np.ndarray) -> WorkingTargets:
        """The standardised targets, less their weighted mean."""
        mean = weights @ np.nan_to_num(y) / (weights @ ~np.isnan(y) + TINY)
        return WorkingTargets(lambda y: y - mean, intercept=mean, noise=np.ones(y.shape[1]))

    def stacking_log_density(
        self, mean: tf.Tensor, std: tf.Tensor | None, noise: tf.Tensor, y: np.ndarray, smoothing: float
    ) -> tf.Tensor:
        return _normal_log_density(y, mean, noise if std is None else noise + tf.square(std))

    def _noise(self, dtype: tf.DType) -> tf.Tensor:
        likelihood = self.likelihood
        variance = tf.square(likelihood.scale) if likelihood.variance is None else value(likelihood.variance)
        return tf.cast(variance, dtype)


class StudentTHead(LocationScaleHead, name="student_t", likelihood=likelihoods.StudentT):
    """Heavy-tailed noise, for targets with outliers."""

    @classmethod
    def default_likelihood(cls, y: TargetSummary) -> likelihoods.Likelihood:
        return likelihoods.StudentT(np.full(len(y.mean), _FIRST_STUDENT_SCALE).squeeze())

    def given(self, f: tf.Tensor) -> tfd.Distribution:
        return tfd.StudentT(np.float64(self.likelihood.df), f, tf.cast(self.likelihood.scale, f.dtype))


class ExponentialHead(RegressionHead, likelihood=likelihoods.Exponential):
    """Waiting times."""

    support = Support("numbers from 0", lambda y: y >= 0)

    def given(self, f: tf.Tensor) -> tfd.Distribution:
        return tfd.Exponential(1.0 / self.likelihood.invlink(f))


class GammaHead(RegressionHead, likelihood=likelihoods.Gamma):
    """Positive quantities whose spread grows with their mean."""

    support = Support("positive numbers", lambda y: y > 0)

    def given(self, f: tf.Tensor) -> tfd.Distribution:
        return tfd.Gamma(tf.cast(self.likelihood.shape, f.dtype), 1.0 / self.likelihood.invlink(f))


class BetaHead(RegressionHead, likelihood=likelihoods.Beta):
    """Shares."""

    support = Support("numbers from 0 to 1", lambda y: (y >= 0) & (y <= 1))

    def given(self, f: tf.Tensor) -> tfd.Distribution:
        mean = self.likelihood.invlink(f)
        scale = self.likelihood.scale
        return tfd.Beta(mean * scale, (1 - mean) * scale)


def _normal_log_density(y: tf.Tensor, mean: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
    """[..., N], summed over the targets [N, T] that are known."""
    return sum_known(lambda y: _log_normal(tf.square(y - mean), variance), y, variance.dtype)


def _log_normal(squared_error: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
    return -0.5 * (math.log(2.0 * math.pi) + tf.math.log(variance) + squared_error / variance)
