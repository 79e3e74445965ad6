"""The leaderboard's rows, and how one of them is scored on a fold."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.metrics import r2_score

import mvdgp_tf
from experiments.leaderboard import logistic, regressors, svm, trees
from experiments.leaderboard.sets import Data, Views
from experiments.leaderboard.tuning import frequencies
from mvdgp_tf.analysis.metrics import classification_scores, coverage


class Normal(NamedTuple):
    """A regression's predictions with their standard deviations, both [N, outputs]."""

    mean: np.ndarray
    std: np.ndarray


Method = Callable[[Data, Views], np.ndarray | Normal]
"""Fits to the training rows, and gives the new rows' probabilities [N, C] or predictions [N, outputs]."""

OURS, REFERENCE = "MvDGP", "no inputs"


def defaults(train: Data, new: Views) -> np.ndarray | Normal:
    groups = {} if train.groups is None else {"groups": train.groups}
    if not train.is_regression:
        return mvdgp_tf.MvDGPClassifier().fit(train.views, train.y, **groups).predict_proba(new)
    model = mvdgp_tf.MvDGPRegressor().fit(train.views, train.y[:, 0] if train.y.shape[1] == 1 else train.y, **groups)
    return Normal(*(part.reshape(len(part), -1) for part in model.predict(new, return_std=True)))


def no_inputs(train: Data, new: Views) -> np.ndarray | Normal:
    """The class frequencies, or the targets' mean and spread."""
    rows = len(next(iter(new.values()))), 1
    if train.is_regression:
        return Normal(np.tile(train.y.mean(0), rows), np.tile(train.y.std(0, ddof=1), rows))
    return np.tile(frequencies(train.y), rows)


CLASSIFIERS: dict[str, Method] = {
    OURS: defaults,
    REFERENCE: no_inputs,
    "L2 logistic": logistic.logistic,
    "late fusion": logistic.late_fusion,
    "RBF SVM": svm.svm,
    "L1 logistic": partial(logistic.logistic, l1=True),
    "random forest": trees.forest,
    "boosting": trees.boosting,
}
REGRESSORS: dict[str, Method] = {
    OURS: defaults,
    REFERENCE: no_inputs,
    "ridge": partial(regressors.tuned, regressors.ridge),
    "late fusion": regressors.late_fusion,
    "PLS": partial(regressors.tuned, regressors.pls),
    "kernel ridge": partial(regressors.tuned, regressors.kernel_ridge),
    "lasso": partial(regressors.tuned, regressors.lasso),
    "random forest": trees.forest,
    "boosting": trees.boosting,
}
METHODS = list(CLASSIFIERS | REGRESSORS)


def methods_for(data: Data) -> dict[str, Method]:
    return REGRESSORS if data.is_regression else CLASSIFIERS


def import_tensorflow() -> None:
    """So that the first fit's time does not include it."""
    _ = mvdgp_tf.MvDGPClassifier


def score(method: str, train: Data, test: Data) -> dict[str, float]:
    """Accuracy in % with log loss and calibration error, or the outputs' mean R². Times cover tuning and predicting."""
    if method == OURS:
        import_tensorflow()
    cpu, wall = time.process_time(), time.perf_counter()
    answer = methods_for(train)[method](train, test.views)
    times = {"cpu seconds": time.process_time() - cpu, "seconds": time.perf_counter() - wall}
    if isinstance(answer, Normal):
        return {"r2": r2_score(test.y, answer.mean), "coverage": coverage(test.y, *answer), **times}
    if train.is_regression:
        return {"r2": r2_score(test.y, answer), **times}
    return class_scores(test.y, answer) | times


def class_scores(y: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    scores = classification_scores(y, probabilities)
    scores["accuracy"] *= 100
    return {name.replace("_", " "): value for name, value in scores.items()}
