"""A random forest, LightGBM and CatBoost, for classes or for real targets."""

import warnings
from operator import itemgetter
from typing import TypeAlias, cast

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from experiments.leaderboard.encoding import one_table
from experiments.leaderboard.features import Matrix, unscaled
from experiments.leaderboard.sets import Data, Fold, Views
from experiments.leaderboard.tuning import calibrate, held_out, out_of_fold

Forest: TypeAlias = RandomForestClassifier | RandomForestRegressor
TRIAL_TREES = 30
TREES = 200
CATBOOST_TREES = 2000
CATBOOST_COLUMNS = 100
"""About as many columns are tried at a split. All of a wide view's would take hours on one thread."""


def forest(train: Data, new: Views) -> np.ndarray:
    """The columns tried at a split and the leaf size are chosen out of bag, where the votes are also calibrated."""
    x, x_new = unscaled(train.views, new)
    y = (train.y - train.y.mean(0)) / train.y.std(0).clip(1e-12) if train.is_regression else train.y
    root = x.shape[1] ** -0.5
    kind = RandomForestRegressor if train.is_regression else RandomForestClassifier

    def answer(model: Forest, rows: Matrix) -> np.ndarray:
        return model.predict(rows).reshape(rows.shape[0], -1) if train.is_regression else model.predict_proba(rows)

    def fit(model: Forest, rows: np.ndarray | slice) -> Forest:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "A column-vector y|Some inputs do not have OOB")
            return model.fit(x[rows], y[rows])

    def crossed(model: Forest) -> np.ndarray:
        if train.groups is not None:  # a row out of bag still has the rest of its group in the bag
            folds = train.inner_folds()
            return out_of_fold([answer(fit(clone(model), rows), x[others]) for rows, others in folds], folds)
        return model.oob_prediction_.reshape(y.shape) if train.is_regression else model.oob_decision_function_

    def log_votes(votes: np.ndarray) -> list[np.ndarray]:
        return [np.log(votes + 0.1 / train.classes)]  # a class with no vote is unlikely, not impossible

    def trial(share: float, leaf: int) -> tuple[float, Forest]:
        settings = {"max_features": share, "min_samples_leaf": leaf, "oob_score": train.groups is None}
        model = fit(kind(TRIAL_TREES, warm_start=True, random_state=0, **settings), slice(None))
        votes = crossed(model)
        return np.mean((votes - y) ** 2) if train.is_regression else calibrate(log_votes(votes), y)[0], model

    trials = [trial(root, 1), trial(1 / 3 if train.is_regression else min(1.0, 3 * root), 1)]
    trials.append(trial(min(trials, key=itemgetter(0))[1].max_features, 5))
    model = fit(min(trials, key=itemgetter(0))[1].set_params(n_estimators=TREES), slice(None))
    if train.is_regression:
        return answer(model, x_new) * train.y.std(0) + train.y.mean(0)
    return calibrate(log_votes(crossed(model)), y)[1](log_votes(answer(model, x_new)))


def boosting(train: Data, new: Views) -> np.ndarray:
    """LightGBM. The inner folds choose the trees' size and number, and calibrate the probabilities."""
    x, x_new = unscaled(train.views, new)
    folds = train.inner_folds()[: 1 if train.is_costly else None]
    if train.is_regression:
        return np.column_stack([_boost(x, y, x_new, folds, {"objective": "l2"})[1] for y in train.y.T])
    if train.classes == 2:
        crossed, logits = (np.outer(z, [0, 1]) for z in _boost(x, train.y, x_new, folds, {"objective": "binary"}))
    else:
        crossed, logits = _boost(x, train.y, x_new, folds, {"objective": "multiclass", "num_class": train.classes})
    return calibrate([crossed], train.y[held_out(folds)])[1]([logits])


