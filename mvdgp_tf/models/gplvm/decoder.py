"""One view's stack of GP layers, from the latent space to its standardised columns.

A hidden layer adds a GP to its input (Salimbeni and Deisenroth, 2017), and hands the next layer the Gaussian that has
its output's means and variances. So a new one, whose GP is 0, changes nothing.

N counts rows, Q latent dimensions, D the view's columns, G covariates and S samples.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.inducing_variables import InducingPoints, SharedIndependentInducingVariables

from mvdgp_tf.keras import keras
from mvdgp_tf.layers.equations import Moments, reparameterised_sample
from mvdgp_tf.layers.gp_layer import FusedGPLayer
from mvdgp_tf.layers.parameters import on_log_scale, value
from mvdgp_tf.layers.posterior import Posterior
from mvdgp_tf.layers.precision import precision
from mvdgp_tf.models.gplvm import expectations
from mvdgp_tf.models.gplvm.likelihoods import LIKELIHOODS, Cells

MIN_NOISE = 1e-4  # of a column's variance; without a floor, noise-free data has no finite optimum


class DecoderPosterior(NamedTuple):
    """A decoder's parameters, in the form that its moments need."""

    hidden: tuple[tuple[expectations.Expectations, tf.Tensor], ...]  # each residual layer, with its skip
    last: expectations.Expectations  # of those in closed form
    sampled: tuple[Posterior, ...]
    noise: tf.Tensor  # []


