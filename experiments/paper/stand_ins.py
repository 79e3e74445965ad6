"""The defaults beside logistic regression on data unlike the paper's, cut from real sets or generated.

python -m experiments.paper.stand_ins
"""

import argparse
from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from experiments.paper.classification import Views, load, score_method, take
from experiments.paper.methods import BASELINES, deep_gp
from experiments.records import Records, markdown

Split = tuple[Views, np.ndarray, Views, np.ndarray]


def cut(views: Views, y: np.ndarray, train_rows: int, seed: int) -> Split:
    train, test = train_test_split(np.arange(len(y)), train_size=train_rows, stratify=y, random_state=seed)
    return take(views, train), y[train], take(views, test), y[test]


def few_rows(seed: int) -> Split:
    return cut(*load("MFeat"), 80, seed)


def many_classes(seed: int) -> Split:
    """A class is a pair of MFeat digits, and each view holds both digits' features."""
    views, digits = load("MFeat")
    generator = np.random.default_rng(seed)
    y = np.repeat(np.arange(100), 20)
    pair = []
    for wanted in (y // 10, y % 10):
        rows = np.empty(len(y), int)
        for digit in range(10):
            rows[wanted == digit] = generator.permutation(np.flatnonzero(digits == digit))
        pair.append(rows)
    first = ("fou", "kar", "mor")
    second = ("fac", "zer", "pix")
    joined = {f"{a}+{b}": np.hstack([views[a][pair[0]], views[b][pair[1]]]) for a, b in zip(first, second, strict=True)}
    return cut(joined, y, 1600, seed)


def word_counts(seed: int) -> Split:
    """Documents of very unequal length from a topic model with Zipf word frequencies, as a body and a title."""
    generator = np.random.default_rng(seed)
    words = 4000
    classes = 8
    rows = 2500
    topics = generator.gamma(0.5, size=(30, words)) / np.arange(10, words + 10)
    topics /= topics.sum(1, keepdims=True)
    y = generator.integers(classes, size=rows)
    mixtures = generator.gamma(0.1 + 0.8 * (np.arange(30) % 15 == y[:, None]))
    rates = mixtures / mixtures.sum(1, keepdims=True) @ topics
    lengths = generator.lognormal(4.5, 0.8, (rows, 1))
    return cut(
        {"body": generator.poisson(lengths * rates), "title": generator.poisson(8 * rates[:, :1000])}, y, 1500, seed
    )


def rare_class(seed: int) -> Split:
    views, y = load("Ads")
    negatives = np.flatnonzero(y == 0)
    rows = np.append(
        negatives, np.random.default_rng(seed).choice(np.flatnonzero(y), len(negatives) // 49, replace=False)
    )
    return cut(take(views, rows), y[rows], 1900, seed)


def noise_view(seed: int) -> Split:
    views, y = load("MFeat")
    noise = np.random.default_rng(seed).standard_normal((len(y), 200))
    return cut({"fou": views["fou"], "mor": views["mor"], "noise": noise}, y, 600, seed)


STAND_INS: dict[str, Callable[[int], Split]] = {
    "80 rows": few_rows,
    "100 classes of 16 rows": many_classes,
    "sparse word counts": word_counts,
    "2% positives": rare_class,
    "a view of noise": noise_view,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    records = Records("stand_ins")
    for seed in range(parser.parse_args().seeds):
        for name, make in STAND_INS.items():
            for method, fit in (("defaults", deep_gp), ("logistic", BASELINES["logistic"])):
                records.once({"data": name, "method": method, "seed": seed}, score_method, fit, *make(seed))
    table = pd.DataFrame(records.rows).drop(columns="seed").groupby(["data", "method"], sort=False).mean()
    print(markdown(table.round(3).reset_index()))


if __name__ == "__main__":
    main()
