"""Right-censored times: y is [N, 2], the time and the event."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mvdgp_tf.analysis import survival_metrics
from mvdgp_tf.analysis.kinds.base import Kind, Outputs, normal_conflict
from mvdgp_tf.data.events import Intervals, check_events
from mvdgp_tf.data.targets import numeric_targets


@dataclass(frozen=True, eq=False)
class Survival(Kind):
    outcome, main_score, prediction = "survival", "concordance", "risk"
    task = "the time to an event"

    times: np.ndarray
    """[K]: those of the output "survival"."""

    def targets(self, y: np.ndarray) -> np.ndarray:
        return check_events(numeric_targets(y))

    def followed(self, y: np.ndarray) -> np.ndarray:
        """[K]: the first time, and those at which a tenth of the rows are left. Later, a few rows would decide."""
        return self.times <= max(np.quantile(y[:, 0], 0.9), self.times[0])

    def scores(self, y: np.ndarray, outputs: Outputs) -> dict[str, Any]:
        followed = self.followed(y)
        brier = survival_metrics.integrated_brier_score(y, outputs["survival"][:, followed], self.times[followed])
        return {
            "concordance": survival_metrics.concordance(y, outputs["risk"]),
            "integrated_brier_score": brier,
        }

    def uncertainty(self, outputs: Outputs) -> np.ndarray:
        return outputs["risk_std"]

    def median_times(self, outputs: Outputs) -> np.ndarray:
        """[N]: the first of the times at which half of such rows have had their event; NaN if that is later."""
        return np.r_[self.times, np.nan][np.sum(outputs["survival"] > 0.5, 1)]

    def columns(self, outputs: Outputs) -> dict[str, np.ndarray]:
        curves = {f"survival_{time:.10g}": part for time, part in zip(self.times, outputs["survival"].T, strict=True)}
        risk = {"risk": outputs["risk"], "risk_std": outputs["risk_std"], "median_time": self.median_times(outputs)}
        return risk | curves

    def codes(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Over the share of events, a residual's slope is one Newton step towards the log hazard ratio."""
        intervals = Intervals.of(y)
        return intervals.residuals(y, intervals.hazards(y, np.ones(len(y)))) / y[:, 1].mean(), self.names

    def conflict(self, one: Outputs, others: Outputs, nothing: Outputs) -> np.ndarray:
        parts = one, others, nothing
        return normal_conflict([part["risk"] for part in parts], [part["risk_std"] ** 2 for part in parts])

    def strata(self, y: np.ndarray) -> np.ndarray:
        return y[:, 1].astype(int)
