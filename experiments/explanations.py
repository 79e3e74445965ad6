"""How well the explanations work, where the truth is planted or known.

python -m experiments.explanations
python -m experiments.explanations --checks conflict value
"""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

import mvdgp_tf
from experiments.leaderboard import sets
from experiments.leaderboard.sets import Data, Views
from experiments.records import Records, markdown

Scores = dict[str, float]
_PLANTED = 10
_COLUMNS = 2000
_ROWS = 300


def markers(name: str, seed: int, folder: Path) -> Scores:
    """The planted columns set the log odds, each by 1 per standard deviation, or are shifted by 0.7 in one class."""
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(_ROWS, 20 if name == "XOR" else _COLUMNS))
    signs = generator.choice([-1, 1], _PLANTED)
    y = generator.integers(2, size=_ROWS)
    if name == "XOR":
        y = (x[:, 0] * x[:, 1] > 0).astype(int)
    elif name == "shifted":
        x[:, :_PLANTED] += 0.7 * np.outer(y, signs)
    else:
        y = (x[:, :_PLANTED] @ signs + generator.logistic(size=_ROWS) > 0).astype(int)
    y = generator.permutation(y) if name == "shuffled" else y
    # The table does not depend on how well the model has been fitted, so the least fit will do.
    model = mvdgp_tf.MvDGPClassifier(pretrain=False, epochs=0, num_inducing=2).fit({"x": x}, y)
    table = model.column_importance({"x": x}, y)
    count = {"XOR": 2, "shuffled": 0}.get(name, _PLANTED)
    top = table[:count]
    selected = table["column"][table["selected"]]
    right = [c < count and (name == "XOR" or e * signs[c] > 0) for c, e in zip(top.column, top.effect, strict=True)]
    return {
        "planted at the top": int(sum(right)),
        "selected": len(selected),
        "false, %": 100 * (selected >= count).sum() / max(len(selected), 1),
        "runs with none selected, %": 100 * selected.empty,
    }


@cache
def _fitted(name: str, fold: int, folder: Path) -> tuple[Any, float, Data, Data]:
    """MFeat's columns are scaled to [0, 1] first, as Xu et al. do."""
    data = sets.load(name, folder)
    views = {key: view.astype(float) for key, view in data.views.items()}
    if name == "MFeat":
        views = {key: (view - view.min(0)) / np.ptp(view, axis=0).clip(1e-12) for key, view in views.items()}
    train, test = Data(views, data.y).split(fold)
    model = mvdgp_tf.MvDGPClassifier()
    start = time.process_time()
    return model.fit(train.views, train.y), time.process_time() - start, train, test


def _swapped(test: Data, rows: np.ndarray, generator: np.random.Generator) -> tuple[Views, np.ndarray]:
    """In each of `rows`, a random view comes from a test row of another class. Also a mask [N, V] of those."""
    views = {name: view.copy() for name, view in test.views.items()}
    mask = np.zeros((len(test.y), len(views)), bool)
    names = list(views)
    for row in rows:
        place = generator.integers(len(names))
        mask[row, place] = True
        views[names[place]][row] = test.views[names[place]][generator.choice(np.flatnonzero(test.y != test.y[row]))]
    return views, mask


def contributions(name: str, fold: int, folder: Path) -> Scores:
    model, fit_seconds, train, _ = _fitted(name, fold, folder)
    views = train.take(np.arange(1000) % len(train.y)).views
    start = time.process_time()
    explanation = model.explain(views)
    seconds = time.process_time() - start
    total = explanation.base + sum(columns.sum(1) for columns in explanation.columns.values())
    return {
        "largest gap": np.abs(total - model.predict_proba(views)).max(),
        "time over the fit's": seconds / fit_seconds,
    }


def conflict(name: str, fold: int, folder: Path) -> Scores:
    model, _, _, test = _fitted(name, fold, folder)
    generator = np.random.default_rng(fold)
    views, mask = _swapped(test, np.arange(len(test.y)), generator)
    clean, swapped = (model.view_conflict(rows).to_numpy() for rows in (test.views, views))
    truth = np.repeat([0, 1], len(mask))
    return {
        "AUROC of the view": roc_auc_score(truth, np.r_[clean[mask], swapped[mask]]),
        "AUROC of the row": roc_auc_score(truth, np.r_[clean.max(1), swapped.max(1)]),
        "accuracy, clean": 100 * model.score(test.views, test.y),
        "accuracy, all swapped": 100 * model.score(views, test.y),
    }


def robustness(name: str, fold: int, folder: Path) -> Scores:
    """Xu et al.'s protocol: noise of sd 0.5 on some views of 10% of the rows, and one view swapped in 40%."""
    model, _, _, test = _fitted(name, fold, folder)
    generator = np.random.default_rng(fold)
    count = len(test.y)
    accuracies = []
    for _ in range(5):
        views = _swapped(test, generator.permutation(count)[: round(0.4 * count)], generator)[0]
        for row in generator.permutation(count)[: round(0.1 * count)]:
            for key in generator.choice(list(views), generator.integers(len(views)) + 1, replace=False):
                views[key][row] += generator.normal(0, 0.5, views[key].shape[1])
        accuracies.append(100 * model.score(views, test.y))
    return {"accuracy": float(np.mean(accuracies))}


def value(name: str, run: int, folder: Path) -> Scores:
    """The log loss out of five folds with a second view, averaged over the first.

    For each first view, the best fixed choice is picked on the very rows that it is scored on.
    """
    fits = [_fitted(name, fold, folder) for fold in range(sets.FOLDS)]
    losses = []
    y = np.concatenate([test.y for *_, test in fits])
    names = list(fits[0][3].views)
    for first in names:
        others = [key for key in names if key != first]
        parts = []
        gains = []
        for model, _, _, test in fits:
            parts.append([model.predict_proba({first: test.views[first], key: test.views[key]}) for key in others])
            gains.append(model.view_value({first: test.views[first]})[others])
        answers = np.concatenate(parts, 1)
        chosen = np.concatenate(gains).argmax(1)
        fixed = [log_loss(y, answer) for answer in answers]
        losses.append([log_loss(y, answers[chosen, np.arange(len(y))]), np.mean(fixed), min(fixed)])
    return dict(zip(["by view_value", "at random", "best fixed view"], np.mean(losses, 0), strict=True))


CHECKS: dict[str, tuple[Callable[[str, int, Path], Scores], list[str], int]] = {
    "markers": (markers, ["log odds", "shifted", "shuffled", "XOR"], 10),
    "contributions": (contributions, ["pd_speech", "pie", "cub", "MFeat"], 3),
    "conflict": (conflict, ["pie", "cub", "hdigit", "MFeat"], 3),
    "robustness": (robustness, ["MFeat"], 5),
    "value": (value, ["MFeat"], 1),
}


def report(runs: pd.DataFrame) -> Iterator[str]:
    for check, part in runs.groupby("check", sort=False):
        means = part.drop(columns=["check", "run"]).dropna(axis=1).groupby("set", sort=False).mean()
        yield f"### {check}\n\n{markdown(means.map('{:.3g}'.format).reset_index())}"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--data", type=Path, default=sets.default_folder(), help="by default $MVDGP_DATA_DIR/suite")
    arguments = parser.parse_args(argv)
    records = Records("explanations")
    rows = []
    for check in arguments.checks:
        measure, names, runs = CHECKS[check]
        for name in names:
            for run in range(runs):
                rows.append(records.once({"check": check, "set": name, "run": run}, measure, name, run, arguments.data))
    print("\n\n".join(report(pd.DataFrame(rows))))


if __name__ == "__main__":
    main()
