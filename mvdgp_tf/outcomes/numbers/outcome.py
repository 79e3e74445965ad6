"""One quantity per row, or several. y is [N, T], and one of several targets may be NaN."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from mvdgp_tf.data.targets import is_label_matrix, numeric_targets
from mvdgp_tf.data.views import PerRow
from mvdgp_tf.metrics import predictions as metrics
from mvdgp_tf.metrics.scores import LOG_DENSITY, NOT_NEGATIVE, Score
from mvdgp_tf.outcomes.base import TINY, Outcome, Outputs
from mvdgp_tf.outcomes.conflict import normal_conflict
from mvdgp_tf.outcomes.numbers.warp import RESOLUTION, TargetScale
from mvdgp_tf.outcomes.survival.events import is_survival
from mvdgp_tf.pages.content import Columns, Quality, number

if TYPE_CHECKING:
    from mvdgp_tf.outcomes.baselines import Baseline

_SCORES = {
    "rmse": Score("RMSE", "the typical error, in the target's units", False, NOT_NEGATIVE),
    "mae": Score("mean absolute error", "in the target's units", False, NOT_NEGATIVE),
    "r2": Score("R²", "the share of the variance that is explained", True, (-np.inf, 1.0)),
    "coverage": Score("coverage", "the rows inside their 95% intervals", True, is_percent=True),
    "log_density": LOG_DENSITY,
}


@dataclass(frozen=True, eq=False)
class Numbers(Outcome, name="numbers"):
    """Predictions are a mean and a variance for each target."""

    task = "regression"
    main_score = "r2"
    score_table = _SCORES
    prediction = "mean"
    headline_score = "rmse"
    default_likelihood = "gaussian"

    units: np.ndarray
    """[T]: several targets are compared in their standard deviations on the training rows."""
    target_scale: TargetScale | None = None
    """That of the outputs "location" and "spread", if the model has them. Intervals are even on it."""

    @classmethod
    def of(cls, std: Sequence[float] | np.ndarray, names: Sequence[object] | None) -> "Numbers":
        """Make the outcome.

        :param std: of each target on the training rows.
        :param names: of the targets, which are used if there is one for each.
        :return: the outcome. A single target stays in its own units.
        """
        names = names if names is not None and len(names) == len(std) else range(len(std))
        return cls(np.array(list(map(str, names))), np.array(std if len(std) > 1 else [1.0]))

    @classmethod
    def check_choice(cls, y: PerRow, is_chosen: bool) -> None:
        if is_survival(y):
            warnings.warn("y looks like times and events. For censored times, use MvDGPSurvival.", stacklevel=4)
        elif not is_chosen and is_label_matrix(y):
            warnings.warn("y is a 0/1 matrix. For several labels per row, use MvDGPClassifier.", stacklevel=4)

    @classmethod
    def from_targets(cls, y: np.ndarray, column_names: Sequence[object] | None) -> "Numbers":
        std = np.ma.masked_invalid(numeric_targets(y)).std(0).filled(0.0)
        return cls.of(std + TINY, column_names)

    def targets(self, y: np.ndarray) -> np.ndarray:
        if y.shape[1] != len(self.names):
            raise ValueError(f"y has {y.shape[1]} columns, but the model predicts {len(self.names)}.")
        return numeric_targets(y)

    def with_target_names(self, names: Sequence[object]) -> "Numbers":
        return replace(self, names=self.of(self.units, names).names)

    def description(self) -> dict[str, Any]:
        return {"outcome": self.name, "classes": None, "targets": self.names.tolist(), "units": self.units.tolist()}

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> "Numbers":
        return cls.of(description["units"], description.get("targets"))

    @property
    def words(self) -> str:
        return f"regression on {len(self.names):,} target{'s' * (len(self.names) > 1)}"

    def score(self, y: np.ndarray, prediction: np.ndarray, weights: np.ndarray) -> float:
        """R², averaged over the targets, each on the rows that have it."""
        from sklearn.metrics import r2_score

        by_target = [
            r2_score(y[rows, place], prediction[rows, place], sample_weight=weights[rows])
            for place, rows in enumerate(~np.isnan(y.T))
            if rows.any()
        ]
        return float(np.mean(by_target))

    def scores(self, y: np.ndarray, outputs: Outputs) -> dict[str, Any]:
        mean = outputs["mean"]
        std = np.sqrt(outputs["variance"])
        lower, upper = _central_95(outputs)
        by_target: dict[str, dict[str, float]] = {}
        for place, name in enumerate(self.names.tolist()):
            known = (~np.isnan(y[:, place]), place)
            by_target[name] = {}
            if known[0].any():
                is_inside = (lower[known] <= y[known]) & (y[known] <= upper[known])
                by_target[name] = metrics.regression_scores(y[known], mean[known], std[known])
                by_target[name]["coverage"] = float(is_inside.mean())
        scores = pd.DataFrame(by_target).to_dict("index") if len(by_target) > 1 else by_target[self.names[0]]
        return {**scores, "log_density": float(outputs["log_density"].mean())}

    def errors(self, y: np.ndarray, outputs: Outputs) -> np.ndarray:
        """Measure the mistakes.

        :param y: the targets.
        :param outputs: for the same rows.
        :return: each row's mean squared error, in `units`, [N].
        """
        return np.ma.masked_invalid(((y - outputs["mean"]) / self.units) ** 2).mean(1).filled(0.0)

    def columns(self, outputs: Outputs) -> dict[str, np.ndarray]:
        parts = {"prediction": outputs["mean"], "std": np.sqrt(outputs["variance"])}
        parts |= {name: outputs[name] for name in ("aleatoric", "epistemic", "lower", "upper") if name in outputs}
        suffixes = [f"_{name}" for name in self.names] if len(self.names) > 1 else [""]
        return {f"{key}{suffix}": part[:, i] for key, part in parts.items() for i, suffix in enumerate(suffixes)}

    def uncertainty(self, outputs: Outputs) -> np.ndarray:
        return np.mean(outputs["variance"] / self.units**2, 1)

    def nonconformity(self, y: np.ndarray, outputs: Outputs) -> np.ndarray:
        if self.target_scale is None:
            return np.abs(y - outputs["mean"]) / np.sqrt(outputs["variance"])
        return np.abs(self.target_scale.apply(y) - outputs["location"]) / outputs["spread"]

    def intervals(self, outputs: Outputs, coverage: float, limits: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        limits = ndtri(0.5 + coverage / 2) if limits is None else limits
        if self.target_scale is None:
            reach = limits * np.sqrt(outputs["variance"])
            return outputs["mean"] - reach, outputs["mean"] + reach
        reach = np.maximum(limits * outputs["spread"], RESOLUTION)
        return self.target_scale.undo(outputs["location"] - reach), self.target_scale.undo(outputs["location"] + reach)

    def conflict(self, one: Outputs, others: Outputs, nothing: Outputs) -> np.ndarray:
        parts = (one, others, nothing)
        means = [part.get("location", part["mean"]) for part in parts]
        variances = [part["spread"] ** 2 if "spread" in part else part["variance"] for part in parts]
        return normal_conflict(means, variances).sum(1)

    def coordinates(self, outputs: Outputs) -> np.ndarray:
        return outputs["mean"] / self.units

    # In a report.

    def report_section(self, y: np.ndarray, outputs: Outputs, scores: Mapping[str, Any]) -> Quality:
        from mvdgp_tf.outcomes.numbers import report

        names = self.names.tolist()
        distances = outputs["nonconformity"] if "nonconformity" in outputs else self.nonconformity(y, outputs)
        predictions = (outputs["mean"], *_central_95(outputs))
        return Quality(
            report.finding(scores, len(names)),
            tables=report.tables(names, scores, self.score_table),
            figures=report.figures(
                names, y, predictions, distances, self.errors(y, outputs), self.uncertainty(outputs)
            ),
        )

    def quantities(self, y: np.ndarray, outputs: Outputs) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        return {name: (y[:, place], outputs["mean"][:, place]) for place, name in enumerate(self.names.tolist())}

    def row_table(self, y: np.ndarray | None, outputs: Outputs) -> tuple[Columns, np.ndarray]:
        """Each row with its least certain target."""
        targets = np.argmax(outputs["variance"] / self.units**2, 1)
        cells = (np.arange(len(targets)), targets)
        mean = outputs["mean"][cells]
        std = np.sqrt(outputs["variance"][cells])
        # Enough digits to see the uncertainty, however far from zero the values lie.
        digits = int(np.clip(3 + np.log10(max(np.max(np.abs(mean) / std), 1)), 3, 15))
        table: Columns = {"Least certain target": list(self.names[targets])} if len(self.names) > 1 else {}
        if y is not None:
            table["Actual"] = [number(value, digits) for value in y[cells]]
        table["Predicted"] = [number(value, digits) for value in mean]
        table["Standard deviation"] = list(map(number, std))
        return table, targets

    # In a cross-validation.

    def baseline_outputs(self, baseline: "Baseline", y: np.ndarray, y_new: np.ndarray) -> Outputs:
        from mvdgp_tf.outcomes.numbers.baselines import regress

        return regress(baseline, y, y_new)


def _central_95(outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
    """The ends of the model's own 95% intervals, [N, T] each."""
    if "lower" in outputs:
        return outputs["lower"], outputs["upper"]
    reach = ndtri(0.975) * np.sqrt(outputs["variance"])
    return outputs["mean"] - reach, outputs["mean"] + reach
