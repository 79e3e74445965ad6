"""Sets that come as users have them: a table for each view, with categories, gaps and missing views.

docs/datasets.md credits them, and docs/benchmarks.md describes the folder that holds one.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd

NAMES = [
    *("emulsions", "surgical_infection", "crc_sinha", "labor_onset", "ibd_franzosa", "pbc", "heart_sites"),
    *("cells", "rotterdam_gbsg", "ames", "white_wine", "mlc_churn", "parkinson_voice", "gas_drift", "flchain"),
]
_SUFFIX = ".csv.gz"
_OUTCOME = f"outcome{_SUFFIX}"
_NEVER_PREDICTORS = ["cohort", "subject"]
_GAPS = ["", "NA", "NaN"]  # pandas would add "None", which is one of the categories in `ames`
_CENSORING_CAUSES = {"pbc": [1]}  # a liver transplant; every other cause is a death


def default_folder() -> Path:
    """The folder that holds a folder for each cohort."""
    return Path(os.environ.get("MVDGP_DATA_DIR", ".")) / "cohorts"


def is_cohort(folder: Path) -> bool:
    """Whether `load` has something to read in this folder."""
    return (folder / _OUTCOME).is_file()


def load(folder: Path) -> tuple[dict[str, pd.DataFrame], np.ndarray, np.ndarray | None]:
    """Read one cohort.

    Args:
        folder: Holds `outcome.csv.gz` and a `VIEW.csv.gz` for each view, all with a column `id`.

    Returns:
        The views, in the order of the outcome's rows and with a row of gaps where a sample lacks one; y, in one of
        the forms of `sets.Data`; and each row's subject [N], if the outcome's table has that column.
    """
    outcome = _read(folder / _OUTCOME)
    views = {}
    for path in sorted(folder.glob(f"*{_SUFFIX}")):
        if path.name != _OUTCOME:
            table = _read(path).drop(columns=_NEVER_PREDICTORS, errors="ignore")
            views[path.name.removesuffix(_SUFFIX)] = table.reindex(outcome.index).reset_index(drop=True)
    if not views:
        raise ValueError(f"{folder} has no view. Save each as VIEW{_SUFFIX}, beside {_OUTCOME}.")
    groups = outcome["subject"].to_numpy() if "subject" in outcome else None
    return views, _targets(outcome, folder), groups


def _read(path: Path) -> pd.DataFrame:
    table = pd.read_csv(path, dtype={"id": str}, keep_default_na=False, na_values=_GAPS)
    if "id" not in table or not table["id"].is_unique:
        raise ValueError(f"{path} must have a column `id`, with another value in each row.")
    return table.set_index("id")


def _targets(outcome: pd.DataFrame, folder: Path) -> np.ndarray:
    columns = ["y"] if "y" in outcome else ["time", "event"]
    if outcome.reindex(columns=columns).isna().any(axis=None):
        raise ValueError(f"{folder / _OUTCOME} must have a column `y`, or `time` and `event`, with no gaps.")
    if "y" not in outcome:
        y = np.empty(len(outcome), [("event", bool), ("time", float)])
        y["event"] = ~outcome["event"].isin([0, *_CENSORING_CAUSES.get(folder.name, [])])
        y["time"] = outcome["time"]
        return y
    if outcome["y"].dtype.kind == "f":
        return outcome[["y"]].to_numpy()
    return np.unique(outcome["y"], return_inverse=True)[1]
