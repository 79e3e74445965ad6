"""The default model beside a forest, CatBoost and AutoGluon: time, memory and size, as ratios within one run.

python -m experiments.speed.default_model cells     # fit, predict, size and a cold start, beside the forest
python -m experiments.speed.default_model race      # loss against time on CoverType, from 300 to 300,000 rows
python -m experiments.speed.default_model race --rows 300 3000 --autogluon PATH/bin/python
python -m experiments.speed.default_model growth    # ten times the rows, the columns or the views
python -m experiments.speed.default_model text      # the size of a model of reviews
python -m experiments.speed.default_model folds     # five folds on one core and on two
python -m experiments.speed.default_model dask      # the same on a local Dask cluster of two workers

Set OMP_NUM_THREADS, OPENBLAS_NUM_THREADS and TF_NUM_INTRAOP_THREADS to 1 first. Each fit has a new process, and
importing TensorFlow is not counted in it. It resumes like the leaderboard.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss

import mvdgp_tf
from experiments.leaderboard import automl, cohorts, methods, sets
from experiments.leaderboard.sets import Data
from experiments.records import RESULTS, Records, in_new_process, markdown, peak_memory
from mvdgp_tf.data import datasets

FOREST = "random forest"
TREES = 300
TEST_ROWS = 2000
CROSS_VALIDATED_ROWS = 500
AUTOGLUON_FACTOR = 5  # its budget, in our fit's time
SHAPES = {"base": (300, 10, 2), "rows": (3000, 10, 2), "columns": (300, 100, 2), "views": (300, 10, 20)}


def seconds(work: Callable[[], Any], repeats: int = 1) -> float:
    """The median time on the clock."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def fit_and_predict(method: str, train: Data, test: Data, saved: Path | None = None) -> dict[str, float]:
    is_ours = method == methods.OURS
    model = mvdgp_tf.MvDGPClassifier() if is_ours else RandomForestClassifier(TREES, random_state=0)

    def inputs(data: Data) -> Any:
        return data.views if is_ours else np.hstack(list(data.views.values()))

    result = {"fit": seconds(partial(model.fit, inputs(train), train.y)), "peak MB": peak_memory()}
    result["loss"] = log_loss(test.y, model.predict_proba(inputs(test)))
    for rows in (TEST_ROWS, 100):
        result[f"predict {rows}"] = seconds(partial(model.predict_proba, inputs(test.take(np.arange(rows)))), 9)
    if is_ours and saved:
        result["save"] = seconds(partial(model.save, saved))
    return result | {"MB": (saved.stat().st_size if is_ours and saved else len(pickle.dumps(model))) / 1e6}


def cells(records: Records, arguments: argparse.Namespace) -> None:
    data = sets.load("cells", sets.default_folder())

    def cold_starts(folder: Path) -> dict[str, float]:
        def run(*words: str) -> None:
            subprocess.run([sys.executable, *words], check=True, capture_output=True)

        command = ["-m", "mvdgp_tf", "predict", str(folder / "model.keras"), "--out", str(folder / "out.csv")]
        command += ["--id", "id"]
        for name in data.views:
            command += ["--view", f"{name}={cohorts.default_folder() / 'cells' / name}.csv.gz"]
        return {
            "cold start": seconds(partial(run, *command), 3),
            "import pandas": seconds(partial(run, "-c", "import pandas"), 5),
        }

    def ours() -> dict[str, float]:
        with tempfile.TemporaryDirectory() as folder:
            result = in_new_process(fit_and_predict, methods.OURS, data, data, Path(folder, "model.keras"))
            return result | cold_starts(Path(folder))

    # All rows are trained on, so this part's loss means nothing.
    records.once({"part": "cells", "method": FOREST}, in_new_process, fit_and_predict, FOREST, data, data)
    records.once({"part": "cells", "method": methods.OURS}, ours)


