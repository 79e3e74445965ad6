"""The marginals of a whitened sparse GP with one stationary kernel, in few operations and with hand-written gradients.

With L the Cholesky factor of Kuu and A = Kfu L^-T, equations 10 and 11 read

    mean = A q_mu        variance = k(x, x) - |A|^2 + |A q_sqrt|^2

N counts rows, D input columns, M inducing points and Q outputs.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import gpflow
import numpy as np
import tensorflow as tf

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


class Basis(NamedTuple):
    """The part of A that does not depend on the input."""

    inverse_lengthscales: tf.Tensor  # [D] or []
    points: tf.Tensor  # [M, D], the inducing points over the lengthscales
    half_norms: tf.Tensor  # [M], -|points|^2 / 2
    whitening: tf.Tensor  # [M, M], variance * L^-1


def factorise(
    profile: Profile, Z: tf.Tensor, lengthscales: tf.Tensor, variance: tf.Tensor, jitter: float
) -> tuple[Basis, tf.Tensor]:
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
    return Basis(inverse_lengthscales, points, tf.cast(half_norms, dtype), whitening), tf.cast(slope, dtype)


def cross_kernel(profile: Profile, basis: Basis, scaled: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The unit kernel between inputs over the lengthscales, [N, D], and the inducing points, with its slope; [N, M]."""
    half_norms = -0.5 * tf.reduce_sum(tf.square(scaled), 1, keepdims=True)
    size, width = basis.points.shape
    if width > size:
        products = tf.matmul(scaled, basis.points, transpose_b=True)
        return profile(tf.nn.bias_add(products, basis.half_norms) + half_norms)
    # Two more columns let the product add both norms, which saves two passes over [N, M].
    left = tf.concat([scaled, half_norms, tf.ones_like(half_norms)], 1)
    right = tf.concat([basis.points, tf.ones([size, 1], scaled.dtype), tf.reshape(basis.half_norms, [size, 1])], 1)
    return profile(tf.matmul(left, right, transpose_b=True))


def features(profile: Profile, basis: Basis, x: tf.Tensor) -> tf.Tensor:
    """A = Kfu L^-T, [N, M], from a basis that is held fixed."""
    unit_kernel, _ = cross_kernel(profile, basis, x * basis.inverse_lengthscales)
    return tf.matmul(unit_kernel, basis.whitening, transpose_b=True)


def differentiable_features(profile: Profile, jitter: float, *inputs: tf.Tensor) -> tf.Tensor:
    """A = Kfu L^-T, [N, M], from x, Z, the lengthscales and the variance."""

    @tf.custom_gradient
    def forward(x: tf.Tensor, Z: tf.Tensor, lengthscales: tf.Tensor, variance: tf.Tensor) -> tuple[tf.Tensor, Any]:
        basis, inducing_slope = factorise(profile, Z, lengthscales, variance, jitter)
        scaled, points, whitening = x * basis.inverse_lengthscales, basis.points, basis.whitening
        unit_kernel, cross_slope = cross_kernel(profile, basis, scaled)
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


def variance_floor(dtype: Any) -> float:
    """Rounding can take a variance below zero, and its square root must have a gradient."""
    return 1e-5 if tf.as_dtype(dtype) == tf.float32 else 1e-12


def _sum_of_squares(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.square(x), -1)


