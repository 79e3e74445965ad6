"""GPflux's `GPLayer` (Dutordoir et al., 2021) by a faster route, and the way in which a model calls any `GPLayer`.

N counts rows, S samples, D input columns, M inducing points and Q outputs.
"""

from contextlib import AbstractContextManager
from typing import NamedTuple

import gpflow
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow.inducing_variables import InducingPoints, MultioutputInducingVariables, SharedIndependentInducingVariables
from gpflow.kernels import Kernel, MultioutputKernel
from gpflow.mean_functions import MeanFunction
from gpflux.layers import GPLayer
from gpflux.sampling.sample import Sample, efficient_sample

from mvdgp_tf import private
from mvdgp_tf.layers.equations import Moments, variance_floor, whitened_kl
from mvdgp_tf.layers.features import has_profile
from mvdgp_tf.layers.fused_marginals import shared_marginals
from mvdgp_tf.layers.parameters import (
    TransposedTriangle,
    covariance_factors,
    input_width,
    on_log_scale,
    output_width,
    value,
)
from mvdgp_tf.layers.posterior import FactorisedPosterior, Posterior, cast_tensors, flatten, shares_a_kernel, unflatten
from mvdgp_tf.layers.precision import default_jitter, precision
from mvdgp_tf.layers.sparse import Input, as_dense

COVARIANCES = ("full", "shared", "diagonal")

_WIDEST_COUNTED_INPUT = 4096
"""In `cells_per_row`, so that a very wide view, which may well be sparse, does not make the batches tiny."""


