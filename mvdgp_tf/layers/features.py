"""The features A = Kfu L^-T of a whitened sparse GP, where L is the Cholesky factor of Kuu.

The three usual stationary kernels take a route of few operations with a hand-written gradient.
N counts rows, D input columns and M inducing points.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.inducing_variables import InducingPoints
from gpflow.kernels import Kernel

from mvdgp_tf.layers.equations import WithGradient
from mvdgp_tf.layers.parameters import value

Profile = Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]
"""From s = -r^2 / 2 to a kernel of unit variance and its derivative in s."""

# Up to this width Kuu is built in float64 whatever the dtype: close points in few dimensions are what breaks a
# float32 Cholesky, and the cost is small.
_EXACT_GRAM_WIDTH = 128


def _squared_exponential(s: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    kernel = tf.exp(s)
    return kernel, kernel


def _matern32(s: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    r = tf.sqrt(tf.nn.relu(-6.0 * s))  # sqrt(3) times the distance
    decay = tf.exp(-r)
    return (1.0 + r) * decay, 3.0 * decay


def _matern52(s: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    r = tf.sqrt(tf.nn.relu(-10.0 * s))  # sqrt(5) times the distance
    decay = tf.exp(-r)
    return (1.0 + r + tf.square(r) / 3.0) * decay, (5.0 / 3.0) * (1.0 + r) * decay


PROFILES: dict[type, Profile] = {
    gpflow.kernels.SquaredExponential: _squared_exponential,
    gpflow.kernels.Matern32: _matern32,
    gpflow.kernels.Matern52: _matern52,
}


class StationaryBasis(NamedTuple):
    """The part of A that does not depend on the input, for a kernel in `PROFILES`."""

    profile: Profile
    inverse_lengthscales: tf.Tensor  # [D] or []
    points: tf.Tensor  # [M, D], the inducing points over the lengthscales
    half_norms: tf.Tensor  # [M], -|points|^2 / 2
    whitening: tf.Tensor  # [M, M], variance * L^-1
    variance: tf.Tensor  # []

    def features(self, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """A [N, M] and the prior variance [], from x [N, D]."""
        unit_kernel, _ = _cross_kernel(self, x * self.inverse_lengthscales)
        return tf.matmul(unit_kernel, self.whitening, transpose_b=True), self.variance


class KernelBasis(NamedTuple):
    """The same for any GPflow kernel, which is evaluated in its own dtype."""

    kernel: Kernel
    points: InducingPoints
    whitening: tf.Tensor  # [M, M], L^-1

    def features(self, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """A [N, M] and the prior variance [N, 1], from x [N, D]."""
        rows = tf.cast(x, self.points.Z.dtype)
        cross, prior = self.kernel(rows, value(self.points.Z)), self.kernel(rows, full_cov=False)
        A = tf.matmul(tf.cast(cross, x.dtype), tf.cast(self.whitening, x.dtype), transpose_b=True)
        return A, tf.reshape(tf.cast(prior, x.dtype), [-1, 1])


Basis = StationaryBasis | KernelBasis


def has_profile(kernel: Kernel) -> bool:
    """Whether this is an RBF, Matern 3/2 or Matern 5/2 kernel of all columns."""
    return type(kernel) in PROFILES and sees_every_column(kernel)


def sees_every_column(kernel: Kernel) -> bool:
    return isinstance(kernel.active_dims, slice) and kernel.active_dims == slice(None)


def basis_of(kernel: Kernel, points: InducingPoints, jitter: float) -> Basis:
    """Factorise Kuu + jitter I, in float64."""
    if has_profile(kernel):
        values = (tf.cast(value(part), tf.float64) for part in (points.Z, kernel.lengthscales, kernel.variance))
        return _factorise(PROFILES[type(kernel)], jitter, *values)[0]
    identity = tf.eye(points.Z.shape[0], dtype=tf.float64)
    factor = tf.linalg.cholesky(tf.cast(kernel(value(points.Z)), tf.float64) + jitter * identity)
    return KernelBasis(kernel, points, tf.linalg.triangular_solve(factor, identity))


def features(kernel: Kernel, points: InducingPoints, jitter: float, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """`basis_of(...).features(x)` for training: in x's dtype, and by the route whose gradient is cheapest."""
    if not has_profile(kernel):
        return basis_of(kernel, points, jitter).features(x)
    Z, lengthscales, variance = map(value, (points.Z, kernel.lengthscales, kernel.variance))
    return _stationary_features(PROFILES[type(kernel)], jitter, x, Z, lengthscales, variance), variance


