"""What every likelihood head provides."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import gpflow
import numpy as np
import tensorflow as tf

from mvdgp_tf.layers.gp_layer import precision
from mvdgp_tf.layers.scaler import TargetScaler

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(20)
NODES, WEIGHTS = _NODES, _WEIGHTS / _WEIGHTS.sum()
"""Gauss-Hermite quadrature for a standard normal, with as many points as GPflow uses."""


class Latent(NamedTuple):
    """The last layer's Gaussian, for each of S samples of the layers below it."""

    mean: tf.Tensor  # [S, N, Q]
    variance: tf.Tensor  # [S, N or 1, Q or 1]
    draws: tf.Tensor  # [S, N or 1, the head's noise_width], standard normal


class Head(ABC):
    noise_width = 0
    """How many standard normal draws the head needs per row and sample."""
    scales_targets = False
    """Whether y may be standardised, as for a likelihood with a location and a scale."""

    def __init__(self, likelihood: gpflow.likelihoods.Likelihood, width: int) -> None:
        self.likelihood, self.width = likelihood, width
        self.target_width = getattr(likelihood, "observation_dim", None) or width

    @abstractmethod
    def check_targets(self, y: np.ndarray) -> np.ndarray:
        """Numeric targets [N, T] as the other methods take them. Those that can't be are refused."""

    def expected_log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        """E[log p(y | f)], [S, N]: the data term of equation 15."""
        return self.ask_gpflow(self.likelihood.variational_expectations, f, y)

    def log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        """log E[p(y | f)], [S, N]."""
        return self.ask_gpflow(self.likelihood.predict_log_density, f, y)

    def point_log_density(self, f: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        """log p(y | f), [N], for a DNN's output [N, Q]."""
        with precision(self.dtype):
            rows = tf.cast(f, self.dtype)
            return tf.cast(self.likelihood.log_prob(rows[:, :1], rows, tf.cast(y, self.dtype)), f.dtype)

    @abstractmethod
    def predict(self, f: Latent, targets: TargetScaler) -> tf.Tensor:
        """Class probabilities [N, C], or means [N, T]."""

    @abstractmethod
    def outputs(self, f: Latent, targets: TargetScaler) -> dict[str, tf.Tensor]:
        """The prediction with its uncertainty, under the names that an export gives them."""

    @abstractmethod
    def distribution(self, f: Latent, targets: TargetScaler) -> Any:
        """The mixture over samples, as a TFP distribution of y with batch shape [N]."""

    @property
    def dtype(self) -> tf.DType:
        return next((part.dtype for part in self.likelihood.variables if part.dtype.is_floating), tf.float64)

    def ask_gpflow(self, method: Callable[..., Any], f: Latent, *y: tf.Tensor) -> Any:
        """Call a likelihood's method on all samples as rows, in the likelihood's dtype, and return [S, N, ...]."""
        samples = f.mean.shape[0]
        variance = tf.broadcast_to(f.variance, tf.shape(f.mean))
        rows = [tf.cast(tf.reshape(part, [-1, self.width]), self.dtype) for part in (f.mean, variance)]
        with precision(self.dtype):
            results = method(rows[0][:, :1], *rows, *(tf.tile(tf.cast(part, self.dtype), [samples, 1]) for part in y))

        def restore(result: tf.Tensor) -> tf.Tensor:
            shape = tf.concat([[samples, tf.shape(f.mean)[1]], tf.shape(result)[1:]], 0)
            return tf.cast(tf.reshape(result, shape), f.mean.dtype)

        return tf.nest.map_structure(restore, results)


def log_mean_exp(log_values: tf.Tensor) -> tf.Tensor:
    """Over the leading axis, whose length is static."""
    return tf.reduce_logsumexp(log_values, 0) - math.log(log_values.shape[0])
