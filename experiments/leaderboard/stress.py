"""Whether the defaults stay unsure of noise, and find a signal that is buried in it. It resumes like the leaderboard.

python -m experiments.leaderboard.stress
python -m experiments.leaderboard.stress --checks "few columns" --again
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from experiments.leaderboard import sets
from experiments.leaderboard.methods import OURS, REFERENCE, score
from experiments.leaderboard.sets import Data
from experiments.records import Records, markdown
from mvdgp_tf.data.datasets import load_regression

Split = Callable[[Path, str, int], tuple[Data, Data]]
"""From the sets' folder, a set's name and a fold, the training and the test rows."""

KEY = ["check", "set", "side", "fold"]
SIDES = ("ours", "reference")


def plain(folder: Path, name: str, fold: int) -> tuple[Data, Data]:
    return sets.load(name, folder).split(fold)


def shuffled(folder: Path, name: str, fold: int) -> tuple[Data, Data]:
    """At most 2,000 rows, whose targets are dealt out at random."""
    if name == "concrete":
        views, y = load_regression(name)
        data = Data(views, y[:, None])
    else:
        data = sets.load(name, folder)
    generator = np.random.default_rng(0)
    data = data.take(generator.permutation(len(data.y))[:2000])
    return replace(data, y=generator.permutation(data.y)).split(fold)


def few_columns(folder: Path, name: str, seed: int) -> tuple[Data, Data]:
    """300 training and 2,000 test rows of 4,000 normal columns. Ten of them have means that differ by class."""
    generator = np.random.default_rng(seed)
    x = generator.standard_normal((2300, 4000))
    y = np.arange(2300) % 2
    x[:, generator.choice(4000, 10, replace=False)] += 0.37 * (2 * y[:, None] - 1)  # the best possible is 87.9%
    data = Data({"x": x}, y)
    return data.take(np.arange(300)), data.take(np.arange(300, 2300))


def with_noise_view(folder: Path, name: str, fold: int) -> tuple[Data, Data]:
    data = sets.load(name, folder)
    noise = np.random.default_rng(0).standard_normal((len(data.y), 5000))
    return replace(data, views=data.views | {"noise": noise}).split(fold)


class Check(NamedTuple):
    """Our method on `split`, beside a `reference` method on the same rows."""

    folds: dict[str, int]
    split: Split
    reference: tuple[str, Split]
    scores: list[str]
    goal: str
    passes: Callable[[pd.Series, pd.Series], bool]


CHECKS = {
    "shuffled labels": Check(
        {"nutrimouse": 5, "gse7390_5y": 5, "pd_speech": 3, "movies": 2, "wikipedia": 2},
        shuffled,
        (REFERENCE, shuffled),
        ["log loss"],
        "The log loss is at most 0.03 above that of the class frequencies.",
        lambda ours, reference: ours["log loss"] <= reference["log loss"] + 0.03,
    ),
    "shuffled targets": Check(
        {"corn": 5, "gdsc": 2, "concrete": 2},
        shuffled,
        (REFERENCE, shuffled),
        ["r2", "coverage"],
        # On a fold of 16 rows, the mean of the training rows has itself an R² well below zero.
        "R² is at most 0.05 below that of the training rows' mean, and the 95% intervals cover at least 90%.",
        lambda ours, reference: ours["r2"] > reference["r2"] - 0.05 and ours["coverage"] >= 0.9,
    ),
    "shuffled times": Check(
        {"gse7390": 5, "tcga_blca": 5, "metabric": 2},
        shuffled,
        (REFERENCE, shuffled),
        ["brier"],
        "The integrated Brier score is at most 0.01 above that of the Kaplan-Meier curve.",
        lambda ours, reference: ours["brier"] <= reference["brier"] + 0.01,
    ),
    "few columns": Check(
        {"10 of 4,000": 3},
        few_columns,
        ("L1 logistic", few_columns),
        ["accuracy", "log loss"],
        "The accuracy is at most 3 points below that of the tuned lasso.",
        lambda ours, reference: ours["accuracy"] >= reference["accuracy"] - 3,
    ),
    "noise view": Check(
        {"cll": 5, "pd_speech": 5, "Cornell": 5},
        with_noise_view,
        (OURS, plain),
        ["accuracy", "log loss"],
        "A view of 5,000 noise columns costs at most a point. The reference is the same model without it.",
        lambda ours, reference: ours["accuracy"] >= reference["accuracy"] - 1,
    ),
}


def run(records: Records, arguments: argparse.Namespace) -> None:
    for title, side in product(arguments.checks, SIDES):
        check = CHECKS[title]
        method, split = (OURS, check.split) if side == "ours" else check.reference
        if arguments.baselines_only and method == OURS:
            continue
        for name, folds in check.folds.items():
            for fold in range(folds):
                key = dict(zip(KEY, (title, name, side, fold), strict=True))
                records.once(key, score, method, *split(arguments.data, name, fold), again=arguments.again)


def report(runs: pd.DataFrame) -> Iterator[str]:
    for title, part in runs.groupby("check", sort=False):
        check = CHECKS[title]
        rows = []
        for name, folds in part.groupby("set", sort=False):
            sides = folds.groupby("side")[check.scores]
            table = sides.mean()[sides.size() == check.folds[name]].reindex(SIDES)
            verdict = (
                ""
                if table.isna().any(axis=None)
                else "yes"
                if check.passes(table.loc["ours"], table.loc["reference"])
                else "no"
            )
            rows.append([name, *table.T.round(3).to_numpy().ravel(), verdict])
        columns = ["Set", *(f"{score}, {side}" for score, side in product(check.scores, SIDES)), "Met"]
        yield f"### {title.capitalize()}\n\n{check.goal}\n\n{markdown(pd.DataFrame(rows, columns=columns))}"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--baselines-only", action="store_true", help="leave out the fits of this package")
    parser.add_argument("--data", type=Path, default=sets.default_folder(), help="by default $MVDGP_DATA_DIR/suite")
    parser.add_argument("--again", action="store_true", help="repeat stored runs too; the newest is the one shown")
    parser.add_argument("--show", action="store_true", help="run nothing, and print what is stored")
    arguments = parser.parse_args(argv)
    records = Records("stress")
    if not arguments.show:
        run(records, arguments)
    rows = [row for row in records.rows if row["check"] in arguments.checks]
    runs = pd.DataFrame(rows).drop_duplicates(KEY, keep="last")
    print("\n\n".join(report(runs)) if rows else "None of these runs is stored.")


if __name__ == "__main__":
    main()
