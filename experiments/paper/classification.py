"""The classification tasks of Zhu, Zhao and Sun, their folds, and how a method is scored on one."""

import time
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedKFold

from experiments.leaderboard.methods import class_scores
from experiments.leaderboard.sets import PAPERS, WEBKB, Views, load_from_papers
from mvdgp_tf.data import datasets

Method = Callable[[Views, np.ndarray], Callable[[Views], np.ndarray]]
"""Fits to training rows, and returns the function that gives class probabilities."""

ONE_AGAINST_REST = [f"M-{digit}" for digit in range(10)]
COVERTYPE = ["C-1", "C-2"]
TASKS = [*WEBKB, "MFeat", *ONE_AGAINST_REST, "Ads", *COVERTYPE]


@cache
def load(task: str) -> tuple[Views, np.ndarray]:
    if task in PAPERS:
        return load_from_papers(task)
    views, y = datasets.load_covertype() if task in COVERTYPE else datasets.load_mfeat()
    return views, (y == int(task[2:])).astype(int)


def take(views: Views, rows: np.ndarray) -> Views:
    return {name: view[rows] for name, view in views.items()}


def split(views: Views, y: np.ndarray, repeat: int, fold: int) -> tuple[Views, np.ndarray, Views, np.ndarray]:
    """Repeats 0, 1 and 2 are the reported ones. Defaults are chosen on others."""
    train, test = list(StratifiedKFold(5, shuffle=True, random_state=repeat).split(y, y))[fold]
    return take(views, train), y[train], take(views, test), y[test]


def score_method(method: Method, views: Views, y: np.ndarray, test_views: Views, test_y: np.ndarray) -> dict[str, Any]:
    started = time.perf_counter()
    predict = method(views, y)
    seconds = time.perf_counter() - started
    return {**class_scores(test_y, predict(test_views)), "seconds": seconds}