def catboost(train: Data, new: Views) -> np.ndarray:
    """The mean of five CatBoost models, each stopped early on the fifth of the rows that it leaves out."""
    from catboost import CatBoostClassifier, CatBoostRegressor  # only in the `benchmark` extra

    table = one_table(train.views, new)
    categories = np.flatnonzero(table.is_category).tolist()

    def frame(x: np.ndarray) -> pd.DataFrame:
        # CatBoost takes no NaN among categories, so a gap is a category of its own.
        return pd.DataFrame(x).fillna(dict.fromkeys(categories, -1)).astype(dict.fromkeys(categories, int))

    x = frame(table.train)
    x_new = frame(table.new)
    y = train.y.ravel()
    has_many_classes = not train.is_regression and train.classes > 5  # a split's cost grows with the classes
    settings = {
        "iterations": CATBOOST_TREES,
        "learning_rate": 0.1 if has_many_classes else 0.05,
        "border_count": 32 if has_many_classes else 254,
        "early_stopping_rounds": 50,
        "rsm": min(1.0, CATBOOST_COLUMNS / x.shape[1]),
        "cat_features": categories,
        "thread_count": 1,
        "random_seed": 0,
        "allow_writing_files": False,
        "verbose": False,
    }
    folds = train.folds()
    total = np.zeros((len(x_new), 1 if train.is_regression else train.classes))
    for rows, others in folds:
        if train.is_regression:
            model = CatBoostRegressor(**settings).fit(x.iloc[rows], y[rows], eval_set=(x.iloc[others], y[others]))
            total[:, 0] += model.predict(x_new, thread_count=1)
        else:
            others = others[np.isin(y[others], y[rows])]  # CatBoost refuses to score a class that it has not seen
            model = CatBoostClassifier(**settings).fit(x.iloc[rows], y[rows], eval_set=(x.iloc[others], y[others]))
            total[:, model.classes_] += model.predict_proba(x_new, thread_count=1)
    return total / len(folds)


def _boost(
    x: Matrix, y: np.ndarray, new: Matrix, folds: list[Fold], task: dict[str, str | int]
) -> tuple[np.ndarray, np.ndarray]:
    """Raw scores out of the inner folds, and for the new rows."""
    import lightgbm  # only in the `benchmark` extra

    x, new = (rows if isinstance(rows, np.ndarray) else sparse.csr_matrix(rows) for rows in (x, new))
    is_dense = isinstance(x, np.ndarray)
    classes = int(task.get("num_class", 1))
    common = task | {
        "learning_rate": 0.2 if classes > 5 else 0.1,  # a round costs a tree per class
        "max_bin": 31,
        "min_data_in_bin": 1,
        "min_data_in_leaf": int(np.clip(len(y) // (10 * classes), 3, 10)),
        "lambda_l2": 0.1,
        "max_delta_step": 0 if task["objective"] == "l2" else 2,
        "feature_fraction": min(0.5, 2 * x.shape[1] ** -0.5) if is_dense else 0.2,
        "force_col_wise": True,
        "num_threads": 1,
        "verbosity": -1,
        "seed": 0,
    }
    table = lightgbm.Dataset(x, y, params=common)
    trials = []
    for leaves in (4, 16):
        settings = common | {"num_leaves": leaves}
        stop = lightgbm.early_stopping(10, verbose=False, min_delta=2e-3 * (y.var() if y.dtype.kind == "f" else 1))
        result = lightgbm.cv(settings, table, 500, folds=folds, callbacks=[stop], return_cvbooster=True)
        curve = cast(list[float], next(values for name, values in result.items() if name.endswith("-mean")))
        trials.append((curve[-1], len(curve), settings, cast(lightgbm.CVBooster, result["cvbooster"]).boosters))
    _, rounds, settings, boosters = min(trials, key=itemgetter(0))

    def raw_scores(booster: lightgbm.Booster, rows: Matrix) -> np.ndarray:
        return np.asarray(booster.predict(rows, num_iteration=rounds, raw_score=True, num_threads=1))

    parts = [raw_scores(booster, x[rows]) for booster, (_, rows) in zip(boosters, folds, strict=True)]
    return out_of_fold(parts, folds), raw_scores(lightgbm.train(settings, table, rounds), new)
