"""The mean and variance of a whitened RBF layer's outputs when its input is Gaussian, in closed form.

N counts rows, Q input columns, M inducing points, D outputs, and T = M (M + 1) / 2 the pairs of inducing points.
The kernel expectations are psi1 and psi2 of Titsias and Lawrence (2010), "Bayesian Gaussian Process Latent Variable
Model". Both come down to one matrix product and one exponential, so nothing has the shape [N, M, M, Q].
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mvdgp_tf.layers.equations import variance_floor
from mvdgp_tf.layers.features import StationaryBasis, basis_of
from mvdgp_tf.layers.gp_layer import FusedGPLayer
from mvdgp_tf.layers.parameters import covariance_factors, value


class Expectations(NamedTuple):
    """What the moments need and the input does not change."""

    inverse_lengthscales: tf.Tensor  # [Q]
    points: tf.Tensor  # [M, 2 Q + 2], the inducing points as `_terms`
    midpoints: tf.Tensor  # [T, 2 Q + 2], the pairs' midpoints as `_terms`
    mean_weights: tf.Tensor  # [M, D]
    square_weights: tf.Tensor  # [T, D], or [T, 1] if pooled
    variance: tf.Tensor  # [], the kernel's


def prepare(layer: FusedGPLayer, *, pooled: bool = False) -> Expectations:
    """Compute once what the moments need and the input does not change.

    :param layer: A whitened layer with an RBF kernel.
    :param pooled: Whether `moments` gives only the outputs' average variance, at a cost that hardly grows with D.
    :return: The weights of the kernel expectations.
    """
    basis = basis_of(layer.base_kernel, layer.inducing_variable.inducing_variable, layer.jitter)
    assert isinstance(basis, StationaryBasis)
    size = layer.Z.shape[0]
    points = basis.points
    half_norms = basis.half_norms
    whitening = basis.whitening
    log_kernel = tf.matmul(points, points, transpose_b=True) + half_norms + half_norms[:, None]
    alpha = tf.matmul(whitening, value(layer.q_mu), transpose_a=True)  # [M, D]

    # E f^2 = variance + sum_ij psi2_ij C_ij, with C = alpha alpha' + L^-T (S - I) L^-1.
    spread = tf.matmul(covariance_factors(layer.q_sqrt), whitening)  # [D or 1, M, M]
    excess = tf.matmul(spread, spread, transpose_a=True) - tf.matmul(whitening, whitening, transpose_a=True)
    rows, columns = np.triu_indices(size)
    pairs = rows * size + columns
    if pooled:
        total = tf.reduce_mean(excess, 0) + tf.matmul(alpha, alpha, transpose_b=True) / alpha.shape[1]
        C = tf.gather(tf.reshape(total, [-1, 1]), pairs)
    else:
        C = tf.gather(tf.transpose(tf.reshape(excess, [-1, size * size])), pairs)
        C += tf.gather(alpha, rows) * tf.gather(alpha, columns)

    # k(x, z) k(x, z') = sqrt(k(z, z')) exp(-|x - (z + z') / 2|^2), and a pair off the diagonal counts twice.
    offsets = 0.5 * tf.gather(tf.reshape(log_kernel, [-1]), pairs) + np.log(2.0) * (rows != columns)
    midpoints = 0.5 * (tf.gather(points, rows) + tf.gather(points, columns))
    terms = _terms(points, tf.zeros_like(half_norms)), _terms(midpoints, offsets)
    return Expectations(basis.inverse_lengthscales, *terms, alpha, C, basis.variance)


def moments(parts: Expectations, mean: tf.Tensor, variance: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Average the layer's outputs over q(u) and x ~ N(mean, diag(variance)).

    :param parts: What `prepare` gave.
    :param mean: The inputs' means, [N, Q].
    :param variance: Their variances, [N, Q].
    :return: E f, [N, D], and Var f, [N, D or 1].
    """
    first = first_moment(parts, mean, variance)
    bumps = _expected_bumps(*_in_lengthscales(parts, mean, variance), parts.midpoints, 2.0)
    second = tf.matmul(bumps, parts.square_weights) + parts.variance
    squares = tf.square(first)
    if parts.square_weights.shape[1] == 1:
        squares = tf.reduce_mean(squares, 1, keepdims=True)
    return first, tf.maximum(second - squares, variance_floor(mean.dtype))


def first_moment(parts: Expectations, mean: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
    """Give the first of `moments` alone, which costs far less than the variance.

    :param parts: What `prepare` gave.
    :param mean: The inputs' means, [N, Q].
    :param variance: Their variances, [N, Q].
    :return: E f, [N, D].
    """
    return tf.matmul(_expected_bumps(*_in_lengthscales(parts, mean, variance), parts.points, 1.0), parts.mean_weights)


def residual_moments(
    parts: Expectations, skip: tf.Tensor, mean: tf.Tensor, variance: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Give the `moments` of h = x skip + f(x).

    :param parts: What `prepare` gave.
    :param skip: [Q, D]. Each output is handed one input or none, so a column has at most one 1 among its 0s.
    :param mean: The inputs' means, [N, Q].
    :param variance: Their variances, [N, Q].
    :return: E h and Var h, [N, D] each.
    """
    f_mean, f_variance = moments(parts, mean, variance)
    centre, spread = _in_lengthscales(parts, mean, variance)
    psi1 = _expected_bumps(centre, spread, parts.points, 1.0)
    Z = parts.points[:, : skip.shape[0]] / parts.inverse_lengthscales
    # Cov(x, k(x, z)) = psi1 (z - mean) spread / (1 + spread), input by input.
    passed = tf.matmul(mean, skip)
    pull = tf.matmul(psi1, parts.mean_weights * tf.matmul(Z, skip)) - passed * f_mean
    covariance = tf.matmul(spread / (1.0 + spread), skip) * pull
    total = tf.matmul(variance, skip) + f_variance + 2.0 * covariance
    return passed + f_mean, tf.maximum(total, variance_floor(mean.dtype))


def _in_lengthscales(parts: Expectations, mean: tf.Tensor, variance: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    return mean * parts.inverse_lengthscales, variance * tf.square(parts.inverse_lengthscales)


def _terms(centres: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
    return tf.concat([centres, tf.square(centres), tf.ones_like(offsets)[:, None], offsets[:, None]], 1)


def _expected_bumps(centre: tf.Tensor, spread: tf.Tensor, terms: tf.Tensor, power: float) -> tf.Tensor:
    """E exp(offset - power |x - c|^2 / 2) for each c in `terms`: psi1 at power 1 and psi2 at power 2."""
    precision = power / (1.0 + power * spread)  # [N, Q]
    constant = -0.5 * tf.reduce_sum(precision * tf.square(centre) + tf.math.log1p(power * spread), 1, keepdims=True)
    coefficients = tf.concat([precision * centre, -0.5 * precision, constant, tf.ones_like(constant)], 1)
    return tf.exp(tf.matmul(coefficients, terms, transpose_b=True))
