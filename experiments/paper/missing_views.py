"""MFeat with views missing at random, with a view of noise, and with digits that were never seen.

python -m experiments.paper.missing_views
"""

import argparse
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import entropy
from sklearn.metrics import roc_auc_score

from experiments.paper.classification import Views, load, score_method, split, take
from experiments.paper.methods import BASELINES, deep_gp
from experiments.records import RESULTS, Records, markdown
from mvdgp_tf import MvDGPClassifier

METHODS = {"defaults": deep_gp, "logistic, mean filling": BASELINES["logistic"]}
SHARES = (0.0, 0.3, 0.5, 0.7)
UNSEEN = {"0-2": (0, 1, 2), "3-5": (3, 4, 5), "7-9": (7, 8, 9)}


def with_gaps(views: Views, share: float, seed: int) -> Views:
    generator = np.random.default_rng(seed)
    return {name: np.where(generator.random((len(view), 1)) < share, np.nan, view) for name, view in views.items()}


def missing(method: str, share: float, fold: int, repeat: int) -> dict[str, Any]:
    views, y = load("MFeat")
    return score_method(METHODS[method], *split(with_gaps(views, share, repeat), y, repeat, fold))


def noise_and_removal(repeat: int) -> dict[str, Any]:
    """The importance of each view, and the mean uncertainty as the last views are taken away from complete data."""
    views, y = load("MFeat")
    views = {**views, "noise": np.random.default_rng(repeat).standard_normal((len(y), 50))}
    train, train_y, test, test_y = split(views, y, repeat, 0)
    model = MvDGPClassifier().fit(train, train_y)
    nothing = {"noise": np.full_like(test["noise"], np.nan)}
    kept = [dict(list(test.items())[:count]) or nothing for count in range(len(test) - 1, -1, -1)]
    return {
        "importance": model.view_importance(test, test_y),
        "uncertainty with 6 to 0 views": [model.predict_uncertainty(part).total.mean() for part in kept],
        "probabilities with no view": model.predict_proba(nothing)[0].tolist(),
    }


def unseen_digits(digits: tuple[int, ...], repeat: int) -> dict[str, float]:
    train, train_y, test, test_y = split(*load("MFeat"), repeat, 0)
    known = ~np.isin(train_y, digits)
    is_new = np.isin(test_y, digits)
    ours = MvDGPClassifier().fit(take(train, known), train_y[known]).predict_uncertainty(test).total
    logistic = entropy(BASELINES["logistic"](take(train, known), train_y[known])(test), axis=1)
    return {"AUROC": roc_auc_score(is_new, ours), "logistic AUROC": roc_auc_score(is_new, logistic)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeat", type=int, default=0, help="the seed of the folds and of the gaps")
    parser.add_argument("--shares", nargs="+", type=float, default=SHARES, help="of the rows that lack each view")
    parser.add_argument("--gaps-only", action="store_true", help="leave out the view of noise and the unseen digits")
    arguments = parser.parse_args()
    records = Records("missing_views")
    repeat = arguments.repeat
    if not arguments.gaps_only:
        for name, digits in UNSEEN.items():
            print(records.once({"unseen": name, "repeat": repeat}, unseen_digits, digits, repeat))
        print(records.once({"added": "noise", "repeat": repeat}, noise_and_removal, repeat))
    runs = [
        records.once(
            {"method": method, "share": share, "fold": fold, "repeat": repeat}, missing, method, share, fold, repeat
        )
        for share in arguments.shares
        for fold in range(5 if share == 0.7 else 2)
        for method in METHODS
    ]
    table = pd.DataFrame(runs).groupby(["share", "method"])[["accuracy", "log loss", "calibration error"]].mean()
    figure = Figure(figsize=(5, 3.2), layout="constrained")
    axes = table["accuracy"].unstack().plot(ax=figure.subplots(), marker="o")
    axes.set(xlabel="share of rows that lack each view", ylabel="accuracy on MFeat, %")
    figure.savefig(RESULTS / "missing_views.png", dpi=90)
    print(markdown(table.round(3).reset_index()))


if __name__ == "__main__":
    main()
