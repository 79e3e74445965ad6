"""The defaults beside tuned baselines, on the same folds. Stop it at any time; it goes on where it was.

python -m experiments.leaderboard
python -m experiments.leaderboard --sets cll corn --methods MvDGP --again
python -m experiments.leaderboard --show
python -m experiments.leaderboard --methods AutoGluon --autogluon PATH/bin/python --folds 1
"""

import argparse
import os
import shutil
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import pandas as pd

from experiments.leaderboard import automl, cohorts, plot, sets, summary
from experiments.leaderboard.methods import AUTOGLUON, METHODS, OURS, methods_for, score
from experiments.records import Records

KEY = ["set", "method", "seed", "fold"]


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--sets",
        nargs="+",
        metavar="NAME",
        help=f"NAME.npz in --data, NAME/ in --cohorts, NAME:VIEW, or: {' '.join(sets.SETS)}",
    )
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seed", type=int, default=0, help="of the five-fold split")
    parser.add_argument("--folds", type=int, choices=range(1, 6), default=5, help="how many of the five folds to run")
    parser.add_argument("--data", type=Path, default=sets.default_folder(), help="by default $MVDGP_DATA_DIR/suite")
    parser.add_argument(
        "--cohorts", type=Path, default=cohorts.default_folder(), help="by default $MVDGP_DATA_DIR/cohorts"
    )
    parser.add_argument(
        "--autogluon",
        metavar="PYTHON",
        default=os.environ.get(automl.PYTHON_VARIABLE),
        help=f"the interpreter of AutoGluon's environment; by default ${automl.PYTHON_VARIABLE}",
    )
    parser.add_argument(
        "--autogluon-seconds", type=float, default=automl.DEFAULTS.cpu_seconds, help="the CPU time of one of its fits"
    )
    parser.add_argument("--again", action="store_true", help="repeat stored runs too; the newest is the one shown")
    parser.add_argument("--show", action="store_true", help="run nothing, and print what is stored")
    arguments = parser.parse_args(argv)
    if arguments.show:
        return arguments
    for name in arguments.sets or ():
        if not sets.is_available(name, arguments.data, arguments.cohorts):
            parser.error(f"{name} is in neither {arguments.data} nor {arguments.cohorts}. Give --data or --cohorts.")
    if arguments.autogluon and not shutil.which(arguments.autogluon):
        parser.error(f"{arguments.autogluon} is no program. Give the Python of AutoGluon's environment.")
    if not arguments.autogluon and AUTOGLUON in arguments.methods:
        advice = f"Name the Python of its environment with --autogluon or ${automl.PYTHON_VARIABLE}."
        if arguments.methods is not METHODS:
            parser.error(f"AutoGluon cannot run. {advice}")
        print(f"Skipping AutoGluon. {advice}")
        arguments.methods = [method for method in METHODS if method != AUTOGLUON]
    return arguments


def _score_fold(method: str, data: sets.Data, fold: int, arguments: argparse.Namespace) -> dict[str, float]:
    train, test = data.split(fold, arguments.seed)
    return score(method, train, test, automl.Settings(arguments.autogluon, arguments.autogluon_seconds))


def run(records: Records, arguments: argparse.Namespace) -> None:
    for name in arguments.sets or sets.SETS:
        if not sets.is_available(name, arguments.data, arguments.cohorts):
            print(f"Skipping {name}, which is in neither {arguments.data} nor {arguments.cohorts}.")
            continue
        data = sets.load(name, arguments.data, arguments.cohorts)
        methods = [method for method in methods_for(data) if method in arguments.methods]
        for method, fold in product(methods, range(arguments.folds)):
            key = dict(zip(KEY, (name, method, arguments.seed, fold), strict=True))
            records.once(key, _score_fold, method, data, fold, arguments, again=arguments.again)


def main(argv: Sequence[str] | None = None) -> None:
    arguments = parse(argv)
    records = Records("leaderboard")
    if not arguments.show:
        run(records, arguments)
    runs = pd.DataFrame(records.rows or dict.fromkeys(KEY, ())).drop_duplicates(KEY, keep="last")
    runs = runs[(runs["seed"] == arguments.seed) & (runs["fold"] < arguments.folds)]
    # Where our model has run on only some folds of a set, the others could not be compared.
    is_ours = runs["method"] == OURS
    in_set = is_ours.groupby(runs["set"]).transform("any")
    in_fold = is_ours.groupby([runs["set"], runs["fold"]]).transform("any")
    runs = runs.loc[(in_fold | ~in_set).astype(bool)]
    chosen = runs[runs["method"].isin(arguments.methods if arguments.show else METHODS)]
    chosen = chosen[chosen["set"].isin(arguments.sets)] if arguments.sets else chosen
    print("\n\n".join(summary.report(chosen)) if len(chosen) else "None of these runs is stored.")
    if (arguments.seed, arguments.folds) == (0, sets.FOLDS):  # the picture is always of the whole, reported board
        plot.draw(runs, records.path.with_suffix(".png"))


if __name__ == "__main__":
    main()
