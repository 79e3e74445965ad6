"""How a term that reads all views at once joins the views' own. N counts rows, V views and Q outputs."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mvdgp_tf.layers.parameters import fixed, value

_LEAST_SHARE = 1e-12  # keeps a logarithm finite


class GapCosts(NamedTuple):
    """The mean squares by which a joint term misses its own answer from all views."""

    without: np.ndarray | tf.Tensor  # [V], when one view is missing
    alone: np.ndarray | tf.Tensor  # [V], when it has only that view
    total: np.ndarray | tf.Tensor  # [], when it has none

    def variance(self, seen: tf.Tensor) -> tf.Tensor:
        """Estimate that mean square for any choice of views.

        Views that matter together each cost their part when they are missing. Views that repeat each other each take
        their share from what the others leave. The larger of the two estimates holds.

        :param seen: 1 for a view that a row has, 0 for one that it lacks, and between for a part; [N, V].
        :return: [N, 1].
        """
        together = tf.reduce_sum((1.0 - seen) * self.without, 1, keepdims=True)
        log_shares_left = tf.math.log(self.alone / (self.total + _LEAST_SHARE) + _LEAST_SHARE)
        repeated = self.total * tf.exp(tf.reduce_sum(seen * log_shares_left, 1, keepdims=True))
        has_gaps = 1.0 - tf.reduce_min(seen, 1, keepdims=True)
        return tf.minimum(tf.maximum(together, has_gaps * repeated), self.total)

    @property
    def reliance(self) -> tf.Tensor:
        """[V]: how much of the term each view can account for, from 0 to 1."""
        share = tf.maximum(self.without, self.total - self.alone) / (self.total + _LEAST_SHARE)
        return tf.minimum(share, 1.0)

    def times(self, factor: float) -> "GapCosts":
        """Scale the costs.

        :param factor: on each.
        :return: the scaled costs.
        """
        return GapCosts(*(factor * part for part in self))


class JointTerm(tf.Module):
    """What a `ViewPool` knows of the DNN's GP layer.

    :param weight: of its output in the sum that the next layer takes, [].
    :param slope: of that output on the views' weighted sum, which stands in for it if a view is set aside, [].
    :param without: as in `GapCosts`, [V].
    :param alone: likewise, [V].
    :param total: likewise, [].
    :param examples: the DNN's features for the pool's first examples, [examples, features].
    """

    def __init__(
        self,
        weight: np.ndarray | float,
        slope: np.ndarray | float,
        without: np.ndarray,
        alone: np.ndarray,
        total: np.ndarray,
        examples: np.ndarray,
    ) -> None:
        super().__init__()
        self.weight = fixed(weight)
        self.slope = fixed(slope)
        self.without = fixed(without)
        self.alone = fixed(alone)
        self.total = fixed(total)
        self.examples = fixed(examples)

    @property
    def gap_costs(self) -> GapCosts:
        """As tensors."""
        return GapCosts(value(self.without), value(self.alone), value(self.total))
