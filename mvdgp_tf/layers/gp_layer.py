"""GPflux's `GPLayer` by a faster route, and the way in which a model calls any `GPLayer`."""

from contextlib import AbstractContextManager
from functools import partial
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

from mvdgp_tf.keras import replace_part
from mvdgp_tf.layers.equations import Moments, marginals, variance_floor, whitened_kl
from mvdgp_tf.layers.features import NARROW_WIDTH, PROFILES, Profile, basis_of, has_profile, stationary_features
from mvdgp_tf.layers.mean_functions import PriorMean
from mvdgp_tf.layers.parameters import (
    TransposedTriangle,
    covariance_factors,
    input_width,
    on_log_scale,
    output_width,
    stored_q_sqrt,
    value,
)
from mvdgp_tf.layers.posterior import FactorisedPosterior, Posterior, cast_tensors, flatten, shares_a_kernel, unflatten
from mvdgp_tf.layers.precision import default_jitter, precision
from mvdgp_tf.layers.routines import WithGradient, call_routine, with_gradient
from mvdgp_tf.layers.sparse import Input, SparseRows, as_dense

COVARIANCES = ("full", "shared", "diagonal")


class FusedGPLayer(GPLayer):
    """A GPflux `GPLayer` with the same parameters and results, but faster, and with a choice of covariance for q(u).

    The fast route serves a whitened layer whose outputs share their inducing points and one kernel. It is fastest with
    an RBF, Matern 3/2 or Matern 5/2 kernel. Anything else goes through GPflow's conditional. The layer's dtype is that
    of its inducing points. If a subclass overrides `predict` or `call`, training, prediction and the export all use it.

    :param covariance: of q(u). `q_sqrt` is [Q, M, M] for "full", [1, M, M] for "shared" by the outputs, and [M, Q]
        for "diagonal", with M inducing points and Q outputs.
    :param jitter: added to the diagonal of Kuu; by default GPflow's, and at least 1e-4 in float32.

    The other arguments are those of `GPLayer`.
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
            is_shared = isinstance(inducing_variable, SharedIndependentInducingVariables)
            shown = SharedIndependentInducingVariables(InducingPoints([[0.0]])) if is_shared else inducing_variable
            super().__init__(kernel, shown, num_data, mean_function, **kwargs)
            self.covariance, self.jitter = covariance, gpflow.default_jitter()
            size, outputs = int(inducing_variable.num_inducing), self.num_latent_gps
            if covariance == "diagonal":
                q_sqrt = on_log_scale(np.ones((size, outputs)))
            else:
                identities = np.tile(np.eye(size), (outputs if covariance == "full" else 1, 1, 1))
                q_sqrt = gpflow.Parameter(identities, transform=TransposedTriangle())
            replace_part(self, "inducing_variable", inducing_variable)
            replace_part(self, "q_mu", gpflow.Parameter(np.zeros((size, outputs))))
            replace_part(self, "q_sqrt", q_sqrt)

    @property
    def base_kernel(self) -> Kernel:
        """The kernel that the outputs share."""
        return self.kernel.kernel

    @property
    def Z(self) -> gpflow.Parameter:
        """The inducing inputs that the outputs share, [M, D]."""
        return self.inducing_variable.inducing_variable.Z

    def full_q_sqrt(self) -> tf.Tensor:
        """`q_sqrt` as a stock layer holds it, [Q, M, M]."""
        if self.covariance == "diagonal":
            return tf.linalg.diag(tf.transpose(self.q_sqrt))
        size, outputs = self.q_mu.shape
        return tf.broadcast_to(self.q_sqrt, [outputs, size, size])

    def predict(self, inputs: tf.Tensor, *, full_cov: bool = False, full_output_cov: bool = False) -> Moments:
        """The means and variances of the outputs, [N, Q] each, at inputs [N, D]: equations 10 and 11.

        `full_cov` and `full_output_cov` give covariances between rows and between outputs, as in GPflux.
        """
        x = tf.convert_to_tensor(inputs, dtype_hint=self.dtype)
        with layer_precision(self):
            if shares_a_kernel(self) and not (full_cov or full_output_cov) and x.shape.rank == 2:
                if x.shape[1] not in (None, self.Z.shape[1]):
                    raise ValueError(f"Layer {self.name!r} takes {self.Z.shape[1]} columns, but got {x.shape[1]}.")
                mean, variance = shared_marginals(self, self.jitter, x, rows=x.shape[0] or self.expected_rows)
                return mean, variance if variance.shape[1] == mean.shape[1] else tf.tile(variance, [1, mean.shape[1]])
            options = {"full_cov": full_cov, "full_output_cov": full_output_cov, "white": self.whiten}
            mean, covariance = gpflow.conditionals.conditional(
                x, self.inducing_variable, self.kernel, self.q_mu, q_sqrt=self.full_q_sqrt(), **options
            )
            return mean + self.mean_function(x), covariance

    def call(self, inputs: tf.Tensor, *args: object, **kwargs: object) -> tfp.distributions.Distribution:
        """As in GPflux: the distribution of the outputs. With `training=True` the KL joins the layer's losses."""
        with layer_precision(self):
            return super().call(inputs, *args, **kwargs)

    def posterior(self, dtype: str | None = None, many_samples: bool = False) -> Posterior:
        """What prediction and the export call: a function from samples [S, N, D] to their means and variances.

        It holds the factorised Kuu, so ask for a new one after the weights change.

        :param dtype: what it computes in; by default the layer's own.
        :param many_samples: whether each row comes many times, which repays an eigendecomposition that halves the work.
        """
        return _default_posterior(self, dtype or self.dtype, many_samples)

    def prior_kl(self) -> tf.Tensor:
        """KL[q(u) || p(u)], summed over the outputs."""
        if self.whiten:
            return whitened_kl(value(self.q_mu), covariance_factors(self.q_sqrt))
        with layer_precision(self):
            return gpflow.kullback_leiblers.prior_kl(self.inducing_variable, self.kernel, self.q_mu, self.full_q_sqrt())

    def sample(self) -> Sample:
        """One function drawn from the posterior, as in GPflux."""
        q_sqrt = self.full_q_sqrt()
        draw = efficient_sample(self.inducing_variable, self.kernel, self.q_mu, q_sqrt=q_sqrt, whiten=self.whiten)
        return draw + self.mean_function


