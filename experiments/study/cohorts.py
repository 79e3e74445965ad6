"""A second cohort before and after `adapt`, and a generated paired design with and without `within_groups`."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from experiments.leaderboard import cohorts
from experiments.records import Records, markdown
from mvdgp_tf import MvDGPClassifier, MvDGPRegressor, Views, within_groups

FIRST_ROWS = 900
LABELLED = 30
CASES = {
    "labor_onset": (MvDGPRegressor, "validation", "rmse"),
    "gas_drift": (MvDGPClassifier, "batch6", "accuracy"),
    "ibd_franzosa": (MvDGPClassifier, "NLIBD", "accuracy"),
}
"""The estimator, the new cohort and the score. Training takes the first rows of the other cohorts."""


def measure(name: str) -> dict[str, Any]:
    make, cohort, score = CASES[name]
    folder = cohorts.default_folder() / name
    tables, y, groups = cohorts.load(folder)
    views = Views(tables)
    groups = np.arange(len(y)) if groups is None else groups
    is_new = (pd.read_csv(folder / "outcome.csv.gz")["cohort"] == cohort).to_numpy()
    train = np.flatnonzero(~is_new)[:FIRST_ROWS]
    new = np.flatnonzero(is_new)
    model = make().fit(views[train], y[train], groups=groups[train])

    def scored(estimator: Any, rows: np.ndarray = new) -> float:
        return estimator.evaluate(views[rows], y[rows])[score]

    results = {"score": score, "as fitted": scored(model), "aligned": scored(model.adapt(views[new]))}
    if len(new) > FIRST_ROWS:
        results["aligned by its first rows"] = scored(model.adapt(views[new[:FIRST_ROWS]]))
    if len(new) > 2 * LABELLED:
        is_labelled = np.random.default_rng(0).permutation(len(new)) < LABELLED
        local = model.adapt(views[new], np.where(is_labelled, y[new], np.nan))
        results["with labels"] = scored(local, new[~is_labelled])
        results["aligned views then"] = len(local.adaptation_["aligned_views"])
    return results


def measure_pairs() -> dict[str, Any]:
    """Subjects are measured before and after, and differ three times as much as their own rows do."""
    generator = np.random.default_rng(0)
    subjects = np.arange(1060) // 2
    y = np.arange(1060) % 2
    x = 3 * generator.normal(size=(530, 50))[subjects] + generator.normal(size=(1060, 50))
    x[:, :10] += y[:, None]
    inputs = {"as fitted": x, "paired": within_groups(x, subjects)}
    fits = {name: MvDGPClassifier().fit(own[:60], y[:60], groups=subjects[:60]) for name, own in inputs.items()}
    return {"score": "accuracy", **{name: fits[name].score(own[60:], y[60:]) for name, own in inputs.items()}}


def main() -> None:
    warnings.simplefilter("ignore")
    records = Records("study_cohorts")
    runs = [records.once({"set": name}, measure, name) for name in CASES]
    print(markdown(pd.DataFrame([*runs, records.once({"set": "generated pairs"}, measure_pairs)]).round(3)))


if __name__ == "__main__":
    main()
