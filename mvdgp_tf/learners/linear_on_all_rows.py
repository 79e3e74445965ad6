"""Ridge regression on every row, for each wide view of data that is larger than the GP learners' sample.

A text of many rare words gains most from further rows, and the DNN sees only its leading components.
Source: Hoerl and Kennard (1970), solved by conjugate gradients, with the penalty that the view's own GP implies.
n counts the rows that have a view, D its scaled columns and Q the outputs.
"""

import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge

from mvdgp_tf.data.views import missing_rows
from mvdgp_tf.learners.base import Learner, ViewFit
from mvdgp_tf.learners.dnn.features import MOST_COLUMNS
from mvdgp_tf.learners.task import NO_FOLD, LearningTask

_MOST_ITERATIONS = 100
_TOLERANCE = 1e-3


class LinearOnAllRows(Learner, name="linear_on_all_rows"):
    """An unknown target counts as an average one."""

    views_are_independent = True
    expected_weight = 0.6

    def fit(self, task: LearningTask) -> list[ViewFit] | None:
        is_wide = [view.x.shape[1] > MOST_COLUMNS for view in task.views]
        if task.all_rows.num_rows == len(task.targets) or not any(is_wide):
            return None
        return [
            _view_term(task, place) if is_wide[place] else ViewFit.of(view, np.zeros_like(view.targets.y))
            for place, view in enumerate(task.views)
        ]


def _view_term(task: LearningTask, place: int) -> ViewFit:
    view = task.views[place]
    rows = task.all_rows
    features = view.features()
    penalty = view.noise + features.unexplained.mean()
    x, _ = task.all_rows_scaled(place)
    x = x @ sparse.diags(features.linear_std.astype(x.dtype))  # its weights are then standard normal
    y = np.nan_to_num(task.working.encode(rows.y))
    weights = rows.weights / rows.weights.mean() * ~missing_rows(rows.views[place])

    def coefficients(is_used: np.ndarray) -> np.ndarray:
        if not weights[is_used].any():
            return np.zeros((x.shape[1], y.shape[1]))
        ridge = Ridge(penalty, solver="sparse_cg", max_iter=_MOST_ITERATIONS, tol=_TOLERANCE)
        ridge.fit(x, y, sample_weight=weights * is_used)
        return features.linear_std[:, None] * ridge.coef_.reshape(y.shape[1], -1).T  # [D, Q]

    folds = task.folds_of_all_rows()
    fold_in_view = folds[task.places[view.rows]]  # [n]
    outputs = np.zeros_like(view.targets.y)
    for fold in np.setdiff1d(folds, NO_FOLD):
        outputs[fold_in_view == fold] = view.x[fold_in_view == fold] @ coefficients(folds != fold)
    return ViewFit.of(view, outputs, A=coefficients(np.ones(rows.num_rows, bool)))
