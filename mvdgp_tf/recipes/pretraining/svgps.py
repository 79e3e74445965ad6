"""Stage 2 of pre-training: one GPflow SVGP per GP layer, fitted from its DNN block's input to its output.

N counts rows, D a layer's input columns and Q its outputs.
"""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.models import SVGP
from gpflux.layers import GPLayer

from mvdgp_tf.data.sources import Source
from mvdgp_tf.engine import replicas
from mvdgp_tf.engine.model import ViewModel
from mvdgp_tf.engine.objective import Terms
from mvdgp_tf.engine.replicas import Result, Shard
from mvdgp_tf.engine.tracing import BatchFunction
from mvdgp_tf.inference.collapsed import Statistics, assign_best_q, collapsed_bound
from mvdgp_tf.layers.features import PROFILES, Basis, basis_of, has_profile
from mvdgp_tf.layers.fused_marginals import shared_marginals
from mvdgp_tf.layers.gp_layer import jitter_of
from mvdgp_tf.layers.mean_functions import NetworkMean, PriorMean
from mvdgp_tf.layers.parameters import Parameters
from mvdgp_tf.layers.posterior import shares_a_kernel
from mvdgp_tf.layers.sparse import Input, SparseRows
from mvdgp_tf.layers.svgp_twin import svgp_parameters, twin_of
from mvdgp_tf.models.dnn import Block, MultiViewDNN
from mvdgp_tf.models.initial_values import Placement
from mvdgp_tf.recipes.pretraining.kernel_search import ridge, search_kernel

_SEARCH_ROWS = 1024
_SUMMED_ROWS = 32_768  # more would not change q(u)
_ROWS_PER_COLUMN = 5  # at which the DNN's sensitivities count half, since few rows can't show which columns matter
_LEAST_RELEVANCE = 0.05
_NOISE_SHARE = 0.01  # of the targets' variance, where the kernel can't be searched
_LEAST_NOISE = 1e-5


class LayerData(NamedTuple):
    """What one layer's SVGP is fitted to, in float64."""

    x: Input  # [N, D]
    y: tf.Tensor  # [N, Q]
    counts: tf.Tensor  # [N], False for a row that lacks the layer's view


def is_solvable(layer: GPLayer) -> bool:
    """Tell whether a layer can be pre-trained in closed form.

    :param layer: any GP layer.
    :return: whether its kernel can be searched, and its q(u) solved for.
    """
    return shares_a_kernel(layer) and has_profile(layer.kernel.kernel)


def start_svgp(
    layer: GPLayer, block: Block, x: np.ndarray, y: np.ndarray, least_noise: float, placement: Placement
) -> SVGP:
    """Make a layer's twin, and set all but its q(u) from the DNN.

    :param layer: that is to be pre-trained.
    :param block: its block of the DNN.
    :param x: a sample of the block's inputs, [N, D].
    :param y: its outputs for them, [N, Q].
    :param least_noise: as a share of their variance.
    :param placement: of the inducing points among x.
    :return: the SVGP.
    """
    svgp = twin_of(layer)
    mean = svgp.mean_function
    if isinstance(mean, NetworkMean):
        _assign((mean.A_hidden, mean.b_hidden, mean.A, mean.b), block.plain_weights())
    elif type(mean) is gpflow.mean_functions.Linear and mean.A.trainable and mean.b.shape == y.shape[1:]:
        _assign((mean.A, mean.b), ridge(x, y))

    sensitivity = block.sensitivity(x)
    guidance = len(x) / (len(x) + _ROWS_PER_COLUMN * x.shape[1])
    relevance = (sensitivity / (sensitivity.mean() or 1.0) + _LEAST_RELEVANCE) ** guidance  # [D]
    Z = placement.inducing_points(x * relevance, layer.q_mu.shape[0]) / relevance
    for points in svgp.inducing_variable.inducing_variables:
        points.Z.assign(Z)

    target_variance = float(np.mean(np.square(y - y.mean(0)))) or 1.0
    noise = _NOISE_SHARE * target_variance
    if is_solvable(layer):
        kernel = svgp.kernel.kernel
        x = x[:_SEARCH_ROWS]
        residual = y[:_SEARCH_ROWS] - mean(x).numpy()
        unit = max(target_variance, float(np.mean(np.square(residual))))
        relevance = relevance if kernel.ard else np.ones_like(relevance)
        choice = search_kernel(PROFILES[type(kernel)], x, residual, Z, relevance, unit, least_noise)
        noise = choice.noise
        if kernel.lengthscales.trainable:
            lengthscales = choice.lengthscales if kernel.ard else choice.lengthscales[0]
            kernel.lengthscales.assign(np.reshape(lengthscales, kernel.lengthscales.shape))
        if kernel.variance.trainable:
            kernel.variance.assign(np.reshape(choice.variance, kernel.variance.shape))
    svgp.likelihood.variance.assign(max(noise, _LEAST_NOISE))
    return svgp


