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
    :param num_inducing: The inducing points of each layer.
    :param num_data: The number of training rows.
    :param covariance: The form of q(u)'s: "shared" or "full".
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
        """Read the noise.

        :return: Its variance in the standardised columns, [].
        """
        return MIN_NOISE + value(self.excess_noise)

    def standardise(self, raw: tf.Tensor) -> tf.Tensor:
        """Scale rows for the layers.

        :param raw: The rows in the data's units, [N, D].
        :return: The standardised rows, [N, D].
        """
        return (raw - self.centre) / self.scale

    def restore(self, mean: tf.Tensor, variance: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Bring standardised moments to the data's units.

        :param mean: [N, D].
        :param variance: [N, D or 1].
        :return: The mean and the variance, [N, D] each.
        """
        return self.centre + self.scale * mean, tf.square(self.scale) * variance

    def prior_kl(self) -> tf.Tensor:
        """Sum KL[q(u) || p(u)] over the layers.

        :return: The sum, [].
        """
        return tf.add_n([layer.prior_kl() for layer in self.gp_layers])

    def posterior(self, *, pooled: bool = False) -> DecoderPosterior:
        """Compute once what the moments need and the rows do not change.

        :param pooled: Whether the variances may be averaged over the columns, which is all that complete rows need.
        :return: The layers' parameters in that form.
        """
        first, *later = self.gp_layers
        factors = tuple(layer.posterior() for layer in later)
        return DecoderPosterior(expectations.prepare(first, pooled=pooled and not later), factors, self.noise())

    def moments(
        self, posterior: DecoderPosterior, mean: tf.Tensor, variance: tf.Tensor, draws: Sequence[tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Predict the standardised columns under q(x), without the noise.

        :param posterior: What `posterior` gave.
        :param mean: The means of q(x), [N, Q].
        :param variance: Its variances, [N, Q].
        :param draws: Standard normal, [S, N or 1, width] for each hidden layer.
        :return: E f, [N, D], and Var f, [N, D or 1].
        """
        mean, variance = expectations.moments(posterior.first, mean, variance)
        if not posterior.later:
            return mean, variance
        # An axis for the samples.
        mean = mean[None]
        variance = variance[None]
        for layer, draw in zip(posterior.later, draws, strict=True):
            mean, variance = layer(reparameterised_sample((mean, variance), draw))
        centre = tf.reduce_mean(mean, 0)
        return centre, tf.reduce_mean(variance + tf.square(mean - centre), 0)

    def mean(
        self, posterior: DecoderPosterior, mean: tf.Tensor, variance: tf.Tensor, draws: Sequence[tf.Tensor]
    ) -> tf.Tensor:
        """Give the first of `moments`, which for one layer costs far less than both.

        :param posterior: What `posterior` gave.
        :param mean: The means of q(x), [N, Q].
        :param variance: Its variances, [N, Q].
        :param draws: Standard normal, [S, N or 1, width] for each hidden layer.
        :return: E f, [N, D].
        """
        if posterior.later:
            return self.moments(posterior, mean, variance, draws)[0]
        return expectations.first_moment(posterior.first, mean, variance)


def expected_squared_errors(y: tf.Tensor, mean: tf.Tensor, variance: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Compute E (y - f)^2 for each cell.

    :param y: Standardised rows with gaps, [N, D].
    :param mean: E f, [N, D].
    :param variance: Var f, [N, D or 1].
    :return: The errors, which are 0 in the gaps, and a mask that is 1 in the observed cells; both [N, D].
    """
    missing = tf.math.is_nan(y)
    observed = 1.0 - tf.cast(missing, y.dtype)
    return observed * (tf.square(tf.where(missing, tf.zeros_like(y), y) - mean) + variance), observed


def expected_log_likelihood(errors: tf.Tensor, observed: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
    """Compute E log N(y | f, noise).

    :param errors: From `expected_squared_errors`, [N, D].
    :param observed: Its mask, [N, D].
    :param noise: The noise variance, [].
    :return: The sum over each row's observed cells, [N].
    """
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
