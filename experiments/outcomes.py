"""Grades, counts, competing risks and effects that change with time, each beside the regression that papers use.

    python -m experiments.outcomes [--seed N] [SET ...]

Every score is over the held-out rows of three folds. The real sets are read as docs/benchmarks.md describes.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold

from experiments.leaderboard import cohorts
from experiments.records import Records, markdown
from mvdgp_tf import MvDGPClassifier, MvDGPRegressor, MvDGPSurvival, Views
from mvdgp_tf.analysis.comparing.baseline_inputs import side_by_side
from mvdgp_tf.data.schema import describe, encode
from mvdgp_tf.metrics.survival import aalen_johansen, integrated_brier_score
from mvdgp_tf.outcomes import Counts, Grades, Survival
from mvdgp_tf.outcomes.baselines import LINEAR, Baseline

FOLDS = 3
GENERATED_ROWS = 1200
COVERAGE = 0.9
TIMES = 20
"""At which curves are scored: quantiles of the times of the events, until a tenth of the rows are left."""

Data = tuple[Views, np.ndarray]
Method = Callable[[Views, np.ndarray, np.ndarray, np.ndarray], dict[str, np.ndarray]]
"""From the views, y and the positions of the training and the test rows, to values for each test row."""


def cohort(name: str, seed: int) -> Data:
    folder = cohorts.default_folder() / name
    views, y, _ = cohorts.load(folder)
    if y.dtype.names:  # the leaderboard joins the causes
        y = pd.read_csv(folder / "outcome.csv.gz")[["time", "event"]].to_numpy(float)
    return Views(views), y


def generated(kind: str, seed: int) -> Data:
    generator = np.random.default_rng(seed)
    a = generator.normal(size=(GENERATED_ROWS, 4))
    b = generator.normal(size=(GENERATED_ROWS, 3))
    views = Views({"a": a, "b": b})
    linear = 0.6 * a[:, 0] - 0.4 * b[:, 0]
    if kind.endswith("counts"):
        curved = np.sin(2 * a[:, 0]) + 0.5 * np.abs(a[:, 1]) + 0.5 * np.tanh(2 * b[:, 0])
        log_mean = {"linear counts": 1 + linear, "curved counts": 0.7 + curved, "rare counts": curved - 1.5}[kind]
        return views, generator.negative_binomial(2, 2 / (2 + np.exp(log_mean)))[:, None].astype(float)
    change = a[:, 1]  # it raises the hazard until the time 0.5, and lowers it from then on
    early = generator.exponential(np.exp(-linear - change))
    time = np.where(early < 0.5, early, 0.5 + generator.exponential(np.exp(-linear + change)))
    end = generator.uniform(0, 5, GENERATED_ROWS)
    return views, np.c_[np.minimum(time, end), time < end]


def linear_baseline(views: Views, train: np.ndarray, test: np.ndarray) -> Baseline:
    """With the inputs that `cross_validate` gives its baselines."""
    schemas = describe(dict(views[train].items()))
    x = side_by_side(list(encode(dict(views.items()), schemas).values()), schemas, train)
    return Baseline(LINEAR, x[train], np.arange(len(train)), x[test])


def classifier(likelihood: str, views: Views, y: np.ndarray, train: np.ndarray, test: np.ndarray) -> dict[str, Any]:
    model = MvDGPClassifier(likelihood=likelihood).fit(views[train], y[train])
    sets = model.predict_set(views[test], COVERAGE)
    scores = grade_scores(y[test], model.predict_proba(views[test]))
    return scores | {"coverage": sets[np.arange(len(test)), y[test]], "size": sets.sum(1)}


def ordinal_logistic(views: Views, y: np.ndarray, train: np.ndarray, test: np.ndarray) -> dict[str, Any]:
    outputs = Grades(np.unique(y)).baseline_outputs(linear_baseline(views, train, test), y[train], y[test])
    return grade_scores(y[test], outputs["probabilities"])


def grade_scores(y: np.ndarray, probabilities: np.ndarray) -> dict[str, np.ndarray]:
    return {"log_loss": -np.log(probabilities[np.arange(len(y)), y]), "mae": np.abs(probabilities.argmax(1) - y)}


def counter(likelihood: str, views: Views, y: np.ndarray, train: np.ndarray, test: np.ndarray) -> dict[str, Any]:
    model = MvDGPRegressor(likelihood=likelihood).fit(views[train], y[train])
    return count_scores(
        y[test], model.log_density(views[test], y[test]), *model.predict_interval(views[test], COVERAGE)
    )


def count_regression(views: Views, y: np.ndarray, train: np.ndarray, test: np.ndarray) -> dict[str, Any]:
    outcome = Counts.of([1.0], None)
    outputs = outcome.baseline_outputs(linear_baseline(views, train, test), y[train], y[test])
    return count_scores(y[test], outputs["log_density"], *outcome.intervals(outputs, COVERAGE, None))


def count_scores(y: np.ndarray, log_density: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> dict[str, Any]:
    return {"log_density": log_density, "coverage": (lower <= y) & (y <= upper), "size": upper - lower + 1}


def scored_times(y: np.ndarray) -> np.ndarray:
    times = y[(y[:, 1] > 0) & (y[:, 0] <= np.quantile(y[:, 0], 0.9)), 0]
    return np.unique(np.quantile(times, np.arange(1, TIMES + 1) / TIMES))


def survivor(likelihood: str, views: Views, y: np.ndarray, train: np.ndarray, test: np.ndarray) -> dict[str, Any]:
    model = MvDGPSurvival(likelihood=likelihood).fit(views[train], pd.DataFrame(y[train], columns=["time", "event"]))
    varies = "trend" in model.model_.predict_outputs(dict(views[test[:1]].items()))
    return {"incidence": model.predict_incidence(views[test], scored_times(y)), "varies": np.full(len(test), varies)}


def cox(views: Views, y: np.ndarray, train: np.ndarray, test: np.ndarray) -> dict[str, Any]:
    """A ridge-penalised model for each cause, with the penalty tuned."""
    outcome = Survival.of(scored_times(y), causes=np.unique(y[y[:, 1] > 0, 1]))
    outputs = outcome.baseline_outputs(linear_baseline(views, train, test), y[train], y[test])
    return {"incidence": outcome.incidence(outputs)}


def measure(load: Callable[[int], Data], method: Method, seed: int) -> dict[str, Any]:
    views, y = load(seed)
    is_survival = y.shape[1:] == (2,)
    strata = y[:, 1] if is_survival else y if y.ndim == 1 else np.zeros(len(y))
    folds = list(StratifiedKFold(FOLDS, shuffle=True, random_state=seed).split(strata, strata))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        parts = [method(views, y, train, test) for train, test in folds]
    values = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    incidence = values.pop("incidence", None)
    scores: dict[str, Any] = {name: part.mean() for name, part in values.items()}
    if incidence is not None:
        y = y[np.concatenate([test for _, test in folds])]
        times = scored_times(y)
        by_cause = list(enumerate(incidence.swapaxes(0, 1), 1))
        scores["brier_by_cause"] = [integrated_brier_score(y, 1 - part, times, cause) for cause, part in by_cause]
        scores["brier"] = np.mean(scores["brier_by_cause"])
        gaps = [part.mean(0) - aalen_johansen(y, times, cause).value for cause, part in by_cause]
        scores["largest_gap"] = np.abs(gaps).max()
    return scores


GRADES: dict[str, Method] = {
    "ordered": partial(classifier, "ordinal"),
    "unordered": partial(classifier, "softmax"),
    "ordinal logistic regression": ordinal_logistic,
}
COUNTS: dict[str, Method] = {
    "negative binomial": partial(counter, "negative_binomial"),
    "negative binomial GLM": count_regression,
}
EVENTS: dict[str, Method] = {"default": partial(survivor, "auto"), "Cox regression": cox}
CHANGING = EVENTS | {"proportional hazards": partial(survivor, "survival")}
SETS = {
    **{name: (partial(cohort, name), GRADES) for name in ("heart_sites", "white_wine")},
    **{name: (partial(generated, name), COUNTS) for name in ("curved counts", "rare counts", "linear counts")},
    **{name: (partial(cohort, name), EVENTS) for name in ("pbc", "flchain")},
    "rotterdam_gbsg": (partial(cohort, "rotterdam_gbsg"), CHANGING),
    "crossing hazards": (partial(generated, "crossing hazards"), CHANGING),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", metavar="SET", help=f"by default all: {', '.join(SETS)}")
    parser.add_argument("--seed", type=int, default=0, help="of the folds, and of the generated data")
    arguments = parser.parse_args()
    records = Records("outcomes")
    rows = []
    for name in arguments.sets or SETS:
        load, methods = SETS[name]
        for title, method in methods.items():
            key = {"set": name, "method": title, "seed": arguments.seed}
            rows.append(records.once(key, measure, load, method, arguments.seed))
    print(markdown(pd.DataFrame(rows).drop(columns="seed")))


if __name__ == "__main__":
    main()