def shared_marginals(layer: GPLayer, jitter: float, x: Input, rows: int = 0, exact_u: bool = False) -> Moments:
    """The fast route, for a layer or an SVGP that `shares_a_kernel`. With `exact_u`, u is `q_mu` and has no spread."""
    kernel, points = layer.kernel.kernel, layer.inducing_variable.inducing_variable
    q_mu, (size, width) = value(layer.q_mu), points.Z.shape
    factors = tf.zeros([size, 1], q_mu.dtype) if exact_u else covariance_factors(stored_q_sqrt(layer))
    if has_profile(kernel):
        Z, lengthscales, scale = map(value, (points.Z, kernel.lengthscales, kernel.variance))
        lengthscales = lengthscales if lengthscales.shape == [width] else tf.broadcast_to(lengthscales, [width])
        inputs = (Z, lengthscales, scale, q_mu, factors)
        settings = (has_many_rows(layer, rows), PROFILES[type(kernel)], width <= NARROW_WIDTH, jitter)
        if isinstance(x, SparseRows):
            mean, variance = with_gradient(partial(_stationary_marginals, *settings, x), *inputs)
        else:  # of any width, so that the views share a trace
            shapes = [(None, None), (size, None), (None,), *(part.shape for part in inputs[2:])]
            mean, variance = call_routine(_stationary_marginals, settings, (x, *inputs), shapes)
    else:
        A, prior = basis_of(kernel, points, jitter).features(x)
        mean, variance = call_routine(marginals, (has_many_rows(layer, rows),), (A, prior, q_mu, factors))
    prior_mean = PriorMean.of(layer.mean_function)(x)
    return mean if prior_mean is None else mean + prior_mean, variance


def has_many_rows(layer: GPLayer, rows: int) -> bool:
    """Whether a step's rows repay forming each output's covariance."""
    shape = stored_q_sqrt(layer).shape
    return len(shape) == 3 and shape[0] > 1 and rows >= 3 * shape[1]