class FusedGPLayer(GPLayer):
    """A GPflux `GPLayer` with the same parameters and results, but faster, and with a choice of covariance for q(u).

    The fast route serves a whitened layer whose outputs share their inducing points and one kernel. It is fastest with
    an RBF, Matern 3/2 or Matern 5/2 kernel. Anything else goes through GPflow's conditional. The layer's dtype is that
    of its inducing points. If a subclass overrides `predict` or `call`, training, prediction and the export all use it.

    :param kernel: of the Q outputs.
    :param inducing_variable: their M inducing points.
    :param num_data: the rows in the training set, by which `call` divides the KL.
    :param mean_function: the prior mean; by default the identity, as in GPflux.
    :param covariance: of q(u). `q_sqrt` is [Q, M, M] for "full", [1, M, M] for "shared" by the outputs, and [M, Q]
        for "diagonal".
    :param jitter: added to the diagonal of Kuu; by default GPflow's, and at least 1e-4 in float32.
    :param kwargs: the other arguments of `GPLayer`.
    """

    expected_rows = 0
    """How many rows a training step brings, which picks the faster of two routes to the same variances."""

    def __init__(
        self,
        kernel: MultioutputKernel,
        inducing_variable: MultioutputInducingVariables,
        num_data: int,
        mean_function: MeanFunction | None = None,
        *,
        covariance: str = "full",
        jitter: float | None = None,
        **kwargs: object,
    ) -> None:
        if covariance not in COVARIANCES:
            raise ValueError(f"covariance must be one of {COVARIANCES}, not {covariance!r}.")
        with precision(inducing_variable.variables[0].dtype, jitter):
            # GPflux makes a full covariance per output, which can take gigabytes, so it is shown a single point.
            shown = inducing_variable
            if isinstance(inducing_variable, SharedIndependentInducingVariables):
                shown = SharedIndependentInducingVariables(InducingPoints([[0.0]]))
            super().__init__(kernel, shown, num_data, mean_function, **kwargs)
            self.covariance = covariance
            self.jitter = gpflow.default_jitter()

            size = int(inducing_variable.num_inducing)
            q_sqrt = _identity_q_sqrt(covariance, size, self.num_latent_gps)
            q_mu = gpflow.Parameter(np.zeros((size, self.num_latent_gps)))
            private.replace_part(self, "inducing_variable", inducing_variable)
            private.replace_part(self, "q_mu", q_mu)
            private.replace_part(self, "q_sqrt", q_sqrt)

    @property
    def base_kernel(self) -> Kernel:
        """The kernel that the outputs share."""
        return self.kernel.kernel

    @property
    def Z(self) -> gpflow.Parameter:
        """The inducing inputs that the outputs share, [M, D]."""
        return self.inducing_variable.inducing_variable.Z

    def full_q_sqrt(self) -> tf.Tensor:
        """Give `q_sqrt` as a stock layer holds it.

        :return: a lower triangle for each output, [Q, M, M].
        """
        if self.covariance == "diagonal":
            return tf.linalg.diag(tf.transpose(self.q_sqrt))
        size, outputs = self.q_mu.shape
        return tf.broadcast_to(self.q_sqrt, [outputs, size, size])

    def predict(self, inputs: tf.Tensor, *, full_cov: bool = False, full_output_cov: bool = False) -> Moments:
        """Compute the marginals of the outputs: equations 10 and 11.

        :param inputs: [N, D].
        :param full_cov: whether to give the covariances between rows, as in GPflux.
        :param full_output_cov: whether to give those between outputs.
        :return: the means [N, Q] and the variances [N, Q]. The covariances are [Q, N, N] between rows, [N, Q, Q]
            between outputs, and [N, Q, N, Q] between both.
        """
        x = tf.convert_to_tensor(inputs, dtype_hint=self.dtype)
        with layer_precision(self):
            if shares_a_kernel(self) and not (full_cov or full_output_cov) and x.shape.rank == 2:
                return self._predict_fused(x)
            mean, covariance = gpflow.conditionals.conditional(
                x,
                self.inducing_variable,
                self.kernel,
                self.q_mu,
                q_sqrt=self.full_q_sqrt(),
                full_cov=full_cov,
                full_output_cov=full_output_cov,
                white=self.whiten,
            )
            return mean + self.mean_function(x), covariance

    def _predict_fused(self, x: tf.Tensor) -> Moments:
        rows, width = x.shape
        if width not in (None, self.Z.shape[1]):
            raise ValueError(f"Layer {self.name!r} takes {self.Z.shape[1]} columns, but got {width}.")
        mean, variance = shared_marginals(self, self.jitter, x, rows=rows or self.expected_rows)
        if variance.shape[1] != mean.shape[1]:
            variance = tf.tile(variance, [1, mean.shape[1]])
        return mean, variance

    def call(self, inputs: tf.Tensor, *args: object, **kwargs: object) -> tfp.distributions.Distribution:
        """Call the layer as in GPflux.

        :param inputs: [N, D].
        :param args: as in GPflux.
        :param kwargs: as in GPflux. With `training=True` the KL joins the layer's losses.
        :return: the distribution of the outputs.
        """
        with layer_precision(self):
            return super().call(inputs, *args, **kwargs)

    def posterior(self, dtype: str | None = None, many_samples: bool = False) -> Posterior:
        """Make what prediction and the export call. It holds the factorised Kuu, so it is stale once a weight changes.

        :param dtype: what it computes in; by default the layer's own.
        :param many_samples: whether each row comes many times, which repays an eigendecomposition that halves the work.
        :return: a function from samples [S, N, D] to their means [S, N, Q] and variances [S, N, Q or 1].
        """
        return _default_posterior(self, dtype or self.dtype, many_samples)

    def prior_kl(self) -> tf.Tensor:
        """Compute KL[q(u) || p(u)].

        :return: the divergence, summed over the outputs, [].
        """
        if self.whiten:
            return whitened_kl(value(self.q_mu), covariance_factors(self.q_sqrt))
        with layer_precision(self):
            return gpflow.kullback_leiblers.prior_kl(self.inducing_variable, self.kernel, self.q_mu, self.full_q_sqrt())

    def sample(self) -> Sample:
        """Draw one function from the posterior, as in GPflux.

        :return: the function, from inputs [N, D] to outputs [N, Q].
        """
        q_sqrt = self.full_q_sqrt()
        draw = efficient_sample(self.inducing_variable, self.kernel, self.q_mu, q_sqrt=q_sqrt, whiten=self.whiten)
        return draw + self.mean_function


def _identity_q_sqrt(covariance: str, size: int, outputs: int) -> gpflow.Parameter:
    if covariance == "diagonal":
        return on_log_scale(np.ones((size, outputs)))
    count = outputs if covariance == "full" else 1
    return gpflow.Parameter(np.tile(np.eye(size), (count, 1, 1)), transform=TransposedTriangle())


class LayerCall(NamedTuple):
    """Calls any `GPLayer` on samples, for its means and variances. Training runs every layer this way."""

    layer: GPLayer

    def __call__(self, x: Input) -> Moments:
        """Evaluate the marginals at the layer's present weights.

        :param x: samples of the inputs, [S, N, D].
        :return: the means [S, N, Q] and variances [S, N, Q or 1], in the dtype of x.
        """
        layer = self.layer
        samples = x.shape[0]
        if is_fused(layer) and x.dtype == layer.dtype:
            with layer_precision(layer):
                mean, variance = shared_marginals(layer, layer.jitter, flatten(x), layer.expected_rows)
            return unflatten(mean, samples), unflatten(variance, samples)

        rows = tf.cast(as_dense(flatten(x)), layer.dtype)
        mean, variance = _own_marginals(layer, rows)
        variance = tf.maximum(variance, variance_floor(variance.dtype))
        shape = [None, output_width(layer)]
        mean = tf.cast(tf.ensure_shape(mean, shape), x.dtype)
        variance = tf.cast(tf.ensure_shape(variance, shape), x.dtype)
        return unflatten(mean, samples), unflatten(variance, samples)


