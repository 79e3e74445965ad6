"""One GP with a weighted sum of the views' kernels, so that each view explains what the others leave.

Source: multiple kernel learning (Gönen and Alpaydin, 2011), as an additive GP (Duvenaud et al., 2011).
n counts the rows that have a view, M its inducing points and Q the outputs.
"""

import numpy as np

from mvdgp_tf.learners.base import Learner, ViewFit, fit_known_outputs
from mvdgp_tf.learners.gp.hyperparameters import search_rows, tune_sum
from mvdgp_tf.learners.gp.leave_one_out import ExactGP
from mvdgp_tf.learners.targets import TargetRows
from mvdgp_tf.learners.task import LearningTask
from mvdgp_tf.learners.tuned_view import TunedView

_SEARCHES = 4  # its one search gets as many rows as each of this many views' would


class SummedGP(Learner, name="summed_gp"):
    """It is exact on the task's first rows, which are inducing points of every view that they have."""

    def fit(self, task: LearningTask) -> list[ViewFit] | None:
        if len(task.views) == 1:  # it would be that view's own GP
            return None
        size = min(len(task.targets), task.max_inducing)
        searched = min(size, search_rows(len(task.targets), _SEARCHES))
        kernels = [_padded_kernel(view, searched) for view in task.views]
        weights, noise = tune_sum(kernels, [view.noise for view in task.views], task.targets[:searched])

        K = np.zeros((size, size))
        for view, weight in zip(task.views, weights, strict=True):
            K += weight * _padded_kernel(view, size)

        def fit(targets: TargetRows) -> list[ViewFit]:
            gp = ExactGP(K, noise, targets[:size])
            return [_term(gp, view, weight) for view, weight in zip(task.views, weights, strict=True)]

        return fit_known_outputs(fit, task.targets)


def _padded_kernel(view: TunedView, size: int) -> np.ndarray:
    """The view's kernel between the task's first `size` rows, and 0 for those that lack the view."""
    rows = view.rows[view.rows < size]
    K = view.Kuu[: len(rows), : len(rows)]
    if len(rows) == size:
        return K
    padded = np.zeros((size, size))
    padded[np.ix_(rows, rows)] = K
    return padded


def _term(gp: ExactGP, view: TunedView, weight: float) -> ViewFit:
    """One view's term of the GP's mean, whose kernel has this weight in the sum."""
    size = len(gp.targets)
    fitted = view.rows[view.rows < size]
    alpha = np.zeros((view.num_inducing, gp.alpha.shape[1]))  # [M, Q]
    alpha[: len(fitted)] = weight * gp.alpha[fitted]
    left_out = weight * gp.term_left_out(_padded_kernel(view, size))[fitted]

    # The further rows are new to the GP, unless it has seen others of their group.
    Kfu = view.Kfu()[len(fitted) :, : len(fitted)]
    further = Kfu @ alpha[: len(fitted)]
    groups = view.targets.groups[len(fitted) :]
    for group in np.intersect1d(groups, gp.targets.groups):
        members = groups == group
        further[members] = weight * Kfu[members] @ gp.alpha_without(group)[fitted]
    return ViewFit.of(view, np.r_[left_out, further], alpha=alpha)
