"""The paper's equations for one whitened GP layer, in terms of its features A = Kfu L^-T.

They are those of doubly stochastic variational inference (Salimbeni and Deisenroth, 2017).

N counts rows, S samples, M inducing points and Q outputs. `factors` is q(u)'s covariance as `covariance_factors` gives
it: transposed triangles [P, M, M], where P is Q or 1 if the outputs share one; or standard deviations [M, Q].
In `marginals`, every tensor may have a further first axis, for several layers at once.
"""

import numpy as np
import tensorflow as tf

from mvdgp_tf.layers.routines import WithGradient, call_routine

Moments = tuple[tf.Tensor, tf.Tensor]
"""The means [..., Q] and variances [..., Q or 1] of a layer's outputs."""

# Each lies above the rounding error, in its dtype, of a difference between variances of about 1.
_FLOAT32_VARIANCE_FLOOR = 1e-5
_FLOAT64_VARIANCE_FLOOR = 1e-12


def marginal_mean(A: tf.Tensor, q_mu: tf.Tensor, prior_mean: tf.Tensor | None) -> tf.Tensor:
    """Equation 10: m(x) + A q_mu.

    :param A: the features, [..., N, M].
    :param q_mu: the mean of the whitened u, [..., M, Q].
    :param prior_mean: m(x), [..., N, Q], or None for zero.
    :return: the means, [..., N, Q].
    """
    mean = tf.matmul(A, q_mu)
    return mean if prior_mean is None else mean + prior_mean


def marginal_variance(A: tf.Tensor, factors: tf.Tensor | None, prior: tf.Tensor) -> tf.Tensor:
    """Equation 11: k(x, x) - |A|^2 + |A q_sqrt|^2.

    :param A: the features, [N, M].
    :param factors: q(u)'s covariance, or None if u is known exactly.
    :param prior: k(x, x), [] or [N, 1].
    :return: the variances, [N, Q or 1].
    """
    if factors is None:
        return tf.maximum(prior - _sum_of_squares(A, keepdims=True), variance_floor(A.dtype))
    variance, _ = _variance(False, A, factors, prior)
    return variance


def marginals(many_rows: bool, A: tf.Tensor, prior: tf.Tensor, q_mu: tf.Tensor, factors: tf.Tensor) -> WithGradient:
    """Equations 10, without m(x), and 11, for training.

    :param many_rows: whether to take the route that suits N well above M.
    :param A: the features, [N, M].
    :param prior: k(x, x), [] or [N, 1].
    :param q_mu: the mean of the whitened u, [M, Q].
    :param factors: q(u)'s covariance.
    :return: the `Moments`, and the function from their gradients to those of the four tensors.
    """
    variance, from_variance = _variance(many_rows, A, factors, prior)
    mean = marginal_mean(A, q_mu, None)

    def backward(d_mean: tf.Tensor, d_variance: tf.Tensor) -> tuple[tf.Tensor, ...]:
        dA, d_factors, d_prior = from_variance(d_variance)
        dA += tf.matmul(d_mean, q_mu, transpose_b=True)
        d_q_mu = tf.matmul(A, d_mean, transpose_a=True)
        return dA, d_prior, d_q_mu, d_factors

    return (mean, variance), backward


def reparameterised_sample(moments: Moments, draws: tf.Tensor) -> tf.Tensor:
    """Equation 12: mean + sqrt(variance) * draws.

    :param moments: the means [S or 1, N, Q] and variances [S or 1, N, Q or 1].
    :param draws: standard normal, [S, N or 1, Q].
    :return: the samples, [S, N, Q].
    """
    mean, variance = moments
    return call_routine(_sample, (), (mean, variance, draws))


def whitened_kl(q_mu: tf.Tensor, factors: tf.Tensor) -> tf.Tensor:
    """A layer's term in equation 15: KL[q(u) || N(0, I)] = (|q_mu|^2 + |q_sqrt|^2 - M Q) / 2 - log det q_sqrt.

    :param q_mu: the mean of the whitened u, [M, Q].
    :param factors: q(u)'s covariance.
    :return: the divergence, summed over the outputs, [].
    """
    routine = _diagonal_kl if factors.shape.rank == 2 else _dense_kl
    return call_routine(routine, (), (q_mu, factors))


def variance_floor(dtype: tf.DType) -> float:
    """Rounding can take a variance below zero, and its square root must have a gradient.

    :param dtype: what the variance is computed in.
    :return: the least value that it is given.
    """
    return _FLOAT32_VARIANCE_FLOOR if dtype == tf.float32 else _FLOAT64_VARIANCE_FLOOR


def _sample(mean: tf.Tensor, variance: tf.Tensor, draws: tf.Tensor) -> WithGradient:
    deviation = tf.sqrt(variance)

    def backward(d_result: tf.Tensor) -> tuple[tf.Tensor, ...]:
        d_variance = _sum_to(d_result * draws, variance) * (0.5 / deviation)
        d_mean = _sum_to(d_result, mean)
        d_draws = _sum_to(d_result * deviation, draws)
        return d_mean, d_variance, d_draws

    return mean + deviation * draws, backward


def _sum_to(gradient: tf.Tensor, part: tf.Tensor) -> tf.Tensor:
    """Sum over the axes along which `part` was broadcast."""
    leading_axes = gradient.shape.rank - part.shape.rank
    if leading_axes:
        gradient = tf.reduce_sum(gradient, list(range(leading_axes)))
    stretched = [axis for axis, size in enumerate(part.shape) if size == 1 and gradient.shape[axis] != 1]
    return tf.reduce_sum(gradient, stretched, keepdims=True) if stretched else gradient


