"""GPflux's `GPLayer`, by a faster route and with a choice of covariance for q(u)."""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow.inducing_variables import InducingPoints, SharedIndependentInducingVariables
from gpflow.kernels import SharedIndependent
from gpflux.layers import GPLayer
from gpflux.sampling.sample import Sample, efficient_sample

from mvdgp_tf.layers import fused
from mvdgp_tf.layers.mean_functions import add_mean, affine_maps

COVARIANCES = ("full", "shared", "diagonal")
FLOAT32_JITTER = 1e-4


def precision(dtype: Any, jitter: float | None = None) -> AbstractContextManager[None]:
    """GPflow's settings for building or calling objects of this dtype. They are process-wide while they last."""
    kind = tf.as_dtype(dtype).as_numpy_dtype
    if jitter is None:
        jitter = max(gpflow.default_jitter(), FLOAT32_JITTER if kind == np.float32 else 0.0)
    return gpflow.config.as_context(replace(gpflow.config.config(), float=kind, jitter=jitter))


class TransposedTriangle(tfp.bijectors.Bijector):
    """Stores lower-triangular factors as upper triangles of full matrices: the layout that one product can use."""

    def __init__(self) -> None:
        super().__init__(forward_min_event_ndims=2, is_constant_jacobian=True, name="transposed_triangle")

    def _forward(self, x: tf.Tensor) -> tf.Tensor:
        return tf.linalg.matrix_transpose(tf.linalg.band_part(x, 0, -1))

    def _inverse(self, y: tf.Tensor) -> tf.Tensor:
        return tf.linalg.matrix_transpose(tf.linalg.band_part(y, -1, 0))

    def _forward_log_det_jacobian(self, x: tf.Tensor) -> tf.Tensor:
        return tf.zeros([], x.dtype)


def value(parameter: Any) -> tf.Tensor:
    """A parameter's value. The usual transforms are applied directly, since tracing a bijector is slow."""
    transform = getattr(parameter, "transform", None)
    if type(transform) is tfp.bijectors.Identity:
        return tf.convert_to_tensor(parameter.unconstrained_variable)
    if type(transform) is tfp.bijectors.Exp:
        return tf.exp(parameter.unconstrained_variable)
    return tf.convert_to_tensor(parameter)


