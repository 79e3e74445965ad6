"""Right-censored times. y is [N, 2]: the time, and the place of the event's cause from 1, or 0 if there was none.

C counts causes, K the times of the curves and H horizons. With one cause, outputs and scores have no axis for it.
"""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mvdgp_tf.data.sources import Source
from mvdgp_tf.data.text import as_text, listed
from mvdgp_tf.data.views import PerRow
from mvdgp_tf.metrics import regression
from mvdgp_tf.metrics import survival as statistics
from mvdgp_tf.metrics.intervals import Estimate
from mvdgp_tf.metrics.risks import Risk
from mvdgp_tf.metrics.scores import Score
from mvdgp_tf.outcomes.base import Outcome, Outputs, enough_targets
from mvdgp_tf.outcomes.conflict import normal_conflict
from mvdgp_tf.outcomes.reading import TargetTable
from mvdgp_tf.outcomes.reporting import Colouring
from mvdgp_tf.outcomes.survival.curves import Curve, Curves, dense_times
from mvdgp_tf.outcomes.survival.events import as_events, find_causes, with_codes
from mvdgp_tf.outcomes.survival.intervals import Intervals
from mvdgp_tf.outcomes.survival.risk_groups import DEFAULT_GROUPS, even_cut_offs, group_names
from mvdgp_tf.pages.content import Columns, Quality, number

if TYPE_CHECKING:
    from mvdgp_tf.outcomes.baselines import Baseline

TIME_VARYING = "time_varying"
"""The name of the head whose effects change with time."""

_SCORES = {
    "concordance": Score("concordance", "pairs whose events are put in the right order; 0.5 is chance", True),
    "time_dependent_auc": Score("time-dependent AUC", "the same, for an event by the horizon against none", True),
    "integrated_brier_score": Score("integrated Brier score", "the error of the curves; lower is better", False),
}


class _SurvivalHead(Protocol):
    likelihood: Any

    def curves(self, outputs: Outputs, times: np.ndarray) -> Curves: ...
    def adopt(self, outcome: "Survival") -> None: ...