def _sum_of_squares(x: tf.Tensor, keepdims: bool = False) -> tf.Tensor:
    return tf.reduce_sum(tf.square(x), -1, keepdims)


def _variance(many_rows: bool, A: tf.Tensor, factors: tf.Tensor, prior: tf.Tensor) -> WithGradient:
    """Equation 11, with the gradients in A, the factors and the prior variance."""
    if factors.shape.rank == A.shape.rank:
        return _diagonal_variance(A, factors, prior)
    if many_rows:
        return _dense_variance_of_many(A, factors, prior)
    return _dense_variance(A, factors, prior)


def _dense_variance(A: tf.Tensor, upper: tf.Tensor, prior: tf.Tensor) -> WithGradient:
    """[N, P], from the transposed factors [P, M, M]."""
    *layers, P, M, _ = upper.shape
    stacked = tf.reshape(upper, [*layers, P * M, M])  # all outputs' factors in one product
    spread = tf.reshape(tf.matmul(A, stacked, transpose_b=True), [*layers, -1, P, M])  # A q_sqrt, [N, P, M]
    unexplained = prior - _sum_of_squares(A, keepdims=True)  # [N, 1]
    result = tf.maximum(_sum_of_squares(spread) + unexplained, variance_floor(A.dtype))

    def backward(d_result: tf.Tensor) -> tuple[tf.Tensor, ...]:
        twice = 2.0 * d_result  # [N, P]
        d_spread = tf.reshape(spread * tf.expand_dims(twice, -1), [*layers, -1, P * M])
        dA = tf.matmul(d_spread, stacked) - A * tf.reduce_sum(twice, -1, keepdims=True)
        d_upper = tf.reshape(tf.matmul(d_spread, A, transpose_a=True), upper.shape)
        return dA, d_upper, _sum_to(d_result, prior)

    return result, backward


def _dense_variance_of_many(A: tf.Tensor, upper: tf.Tensor, prior: tf.Tensor) -> WithGradient:
    """`_dense_variance` as k(x, x) + a' (S - I) a. Forming S costs M^3, but saves one of three large products."""
    *layers, P, M, _ = upper.shape
    covariance = tf.matmul(upper, upper, transpose_a=True)  # S, [P, M, M]
    excess = tf.linalg.set_diag(covariance, tf.linalg.diag_part(covariance) - 1.0)  # S - I
    stacked = tf.reshape(excess, [*layers, P * M, M])
    images = tf.reshape(tf.matmul(A, stacked, transpose_b=True), [*layers, -1, P, M])  # (S - I) a, [N, P, M]
    rows = tf.expand_dims(A, -2)  # [N, 1, M]
    # Products of single rows sum in one pass, with no result of the size of `images`.
    quadratic = tf.reshape(tf.matmul(rows, images, transpose_b=True), [*layers, -1, P])
    result = tf.maximum(quadratic + prior, variance_floor(A.dtype))

    def backward(d_result: tf.Tensor) -> tuple[tf.Tensor, ...]:
        twice = tf.expand_dims(2.0 * d_result, -2)  # [N, 1, P]
        weighted = tf.reshape(tf.matmul(twice, rows, transpose_a=True), [*layers, -1, P * M])
        twice_d_covariance = tf.reshape(tf.matmul(weighted, A, transpose_a=True), upper.shape)
        dA = tf.reshape(tf.matmul(twice, images), [*layers, -1, M])
        d_upper = tf.matmul(upper, twice_d_covariance)
        return dA, d_upper, _sum_to(d_result, prior)

    return result, backward


def _diagonal_variance(A: tf.Tensor, deviations: tf.Tensor, prior: tf.Tensor) -> WithGradient:
    """[N, Q], from the standard deviations of q(u), [M, Q]."""
    squares = tf.square(A)  # [N, M]
    excess = tf.square(deviations) - 1.0  # the diagonals of S - I, [M, Q]
    result = tf.maximum(tf.matmul(squares, excess) + prior, variance_floor(A.dtype))

    def backward(d_result: tf.Tensor) -> tuple[tf.Tensor, ...]:
        twice = 2.0 * d_result  # [N, Q]
        dA = A * tf.matmul(twice, excess, transpose_b=True)
        d_deviations = deviations * tf.matmul(squares, twice, transpose_a=True)
        return dA, d_deviations, _sum_to(d_result, prior)

    return result, backward


def _dense_kl(q_mu: tf.Tensor, upper: tf.Tensor) -> WithGradient:
    outputs_per_factor = q_mu.shape[1] / upper.shape[0]
    diagonal = tf.linalg.diag_part(upper)  # [P, M]
    of_factors = tf.nn.l2_loss(upper) - tf.reduce_sum(tf.math.log(tf.abs(diagonal)))
    result = tf.nn.l2_loss(q_mu) + outputs_per_factor * of_factors - 0.5 * np.prod(q_mu.shape)

    def backward(d_result: tf.Tensor) -> tuple[tf.Tensor, ...]:
        weight = outputs_per_factor * d_result
        d_diagonal = weight * (diagonal - tf.math.reciprocal(diagonal))
        d_upper = tf.linalg.set_diag(weight * upper, d_diagonal)
        return d_result * q_mu, d_upper

    return result, backward


def _diagonal_kl(q_mu: tf.Tensor, deviations: tf.Tensor) -> WithGradient:
    half_squares = tf.nn.l2_loss(q_mu) + tf.nn.l2_loss(deviations)
    result = half_squares - tf.reduce_sum(tf.math.log(deviations)) - 0.5 * np.prod(q_mu.shape)

    def backward(d_result: tf.Tensor) -> tuple[tf.Tensor, ...]:
        d_deviations = d_result * (deviations - tf.math.reciprocal(deviations))
        return d_result * q_mu, d_deviations

    return result, backward
