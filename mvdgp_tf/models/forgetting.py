"""Clears what training steps leave of the rows in a model. W is the width of the views' joined outputs."""

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.privacy.microaggregation import CLUSTER_ROWS, Clusters
from mvdgp_tf.data.sources import Source
from mvdgp_tf.engine.model import ViewModel
from mvdgp_tf.engine.prediction import map_rows
from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.layers.fusion.memory import MEMORY_ROWS
from mvdgp_tf.models.forward import ForwardPass


def average_outputs(model: ViewModel, source: Source) -> np.ndarray:
    """Make what the memory for missing views holds in the place of rows.

    :param model: whose views pass samples on.
    :param source: the training rows.
    :return: the views' joined outputs for clusters of distinct rows, [clusters, W].
    """
    rows = source.sample(CLUSTER_ROWS * MEMORY_ROWS, model.seed)

    def read(forward: ForwardPass, shard: Shard) -> tf.Tensor:
        return tf.concat(forward(shard)[1], -1)[0]

    joined = map_rows(model, "first sample", read, model.inputs_only(rows))
    centres = Clusters.of(joined, rows.groups, MEMORY_ROWS, model.seed).centres(joined)
    return centres if len(centres) else joined.mean(0, keepdims=True)


def clear_optimiser(model: ViewModel) -> None:
    """Zero the running means of the gradients, which are sums over the last few batches' rows.

    :param model: which need not have an optimiser.
    """
    if model.optimizer is not None:
        _, *moments = model.trainer().build_optimizer()
        for moment in moments:
            moment.assign(tf.zeros_like(moment))
