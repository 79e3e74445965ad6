"""One view's stack of GP layers, from the latent space to its standardised columns.

N counts rows, Q latent dimensions, D the view's columns, and S samples.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.inducing_variables import InducingPoints, SharedIndependentInducingVariables

from mvdgp_tf.keras import keras
from mvdgp_tf.layers.equations import reparameterised_sample
from mvdgp_tf.layers.gp_layer import FusedGPLayer
from mvdgp_tf.layers.parameters import on_log_scale, value
from mvdgp_tf.layers.posterior import Posterior
from mvdgp_tf.layers.precision import precision
from mvdgp_tf.models.gplvm import expectations

MIN_NOISE = 1e-4  # of a column's variance; without a floor, noise-free data has no finite optimum


class DecoderPosterior(NamedTuple):
    """A decoder's parameters, in the form that its moments need."""

    first: expectations.Expectations
    later: tuple[Posterior, ...]
    noise: tf.Tensor  # []


class Decoder(keras.layers.Layer):
    """GP layers with zero means and ARD RBF kernels, Gaussian noise, and the view's scaling.

    :param widths: Q, the hidden widths, then D.
    """

    def __init__(
        self, widths: Sequence[int], num_inducing: int, num_data: int, covariance: str, **kwargs: object
    ) -> None:
        super().__init__(dtype="float64", **kwargs)
        with precision("float64"):
            self.gp_layers = [_rbf_layer(*pair, num_inducing, num_data, covariance) for pair in pairwise(widths)]
            self.excess_noise = on_log_scale(1.0)
        self.centre = tf.Variable(np.zeros(widths[-1]), trainable=False, name="centre")
        self.scale = tf.Variable(np.ones(widths[-1]), trainable=False, name="scale")
        self.built = True

    def noise(self) -> tf.Tensor:
        """The noise variance of the standardised columns."""
        return MIN_NOISE + value(self.excess_noise)

    def standardise(self, raw: tf.Tensor) -> tf.Tensor:
        return (raw - self.centre) / self.scale

    def restore(self, mean: tf.Tensor, variance: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Standardised moments, in the data's units."""
        return self.centre + self.scale * mean, tf.square(self.scale) * variance

    def prior_kl(self) -> tf.Tensor:
        return tf.add_n([layer.prior_kl() for layer in self.gp_layers])

    def posterior(self, *, pooled: bool = False) -> DecoderPosterior:
        """With `pooled`, the variances may be averaged over the columns, which is all that complete rows need."""
        first, *later = self.gp_layers
        factors = tuple(layer.posterior() for layer in later)
        return DecoderPosterior(expectations.prepare(first, pooled=pooled and not later), factors, self.noise())

    def moments(
        self, posterior: DecoderPosterior, mean: tf.Tensor, variance: tf.Tensor, draws: Sequence[tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """E f [N, D] and Var f [N, D or 1] without the noise, under q(x) with the given moments, [N, Q].

        :param draws: standard normal, [S, N or 1, width] for each hidden layer.
        """
        mean, variance = expectations.moments(posterior.first, mean, variance)
        if not posterior.later:
            return mean, variance
        mean, variance = mean[None], variance[None]  # an axis for the samples
        for layer, draw in zip(posterior.later, draws, strict=True):
            mean, variance = layer(reparameterised_sample((mean, variance), draw))
        centre = tf.reduce_mean(mean, 0)
        return centre, tf.reduce_mean(variance + tf.square(mean - centre), 0)

    def mean(
        self, posterior: DecoderPosterior, mean: tf.Tensor, variance: tf.Tensor, draws: Sequence[tf.Tensor]
    ) -> tf.Tensor:
        """The first of `moments`."""
        if posterior.later:
            return self.moments(posterior, mean, variance, draws)[0]
        return expectations.first_moment(posterior.first, mean, variance)


def expected_squared_errors(y: tf.Tensor, mean: tf.Tensor, variance: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """E (y - f)^2, which is 0 where y is NaN, and a mask that is 1 where it is not; both [N, D]."""
    missing = tf.math.is_nan(y)
    observed = 1.0 - tf.cast(missing, y.dtype)
    return observed * (tf.square(tf.where(missing, tf.zeros_like(y), y) - mean) + variance), observed


def expected_log_likelihood(errors: tf.Tensor, observed: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
    """E log N(y | f, noise), summed over each row's observed cells: [N]."""
    return -0.5 * tf.reduce_sum(errors / noise + observed * tf.math.log(2.0 * math.pi * noise), 1)


def _rbf_layer(inputs: int, outputs: int, num_inducing: int, num_data: int, covariance: str) -> FusedGPLayer:
    kernel = gpflow.kernels.SquaredExponential()
    kernel.lengthscales = on_log_scale(np.ones(inputs))
    kernel.variance = on_log_scale(1.0)
    points = SharedIndependentInducingVariables(InducingPoints(np.zeros((num_inducing, inputs))))
    return FusedGPLayer(
        gpflow.kernels.SharedIndependent(kernel, outputs),
        points,
        num_data,
        gpflow.mean_functions.Zero(),
        covariance=covariance,
        num_latent_gps=outputs,
        verbose=False,
    )
