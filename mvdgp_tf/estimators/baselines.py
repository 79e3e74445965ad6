"""The simpler methods that `cross_validate` runs beside ours, all from scikit-learn, for every kind of outcome."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse, stats
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from mvdgp_tf.analysis.comparison import CHANCE, FOREST, LINEAR
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.views import Matrix
from mvdgp_tf.outcomes import Outcome, Outputs, Survival

NAMES = (CHANCE, LINEAR, FOREST)

_TREES, _INNER_FOLDS = 300, 5


def side_by_side(views: Sequence[Matrix], schemas: Sequence[ViewSchema], train: np.ndarray) -> Matrix:
    """One matrix, scaled on the rows `train` so that each view has a total variance of 1, with gaps at the mean."""
    parts = [_scaled(view, schema, train) for view, schema in zip(views, schemas, strict=True)]
    return sparse.hstack(parts, format="csr") if any(map(sparse.issparse, parts)) else np.hstack(parts)


def _scaled(view: Matrix, schema: ViewSchema, train: np.ndarray) -> Matrix:
    if sparse.issparse(view):  # counts and the like, whose columns keep their relative sizes
        x = sparse.csr_matrix(view, dtype=float, copy=True)
        x.data = np.nan_to_num(x.data)
    else:
        codes, numbers = view[:, list(schema.categories)], np.delete(view, list(schema.categories), 1)
        standard = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler())
        one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        pairs = (standard, numbers), (one_hot, codes)
        x = np.hstack([step.fit(part[train]).transform(part) for step, part in pairs if part.shape[1]])
    return x / (np.sqrt(StandardScaler(with_mean=False).fit(x[train]).var_.sum()) or 1.0)


def over_all_classes(probabilities: np.ndarray, seen: np.ndarray, count: int, rows: int) -> np.ndarray:
    """As if one more training row had an unknown class, so that no class is impossible. `seen` has the columns'."""
    padded = np.zeros((len(probabilities), count))
    padded[:, seen] = probabilities
    return (rows * padded + 1 / count) / (rows + 1)


@dataclass(frozen=True)
class Baseline:
    """One of `NAMES`, with training rows x [N, D], their groups [N], and the new rows to answer for."""

    name: str
    x: Matrix
    groups: np.ndarray
    new: Matrix
    class_weight: Any = None

    def outputs(self, outcome: Outcome, y: np.ndarray) -> Outputs:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the least penalties need not converge, and inner folds may lack a class
            if isinstance(outcome, Survival):
                return self._survival(y, outcome.times)
            if outcome.name == "classes":
                return {"probabilities": self._classify(y, len(outcome.names))}
            parts = [(self._on(known), column[known]) for column, known in zip(y.T, ~np.isnan(y.T), strict=True)]
            if outcome.name == "labels":
                return {"probabilities": np.stack([own._classify(y.astype(int), 2)[:, 1] for own, y in parts], 1)}
            mean, variance = np.stack([own._regress(y) for own, y in parts], 2)
            return {"mean": mean, "variance": variance}

    def _on(self, rows: np.ndarray) -> "Baseline":
        return replace(self, x=self.x[rows], groups=self.groups[rows])

    @property
    def _folds(self) -> list[tuple[np.ndarray, np.ndarray]]:
        count = min(_INNER_FOLDS if len(self.groups) < 500 else 3, len(np.unique(self.groups)))
        groups = self.groups if count > 1 else np.arange(len(self.groups))
        return list(GroupKFold(max(count, 2), shuffle=True, random_state=0).split(groups, groups=groups))

    def _tuned(self, model: Any, option: str, values: np.ndarray, y: np.ndarray, scoring: Any = None) -> Any:
        # An inner fold that can't be fitted, for want of a second class or an event, says nothing for any setting.
        return GridSearchCV(model, {option: values}, scoring=scoring, cv=self._folds, error_score=0.0).fit(self.x, y)

    def _classify(self, y: np.ndarray, count: int) -> np.ndarray:
        def padded(model: Any, x: Matrix) -> np.ndarray:
            return over_all_classes(model.predict_proba(x), model.classes_, count, len(y))

        def log_likelihood(model: Any, x: Matrix, y: np.ndarray) -> float:
            return np.log(padded(model, x)[np.arange(len(y)), y]).mean()

        if self.name == CHANCE or np.ptp(y) == 0:
            model = DummyClassifier().fit(self.x, y)
        elif self.name == FOREST:
            model = RandomForestClassifier(_TREES, class_weight=self.class_weight, random_state=0).fit(self.x, y)
        else:
            logistic = LogisticRegression(class_weight=self.class_weight, max_iter=200)
            model = self._tuned(logistic, "C", np.logspace(-3, 4, 11), y, log_likelihood)
        return padded(model, self.new)

    def _regress(self, y: np.ndarray) -> np.ndarray:
        """[2, N]: the means, and one variance: the error out of sample."""
        if self.name == CHANCE:
            model = DummyRegressor().fit(self.x, y)
            error = -cross_val_score(model, self.x, y, cv=self._folds, scoring="neg_mean_squared_error").mean()
        elif self.name == FOREST:
            options = {"max_features": 1 / 3 if self.x.shape[1] < 300 else "sqrt", "min_samples_leaf": 2}
            model = RandomForestRegressor(_TREES, oob_score=True, random_state=0, **options).fit(self.x, y)
            error = np.mean((model.oob_prediction_ - y) ** 2)
        else:
            model = self._tuned(Ridge(), "alpha", np.logspace(-7, 4, 16), y, "neg_mean_squared_error")
            error = -model.best_score_
        return np.array(np.broadcast_arrays(model.predict(self.new), max(error, 1e-300)))

    def _survival(self, y: np.ndarray, times: np.ndarray) -> Outputs:
        if self.name == CHANCE:
            model = ProportionalHazards(DummyRegressor(strategy="constant", constant=1.0)).fit(self.x, y)
        elif self.name == FOREST:
            options = {"criterion": "poisson", "max_features": "sqrt", "min_samples_leaf": 10, "oob_score": True}
            model = ProportionalHazards(RandomForestRegressor(_TREES, random_state=0, **options)).fit(self.x, y)
        else:
            cox = ProportionalHazards(PoissonRegressor(max_iter=200), rounds=4)
            model = self._tuned(cox, "regressor__alpha", np.logspace(1, -4, 11), y).best_estimator_
        risk = model.predict(self.new)
        return {"risk": risk - model.level_, "survival": np.exp(-np.outer(np.exp(risk), model.hazard(times)))}


