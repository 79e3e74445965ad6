"""The time to the first step and for five folds, each in a new process, in turns with another checkout.

git worktree add ../release 8f13d4b
python -m experiments.speed.startup ../release
"""

import argparse
from pathlib import Path

import pandas as pd

from experiments.records import Records, markdown
from experiments.speed.tasks import HERE, in_checkout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("release", type=Path)
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    records = Records("startup")
    for turn in range(arguments.rounds):
        for task in ("first_step", "five_folds"):
            for name, checkout in (("release", arguments.release), ("now", HERE)):
                records.once({"round": turn, "task": task, "source": name}, in_checkout, checkout, task)
    table = pd.DataFrame(records.rows).drop(columns=["round", "task"]).groupby("source").median().T
    print(markdown(table.assign(ratio=table["now"] / table["release"]).round(2).reset_index(names="seconds")))


if __name__ == "__main__":
    main()
