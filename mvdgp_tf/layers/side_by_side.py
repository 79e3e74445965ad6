"""Runs the views' layers of one depth together, so that a training step is a few large operations.

S counts samples, N rows, D input columns and Q outputs.
"""

from collections import defaultdict
from collections.abc import Sequence

import tensorflow as tf
from gpflux.layers import GPLayer

from mvdgp_tf.layers.equations import Moments
from mvdgp_tf.layers.features import NARROW_WIDTH
from mvdgp_tf.layers.fused_marginals import has_many_rows, stacked_marginals
from mvdgp_tf.layers.gp_layer import LayerCall, is_stationary, layer_precision
from mvdgp_tf.layers.posterior import flatten, unflatten
from mvdgp_tf.layers.sparse import Input


def marginals_of_each(layers: Sequence[GPLayer], inputs: Sequence[Input]) -> list[Moments]:
    """Do what a `LayerCall` of each layer does. Those that are alike are stacked.

    :param layers: any GP layers.
    :param inputs: samples of each one's input, [S, N, D].
    :return: each one's means [S, N, Q] and variances [S, N, Q or 1].
    """
    groups = defaultdict(list)
    for place, (layer, x) in enumerate(zip(layers, inputs, strict=True)):
        groups[_form(layer, x) or place].append(place)

    results: dict[int, Moments] = {}
    for places in groups.values():
        moments = _of_group([layers[place] for place in places], [inputs[place] for place in places])
        results.update(zip(places, moments, strict=True))
    return [results[place] for place in range(len(layers))]


def _form(layer: GPLayer, x: Input) -> tuple[object, ...] | None:
    """What the layers of a group have in common, or None if this one must run alone."""
    if not (is_stationary(layer) and isinstance(x, tf.Tensor) and x.dtype == layer.dtype):
        return None
    samples, _, width = x.shape
    # All are padded to the widest, which at most doubles one that is not narrow.
    widths = (max(width, NARROW_WIDTH) - 1).bit_length()
    of_q = (tuple(layer.q_mu.shape), tuple(layer.q_sqrt.shape), has_many_rows(layer, layer.expected_rows))
    return type(layer.base_kernel), layer.jitter, samples, widths, of_q


def _of_group(layers: Sequence[GPLayer], inputs: Sequence[Input]) -> list[Moments]:
    first = layers[0]
    if len(layers) == 1:
        return [LayerCall(first)(inputs[0])]
    samples = inputs[0].shape[0]
    with layer_precision(first):
        by_layer = stacked_marginals(layers, first.jitter, list(map(flatten, inputs)), first.expected_rows)
    return [(unflatten(mean, samples), unflatten(variance, samples)) for mean, variance in by_layer]