class ProportionalHazards(BaseEstimator):
    """Times and events [N, 2] by a regressor of rates, in turns with Breslow's estimate of the baseline hazard.

    With Poisson regression this converges to Cox's model. With a forest it is a relative risk forest.
    """

    def __init__(self, regressor: Any, rounds: int = 1) -> None:
        self.regressor, self.rounds = regressor, rounds

    def fit(self, x: Matrix, y: np.ndarray) -> "ProportionalHazards":
        self._breslow(y, np.ones(len(y)))
        for _ in range(self.rounds):
            exposure = self.hazard(y[:, 0]) + 1e-12
            self.regressor_ = clone(self.regressor).fit(x, y[:, 1] / exposure, sample_weight=exposure)
            rates = getattr(self.regressor_, "oob_prediction_", None)
            self._breslow(y, np.exp(self.predict(x)) if rates is None else rates + 1e-12)
        self.level_ = self.predict(x).mean()
        return self

    def _breslow(self, y: np.ndarray, rates: np.ndarray) -> None:
        self.times_, places = np.unique(y[:, 0], return_inverse=True)
        self.steps_ = np.bincount(places, y[:, 1]) / np.bincount(places, rates)[::-1].cumsum()[::-1]

    def hazard(self, times: np.ndarray) -> np.ndarray:
        return np.r_[0.0, self.steps_.cumsum()][np.searchsorted(self.times_, times, side="right")]

    def predict(self, x: Matrix) -> np.ndarray:
        return np.log(self.regressor_.predict(x) + 1e-12)

    def score(self, x: Matrix, y: np.ndarray) -> float:
        """The Poisson log likelihood of the events, given each row's share of the baseline hazard."""
        risk = self.predict(x)
        return float(np.mean(y[:, 1] * risk - np.exp(risk) * self.hazard(y[:, 0])))


def with_log_density(outputs: Outputs, y: np.ndarray) -> Outputs:
    """A regression's outputs, with the known targets' density under its normal distribution."""
    if "mean" not in outputs:
        return outputs
    return {**outputs, "log_density": np.nansum(stats.norm.logpdf(y, outputs["mean"], outputs["variance"] ** 0.5), 1)}
