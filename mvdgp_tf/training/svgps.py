"""Stage 2 of pre-training: one GPflow SVGP per GP layer, fitted from its DNN block's input to its output."""

import math
from collections.abc import Iterable, Mapping
from functools import partial

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.models import SVGP
from gpflux.layers import GPLayer

from mvdgp_tf.data.sources import Source
from mvdgp_tf.engine import replicas
from mvdgp_tf.engine.model import ViewModel
from mvdgp_tf.engine.replicas import Result, Shard
from mvdgp_tf.engine.tracing import BatchFunction
from mvdgp_tf.engine.trainer import Terms
from mvdgp_tf.inference.collapsed import Statistics, assign_best_q, collapsed_bound
from mvdgp_tf.layers.features import PROFILES, Basis, basis_of, has_profile
from mvdgp_tf.layers.gp_layer import jitter_of, shared_marginals
from mvdgp_tf.layers.mean_functions import NetworkMean, PriorMean
from mvdgp_tf.layers.parameters import Parameters, named_parameters
from mvdgp_tf.layers.posterior import shares_a_kernel
from mvdgp_tf.layers.sparse import Input, SparseRows
from mvdgp_tf.models import start
from mvdgp_tf.models.dnn import Block, MultiViewDNN
from mvdgp_tf.training.kernel_search import ridge, search_kernel
from mvdgp_tf.training.twins import twin_of

_SEARCH_ROWS = 1024
_SUMMED_ROWS = 32_768


def is_solvable(layer: GPLayer) -> bool:
    """Whether the layer's kernel can be searched, and its q(u) solved for."""
    return shares_a_kernel(layer) and has_profile(layer.kernel.kernel)


def start_svgp(layer: GPLayer, block: Block, x: np.ndarray, y: np.ndarray, floor: float, seed: int) -> SVGP:
    """The layer's twin, with its mean, inducing points, kernel and noise set from the block's activations x and y."""
    svgp = twin_of(layer)
    mean = svgp.mean_function
    if isinstance(mean, NetworkMean):
        _assign((mean.A_hidden, mean.b_hidden, mean.A, mean.b), block.plain_weights())
    elif type(mean) is gpflow.mean_functions.Linear and mean.A.trainable and mean.b.shape == y.shape[1:]:
        _assign((mean.A, mean.b), ridge(x, y))

    sensitivity = block.sensitivity(x)
    # Few rows per column can't show which columns matter, so their lengthscales then start alike.
    guidance = len(x) / (len(x) + 5 * x.shape[1])
    relevance = (sensitivity / (sensitivity.mean() or 1.0) + 0.05) ** guidance
    Z = start.inducing_points(x * relevance, layer.q_mu.shape[0], seed) / relevance
    for points in svgp.inducing_variable.inducing_variables:
        points.Z.assign(Z)

    unit = float(np.mean(np.square(y - y.mean(0)))) or 1.0
    noise = 0.01 * unit
    if is_solvable(layer):
        base, (x, y) = svgp.kernel.kernel, (x[:_SEARCH_ROWS], y[:_SEARCH_ROWS])
        residual, relevance = y - mean(x).numpy(), relevance if base.ard else np.ones_like(relevance)
        unit = max(unit, float(np.mean(np.square(residual))))
        _, lengthscales, variance, noise = search_kernel(PROFILES[type(base)], x, residual, Z, relevance, unit, floor)
        for parameter, chosen in (
            (base.lengthscales, lengthscales[: None if base.ard else 1]),
            (base.variance, variance),
        ):
            if parameter.trainable:
                parameter.assign(np.reshape(chosen, parameter.shape))
    svgp.likelihood.variance.assign(max(noise, 1e-5))
    return svgp


def _assign(parameters: tuple[gpflow.Parameter, ...], values: Iterable[np.ndarray]) -> None:
    for parameter, values_of_one in zip(parameters, values, strict=True):
        parameter.assign(values_of_one)


def svgp_parameters(svgps: Mapping[str, SVGP]) -> Parameters:
    """The SVGPs' parameters under their layers' names, such as "words/layer_0/lengthscales"."""
    noises = {f"{key}/noise_variance": svgp.likelihood.variance for key, svgp in svgps.items()}
    return named_parameters(dict(svgps)) | noises


