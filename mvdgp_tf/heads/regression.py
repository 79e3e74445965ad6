"""Heads whose y is one or more numbers."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow import likelihoods
from tensorflow_probability import distributions as tfd

from mvdgp_tf.data.summary import TargetSummary
from mvdgp_tf.heads.base import Head, Latent
from mvdgp_tf.heads.expectations import at_nodes, average, sum_known
from mvdgp_tf.layers.parameters import value
from mvdgp_tf.layers.precision import precision


class Support(NamedTuple):
    """The values that y may take: in words, for the error message, and as a test of each cell."""

    words: str
    contains: Callable[[np.ndarray], np.ndarray]


class RegressionHead(Head, likelihood=likelihoods.Likelihood):
    """Any GPflow likelihood. Uncertainty is the variance of y, split into the mean variance given f and the rest."""

    support: ClassVar[Support] = Support("finite numbers", np.isfinite)

    def check_targets(self, y: np.ndarray) -> np.ndarray:
        if y.shape[1] != self.target_width:
            raise ValueError(f"y has {y.shape[1]} columns, but the model predicts {self.target_width}.")
        if len(invalid := np.nonzero(~self.support.contains(y) & ~(np.isnan(y) & self._takes_gaps))[0]):
            name = type(self.likelihood).__name__
            raise ValueError(f"{name} takes {self.support.words}, but y is {y[invalid[0]]} at row {invalid[0]}.")
        return y

    @property
    def _takes_gaps(self) -> bool:
        """Whether there are several targets, each with a density of its own."""
        return self.target_width > 1 and isinstance(self.likelihood, likelihoods.ScalarLikelihood)

    def expected_log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        return self._with_gaps(super().expected_log_density, average, f, y)

    def log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        return self._with_gaps(super().log_density, lambda logs: tf.math.log(average(tf.exp(logs)) + 1e-30), f, y)

    def point_log_density(self, f: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        if not self._takes_gaps:
            return super().point_log_density(f, y)
        return sum_known(lambda y: self._by_target(f, y), y, f.dtype)

    def _by_target(self, f: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        with precision(self.dtype):
            given = tf.cast(f, self.dtype)
            return tf.cast(self.likelihood._scalar_log_prob(given[..., :1], given, tf.cast(y, self.dtype)), f.dtype)

    def _with_gaps(self, whole: Callable[..., tf.Tensor], over_f: Callable[..., tf.Tensor], f: Latent, y: Any) -> Any:
        """GPflow sums over a row's targets, so a row with gaps is integrated here, target by target."""
        if not self._takes_gaps:
            return whole(f, y)
        nodes, unknown = tf.transpose(at_nodes(f.mean, f.variance), [3, 0, 1, 2]), tf.math.is_nan(y)
        known = sum_known(lambda y: over_f(tf.transpose(self._by_target(nodes, y), [1, 2, 3, 0])), y, f.mean.dtype)
        return tf.where(tf.reduce_any(unknown, 1), known, whole(f, tf.where(unknown, tf.ones_like(y), y)))

    def given(self, f: tf.Tensor) -> tfd.Distribution:
        """p(y | f), which only sampling needs: GPflow's likelihoods can't draw y."""
        raise TypeError(f"Sampling y is not available for {type(self.likelihood).__name__}.")

    def moments(self, f: Latent) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """For each sample, [S, N, T]: E[y], E[Var(y | f)] and Var(E[y | f])."""
        mean, variance = self.ask_gpflow(self.likelihood.predict_mean_and_var, f)
        noise = self.ask_gpflow(self._expected_noise, f)
        return mean, noise, tf.nn.relu(variance - noise)

    def _expected_noise(self, X: tf.Tensor, mean: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
        if not hasattr(self.likelihood, "quadrature"):
            return self.likelihood.conditional_variance(X, mean)
        return self.likelihood.quadrature(
            lambda f, X_: self.likelihood.conditional_variance(X_, f), mean, variance, X_=X
        )

    def predict(self, f: Latent) -> tf.Tensor:
        return self.outputs(f)["mean"]

    def outputs(self, f: Latent) -> dict[str, tf.Tensor]:
        means, noise, spread = (tf.cast(part, tf.float64) for part in self.moments(f))
        mean, squared_scale = tf.reduce_mean(means, 0), tf.square(self.targets.scale)
        aleatoric = squared_scale * tf.reduce_mean(noise, 0)
        epistemic = squared_scale * tf.reduce_mean(spread + tf.square(means - mean), 0)
        mean = self.targets.restore(mean)
        return {"mean": mean, "variance": aleatoric + epistemic, "aleatoric": aleatoric, "epistemic": epistemic}

    def distribution(self, f: Latent) -> tfd.Distribution:
        return _LikelihoodMixture(self, f)

    def description(self, classes: Sequence[object] | None) -> dict[str, Any]:
        units = self.targets.scale.numpy().tolist() if self.target_width > 1 else [1.0]
        return super().description(classes) | {"units": units}


class LocationScaleHead(RegressionHead, likelihood=likelihoods.HeteroskedasticTFPConditional):
    """A likelihood for which y may be standardised."""

    scales_targets = True


class GaussianHead(LocationScaleHead, name="gaussian", likelihood=likelihoods.Gaussian):
    """Gaussian noise, with a variance per target. Everything is in closed form."""

    serves_subclasses = False

    @classmethod
    def default_likelihood(cls, y: TargetSummary) -> likelihoods.Likelihood:
        return likelihoods.Gaussian(np.full(len(y.mean), 0.05).squeeze())

    def _noise(self, f: tf.Tensor) -> tf.Tensor:
        given = self.likelihood
        return tf.cast(tf.square(given.scale) if given.variance is None else value(given.variance), f.dtype)

    def expected_log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        noise = self._noise(f.mean)
        return sum_known(lambda y: _log_normal(tf.square(y - f.mean) + f.variance, noise), y, noise.dtype)

    def log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        variance = f.variance + self._noise(f.mean)
        return sum_known(lambda y: _log_normal(tf.square(y - f.mean), variance), y, variance.dtype)

    def point_log_density(self, f: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return sum_known(lambda y: _log_normal(tf.square(y - f), self._noise(f)), y, f.dtype)

    def moments(self, f: Latent) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        zeros = tf.zeros_like(f.mean)
        return f.mean, zeros + self._noise(f.mean), zeros + f.variance

    def distribution(self, f: Latent) -> tfd.Distribution:
        mean, noise, spread = (tf.cast(part, tf.float64) for part in self.moments(f))
        return _normal_mixture(self.targets.restore(mean), self.targets.scale * tf.sqrt(noise + spread))


class StudentTHead(LocationScaleHead, name="student_t", likelihood=likelihoods.StudentT):
    """Heavy-tailed noise, for targets with outliers."""

    @classmethod
    def default_likelihood(cls, y: TargetSummary) -> likelihoods.Likelihood:
        return likelihoods.StudentT(np.full(len(y.mean), 0.2).squeeze())

    def given(self, f: tf.Tensor) -> tfd.Distribution:
        return tfd.StudentT(np.float64(self.likelihood.df), f, tf.cast(self.likelihood.scale, f.dtype))


class PoissonHead(RegressionHead, name="poisson", likelihood=likelihoods.Poisson):
    """Counts."""

    support = Support("whole numbers from 0", lambda y: (y >= 0) & (y == np.round(y)))

    def given(self, f: tf.Tensor) -> tfd.Distribution:
        return tfd.Poisson(self.likelihood.invlink(f) * self.likelihood.binsize)


class ExponentialHead(RegressionHead, likelihood=likelihoods.Exponential):
    support = Support("numbers from 0", lambda y: y >= 0)

    def given(self, f: tf.Tensor) -> tfd.Distribution:
        return tfd.Exponential(1.0 / self.likelihood.invlink(f))


class GammaHead(RegressionHead, likelihood=likelihoods.Gamma):
    support = Support("positive numbers", lambda y: y > 0)

    def given(self, f: tf.Tensor) -> tfd.Distribution:
        return tfd.Gamma(tf.cast(self.likelihood.shape, f.dtype), 1.0 / self.likelihood.invlink(f))


class BetaHead(RegressionHead, likelihood=likelihoods.Beta):
    support = Support("numbers from 0 to 1", lambda y: (y >= 0) & (y <= 1))

    def given(self, f: tf.Tensor) -> tfd.Distribution:
        mean, scale = self.likelihood.invlink(f), self.likelihood.scale
        return tfd.Beta(mean * scale, (1 - mean) * scale)


def _normal_mixture(mean: tf.Tensor, deviation: tf.Tensor) -> tfd.Distribution:
    """The even mixture, with batch shape [N], of the normals [S, N, T]."""
    mean, deviation = (tf.transpose(part, [1, 0, 2]) for part in (mean, deviation))
    weights = tfd.Categorical(logits=tf.zeros(mean.shape[:2], tf.float64))
    return tfd.MixtureSameFamily(weights, tfd.Independent(tfd.Normal(mean, deviation), 1))


def _log_normal(squared_error: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
    return -0.5 * (math.log(2.0 * math.pi) + tf.math.log(variance) + squared_error / variance)


class _LikelihoodMixture(tfp.distributions.Distribution):
    """The predictive mixture of any likelihood."""

    def __init__(self, head: RegressionHead, f: Latent) -> None:
        super().__init__(tf.float64, tfd.NOT_REPARAMETERIZED, False, True, parameters={}, name="LikelihoodMixture")
        self._head, self._f = head, Latent(*(tf.cast(part, tf.float64) for part in f))

    def _batch_shape(self) -> tf.TensorShape:
        return self._f.mean.shape[1:2]

    def _batch_shape_tensor(self) -> tf.Tensor:
        return tf.constant(self._batch_shape())

    def _event_shape(self) -> tf.TensorShape:
        return tf.TensorShape([self._head.target_width])

    def _mean(self) -> tf.Tensor:
        return self._head.predict(self._f)

    def _variance(self) -> tf.Tensor:
        return self._head.outputs(self._f)["variance"]

    def _log_prob(self, y: tf.Tensor) -> tf.Tensor:
        shape = [*self._batch_shape(), *self._event_shape()]
        y += tf.zeros(shape, tf.float64)
        densities = [self._head.mixture_log_density(self._f, rows) for rows in tf.reshape(y, [-1, *shape])]
        return tf.reshape(densities, y.shape[:-1])

    def _sample_n(self, n: int, seed: int | tf.Tensor | None = None) -> tf.Tensor:
        latent_seed, noise_seed = tfp.random.split_seed(seed)
        f = _normal_mixture(self._f.mean, tf.sqrt(self._f.variance)).sample(n, latent_seed)
        return self._head.targets.restore(self._head.given(f).sample(seed=noise_seed))
