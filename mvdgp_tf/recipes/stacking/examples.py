"""What the default model remembers of how the views' outputs go together, for the value of a missing view.

E counts examples, N the task's rows, V views and Q outputs.
"""

from typing import NamedTuple

import numpy as np

from mvdgp_tf.data.privacy.microaggregation import CLUSTER_ROWS, Clusters
from mvdgp_tf.learners import LearningTask
from mvdgp_tf.models.initial_values import spread
from mvdgp_tf.recipes.stacking.stack import Stack

_MOST_EXAMPLES = 400
_LEAST_ROWS_WITH_VIEW = 3  # of a cluster, for its example to have that view


class Examples(NamedTuple):
    """Each stands for a cluster of training rows that were predicted alike, out of sample."""

    moments: np.ndarray
    """Each view's means and then their variance, [E, V, Q + 1]; NaN where it is missing."""
    features: np.ndarray
    """The DNN's, [E, features]; none if there is no joint term."""

    @classmethod
    def of(cls, task: LearningTask, stack: Stack) -> "Examples":
        """Make the examples.

        :param task: has the rows' groups.
        :param stack: has their outputs.
        :return: the examples; none if there are under five rows.
        """
        rows = slice(CLUSTER_ROWS * _MOST_EXAMPLES)
        moments = np.dstack([stack.means, stack.variances])[rows]
        present = task.present[rows]
        features = [] if stack.joint is None else [part[rows] for part in stack.joint.fit.features]
        weighted = stack.view_weights[:, None] * np.nan_to_num(moments[..., :-1])
        blocks = [weighted.reshape(len(moments), -1), 1.0 * present]
        if stack.joint is not None:
            blocks += [stack.joint.mean[rows], np.hstack(features)]
        coordinates = np.hstack([block / spread(block) for block in blocks])
        members = Clusters.of(coordinates, task.targets.groups[rows], _MOST_EXAMPLES, task.seed).members

        has_view = present[members]  # [E, rows of a cluster, V]
        counts = has_view.sum(1)
        is_kept = counts >= _LEAST_ROWS_WITH_VIEW  # [E, V]
        shares = has_view * (is_kept / np.maximum(counts, 1))[:, None]
        means = np.einsum("erv,ervq->evq", shares, np.nan_to_num(moments)[members])
        by_view = [np.einsum("er,erf->ef", shares[..., view], part[members]) for view, part in enumerate(features)]
        has_any = is_kept.any(1)
        joined = np.hstack([np.zeros((len(members), 0)), *by_view])
        return cls(np.where(is_kept[..., None], means, np.nan)[has_any], joined[has_any])
