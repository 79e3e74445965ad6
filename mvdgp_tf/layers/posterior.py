"""A GP layer's marginals for prediction, from factors that are computed once: no Cholesky is left in the graph."""

from typing import Any, NamedTuple

import gpflow
import tensorflow as tf
from gpflow.posteriors import PrecomputeCacheType
from gpflux.layers import GPLayer

from mvdgp_tf.layers import fused
from mvdgp_tf.layers.gp_layer import FusedGPLayer, is_fused, layer_precision, output_width, value
from mvdgp_tf.layers.mean_functions import Affine, add_mean, affine_maps


class FusedFactors(NamedTuple):
    basis: fused.Basis
    q_mu: tf.Tensor  # [M, Q], or [K, M, Q] for K samples of u
    q_factors: tf.Tensor
    variance: tf.Tensor
    mean: tuple[Affine, ...]


def freeze(layer: GPLayer, dtype: Any, rotate: bool = False) -> Any:
    """What a layer's predictions need and the input does not change, as a nest of tensors.

    `rotate` turns the basis so that a single full covariance becomes diagonal. That takes an eigendecomposition and
    halves the work per row, which pays for a layer that runs once per sample.
    """
    if not is_fused(layer):
        # GPflow can precompute only eagerly. In a graph nothing is cached, and its plain conditional serves.
        with layer_precision(layer):
            return tuple(_gpflow_posterior(layer, PrecomputeCacheType.TENSOR).cache) if tf.executing_eagerly() else ()
    Z, lengthscales, variance = (tf.cast(part, tf.float64) for part in layer.kernel_values())
    basis, _ = fused.factorise(layer.profile, Z, lengthscales, variance, layer.jitter)
    q_mu, q_factors = (tf.cast(part, tf.float64) for part in (value(layer.q_mu), layer.factors()))
    if rotate and q_factors.shape[:-2] == [1]:
        variances, axes = tf.linalg.eigh(tf.matmul(q_factors[0], q_factors[0], transpose_a=True))
        basis = basis._replace(whitening=tf.matmul(axes, basis.whitening, transpose_a=True))
        q_mu, q_factors = tf.matmul(axes, q_mu, transpose_a=True), tf.sqrt(tf.nn.relu(variances))[:, None]
    factors = FusedFactors(basis, q_mu, q_factors, variance, affine_maps(layer.mean_function))
    return tf.nest.map_structure(lambda part: tf.cast(part, dtype), factors)


def frozen_moments(layer: GPLayer, factors: Any, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Equations 10 and 11: from x [S, N, D], the mean [S, N, Q] and the variance [S, N, Q or 1]."""
    samples, _, width = x.shape
    rows = tf.reshape(x, [-1, width])
    if is_fused(layer):
        A = fused.features(layer.profile, factors.basis, rows)
        if factors.q_mu.shape.rank == 3:
            variance = fused.conditional_variance(A, factors.variance)
            return _sampled_mean(layer, factors, A, rows, samples), unflatten(variance, samples)
        spread = fused.diagonal_variance if factors.q_factors.shape.rank == 2 else fused.dense_variance
        variance, _ = spread(A, factors.q_factors, factors.variance)
        mean = add_mean(tf.matmul(A, factors.q_mu), layer.mean_function, factors.mean, rows)
    else:
        with layer_precision(layer):
            posterior = _gpflow_posterior(layer, None)
            posterior.cache = factors
            predict = posterior.predict_f if factors else posterior.fused_predict_f
            mean, variance = (tf.cast(part, x.dtype) for part in predict(tf.cast(rows, layer.dtype)))
        mean, variance = (tf.reshape(part, [-1, output_width(layer)]) for part in (mean, variance))
        variance = tf.maximum(variance, fused.variance_floor(x.dtype))
    return unflatten(mean, samples), unflatten(variance, samples)


def unflatten(rows: tf.Tensor, samples: int) -> tf.Tensor:
    """[S * N, Q] to [S, N, Q]."""
    return tf.reshape(rows, [samples, -1, rows.shape[-1]])


def _sampled_mean(layer: GPLayer, factors: FusedFactors, A: tf.Tensor, rows: tf.Tensor, samples: int) -> tf.Tensor:
    zeros = tf.zeros([tf.shape(rows)[0], factors.q_mu.shape[-1]], rows.dtype)
    offset = add_mean(zeros, layer.mean_function, factors.mean, rows)
    return tf.matmul(unflatten(A, samples), factors.q_mu) + unflatten(offset, samples)


def _gpflow_posterior(layer: GPLayer, cache: PrecomputeCacheType | None) -> gpflow.posteriors.BasePosterior:
    return gpflow.posteriors.create_posterior(
        layer.kernel,
        layer.inducing_variable,
        layer.q_mu,
        layer.full_q_sqrt() if isinstance(layer, FusedGPLayer) else layer.q_sqrt,
        whiten=layer.whiten,
        mean_function=layer.mean_function,
        precompute_cache=cache,
    )
