"""The features A = Kfu L^-T of a whitened sparse GP, where L is the Cholesky factor of Kuu.

The three usual stationary kernels take a route of few operations with a hand-written gradient.
N counts rows, D input columns and M inducing points.
"""

from collections.abc import Callable
from typing import NamedTuple

import gpflow
import tensorflow as tf
from gpflow.inducing_variables import InducingPoints
from gpflow.kernels import Kernel

from mvdgp_tf.layers.parameters import value
from mvdgp_tf.layers.routines import WithGradient
from mvdgp_tf.layers.sparse import Input, SparseRows, as_dense, product, weighted_sums

Profile = Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]
"""From s = -r^2 / 2 to a kernel of unit variance and its derivative in s."""

NARROW_WIDTH = 128
"""Up to this width Kuu is built in float64 whatever the dtype: close points in few dimensions are what breaks a
float32 Cholesky, and the cost is small."""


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

    def features(self, x: Input) -> tuple[tf.Tensor, tf.Tensor]:
        """A [N, M] and the prior variance [], from x [N, D]."""
        unit_kernel, *_ = _cross_kernel(self, x * self.inverse_lengthscales, self.points.shape[1] <= NARROW_WIDTH)
        return tf.matmul(unit_kernel, self.whitening, transpose_b=True), self.variance


class KernelBasis(NamedTuple):
    """The same for any GPflow kernel, which is evaluated in its own dtype."""

    kernel: Kernel
    points: InducingPoints
    whitening: tf.Tensor | tuple[tf.Tensor, ...]
    """L^-1, [M, M]; or bands of a lower triangle's rows, each without the columns in which it is zero."""

    def features(self, x: Input) -> tuple[tf.Tensor, tf.Tensor]:
        """A [N, M] and the prior variance [N, 1], from x [N, D]."""
        rows = tf.cast(as_dense(x), self.points.Z.dtype)
        cross, prior = self.kernel(rows, value(self.points.Z)), self.kernel(rows, full_cov=False)
        cross, bands = tf.cast(cross, x.dtype), tf.nest.flatten(self.whitening)
        parts = [tf.matmul(_first_columns(cross, band.shape[1]), tf.cast(band, x.dtype), False, True) for band in bands]
        A = tf.concat(parts, 1)
        return A, tf.reshape(tf.cast(prior, x.dtype), [-1, 1])


def _first_columns(matrix: tf.Tensor, count: int) -> tf.Tensor:
    return matrix if matrix.shape[1] == count else matrix[:, :count]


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
        return _factorise(PROFILES[type(kernel)], points.Z.shape[1] <= NARROW_WIDTH, jitter, *values)[0]
    identity = tf.eye(points.Z.shape[0], dtype=tf.float64)
    factor = tf.linalg.cholesky(tf.cast(kernel(value(points.Z)), tf.float64) + jitter * identity)
    return KernelBasis(kernel, points, tf.linalg.triangular_solve(factor, identity))


def _factorise(
    profile: Profile, narrow: bool, jitter: float, Z: tf.Tensor, lengthscales: tf.Tensor, variance: tf.Tensor
) -> tuple[StationaryBasis, tf.Tensor]:
    """The basis, and the slope of the unit kernel between inducing points, [M, M]."""
    dtype, size = Z.dtype, Z.shape[0]
    inverse_lengthscales = tf.math.reciprocal(lengthscales)
    points = Z * inverse_lengthscales
    exact = tf.cast(points, tf.float64) if narrow else points
    gram = tf.cast(tf.matmul(exact, exact, transpose_b=True), tf.float64)
    half_norms = -0.5 * tf.linalg.diag_part(gram)
    unit_kernel, slope = profile(tf.nn.bias_add(gram, half_norms) + tf.reshape(half_norms, [size, 1]))
    diagonal = tf.fill([size], 1.0 + jitter / tf.cast(variance, tf.float64))
    unit_factor = tf.cast(tf.linalg.cholesky(tf.linalg.set_diag(unit_kernel, diagonal)), dtype)
    scale = tf.linalg.tensor_diag(tf.fill([size], tf.sqrt(variance)))
    whitening = tf.raw_ops.MatrixTriangularSolve(matrix=unit_factor, rhs=scale)
    basis = StationaryBasis(profile, inverse_lengthscales, points, tf.cast(half_norms, dtype), whitening, variance)
    return basis, tf.cast(slope, dtype)


