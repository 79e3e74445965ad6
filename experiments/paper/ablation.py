"""What the DNN, the depth and fine-tuning are each worth: the defaults' scores with one part taken away or forced.

python -m experiments.paper.ablation
"""

import argparse
from typing import Any

import numpy as np
import pandas as pd

from experiments.leaderboard import sets
from experiments.records import Records, markdown
from mvdgp_tf import MvDGPClassifier

VARIANTS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "no DNN": {"dnn_epochs": 0},
    "keep_rows": {"keep_rows": True},
    "no fine-tuning": {"epochs": 0},
    "the paper's model": {"pretrain": "closed_form"},
    "the paper's model, no pre-training": {"pretrain": False},
}
ONE_LAYER = "no depth: one pooled GP on all columns"
SETS = ("Wisconsin", "cll", "product")


def product(rows: int) -> sets.Data:
    """Two views of ten columns, and the sign of the product of their first ones. Neither view says anything alone."""
    a, b = np.random.default_rng(0).standard_normal((2, rows, 10))
    return sets.Data({"a": a, "b": b}, (a[:, 0] * b[:, 0] > 0).astype(int), None)


def measure(variant: str, name: str, fold: int) -> dict[str, float]:
    train, test = (product(500) if name == "product" else sets.load(name, sets.default_folder())).split(fold, seed=0)
    if variant == ONE_LAYER:
        old, new = ({"all": np.hstack(list(part.views.values()))} for part in (train, test))
        model = MvDGPClassifier(dnn_epochs=0, epochs=0).fit(old, train.y, groups=train.groups)
    else:
        model = MvDGPClassifier(**VARIANTS[variant]).fit(train.views, train.y, groups=train.groups)
        new = test.views
    return {"accuracy": 100 * model.score(new, test.y), "log loss": -model.log_density(new, test.y).mean()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folds", type=int, default=2, help="how many of the leaderboard's five folds to run")
    records = Records("ablation")
    runs = [
        records.once({"variant": variant, "set": name, "fold": fold}, measure, variant, name, fold)
        for fold in range(parser.parse_args().folds)
        for variant in (*VARIANTS, ONE_LAYER)
        for name in SETS
    ]
    means = pd.DataFrame(runs).groupby(["variant", "set"], sort=False).mean()
    cells = means.apply(lambda row: f"{row['accuracy']:.1f} ({row['log loss']:.3f})", axis=1)
    print(markdown(cells.unstack(sort=False).reset_index()))


if __name__ == "__main__":
    main()
