"""One GP with a weighted sum of the views' kernels, so that each view explains what the others leave.

Source: multiple kernel learning (Gönen and Alpaydin, 2011), as an additive GP (Duvenaud et al., 2011).
N counts the task's rows and P all views' features.
"""

from itertools import pairwise

import numpy as np

from mvdgp_tf.learners.base import Learner, ViewFit, fit_known_outputs
from mvdgp_tf.learners.gp.hyperparameters import search_rows, tune_sum
from mvdgp_tf.learners.gp.regression import FeatureRegression, fitc_noises
from mvdgp_tf.learners.targets import TargetRows
from mvdgp_tf.learners.task import LearningTask
from mvdgp_tf.learners.tuned_view import TunedView

_SEARCHES = 4  # its one search gets as many rows as each of this many views' would
# The cost is cubic in the rows or the features, whichever are fewer. Beyond these rows, the views share these points.
_MOST_ROWS_WITH_ALL_POINTS = 2400
_SHARED_POINTS = 1536


class SummedGP(Learner, name="summed_gp"):
    """A missing view adds nothing to the sum."""

    def fit(self, task: LearningTask) -> list[ViewFit] | None:
        if len(task.views) == 1:  # it would be that view's own GP
            return None
        N = len(task.targets)
        searched = min(N, search_rows(N, _SEARCHES))
        kernels = [_padded_kernel(view, searched) for view in task.views]
        own_outputs = np.zeros_like(task.targets.y)
        for view in task.views:
            own_outputs[view.rows] += view.regression[0]
        share = task.targets[:searched].effective_share(own_outputs[:searched])
        weights, noise = tune_sum(kernels, [view.noise for view in task.views], task.targets[:searched], share)

        points = None if N <= _MOST_ROWS_WITH_ALL_POINTS else max(_SHARED_POINTS // len(task.views), 1)
        by_view = [view.features(points) for view in task.views]
        edges = np.cumsum([0, *(features.matrix.shape[1] for features in by_view)])
        spans = [slice(start, stop) for start, stop in pairwise(edges)]
        joined = np.zeros((N, edges[-1]))  # [N, P]
        unexplained = np.zeros(N)
        for view, features, weight, span in zip(task.views, by_view, weights, spans, strict=True):
            joined[view.rows, span] = np.sqrt(weight) * features.matrix
            unexplained[view.rows] += weight * features.unexplained
        regression = FeatureRegression(joined)

        def fit(targets: TargetRows) -> list[ViewFit]:
            whole = regression.leave_one_out(targets, fitc_noises(unexplained, noise, targets.weights), spans)
            return [
                ViewFit(term[view.rows], *view.coefficients(features, np.sqrt(weight) * whole.w[span]))
                for view, features, weight, span, term in zip(
                    task.views, by_view, weights, spans, whole.terms, strict=True
                )
            ]

        return fit_known_outputs(fit, task.targets)


def _padded_kernel(view: TunedView, size: int) -> np.ndarray:
    """The view's kernel between the task's first `size` rows, and 0 for those that lack the view."""
    rows = view.rows[view.rows < size]
    padded = np.zeros((size, size))
    padded[np.ix_(rows, rows)] = view.kernel(view.x[: len(rows)])
    return padded
