"""The paper's equations for one whitened GP layer, in terms of its features A = Kfu L^-T.

N counts rows, M inducing points and Q outputs. `factors` is q(u)'s covariance as `FusedGPLayer.factors` gives it:
transposed triangles [P, M, M], where P is Q or 1 if the outputs share one; or standard deviations [M, Q].
"""

import numpy as np
import tensorflow as tf

from mvdgp_tf.layers.routines import WithGradient, call_routine

Moments = tuple[tf.Tensor, tf.Tensor]
"""The means [..., Q] and variances [..., Q or 1] of a layer's outputs."""


def marginal_mean(A: tf.Tensor, q_mu: tf.Tensor, prior_mean: tf.Tensor | None) -> tf.Tensor:
    """Equation 10: m(x) + A q_mu, [..., N, Q], from A [..., N, M] and q_mu [..., M, Q]. None is a mean of zero."""
    mean = tf.matmul(A, q_mu)
    return mean if prior_mean is None else mean + prior_mean


def marginal_variance(A: tf.Tensor, factors: tf.Tensor | None, prior: tf.Tensor) -> tf.Tensor:
    """Equation 11: k(x, x) - |A|^2 + |A q_sqrt|^2, [N, Q or 1], from A [N, M] and k(x, x), [] or [N, 1].

    Without `factors`, u is known exactly.
    """
    if factors is None:
        return tf.maximum(prior - _sum_of_squares(A, keepdims=True), variance_floor(A.dtype))
    return _variance(False, A, factors, prior)[0]


def marginals(many_rows: bool, A: tf.Tensor, prior: tf.Tensor, q_mu: tf.Tensor, factors: tf.Tensor) -> WithGradient:
    """Equations 10, without m(x), and 11, for training. With `many_rows`, by the route that suits N well above M."""
    variance, from_variance = _variance(many_rows, A, factors, prior)

    def backward(d_mean: tf.Tensor, d_variance: tf.Tensor) -> tuple[tf.Tensor, ...]:
        dA, d_factors, d_prior = from_variance(d_variance)
        dA += tf.matmul(d_mean, q_mu, transpose_b=True)
        return dA, d_prior, tf.matmul(A, d_mean, transpose_a=True), d_factors

    return (marginal_mean(A, q_mu, None), variance), backward


def reparameterised_sample(moments: Moments, draws: tf.Tensor) -> tf.Tensor:
    """Equation 12: mean + sqrt(variance) * draws, [S, N, Q], for standard normal draws [S, N or 1, Q]."""
    return call_routine(_sample, (), (*moments, draws))


def whitened_kl(q_mu: tf.Tensor, factors: tf.Tensor) -> tf.Tensor:
    """A layer's term in equation 15: KL[q(u) || N(0, I)] = (|q_mu|^2 + |q_sqrt|^2 - M Q) / 2 - log det q_sqrt."""
    return call_routine(_diagonal_kl if factors.shape.rank == 2 else _dense_kl, (), (q_mu, factors))


def variance_floor(dtype: tf.DType) -> float:
    """Rounding can take a variance below zero, and its square root must have a gradient."""
    return 1e-5 if dtype == tf.float32 else 1e-12


def _sample(mean: tf.Tensor, variance: tf.Tensor, draws: tf.Tensor) -> WithGradient:
    deviation = tf.sqrt(variance)

    def backward(d_result: tf.Tensor) -> tuple[tf.Tensor, ...]:
        d_variance = _sum_to(d_result * draws, variance) * (0.5 / deviation)
        return _sum_to(d_result, mean), d_variance, _sum_to(d_result * deviation, draws)

    return mean + deviation * draws, backward


def _sum_to(gradient: tf.Tensor, part: tf.Tensor) -> tf.Tensor:
    """Over the axes along which `part` was broadcast."""
    if extra := gradient.shape.rank - part.shape.rank:
        gradient = tf.reduce_sum(gradient, list(range(extra)))
    axes = [axis for axis, size in enumerate(part.shape) if size == 1 != gradient.shape[axis]]
    return tf.reduce_sum(gradient, axes, keepdims=True) if axes else gradient


