"""The leaderboard's rows, and how one of them is scored on a fold."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import hamming_loss, log_loss, r2_score

import mvdgp_tf
from experiments.leaderboard import logistic, regressors, survival, svm, trees
from experiments.leaderboard.sets import Data, Views
from experiments.leaderboard.tuning import CALIBRATION_FOLDS, frequencies
from mvdgp_tf.analysis.conformal import limits
from mvdgp_tf.analysis.metrics import classification_scores, coverage


class Normal(NamedTuple):
    """A regression's predictions with their standard deviations, both [N, outputs]."""

    mean: np.ndarray
    std: np.ndarray


class Covering(NamedTuple):
    """An answer with its conformal sets [N, C], or the lower and upper ends [2, N, outputs] of its intervals."""

    answer: np.ndarray | Normal
    region: np.ndarray


Method = Callable[[Data, Views], Any]
"""Fits to the training rows, and gives the new rows' probabilities [N, C], predictions [N, outputs] or curves."""

OURS, REFERENCE = "MvDGP", "no inputs"
COVERAGE = 0.9


def defaults(train: Data, new: Views) -> Covering:
    if not train.is_regression:
        model = mvdgp_tf.MvDGPClassifier().fit(train.views, train.y, groups=train.groups)
        return Covering(model.predict_proba(new), model.predict_set(new, COVERAGE))
    model = mvdgp_tf.MvDGPRegressor().fit(train.views, train.y, groups=train.groups)
    return Covering(Normal(*model.predict(new, return_std=True)), np.array(model.predict_interval(new, COVERAGE)))


def conformal_logistic(train: Data, new: Views) -> Covering:
    crossed, answer = logistic.crossed_and_new(train, new)
    return Covering(answer, -answer <= limits(-crossed[np.arange(len(crossed)), train.y, None], COVERAGE))


def conformal_ridge(train: Data, new: Views) -> Covering:
    crossed, answer = regressors.crossed_and_new(regressors.ridge, train, new, train.folds(CALIBRATION_FOLDS))
    reach = limits(np.abs(crossed - train.y), COVERAGE)
    return Covering(answer, np.array([answer - reach, answer + reach]))


def by_label(method: Method, train: Data, new: Views) -> np.ndarray:
    """A classifier of its own for each label."""
    return np.stack([method(Data(train.views, y, train.groups), new)[:, 1] for y in train.y.T], 1)


def no_inputs(train: Data, new: Views) -> np.ndarray | Normal:
    """The class frequencies, or the targets' mean and spread."""
    rows = len(next(iter(new.values()))), 1
    if train.is_regression:
        return Normal(np.tile(train.y.mean(0), rows), np.tile(train.y.std(0, ddof=1), rows))
    return np.tile(frequencies(train.y), rows)


CLASSIFIERS: dict[str, Method] = {
    OURS: defaults,
    REFERENCE: no_inputs,
    "L2 logistic": conformal_logistic,
    "late fusion": logistic.late_fusion,
    "RBF SVM": svm.svm,
    "L1 logistic": partial(logistic.logistic, l1=True),
    "random forest": trees.forest,
    "boosting": trees.boosting,
}
REGRESSORS: dict[str, Method] = {
    OURS: defaults,
    REFERENCE: no_inputs,
    "ridge": conformal_ridge,
    "late fusion": regressors.late_fusion,
    "PLS": partial(regressors.tuned, regressors.pls),
    "kernel ridge": partial(regressors.tuned, regressors.kernel_ridge),
    "lasso": partial(regressors.tuned, regressors.lasso),
    "random forest": trees.forest,
    "boosting": trees.boosting,
}
BY_TASK: dict[str, dict[str, Method]] = {
    "classification": CLASSIFIERS,
    "regression": REGRESSORS,
    "labels": {
        OURS: defaults,
        REFERENCE: partial(by_label, no_inputs),
        "L2 logistic": partial(by_label, logistic.logistic),
        "L1 logistic": partial(by_label, CLASSIFIERS["L1 logistic"]),
    },
    "survival": {
        OURS: survival.defaults,
        REFERENCE: survival.no_inputs,
        "penalised Cox": survival.cox,
        "random forest": survival.forest,
    },
}
METHODS = list({name: None for methods in BY_TASK.values() for name in methods})


def methods_for(data: Data) -> dict[str, Method]:
    return BY_TASK[data.task]


def import_tensorflow() -> None:
    """So that the first fit's time does not include it."""
    _ = mvdgp_tf.MvDGPClassifier


def score(method: str, train: Data, test: Data) -> dict[str, float]:
    """The task's scores, with accuracy in %. Times cover tuning and predicting."""
    if method == OURS:
        import_tensorflow()
    cpu, wall = time.process_time(), time.perf_counter()
    answer = methods_for(train)[method](train, test.views)
    times = {"cpu seconds": time.process_time() - cpu, "seconds": time.perf_counter() - wall}
    return _scores(train, test, answer) | times


def _scores(train: Data, test: Data, answer: Any) -> dict[str, float]:
    if isinstance(answer, Covering):
        return _scores(train, test, answer.answer) | _region_scores(train, test.y, answer.region)
    if train.task == "survival":
        return survival.scores(train, test, answer)
    if train.task == "labels":
        losses = log_loss(test.y.ravel(), answer.ravel()), hamming_loss(test.y, answer > 0.5)
        return dict(zip(("label log loss", "hamming loss"), losses, strict=True))
    if isinstance(answer, Normal):
        return {"r2": r2_score(test.y, answer.mean), "coverage": coverage(test.y, *answer)}
    return {"r2": r2_score(test.y, answer)} if train.is_regression else class_scores(test.y, answer)


def _region_scores(train: Data, y: np.ndarray, region: np.ndarray) -> dict[str, float]:
    """The share of true answers inside, in %, and the mean size: in classes, or in the target's standard deviations."""
    if train.is_regression:
        inside, size = (region[0] <= y) & (y <= region[1]), (region[1] - region[0]) / train.y.std(0)
    else:
        inside, size = (region >= (y if y.ndim > 1 else np.eye(region.shape[1])[y])).all(1), region.sum(1)
    return {"covered": 100 * inside.mean(), "size": size.mean()}


def class_scores(y: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    scores = classification_scores(y, probabilities)
    scores["accuracy"] *= 100
    return {name.replace("_", " "): value for name, value in scores.items()}
