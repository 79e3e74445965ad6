"""AutoGluon (Erickson et al. 2020, arXiv:2003.06505) as a baseline.

Its requirements conflict with TensorFlow's, so another environment's Python runs `automl_worker.py`.
"""

import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from experiments.leaderboard.encoding import one_table
from experiments.leaderboard.sets import Data, Views

PYTHON_VARIABLE = "MVDGP_AUTOGLUON_PYTHON"
BAG_FOLDS = 8  # as in AutoGluon's own presets
_WORKER = Path(__file__).with_name("automl_worker.py")
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


@dataclass(frozen=True)
class Settings:
    """Where AutoGluon is installed, and how long it may search."""

    python: str | None = None
    """The interpreter of its environment."""
    cpu_seconds: float = 75.0
    """The budget of one fit. Starting and predicting come on top. A fit that finishes no model gets twice as long."""


DEFAULTS = Settings()


def autogluon(train: Data, new: Views, settings: Settings = DEFAULTS) -> np.ndarray:
    """Fit a weighted ensemble of bagged models, on one thread.

    Args:
        train: Rows with classes, or with one numeric target.
        new: The views of the rows to predict.
        settings: The interpreter and the budget.

    Returns:
        Probabilities [N', C], or predictions [N', 1].
    """
    if settings.python is None:
        raise ValueError(f"Name the Python of AutoGluon's environment with --autogluon or ${PYTHON_VARIABLE}.")
    problem = one_table(train.views, new)._asdict()
    problem["y"] = train.y.ravel()
    if train.groups is not None:
        problem["fold"] = _fold_numbers(train)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "problem.npz", **problem)
        # -I keeps this folder's modules, and this environment's, off the worker's path.
        command = [settings.python, "-I", str(_WORKER), name, str(settings.cpu_seconds), str(BAG_FOLDS)]
        subprocess.run(command, env=os.environ | _ONE_THREAD, check=True)
        return np.load(folder / "answer.npy")


def _fold_numbers(train: Data) -> np.ndarray:
    """For each row [N], the fold of the bag that leaves it out, with the rest of its group."""
    count = min(BAG_FOLDS, len(np.unique(np.asarray(train.groups))))
    numbers = np.zeros(len(train.y), int)
    for number, (_, held_out) in enumerate(train.folds(count)):
        numbers[held_out] = number
    return numbers
