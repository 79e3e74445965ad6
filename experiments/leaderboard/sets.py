"""The leaderboard's data sets, and how their rows are split."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

from experiments.leaderboard import cohorts, raw
from mvdgp_tf.data import datasets

Views = dict[str, Any]
"""Matrices [N, D] by name. Those of a cohort are DataFrames, until `encoding.matrices` has read them."""
Fold = tuple[np.ndarray, np.ndarray]
"""The numbers of the training rows and of the test rows."""

FOLDS = 5
# Each list goes from cheap to costly, so that a run that is cut short covers many sets.
SUITE_CLASSIFICATION = [
    *("nutrimouse", "tcga_acc", "cll", "gse7390_5y", "pd_speech", "hepatic_injury", "pd_speech_recordings", "cub"),
    *("movies", "protein_fold", "pie", "wikipedia", "reuters", "hdigit", "cora", "scene15"),
]
SUITE_REGRESSION = ["gasoline", "corn", "gdsc"]
SUITE_SURVIVAL = ["gse7390", "tcga_blca", "metabric"]
SUITE_LABELS = ["emotions", "yeast"]
WEBKB = [site.capitalize() for site in datasets.WEBKB_SITES]
PAPERS = [*WEBKB, "MFeat", "Ads"]
SETS = [*SUITE_REGRESSION, *SUITE_SURVIVAL, *SUITE_LABELS, *SUITE_CLASSIFICATION, *PAPERS, *raw.FILES, *cohorts.NAMES]
LEFT_ALONE = [
    *("cub", "gasoline", "hdigit", "protein_fold", "reuters", "tcga_acc"),
    *("crc_sinha", "emulsions", "gas_drift", "flchain"),
]
"""No default may be chosen by its score on these."""


@dataclass(frozen=True)
class Data:
    """Views [N, D] by name, y, and perhaps each row's group [N].

    y is class codes [N], float targets [N, outputs], 0/1 labels [N, L], or records with an event and a time.
    """

    views: Views
    y: np.ndarray
    groups: np.ndarray | None = None

    @property
    def task(self) -> str:
        if self.y.dtype.names:
            return "survival"
        return "regression" if self.y.dtype.kind == "f" else "classification" if self.y.ndim == 1 else "labels"

    @property
    def is_regression(self) -> bool:
        return self.task == "regression"

    @property
    def classes(self) -> int:
        return int(self.y.max()) + 1

    @property
    def is_costly(self) -> bool:
        """Whether fits with a part per class are slow. One inner fold then has rows enough for the coarser choices."""
        return self.task == "classification" and len(self.y) * self.classes > 4000

    def take(self, rows: np.ndarray) -> "Data":
        groups = None if self.groups is None else self.groups[rows]
        views = {name: x.iloc[rows] if isinstance(x, pd.DataFrame) else x[rows] for name, x in self.views.items()}
        return Data(views, self.y[rows], groups)

    def folds(self, count: int = FOLDS, seed: int = 0) -> list[Fold]:
        """Shuffled, stratified by class or event, and with no group on both sides."""
        strata = self.y["event"] if self.task == "survival" else self.y
        plain, grouped = (KFold, GroupKFold) if strata.ndim > 1 else (StratifiedKFold, StratifiedGroupKFold)
        splitter = (plain if self.groups is None else grouped)(count, shuffle=True, random_state=seed)
        return list(splitter.split(strata, strata, self.groups))

    def split(self, fold: int, seed: int = 0) -> tuple["Data", "Data"]:
        train, test = map(self.take, self.folds(seed=seed)[fold])
        if any(isinstance(view, pd.DataFrame) for view in self.views.values()):
            return train, test
        views = raw.as_numbers(train.views, test.views)
        return replace(train, views=views[0]), replace(test, views=views[1])

    def inner_folds(self) -> list[Fold]:
        """For tuning. Small sets can afford five, and can least spare a third of their rows."""
        return self.folds(5 if len(self.y) < 300 else 3)


def default_folder() -> Path:
    return Path(os.environ.get("MVDGP_DATA_DIR", ".")) / "suite"


def is_available(name: str, folder: Path, cohort_folder: Path) -> bool:
    """Whether `load` would find this set."""
    name = name.partition(":")[0]
    return name in PAPERS or _file(name, folder).is_file() or cohorts.is_cohort(cohort_folder / name)


def _file(name: str, folder: Path) -> Path:
    return folder / raw.FILES.get(name, f"{name}.npz")


def load_from_papers(name: str) -> datasets.Dataset:
    if name in WEBKB:
        return datasets.load_webkb(name.lower())
    return datasets.load_mfeat() if name == "MFeat" else datasets.load_ads()


def load(name: str, folder: Path, cohort_folder: Path | None = None) -> Data:
    """Read a set by its name.

    Args:
        name: One of the papers' sets, or one in either folder. NAME:VIEW is a set with that view alone.
        folder: Holds the sets that are one file each.
        cohort_folder: Holds those that are a folder of tables. By default it is `$MVDGP_DATA_DIR/cohorts`.
    """
    if ":" in name:
        name, view = name.split(":", 1)
        data = load(name, folder, cohort_folder)
        return replace(data, views={view: data.views[view]})
    if name in raw.FILES:
        return Data(*raw.load(name, folder))
    if name in PAPERS:
        return Data(*load_from_papers(name))
    path = _file(name, folder)
    cohort = (cohort_folder or cohorts.default_folder()) / name
    if not path.is_file() and cohorts.is_cohort(cohort):
        return Data(*cohorts.load(cohort))
    with np.load(path, allow_pickle=False) as file:
        views = {key.removeprefix("view_"): file[key] for key in file if key.startswith("view_")}
        y = file.get("y")
        groups = file.get("groups")
        if "time" in file:
            y = np.array(list(zip(file["event"], file["time"], strict=True)), [("event", bool), ("time", float)])
    if y is None or not views or any(view.ndim != 2 or len(view) != len(y) for view in views.values()):
        raise ValueError(f"{path} must hold `y`, and arrays `view_NAME` of shape [rows, columns] with as many rows.")
    if y.dtype.kind == "f":
        return Data(views, y.astype(float).reshape(len(y), -1), groups)
    if y.dtype.names or y.ndim > 1:
        return Data(views, y if y.dtype.names else y.astype(int), groups)
    return Data(views, np.unique(y, return_inverse=True)[1], groups)
