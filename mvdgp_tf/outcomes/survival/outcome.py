"""Right-censored times. y is [N, 2]: the time, and 1 if the event was seen then."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np

from mvdgp_tf.data.targets import numeric_targets
from mvdgp_tf.data.views import PerRow
from mvdgp_tf.metrics import survival as survival_metrics
from mvdgp_tf.metrics.scores import Score
from mvdgp_tf.outcomes.base import Outcome, Outputs
from mvdgp_tf.outcomes.conflict import normal_conflict
from mvdgp_tf.outcomes.reading import TargetTable
from mvdgp_tf.outcomes.reporting import Colouring
from mvdgp_tf.outcomes.survival.events import as_events, check_events
from mvdgp_tf.outcomes.survival.intervals import Intervals
from mvdgp_tf.pages.content import Columns, Quality, number

if TYPE_CHECKING:
    from mvdgp_tf.outcomes.baselines import Baseline

_SCORES = {
    "concordance": Score("concordance", "pairs whose events are put in the right order; 0.5 is chance", True),
    "integrated_brier_score": Score("integrated Brier score", "the error of the curves; lower is better", False),
}
_POINTS_AT_ONCE = 2**18  # of the curves, each of which takes a quadrature


class _HeadWithCurves(Protocol):
    def curves(self, risk: np.ndarray, risk_std: np.ndarray, times: np.ndarray) -> tuple[Any, Any]: ...


@dataclass(frozen=True, eq=False)
class Survival(Outcome, name="survival"):
    """The prediction is a risk: the log of a row's hazard ratio."""

    task = "survival"
    main_score = "concordance"
    score_table = _SCORES
    field_names = ("time", "event")
    prediction = "risk"
    default_likelihood = "survival"
    words = "the time to an event"

    times: np.ndarray
    """[K]: those of the output "survival"."""

    @classmethod
    def of(cls, times: Sequence[float] | np.ndarray) -> "Survival":
        """Make the outcome.

        :param times: at which the curves are given.
        :return: the outcome.
        """
        return cls(np.array(["risk"]), np.array(times))

    @classmethod
    def read(cls, y: PerRow) -> PerRow:
        return as_events(y)

    @classmethod
    def from_targets(cls, y: np.ndarray, column_names: Sequence[object] | None) -> "Survival":
        return cls.of(Intervals.of(check_events(numeric_targets(y))).ends)

    def targets(self, y: np.ndarray) -> np.ndarray:
        return check_events(numeric_targets(y))

    def description(self) -> dict[str, Any]:
        return {"outcome": self.name, "classes": None, "times": self.times.tolist()}

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> "Survival":
        return cls.of(description["times"])

    def score(self, y: np.ndarray, prediction: np.ndarray, weights: np.ndarray) -> float:
        """Harrell's concordance."""
        return survival_metrics.concordance(y, prediction, weights)

    def scores(self, y: np.ndarray, outputs: Outputs) -> dict[str, Any]:
        followed = self.followed(y)
        brier = survival_metrics.integrated_brier_score(y, outputs["survival"][:, followed], self.times[followed])
        return {"concordance": survival_metrics.concordance(y, outputs["risk"]), "integrated_brier_score": brier}

    def followed(self, y: np.ndarray) -> np.ndarray:
        """Mark the times at which curves can be judged. Later, a few rows would decide.

        :param y: the targets.
        :return: [K]: the first time, and those at which a tenth of the rows are left.
        """
        return self.times <= max(np.quantile(y[:, 0], 0.9), self.times[0])

    def median_times(self, outputs: Outputs) -> np.ndarray:
        """Read the median survival times off the curves.

        :param outputs: for some rows.
        :return: [N]: the first of the times at which half of such rows have had their event; NaN if that is later.
        """
        return np.r_[self.times, np.nan][np.sum(outputs["survival"] > 0.5, 1)]

    def columns(self, outputs: Outputs) -> dict[str, np.ndarray]:
        curves = {f"survival_{time:.10g}": part for time, part in zip(self.times, outputs["survival"].T, strict=True)}
        risk = {"risk": outputs["risk"], "risk_std": outputs["risk_std"], "median_time": self.median_times(outputs)}
        return risk | curves

    def uncertainty(self, outputs: Outputs) -> np.ndarray:
        return outputs["risk_std"]

    def strata(self, y: np.ndarray) -> np.ndarray:
        return y[:, 1].astype(int)

    def marker_targets(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Over the share of events, a martingale residual's slope is one Newton step towards the log hazard ratio."""
        intervals = Intervals.of(y)
        residuals = intervals.residuals(y, intervals.hazards(y, np.ones(len(y))))
        return residuals / y[:, 1].mean(), self.names

    def conflict(self, one: Outputs, others: Outputs, nothing: Outputs) -> np.ndarray:
        parts = (one, others, nothing)
        return normal_conflict([part["risk"] for part in parts], [part["risk_std"] ** 2 for part in parts])

    # In a report.

    def report_section(self, y: np.ndarray, outputs: Outputs, scores: Mapping[str, Any]) -> Quality:
        from mvdgp_tf.outcomes.survival.report import section

        shown = self.followed(y)
        return section(y, outputs["risk"], outputs["survival"][:, shown], self.times[shown], scores["concordance"])

    def row_table(self, y: np.ndarray | None, outputs: Outputs) -> tuple[Columns, np.ndarray]:
        table: Columns = {}
        if y is not None:
            table["Actual"] = [f"{'event at' if seen else 'none until'} {number(time)}" for time, seen in y]
        late = f"after {number(self.times[-1])}"
        table["Median time"] = [late if np.isnan(time) else str(number(time)) for time in self.median_times(outputs)]
        table["Risk"] = list(map(number, outputs["risk"]))
        table["Standard deviation"] = list(map(number, outputs["risk_std"]))
        return table, np.zeros(len(outputs["risk"]), int)

    def colouring(self, y: np.ndarray | None, outputs: Outputs) -> Colouring:
        """Always the risk, since a censored time says little."""
        return super().colouring(None, outputs)

    # In a cross-validation.

    def baseline_outputs(self, baseline: "Baseline", y: np.ndarray, y_new: np.ndarray) -> Outputs:
        from mvdgp_tf.outcomes.survival.baselines import predict_risks

        return predict_risks(baseline, y, self.times)

    def fold_outputs(self, outputs: Outputs, head: object, y: np.ndarray) -> Outputs:
        """Each fold's model has times of its own, so its curves are computed again."""
        risk = outputs["risk"]
        std = outputs["risk_std"]
        batches = np.array_split(np.arange(len(risk)), len(risk) * len(self.times) // _POINTS_AT_ONCE + 1)
        curves = [cast(_HeadWithCurves, head).curves(risk[rows], std[rows], self.times)[0] for rows in batches]
        return {"risk": risk, "risk_std": std, "survival": np.concatenate(curves)}

    # In the command.

    @classmethod
    def from_training_table(cls, y: TargetTable, source: str, is_chosen: bool) -> TargetTable:
        return as_events(y.set_axis(cls.field_names, axis=1))

    @classmethod
    def table_strata(cls, y: TargetTable) -> np.ndarray:
        return y["event"].to_numpy(int)

    @classmethod
    def table_words(cls, y: TargetTable) -> str:
        return f"survival, with {int(y['event'].sum()):,} events in {len(y):,} rows"

    def from_table(self, y: TargetTable, names: Sequence[str] | None, source: str, is_chosen: bool) -> TargetTable:
        return self.from_training_table(y, source, is_chosen)
