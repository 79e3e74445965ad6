"""The baselines for classes: their frequencies, logistic regression and a random forest."""

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from mvdgp_tf.data.views import Matrix
from mvdgp_tf.outcomes.baselines import CHANCE, FOREST, Baseline
from mvdgp_tf.outcomes.classes.probabilities import over_all_classes

_INVERSE_PENALTIES = np.logspace(-3, 4, 11)


def classify(baseline: Baseline, y: np.ndarray, count: int) -> np.ndarray:
    """Fit a baseline, and predict its new rows.

    :param baseline: with any `class_weight` by code.
    :param y: the training rows' codes, [N].
    :param count: of all the classes, which these rows need not have.
    :return: probabilities, [new rows, count].
    """

    def probabilities(model: BaseEstimator, x: Matrix) -> np.ndarray:
        return over_all_classes(model.predict_proba(x), model.classes_, count, len(y))

    def log_likelihood(model: BaseEstimator, x: Matrix, codes: np.ndarray) -> float:
        return np.log(probabilities(model, x)[np.arange(len(codes)), codes]).mean()

    if baseline.name == CHANCE or np.ptp(y) == 0:
        model = DummyClassifier().fit(baseline.x, y)
    elif baseline.name == FOREST:
        model = RandomForestClassifier(baseline.trees, class_weight=baseline.class_weight, random_state=0)
        model.fit(baseline.x, y)
    else:
        logistic = LogisticRegression(class_weight=baseline.class_weight, max_iter=200)
        model = baseline.tuned(logistic, "C", _INVERSE_PENALTIES, y, log_likelihood)
    return probabilities(model, baseline.new)
