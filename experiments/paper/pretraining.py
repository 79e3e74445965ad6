"""The time to a given held-out log loss, with and without pre-training, whose own time counts.

python -m experiments.paper.pretraining
python -m experiments.paper.pretraining --tasks Wisconsin --models "the paper's settings"

The target is within 5% of the lowest log loss that the fit without pre-training reaches.
"""

import argparse
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.paper import classification
from experiments.paper.curves import Curve, follow_fit
from experiments.paper.methods import PAPER_MODEL, PAPER_TRAINING
from experiments.records import RESULTS, Records, in_new_process, markdown

_PAPER = PAPER_MODEL | {name: PAPER_TRAINING[name] for name in ("batch_size", "epochs", "learning_rate")}
MODELS: dict[str, tuple[dict[str, Any], float]] = {"the paper's settings": (_PAPER, 90.0), "our settings": ({}, np.inf)}
"""The options of each, and the seconds after which its fits are stopped."""
STARTS: dict[str, dict[str, Any]] = {
    "pre-trained": {"pretrain": "closed_form"},
    "not pre-trained": {"pretrain": False, "early_stopping": False},
}
_TEST_ROWS = 2000
_SLACK = 1.05


def measure(task: str, options: dict[str, Any], rows: int, limit: float) -> dict[str, Any]:
    views, y, test_views, test_y = classification.split(*classification.load(task), repeat=0, fold=0)
    generator = np.random.default_rng(0)
    train = generator.permutation(len(y))[:rows]
    test = generator.permutation(len(test_y))[:_TEST_ROWS]
    curve = Curve(test_y[test], limit=limit)
    follow_fit(
        curve,
        classification.take(views, train),
        y[train],
        classification.take(test_views, test),
        **options | {"prediction_samples": 8},
    )
    return {"points": curve.points}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=classification.TASKS, default=["MFeat", "C-1"])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rows", type=int, default=10_000, help="the most training rows")
    arguments = parser.parse_args()
    records = Records("pretraining")
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    table = []
    for task, axes in zip(arguments.tasks, figure.subplots(1, len(arguments.tasks), squeeze=False)[0], strict=True):
        for index, model in enumerate(arguments.models):
            curves = {}
            settings, limit = MODELS[model]
            for start, options in STARTS.items():
                key = {"task": task, "model": model, "start": start, "rows": arguments.rows}
                run = records.once(key, in_new_process, measure, task, settings | options, arguments.rows, limit)
                curves[start] = pd.DataFrame(run["points"])
            target = _SLACK * curves["not pre-trained"]["log loss"].min()
            for (start, points), style in zip(curves.items(), ("-", "--"), strict=True):
                axes.loglog(points["seconds"], points["log loss"], style, color=f"C{index}", label=f"{model}, {start}")
                reached = points["seconds"][points["log loss"] <= target].min()
                lowest = points["log loss"].min()
                table.append(
                    {
                        "task": task,
                        "run": f"{model}, {start}",
                        "target": target,
                        "seconds to it": reached,
                        "lowest": lowest,
                    }
                )
        axes.set(title=task, xlabel="seconds since the call to fit", ylabel="held-out log loss")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(RESULTS / "pretraining.png", dpi=90)
    print(markdown(pd.DataFrame(table).round(3)))


if __name__ == "__main__":
    main()
