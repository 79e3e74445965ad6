"""Stage 2 of pre-training: one GPflow SVGP per GP layer, fitted from its DNN block's input to its output."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.models import SVGP
from gpflow.utilities import deepcopy, parameter_dict
from gpflux.layers import GPLayer

from mvdgp_tf.data.sources import Batch, Source
from mvdgp_tf.layers import fused, gp_layer
from mvdgp_tf.layers.gp_layer import can_fuse, layer_precision, precision
from mvdgp_tf.layers.mean_functions import NetworkMean, add_mean, affine_maps
from mvdgp_tf.models import replicas, start
from mvdgp_tf.models.dnn import Block, MultiViewDNN
from mvdgp_tf.models.replicas import BatchFunction, Result, Shard
from mvdgp_tf.models.trainable import BatchModel, Terms
from mvdgp_tf.training import collapsed

_SEARCH_ROWS = 1024
_SUMMED_ROWS = 32_768


def make_svgp(
    layer: GPLayer, block: Block, x: np.ndarray, y: np.ndarray, floor: float, guidance: float, seed: int
) -> SVGP:
    """An SVGP like `layer`, with its mean, inducing points and kernel set from a sample of the block's activations."""
    with layer_precision(layer):
        parts = [deepcopy(part) for part in (layer.kernel, layer.inducing_variable, layer.mean_function)]
        kernel, inducing_variable, mean = parts
        if isinstance(mean, NetworkMean):
            for parameter, weight in zip(
                (mean.A_hidden, mean.b_hidden, mean.A, mean.b), block.plain_weights(), strict=True
            ):
                parameter.assign(weight)
        elif type(mean) is gpflow.mean_functions.Linear and mean.A.trainable and mean.b.shape == y.shape[1:]:
            for parameter, fitted in zip((mean.A, mean.b), collapsed.ridge(x, y), strict=True):
                parameter.assign(fitted)

        sensitivity = block.sensitivity(x)
        relevance = (sensitivity / (sensitivity.mean() or 1.0) + 0.05) ** guidance
        Z = start.inducing_points(x * relevance, layer.q_mu.shape[0], seed) / relevance
        for points in inducing_variable.inducing_variables:
            points.Z.assign(Z)

        unit = float(np.mean(np.square(y - y.mean(0)))) or 1.0
        noise = 0.01 * unit
        if can_fuse(layer):
            base, (x, y) = kernel.kernel, (x[:_SEARCH_ROWS], y[:_SEARCH_ROWS])
            residual = y - mean(x.astype(layer.dtype)).numpy()
            relevance = relevance if base.ard else np.ones_like(relevance)
            unit = max(unit, float(np.mean(np.square(residual))))
            choice = collapsed.search_kernel(fused.PROFILES[type(base)], x, residual, Z, relevance, unit, floor)
            noise = choice.noise
            lengthscales = choice.lengthscales if base.ard else choice.lengthscales[0]
            for parameter, chosen in ((base.lengthscales, lengthscales), (base.variance, choice.variance)):
                if parameter.trainable:
                    parameter.assign(np.broadcast_to(chosen, parameter.shape))
        return SVGP(
            kernel,
            gpflow.likelihoods.Gaussian(max(noise, 1e-5)),
            inducing_variable,
            mean_function=mean,
            num_latent_gps=layer.num_latent_gps,
            q_diag=getattr(layer, "covariance", None) == "diagonal",
            whiten=layer.whiten,
        )


def named_parameters(svgps: Mapping[str, SVGP]) -> dict[str, Any]:
    """The SVGPs' parameters under their layers' names, such as "words/layer_0/lengthscales"."""
    named: dict[str, Any] = {}
    for key, svgp in svgps.items():
        parts = gp_layer.named_parameters(svgp) | {"noise_variance": svgp.likelihood.variance}
        named |= {f"{key}/{name}": parameter for name, parameter in parts.items()}
    return named


def copy_svgp(svgp: SVGP, layer: GPLayer) -> None:
    """Stage 3 begins: the layer takes the SVGP's values, and predicts what it did."""
    for name in ("kernel", "inducing_variable", "mean_function"):
        targets = parameter_dict(getattr(layer, name))
        for path, parameter in parameter_dict(getattr(svgp, name)).items():
            targets[path].assign(parameter.numpy())
    layer.q_mu.assign(svgp.q_mu.numpy())
    # The outputs have one kernel and noise, so their factors are equal, and a shared covariance loses nothing.
    layer.q_sqrt.assign(svgp.q_sqrt.numpy()[: layer.q_sqrt.shape[0]])


def layer_data(dnn: MultiViewDNN, views: Sequence[tf.Tensor], complete: bool) -> dict[str, tuple[tf.Tensor, ...]]:
    """For each layer: its input, its target, and which rows count, since a view's layers skip rows that lack it."""
    activations, present = dnn.activations(views, complete), dnn.presence(views)
    counted = dict.fromkeys(dnn.layout.shared_keys, tf.reduce_any(present, 1))
    for index, keys in enumerate(dnn.layout.view_keys.values()):
        counted |= dict.fromkeys(keys, present[:, index])
    return {key: (*activations[key], counted[key]) for key in dnn.layout.layers}