class Decoder(keras.layers.Layer):
    """GP layers with ARD RBF kernels, a likelihood, and the view's scaling.

    :param widths: Q, the hidden widths, then D.
    :param num_inducing: The inducing points of each layer.
    :param num_data: The number of training rows.
    :param covariance: The form of q(u)'s: "shared" or "full".
    :param likelihood: One of `LIKELIHOODS`.
    :param given_width: G.
    :param residual: False for the files of formats 1 and 2, whose hidden layers have zero means and are sampled.
    """

    def __init__(
        self,
        widths: Sequence[int],
        num_inducing: int,
        num_data: int,
        covariance: str,
        likelihood: str = "gaussian",
        given_width: int = 0,
        residual: bool = False,
    ) -> None:
        super().__init__(dtype="float64")
        self.likelihood = LIKELIHOODS[likelihood]
        with precision("float64"):
            self.gp_layers = [_rbf_layer(*pair, num_inducing, num_data, covariance) for pair in pairwise(widths)]
            self.excess_noise = on_log_scale(1.0)
        shapes = pairwise(widths[:-1]) if residual else ()
        self.skips = [tf.Variable(np.eye(*shape), trainable=False, name="skip") for shape in shapes]
        self.centre = tf.Variable(np.zeros(widths[-1]), trainable=False, name="centre")
        self.scale = tf.Variable(np.ones(widths[-1]), trainable=False, name="scale")
        self.effects = None
        if given_width:
            self.effects = tf.Variable(np.zeros((given_width, widths[-1])), trainable=False, name="effects")
        self.built = True

    def noise(self) -> tf.Tensor:
        """Read the noise.

        :return: Its variance in the standardised columns, or the dispersion of counts, [].
        """
        return MIN_NOISE + value(self.excess_noise)

    def cells(self, raw: tf.Tensor | None = None, given: tf.Tensor | None = None) -> Cells:
        """Prepare rows for the layers and the likelihood.

        :param raw: The rows in the data's units, [N, D]; or None for rows that are only to be predicted.
        :param given: Their covariates, [N, G]; by default the average ones.
        :return: The rows, also standardised.
        """
        baseline = self.centre[None]
        if self.effects is not None and given is not None:
            baseline += tf.matmul(tf.convert_to_tensor(given), self.effects)
        scale = tf.convert_to_tensor(self.scale)
        y = None if raw is None else (self.likelihood.working(raw) - baseline) / scale
        return Cells(raw, y, baseline, scale)

    def restore(self, cells: Cells, mean: tf.Tensor, variance: tf.Tensor) -> Moments:
        """Bring a prediction of the standardised values to the data's units.

        :param cells: The rows.
        :param mean: [N, D].
        :param variance: [N, D].
        :return: The mean and the variance, [N, D] each.
        """
        return self.likelihood.from_working(cells.baseline + cells.scale * mean, tf.square(cells.scale) * variance)

    def inverse_lengthscales(self) -> np.ndarray:
        """Tell how fast the view changes along each latent dimension.

        :return: The inverse lengthscales of the first layer that is not residual, traced back through the skips, [Q].
        """
        inverses = 1.0 / self.gp_layers[len(self.skips)].base_kernel.lengthscales.numpy()
        for skip in reversed(self.skips):
            inverses = skip.numpy() @ inverses
        return inverses

    def prior_kl(self) -> tf.Tensor:
        """Sum KL[q(u) || p(u)] over the layers.

        :return: The sum, [].
        """
        return tf.add_n([layer.prior_kl() for layer in self.gp_layers])

    def posterior(self, *, pooled: bool = False) -> DecoderPosterior:
        """Compute once what the moments need and the rows do not change.

        :param pooled: Whether the variances may be averaged over the columns, all that whole Gaussian rows need.
        :return: The layers' parameters in that form.
        """
        last, *sampled = self.gp_layers[len(self.skips) :]
        residual = zip(self.gp_layers, self.skips, strict=False)
        return DecoderPosterior(
            hidden=tuple((expectations.prepare(layer), tf.convert_to_tensor(skip)) for layer, skip in residual),
            last=expectations.prepare(last, pooled=pooled and not sampled),
            sampled=tuple(layer.posterior() for layer in sampled),
            noise=self.noise(),
        )

    def moments(
        self, posterior: DecoderPosterior, mean: tf.Tensor, variance: tf.Tensor, draws: Sequence[tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Predict f under q(x).

        :param posterior: What `posterior` gave.
        :param mean: The means of q(x), [N, Q].
        :param variance: Its variances, [N, Q].
        :param draws: Standard normal, [S, N or 1, width] for each sampled layer.
        :return: E f, [N, D], and Var f, [N, D or 1].
        """
        mean, variance = expectations.moments(posterior.last, *_through_hidden(posterior, mean, variance))
        if not posterior.sampled:
            return mean, variance
        # An axis for the samples.
        mean = mean[None]
        variance = variance[None]
        for layer, draw in zip(posterior.sampled, draws, strict=True):
            mean, variance = layer(reparameterised_sample((mean, variance), draw))
        centre = tf.reduce_mean(mean, 0)
        return centre, tf.reduce_mean(variance + tf.square(mean - centre), 0)

    def mean(
        self,
        posterior: DecoderPosterior,
        mean: tf.Tensor,
        variance: tf.Tensor,
        draws: Sequence[tf.Tensor],
        given: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """Predict the standardised columns, which costs far less than `moments`.

        :param posterior: What `posterior` gave.
        :param mean: The means of q(x), [N, Q].
        :param variance: Its variances, [N, Q].
        :param draws: Standard normal, [S, N or 1, width] for each sampled layer.
        :param given: The rows' covariates, [N, G]; by default the average ones.
        :return: Their values at E f, [N, D].
        """
        if posterior.sampled:
            f = self.moments(posterior, mean, variance, draws)[0]
        else:
            f = expectations.first_moment(posterior.last, *_through_hidden(posterior, mean, variance))
        return self.likelihood.standardised(self.cells(given=given), f)


def _through_hidden(posterior: DecoderPosterior, mean: tf.Tensor, variance: tf.Tensor) -> Moments:
    for parts, skip in posterior.hidden:
        mean, variance = expectations.residual_moments(parts, skip, mean, variance)
    return mean, variance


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
