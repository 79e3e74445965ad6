"""Turns a learner's function into a GPflow SVGP, and copies that into a GP layer. M counts inducing points."""

from functools import partial

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.inducing_variables import InducingPoints, SharedIndependentInducingVariables
from gpflow.kernels import Kernel
from gpflow.mean_functions import MeanFunction
from gpflow.models import SVGP
from scipy import linalg

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.sources import Rows
from mvdgp_tf.engine import replicas
from mvdgp_tf.engine.replicas import Result, Shard
from mvdgp_tf.engine.strategies import is_distributed
from mvdgp_tf.engine.tracing import BatchFunction
from mvdgp_tf.inference.collapsed import Statistics, assign_best_q
from mvdgp_tf.layers.features import KernelBasis
from mvdgp_tf.layers.gp_layer import FusedGPLayer
from mvdgp_tf.layers.kernels import LinearPlusMatern
from mvdgp_tf.layers.parameters import hold_fixed, on_log_scale
from mvdgp_tf.layers.precision import precision
from mvdgp_tf.layers.svgp_twin import copy_into, twin_of
from mvdgp_tf.learners.gp.leave_one_out import cholesky
from mvdgp_tf.learners.gp.prior import JITTER, LayerPrior


def fitted_layer(
    prior: LayerPrior, factor: float, alpha: np.ndarray, mean: MeanFunction, strategy: tf.distribute.Strategy
) -> tuple[FusedGPLayer, SVGP]:
    """Build a layer whose mean is k(x, Z) alpha + mean(x), and whose covariance is the SVGP's best on the prior's rows.

    :param prior: has the kernel, the inducing points and the rows.
    :param factor: on the kernel and the noise alike, which changes only the variance.
    :param alpha: for the prior's own kernel and its `variance_points`, [M, Q].
    :param mean: the mean function, made under the strategy.
    :param strategy: under which the layer is made, and the sums over the rows are taken.
    :return: the layer, which is fixed; and the SVGP that it copies.
    """
    kernel = prior.kernel.times(factor)
    noise = factor * prior.noise
    Z = prior.variance_points
    Kuu = kernel(Z)
    jitter = JITTER * Kuu.diagonal().mean()
    with strategy.scope(), precision("float64"):
        own_kernel = LinearPlusMatern(kernel.constant, kernel.linear_variance, kernel.variance, kernel.lengthscales)
        layer = shared_kernel_layer(own_kernel, Z, mean, alpha.shape[1], len(prior.x), jitter)
        svgp = twin_of(layer)
    svgp.likelihood.variance = on_log_scale(noise)

    L = cholesky(Kuu, np.full(len(Kuu), jitter))
    whitening = tf.constant(linalg.solve_triangular(L, np.eye(len(L)), lower=True))
    basis = KernelBasis(svgp.kernel.kernel, svgp.inducing_variable.inducing_variable, whitening)
    gram = _gram(basis, prior.x, prior.noise / prior.row_noises, strategy)
    assign_best_q(svgp, Statistics(gram, np.zeros_like(alpha), 0.0, len(prior.x)), noise)
    svgp.q_mu.assign(L.T @ alpha / factor)
    copy_into(layer, svgp)
    hold_fixed(layer)
    return layer, svgp


def shared_kernel_layer(
    kernel: Kernel, Z: np.ndarray, mean: MeanFunction, outputs: int, rows: int, jitter: float
) -> FusedGPLayer:
    """Build a layer whose outputs share one kernel, one set of inducing points and one covariance.

    :param kernel: of one output.
    :param Z: [M, D].
    :param mean: the mean function.
    :param outputs: their number.
    :param rows: of the training data.
    :param jitter: on the diagonal of Kuu.
    :return: the layer, at its prior.
    """
    points = SharedIndependentInducingVariables(InducingPoints(Z))
    shared_kernel = gpflow.kernels.SharedIndependent(kernel, outputs)
    return FusedGPLayer(shared_kernel, points, rows, mean, covariance="shared", jitter=jitter)


def _gram(basis: KernelBasis, x: np.ndarray, weights: np.ndarray, strategy: tf.distribute.Strategy) -> np.ndarray:
    """A' diag(weights) A for the whitened features A of the rows x, with each replica summing its share."""
    rows = Rows((ViewSchema("x", x.shape[1]),), (x,), np.zeros((len(x), 0)), weights)

    def of_share(basis: KernelBasis, shard: Shard) -> Result:
        A, _ = basis.features(shard.views[0])
        return Result(sums=tf.matmul(A * shard.weights[:, None], A, transpose_a=True))

    add_up = BatchFunction(
        lambda batch, basis: replicas.run(strategy, partial(of_share, basis), batch),
        eager=not is_distributed(strategy),  # a few large products, which no graph would speed up
    )
    return np.sum([add_up(batch, basis).sums.numpy() for batch in rows.batches(rows.chunk_size)], 0)
