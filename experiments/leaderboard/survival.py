"""The baselines for censored times, from scikit-survival, and the scores of any method's answer."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sksurv.ensemble import RandomSurvivalForest
from sksurv.linear_model import CoxnetSurvivalAnalysis
from sksurv.linear_model.coxph import BreslowEstimator
from sksurv.metrics import concordance_index_censored

import mvdgp_tf
from experiments.leaderboard.features import dense, scaled, unscaled
from experiments.leaderboard.sets import Data, Views
from mvdgp_tf.metrics.survival import integrated_brier_score, kaplan_meier

_TREES = 300


class Curves(NamedTuple):
    """Risks [N], and the chances [N, T] of no event until each of `scored_times`."""

    risk: np.ndarray
    survival: np.ndarray


def scored_times(train: Data) -> np.ndarray:
    """Evenly spaced over the middle 90% of the training rows' events."""
    first, last = np.quantile(train.y["time"][train.y["event"]], [0.05, 0.95])
    return np.linspace(first, last, 50)


def scores(train: Data, test: Data, answer: Curves) -> dict[str, float]:
    return {
        "concordance": concordance_index_censored(test.y["event"], test.y["time"], answer.risk)[0],
        "brier": integrated_brier_score(_matrix(test.y), answer.survival, scored_times(train)),
    }


def defaults(train: Data, new: Views, **options: object) -> Curves:
    model = mvdgp_tf.MvDGPSurvival(**options).fit(train.views, train.y, groups=train.groups)
    return Curves(model.predict(new), model.predict_survival(new, scored_times(train)))


def no_inputs(train: Data, new: Views) -> Curves:
    rows = len(next(iter(new.values())))
    return Curves(np.zeros(rows), np.tile(kaplan_meier(_matrix(train.y), scored_times(train)), (rows, 1)))


def cox(train: Data, new: Views) -> Curves:
    """The scaling, the mix of L1 and L2 and the penalty are those of the best cross-validated partial likelihood."""
    _, weights, x, others = max(_cox_trials(train, new), key=lambda trial: trial[0])
    breslow = BreslowEstimator().fit(x @ weights, train.y["event"], train.y["time"])
    return Curves(others @ weights, _at_times(breslow.get_survival_function(others @ weights), train))


def _cox_trials(train: Data, new: Views) -> Iterator[tuple[float, np.ndarray, np.ndarray, np.ndarray]]:
    y = train.y
    for pair in scaled(train.views, new):
        x, others = ((dense(part) - pair[0].mean(0)) * np.sqrt(part.shape[1]) for part in pair)
        for l1_ratio, reach in ((0.001, 1e-5), (0.1, 0.02), (1.0, 0.05)):
            options = {"l1_ratio": l1_ratio, "tol": 1e-5}
            reach = reach if x.shape[1] > 20 else reach / 50
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of a penalty that leaves no column
                whole = CoxnetSurvivalAnalysis(n_alphas=25, alpha_min_ratio=reach, **options).fit(x, y)
                fits = [
                    (CoxnetSurvivalAnalysis(alphas=whole.alphas_, **options).fit(x[rows], y[rows]).coef_, rows)
                    for rows, _ in train.folds(5)
                ]
            count = min(path.shape[1] for path, _ in fits)
            # Verweij and van Houwelingen's: what the held-out rows add to the partial likelihood.
            gains = sum(
                _partial_likelihoods(x @ path[:, :count], y) - _partial_likelihoods(x[rows] @ path[:, :count], y[rows])
                for path, rows in fits
            )
            yield np.max(gains), whole.coef_[:, np.argmax(gains)], x, others


def _partial_likelihoods(risks: np.ndarray, y: np.ndarray) -> np.ndarray:
    at_risk = y["time"] >= y["time"][y["event"], None]
    return np.sum(risks[y["event"]] - np.log(at_risk @ np.exp(risks)), 0)


def forest(train: Data, new: Views) -> Curves:
    """With the leaf size of the best out-of-bag concordance."""
    x, others = map(dense, unscaled(train.views, new))
    options = {"n_estimators": _TREES, "random_state": 0}
    quick = {"oob_score": True, "low_memory": True}
    fits = (RandomSurvivalForest(min_samples_leaf=size, **options, **quick).fit(x, train.y) for size in (3, 10, 30))
    size = max(fits, key=lambda fit: fit.oob_score_).min_samples_leaf
    model = RandomSurvivalForest(min_samples_leaf=size, **options).fit(x, train.y)
    return Curves(model.predict(others), _at_times(model.predict_survival_function(others), train))


def _at_times(functions: Any, train: Data) -> np.ndarray:
    return np.array([function(scored_times(train)) for function in functions])


def _matrix(y: np.ndarray) -> np.ndarray:
    return np.c_[y["time"], y["event"]]
