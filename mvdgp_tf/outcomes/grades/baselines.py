"""The linear baseline for grades: ordinal logistic regression (McCullagh, 1980). N counts rows and C grades."""

import numpy as np
from scipy import optimize
from scipy.special import expit, logit
from sklearn.base import BaseEstimator

from mvdgp_tf.data.views import Matrix
from mvdgp_tf.outcomes.base import TINY
from mvdgp_tf.outcomes.baselines import Baseline
from mvdgp_tf.outcomes.classes.probabilities import over_all_classes

_PENALTIES = np.logspace(3, -4, 11)
_LEAST_STEP = 1e-3  # between two cut points, as a share of what it is without inputs


def ordinal_regression(baseline: Baseline, y: np.ndarray, count: int) -> np.ndarray:
    """Tune the penalty, fit, and predict the new rows.

    :param baseline: has the rows.
    :param y: the training rows' codes, [N].
    :param count: of all the grades, which these rows need not have.
    :return: probabilities, [new rows, count].
    """
    return baseline.tuned(OrdinalLogistic(count), "penalty", _PENALTIES, y).predict_proba(baseline.new)


class OrdinalLogistic(BaseEstimator):
    """P(y <= c) = sigmoid(cut_c - x w), with a ridge penalty, which scikit-learn lacks.

    :param count: C.
    :param penalty: on half the squared length of w.
    """

    def __init__(self, count: int, penalty: float = 1.0) -> None:
        self.count = count
        self.penalty = penalty

    def fit(self, x: Matrix, y: np.ndarray) -> "OrdinalLogistic":
        """Find the most probable weights and cut points.

        :param x: [N, D].
        :param y: codes, [N].
        :return: the estimator itself.
        """
        self.seen_, codes, sizes = np.unique(y, return_inverse=True, return_counts=True)
        D = x.shape[1]

        def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            w = values[:D]
            f = x @ w
            edges = np.r_[-np.inf, values[D:].cumsum(), np.inf]
            upper = expit(edges[codes + 1] - f)
            lower = expit(edges[codes] - f)
            chances = upper - lower + TINY
            by_upper = -upper * (1 - upper) / chances
            by_lower = lower * (1 - lower) / chances
            by_cut = np.bincount(codes, by_upper)[:-1] + np.bincount(codes, by_lower)[1:]
            gradient = np.r_[self.penalty * w - x.T @ (by_upper + by_lower), by_cut[::-1].cumsum()[::-1]]
            return 0.5 * self.penalty * w @ w - np.log(chances).sum(), gradient

        # The variables are w, the first cut point, and the steps to the others, which must be positive.
        steps = np.diff(logit(sizes.cumsum()[:-1] / len(y)), prepend=0.0)
        lowest = np.r_[np.full(D + 1, -np.inf), _LEAST_STEP * steps[1:]][: D + len(steps)]
        start = np.r_[np.zeros(D), steps]
        best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=optimize.Bounds(lowest)).x
        self.coef_ = best[:D]
        self.cuts_ = best[D:].cumsum()
        self.rows_ = len(y)
        return self

    def predict_proba(self, x: Matrix) -> np.ndarray:
        """Predict probabilities.

        :param x: [N, D].
        :return: [N, C].
        """
        at_most = expit(self.cuts_ - (x @ self.coef_)[:, None])
        return over_all_classes(np.diff(at_most, prepend=0.0, append=1.0), self.seen_, self.count, self.rows_)

    def score(self, x: Matrix, y: np.ndarray) -> float:
        """Score some rows.

        :param x: [N, D].
        :param y: codes, [N].
        :return: their mean log likelihood.
        """
        return float(np.log(self.predict_proba(x)[np.arange(len(y)), y]).mean())