def conditional_variance(A: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
    """What is left of the prior variance once u is known, [N, 1]."""
    return tf.maximum(variance - tf.reshape(_sum_of_squares(A), [-1, 1]), variance_floor(A.dtype))


def dense_variance(A: tf.Tensor, upper: tf.Tensor, variance: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """Equation 11, [N, P], and its gradient, from the transposed factors of q(u), [P, M, M]; P is Q, or 1 if shared."""
    count, size, _ = upper.shape
    stacked = tf.reshape(upper, [count * size, size])  # all outputs' factors in one product
    spread = tf.reshape(tf.matmul(A, stacked, transpose_b=True), [-1, count, size])
    unexplained = variance - tf.reshape(_sum_of_squares(A), [-1, 1])
    result = tf.maximum(_sum_of_squares(spread) + unexplained, variance_floor(A.dtype))

    def backward(d_result: tf.Tensor) -> tuple[tf.Tensor, ...]:
        twice = 2.0 * d_result
        d_spread = tf.reshape(spread * tf.expand_dims(twice, 2), [-1, count * size])
        dA = tf.matmul(d_spread, stacked) - A * tf.reduce_sum(twice, 1, keepdims=True)
        d_upper = tf.reshape(tf.matmul(d_spread, A, transpose_a=True), upper.shape)
        return dA, d_upper, tf.reduce_sum(d_result)

    return result, backward


def dense_variance_of_many(A: tf.Tensor, upper: tf.Tensor, variance: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """`dense_variance` as k(x, x) + a' (S - I) a. Forming S costs M^3, but saves one of three large products."""
    covariance = tf.matmul(upper, upper, transpose_a=True)
    rows = tf.expand_dims(A, 0)  # [1, N, M]
    images = tf.matmul(rows, tf.linalg.set_diag(covariance, tf.linalg.diag_part(covariance) - 1.0))  # [P, N, M]
    result = tf.maximum(tf.transpose(tf.reduce_sum(images * rows, 2)) + variance, variance_floor(A.dtype))

    def backward(d_result: tf.Tensor) -> tuple[tf.Tensor, ...]:
        twice = tf.expand_dims(tf.transpose(2.0 * d_result), 2)  # [P, N, 1]
        twice_d_covariance = tf.matmul(twice * rows, rows, transpose_a=True)
        return tf.reduce_sum(twice * images, 0), tf.matmul(upper, twice_d_covariance), tf.reduce_sum(d_result)

    return result, backward


def diagonal_variance(A: tf.Tensor, deviations: tf.Tensor, variance: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """Equation 11, [N, Q], and its gradient, from the standard deviations of q(u), [M, Q]."""
    squares, excess = tf.square(A), tf.square(deviations) - 1.0
    result = tf.maximum(tf.matmul(squares, excess) + variance, variance_floor(A.dtype))

    def backward(d_result: tf.Tensor) -> tuple[tf.Tensor, ...]:
        twice = 2.0 * d_result
        dA = A * tf.matmul(twice, excess, transpose_b=True)
        return dA, deviations * tf.matmul(squares, twice, transpose_a=True), tf.reduce_sum(d_result)

    return result, backward


@tf.custom_gradient
def dense_kl(q_mu: tf.Tensor, upper: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """KL[q(u) || N(0, I)] = (|q_mu|^2 + |q_sqrt|^2 - M Q) / 2 - log det q_sqrt, for factors [Q or 1, M, M]."""
    copies = q_mu.shape[1] / upper.shape[0]
    diagonal = tf.linalg.diag_part(upper)
    per_factor = tf.nn.l2_loss(upper) - tf.reduce_sum(tf.math.log(tf.abs(diagonal)))
    result = tf.nn.l2_loss(q_mu) + copies * per_factor - 0.5 * np.prod(q_mu.shape)

    def backward(d_result: tf.Tensor) -> tuple[tf.Tensor, ...]:
        weight = copies * d_result
        return d_result * q_mu, tf.linalg.set_diag(weight * upper, weight * (diagonal - tf.math.reciprocal(diagonal)))

    return result, backward


def diagonal_kl(q_mu: tf.Tensor, deviations: tf.Tensor) -> tf.Tensor:
    """The same KL for standard deviations [M, Q]."""
    squares = tf.nn.l2_loss(q_mu) + tf.nn.l2_loss(deviations)
    return squares - tf.reduce_sum(tf.math.log(deviations)) - 0.5 * np.prod(q_mu.shape)
