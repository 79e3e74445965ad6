"""Users' tasks that any release can run, since they need only the public names. `in_checkout` starts this file."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).parents[2]
VIEWS = {"means": slice(0, 10), "errors": slice(10, 20), "worst": slice(20, 30)}


def environment(checkout: Path) -> dict[str, str]:
    """For a process that imports the package from `checkout`."""
    return os.environ | {"PYTHONPATH": str(checkout.resolve())}


def in_checkout(checkout: Path, task: str, *arguments: object) -> dict[str, Any]:
    """One of the tasks below, in a new process."""
    command = [sys.executable, __file__, task, *map(str, arguments)]
    output = subprocess.check_output(command, cwd=checkout, env=environment(checkout), text=True)
    return json.loads(output.splitlines()[-1])


def first_step() -> dict[str, float]:
    """Six views in MFeat's shape, with a full covariance per output."""
    from mvdgp_tf import MvDGP

    generator = np.random.default_rng(0)
    views = [generator.normal(size=(400, width)) for width in (76, 216, 64, 240, 47, 6)]
    y = np.arange(400) % 10
    layers = {"view_layers": (10,), "shared_layers": (), "num_inducing": 128, "covariance": "full"}
    started = time.perf_counter()
    model = MvDGP.from_data(views, y, mean_function="zero", kernel="rbf", dtype="float32", **layers)
    model.compile("adam")
    built = time.perf_counter()
    model.fit(views, y, batch_size=20, steps_per_epoch=1, verbose=0)
    return {"building the model": built - started, "first step": time.perf_counter() - built}


def five_folds() -> dict[str, float]:
    """The default classifier on 300 rows of the breast-cancer table, as three views."""
    from sklearn.datasets import load_breast_cancer
    from sklearn.model_selection import cross_val_score

    from mvdgp_tf import MvDGPClassifier

    X, y = load_breast_cancer(return_X_y=True)
    started = time.perf_counter()
    accuracy = cross_val_score(MvDGPClassifier(view_columns=VIEWS), X[:300], y[:300], cv=5).mean()
    return {"five folds": time.perf_counter() - started, "accuracy": accuracy}


def served_model(folder: str, *exports: str) -> dict[str, float]:
    """The default classifier of that whole table, with its answers for the rows with and without the second view."""
    from sklearn.datasets import load_breast_cancer

    from mvdgp_tf import MvDGPClassifier

    X, y = load_breast_cancer(return_X_y=True)
    model = MvDGPClassifier(view_columns=VIEWS).fit(X, y)
    for name in exports:
        model.export(Path(folder, name))
    without = X.copy()
    without[:, VIEWS["errors"]] = np.nan
    np.savez(Path(folder, "answers.npz"), X=X, whole=model.predict_proba(X), without=model.predict_proba(without))
    return {}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