def layer_data(dnn: MultiViewDNN, shard: Shard) -> dict[str, tuple[tf.Tensor, ...]]:
    """For each layer: its input and target in float64, and which rows count, since a view's skip those that lack it."""
    present = tf.ones([tf.size(shard.weights), len(shard.views)], bool) if shard.present is None else shard.present
    counted = dict.fromkeys(dnn.layout.shared_keys, tf.reduce_any(present, 1))
    for index, keys in enumerate(dnn.layout.view_keys.values()):
        counted |= dict.fromkeys(keys, present[:, index])
    return {key: (*map(_as_data, pair), counted[key]) for key, pair in dnn.activations(shard)[0].items()}


def _as_data(x: Input) -> Input:
    return x.cast(tf.float64) if isinstance(x, SparseRows) else tf.stop_gradient(tf.cast(x, tf.float64))


def fit_in_closed_form(dnn: MultiViewDNN, svgps: Mapping[str, SVGP], source: Source) -> float:
    """Give each SVGP its best q(u), from sums over the rows. Returns the sum of their bounds.

    The sums of large data are estimated from a share of each part's rows, since more would not change q(u).
    """
    priors = {
        key: (
            basis_of(svgp.kernel.kernel, svgp.inducing_variable.inducing_variable, jitter_of(dnn.layout.layers[key])),
            PriorMean.of(svgp.mean_function),
        )
        for key, svgp in svgps.items()
    }

    def shard_sums(priors: Mapping[str, tuple[Basis, PriorMean]], shard: Shard) -> Result:
        sums, data = {}, layer_data(dnn, shard)
        for key, (basis, prior_mean) in priors.items():
            x, y, counted = data[key]
            counted, offset = tf.cast(counted[:, None], tf.float64), prior_mean(x)
            A, residual = counted * basis.features(x)[0], counted * (y if offset is None else y - offset)
            gram, moment = (tf.matmul(A, part, transpose_a=True) for part in (A, residual))
            sums[key] = Statistics(gram, moment, 2.0 * tf.nn.l2_loss(residual), tf.reduce_sum(counted))
        return Result(sums)

    add_up = BatchFunction(
        lambda batch, given: replicas.run(dnn.distribute_strategy, partial(shard_sums, given), batch)
    )
    totals: dict[str, Statistics] = {}
    share, generator = _SUMMED_ROWS / source.num_rows, np.random.default_rng(dnn.seed)
    for part in source.parts(source.rows_per_chunk(dnn.takes_sparse)):
        kept = part if share >= 1 else part.sample(math.ceil(share * part.num_rows), int(generator.integers(2**31)))
        sums = tf.nest.map_structure(
            partial(np.multiply, part.num_rows / kept.num_rows), add_up(kept.batch(dnn.takes_sparse), priors).sums
        )
        totals = tf.nest.map_structure(np.add, totals, sums) if totals else sums
    bound = 0.0
    for key, svgp in svgps.items():
        noise = float(svgp.likelihood.variance.numpy())
        assign_best_q(svgp, totals[key], noise)
        bound += float(collapsed_bound(totals[key], float(svgp.kernel.kernel.variance.numpy()), noise))
    return bound


class SVGPGroup(ViewModel):
    """The paper's way: the SVGPs' bounds, summed, for minibatch training. Their data comes from the frozen DNN."""

    def __init__(self, dnn: MultiViewDNN, svgps: Mapping[str, SVGP]) -> None:
        super().__init__(dnn.schemas, dnn.seed, dnn.given_num_data, dtype="float64", name="svgps")
        self.svgps = dict(svgps)
        self._layer_data, self._layout = partial(layer_data, dnn), dnn.layout

    def named_parameters(self) -> Parameters:
        return svgp_parameters(self.svgps)

    def training_terms(self, shard: Shard, noise: object) -> Terms:
        fits, data = [], self._layer_data(shard)
        for key, svgp in self.svgps.items():
            (x, y, counted), layer = data[key], self._layout.layers[key]
            moments = shared_marginals(svgp, jitter_of(layer), x) if shares_a_kernel(layer) else svgp.predict_f(x)
            fit = svgp.likelihood.variational_expectations(x, *(part + tf.zeros_like(y) for part in moments), y)
            fits.append(tf.where(counted, fit, tf.zeros_like(fit)))
        return Terms(tf.add_n(fits), tf.add_n([svgp.prior_kl() for svgp in self.svgps.values()]))
