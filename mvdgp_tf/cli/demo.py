"""`mvdgp demo`: scikit-learn's breast-cancer table as three views."""

from argparse import Namespace

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mvdgp_tf
from mvdgp_tf.cli.console import print_table, say, start_tensorflow

_VIEWS = {"means": slice(0, 10), "errors": slice(10, 20), "worst": slice(20, 30)}


def run(arguments: Namespace) -> None:
    X, y = load_breast_cancer(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.25, stratify=y, random_state=0)
    say(f"Breast cancer as three views ({', '.join(_VIEWS)}): {len(y_train)} rows to train on, {len(y_test)} held out.")

    start_tensorflow(arguments.debug)
    classifier = mvdgp_tf.MvDGPClassifier(verbose=True).fit(_as_views(X_train), y_train)
    linear = make_pipeline(StandardScaler(), LogisticRegression()).fit(X_train, y_train)
    predictions = {
        "Multi-view deep GP": classifier.predict_proba(_as_views(X_test)),
        "DNN (stage 1)": classifier.dnn_.predict(_as_views(X_test)),
        "Logistic regression": linear.predict_proba(X_test),
    }
    rows = [
        (name, f"{accuracy_score(y_test, probabilities.argmax(1)):.1%}", f"{log_loss(y_test, probabilities):.3f}")
        for name, probabilities in predictions.items()
    ]
    print_table([("Held-out rows", "accuracy", "log loss"), *rows])


def _as_views(X: np.ndarray) -> dict[str, np.ndarray]:
    return {name: X[:, columns] for name, columns in _VIEWS.items()}
