"""The baselines for counts: their mean, negative binomial regression, and a forest that is grown on Poisson's loss."""

import numpy as np
from scipy import optimize, stats
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import PoissonRegressor
from sklearn.model_selection import cross_val_predict

from mvdgp_tf.data.views import Matrix
from mvdgp_tf.outcomes.baselines import CHANCE, FOREST, Baseline
from mvdgp_tf.outcomes.counts.distribution import LEAST_DISPERSION, nbinom_arguments
from mvdgp_tf.outcomes.outputs import Outputs

_PENALTIES = np.logspace(1, -5, 9)
_ROUNDS = 3
_MOST_DISPERSION = 1e3
_LEAST_COUNT = 1e-8  # keeps the intercept finite in a fold that has only zeros
_WIDE = 300  # columns, of which a third for each split would be slow


def predict_counts(baseline: Baseline, y: np.ndarray, y_new: np.ndarray) -> Outputs:
    """Fit a baseline to each target's known rows, and predict a negative binomial distribution for its new rows.

    :param baseline: the method and its rows.
    :param y: the training targets, [N, T].
    :param y_new: those of the new rows.
    :return: the new rows' "mean", "variance" and "log_density".
    """
    mean = np.empty(y_new.shape)
    dispersion = np.empty(y.shape[1])
    for place, target in enumerate(y.T):
        is_known = ~np.isnan(target)
        mean[:, place], dispersion[place] = _one_target(baseline.on(is_known), target[is_known])
    return {
        "mean": mean,
        "variance": mean + dispersion * mean**2,
        "log_density": np.nansum(_log_density(y_new, mean, dispersion), 1),
    }


def _one_target(baseline: Baseline, y: np.ndarray) -> tuple[np.ndarray, float]:
    """The new rows' means, and the dispersion around the training rows' means out of sample."""
    x = baseline.x
    if baseline.name == CHANCE or not y.any():
        model = DummyRegressor().fit(x, y)
        out_of_sample = model.predict(x)
    elif baseline.name == FOREST:
        options = {"max_features": 1 / 3 if x.shape[1] < _WIDE else "sqrt", "min_samples_leaf": 5, "oob_score": True}
        model = RandomForestRegressor(baseline.trees, criterion="poisson", random_state=0, **options).fit(x, y)
        out_of_sample = model.oob_prediction_
    else:
        model = baseline.tuned(NegativeBinomialRegression(), "penalty", _PENALTIES, y).best_estimator_
        out_of_sample = cross_val_predict(clone(model), x, y, cv=baseline.inner_folds)
    return model.predict(baseline.new), _fitted_dispersion(y, out_of_sample)


class NegativeBinomialRegression(BaseEstimator):
    """The generalised linear model with a log link, by Poisson regressions that weigh each row by its dispersion.

    :param penalty: on half the squared length of the weights, beside a mean log likelihood.
    """

    def __init__(self, penalty: float = 1.0) -> None:
        self.penalty = penalty

    def fit(self, x: Matrix, y: np.ndarray) -> "NegativeBinomialRegression":
        """Fit the means and the dispersion, in turns.

        :param x: [N, D].
        :param y: counts, [N].
        :return: the estimator itself.
        """
        self.regressor_ = PoissonRegressor(max_iter=200, warm_start=True)
        weights = np.ones(len(y))
        for _ in range(_ROUNDS):
            # scikit-learn divides the loss by the sum of the weights.
            self.regressor_.set_params(alpha=self.penalty / weights.mean()).fit(x, y + _LEAST_COUNT, weights)
            mean = self.predict(x)
            self.dispersion_ = _fitted_dispersion(y, mean)
            weights = 1 / (1 + self.dispersion_ * mean)
        return self

    def predict(self, x: Matrix) -> np.ndarray:
        """Predict means.

        :param x: [N, D].
        :return: [N].
        """
        return self.regressor_.predict(x)

    def score(self, x: Matrix, y: np.ndarray) -> float:
        """Score some rows.

        :param x: [N, D].
        :param y: counts, [N].
        :return: their mean log likelihood.
        """
        return float(_log_density(y, self.predict(x), self.dispersion_).mean())


def _log_density(y: np.ndarray, mean: np.ndarray, dispersion: float | np.ndarray) -> np.ndarray:
    return stats.nbinom.logpmf(y, *nbinom_arguments(mean, mean + dispersion * mean**2))


def _fitted_dispersion(y: np.ndarray, mean: np.ndarray) -> float:
    """By maximum likelihood."""
    bounds = np.log([LEAST_DISPERSION, _MOST_DISPERSION])
    search = optimize.minimize_scalar(
        lambda log: -_log_density(y, mean, np.exp(log)).sum(), bounds=bounds, options={"xatol": 0.01}
    )
    return float(np.exp(search.x))
