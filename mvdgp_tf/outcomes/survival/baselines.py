"""The baselines for survival: one curve for all rows, Cox's model and a relative risk forest, for each cause."""

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import PoissonRegressor

from mvdgp_tf.data.views import Matrix
from mvdgp_tf.metrics.survival import of_cause
from mvdgp_tf.outcomes.base import TINY
from mvdgp_tf.outcomes.baselines import CHANCE, FOREST, Baseline

_PENALTIES = np.logspace(1, -4, 11)
_LEAST_RATE = 1e-12  # a row that ends before the first event has no exposure, and a leaf may have no event


def predict_risks(baseline: Baseline, y: np.ndarray, causes: int, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit a baseline to each cause's hazard, and predict its new rows.

    :param baseline: the method and its rows.
    :param y: the training rows' times and events, [N, 2].
    :param causes: C.
    :param times: at which to give the curves, [K].
    :return: the new rows' risks, [rows, C]; and their chances of each cause by each time, [rows, C, K].
    """
    models = [_fitted(baseline, of_cause(y, cause)) for cause in range(1, causes + 1)]
    risks = np.column_stack([model.predict(baseline.new) for model in models])
    grid, places = np.unique(times, return_inverse=True)
    steps = np.exp(risks)[..., None] * np.diff([model.hazard(grid) for model in models], prepend=0.0)
    total = steps.sum(1, keepdims=True)
    leaving = -np.diff(np.exp(-total.cumsum(2)), prepend=1.0)
    incidence = np.cumsum(leaving * steps / (total + TINY), 2)
    return risks - [model.level_ for model in models], incidence[..., places]


def _fitted(baseline: Baseline, y: np.ndarray) -> "ProportionalHazards":
    if baseline.name == CHANCE or not y[:, 1].any():
        return ProportionalHazards(DummyRegressor(strategy="constant", constant=1.0)).fit(baseline.x, y)
    if baseline.name == FOREST:
        options = {"criterion": "poisson", "max_features": "sqrt", "min_samples_leaf": 10, "oob_score": True}
        return ProportionalHazards(RandomForestRegressor(baseline.trees, random_state=0, **options)).fit(baseline.x, y)
    cox = ProportionalHazards(PoissonRegressor(max_iter=200), rounds=4)
    return baseline.tuned(cox, "regressor__alpha", _PENALTIES, y).best_estimator_


class ProportionalHazards(BaseEstimator):
    """Times and events [N, 2] by a regressor of rates, in turns with Breslow's estimate of the baseline hazard.

    With Poisson regression this converges to Cox's model. With a forest it is a relative risk forest. lifelines has no
    forest, and its Cox model takes no sparse matrix and is some forty times slower on 300 columns.

    :param regressor: of scikit-learn, which takes weights.
    :param rounds: how many turns each gets.
    """

    def __init__(self, regressor: BaseEstimator, rounds: int = 1) -> None:
        self.regressor = regressor
        self.rounds = rounds

    def fit(self, x: Matrix, y: np.ndarray) -> "ProportionalHazards":
        """Fit the rates and the baseline hazard.

        :param x: [N, D].
        :param y: [N, 2].
        :return: the estimator itself.
        """
        self._breslow(y, np.ones(len(y)))
        for _ in range(self.rounds):
            exposure = self.hazard(y[:, 0]) + _LEAST_RATE
            self.regressor_ = clone(self.regressor).fit(x, y[:, 1] / exposure, sample_weight=exposure)
            rates = getattr(self.regressor_, "oob_prediction_", None)
            self._breslow(y, np.exp(self.predict(x)) if rates is None else rates + _LEAST_RATE)
        self.level_ = self.predict(x).mean()
        return self

    def _breslow(self, y: np.ndarray, rates: np.ndarray) -> None:
        self.times_, places = np.unique(y[:, 0], return_inverse=True)
        self.steps_ = np.bincount(places, y[:, 1]) / np.bincount(places, rates)[::-1].cumsum()[::-1]

    def hazard(self, times: np.ndarray) -> np.ndarray:
        """Read the baseline hazard.

        :param times: [K].
        :return: the cumulative hazard until each.
        """
        return np.r_[0.0, self.steps_.cumsum()][np.searchsorted(self.times_, times, side="right")]

    def predict(self, x: Matrix) -> np.ndarray:
        """Predict risks.

        :param x: [N, D].
        :return: the log of each row's hazard ratio, [N].
        """
        return np.log(self.regressor_.predict(x) + _LEAST_RATE)

    def score(self, x: Matrix, y: np.ndarray) -> float:
        """Score some rows.

        :param x: [N, D].
        :param y: [N, 2].
        :return: the Poisson log likelihood of the events, given each row's share of the baseline hazard.
        """
        risk = self.predict(x)
        return float(np.mean(y[:, 1] * risk - np.exp(risk) * self.hazard(y[:, 0])))
