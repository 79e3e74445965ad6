"""Held-out log loss against time, with and without pre-training, whose own time counts.

python -m experiments.paper.pretraining
"""

import argparse
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from experiments.paper import classification
from experiments.paper.curves import Curve, follow_fit
from experiments.paper.methods import PAPER_MODEL, PAPER_TRAINING
from experiments.records import RESULTS, Records, in_new_process, markdown

_PAPER = PAPER_MODEL | PAPER_TRAINING
# Without pre-training, a fit gets more epochs, to make up for most of the time that it saves.
RUNS: dict[str, dict[str, Any]] = {
    "paper's settings, pre-trained": _PAPER | {"pretrain": "adam"},
    "paper's settings, not pre-trained": _PAPER | {"pretrain": False, "epochs": 300},
    "guided": {"pretrain": "closed_form"},
    "guided, not pre-trained": {"pretrain": False, "epochs": 150},
}


def measure(task: str, run: str) -> dict[str, Any]:
    views, y, test_views, test_y = classification.split(*classification.load(task), repeat=0, fold=0)
    curve = Curve(test_y)
    follow_fit(curve, views, y, test_views, **RUNS[run] | {"prediction_samples": 32})
    return {"points": curve.points}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=classification.TASKS, default=["Washington", "Wisconsin"])
    tasks = parser.parse_args().tasks
    records = Records("pretraining")
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    table = []
    for task, axes in zip(tasks, figure.subplots(1, len(tasks), squeeze=False)[0], strict=True):
        for index, run in enumerate(RUNS):
            points = pd.DataFrame(
                records.once({"task": task, "run": run}, in_new_process, measure, task, run)["points"]
            )
            style = {"color": f"C{index // 2}", "linestyle": "--" if index % 2 else "-"}
            axes.semilogx(points["seconds"], points["log loss"], label=run, **style)
            table.append({"task": task, "run": run, **points.iloc[-1], "lowest log loss": points["log loss"].min()})
        axes.set(title=task, xlabel="seconds since the call to fit", ylabel="held-out log loss")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(RUNS))
    figure.savefig(RESULTS / "pretraining.png", dpi=90)
    print(markdown(pd.DataFrame(table).round(3)))


if __name__ == "__main__":
    main()