def _stationary_marginals(
    many_rows: bool, profile: Profile, narrow: bool, jitter: float, *inputs: Input
) -> WithGradient:
    """From x, Z, the lengthscales, the kernel's variance, q_mu and the factors of q(u)."""
    A, from_features = stationary_features(profile, narrow, jitter, *inputs[:4])
    moments, from_moments = marginals(many_rows, A, *inputs[3:])

    def backward(d_mean: tf.Tensor, d_variance: tf.Tensor) -> tuple[tf.Tensor, ...]:
        dA, d_prior, *d_posterior = from_moments(d_mean, d_variance)
        dx, dZ, d_lengthscales, d_scale = from_features(dA)
        return (*([] if dx is None else [dx]), dZ, d_lengthscales, d_scale + d_prior, *d_posterior)

    return moments, backward


class LayerCall(NamedTuple):
    """Calls any `GPLayer` on samples [S, N, D], for its means and variances. Training runs every layer this way."""

    layer: GPLayer

    def __call__(self, x: Input) -> Moments:
        layer = self.layer
        if is_fused(layer) and x.dtype == layer.dtype:
            with layer_precision(layer):
                mean, variance = shared_marginals(layer, layer.jitter, flatten(x), layer.expected_rows)
            return unflatten(mean, x.shape[0]), unflatten(variance, x.shape[0])
        rows = tf.cast(as_dense(flatten(x)), layer.dtype)
        with layer_precision(layer):
            if not overrides(layer, "call"):
                # The stock `call` is `predict` inside a distribution, which takes longer to trace than the whole layer.
                mean, variance = layer.predict(rows)
            elif isinstance(outputs := layer(rows), tfp.distributions.Distribution):
                mean, variance = outputs.mean(), outputs.variance()
            else:
                mean, variance = outputs, tf.zeros_like(outputs)
        variance = tf.maximum(variance, variance_floor(variance.dtype))
        shaped = (tf.ensure_shape(part, [None, output_width(layer)]) for part in (mean, variance))
        mean, variance = (unflatten(tf.cast(part, x.dtype), x.shape[0]) for part in shaped)
        return mean, variance


def posterior_of(layer: GPLayer, dtype: str, many_samples: bool = False) -> Posterior:
    """`layer.posterior`, which a stock layer lacks."""
    if hasattr(layer, "posterior"):
        return layer.posterior(dtype, many_samples)
    return _default_posterior(layer, dtype, many_samples)


def _default_posterior(layer: GPLayer, dtype: str, many_samples: bool) -> Posterior:
    if not shares_a_kernel(layer) or overrides(layer, "predict", "call"):
        return LayerCall(layer)
    with layer_precision(layer):
        posterior = FactorisedPosterior.of(layer, jitter_of(layer))
    posterior = posterior.triangular() if tf.as_dtype(dtype) == tf.float64 else posterior
    return cast_tensors(posterior.diagonalised() if many_samples else posterior, dtype)


def overrides(layer: GPLayer, *methods: str) -> bool:
    """Whether any of these methods is the user's own, so that no shortcut may go round it."""
    stock = [getattr(kind, name) for kind in (GPLayer, FusedGPLayer) for name in methods]
    return any(getattr(getattr(layer, name), "__func__", None) not in stock for name in methods)


def is_fused(layer: GPLayer) -> bool:
    """Whether the layer's marginals are exactly those of the fast route."""
    return isinstance(layer, FusedGPLayer) and shares_a_kernel(layer) and not overrides(layer, "predict", "call")


def is_stationary(layer: GPLayer) -> bool:
    """Whether it takes the fastest route, which also reads sparse rows as they are."""
    return is_fused(layer) and has_profile(layer.base_kernel)


def cells_per_row(layer: GPLayer) -> int:
    """The size of a layer's largest intermediate result, A q_sqrt or its input, for one row."""
    size, outputs = layer.q_mu.shape
    return max(
        size * outputs if getattr(layer, "covariance", "full") == "full" else size, min(input_width(layer), 4096)
    )


def jitter_of(layer: GPLayer) -> float:
    return layer.jitter if isinstance(layer, FusedGPLayer) else default_jitter(layer.dtype)


def layer_precision(layer: GPLayer) -> AbstractContextManager[None]:
    return precision(layer.dtype, jitter_of(layer))


def prior_kl(layer: GPLayer) -> tf.Tensor:
    """`layer.prior_kl()`, for a stock layer of any dtype too."""
    with layer_precision(layer):
        return layer.prior_kl()
