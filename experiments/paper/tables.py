"""Tables 2 and 3 of Zhu, Zhao and Sun, beside the published figures. Stop it at any time; it goes on where it was.

python -m experiments.paper.tables --methods defaults logistic --tasks Cornell MFeat --repeats 3
python -m experiments.paper.tables --repeats 1 --show
"""

import argparse
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.paper import classification
from experiments.paper.classification import COVERTYPE, ONE_AGAINST_REST, TASKS, WEBKB
from experiments.paper.methods import BASELINES, GP_METHODS, PAPER_METHODS
from experiments.records import Records, markdown

QUICK = {"epochs": 2, "dnn_epochs": 2, "svgp_epochs": 1, "num_inducing": 8, "batch_size": 200}
# The paper's hundreds of epochs at batch 20 would take days on CoverType.
SHORTENED = {"batch_size": 1024, "dnn_epochs": 10, "svgp_epochs": 1, "epochs": 3}
MOST_SCORED_ROWS = 20_000  # which measure an accuracy of 98% to within a tenth of a point
GROUPS = {"WebKB": WEBKB, "MFeat, one against rest": ONE_AGAINST_REST}
SCORES = {"accuracy": 2, "log loss": 3, "calibration error": 3, "seconds": 1}


def run(task: str, method: str, repeat: int, fold: int, options: dict[str, Any]) -> dict[str, Any]:
    if task in COVERTYPE and method in PAPER_METHODS:
        options = SHORTENED | options
    fit = BASELINES[method] if method in BASELINES else partial(GP_METHODS[method], **options)
    views, y, test_views, test_y = classification.split(*classification.load(task), repeat, fold)
    scored = np.sort(np.random.default_rng(0).permutation(len(test_y))[:MOST_SCORED_ROWS])
    return classification.score_method(fit, views, y, classification.take(test_views, scored), test_y[scored])


def summary(rows: Sequence[dict[str, Any]]) -> pd.DataFrame:
    """Means over the folds that were run, and over the tasks of a group where a method has them all."""
    runs = pd.DataFrame(rows)
    table = runs.groupby(["task", "method"]).agg(folds=("fold", "size"), **{name: (name, "mean") for name in SCORES})
    published = pd.read_csv(Path(__file__).with_name("published.csv"), index_col="task").stack().rename("published")
    table = table.join(published.rename_axis(["task", "method"])).reset_index()
    for group, tasks in GROUPS.items():
        members = (
            table[table["task"].isin(tasks)].groupby("method").filter(lambda part, all_=tasks: len(part) == len(all_))
        )
        means = members.groupby("method").agg({"folds": "sum", "published": "mean", **dict.fromkeys(SCORES, "mean")})
        table = pd.concat([table, means.reset_index().assign(task=group)])
    order = {name: place for place, name in enumerate([*GROUPS, *TASKS, *GP_METHODS, *BASELINES])}
    return table.sort_values(["task", "method"], key=lambda names: names.map(order)).round(SCORES | {"published": 2})


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--methods", nargs="+", choices=[*GP_METHODS, *BASELINES], default=[*GP_METHODS, *BASELINES])
    parser.add_argument("--repeats", type=int, default=3, help="of the five-fold split")
    parser.add_argument("--folds", type=int, default=5, help="how many of each repeat's five folds to run")
    parser.add_argument("--quick", action="store_true", help="one fold of Cornell with tiny models, to try the command")
    parser.add_argument("--show", action="store_true", help="print those of the chosen runs that are stored")
    arguments = parser.parse_args(argv)
    records, options = (Records("tables_quick"), QUICK) if arguments.quick else (Records("tables"), {})
    runs = product(range(arguments.repeats), range(arguments.folds), arguments.tasks, arguments.methods)
    if arguments.quick:
        runs = product([0], [0], ["Cornell"], arguments.methods)
    names = ("task", "method", "repeat", "fold")
    chosen = [(t, m, repeat, fold) for repeat, fold, t, m in runs if t in WEBKB or not m.endswith(("V1", "V2"))]
    for key in () if arguments.show else chosen:
        records.once(dict(zip(names, key, strict=True)), run, *key, options)
    rows = [row for row in records.rows if tuple(row[name] for name in names) in chosen]
    print(markdown(summary(rows)) if rows else "None of these runs is stored.")


if __name__ == "__main__":
    main()
