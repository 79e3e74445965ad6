"""The fast route to a layer's marginals in training: its features and equations, joined under one gradient.

N counts rows, D input columns, M inducing points and Q outputs.
"""

from collections.abc import Sequence
from functools import partial

import tensorflow as tf
from gpflux.layers import GPLayer

from mvdgp_tf.layers.equations import Moments, marginals
from mvdgp_tf.layers.features import NARROW_WIDTH, PROFILES, Profile, basis_of, has_profile, stationary_features
from mvdgp_tf.layers.mean_functions import PriorMean
from mvdgp_tf.layers.parameters import covariance_factors, stored_q_sqrt, value
from mvdgp_tf.layers.routines import WithGradient, call_routine, with_gradient
from mvdgp_tf.layers.sparse import Input, SparseRows

_MANY_ROWS_PER_POINT = 3
"""Forming the covariances costs M^3 each and saves a product of N M^2, so it pays once N is a few times M."""


def shared_marginals(layer: GPLayer, jitter: float, x: Input, rows: int = 0, exact_u: bool = False) -> Moments:
    """Equations 10 and 11, by the fast route.

    :param layer: a layer or an SVGP that `shares_a_kernel`.
    :param jitter: added to the diagonal of Kuu.
    :param x: the inputs, [N, D].
    :param rows: about how many there are, which a graph can't tell. It changes only the speed.
    :param exact_u: whether u is `q_mu`, with no spread.
    :return: the means [N, Q] and variances [N, Q or 1].
    """
    kernel = layer.kernel.kernel
    points = layer.inducing_variable.inducing_variable
    size, width = points.Z.shape
    many_rows = has_many_rows(layer, rows)
    q_mu = value(layer.q_mu)
    factors = tf.zeros([size, 1], q_mu.dtype) if exact_u else covariance_factors(stored_q_sqrt(layer))

    if has_profile(kernel):
        Z = value(points.Z)
        lengthscales = value(kernel.lengthscales)
        kernel_variance = value(kernel.variance)
        if lengthscales.shape != [width]:
            lengthscales = tf.broadcast_to(lengthscales, [width])
        settings = (many_rows, PROFILES[type(kernel)], width <= NARROW_WIDTH, jitter)
        parameters = (Z, lengthscales, kernel_variance, q_mu, factors)
        if isinstance(x, SparseRows):
            mean, variance = with_gradient(partial(_stationary_marginals, *settings, x), *parameters)
        else:
            # D is left open, so that the views share a trace.
            shapes = [(None, None), (size, None), (None,), kernel_variance.shape, q_mu.shape, factors.shape]
            mean, variance = call_routine(_stationary_marginals, settings, (x, *parameters), shapes)
    else:
        A, prior = basis_of(kernel, points, jitter).features(x)
        mean, variance = call_routine(marginals, (many_rows,), (A, prior, q_mu, factors))

    return _with_prior_mean(layer, x, mean), variance


def stacked_marginals(
    layers: Sequence[GPLayer], jitter: float, inputs: Sequence[tf.Tensor], rows: int
) -> list[Moments]:
    """`shared_marginals` of several layers, in one set of batched operations.

    :param layers: whose kernels have one profile, and whose q(u) have one shape. Their inputs may differ in width.
    :param jitter: added to the diagonal of each Kuu.
    :param inputs: for each layer [N, D].
    :param rows: about how many there are.
    :return: each layer's means [N, Q] and variances [N, Q or 1].
    """
    width = max(x.shape[1] for x in inputs)

    def widened(tensor: tf.Tensor, filling: float = 0.0) -> tf.Tensor:
        """Columns in which the rows and the inducing points are all 0 change no distance."""
        paddings = [(0, 0)] * (tensor.shape.rank - 1) + [(0, width - tensor.shape[-1])]
        return tf.pad(tensor, paddings, constant_values=filling) if tensor.shape[-1] < width else tensor

    by_layer = []
    for layer, x in zip(layers, inputs, strict=True):
        kernel = layer.kernel.kernel
        Z = value(layer.inducing_variable.inducing_variable.Z)
        lengthscales = tf.broadcast_to(value(kernel.lengthscales), Z.shape[1:])
        factors = covariance_factors(layer.q_sqrt)
        by_layer.append(
            (widened(x), widened(Z), widened(lengthscales, 1.0), value(kernel.variance), value(layer.q_mu), factors)
        )
    settings = (has_many_rows(layers[0], rows), PROFILES[type(layers[0].kernel.kernel)], width <= NARROW_WIDTH, jitter)
    stacked = [tf.stack(parts) for parts in zip(*by_layer, strict=True)]
    means, variances = map(tf.unstack, call_routine(_stationary_marginals, settings, stacked))
    results = zip(layers, inputs, means, variances, strict=True)
    return [(_with_prior_mean(layer, x, mean), variance) for layer, x, mean, variance in results]


def _with_prior_mean(layer: GPLayer, x: Input, mean: tf.Tensor) -> tf.Tensor:
    prior_mean = PriorMean.of(layer.mean_function)(x)
    return mean if prior_mean is None else mean + prior_mean


def has_many_rows(layer: GPLayer, rows: int) -> bool:
    """Choose between the two routes to the same variances.

    :param layer: a layer or an SVGP.
    :param rows: how many a step brings.
    :return: whether they repay forming each output's covariance.
    """
    shape = stored_q_sqrt(layer).shape
    has_several_triangles = len(shape) == 3 and shape[0] > 1
    return has_several_triangles and rows >= _MANY_ROWS_PER_POINT * shape[1]


def _stationary_marginals(
    many_rows: bool,
    profile: Profile,
    narrow: bool,
    jitter: float,
    x: Input,
    Z: tf.Tensor,
    lengthscales: tf.Tensor,
    kernel_variance: tf.Tensor,
    q_mu: tf.Tensor,
    factors: tf.Tensor,
) -> WithGradient:
    """`stationary_features` and then `marginals`. A sparse x is left out of the gradients."""
    A, from_features = stationary_features(profile, narrow, jitter, x, Z, lengthscales, kernel_variance)
    prior = tf.reshape(kernel_variance, [*kernel_variance.shape, 1, 1])
    moments, from_moments = marginals(many_rows, A, prior, q_mu, factors)

    def backward(d_mean: tf.Tensor, d_variance: tf.Tensor) -> tuple[tf.Tensor, ...]:
        dA, d_prior, d_q_mu, d_factors = from_moments(d_mean, d_variance)
        dx, dZ, d_lengthscales, d_kernel_variance = from_features(dA)
        d_kernel_variance += tf.reshape(d_prior, kernel_variance.shape)
        of_parameters = (dZ, d_lengthscales, d_kernel_variance, d_q_mu, d_factors)
        return of_parameters if dx is None else (dx, *of_parameters)

    return moments, backward