def _factorise(
    profile: Profile, jitter: float, Z: tf.Tensor, lengthscales: tf.Tensor, variance: tf.Tensor
) -> tuple[StationaryBasis, tf.Tensor]:
    """The basis, and the slope of the unit kernel between inducing points, [M, M]."""
    dtype, (size, width) = Z.dtype, Z.shape
    inverse_lengthscales = tf.math.reciprocal(lengthscales)
    points = Z * inverse_lengthscales
    exact = tf.cast(points, tf.float64) if width <= _EXACT_GRAM_WIDTH else points
    gram = tf.cast(tf.matmul(exact, exact, transpose_b=True), tf.float64)
    half_norms = -0.5 * tf.linalg.diag_part(gram)
    unit_kernel, slope = profile(tf.nn.bias_add(gram, half_norms) + tf.reshape(half_norms, [size, 1]))
    diagonal = tf.fill([size], 1.0 + jitter / tf.cast(variance, tf.float64))
    unit_factor = tf.cast(tf.linalg.cholesky(tf.linalg.set_diag(unit_kernel, diagonal)), dtype)
    scale = tf.sqrt(variance) * np.eye(size, dtype=dtype.as_numpy_dtype)
    whitening = tf.raw_ops.MatrixTriangularSolve(matrix=unit_factor, rhs=scale)
    basis = StationaryBasis(profile, inverse_lengthscales, points, tf.cast(half_norms, dtype), whitening, variance)
    return basis, tf.cast(slope, dtype)


def _cross_kernel(basis: StationaryBasis, scaled: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The unit kernel between inputs over the lengthscales, [N, D], and the inducing points, with its slope; [N, M]."""
    half_norms = -0.5 * tf.reduce_sum(tf.square(scaled), 1, keepdims=True)
    size, width = basis.points.shape
    if width > size:
        products = tf.matmul(scaled, basis.points, transpose_b=True)
        return basis.profile(tf.nn.bias_add(products, basis.half_norms) + half_norms)
    # Two more columns let the product add both norms, which saves two passes over [N, M].
    left = tf.concat([scaled, half_norms, tf.ones_like(half_norms)], 1)
    right = tf.concat([basis.points, tf.ones([size, 1], scaled.dtype), tf.reshape(basis.half_norms, [size, 1])], 1)
    return basis.profile(tf.matmul(left, right, transpose_b=True))


def _stationary_features(profile: Profile, jitter: float, *inputs: tf.Tensor) -> tf.Tensor:
    """A = Kfu L^-T, [N, M], from x, Z, the lengthscales and the variance."""

    @tf.custom_gradient
    def forward(x: tf.Tensor, Z: tf.Tensor, lengthscales: tf.Tensor, variance: tf.Tensor) -> WithGradient:
        basis, inducing_slope = _factorise(profile, jitter, Z, lengthscales, variance)
        scaled, points, whitening = x * basis.inverse_lengthscales, basis.points, basis.whitening
        unit_kernel, cross_slope = _cross_kernel(basis, scaled)
        A = tf.matmul(unit_kernel, whitening, transpose_b=True)

        def backward(dA: tf.Tensor) -> tuple[tf.Tensor, ...]:
            # Through the Cholesky: 2 dKuu = -L^-T S L^-1, where S mirrors the lower triangle of dA' A.
            # S is half + half'. A second product is cheaper than a transpose, and a mask than `band_part`.
            size = A.shape[1]
            half = tf.matmul(dA, A, transpose_a=True) * (np.tri(size) - 0.5 * np.eye(size))
            diagonal = tf.linalg.diag_part(half)
            mirrored = tf.matmul(half, whitening) + tf.matmul(half, whitening, transpose_a=True)
            twice_dKuu = tf.matmul(whitening, mirrored, transpose_a=True) * (-1.0 / variance)
            trace = tf.reduce_sum(tf.linalg.diag_part(twice_dKuu))
            d_variance = (tf.reduce_sum(diagonal) - trace * (0.5 * jitter) / variance) / variance

            # Through s = x.z - |x|^2 / 2 - |z|^2 / 2. A point's distance to itself has no gradient.
            d_cross = tf.matmul(dA, whitening) * cross_slope  # [N, M]
            d_inducing = tf.linalg.set_diag(twice_dKuu * inducing_slope, tf.zeros_like(diagonal))  # [M, M]
            pull = tf.reduce_sum(d_cross, 0) + tf.reduce_sum(d_inducing, 1)
            d_points = tf.matmul(d_cross, scaled, transpose_a=True)
            d_points += tf.matmul(tf.linalg.set_diag(d_inducing, -pull), points)
            d_scaled = tf.matmul(d_cross, points) - tf.reduce_sum(d_cross, 1, keepdims=True) * scaled

            stretch = tf.reduce_sum(d_points * points, 0) + tf.reduce_sum(d_scaled * scaled, 0)  # [D]
            if math.prod(lengthscales.shape) == 1:
                stretch = tf.reshape(tf.reduce_sum(stretch), lengthscales.shape)
            inverse = basis.inverse_lengthscales
            return d_scaled * inverse, d_points * inverse, -stretch * inverse, d_variance

        return A, backward

    return forward(*inputs)