def fit_in_closed_form(dnn: MultiViewDNN, svgps: Mapping[str, SVGP], source: Source) -> float:
    """Give each SVGP its best q(u), from sums over the rows. Returns the sum of their bounds.

    The sums of large data are estimated from a share of each part's rows, since more would not change q(u).
    """
    layers, bases = dnn.layout.layers, {}
    for key, svgp in svgps.items():
        base = svgp.kernel.kernel
        values = (svgp.inducing_variable.inducing_variable.Z, base.lengthscales, base.variance)
        Z, lengthscales, variance = (tf.cast(part, tf.float64) for part in values)
        with layer_precision(layers[key]):
            jitter = gpflow.default_jitter()
        basis, _ = fused.factorise(fused.PROFILES[type(base)], Z, lengthscales, variance, jitter)
        bases[key] = (
            basis,
            tf.nest.map_structure(lambda part: tf.cast(part, tf.float64), affine_maps(svgp.mean_function)),
        )

    def shard_sums(complete: bool, shard: Shard, bases: Any) -> Result:
        sums = {}
        for key, parts in layer_data(dnn, shard.views, complete).items():
            if key in svgps:
                x, y, counted = (tf.cast(part, tf.float64) for part in parts)
                (basis, maps), counted = bases[key], tf.expand_dims(counted, 1)
                A = counted * fused.features(fused.PROFILES[type(svgps[key].kernel.kernel)], basis, x)
                residual = -counted * add_mean(-y, svgps[key].mean_function, maps, x)
                gram, moment = (tf.matmul(A, part, transpose_a=True) for part in (A, residual))
                sums[key] = collapsed.Statistics(gram, moment, 2.0 * tf.nn.l2_loss(residual), tf.reduce_sum(counted))
        return Result(sums)

    def batch_sums(complete: bool, batch: Batch, bases: Any) -> Any:
        return replicas.run(dnn.distribute_strategy, partial(shard_sums, complete), batch, bases).sums

    functions = {complete: BatchFunction(partial(batch_sums, complete)) for complete in (False, True)}
    totals, share, generator = None, _SUMMED_ROWS / source.num_rows, np.random.default_rng(dnn.seed)
    for part in source.parts(source.chunk_size):
        kept = part if share >= 1 else part.sample(math.ceil(share * part.num_rows), int(generator.integers(2**31)))
        batch, scale = kept.dense(), part.num_rows / kept.num_rows
        sums = tf.nest.map_structure(partial(np.multiply, scale), functions[batch.complete](batch, bases))
        totals = sums if totals is None else tf.nest.map_structure(np.add, totals, sums)
    return sum(_assign_best_q(svgps[key], sums) for key, sums in (totals or {}).items())


def _assign_best_q(svgp: SVGP, sums: collapsed.Statistics) -> float:
    noise = float(svgp.likelihood.variance.numpy())
    q_mu, precision_matrix = collapsed.best_q(sums, noise)
    svgp.q_mu.assign(q_mu)
    if svgp.q_sqrt.shape.rank == 2:
        q_sqrt = np.diag(precision_matrix)[:, None] ** -0.5
    else:
        q_sqrt = np.linalg.cholesky(np.linalg.inv(precision_matrix))
    svgp.q_sqrt.assign(np.broadcast_to(q_sqrt, svgp.q_sqrt.shape))
    return float(collapsed.collapsed_bound(sums, float(svgp.kernel.kernel.variance.numpy()), noise))


def _fused_moments(svgp: SVGP, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """`svgp.predict_f(x)` with Kuu factorised in float64: in float32 a large kernel variance swamps the jitter."""
    base = svgp.kernel.kernel
    parts = (svgp.inducing_variable.inducing_variable.Z, base.lengthscales, base.variance, svgp.q_mu, svgp.q_sqrt)
    Z, lengthscales, variance, q_mu, q_sqrt = map(tf.convert_to_tensor, parts)
    A = fused.differentiable_features(fused.PROFILES[type(base)], gpflow.default_jitter(), x, Z, lengthscales, variance)
    if q_sqrt.shape.rank == 2:
        spread = tf.custom_gradient(fused.diagonal_variance)(A, q_sqrt, variance)
    else:
        spread = tf.custom_gradient(fused.dense_variance)(A, tf.linalg.matrix_transpose(q_sqrt), variance)
    return tf.matmul(A, q_mu) + svgp.mean_function(x), spread


class SVGPGroup(BatchModel):
    """The paper's way: the SVGPs' bounds, summed, for minibatch training. Their data comes from the frozen DNN."""

    def __init__(self, dnn: MultiViewDNN, svgps: Mapping[str, SVGP]) -> None:
        super().__init__(dnn.schemas, dnn.seed, dnn.given_num_data, dtype=dnn.dtype, name="svgps")
        self.svgps = dict(svgps)
        self._layer_data, self._layout = partial(layer_data, dnn), dnn.layout

    def named_parameters(self) -> dict[str, Any]:
        return named_parameters(self.svgps)

    def training_terms(self, shard: Shard, noise: Any, complete: bool) -> Terms:
        fits, divergences = [], []
        data = tf.nest.map_structure(tf.stop_gradient, self._layer_data(shard.views, complete))
        for key, svgp in self.svgps.items():
            x, y, counted = data[key]
            layer = self._layout.layers[key]
            with precision(self.dtype, getattr(layer, "jitter", None)):
                moments = _fused_moments(svgp, x) if can_fuse(layer) else svgp.predict_f(x)
                fit = svgp.likelihood.variational_expectations(x, *moments, y)
                divergences.append(svgp.prior_kl())
            fits.append(tf.where(counted, fit, tf.zeros_like(fit)))
        return Terms(tf.add_n(fits), tf.add_n(divergences))
