"""One quantity per row, or several, of which some may be NaN."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mvdgp_tf.analysis import metrics
from mvdgp_tf.analysis.kinds.base import Kind, Outputs, normal_conflict
from mvdgp_tf.data.targets import numeric_targets


@dataclass(frozen=True, eq=False)
class Numbers(Kind):
    outcome, main_score, prediction = "numbers", "r2", "mean"

    units: np.ndarray
    """[T]: several targets are compared in their standard deviations on the training rows."""

    @property
    def task(self) -> str:
        return f"regression on {len(self.names):,} target{'s' * (len(self.names) > 1)}"

    def targets(self, y: np.ndarray) -> np.ndarray:
        if y.shape[1] != len(self.names):
            raise ValueError(f"The target has {y.shape[1]} column(s), but the model predicts {len(self.names)}.")
        return numeric_targets(y)

    def scores(self, y: np.ndarray, outputs: Outputs) -> dict[str, Any]:
        columns = zip(self.names.tolist(), ~np.isnan(y.T), y.T, outputs["mean"].T, outputs["variance"].T, strict=True)
        by_target = {
            name: metrics.regression_scores(truth[known], mean[known], np.sqrt(variance[known])) if known.any() else {}
            for name, known, truth, mean, variance in columns
        }
        scores = pd.DataFrame(by_target).to_dict("index") if len(by_target) > 1 else by_target[self.names[0]]
        return {**scores, "log_density": float(outputs["log_density"].mean())}

    def errors(self, y: np.ndarray, outputs: Outputs) -> np.ndarray:
        return np.ma.masked_invalid(((y - outputs["mean"]) / self.units) ** 2).mean(1).filled(0.0)

    def uncertainty(self, outputs: Outputs) -> np.ndarray:
        return np.mean(outputs["variance"] / self.units**2, 1)

    def columns(self, outputs: Outputs) -> dict[str, np.ndarray]:
        parts = {"prediction": outputs["mean"], "std": np.sqrt(outputs["variance"])}
        parts |= {name: outputs[name] for name in ("aleatoric", "epistemic")}
        suffixes = [f"_{name}" for name in self.names] if len(self.names) > 1 else [""]
        return {f"{key}{suffix}": part[:, i] for key, part in parts.items() for i, suffix in enumerate(suffixes)}

    def codes(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return y, self.names

    def conflict(self, one: Outputs, others: Outputs, nothing: Outputs) -> np.ndarray:
        parts = one, others, nothing
        return normal_conflict([part["mean"] for part in parts], [part["variance"] for part in parts]).sum(1)

    def misfits(self, y: np.ndarray, outputs: Outputs) -> np.ndarray:
        return np.abs(y - outputs["mean"]) / np.sqrt(outputs["variance"])
