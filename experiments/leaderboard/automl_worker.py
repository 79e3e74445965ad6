"""One fit of AutoGluon, in its own environment. `automl.py` starts it, and it imports nothing of this project.

python automl_worker.py FOLDER CPU_SECONDS BAG_FOLDS    reads FOLDER/problem.npz, and writes FOLDER/answer.npy
"""

import importlib
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

_BUDGET_FACTORS = (1, 2, 4, 8)  # on thousands of columns, the budget can end before one bag is complete
_LIBRARIES = ["lightgbm", "catboost", "xgboost", "torch", "fastai.tabular.all"]


def count_cpu_time() -> None:
    """AutoGluon reads its budget from `time.time`. On a busy machine that would give it less work than it is due."""
    start = time.time()
    time.time = lambda: start + time.process_time()


def import_libraries() -> None:
    """AutoGluon would import them inside its budget, and would go on without one that is not installed."""
    for name in _LIBRARIES:
        importlib.import_module(name)


def frame(x: np.ndarray, is_category: np.ndarray) -> pd.DataFrame:
    """The matrix [N, D] as a table, in which the columns that `is_category` [D] marks are categorical."""
    table = pd.DataFrame(x).add_prefix("x")
    for column in table.columns[is_category]:
        table[column] = table[column].map("c{:.0f}".format, na_action="ignore").astype("category")
    return table


def fit_and_predict(
    problem: dict[str, np.ndarray], folder: Path, cpu_seconds: float, bag_folds: int
) -> np.ndarray | None:
    """Probabilities [N', C] or predictions [N', 1], or None if no model was finished. `folder` keeps the models."""
    from autogluon.tabular import TabularPredictor  # once the clock is replaced

    y = problem["y"]
    is_regression = y.dtype.kind == "f"
    task = "regression" if is_regression else "binary" if y.max() == 1 else "multiclass"
    train = frame(problem["train"], problem["is_category"]).assign(y=y)
    if "fold" in problem:
        train["fold"] = problem["fold"]
        bag_folds = train["fold"].nunique()
    predictor = TabularPredictor(
        label="y",
        problem_type=task,
        eval_metric="root_mean_squared_error" if is_regression else "log_loss",
        groups="fold" if "fold" in problem else None,
        path=str(folder),
        verbosity=0,
    )
    start = time.process_time()
    predictor.fit(
        train,
        presets="best_quality",  # its portfolio of about 100 models outlasts the budget, even on a small set
        time_limit=cpu_seconds,
        num_bag_folds=bag_folds,
        # A budget of this size ends within the first level, and the trial of stacking would take a quarter of it.
        num_stack_levels=0,
        dynamic_stacking=False,
        num_cpus=1,
        num_gpus=0,
        raise_on_no_models_fitted=False,
        ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},  # other processes would escape the clock
    )
    spent = time.process_time() - start
    print(f"AutoGluon used {spent:.0f} of {cpu_seconds:.0f} CPU seconds for", *predictor.model_names(), file=sys.stderr)
    if not predictor.model_names():
        return None

    new = frame(problem["new"], problem["is_category"])
    if is_regression:
        return predictor.predict(new).to_numpy(float)[:, None]
    return predictor.predict_proba(new).reindex(columns=range(y.max() + 1), fill_value=0).to_numpy(float)


def main() -> None:
    folder = Path(sys.argv[1])
    count_cpu_time()
    import_libraries()
    with np.load(folder / "problem.npz") as file:
        problem = dict(file)
    for factor in _BUDGET_FACTORS:
        answer = fit_and_predict(problem, folder / f"models{factor}", factor * float(sys.argv[2]), int(sys.argv[3]))
        if answer is not None:
            np.save(folder / "answer.npy", answer)
            return
    sys.exit("AutoGluon finished no model. Raise --autogluon-seconds.")


if __name__ == "__main__":
    main()