def race(records: Records, arguments: argparse.Namespace) -> None:
    """The paper's task C-1. AutoGluon gets five times as long as we took."""
    views, y = datasets.load_covertype()
    data = Data(views, (y == 1).astype(int))
    order = np.random.default_rng(0).permutation(len(y))
    test = data.take(order[-TEST_ROWS:])

    def baseline(method: str, train: Data, budget: float) -> dict[str, float]:
        scores = methods.score(method, train, test, automl.Settings(arguments.autogluon, budget))
        return {"fit": scores["seconds"], "loss": scores["loss"]}

    for rows in arguments.rows:
        train = data.take(order[:rows])
        key = {"part": "race", "rows": rows}
        ours = records.once(key | {"method": methods.OURS}, in_new_process, fit_and_predict, methods.OURS, train, test)
        records.once(key | {"method": FOREST}, in_new_process, fit_and_predict, FOREST, train, test)
        for method in ["CatBoost", *[methods.AUTOGLUON] * bool(arguments.autogluon)]:
            records.once(key | {"method": method}, baseline, method, train, AUTOGLUON_FACTOR * ours["fit"])

    runs = pd.DataFrame(records.rows).query("part == 'race'").sort_values("rows")
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for method, own in runs.groupby("method"):
        axes.semilogx(own["fit"], own["loss"], "o-", label=method)
        for _, run in own.iterrows():
            axes.annotate(f" {run['rows']:,.0f}", (run["fit"], run["loss"]), fontsize=7)
    axes.set(xlabel="seconds to fit", ylabel="held-out log loss", title="CoverType, by training rows")
    axes.legend()
    figure.savefig(RESULTS / "default_model.png", dpi=90)


def time_to_fit(rows: int, columns: int, views: int) -> dict[str, float]:
    x = np.random.default_rng(0).normal(size=(views, rows, columns))
    y = np.sin(x[0, :, 0]) + x[0, :, 1] * x[1, :, 0] > 0
    return {"fit": seconds(partial(mvdgp_tf.MvDGPClassifier().fit, list(x), y)), "peak MB": peak_memory()}


def growth(records: Records, arguments: argparse.Namespace) -> None:
    for name, shape in SHAPES.items():
        records.once({"part": "growth", "method": methods.OURS, "more": name}, in_new_process, time_to_fit, *shape)


def text(records: Records, arguments: argparse.Namespace) -> None:
    def size() -> dict[str, float]:
        train, _ = sets.load("clothing_reviews", sets.default_folder()).split(0)
        model = mvdgp_tf.MvDGPClassifier().fit(train.views, train.y)
        with tempfile.TemporaryDirectory() as folder:
            model.save(Path(folder, "model.keras"))
            return {"rows": len(train.y), "MB": Path(folder, "model.keras").stat().st_size / 1e6}

    records.once({"part": "text", "method": methods.OURS}, size)


def time_of_folds(jobs: int) -> dict[str, float]:
    data = sets.load("cells", sets.default_folder()).take(np.arange(CROSS_VALIDATED_ROWS))
    started = time.perf_counter()
    result = mvdgp_tf.cross_validate(mvdgp_tf.MvDGPClassifier(), data.views, data.y, n_jobs=jobs, verbose=False)
    return {"fit": time.perf_counter() - started, "loss": result.scores["log_loss"].iloc[0]}


def folds(records: Records, arguments: argparse.Namespace) -> None:
    for jobs in (1, 2):
        records.once({"part": "folds", "method": methods.OURS, "jobs": jobs}, time_of_folds, jobs)


def dask(records: Records, arguments: argparse.Namespace) -> None:
    def on_a_cluster() -> dict[str, float]:
        from distributed import Client

        cluster = Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
        with cluster, joblib.parallel_config("dask"):
            return time_of_folds(2)

    records.once({"part": "dask", "method": methods.OURS, "jobs": 2}, on_a_cluster)


PARTS = {part.__name__: part for part in (cells, race, growth, text, folds, dask)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--rows", nargs="+", type=int, default=[300, 3000, 30_000, 300_000], help="of the race")
    parser.add_argument("--autogluon", metavar="PYTHON", default=os.environ.get(automl.PYTHON_VARIABLE))
    arguments = parser.parse_args()
    records = Records("default_model")
    for part in arguments.parts:
        PARTS[part](records, arguments)
        runs = pd.DataFrame([row for row in records.rows if row["part"] == part])
        print(markdown(runs.round(4)))


if __name__ == "__main__":
    main()
