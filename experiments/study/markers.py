"""Markers under a confounder: 50 of 500 genes only follow the batch and the age, and 10 others are real."""

import numpy as np
import pandas as pd

from experiments.records import Records, markdown
from mvdgp_tf.analysis.explaining.markers.covariates import Covariates
from mvdgp_tf.analysis.explaining.markers.table import MarkerSearch, find_markers
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.outcomes import Classes, Numbers, Outcome, Survival

RUNS = 40
SUBJECTS = 200
GENES = 500
FOLLOWERS = np.arange(50)
REAL = np.arange(50, 60)
CASES = ("classes", "classes, 3 rows a subject", "numbers", "survival")


def _run(case: str, seed: int) -> list[float]:
    generator = np.random.default_rng(seed)
    known = pd.DataFrame({"batch": generator.integers(6, size=SUBJECTS), "age": generator.normal(size=SUBJECTS)})
    confounder = np.linspace(-1.5, 1.5, 6)[known["batch"]] + 0.7 * np.abs(known["age"].to_numpy()) - 0.5
    cause = generator.normal(size=SUBJECTS)
    genes = generator.normal(size=(SUBJECTS, GENES))
    genes[:, FOLLOWERS] += confounder[:, None]
    genes[:, REAL] += 0.8 * cause[:, None]
    signal = confounder + 1.5 * cause

    outcome: Outcome = Classes(np.arange(2))
    y = (signal + generator.logistic(size=SUBJECTS) > 0).astype(int)
    if case == "numbers":
        outcome = Numbers.of([1.0], None)
        y = signal[:, None] + generator.normal(size=(SUBJECTS, 1))
    elif case == "survival":
        outcome = Survival.of([1.0])
        times = np.c_[generator.exponential(2, SUBJECTS), generator.exponential(np.exp(-signal))]
        y = np.c_[times.min(1), times.argmin(1)]
    groups = np.repeat(np.arange(SUBJECTS), 3 if "rows" in case else 1)
    x = genes[groups] + 0.3 * generator.normal(size=(len(groups), GENES))

    shares = []
    for covariates in (None, Covariates.of({"known": known.iloc[groups]})):
        search = MarkerSearch([x], [ViewSchema("genes", GENES)], outcome, y[groups], groups, covariates)
        table = find_markers(search, effects=(0, 0))
        is_real = table["column"][table["selected"]].isin(REAL)
        shares += [(~is_real).sum() / max(len(is_real), 1), is_real.sum() / len(REAL)]
    return shares


def measure(case: str) -> dict[str, float]:
    """The mean share of the selected genes that are false, and that of the real ones that are found."""
    names = ["false, plain", "found, plain", "false, adjusted", "found, adjusted"]
    return dict(zip(names, np.mean([_run(case, seed) for seed in range(RUNS)], 0), strict=True))


def main() -> None:
    records = Records("study_markers")
    print(markdown(pd.DataFrame([records.once({"case": case}, measure, case) for case in CASES]).round(3)))


if __name__ == "__main__":
    main()