def _cross_kernel(basis: StationaryBasis, scaled: Input, narrow: bool) -> tuple[tf.Tensor, tf.Tensor, Input]:
    """For inputs over the lengthscales [N, D]: the unit kernel with the points and its slope, [N, M]; their squares."""
    is_sparse, size = isinstance(scaled, SparseRows), basis.points.shape[0]
    squares = scaled.squared() if is_sparse else tf.square(scaled)
    half_norms = -0.5 * (squares.row_sums() if is_sparse else tf.reduce_sum(squares, 1, keepdims=True))
    if is_sparse or not narrow:
        products = product(scaled, basis.points, transposed=True)
        return *basis.profile(tf.nn.bias_add(products, basis.half_norms) + half_norms), squares
    # Two more columns let the product add both norms, which saves two passes over [N, M].
    left = tf.concat([scaled, half_norms, tf.ones_like(half_norms)], 1)
    right = tf.concat([basis.points, tf.ones([size, 1], scaled.dtype), tf.reshape(basis.half_norms, [size, 1])], 1)
    return *basis.profile(tf.matmul(left, right, transpose_b=True)), squares


def stationary_features(
    profile: Profile, narrow: bool, jitter: float, x: Input, Z: tf.Tensor, lengthscales: tf.Tensor, variance: tf.Tensor
) -> WithGradient:
    """A = Kfu L^-T, [N, M], for training. The lengthscales are [D]. Sparse rows get no gradient."""
    basis, inducing_slope = _factorise(profile, narrow, jitter, Z, lengthscales, variance)
    scaled, points, whitening = x * basis.inverse_lengthscales, basis.points, basis.whitening
    unit_kernel, cross_slope, squares = _cross_kernel(basis, scaled, narrow)
    A = tf.matmul(unit_kernel, whitening, transpose_b=True)

    def backward(dA: tf.Tensor) -> tuple[tf.Tensor, ...]:
        # Through the Cholesky: 2 dKuu = -L^-T S L^-1, where S mirrors the lower triangle of dA' A.
        products = tf.matmul(dA, A, transpose_a=True)
        diagonal, lower = tf.linalg.diag_part(products), tf.linalg.band_part(products, -1, 0)
        mirrored = tf.linalg.set_diag(lower + tf.transpose(lower), diagonal)
        twice_dKuu = tf.matmul(whitening, tf.matmul(mirrored, whitening), transpose_a=True) * (-1.0 / variance)
        trace = tf.reduce_sum(tf.linalg.diag_part(twice_dKuu))
        d_variance = 0.5 * (tf.reduce_sum(diagonal) - trace * jitter / variance) / variance

        # Through s = x.z - |x|^2 / 2 - |z|^2 / 2. A point's distance to itself has no gradient.
        d_cross = tf.matmul(dA, whitening) * cross_slope  # [N, M]
        d_inducing = tf.linalg.set_diag(twice_dKuu * inducing_slope, tf.zeros_like(diagonal))  # [M, M]
        pull, push = tf.reduce_sum(d_cross, 0) + tf.reduce_sum(d_inducing, 1), tf.reduce_sum(d_cross, 1, keepdims=True)
        from_rows = weighted_sums(d_cross, scaled)  # [M, D]
        d_points = from_rows + tf.matmul(tf.linalg.set_diag(d_inducing, -pull), points)

        # Not from dx, which a view's first layer then never computes.
        stretch = tf.reduce_sum((d_points + from_rows) * points, 0) - tf.squeeze(weighted_sums(push, squares), 0)
        inverse = basis.inverse_lengthscales
        dx = None if isinstance(scaled, SparseRows) else (tf.matmul(d_cross, points) - push * scaled) * inverse
        return dx, d_points * inverse, -stretch * inverse, d_variance

    return A, backward
