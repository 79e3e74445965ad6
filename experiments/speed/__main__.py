"""Times the same deep GP in this package, stock GPflux and GPyTorch, in turns within one run.

python -m experiments.speed            # needs the `benchmark` extra, Linux, and a quiet machine
"""

import argparse
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.records import RESULTS, Records, markdown
from experiments.speed.problems import PROBLEMS
from experiments.speed.rounds import CONTENDERS, PEERS, TASKS, measure


def ratios(records: list[dict[str, Any]]) -> pd.DataFrame:
    """Each of our models against the faster peer."""
    rows = []
    for task, ours, record in product(TASKS, CONTENDERS, records):
        if ours in PEERS or not record[ours][task]:
            continue
        times = {name: np.median(record[name][task]) for name in (ours, *PEERS)}
        by_round = np.divide(record[min(PEERS, key=times.__getitem__)][task], record[ours][task])
        rows.append(
            {"task": task, "ours": ours, "shape": record["shape"]}
            | {f"{'our' if name == ours else name} ms": float(f"{time:.3g}") for name, time in times.items()}
            | {"ratio": round(float(np.median(by_round)), 1), "range": f"{by_round.min():.1f} to {by_round.max():.1f}"}
        )
    return pd.DataFrame(rows)


def plot(table: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    for axes, (task, part) in zip(figure.subplots(1, len(TASKS)), table.groupby("task", sort=False), strict=True):
        part.pivot(index="shape", columns="ours", values="ratio").plot.bar(ax=axes, rot=0, legend=False)
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set(title=task, xlabel="", ylabel="times the faster peer's speed")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--shapes", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    arguments = parser.parse_args()
    records = [Records("speed").once({"shape": shape}, measure, shape, arguments.rounds) for shape in arguments.shapes]
    table = ratios(records)
    plot(table, RESULTS / "speed.png")
    print(markdown(table))


if __name__ == "__main__":
    main()
