"""The rows of the classification tables: this package's models, and the baselines."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

from experiments.paper.classification import Method, Views
from mvdgp_tf import MvDGP, MvDGPClassifier, pretrain

Predict = Callable[[Views], np.ndarray]

PAPER_MODEL: dict[str, Any] = {
    **{"view_layers": (10,), "shared_layers": (), "num_inducing": 128, "covariance": "full"},
    **{"mean_function": "zero", "kernel": "rbf", "num_samples": 1, "kl_weight": 1.0},
}
PAPER_TRAINING: dict[str, Any] = {
    "batch_size": 20,
    "dnn_epochs": 300,
    "svgp_epochs": 100,
    "epochs": 100,
    "learning_rate": 0.01,
}
SINGLE_VIEW = {**PAPER_MODEL, "mean_function": "linear", "batch_size": 20, "epochs": 500, "learning_rate": 0.01}


def concatenation(views: Views) -> Callable[[Views], np.ndarray]:
    """What the baselines read, with gaps filled by the column's mean.

    Columns are centred, and divided by their standard deviation unless over 70% of the view is zeros. Each view is
    then scaled to a mean squared row norm of 1.
    """
    scalings = {}
    for name, view in views.items():
        mean = np.nanmean(view, 0, dtype=float)
        std = np.nanstd(view, 0, dtype=float)
        is_sparse = np.sum(view == 0) > 0.7 * np.sum(~np.isnan(view))
        divisor = np.ones_like(std) if is_sparse else np.where(std > 0, std, 1.0)
        scalings[name] = (mean, divisor * (np.sqrt(np.sum((std / divisor) ** 2)) or 1.0))
    return lambda rows: np.nan_to_num(
        np.hstack([(rows[name] - mean) / scale for name, (mean, scale) in scalings.items()])
    )


def baseline(make: Callable[[], Any], views: Views, y: np.ndarray) -> Predict:
    join = concatenation(views)
    fitted = make().fit(join(views), y)
    return lambda rows: fitted.predict_proba(join(rows))


def tuned_svm(views: Views, y: np.ndarray) -> Predict:
    """C by an inner cross-validation, and probabilities by Platt scaling."""
    best = GridSearchCV(SVC(), {"C": [1, 10, 100]}, cv=3).fit(concatenation(views)(views), y).best_estimator_
    return baseline(lambda: CalibratedClassifierCV(best, ensemble=False), views, y)


def deep_gp(views: Views, y: np.ndarray, **options: Any) -> Predict:
    return MvDGPClassifier(**options).fit(views, y).predict_proba


def single_view_gp(view: int | None, views: Views, y: np.ndarray, **options: Any) -> Predict:
    """A two-layer deep GP with no pre-training on one view, by position, or on all of them side by side."""
    layers = {"view_layers": (), "shared_layers": (10,), "pretrain": False, "early_stopping": False}
    names = list(views) if view is None else [list(views)[view]]
    predict = deep_gp({name: views[name] for name in names}, y, **SINGLE_VIEW | layers | options)
    return lambda rows: predict({name: rows[name] for name in names})


def dnn(views: Views, y: np.ndarray, **options: Any) -> Predict:
    """The DNN of a default fit's first stage."""
    training = {name: options[name] for name in ("batch_size", "dnn_epochs") if name in options}
    return pretrain(MvDGP.from_data(views, y), views, y, **training).dnn.predict


BASELINES: dict[str, Method] = {
    "logistic": partial(baseline, lambda: LogisticRegression(C=30, max_iter=500)),
    "RBF SVM": tuned_svm,
    "random forest": partial(baseline, lambda: RandomForestClassifier(n_jobs=-1, random_state=0)),
    "boosting": partial(baseline, lambda: HistGradientBoostingClassifier(random_state=0)),
}
PAPER_METHODS: dict[str, Callable[..., Predict]] = {
    "PreMvDGP": partial(deep_gp, **PAPER_MODEL, **PAPER_TRAINING, pretrain="adam", early_stopping=False),
    "MvDGP": partial(deep_gp, **PAPER_MODEL, **PAPER_TRAINING, pretrain=False, early_stopping=False),
    **{
        f"{name}-DGP-{part}": partial(single_view_gp, view, inference=inference)
        for name, inference in (("DSVI", "variational"), ("SGHMC", "sghmc"))
        for part, view in (("V1", 0), ("V2", 1), ("Con", None))
    },
}
GP_METHODS: dict[str, Callable[..., Predict]] = {
    "defaults": deep_gp,
    "keep_rows": partial(deep_gp, keep_rows=True),
    "network mean": partial(deep_gp, mean_function="network"),
    **PAPER_METHODS,
    "DNN": dnn,
}
