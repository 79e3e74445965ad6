"""`mvdgp demo`: scikit-learn's breast-cancer table as three views, cross-validated beside two baselines."""

from argparse import Namespace
from collections import defaultdict

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mvdgp_tf
from mvdgp_tf.cli.console import print_table, say, start_tensorflow

_VIEWS = {"means": slice(0, 10), "errors": slice(10, 20), "worst": slice(20, 30)}
_FOLDS = 3


def run(arguments: Namespace) -> None:
    """Print each method's scores, with every view and with one missing.

    :param arguments: the parsed command line.
    """
    X, y = load_breast_cancer(return_X_y=True)
    say(f"{len(y)} breast tumours, each seen in three views of its cell nuclei: {', '.join(_VIEWS)}.")
    start_tensorflow(arguments.debug)
    # For each method, the probabilities with every view, and then without each one in turn.
    answers: dict[str, np.ndarray] = defaultdict(lambda: np.empty((1 + len(_VIEWS), len(y))))
    folds = StratifiedKFold(_FOLDS, shuffle=True, random_state=0).split(X, y)
    for fold, (train, test) in enumerate(folds, 1):
        say(f"Fold {fold} of {_FOLDS}")
        cases = np.vstack([X[test], *(_without(X[test], columns) for columns in _VIEWS.values())])
        for name, method in _methods().items():
            method.fit(X[train], y[train])
            answers[name][:, test] = method.predict_proba(cases)[:, 1].reshape(-1, len(test))
    rows = [(name, _scores(y, answer[:1]), _scores(y, answer[1:])) for name, answer in answers.items()]
    print_table([("Accuracy (log loss)", "all views", "one view missing"), *rows])
    say("Each row was predicted by a model that had not seen it. The baselines fill a missing view with its means.")


def _methods() -> dict[str, BaseEstimator]:
    logistic = GridSearchCV(LogisticRegression(max_iter=1000), {"C": np.logspace(-2, 2, 9)}, scoring="neg_log_loss")
    return {
        "Multi-view deep GP": mvdgp_tf.MvDGPClassifier(view_columns=_VIEWS),
        "Tuned logistic regression": make_pipeline(SimpleImputer(), StandardScaler(), logistic),
        "Random forest": make_pipeline(SimpleImputer(), RandomForestClassifier(random_state=0)),
    }


def _without(X: np.ndarray, columns: slice) -> np.ndarray:
    gappy = X.copy()
    gappy[:, columns] = np.nan
    return gappy


def _scores(y: np.ndarray, probabilities: np.ndarray) -> str:
    truth = np.tile(y, len(probabilities))
    positive = probabilities.ravel()
    return f"{accuracy_score(truth, positive > 0.5):.1%} ({log_loss(truth, positive):.3f})"
