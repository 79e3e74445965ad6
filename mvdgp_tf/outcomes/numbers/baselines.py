"""The baselines for numbers: their mean, ridge regression and a random forest."""

import numpy as np
from scipy import stats
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score

from mvdgp_tf.outcomes.base import TINY, Outputs
from mvdgp_tf.outcomes.baselines import CHANCE, FOREST, Baseline

_PENALTIES = np.logspace(4, -7, 16)
_WIDE = 300  # columns, of which a third for each split would be slow
_SCORING = "neg_mean_squared_error"


def regress(baseline: Baseline, y: np.ndarray, y_new: np.ndarray) -> Outputs:
    """Fit a baseline to each target's known rows, and predict a normal distribution for its new rows.

    :param baseline: the method and its rows.
    :param y: the training targets, [N, T].
    :param y_new: those of the new rows.
    :return: the new rows' "mean", "variance" and "log_density".
    """
    mean = np.empty(y_new.shape)
    variance = np.empty(y_new.shape)
    for place, target in enumerate(y.T):
        is_known = ~np.isnan(target)
        mean[:, place], variance[:, place] = _one_target(baseline.on(is_known), target[is_known])
    log_density = np.nansum(stats.norm.logpdf(y_new, mean, variance**0.5), 1)
    return {"mean": mean, "variance": variance, "log_density": log_density}


def _one_target(baseline: Baseline, y: np.ndarray) -> tuple[np.ndarray, float]:
    """The new rows' means, and one variance: the squared error out of sample."""
    x = baseline.x
    if baseline.name == CHANCE:
        model = DummyRegressor().fit(x, y)
        error = -cross_val_score(model, x, y, cv=baseline.inner_folds, scoring=_SCORING).mean()
    elif baseline.name == FOREST:
        options = {"max_features": 1 / 3 if x.shape[1] < _WIDE else "sqrt", "min_samples_leaf": 2}
        model = RandomForestRegressor(baseline.trees, oob_score=True, random_state=0, **options).fit(x, y)
        error = np.mean((model.oob_prediction_ - y) ** 2)
    else:
        model = baseline.tuned(Ridge(), "alpha", _PENALTIES, y, _SCORING)
        error = -model.best_score_
    return model.predict(baseline.new), max(error, TINY)
