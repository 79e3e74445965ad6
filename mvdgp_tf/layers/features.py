"""The features A = Kfu L^-T of a whitened sparse GP, where L is the Cholesky factor of Kuu.

The three usual stationary kernels (Rasmussen and Williams, 2006, section 4.2) take a route of few operations. Its
gradient is written by hand, with the Cholesky factor's as in Murray (2016).

N counts rows, D input columns and M inducing points. In training, every tensor may have a further first axis, for
several layers at once.
"""

from collections.abc import Callable
from typing import NamedTuple

import gpflow
import tensorflow as tf
from gpflow.inducing_variables import InducingPoints
from gpflow.kernels import Kernel

from mvdgp_tf.layers.kernels import matern32
from mvdgp_tf.layers.parameters import value
from mvdgp_tf.layers.routines import WithGradient
from mvdgp_tf.layers.sparse import Input, SparseRows, as_dense, product, weighted_sums

Profile = Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]
"""From s = -r^2 / 2, for a scaled distance r, to a kernel of unit variance and its derivative in s."""

NARROW_WIDTH = 128
"""Up to this width Kuu is built in float64 whatever the dtype: close points in few dimensions are what breaks a
float32 Cholesky, and the cost is small."""


def _squared_exponential(s: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    kernel = tf.exp(s)
    return kernel, kernel


def _matern32(s: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    r = tf.sqrt(tf.nn.relu(-6.0 * s))  # sqrt(3) times the distance
    kernel, decay = matern32(r, tf)
    slope = 3.0 * decay
    return kernel, slope


def _matern52(s: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    r = tf.sqrt(tf.nn.relu(-10.0 * s))  # sqrt(5) times the distance
    decay = tf.exp(-r)
    kernel = (1.0 + r + tf.square(r) / 3.0) * decay
    slope = (5.0 / 3.0) * (1.0 + r) * decay
    return kernel, slope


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
        """Evaluate the basis.

        :param x: the inputs, [N, D].
        :return: A, [N, M], and the prior variance, [].
        """
        narrow = self.points.shape[1] <= NARROW_WIDTH
        cross = _cross_kernel(self, x * self.inverse_lengthscales, narrow)
        A = tf.matmul(cross.unit_kernel, self.whitening, transpose_b=True)
        return A, self.variance


class KernelBasis(NamedTuple):
    """The part of A that does not depend on the input, for any GPflow kernel, which is evaluated in its own dtype."""

    kernel: Kernel
    points: InducingPoints
    whitening: tf.Tensor | tuple[tf.Tensor, ...]
    """L^-1, [M, M]; or bands of a lower triangle's rows, each without the columns in which it is zero."""

    def features(self, x: Input) -> tuple[tf.Tensor, tf.Tensor]:
        """Evaluate the basis.

        :param x: the inputs, [N, D].
        :return: A, [N, M], and the prior variance, [N, 1], in the dtype of x.
        """
        rows = tf.cast(as_dense(x), self.points.Z.dtype)
        Kfu = tf.cast(self.kernel(rows, value(self.points.Z)), x.dtype)  # [N, M]
        prior = tf.cast(self.kernel(rows, full_cov=False), x.dtype)  # [N]
        parts = []
        for band in tf.nest.flatten(self.whitening):
            columns = _first_columns(Kfu, band.shape[1])
            parts.append(tf.matmul(columns, tf.cast(band, x.dtype), transpose_b=True))
        return tf.concat(parts, 1), tf.reshape(prior, [-1, 1])


def _first_columns(matrix: tf.Tensor, count: int) -> tf.Tensor:
    return matrix if matrix.shape[1] == count else matrix[:, :count]


Basis = StationaryBasis | KernelBasis


def has_profile(kernel: Kernel) -> bool:
    """Find out whether a kernel takes the route of few operations.

    :param kernel: any GPflow kernel.
    :return: whether it is an RBF, Matern 3/2 or Matern 5/2 kernel of all columns, and not a subclass of one.
    """
    return type(kernel) in PROFILES and sees_every_column(kernel)


def sees_every_column(kernel: Kernel) -> bool:
    """Find out whether a kernel takes its input whole.

    :param kernel: any GPflow kernel.
    :return: whether its `active_dims` were left at their default.
    """
    return isinstance(kernel.active_dims, slice) and kernel.active_dims == slice(None)


def basis_of(kernel: Kernel, points: InducingPoints, jitter: float) -> Basis:
    """Factorise Kuu + jitter I.

    :param kernel: any GPflow kernel.
    :param points: the inducing points, [M, D].
    :param jitter: added to the diagonal of Kuu.
    :return: the basis, in float64.
    """
    size, width = points.Z.shape
    if has_profile(kernel):
        Z = tf.cast(value(points.Z), tf.float64)
        lengthscales = tf.cast(value(kernel.lengthscales), tf.float64)
        variance = tf.cast(value(kernel.variance), tf.float64)
        basis, _ = _factorise(PROFILES[type(kernel)], width <= NARROW_WIDTH, jitter, Z, lengthscales, variance)
        return basis
    identity = tf.eye(size, dtype=tf.float64)
    Kuu = tf.cast(kernel(value(points.Z)), tf.float64)
    L = tf.linalg.cholesky(Kuu + jitter * identity)
    return KernelBasis(kernel, points, tf.linalg.triangular_solve(L, identity))


def _factorise(
    profile: Profile, narrow: bool, jitter: float, Z: tf.Tensor, lengthscales: tf.Tensor, variance: tf.Tensor
) -> tuple[StationaryBasis, tf.Tensor]:
    """The basis, and the slope of the unit kernel between inducing points, [M, M]."""
    dtype = Z.dtype
    inverse_lengthscales = tf.math.reciprocal(lengthscales)
    points = Z * _as_row(inverse_lengthscales)  # [M, D]

    # s = z.z' - |z|^2 / 2 - |z'|^2 / 2
    exact = tf.cast(points, tf.float64) if narrow else points
    gram = tf.cast(tf.matmul(exact, exact, transpose_b=True), tf.float64)  # [M, M]
    half_norms = -0.5 * tf.linalg.diag_part(gram)  # [M]
    s = _add_to_rows(gram, half_norms) + tf.expand_dims(half_norms, -1)
    unit_kernel, slope = profile(s)

    # Kuu + jitter I = variance * unit_factor unit_factor', so variance * L^-1 = sqrt(variance) * unit_factor^-1.
    variances = tf.broadcast_to(tf.expand_dims(variance, -1), Z.shape[:-1])  # [M]
    diagonal = 1.0 + jitter / tf.cast(variances, tf.float64)
    unit_factor = tf.cast(tf.linalg.cholesky(tf.linalg.set_diag(unit_kernel, diagonal)), dtype)
    scale = tf.linalg.diag(tf.sqrt(variances))
    whitening = tf.raw_ops.MatrixTriangularSolve(matrix=unit_factor, rhs=scale)
    basis = StationaryBasis(profile, inverse_lengthscales, points, tf.cast(half_norms, dtype), whitening, variance)
    return basis, tf.cast(slope, dtype)


def _as_row(vector: tf.Tensor) -> tf.Tensor:
    """So that each layer's vector broadcasts over the rows of that layer's matrix."""
    return tf.expand_dims(vector, -2) if vector.shape.rank > 1 else vector


def _add_to_rows(matrix: tf.Tensor, vector: tf.Tensor) -> tf.Tensor:
    return tf.nn.bias_add(matrix, vector) if vector.shape.rank == 1 else matrix + _as_row(vector)


class _CrossKernel(NamedTuple):
    unit_kernel: tf.Tensor  # [N, M], Kfu over the kernel's variance
    slope: tf.Tensor  # [N, M], its derivative in s
    squares: Input  # [N, D], of the scaled inputs


def _cross_kernel(basis: StationaryBasis, scaled: Input, narrow: bool) -> _CrossKernel:
    """The kernel between the inducing points and inputs that are divided by the lengthscales, [N, D]."""
    if isinstance(scaled, SparseRows):
        squares = scaled.squared()
        norms = squares.row_sums()
    else:
        squares = tf.square(scaled)
        norms = tf.reduce_sum(squares, -1, keepdims=True)
    half_norms = -0.5 * norms  # [N, 1]

    # s = x.z - |x|^2 / 2 - |z|^2 / 2
    if isinstance(scaled, SparseRows) or not narrow:
        products = product(scaled, basis.points, transposed=True)  # [N, M]
        s = _add_to_rows(products, basis.half_norms) + half_norms
    else:
        # Two more columns let the product add both norms, which saves two passes over [N, M].
        of_points = tf.expand_dims(basis.half_norms, -1)  # [M, 1]
        left = tf.concat([scaled, half_norms, tf.ones_like(half_norms)], -1)  # [N, D + 2]
        right = tf.concat([basis.points, tf.ones_like(of_points), of_points], -1)  # [M, D + 2]
        s = tf.matmul(left, right, transpose_b=True)
    unit_kernel, slope = basis.profile(s)
    return _CrossKernel(unit_kernel, slope, squares)


def stationary_features(
    profile: Profile, narrow: bool, jitter: float, x: Input, Z: tf.Tensor, lengthscales: tf.Tensor, variance: tf.Tensor
) -> WithGradient:
    """A = Kfu L^-T, for training.

    :param profile: the kernel's, from `PROFILES`.
    :param narrow: whether D is at most `NARROW_WIDTH`.
    :param jitter: added to the diagonal of Kuu.
    :param x: the inputs, [N, D].
    :param Z: the inducing points, [M, D].
    :param lengthscales: [D].
    :param variance: the kernel's, [].
    :return: A, [N, M], and the function from its gradient to those of the four tensors. That of a sparse x is None.
    """
    basis, inducing_slope = _factorise(profile, narrow, jitter, Z, lengthscales, variance)
    inverse_lengthscales = _as_row(basis.inverse_lengthscales)
    points = basis.points
    whitening = basis.whitening
    scaled = x * inverse_lengthscales
    cross = _cross_kernel(basis, scaled, narrow)
    A = tf.matmul(cross.unit_kernel, whitening, transpose_b=True)

    def backward(dA: tf.Tensor) -> tuple[tf.Tensor, ...]:
        # Through the Cholesky: 2 dKuu = -L^-T S L^-1, where S mirrors the lower triangle of dA' A.
        products = tf.matmul(dA, A, transpose_a=True)  # [M, M]
        diagonal = tf.linalg.diag_part(products)
        lower = tf.linalg.band_part(products, -1, 0)
        mirrored = tf.linalg.set_diag(lower + tf.linalg.matrix_transpose(lower), diagonal)
        # Times the variance, which makes it the gradient in the unit kernel.
        factor = tf.reshape(-1.0 / variance, [*variance.shape, 1, 1])
        twice_dKuu = factor * tf.matmul(whitening, tf.matmul(mirrored, whitening), transpose_a=True)
        trace = tf.reduce_sum(tf.linalg.diag_part(twice_dKuu), -1)
        d_variance = 0.5 * (tf.reduce_sum(diagonal, -1) - trace * jitter / variance) / variance

        # Through s = x.z - |x|^2 / 2 - |z|^2 / 2. A point's distance to itself has no gradient.
        d_cross = tf.matmul(dA, whitening) * cross.slope  # [N, M]
        d_inducing = tf.linalg.set_diag(twice_dKuu * inducing_slope, tf.zeros_like(diagonal))  # [M, M]
        point_totals = tf.reduce_sum(d_cross, -2) + tf.reduce_sum(d_inducing, -1)  # [M]
        row_totals = tf.reduce_sum(d_cross, -1, keepdims=True)  # [N, 1]
        from_rows = weighted_sums(d_cross, scaled)  # [M, D]
        d_points = from_rows + tf.matmul(tf.linalg.set_diag(d_inducing, -point_totals), points)

        # Through the division by the lengthscales. Not by way of dx, which a view's first layer then never computes.
        of_points = tf.reduce_sum((d_points + from_rows) * points, -2)  # [D]
        of_rows = tf.squeeze(weighted_sums(row_totals, cross.squares), -2)  # [D]
        d_lengthscales = -(of_points - of_rows) * basis.inverse_lengthscales
        dZ = d_points * inverse_lengthscales
        dx = None
        if not isinstance(scaled, SparseRows):
            dx = (tf.matmul(d_cross, points) - row_totals * scaled) * inverse_lengthscales
        return dx, dZ, d_lengthscales, d_variance

    return A, backward