def _sum_of_squares(x: tf.Tensor, keepdims: bool = False) -> tf.Tensor:
    return tf.reduce_sum(tf.square(x), -1, keepdims)


def _variance(many_rows: bool, A: tf.Tensor, factors: tf.Tensor, prior: tf.Tensor) -> WithGradient:
    if factors.shape.rank == 2:
        return _diagonal_variance(A, factors, prior)
    return (_dense_variance_of_many if many_rows else _dense_variance)(A, factors, prior)


def _sum_like(d_result: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(d_result, 1, keepdims=True) if variance.shape.rank else tf.reduce_sum(d_result)


def _dense_variance(A: tf.Tensor, upper: tf.Tensor, variance: tf.Tensor) -> WithGradient:
    """[N, P], from the transposed factors [P, M, M]."""
    count, size, _ = upper.shape
    stacked = tf.reshape(upper, [count * size, size])  # all outputs' factors in one product
    spread = tf.reshape(tf.matmul(A, stacked, transpose_b=True), [-1, count, size])
    unexplained = variance - _sum_of_squares(A, keepdims=True)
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
    count, size, _ = upper.shape
    covariance = tf.matmul(upper, upper, transpose_a=True)
    excess = tf.reshape(tf.linalg.set_diag(covariance, tf.linalg.diag_part(covariance) - 1.0), [count * size, size])
    images = tf.reshape(tf.matmul(A, excess, transpose_b=True), [-1, count, size])
    rows = tf.expand_dims(A, 1)  # [N, 1, M]
    # Products of single rows sum in one pass, with no result of the size of `images`.
    spread = tf.reshape(tf.matmul(rows, images, transpose_b=True), [-1, count])

    def backward(d_result: tf.Tensor) -> tuple[tf.Tensor, ...]:
        twice = tf.expand_dims(2.0 * d_result, 1)  # [N, 1, P]
        weighted = tf.reshape(tf.matmul(twice, rows, transpose_a=True), [-1, count * size])
        twice_d_covariance = tf.reshape(tf.matmul(weighted, A, transpose_a=True), upper.shape)
        dA = tf.reshape(tf.matmul(twice, images), [-1, size])
        return dA, tf.matmul(upper, twice_d_covariance), _sum_like(d_result, variance)

    return tf.maximum(spread + variance, variance_floor(A.dtype)), backward


def _diagonal_variance(A: tf.Tensor, deviations: tf.Tensor, variance: tf.Tensor) -> WithGradient:
    """[N, Q], from the standard deviations of q(u), [M, Q]."""
    squares, excess = tf.square(A), tf.square(deviations) - 1.0
    result = tf.maximum(tf.matmul(squares, excess) + variance, variance_floor(A.dtype))

    def backward(d_result: tf.Tensor) -> tuple[tf.Tensor, ...]:
        twice = 2.0 * d_result
        dA = A * tf.matmul(twice, excess, transpose_b=True)
        return dA, deviations * tf.matmul(squares, twice, transpose_a=True), _sum_like(d_result, variance)

    return result, backward


def _dense_kl(q_mu: tf.Tensor, upper: tf.Tensor) -> WithGradient:
    copies = q_mu.shape[1] / upper.shape[0]
    diagonal = tf.linalg.diag_part(upper)
    per_factor = tf.nn.l2_loss(upper) - tf.reduce_sum(tf.math.log(tf.abs(diagonal)))
    result = tf.nn.l2_loss(q_mu) + copies * per_factor - 0.5 * np.prod(q_mu.shape)

    def backward(d_result: tf.Tensor) -> tuple[tf.Tensor, ...]:
        weight = copies * d_result
        return d_result * q_mu, tf.linalg.set_diag(weight * upper, weight * (diagonal - tf.math.reciprocal(diagonal)))

    return result, backward


def _diagonal_kl(q_mu: tf.Tensor, deviations: tf.Tensor) -> WithGradient:
    squares = tf.nn.l2_loss(q_mu) + tf.nn.l2_loss(deviations)
    result = squares - tf.reduce_sum(tf.math.log(deviations)) - 0.5 * np.prod(q_mu.shape)
    return result, lambda d_result: (d_result * q_mu, d_result * (deviations - tf.math.reciprocal(deviations)))
