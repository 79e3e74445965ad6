"""Heads whose y is one or more numbers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow import likelihoods

from mvdgp_tf.layers.gp_layer import value
from mvdgp_tf.layers.heads.base import Head, Latent, log_mean_exp
from mvdgp_tf.layers.scaler import TargetScaler

tfd = tfp.distributions

_SUPPORTS: dict[type, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {
    likelihoods.Poisson: ("whole numbers from 0", lambda y: (y >= 0) & (y == np.round(y))),
    likelihoods.Exponential: ("numbers from 0", lambda y: y >= 0),
    likelihoods.Gamma: ("positive numbers", lambda y: y > 0),
    likelihoods.Beta: ("numbers from 0 to 1", lambda y: (y >= 0) & (y <= 1)),
}

_CONDITIONALS: dict[type, Callable[[Any, tf.Tensor], Any]] = {
    likelihoods.Poisson: lambda given, f: tfd.Poisson(given.invlink(f) * given.binsize),
    likelihoods.StudentT: lambda given, f: tfd.StudentT(np.float64(given.df), f, tf.cast(given.scale, f.dtype)),
    likelihoods.Exponential: lambda given, f: tfd.Exponential(1.0 / given.invlink(f)),
    likelihoods.Gamma: lambda given, f: tfd.Gamma(tf.cast(given.shape, f.dtype), 1.0 / given.invlink(f)),
    likelihoods.Beta: lambda given, f: tfd.Beta(given.invlink(f) * given.scale, (1 - given.invlink(f)) * given.scale),
}


class RegressionHead(Head):
    """Any GPflow likelihood. Uncertainty is the variance of y, split into the mean variance given f and the rest."""

    @property
    def scales_targets(self) -> bool:  # type: ignore[override]
        kinds = (likelihoods.Gaussian, likelihoods.StudentT, likelihoods.HeteroskedasticTFPConditional)
        return isinstance(self.likelihood, kinds)

    def check_targets(self, y: np.ndarray) -> np.ndarray:
        if y.shape[1] != self.target_width:
            raise ValueError(f"y has {y.shape[1]} columns, but the model predicts {self.target_width}.")
        if type(self.likelihood) in _SUPPORTS:
            allowed, is_allowed = _SUPPORTS[type(self.likelihood)]
            if len(invalid := np.nonzero(~is_allowed(y))[0]):
                name = type(self.likelihood).__name__
                raise ValueError(f"{name} takes {allowed}, but y is {y[invalid[0]]} at row {invalid[0]}.")
        return y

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

    def predict(self, f: Latent, targets: TargetScaler) -> tf.Tensor:
        return self.outputs(f, targets)["mean"]

    def outputs(self, f: Latent, targets: TargetScaler) -> dict[str, tf.Tensor]:
        means, noise, spread = (tf.cast(part, tf.float64) for part in self.moments(f))
        mean, squared_scale = tf.reduce_mean(means, 0), tf.square(targets.scale)
        aleatoric = squared_scale * tf.reduce_mean(noise, 0)
        epistemic = squared_scale * tf.reduce_mean(spread + tf.square(means - mean), 0)
        mean = targets.offset + targets.scale * mean
        return {"mean": mean, "variance": aleatoric + epistemic, "aleatoric": aleatoric, "epistemic": epistemic}

    def distribution(self, f: Latent, targets: TargetScaler) -> Any:
        return _LikelihoodMixture(self, f, targets)


class GaussianHead(RegressionHead):
    def _noise(self, f: Any) -> tf.Tensor:
        given = self.likelihood
        return tf.cast(tf.square(given.scale) if given.variance is None else value(given.variance), f.dtype)

    def expected_log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        noise = self._noise(f.mean)
        return tf.reduce_sum(_log_normal(tf.square(tf.cast(y, noise.dtype) - f.mean) + f.variance, noise), -1)

    def log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        variance = f.variance + self._noise(f.mean)
        return tf.reduce_sum(_log_normal(tf.square(tf.cast(y, variance.dtype) - f.mean), variance), -1)

    def point_log_density(self, f: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(_log_normal(tf.square(tf.cast(y, f.dtype) - f), self._noise(f)), -1)

    def moments(self, f: Latent) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        zeros = tf.zeros_like(f.mean)
        return f.mean, zeros + self._noise(f.mean), zeros + f.variance

    def distribution(self, f: Latent, targets: TargetScaler) -> Any:
        mean, noise, spread = (tf.transpose(tf.cast(part, tf.float64), [1, 0, 2]) for part in self.moments(f))
        normals = tfd.Normal(targets.offset + targets.scale * mean, targets.scale * tf.sqrt(noise + spread))
        weights = tfd.Categorical(logits=tf.zeros(mean.shape[:2], tf.float64))
        return tfd.MixtureSameFamily(weights, tfd.Independent(normals, 1))


def _log_normal(squared_error: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
    return -0.5 * (math.log(2.0 * math.pi) + tf.math.log(variance) + squared_error / variance)


class _LikelihoodMixture(tfp.distributions.Distribution):
    """The predictive mixture of any likelihood. GPflow's likelihoods can't sample, so only `_CONDITIONALS` do."""

    def __init__(self, head: RegressionHead, f: Latent, targets: TargetScaler) -> None:
        super().__init__(tf.float64, tfd.NOT_REPARAMETERIZED, False, True, parameters={}, name="LikelihoodMixture")
        self._head, self._f, self._targets = head, Latent(*(tf.cast(part, tf.float64) for part in f)), targets

    def _batch_shape(self) -> tf.TensorShape:
        return self._f.mean.shape[1:2]

    def _batch_shape_tensor(self) -> tf.Tensor:
        return tf.constant(self._batch_shape())

    def _event_shape(self) -> tf.TensorShape:
        return tf.TensorShape([self._head.target_width])

    def _mean(self) -> tf.Tensor:
        return self._head.predict(self._f, self._targets)

    def _variance(self) -> tf.Tensor:
        return self._head.outputs(self._f, self._targets)["variance"]

    def _log_prob(self, y: tf.Tensor) -> tf.Tensor:
        shape = [*self._batch_shape(), *self._event_shape()]
        y = self._targets.standardise(y + tf.zeros(shape, tf.float64))
        densities = [log_mean_exp(self._head.log_density(self._f, rows)) for rows in tf.reshape(y, [-1, *shape])]
        return tf.reshape(densities, y.shape[:-1]) + self._targets.log_jacobian()

    def _sample_n(self, n: int, seed: Any = None) -> tf.Tensor:
        likelihood = self._head.likelihood
        if type(likelihood) not in _CONDITIONALS:
            raise TypeError(f"Sampling y is not available for {type(likelihood).__name__}.")
        mean, deviation = (tf.transpose(part, [1, 0, 2]) for part in (self._f.mean, tf.sqrt(self._f.variance)))
        weights = tfd.Categorical(logits=tf.zeros(mean.shape[:2], tf.float64))
        latent_seed, noise_seed = tfp.random.split_seed(seed)
        f = tfd.MixtureSameFamily(weights, tfd.Independent(tfd.Normal(mean, deviation), 1)).sample(n, latent_seed)
        y = _CONDITIONALS[type(likelihood)](likelihood, f).sample(seed=noise_seed)
        return self._targets.offset + self._targets.scale * y
