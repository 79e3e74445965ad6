"""The paper's equations for one whitened GP layer, in terms of its features A = Kfu L^-T.

N counts rows, M inducing points and Q outputs. `factors` is q(u)'s covariance as `FusedGPLayer.factors` gives it:
transposed triangles [P, M, M], where P is Q or 1 if the outputs share one; or standard deviations [M, Q].
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

Moments = tuple[tf.Tensor, tf.Tensor]
"""The means [..., Q] and variances [..., Q or 1] of a layer's outputs."""

WithGradient = tuple[tf.Tensor, Callable[[tf.Tensor], tuple[tf.Tensor, ...]]]


def marginal_mean(A: tf.Tensor, q_mu: tf.Tensor, prior_mean: tf.Tensor | None) -> tf.Tensor:
    """Equation 10: m(x) + A q_mu, [..., N, Q], from A [..., N, M] and q_mu [..., M, Q]. None is a mean of zero."""
    mean = tf.matmul(A, q_mu)
    return mean if prior_mean is None else mean + prior_mean


def marginal_variance(A: tf.Tensor, factors: tf.Tensor | None, prior: tf.Tensor, rows: int | None = None) -> tf.Tensor:
    """Equation 11: k(x, x) - |A|^2 + |A q_sqrt|^2, [N, Q or 1], from A [N, M] and k(x, x), [] or [N, 1].

    Without `factors`, u is known exactly. Training gives `rows`, the N to expect, which picks the fastest route.
    """
    if factors is None:
        return tf.maximum(prior - tf.reshape(_sum_of_squares(A), [-1, 1]), variance_floor(A.dtype))
    many = (rows or 0) >= 3 * A.shape[1] and factors.shape[0] > 1
    route = _diagonal_variance if factors.shape.rank == 2 else _dense_variance_of_many if many else _dense_variance
    # A hand-written gradient can't be exported, so only training gets it.
    return route(A, factors, prior)[0] if rows is None else tf.custom_gradient(route)(A, factors, prior)


def reparameterised_sample(moments: Moments, draws: tf.Tensor) -> tf.Tensor:
    """Equation 12: mean + sqrt(variance) * draws, [S, N, Q], for standard normal draws [S, N or 1, Q]."""
    mean, variance = moments
    return mean + tf.sqrt(variance) * draws


def whitened_kl(q_mu: tf.Tensor, factors: tf.Tensor) -> tf.Tensor:
    """A layer's term in equation 15: KL[q(u) || N(0, I)] = (|q_mu|^2 + |q_sqrt|^2 - M Q) / 2 - log det q_sqrt."""
    return (_diagonal_kl if factors.shape.rank == 2 else _dense_kl)(q_mu, factors)


def variance_floor(dtype: tf.DType) -> float:
    """Rounding can take a variance below zero, and its square root must have a gradient."""
    return 1e-5 if dtype == tf.float32 else 1e-12


def _sum_of_squares(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.square(x), -1)


def _sum_like(d_result: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(d_result, 1, keepdims=True) if variance.shape.rank else tf.reduce_sum(d_result)


def _dense_variance(A: tf.Tensor, upper: tf.Tensor, variance: tf.Tensor) -> WithGradient:
    """[N, P], from the transposed factors [P, M, M]."""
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
        return dA, d_upper, _sum_like(d_result, variance)

    return result, backward


def _dense_variance_of_many(A: tf.Tensor, upper: tf.Tensor, variance: tf.Tensor) -> WithGradient:
    """`_dense_variance` as k(x, x) + a' (S - I) a. Forming S costs M^3, but saves one of three large products."""
    covariance = tf.matmul(upper, upper, transpose_a=True)
    rows = tf.expand_dims(A, 0)  # [1, N, M]
    images = tf.matmul(rows, tf.linalg.set_diag(covariance, tf.linalg.diag_part(covariance) - 1.0))  # [P, N, M]
    result = tf.maximum(tf.transpose(tf.reduce_sum(images * rows, 2)) + variance, variance_floor(A.dtype))

    def backward(d_result: tf.Tensor) -> tuple[tf.Tensor, ...]:
        twice = tf.expand_dims(tf.transpose(2.0 * d_result), 2)  # [P, N, 1]
        twice_d_covariance = tf.matmul(twice * rows, rows, transpose_a=True)
        return tf.reduce_sum(twice * images, 0), tf.matmul(upper, twice_d_covariance), _sum_like(d_result, variance)

    return result, backward


def _diagonal_variance(A: tf.Tensor, deviations: tf.Tensor, variance: tf.Tensor) -> WithGradient:
    """[N, Q], from the standard deviations of q(u), [M, Q]."""
    squares, excess = tf.square(A), tf.square(deviations) - 1.0
    result = tf.maximum(tf.matmul(squares, excess) + variance, variance_floor(A.dtype))

    def backward(d_result: tf.Tensor) -> tuple[tf.Tensor, ...]:
        twice = 2.0 * d_result
        dA = A * tf.matmul(twice, excess, transpose_b=True)
        return dA, deviations * tf.matmul(squares, twice, transpose_a=True), _sum_like(d_result, variance)

    return result, backward


@tf.custom_gradient
def _dense_kl(q_mu: tf.Tensor, upper: tf.Tensor) -> WithGradient:
    copies = q_mu.shape[1] / upper.shape[0]
    diagonal = tf.linalg.diag_part(upper)
    per_factor = tf.nn.l2_loss(upper) - tf.reduce_sum(tf.math.log(tf.abs(diagonal)))
    result = tf.nn.l2_loss(q_mu) + copies * per_factor - 0.5 * np.prod(q_mu.shape)

    def backward(d_result: tf.Tensor) -> tuple[tf.Tensor, ...]:
        weight = copies * d_result
        return d_result * q_mu, tf.linalg.set_diag(weight * upper, weight * (diagonal - tf.math.reciprocal(diagonal)))

    return result, backward


def _diagonal_kl(q_mu: tf.Tensor, deviations: tf.Tensor) -> tf.Tensor:
    squares = tf.nn.l2_loss(q_mu) + tf.nn.l2_loss(deviations)
    return squares - tf.reduce_sum(tf.math.log(deviations)) - 0.5 * np.prod(q_mu.shape)