def _own_marginals(layer: GPLayer, rows: tf.Tensor) -> Moments:
    """By the layer's own methods, which may be a user's."""
    with layer_precision(layer):
        if not overrides(layer, "call"):
            # The stock `call` is `predict` inside a distribution, which takes longer to trace than the whole layer.
            return layer.predict(rows)
        outputs = layer(rows)
        if isinstance(outputs, tfp.distributions.Distribution):
            return outputs.mean(), outputs.variance()
        return outputs, tf.zeros_like(outputs)


def posterior_of(layer: GPLayer, dtype: str, many_samples: bool = False) -> Posterior:
    """`layer.posterior`, also for a stock layer, which lacks the method.

    :param layer: any GP layer.
    :param dtype: what the posterior computes in.
    :param many_samples: whether each row comes many times.
    :return: a function from samples [S, N, D] to their `Moments`.
    """
    if hasattr(layer, "posterior"):
        return layer.posterior(dtype, many_samples)
    return _default_posterior(layer, dtype, many_samples)


def _default_posterior(layer: GPLayer, dtype: str, many_samples: bool) -> Posterior:
    if not shares_a_kernel(layer) or overrides(layer, "predict", "call"):
        return LayerCall(layer)
    with layer_precision(layer):
        posterior = FactorisedPosterior.of(layer, jitter_of(layer))
    if tf.as_dtype(dtype) == tf.float64:
        posterior = posterior.triangular()
    if many_samples:
        posterior = posterior.diagonalised()
    return cast_tensors(posterior, dtype)


def overrides(layer: GPLayer, *methods: str) -> bool:
    """Find out whether a layer has code of the user's own, which no shortcut may go round.

    :param layer: any GP layer.
    :param methods: the names of the methods to look at.
    :return: whether any of them is neither GPflux's nor ours, be it set by a subclass or on the layer itself.
    """
    for name in methods:
        function = getattr(getattr(layer, name), "__func__", None)
        if function not in (getattr(GPLayer, name), getattr(FusedGPLayer, name)):
            return True
    return False


def is_fused(layer: GPLayer) -> bool:
    """Find out whether a layer takes the fast route.

    :param layer: any GP layer.
    :return: whether its marginals are exactly those of `shared_marginals`.
    """
    return isinstance(layer, FusedGPLayer) and shares_a_kernel(layer) and not overrides(layer, "predict", "call")


def is_stationary(layer: GPLayer) -> bool:
    """Find out whether a layer takes the fastest route, which also reads sparse rows as they are.

    :param layer: any GP layer.
    :return: whether it `is_fused` and its kernel `has_profile`.
    """
    return is_fused(layer) and has_profile(layer.base_kernel)


def cells_per_row(layer: GPLayer) -> int:
    """Estimate the memory that a layer needs, so as to size the batches.

    :param layer: any GP layer.
    :return: the size of its largest intermediate result, A q_sqrt or its input, for one row.
    """
    size, outputs = layer.q_mu.shape
    has_factor_per_output = getattr(layer, "covariance", "full") == "full"
    of_covariance = size * outputs if has_factor_per_output else size
    of_input = min(input_width(layer), _WIDEST_COUNTED_INPUT)
    of_mean = [getattr(part, "cells_per_row", 0) for part in getattr(layer.mean_function, "functions", ())]
    return max(of_covariance, of_input, *of_mean)


def jitter_of(layer: GPLayer) -> float:
    """Find what a layer adds to the diagonal of Kuu.

    :param layer: any GP layer.
    :return: its own jitter; for a stock layer, the default for its dtype.
    """
    return layer.jitter if isinstance(layer, FusedGPLayer) else default_jitter(layer.dtype)


def layer_precision(layer: GPLayer) -> AbstractContextManager[None]:
    """Let GPflow compute in a layer's dtype and with its jitter.

    :param layer: any GP layer.
    :return: the `precision` block.
    """
    return precision(layer.dtype, jitter_of(layer))


def prior_kl(layer: GPLayer) -> tf.Tensor:
    """`layer.prior_kl()`, also for a stock layer whose dtype is not GPflow's default.

    :param layer: any GP layer.
    :return: KL[q(u) || p(u)], summed over the outputs, [].
    """
    with layer_precision(layer):
        return layer.prior_kl()