@dataclass(frozen=True, eq=False)
class Survival(Outcome, name="survival"):
    """The prediction is a risk for each cause: the log of a row's hazard ratio."""

    task = "survival"
    main_score = "concordance"
    score_table = _SCORES
    field_names = ("time", "event")
    cell_type = "events"
    option_names = ("censored", "horizons", "risk_groups")
    prediction = "risk"
    effect_name = "hazard_ratio"
    default_likelihood = "survival"

    times: np.ndarray
    """[K]: those of the outputs "survival" and "incidence"."""
    causes: np.ndarray = field(default_factory=lambda: np.ones(1, int))
    """[C], as the user calls them."""
    censored: tuple[str, ...] = ()
    """The user's own marks for no event."""
    horizons: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """[H]: the times of the output "horizon_risk"."""
    risk_groups: int = DEFAULT_GROUPS
    cut_offs: np.ndarray | None = None
    """[C, `risk_groups` - 1]: the risks between the groups, once an estimator's fit has fixed them."""

    @classmethod
    def of(
        cls,
        times: ArrayLike,
        causes: ArrayLike = (1,),
        censored: Iterable[str] = (),
        horizons: ArrayLike = (),
        cut_offs: ArrayLike | None = None,
    ) -> "Survival":
        """Make the outcome.

        :param times: at which the curves are given, with about as many events between each two.
        :param causes: their names.
        :param censored: the user's marks for no event.
        :param horizons: by default the median time of an event, to two digits.
        :param cut_offs: between the risk groups, if they have been fixed.
        :return: the outcome.
        """
        causes = np.array(causes)
        names = causes if len(causes) > 1 else np.array(["risk"])
        horizons = np.array(horizons if np.size(horizons) else [f"{np.median(np.array(times)):.2g}"], float)
        outcome = cls(names, np.array(times), causes, tuple(map(str, censored)), horizons)
        if cut_offs is None:
            return outcome
        return replace(outcome, risk_groups=np.shape(cut_offs)[1] + 1, cut_offs=np.array(cut_offs))

    @classmethod
    def read(cls, y: PerRow) -> PerRow:
        return as_events(y)

    @classmethod
    def from_targets(cls, y: np.ndarray, column_names: Sequence[object] | None) -> "Survival":
        return cls.from_training([y], column_names, {})

    @classmethod
    def from_training(
        cls, batches: Iterable[np.ndarray], column_names: Sequence[object] | None, options: Mapping[str, Any]
    ) -> "Survival":
        y = enough_targets(batches)
        censored = None
        if "censored" in options:
            censored = [as_text(mark) for mark in np.atleast_1d(np.array(options["censored"], object))]
        causes = find_causes(y, censored)
        times = Intervals.of(with_codes(y, causes, censored or ())).ends
        horizons = np.unique(_as_points(options.get("horizons", ()), "horizons"))
        if (horizons > times[-1]).any():
            warnings.warn(
                f"The horizon {horizons[-1]:g} is after the last event, at {times[-1]:g}, so its risk is that by then. "
                "Horizons are in the units of the times.",
                stacklevel=2,
            )
        risk_groups = len(group_names(options.get("risk_groups", DEFAULT_GROUPS)))
        return replace(cls.of(times, causes, censored or (), horizons), risk_groups=risk_groups)

    def targets(self, y: np.ndarray) -> np.ndarray:
        return with_codes(y, self.causes, self.censored)

    def likelihood_for(self, source: Source) -> str:
        from mvdgp_tf.outcomes.survival.time_varying import effects_change

        return TIME_VARYING if effects_change(source) else self.default_likelihood

    def settle(self, head: object, outputs: Outputs) -> None:
        """Hand a fitted model this outcome, with cut-offs that part rows like its own into equal risk groups.

        :param head: the model's.
        :param outputs: for its training rows, out of sample if the fit has such.
        """
        cut_offs = even_cut_offs(self.by_cause(outputs["risk"]), self.risk_groups)
        cast(_SurvivalHead, head).adopt(replace(self, cut_offs=cut_offs))

    def description(self) -> dict[str, Any]:
        described = {"outcome": self.name, "classes": None, "times": self.times.tolist()}
        described |= {"causes": self.causes.tolist(), "horizons": self.horizons.tolist()}
        if self.cut_offs is not None:
            described |= {"risk_groups": group_names(self.risk_groups).tolist(), "cut_offs": self.cut_offs.tolist()}
        return described

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> "Survival":
        names = ("times", "causes", "horizons", "cut_offs")  # an export of format 2 has only the first
        return cls.of(**{name: description[name] for name in names if name in description})

    # Of predictions.

    @property
    def words(self) -> str:
        return "the time to an event" + (f" of {len(self.causes)} competing causes" if len(self.causes) > 1 else "")

    def by_cause(self, values: np.ndarray) -> np.ndarray:
        """Give an output the axis of the causes, which it lacks if there is only one.

        :param values: such as "risk" or "horizon_risk".
        :return: [N, C, ...].
        """
        return values if len(self.causes) > 1 else values[:, None]

    def incidence(self, outputs: Outputs) -> np.ndarray:
        """Read the chance of an event of each cause.

        :param outputs: for some rows.
        :return: by each of `times`, [N, C, K].
        """
        return outputs["incidence"] if len(self.causes) > 1 else 1 - outputs["survival"][:, None]

    def curves(self, head: object, outputs: Outputs, times: ArrayLike) -> Curves:
        """Compute rows' curves at a user's times.

        :param head: of the model.
        :param outputs: for some rows.
        :param times: which are checked.
        :return: the curves.
        """
        return cast(_SurvivalHead, head).curves(outputs, _as_points(times, "times"))

    def function_times(self, head: object) -> np.ndarray:
        """Choose the times at which `functions` takes its values.

        :param head: of the model.
        :return: from 0 to the last event.
        """
        return dense_times(cast(_SurvivalHead, head).likelihood.timeline)

    def functions(self, times: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Give curves in scikit-survival's form.

        :param times: from `function_times`, [T].
        :param values: at those, [N, T].
        :return: a function of time for each row, [N].
        """
        return np.fromiter((Curve(times, row) for row in values), object, len(values))

    def named_groups(self, outputs: Outputs) -> np.ndarray:
        """Name the rows' risk groups.

        :param outputs: for some rows.
        :return: such as "low" or "high", in the shape of the risks.
        """
        if "risk_group" not in outputs:
            raise ValueError("This model has no cut-offs between risk groups. Fit it again, as an MvDGPSurvival.")
        # A cross-validation averages over its repeats, and leaves a row that was never tested NaN.
        places = np.nan_to_num(outputs["risk_group"], nan=self.risk_groups).round().astype(int)
        return np.append(group_names(self.risk_groups), "")[places]

    def score(self, y: np.ndarray, prediction: np.ndarray, weights: np.ndarray) -> float:
        """Harrell's concordance, averaged over the causes that these rows have."""
        by_cause = enumerate(self.by_cause(prediction).T, 1)
        scores = [statistics.concordance(statistics.of_cause(y, cause), risk, weights) for cause, risk in by_cause]
        return float(pd.Series(scores).mean())

    def scores(self, y: np.ndarray, outputs: Outputs) -> dict[str, Any]:
        by_cause = [self._scores_of_cause(y, outputs, place) for place in range(len(self.causes))]
        return by_cause[0] if len(by_cause) == 1 else pd.DataFrame(by_cause, self.causes.astype(str)).to_dict()

    def _scores_of_cause(self, y: np.ndarray, outputs: Outputs, place: int) -> dict[str, float]:
        cause = place + 1
        risk = self.by_cause(outputs["risk"])[:, place]
        followed = self.followed(y)
        free = 1 - self.incidence(outputs)[:, place, followed]
        at_horizons = (y, self.by_cause(outputs["horizon_risk"])[:, place], self.horizons, cause)
        auc = statistics.time_dependent_auc(*at_horizons)
        scores = {
            "concordance": statistics.concordance(statistics.of_cause(y, cause), risk),
            "time_dependent_auc": float(pd.Series(auc).mean()),
            "integrated_brier_score": statistics.integrated_brier_score(y, free, self.times[followed], cause),
        }
        for horizon, area, error in zip(self.horizons, auc, statistics.brier_scores(*at_horizons), strict=True):
            scores |= {f"auc_at_{horizon:.10g}": float(area), f"brier_score_at_{horizon:.10g}": float(error)}
        return scores

    def followed(self, y: np.ndarray) -> np.ndarray:
        """Mark the times at which curves can be judged. Later, a few rows would decide.

        :param y: the targets.
        :return: [K]: the first time, and those at which a tenth of the rows are left.
        """
        return self.times <= max(np.quantile(y[:, 0], 0.9), self.times[0])

    def median_times(self, outputs: Outputs) -> np.ndarray:
        """Read the median survival times off the curves.

        :param outputs: for some rows.
        :return: [N]: the first of the times at which half of such rows have had an event; NaN if that is later.
        """
        return np.r_[self.times, np.nan][np.sum(outputs["survival"] > 0.5, 1)]

    def columns(self, outputs: Outputs) -> dict[str, np.ndarray]:
        parts = {name: outputs[name] for name in ("risk", "risk_std")}
        if "risk_group" in outputs:
            parts["risk_group"] = self.named_groups(outputs)
        if "horizon_risk" in outputs:  # which an export of format 2 lacks
            parts |= {f"risk_by_{time:.10g}": outputs["horizon_risk"][..., i] for i, time in enumerate(self.horizons)}
        suffixes = self._labels("_{}")
        risks = {
            key + suffix: self.by_cause(part)[:, i] for key, part in parts.items() for i, suffix in enumerate(suffixes)
        }
        curves = {f"survival_{time:.10g}": part for time, part in zip(self.times, outputs["survival"].T, strict=True)}
        return risks | {"median_time": self.median_times(outputs)} | curves

    def _labels(self, form: str) -> list[str]:
        """What tells each cause's column from the others', which is nothing if there is one cause."""
        return [form.format(cause) for cause in self.causes] if len(self.causes) > 1 else [""]

    def uncertainty(self, outputs: Outputs) -> np.ndarray:
        return self.by_cause(outputs["risk_std"]).mean(1)

    def strata(self, y: np.ndarray) -> np.ndarray:
        return y[:, 1].astype(int)

    def marker_targets(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Over the share of events, a martingale residual's slope is one Newton step towards the log hazard ratio."""
        intervals = Intervals.of(y)
        residuals = intervals.residuals(y, intervals.hazards(y, np.ones(len(y))))
        shares = np.bincount(y[:, 1].astype(int))[1:] / len(y)
        seen = np.flatnonzero(shares)
        return residuals[:, seen] / shares[seen], self.names[seen]

    def conflict(self, one: Outputs, others: Outputs, nothing: Outputs) -> np.ndarray:
        parts = (one, others, nothing)
        by_cause = normal_conflict([part["risk"] for part in parts], [part["risk_std"] ** 2 for part in parts])
        return self.by_cause(by_cause).sum(1)

    # In a report.

    def report_section(self, y: np.ndarray, outputs: Outputs, scores: Mapping[str, Any]) -> Quality:
        from mvdgp_tf.outcomes.survival.report import CauseReport, section

        shown = self.followed(y)
        risks = self.by_cause(outputs["risk"])
        are_fixed = "risk_group" in outputs
        among_these = np.sum(risks[..., None] > even_cut_offs(risks, self.risk_groups), 2)
        causes = [
            CauseReport(
                y=y,
                cause=place + 1,
                name=name,
                groups=(self.by_cause(outputs["risk_group"]) if are_fixed else among_these)[:, place],
                group_names=group_names(self.risk_groups),
                times=self.times[shown],
                incidence=self.incidence(outputs)[:, place, shown],
                horizons=self.horizons,
                horizon_risk=self.by_cause(outputs["horizon_risk"])[:, place],
            )
            for place, name in enumerate(self._labels("{}"))
        ]
        return section(causes, scores, self.score_table, are_fixed=are_fixed, effects_change="trend" in outputs)

    def row_table(self, y: np.ndarray | None, outputs: Outputs) -> tuple[Columns, np.ndarray]:
        """Each row with the cause that it is likeliest to have."""
        places = self.incidence(outputs)[..., -1].argmax(1)
        cells = (np.arange(len(places)), places)
        table: Columns = {}
        if y is not None:
            events = ["none until", *(f"{name or 'event'} at" for name in self._labels("{}"))]
            table["Actual"] = [f"{events[int(cause)]} {number(time)}" for time, cause in y]
        late = f"after {number(self.times[-1])}"
        table["Median time"] = [late if np.isnan(time) else str(number(time)) for time in self.median_times(outputs)]
        if len(self.causes) > 1:
            table["Likeliest cause"] = list(self.causes[places])
        table["Risk"] = list(map(number, self.by_cause(outputs["risk"])[cells]))
        table["Standard deviation"] = list(map(number, self.by_cause(outputs["risk_std"])[cells]))
        return table, places

    def colouring(self, y: np.ndarray | None, outputs: Outputs) -> Colouring:
        """Always the risk, since a censored time says little."""
        return super().colouring(None, outputs)._replace(name="risk" + self._labels(" of {}")[0])

    # In a study.

    def effect(self, design: regression.Regressors, y: np.ndarray, target: object) -> Estimate:
        """The cause-specific hazard ratio."""
        return regression.cox(design, statistics.of_cause(y, self.names.tolist().index(target) + 1)).exp()

    def risks(self, y: np.ndarray, outputs: Outputs, positive: object = None) -> list[Risk]:
        """Those of each cause by each horizon, until which some row is followed."""
        by_cause = replace(self, names=self.causes)
        places = range(len(self.causes)) if positive is None else [by_cause._place_of(positive, "positive")]
        weights = statistics.censoring_weights(y, self.horizons)
        predicted = self.by_cause(outputs["horizon_risk"])
        names = [name or "an event" for name in self._labels("{}")]
        return [
            Risk(f"{names[c]} by {time:g}", (y[:, 0] <= time) & (y[:, 1] == c + 1), predicted[:, c, h], weights[:, h])
            for c in places
            for h, time in enumerate(self.horizons)
            if time < y[:, 0].max()
        ]

    def characteristics(self, y: np.ndarray) -> dict[str, np.ndarray]:
        return {"Outcome": self.arms(y), "Follow-up time": y[:, 0]}

    def arms(self, y: np.ndarray) -> np.ndarray:
        return np.array(["censored", *(name or "event" for name in self._labels("{}"))], object)[self.strata(y)]

    # In a cross-validation.

    def baseline_outputs(self, baseline: "Baseline", y: np.ndarray, y_new: np.ndarray) -> Outputs:
        from mvdgp_tf.outcomes.survival.baselines import predict_risks

        risk, incidence = predict_risks(baseline, y, len(self.causes), np.r_[self.times, self.horizons])
        return self._as_outputs({"risk": risk}, incidence)

    def fold_outputs(self, outputs: Outputs, head: object, y: np.ndarray) -> Outputs:
        """Each fold's model has times of its own, and may lack a cause, which then has no risk."""
        seen = np.unique(y[y[:, 1] > 0, 1]).astype(int) - 1

        def over_all_causes(values: np.ndarray) -> np.ndarray:
            padded = np.zeros((len(values), len(self.causes), *values.shape[2:]), values.dtype)
            padded[:, seen] = values
            return padded

        incidence = self.curves(head, outputs, np.r_[self.times, self.horizons]).incidence
        names = ("risk", "risk_std", "risk_group")
        risks = {name: over_all_causes(outputs[name].reshape(len(incidence), -1)) for name in names}
        return self._as_outputs(risks, over_all_causes(incidence))

    def _as_outputs(self, risks: Outputs, incidence: np.ndarray) -> Outputs:
        """From outputs [N, C], and the incidence at the times and then at the horizons, [N, C, K + H]."""
        at_times, at_horizons = np.split(incidence, [len(self.times)], 2)
        by_cause = {**risks, "horizon_risk": at_horizons}
        survival = {"survival": 1 - at_times.sum(1)}
        if len(self.causes) > 1:
            return by_cause | survival | {"incidence": at_times}
        return {name: part[:, 0] for name, part in by_cause.items()} | survival

    # In the command.

    @classmethod
    def from_training_table(cls, y: TargetTable, source: str, is_chosen: bool) -> TargetTable:
        return as_events(y.set_axis(cls.field_names, axis=1))

    @classmethod
    def table_strata(cls, y: TargetTable) -> np.ndarray:
        return pd.factorize(y["event"], sort=True)[0]

    @classmethod
    def task_words(cls, y: TargetTable, options: Mapping[str, Any]) -> str:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the fit gives them
            outcome = cls.from_training([y.to_numpy()], None, options)
        counts = np.bincount(outcome.strata(outcome.targets(y.to_numpy())))[1:]
        words = f"survival, with {counts.sum():,} events in {len(y):,} rows"
        if outcome.causes.tolist() == [1]:
            return words
        by_cause = (f"{count:,} of {listed([cause])}" for count, cause in zip(counts, outcome.causes, strict=True))
        return f"{words}: {', '.join(by_cause)}"

    def from_table(self, y: TargetTable, names: Sequence[str] | None, source: str, is_chosen: bool) -> TargetTable:
        return self.from_training_table(y, source, is_chosen)


def _as_points(times: Any, name: str) -> np.ndarray:
    """A user's time or times, given as the argument `name`, as numbers [T]. Durations count in days."""
    given = np.atleast_1d(times)
    points = given / np.timedelta64(1, "D") if given.dtype.kind == "m" else pd.to_numeric(given.ravel(), "coerce")
    if given.ndim != 1 or given.dtype.kind == "M" or not (points >= 0).all():
        raise ValueError(f"{name} must be a list of numbers from 0, not {times!r}.")
    return points.astype(float)