class FusedGPLayer(GPLayer):
    """A `GPLayer` with the same parameters and results, but faster.

    The fast route serves a whitened layer whose outputs share their inducing points and one RBF, Matern 3/2 or
    Matern 5/2 kernel. Anything else goes through GPflow's conditional. The dtype is that of the inducing points.

    :param covariance: of q(u). `q_sqrt` is [Q, M, M] for "full", [1, M, M] for "shared" by the outputs, and [M, Q]
        for "diagonal".
    :param jitter: added to the diagonal of Kuu; by default GPflow's, and at least 1e-4 in float32.
    """

    def __init__(
        self,
        kernel: Any,
        inducing_variable: Any,
        num_data: int,
        mean_function: Any = None,
        *,
        covariance: str = "full",
        jitter: float | None = None,
        **kwargs: Any,
    ) -> None:
        if covariance not in COVARIANCES:
            raise ValueError(f"covariance must be one of {COVARIANCES}, not {covariance!r}.")
        with precision(inducing_variable.variables[0].dtype, jitter):
            super().__init__(kernel, inducing_variable, num_data, mean_function, **kwargs)
            self.covariance, self.jitter = covariance, gpflow.default_jitter()
            size, outputs = self.q_mu.shape
            if covariance == "diagonal":
                initial, transform = np.ones((size, outputs)), tfp.bijectors.Exp()
            else:
                initial = np.tile(np.eye(size), (outputs if covariance == "full" else 1, 1, 1))
                transform = TransposedTriangle()
            replace_parameter(
                self, "q_sqrt", gpflow.Parameter(initial, transform=transform, name=f"{self.name}_q_sqrt")
            )

    @property
    def base_kernel(self) -> gpflow.kernels.Kernel:
        return self.kernel.kernel

    @property
    def Z(self) -> gpflow.Parameter:
        return self.inducing_variable.inducing_variable.Z

    @property
    def profile(self) -> fused.Profile:
        return fused.PROFILES[type(self.base_kernel)]

    def kernel_values(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Z [M, D], the lengthscales and the variance."""
        return value(self.Z), value(self.base_kernel.lengthscales), value(self.base_kernel.variance)

    def factors(self) -> tf.Tensor:
        """`q_sqrt` as the fast route reads it: transposed if it is triangular."""
        if self.covariance == "diagonal":
            return value(self.q_sqrt)
        if isinstance(self.q_sqrt.transform, TransposedTriangle):
            return tf.linalg.band_part(self.q_sqrt.unconstrained_variable, 0, -1)
        return tf.linalg.matrix_transpose(self.q_sqrt)

    def full_q_sqrt(self) -> tf.Tensor:
        """`q_sqrt` as a stock layer holds it, [Q, M, M]."""
        if self.covariance == "diagonal":
            return tf.linalg.diag(tf.transpose(self.q_sqrt))
        size, outputs = self.q_mu.shape
        return tf.broadcast_to(self.q_sqrt, [outputs, size, size])

    def moments_and_kl(self, x: tf.Tensor, rows: int | None) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The fast route: the mean [N, Q], the variance [N, Q] (or [N, 1] if shared) and the KL, from x [N, D].

        `rows`, the N to expect, only picks the faster of two ways to the same numbers.
        """
        q_mu, factors = value(self.q_mu), self.factors()
        mean, A, variance = self._mean_and_features(x, q_mu)
        is_large = (rows or 0) >= 3 * q_mu.shape[0] and factors.shape[0] > 1
        dense = fused.dense_variance_of_many if is_large else fused.dense_variance
        spread = fused.diagonal_variance if self.covariance == "diagonal" else dense
        return mean, tf.custom_gradient(spread)(A, factors, variance), self._kl(q_mu, factors)

    def conditional(self, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The mean [N, Q] and variance [N, 1] given that u is exactly `q_mu`, as a sampler needs them."""
        mean, A, variance = self._mean_and_features(x, value(self.q_mu))
        return mean, fused.conditional_variance(A, variance)

    def _mean_and_features(self, x: tf.Tensor, q_mu: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        Z, lengthscales, variance = self.kernel_values()
        A = fused.differentiable_features(self.profile, self.jitter, x, Z, lengthscales, variance)
        return add_mean(tf.matmul(A, q_mu), self.mean_function, affine_maps(self.mean_function), x), A, variance

    def predict(
        self, inputs: Any, *, full_cov: bool = False, full_output_cov: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        x = tf.convert_to_tensor(inputs, dtype_hint=self.dtype)
        if can_fuse(self) and not (full_cov or full_output_cov) and x.shape.rank == 2:
            if x.shape[1] not in (None, self.Z.shape[1]):
                raise ValueError(f"Layer {self.name!r} takes {self.Z.shape[1]} columns, but got {x.shape[1]}.")
            mean, variance, _ = self.moments_and_kl(x, x.shape[0])
            return mean, tf.broadcast_to(variance, tf.shape(mean))
        with precision(self.dtype, self.jitter):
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

    def prior_kl(self) -> tf.Tensor:
        if self.whiten:
            return self._kl(value(self.q_mu), self.factors())
        with precision(self.dtype, self.jitter):
            return gpflow.kullback_leiblers.prior_kl(self.inducing_variable, self.kernel, self.q_mu, self.full_q_sqrt())

    def _kl(self, q_mu: tf.Tensor, factors: tf.Tensor) -> tf.Tensor:
        return (fused.diagonal_kl if self.covariance == "diagonal" else fused.dense_kl)(q_mu, factors)

    def call(self, inputs: Any, *args: Any, **kwargs: Any) -> tf.Tensor:
        with precision(self.dtype, self.jitter):
            return super().call(inputs, *args, **kwargs)

    def sample(self) -> Sample:
        q_sqrt = self.full_q_sqrt()
        draw = efficient_sample(self.inducing_variable, self.kernel, self.q_mu, q_sqrt=q_sqrt, whiten=self.whiten)
        return draw + self.mean_function


def replace_parameter(layer: GPLayer, name: str, parameter: gpflow.Parameter) -> None:
    """A plain assignment would leave the old parameter among the layer's Keras weights."""
    old = getattr(layer, name)
    for attribute in ("_self_tracked_trackables", "_trainable_weights"):
        kept = [
            part for part in getattr(layer, attribute) if part is not old and part is not old.unconstrained_variable
        ]
        object.__setattr__(layer, attribute, kept)
    setattr(layer, name, parameter)


def can_fuse(layer: GPLayer) -> bool:
    """Whether the layer is whitened, and its outputs share their inducing points and one of the fused kernels."""
    return (
        layer.whiten
        and type(layer.kernel) is SharedIndependent
        and type(layer.kernel.kernel) in fused.PROFILES
        and all(_sees_every_column(kernel) for kernel in (layer.kernel, layer.kernel.kernel))
        and type(layer.inducing_variable) is SharedIndependentInducingVariables
        and type(layer.inducing_variable.inducing_variable) is InducingPoints
    )


def is_fused(layer: GPLayer) -> bool:
    return isinstance(layer, FusedGPLayer) and can_fuse(layer)


def layer_precision(layer: GPLayer) -> AbstractContextManager[None]:
    return precision(layer.dtype, getattr(layer, "jitter", None))


def moments_and_kl(layer: GPLayer, x: tf.Tensor, rows: int | None = None) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Equations 10 and 11 and the KL term of any `GPLayer`."""
    if is_fused(layer):
        return layer.moments_and_kl(x, rows)
    with layer_precision(layer):
        mean, variance = layer.predict(x)
        return mean, tf.maximum(variance, fused.variance_floor(x.dtype)), layer.prior_kl()


def input_width(layer: GPLayer) -> int:
    return layer.inducing_variable.inducing_variables[0].Z.shape[-1]


def output_width(layer: GPLayer) -> int:
    """Q, which a mixing kernel makes differ from the number of latent GPs."""
    return layer.kernel.W.shape[0] if hasattr(layer.kernel, "W") else layer.num_latent_gps


def cells_per_row(layer: GPLayer) -> int:
    """The size of A q_sqrt for one row."""
    size, outputs = layer.q_mu.shape
    return size if is_fused(layer) and layer.covariance != "full" else size * outputs


def named_parameters(layer: GPLayer) -> dict[str, Any]:
    """Every parameter, under a short name such as "lengthscales", "Z" or "mean/A"."""
    named = {"q_mu": layer.q_mu, "q_sqrt": layer.q_sqrt}
    for prefix, module, wrapper in (
        ("", layer.kernel, ".kernel."),
        ("", layer.inducing_variable, ".inducing_variable."),
        ("mean/", layer.mean_function, "."),
    ):
        named |= module_parameters(module, prefix, wrapper)
    return named


def module_parameters(module: tf.Module, prefix: str, wrapper: str = ".") -> dict[str, Any]:
    paths = gpflow.utilities.parameter_dict(module)
    slashes = str.maketrans({".": "/", "[": "_", "]": None})
    return {prefix + path.removeprefix(wrapper).lstrip(".").translate(slashes): part for path, part in paths.items()}


def _sees_every_column(kernel: gpflow.kernels.Kernel) -> bool:
    return isinstance(kernel.active_dims, slice) and kernel.active_dims == slice(None)
