"""Reconstructs a hidden limb in novel motions, as Hensman, Damianou and Lawrence did.

python -m experiments.gplvm.mocap
"""

import argparse
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from experiments.gplvm import bayesian_gplvm
from experiments.records import RESULTS, Records, in_new_process, markdown, peak_memory
from mvdgp_tf import DeepGPLVM, load
from mvdgp_tf.data.datasets import load_mocap
from mvdgp_tf.data.sources import Rows
from mvdgp_tf.keras import keras
from mvdgp_tf.models.gplvm import queries

LIMBS = {
    "leg": ("rfemur", "rtibia", "rfoot", "rtoes"),
    "arm": ("lhumerus", "lradius", "lwrist", "lhand", "lfingers", "lthumb"),
}
SEEDS = range(3)
SUBSETS = (500, 1000, 2000)
REGRESSORS = {
    "column mean": DummyRegressor(),
    "nearest frame": KNeighborsRegressor(1),
    "50 nearest frames": KNeighborsRegressor(50),
    "ridge regression": Ridge(),
}
PLOTTED = {"35_01": "walk", "127_06": "run", "17_10": "boxing"}

Imputer = Callable[[pd.DataFrame], tuple[Any, Any]]
"""From frames with gaps to their means and standard deviations, [N, 52]."""


@cache
def frames(split: str) -> pd.DataFrame:
    return pd.concat(load_mocap(split))


def limb_columns(limb: str) -> np.ndarray:
    return frames("train").columns.str.startswith(LIMBS[limb])


def without(limb: str, complete: pd.DataFrame) -> pd.DataFrame:
    return complete.mask(np.broadcast_to(limb_columns(limb), complete.shape))


def scores(impute: Imputer) -> dict[str, float]:
    """For each limb, the RMSE in degrees over its hidden cells, and the share of them inside the 95% interval."""
    result: dict[str, float] = {}
    for limb in LIMBS:
        mean, std = (np.asarray(part)[:, limb_columns(limb)] for part in impute(without(limb, frames("test"))))
        errors = mean - frames("test").to_numpy()[:, limb_columns(limb)]
        result |= {limb: np.sqrt(np.mean(errors**2)), f"{limb} covered": np.mean(abs(errors) < 1.96 * std)}
    return result


def regression(name: str) -> dict[str, float]:
    train = frames("train").to_numpy()
    test = frames("test").to_numpy()
    result = {}
    for limb in LIMBS:
        hidden = limb_columns(limb)
        model = make_pipeline(StandardScaler(), REGRESSORS[name]).fit(train[:, ~hidden], train[:, hidden])
        result[limb] = np.sqrt(np.mean((model.predict(test[:, ~hidden]) - test[:, hidden]) ** 2))
    return result


def fit_and_save(seed: int, path: Path) -> dict[str, float]:
    train = frames("train")
    began = time.process_time()
    wall = time.perf_counter()
    lvm = DeepGPLVM(random_state=seed).fit(train)
    costs = {"cpu seconds": time.process_time() - began, "wall seconds": time.perf_counter() - wall}
    lvm.save(path)
    return {**costs, "peak MB": peak_memory(), "bound": -lvm.history_["loss"][-1]}


def fitted(seed: int, folder: Path) -> DeepGPLVM:
    path = folder / f"seed{seed}.keras"
    Records("mocap_costs").once({"seed": seed}, in_new_process, fit_and_save, seed, path)
    if not path.exists():
        fit_and_save(seed, path)
    return load(path)


def ours(seed: int, folder: Path) -> dict[str, Any]:
    """The default answer's scores, and the RMSE of the decoder's part in it."""
    lvm = fitted(seed, folder)
    result = {**scores(partial(lvm.impute, return_std=True)), "calibration": lvm._calibrations[0]}
    lvm._calibrations = []
    alone = scores(partial(lvm.impute, return_std=True))
    return result | {f"{limb}, decoder alone": alone[limb] for limb in LIMBS}


