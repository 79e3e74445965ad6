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
_DISTANCE_PER_VIEW = 5.0  # keeps rows with other views apart, since an example has only those that all its rows have


class Examples(NamedTuple):
    """Each stands for a cluster of training rows that were predicted alike out of sample; with `keep_rows`, a row."""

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
        if task.options.keep_rows:
            has_any = present.any(1)
            return cls(moments[has_any], np.hstack([np.zeros((len(moments), 0)), *features])[has_any])

        weighted = stack.view_weights[:, None] * np.nan_to_num(moments[..., :-1])
        blocks = [weighted.reshape(len(moments), -1)]
        if stack.joint is not None:
            blocks += [stack.joint.mean[rows], np.hstack(features)]
        coordinates = np.hstack([_DISTANCE_PER_VIEW * present, *(block / spread(block) for block in blocks)])
        clusters = Clusters.of(coordinates, task.targets.groups[rows], _MOST_EXAMPLES, task.seed)

        has_view = present[clusters.members].all(1)  # [E, V]
        means = clusters.centres(np.nan_to_num(moments))
        by_view = [has_view[:, [view]] * clusters.centres(part) for view, part in enumerate(features)]
        joined = np.hstack([np.zeros((len(means), 0)), *by_view])
        has_any = has_view.any(1)
        return cls(np.where(has_view[..., None], means, np.nan)[has_any], joined[has_any])
