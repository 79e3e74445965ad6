"""The defaults beside tuned baselines, on the same folds. Stop it at any time; it goes on where it was.

python -m experiments.leaderboard
python -m experiments.leaderboard --sets cll corn --methods MvDGP --again
python -m experiments.leaderboard --show
"""

import argparse
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import pandas as pd

from experiments.leaderboard import plot, sets, summary
from experiments.leaderboard.methods import METHODS, methods_for, score
from experiments.records import Records

KEY = ["set", "method", "seed", "fold"]


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--sets", nargs="+", metavar="NAME", help=f"NAME.npz in --data, NAME:VIEW, or: {' '.join(sets.SETS)}"
    )
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seed", type=int, default=0, help="of the five-fold split")
    parser.add_argument("--folds", type=int, choices=range(1, 6), default=5, help="how many of the five folds to run")
    parser.add_argument("--data", type=Path, default=sets.default_folder(), help="by default $MVDGP_DATA_DIR/suite")
    parser.add_argument("--again", action="store_true", help="repeat stored runs too; the newest is the one shown")
    parser.add_argument("--show", action="store_true", help="run nothing, and print what is stored")
    arguments = parser.parse_args(argv)
    absent = [name for name in arguments.sets or () if not sets.is_available(name, arguments.data)]
    if absent and not arguments.show:
        parser.error(f"{arguments.data} has no {absent[0]}.npz. Give the folder of the sets with --data.")
    return arguments


def _score_fold(method: str, data: sets.Data, fold: int, seed: int) -> dict[str, float]:
    return score(method, *data.split(fold, seed))


def run(records: Records, arguments: argparse.Namespace) -> None:
    for name in arguments.sets or sets.SETS:
        if not sets.is_available(name, arguments.data):
            print(f"Skipping {name}, which is not in {arguments.data}.")
            continue
        data = sets.load(name, arguments.data)
        methods = [method for method in methods_for(data) if method in arguments.methods]
        for method, fold in product(methods, range(arguments.folds)):
            key = dict(zip(KEY, (name, method, arguments.seed, fold), strict=True))
            records.once(key, _score_fold, method, data, fold, arguments.seed, again=arguments.again)


def main(argv: Sequence[str] | None = None) -> None:
    arguments, records = parse(argv), Records("leaderboard")
    if not arguments.show:
        run(records, arguments)
    runs = pd.DataFrame(records.rows or dict.fromkeys(KEY, ())).drop_duplicates(KEY, keep="last")
    runs = runs[(runs["seed"] == arguments.seed) & (runs["fold"] < arguments.folds)]
    chosen = runs[runs["method"].isin(arguments.methods if arguments.show else METHODS)]
    chosen = chosen[chosen["set"].isin(arguments.sets)] if arguments.sets else chosen
    print("\n\n".join(summary.report(chosen)) if len(chosen) else "None of these runs is stored.")
    if (arguments.seed, arguments.folds) == (0, sets.FOLDS):  # the picture is always of the whole, reported board
        plot.draw(runs, records.path.with_suffix(".png"))


if __name__ == "__main__":
    main()