def layer_data(dnn: MultiViewDNN, shard: Shard) -> dict[str, LayerData]:
    """Run the DNN on some rows.

    :param dnn: trained.
    :param shard: the raw rows.
    :return: each block's inputs and outputs, by its layer's key.
    """
    present = tf.ones([tf.size(shard.weights), len(shard.views)], bool) if shard.present is None else shard.present
    counts = dict.fromkeys(dnn.stacks.shared_keys, tf.reduce_any(present, 1))
    for place, keys in enumerate(dnn.stacks.view_keys.values()):
        counts |= dict.fromkeys(keys, present[:, place])
    activations, _ = dnn.activations(shard)
    return {key: LayerData(_as_data(x), _as_data(y), counts[key]) for key, (x, y) in activations.items()}


def fit_in_closed_form(dnn: MultiViewDNN, svgps: Mapping[str, SVGP], source: Source) -> float:
    """Give each SVGP its best q(u), from sums over the rows (Titsias, 2009).

    :param dnn: trained.
    :param svgps: by their layers' keys, as `start_svgp` gives them.
    :param source: the training rows. The sums of large data are estimated from a share of each part.
    :return: the sum of the SVGPs' bounds.
    """
    priors = {}
    for key, svgp in svgps.items():
        jitter = jitter_of(dnn.stacks.layers[key])
        basis = basis_of(svgp.kernel.kernel, svgp.inducing_variable.inducing_variable, jitter)
        priors[key] = (basis, PriorMean.of(svgp.mean_function))

    add_up = BatchFunction(
        lambda batch, given: replicas.run(dnn.distribute_strategy, partial(_shard_sums, dnn, given), batch)
    )
    share = _SUMMED_ROWS / source.num_rows
    generator = np.random.default_rng(dnn.seed)
    totals: dict[str, Statistics] = {}
    for part in source.parts(source.rows_per_chunk(dnn.takes_sparse)):
        kept = part if share >= 1 else part.sample(math.ceil(share * part.num_rows), int(generator.integers(2**31)))
        sums = add_up(kept.batch(dnn.takes_sparse), priors).sums
        sums = tf.nest.map_structure(partial(np.multiply, part.num_rows / kept.num_rows), sums)
        totals = tf.nest.map_structure(np.add, totals, sums) if totals else sums

    bound = 0.0
    for key, svgp in svgps.items():
        noise = float(svgp.likelihood.variance.numpy())
        assign_best_q(svgp, totals[key], noise)
        bound += float(collapsed_bound(totals[key], float(svgp.kernel.kernel.variance.numpy()), noise))
    return bound


class SVGPGroup(ViewModel):
    """The paper's way: the SVGPs' bounds, summed, for minibatch training.

    :param dnn: gives their data, and stays as it is.
    :param svgps: by their layers' keys.
    """

    def __init__(self, dnn: MultiViewDNN, svgps: Mapping[str, SVGP]) -> None:
        super().__init__(dnn.schemas, dnn.seed, dnn.given_num_data, dtype="float64", name="svgps")
        self.svgps = dict(svgps)
        self._layer_data = partial(layer_data, dnn)  # hidden from Keras, which would train the DNN
        self._stacks = dnn.stacks

    def named_parameters(self) -> Parameters:
        """List what is trained, for TensorBoard.

        :return: the SVGPs' parameters by name.
        """
        return svgp_parameters(self.svgps)

    def training_terms(self, shard: Shard, noise: object) -> Terms:
        data = self._layer_data(shard)
        fits = []
        for key, svgp in self.svgps.items():
            x, y, counts = data[key]
            layer = self._stacks.layers[key]
            mean, variance = (
                shared_marginals(svgp, jitter_of(layer), x) if shares_a_kernel(layer) else svgp.predict_f(x)
            )
            zeros = tf.zeros_like(y)
            fit = svgp.likelihood.variational_expectations(x, mean + zeros, variance + zeros, y)
            fits.append(tf.where(counts, fit, tf.zeros_like(fit)))
        return Terms(tf.add_n(fits), tf.add_n([svgp.prior_kl() for svgp in self.svgps.values()]))


def _shard_sums(dnn: MultiViewDNN, priors: Mapping[str, tuple[Basis, PriorMean]], shard: Shard) -> Result:
    data = layer_data(dnn, shard)
    sums = {}
    for key, (basis, prior_mean) in priors.items():
        x, y, counts = data[key]
        mask = tf.cast(counts[:, None], tf.float64)
        offset = prior_mean(x)
        A = mask * basis.features(x)[0]
        residual = mask * (y if offset is None else y - offset)
        sums[key] = Statistics(
            gram=tf.matmul(A, A, transpose_a=True),
            moment=tf.matmul(A, residual, transpose_a=True),
            squares=2.0 * tf.nn.l2_loss(residual),
            rows=tf.reduce_sum(mask),
        )
    return Result(sums)


def _assign(parameters: tuple[gpflow.Parameter, ...], values: Iterable[np.ndarray]) -> None:
    for parameter, values_of_one in zip(parameters, values, strict=True):
        parameter.assign(values_of_one)


def _as_data(x: Input) -> Input:
    return x.cast(tf.float64) if isinstance(x, SparseRows) else tf.stop_gradient(tf.cast(x, tf.float64))
