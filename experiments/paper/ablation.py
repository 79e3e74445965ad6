"""What each part of the default model is worth: its loss with one option changed, over its loss with none.

python -m experiments.paper.ablation
python -m experiments.paper.ablation --sets cells product --variants "no DNN" --folds 1
"""

import argparse
import itertools
from typing import Any

import numpy as np
import pandas as pd

from experiments.leaderboard import sets
from experiments.leaderboard.methods import OURS, score
from experiments.records import Records, markdown

DEFAULTS = "defaults"
VARIANTS: dict[str, dict[str, Any]] = {
    DEFAULTS: {},
    "no DNN": {"dnn_epochs": 0},
    "DNN at any size": {"dnn_epochs": 500},
    "keep_rows": {"keep_rows": True},
    "no fine-tuning": {"epochs": 0},
    "the paper's model": {"pretrain": "closed_form"},
}
SETS = ("cll", "Wisconsin", "pd_speech", "hepatic_injury", "product", "pie", "cells", "ames", "white_wine", "mlc_churn")


def product(rows: int) -> sets.Data:
    """Two views of ten columns, and the sign of the product of their first ones. Neither view says anything alone."""
    a, b = np.random.default_rng(0).standard_normal((2, rows, 10))
    return sets.Data({"a": a, "b": b}, (a[:, 0] * b[:, 0] > 0).astype(int), None)


def measure(variant: str, name: str, fold: int) -> dict[str, float]:
    train, test = (product(500) if name == "product" else sets.load(name, sets.default_folder())).split(fold, seed=0)
    return score(OURS, train, test, **VARIANTS[variant])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sets", nargs="+", default=SETS, metavar="NAME", help="the leaderboard's, or product")
    parser.add_argument("--variants", nargs="+", default=list(VARIANTS), choices=VARIANTS)
    parser.add_argument("--folds", type=int, default=2, help="how many of the leaderboard's five folds to run")
    arguments = parser.parse_args()
    records = Records("ablation")
    variants = dict.fromkeys([DEFAULTS, *arguments.variants])
    runs = [
        records.once({"variant": variant, "set": name, "fold": fold}, measure, variant, name, fold)
        for name, fold, variant in itertools.product(arguments.sets, range(arguments.folds), variants)
    ]
    losses = pd.DataFrame(runs).groupby(["set", "variant"], sort=False)["loss"].mean().unstack(sort=False)
    print(markdown(losses.div(losses[DEFAULTS], axis=0).drop(columns=DEFAULTS).round(3).reset_index()))


if __name__ == "__main__":
    main()
