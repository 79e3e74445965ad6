"""Whether the uncertainty holds on data as people have it: with copies, shifts, wild cells, gaps and odd noise.

python -m experiments.uncertainty
python -m experiments.uncertainty --cases "step" "lognormal" --seeds 3 --again
python -m experiments.uncertainty --show

It resumes like the leaderboard. Concrete and `gas_drift` come from $MVDGP_DATA_DIR.
"""

import argparse
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn import datasets
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.metrics import log_loss, r2_score

from experiments.leaderboard import cohorts
from experiments.records import Records, markdown
from mvdgp_tf import MvDGPClassifier, MvDGPRegressor
from mvdgp_tf.data.datasets import load_regression

Scores = dict[str, float]
Split = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""The training rows and their targets, and then the test rows and theirs."""


def split(data: tuple[np.ndarray, np.ndarray], rows: int, generator: np.random.Generator) -> Split:
    x, y = data
    train, test = np.split(generator.permutation(len(y)), [rows])
    return x[train], y[train], x[test], y[test]


def concrete() -> tuple[np.ndarray, np.ndarray]:
    views, y = load_regression("concrete")
    return np.hstack(list(views.values())), y


def inside(model: MvDGPRegressor, x: Any, y: np.ndarray) -> np.ndarray:
    lower, upper = model.predict_interval(x)
    return (lower <= y) & (y <= upper)


def regression_scores(model: MvDGPRegressor, x: Any, y: np.ndarray, suffix: str = "") -> Scores:
    return {f"R²{suffix}": r2_score(y, model.predict(x)), f"covered{suffix}": inside(model, x, y).mean()}


def class_scores(model: MvDGPClassifier, x: Any, y: np.ndarray, suffix: str = "") -> Scores:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        probabilities = model.predict_proba(x)
    return {
        f"accuracy{suffix}": np.mean(model.classes_[probabilities.argmax(1)] == y),
        f"confidence{suffix}": probabilities.max(1).mean(),
        f"epistemic{suffix}": model.predict_uncertainty(x).epistemic.mean(),
        f"warnings{suffix}": len(caught),
    }


def copies(generator: np.random.Generator) -> Scores:
    x, y, new, y_new = split(datasets.load_diabetes(return_X_y=True), 150, generator)
    thrice = np.tile(x, (3, 1))
    variants = {
        ", unique": (x, y),
        ", twice": (np.tile(x, (2, 1)), np.tile(y, 2)),
        ", three noisy": (thrice + 0.05 * x.std(0) * generator.normal(size=thrice.shape), np.tile(y, 3)),
    }
    scores: Scores = {}
    for suffix, rows in variants.items():
        scores |= regression_scores(MvDGPRegressor().fit(*rows), new, y_new, suffix)
    return scores


def rare_class(generator: np.random.Generator, rows: int, share: float) -> Split:
    y = (np.arange(rows + 5000) % round(1 / share) == 0).astype(int)
    x = generator.normal(size=(len(y), 8))
    x[:, :3] += 0.9 * y[:, None]
    return x[:rows], y[:rows], x[rows:], y[rows:]


def oversampled(generator: np.random.Generator) -> Scores:
    x, y, new, y_new = rare_class(generator, 200, 0.1)
    balanced = np.r_[np.arange(len(y)), generator.choice(np.flatnonzero(y), np.sum(y == 0) - y.sum())]
    scores = {}
    for suffix, rows in {", unique": np.arange(len(y)), ", oversampled": balanced}.items():
        model = MvDGPClassifier().fit(x[rows], y[rows])
        scores[f"recall{suffix}"] = model.predict(new)[y_new == 1].mean()
        scores[f"covered{suffix}"] = model.predict_set(new)[np.arange(len(y_new)), y_new].mean()
    return scores


def one_in_fifty(generator: np.random.Generator) -> Scores:
    x, y, new, y_new = rare_class(generator, 1000, 0.02)
    sets = MvDGPClassifier().fit(x, y).predict_set(new)
    return {
        "rare covered": sets[y_new == 1, 1].mean(),
        "common covered": sets[y_new == 0, 0].mean(),
        "size": sets.sum(1).mean(),
    }


def shifted(generator: np.random.Generator) -> Scores:
    x, y, new, y_new = split(datasets.load_breast_cancer(return_X_y=True), 280, generator)
    model = MvDGPClassifier().fit(x, y)
    batches = {", clean": new, ", ten times": 10 * new, ", moved": new + x.std(0)}
    scores = {"novel at 5%, clean": np.mean(model.novelty(new).to_numpy() < 0.05)}
    for suffix, batch in batches.items():
        scores |= class_scores(model, batch, y_new, suffix)
    return scores


def gas_drift(generator: np.random.Generator) -> Scores:
    folder = cohorts.default_folder() / "gas_drift"
    views, y, _ = cohorts.load(folder)
    batch = pd.read_csv(folder / "outcome.csv.gz")["cohort"].astype(str).str.extract(r"(\d+)")[0].astype(int)
    model = MvDGPClassifier(random_state=int(generator.integers(1000)))
    model.fit({name: view[:900] for name, view in views.items()}, y[:900])
    return class_scores(model, {name: view[batch == 6] for name, view in views.items()}, y[batch == 6])


def wild_cell(generator: np.random.Generator) -> Scores:
    x, y, new, _ = split(datasets.load_diabetes(return_X_y=True, scaled=False), 250, generator)
    model = MvDGPRegressor().fit(x, y)
    wild = new.copy()
    wild[:, 2] = -999
    lower, _ = model.predict_interval(wild)
    return {"mean change": np.abs(model.predict(wild) - model.predict(new)).mean(), "lowest bound": lower.min()}


def gaps(generator: np.random.Generator) -> Scores:
    x, y, new, y_new = split(concrete(), 700, generator)
    model = MvDGPRegressor().fit(x, y)
    with_gaps = np.where(generator.random(new.shape) < 0.3, np.nan, new)
    boosting = HistGradientBoostingRegressor().fit(x, y)
    scores = regression_scores(model, new, y_new, ", clean") | regression_scores(model, with_gaps, y_new)
    return scores | {"R², boosting": boosting.score(with_gaps, y_new)}


def telling_gaps(generator: np.random.Generator) -> Scores:
    x = generator.normal(size=(2200, 6))
    y = (x[:, 0] + generator.normal(size=len(x)) > 0).astype(int)
    whole = x.copy()
    x[generator.random(len(x)) < np.where(y, 0.6, 0.1), 3] = np.nan
    variants = {"log loss": x, "log loss, without the gaps": whole}
    return {
        name: log_loss(y[200:], MvDGPClassifier().fit(rows[:200], y[:200]).predict_proba(rows[200:]))
        for name, rows in variants.items()
    }


def wild_target(generator: np.random.Generator) -> Scores:
    x, y, new, y_new = split(concrete(), 400, generator)
    clean = regression_scores(MvDGPRegressor().fit(x, y), new, y_new, ", clean")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = MvDGPRegressor().fit(x, y * np.where(np.arange(len(y)) == 7, 10, 1))
    is_named = any("in row 7." in str(warning.message) for warning in caught)
    return clean | regression_scores(model, new, y_new) | {"named": is_named}


def growing_noise(generator: np.random.Generator) -> Scores:
    x = generator.uniform(0, 1, (3400, 3))
    y = np.sin(4 * x[:, 1]) + (0.05 + 0.6 * x[:, 0]) * generator.normal(size=len(x))
    model = MvDGPRegressor().fit(x[:400], y[:400])
    by_fifth = pd.Series(inside(model, x[400:], y[400:])).groupby((5 * x[400:, 0]).astype(int)).mean()
    return {"least covered fifth": by_fifth.min(), "most covered fifth": by_fifth.max()}


def lognormal(generator: np.random.Generator) -> Scores:
    x = generator.normal(size=(2250, 5))
    y = np.exp(x[:, 0] + 0.6 * x[:, 1] + 0.3 * generator.normal(size=len(x)))
    model = MvDGPRegressor().fit(x[:250], y[:250])
    by_hand = np.exp(MvDGPRegressor(likelihood="gaussian").fit(x[:250], np.log(y[:250])).predict(x[250:]))
    lower, _ = model.predict_interval(x[250:])
    scores = regression_scores(model, x[250:], y[250:])
    return scores | {"R², log by hand": r2_score(y[250:], by_hand), "bounds not positive": np.mean(lower <= 0)}


def noise_target(generator: np.random.Generator) -> Scores:
    x = generator.normal(size=(1200, 5))
    y = np.sin(2 * x[:, 0]) + 0.5 * x[:, 1] * x[:, 2] + 0.2 * generator.normal(size=len(x))
    both = np.c_[y, generator.normal(size=len(x))]
    first, second = r2_score(
        both[200:], MvDGPRegressor().fit(x[:200], both[:200]).predict(x[200:]), multioutput="raw_values"
    )
    return {
        "R²": first,
        "R², alone": MvDGPRegressor().fit(x[:200], y[:200]).score(x[200:], y[200:]),
        "R² of the noise": second,
    }


def exact(generator: np.random.Generator) -> Scores:
    table = pd.DataFrame({"flag": generator.choice(["no", "yes"], 400), "x": generator.normal(size=400)})
    y = 3 * (table["flag"] == "yes") + 0.2 * table["x"]
    return regression_scores(MvDGPRegressor().fit(table[:100], y[:100]), table[100:], y[100:].to_numpy())


def step(generator: np.random.Generator) -> Scores:
    x = generator.uniform(-1, 1, (1060, 1))
    y = (x[:, 0] > 0) + 0.05 * generator.normal(size=len(x))
    kernel = kernels.ConstantKernel() * kernels.RBF() + kernels.WhiteKernel()
    plain = GaussianProcessRegressor(kernel, normalize_y=True, n_restarts_optimizer=3, random_state=0).fit(
        x[:60], y[:60]
    )
    return {
        "log density": MvDGPRegressor().fit(x[:60], y[:60]).log_density(x[60:], y[60:]).mean(),
        "log density, RBF GP": stats.norm.logpdf(y[60:], *plain.predict(x[60:], return_std=True)).mean(),
    }


def few_rows(generator: np.random.Generator) -> Scores:
    """Each seed draws its own number of rows, from 60 to 150."""
    regressions = {
        "diabetes": datasets.load_diabetes(return_X_y=True),
        "concrete": concrete(),
        "Friedman": datasets.make_friedman1(1000, noise=1.0, random_state=int(generator.integers(1000))),
    }
    scores = {}
    for name, rows in regressions.items():
        x, y, new, y_new = split(rows, int(generator.integers(60, 151)), generator)
        scores[f"covered, {name}"] = inside(MvDGPRegressor().fit(x, y), new, y_new).mean()
    x, y, new, y_new = split(datasets.load_breast_cancer(return_X_y=True), int(generator.integers(60, 151)), generator)
    scores["covered, breast cancer"] = MvDGPClassifier().fit(x, y).predict_set(new)[np.arange(len(new)), y_new].mean()
    return scores | {"covered": float(np.mean(list(scores.values())))}


CASES: dict[str, tuple[Callable[[np.random.Generator], Scores], int]] = {
    "copies": (copies, 3),
    "oversampled": (oversampled, 3),
    "shifted": (shifted, 3),
    "gas drift": (gas_drift, 1),
    "wild cell": (wild_cell, 3),
    "gaps": (gaps, 3),
    "telling gaps": (telling_gaps, 3),
    "wild target": (wild_target, 3),
    "growing noise": (growing_noise, 3),
    "lognormal": (lognormal, 3),
    "noise target": (noise_target, 3),
    "exact": (exact, 3),
    "step": (step, 5),
    "one in fifty": (one_in_fifty, 3),
    "few rows": (few_rows, 10),
}
"""Each with its number of seeds."""


def measure(case: str, seed: int) -> Scores:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {name: float(score) for name, score in CASES[case][0](np.random.default_rng(seed)).items()}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", type=int, help="how many to run; by default each case's own number")
    parser.add_argument("--first-seed", type=int, default=0, help="develop on others than the reported ones")
    parser.add_argument("--again", action="store_true", help="repeat stored runs too; the newest is the one shown")
    parser.add_argument("--show", action="store_true", help="run nothing, and print what is stored")
    arguments = parser.parse_args(argv)
    records = Records("uncertainty")
    for case in () if arguments.show else arguments.cases:
        for seed in range(arguments.first_seed, arguments.first_seed + (arguments.seeds or CASES[case][1])):
            records.once({"case": case, "seed": seed}, partial(measure, case, seed), again=arguments.again)
    runs = pd.DataFrame(records.rows, columns=None if records.rows else ["case", "seed"])
    runs = runs[runs["case"].isin(arguments.cases)].drop_duplicates(["case", "seed"], keep="last")
    by_score = runs.melt(["case", "seed"], var_name="score").dropna().groupby(["case", "score"])["value"]
    print(markdown(by_score.agg(["count", "mean", "min", "max"]).round(3).reset_index()))


if __name__ == "__main__":
    main()
