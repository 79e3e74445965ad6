"""The GP-LVM's bound against time, with the adaptive rates and with five fixed ones.

python -m experiments.gplvm.adaptive_rate
"""

import time
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from experiments.records import RESULTS, Records, markdown
from mvdgp_tf import DeepGPLVM
from mvdgp_tf.data.datasets import load_mocap, load_oil_flow
from mvdgp_tf.keras import keras

FIXED_RATES = (0.003, 0.01, 0.03, 0.1, 0.3)
PROBLEMS: dict[str, Any] = {
    "motion capture": (lambda: pd.concat(load_mocap()), {"epochs": 5}),
    "oil flow": (lambda: load_oil_flow().views, {"n_components": 10, "num_inducing": 32, "epochs": 15}),
}


class Clock(keras.callbacks.Callback):
    """The CPU seconds from the end of the first step, which traces, to the end of each epoch."""

    def __init__(self) -> None:
        super().__init__()
        self.began: float | None = None
        self.seconds: list[float] = []
        self.rates: list[float] = []

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.began = self.began or time.process_time()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.seconds.append(time.process_time() - (self.began or 0.0))
        self.rates.append(float(self.model.natural_gradient.last_rates[0]))


def run(problem: str, rate: str | float) -> dict[str, list[float]]:
    read, options = PROBLEMS[problem]
    clock = Clock()
    losses = DeepGPLVM(rate=rate, validation_fraction=0, **options).fit(read(), callbacks=[clock]).history_["loss"]
    return {"seconds": clock.seconds, "bound": [-loss for loss in losses], "rates": clock.rates}


def plot(rows: list[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(10, 4), layout="constrained")
    shades = colormaps["viridis"](np.linspace(0.1, 0.9, len(FIXED_RATES)))
    styles: dict[Any, Any] = {rate: {"color": shade} for rate, shade in zip(FIXED_RATES, shades, strict=True)}
    styles |= {"kl": {"color": "crimson", "linewidth": 2.5}, "euclidean": {"color": "crimson", "linestyle": ":"}}
    for axes, problem in zip(figure.subplots(1, len(PROBLEMS)), PROBLEMS, strict=True):
        runs = [row for row in rows if row["problem"] == problem]
        for row in runs:
            axes.plot(row["seconds"], row["bound"], label=str(row["rate"]), **styles[row["rate"]])
        best = max(row["bound"][-1] for row in runs)
        axes.set(title=problem, xlabel="CPU seconds", ylabel="bound per row", ylim=(best - 12, best + 0.5))
    figure.legend(*axes.get_legend_handles_labels(), title="rate", loc="outside right center")
    return figure


def main() -> None:
    records = Records("adaptive_rate")
    for problem in PROBLEMS:
        for rate in ("kl", "euclidean", *FIXED_RATES):
            records.once({"problem": problem, "rate": rate}, run, problem, rate)
    plot(records.rows).savefig(RESULTS / "adaptive_rate.png", dpi=90)
    last = [{name: part[-1] if isinstance(part, list) else part for name, part in row.items()} for row in records.rows]
    print(markdown(pd.DataFrame(last)))


if __name__ == "__main__":
    main()