def on_subset(size: int, folder: Path) -> dict[str, float]:
    generator = np.random.default_rng(0)
    path = folder / f"subset{size}.npz"
    subset = frames("train").to_numpy()[generator.choice(len(frames("train")), size, replace=False)]
    if not path.exists():
        design = fitted(0, folder).model_.design
        np.savez(path, **bayesian_gplvm.fit(subset, design.n_components, design.num_inducing, generator))
    parameters = np.load(path)
    model = bayesian_gplvm.as_latent_model(parameters, subset)

    def impute(gappy: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        ((mean, variance),) = queries.infer(model, Rows.checked(gappy, None, None, model.schemas), robust=False).views
        return mean, np.sqrt(variance)

    return {**scores(impute), "fit cpu seconds": float(parameters["seconds"])}


def step_times(rounds: int = 2, steps: int = 100) -> dict[str, float]:
    """The CPU milliseconds of a step on the training frames and on ten copies of them, in alternation."""
    times: dict[str, list[float]] = {"ms": [], "ms at ten times the rows": []}
    for _ in range(rounds):
        for measured, copies in zip(times.values(), (1, 10), strict=True):
            clock = _StepClock(steps)
            DeepGPLVM(validation_fraction=0).fit(np.tile(frames("train").to_numpy(), (copies, 1)), callbacks=[clock])
            measured.append(1000 * clock.seconds / steps)
    return {name: float(np.median(measured)) for name, measured in times.items()}


class _StepClock(keras.callbacks.Callback):
    """Times some steps after the first few, and ends the fit."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        self.steps = steps
        self.seconds = 0.0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if batch in (10, 10 + self.steps):
            self.seconds = time.process_time() - self.seconds
            self.model.stop_training = batch > 10


def plot(lvm: DeepGPLVM) -> Figure:
    figure = Figure(figsize=(10, 6.5), layout="constrained")
    channels = [("leg", "rfemur_0"), ("leg", "rtibia_0"), ("arm", "lhumerus_0"), ("arm", "lradius_0")]
    grid = figure.subplots(len(channels), len(PLOTTED), sharex="col", sharey="row")
    for column, (clip, motion) in zip(grid.T, PLOTTED.items(), strict=True):
        truth = frames("test").loc[clip].iloc[:600]
        answers = {limb: lvm.impute(without(limb, truth), return_std=True) for limb in LIMBS}
        for axes, (limb, channel) in zip(column, channels, strict=True):
            mean, std = (part[channel] for part in answers[limb])
            axes.fill_between(truth.index, mean - 1.96 * std, mean + 1.96 * std, alpha=0.25, label="95% interval")
            axes.plot(mean, label="reconstructed")
            axes.plot(truth[channel], "k", linewidth=1, label="true")
            axes.set_ylabel(f"{channel} (°)")
            axes.label_outer()
        column[0].set_title(f"{motion} ({clip})")
        column[-1].set_xlabel("frame")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, default=Path("build/mocap"), help="where fitted models are kept")
    folder = parser.parse_args().models
    records = Records("mocap")
    folder.mkdir(parents=True, exist_ok=True)
    for name in REGRESSORS:
        records.once({"model": name}, regression, name)
    for seed in SEEDS:
        records.once({"model": "DeepGPLVM", "seed": seed}, ours, seed, folder)
    for size in SUBSETS:
        records.once({"model": f"BayesianGPLVM, {size} frames", "robust": False}, on_subset, size, folder)
    Records("mocap_costs").once({"timed": "step"}, step_times)
    plot(fitted(0, folder)).savefig(RESULTS / "mocap.png", dpi=80)
    print(
        markdown(pd.DataFrame(records.rows).round(2)), markdown(pd.DataFrame(Records("mocap_costs").rows)), sep="\n\n"
    )


if __name__ == "__main__":
    main()
