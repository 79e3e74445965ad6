"""The leaderboard's rows, and how one of them is scored on a fold."""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import hamming_loss, log_loss, r2_score

import mvdgp_tf
from experiments.leaderboard import automl, encoding, logistic, regressors, survival, svm, trees
from experiments.leaderboard.sets import Data, Views
from experiments.leaderboard.tuning import CALIBRATION_FOLDS, frequencies
from mvdgp_tf.analysis.metrics import classification_scores, coverage
from mvdgp_tf.metrics.conformal import limits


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

OURS = "MvDGP"
REFERENCE = "no inputs"
AUTOGLUON = "AutoGluon"
SINGLE_TARGET: dict[str, Method] = {"CatBoost": trees.catboost, AUTOGLUON: automl.autogluon}
"""These serve classes and one numeric target, and no other sets."""
READ_TABLES = {OURS, *SINGLE_TARGET}
"""These get a cohort's categories and gaps as they are."""
COVERAGE = 0.9


def defaults(train: Data, new: Views, **options: Any) -> Covering:
    if not train.is_regression:
        model = mvdgp_tf.MvDGPClassifier(**options).fit(train.views, train.y, groups=train.groups)
        return Covering(model.predict_proba(new), model.predict_set(new, COVERAGE))
    model = mvdgp_tf.MvDGPRegressor(**options).fit(train.views, train.y, groups=train.groups)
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
METHODS = list({name: None for methods in BY_TASK.values() for name in methods} | SINGLE_TARGET)


def methods_for(data: Data) -> dict[str, Method]:
    """The methods that serve this set, by name."""
    has_one_target = data.task == "classification" or (data.is_regression and data.y.shape[1] == 1)
    return BY_TASK[data.task] | (SINGLE_TARGET if has_one_target else {})


def import_tensorflow() -> None:
    """So that the first fit's time does not include it."""
    _ = mvdgp_tf.MvDGPClassifier


def score(
    method: str, train: Data, test: Data, autogluon: automl.Settings = automl.DEFAULTS, **options: Any
) -> dict[str, float]:
    """Fit a method to the training rows, and score it on the test rows.

    Args:
        method: One of `methods_for(train)`.
        train: The rows to fit and tune on.
        test: The rows to score.
        autogluon: Where that method is installed, and its budget.
        options: Of our estimator.

    Returns:
        The task's scores, with accuracy in %, the rows of the whole set, and the times of tuning and predicting.
        `loss` is the log loss, the RMSE in the training targets' standard deviations, or the integrated Brier score.
    """
    if method == OURS:
        import_tensorflow()
    function = methods_for(train)[method]
    if method == AUTOGLUON:
        function = partial(automl.autogluon, settings=autogluon)
    new = test.views
    if method not in READ_TABLES:
        views, new = encoding.matrices(train.views, test.views)
        train = replace(train, views=views)
    cpu = _cpu_seconds()
    wall = time.perf_counter()
    answer = function(train, new, **options)
    times = {"cpu seconds": _cpu_seconds() - cpu, "seconds": time.perf_counter() - wall}
    return _scores(train, test, answer) | {"rows": len(train.y) + len(test.y)} | times


def _cpu_seconds() -> float:
    """Of this process, and of its children that have ended."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def _scores(train: Data, test: Data, answer: Any) -> dict[str, float]:
    if isinstance(answer, Covering):
        return _scores(train, test, answer.answer) | _region_scores(train, test.y, answer.region)
    if train.task == "survival":
        scores = survival.scores(train, test, answer)
        return scores | {"loss": scores["brier"]}
    if train.task == "labels":
        loss = log_loss(test.y.ravel(), answer.ravel())
        return {"label log loss": loss, "hamming loss": hamming_loss(test.y, answer > 0.5), "loss": loss}
    if isinstance(answer, Normal):
        return _scores(train, test, answer.mean) | {"coverage": coverage(test.y, *answer)}
    if train.is_regression:
        errors = (answer - test.y) / train.y.std(0)  # [N', outputs]
        return {"r2": r2_score(test.y, answer), "loss": np.sqrt(np.mean(errors**2))}
    scores = class_scores(test.y, answer)
    return scores | {"loss": scores["log loss"]}


def _region_scores(train: Data, y: np.ndarray, region: np.ndarray) -> dict[str, float]:
    """The share of true answers inside, in %, and the mean size: in classes, or in the target's standard deviations."""
    if train.is_regression:
        inside = (region[0] <= y) & (y <= region[1])
        size = (region[1] - region[0]) / train.y.std(0)
    else:
        inside = (region >= (y if y.ndim > 1 else np.eye(region.shape[1])[y])).all(1)
        size = region.sum(1)
    return {"covered": 100 * inside.mean(), "size": size.mean()}


def class_scores(y: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    scores = classification_scores(y, probabilities)
    scores["accuracy"] *= 100
    return {name.replace("_", " "): value for name, value in scores.items()}
