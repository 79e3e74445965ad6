"""The training loss of any model: the negative evidence lower bound per row, estimated from a mini-batch.

The estimate is that of stochastic variational inference for GPs (Hensman, Fusi and Lawrence, 2013).
"""

from typing import Any, NamedTuple

import tensorflow as tf

from mvdgp_tf.engine.replicas import Shard


class Terms(NamedTuple):
    """A shard's part in the training loss."""

    fit: tf.Tensor
    """Each row's data term, [N]."""
    penalty: tf.Tensor
    """The whole data set's penalty, such as the KL divergence, []."""
    rows: Any = ()
    """A nest of tensors [N, ...] for the model's `after_step`."""
    prediction: tf.Tensor | None = None
    """For the compiled metrics, [N, C or T]."""


def negative_bound(terms: Terms, shard: Shard, num_data: tf.Tensor, replica_count: int = 1) -> tf.Tensor:
    """Equation 15, negated and per row: KL / num_data - mean(weight * E[log p(y | f)]).

    :param terms: the model's terms for this shard.
    :param shard: one replica's rows.
    :param num_data: the rows in the whole data set, [], float64.
    :param replica_count: how many replicas each bring the same penalty.
    :return: this replica's part, []. The parts add up to the global batch's loss, however unevenly it is shared.
    """
    dtype = terms.fit.dtype
    row_shares = shard.weights / tf.cast(shard.global_rows, tf.float64)  # [N]
    fit = tf.reduce_sum(terms.fit * tf.cast(row_shares, dtype))
    penalty_share = tf.cast(1.0 / (replica_count * num_data), dtype)
    return tf.cast(terms.penalty, dtype) * penalty_share - fit
