"""The time and peak memory of a default fit, each in a new process. Importing TensorFlow is not counted.

python -m experiments.speed.fit_times
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from experiments.paper import classification
from experiments.paper.classification import Views
from experiments.records import Records, in_new_process, markdown, peak_memory
from experiments.speed.problems import Problem
from mvdgp_tf import MvDGPClassifier, MvDGPRegressor
from mvdgp_tf.data import datasets


def first_fold(task: str) -> tuple[Views, np.ndarray]:
    return classification.split(*classification.load(task), repeat=0, fold=0)[:2]


def protein_rows() -> tuple[Views, np.ndarray]:
    views, y = datasets.load_regression("protein")
    rows = np.random.default_rng(0).permutation(len(y))[:5000]
    return classification.take(views, rows), y[rows]


def random_rows(widths: tuple[int, ...], classes: int) -> tuple[list[np.ndarray], np.ndarray]:
    return Problem(widths, classes, batch_size=1).data(5000)


CASES: dict[str, tuple[type, Callable[[], tuple[Any, np.ndarray]]]] = {
    **{task: (MvDGPClassifier, partial(first_fold, task)) for task in ("Wisconsin", "MFeat", "Ads")},
    "protein, regression": (MvDGPRegressor, protein_rows),
    "random, 4,000 columns": (MvDGPClassifier, partial(random_rows, (3000, 1000), 2)),
    "random, 100 classes": (MvDGPClassifier, partial(random_rows, (100, 100, 100), 100)),
}


def measure(case: str) -> dict[str, float]:
    estimator, load = CASES[case]
    views, y = load()
    started = time.perf_counter()
    estimator().fit(views, y)
    return {"rows": len(y), "seconds": time.perf_counter() - started, "peak MB": peak_memory()}


def main() -> None:
    records = Records("fit_times")
    rows = [records.once({"data": case}, in_new_process, measure, case) for case in CASES]
    print(markdown(pd.DataFrame(rows).round(1)))


if __name__ == "__main__":
    main()
