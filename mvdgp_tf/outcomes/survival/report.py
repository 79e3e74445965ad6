"""The report's section on survival, with what papers show. N counts rows, K times and H horizons."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from mvdgp_tf.metrics import survival as statistics
from mvdgp_tf.metrics.scores import Score
from mvdgp_tf.outcomes.survival.risk_groups import DEFAULT_GROUPS, even_cut_offs, group_names
from mvdgp_tf.pages.axes import BLUE, GREY, ORANGE, SIZE, against_diagonal, label_axes, plain_text, single_axes
from mvdgp_tf.pages.content import Columns, Number, Quality, counted, number, percent, with_interval

_GROUP_COLOURS = (BLUE, "#3d9a8b", "#6f7780", "#c9a227", ORANGE)
_GRID_POINTS = 300
_EVENTS_PER_BIN = 10  # on average, in the plot of predicted against observed risk
_BINS = (2, 10)
_MOST_PLOTTED_HORIZONS = 3
_LEAST_P = 0.001
_CURVES_CAPTION = (
    "{title} by risk group. Solid lines are what happened ({method}), with 95% bands, and dashed ones what was "
    "predicted. In a good model the colours lie apart, and each pair together."
)
_CALIBRATION_CAPTION = (
    "Predicted against observed risk{of} by the time {horizon:g}, with 95% intervals. Below the diagonal the model "
    "overstates the risk."
)
_AUC_CAPTION = "Time-dependent AUC{of}. It says how well the rows with the event by each time are told from the rest."


@dataclass(frozen=True)
class CauseReport:
    """What was predicted of one cause, and what happened."""

    y: np.ndarray  # [N, 2], with all causes
    cause: int
    name: str
    """Empty if it is the only cause."""
    groups: np.ndarray  # [N], from 0
    group_names: np.ndarray
    times: np.ndarray  # [K]
    incidence: np.ndarray  # [N, K]
    horizons: np.ndarray  # [H]
    horizon_risk: np.ndarray  # [N, H]

    @property
    def of(self) -> str:
        """Words that name the cause after a noun."""
        return f" of “{self.name}”" if self.name else ""

    def groups_table(self, source: str) -> tuple[Columns, str]:
        """Compare the risk groups.

        :param source: a sentence on where the groups come from.
        :return: the table and its caption.
        """
        y = statistics.of_cause(self.y, self.cause)
        count = len(self.group_names)
        ratios = zip(*statistics.hazard_ratios(y, self.groups, count), strict=True)
        table: Columns = {
            "Risk group": list(self.group_names),
            "Rows": list(map(number, np.bincount(self.groups, minlength=count))),
            "Events": list(map(number, np.bincount(self.groups[y[:, 1] > 0], minlength=count))),
            "Hazard ratio (95% interval)": [Number("1"), *(with_interval(ratio, number) for ratio in ratios)],
        }
        p = statistics.log_rank(y, self.groups)
        test = f"p < {_LEAST_P}" if p < _LEAST_P else f"p = {number(p, 2)}"
        return table, f"Hazard{self.of} by risk group: log-rank {test}, if the rows are independent. {source}"

    def horizons_table(self) -> tuple[Columns, str]:
        """Set the risk that was predicted beside that which was seen.

        :return: the table and its caption.
        """
        at_horizons = (self.y, self.horizon_risk, self.horizons, self.cause)
        observed = np.array(statistics.aalen_johansen(self.y, self.horizons, self.cause))
        observed[:, self.horizons > self.y[:, 0].max()] = np.nan
        table: Columns = {
            "Horizon": [Number(f"{horizon:g}") for horizon in self.horizons],
            "Mean predicted risk": list(map(percent, self.horizon_risk.mean(0))),
            "Observed (95% interval)": [with_interval(risk, percent) for risk in observed.T],
            "AUC": list(map(number, statistics.time_dependent_auc(*at_horizons))),
            "Brier score": list(map(number, statistics.brier_scores(*at_horizons))),
        }
        return table, f"Risk{self.of} by each horizon"

    def figures(self) -> list[tuple[Figure, str]]:
        """Draw the groups' curves, the calibration and the AUC.

        :return: each figure with its caption.
        """
        title = f"Cumulative incidence{self.of}" if self.name else "Survival"
        caption = _CURVES_CAPTION.format(title=title, method="Aalen-Johansen" if self.name else "Kaplan-Meier")
        figures = [(self.plot_groups(), caption)]
        for place in np.flatnonzero(self.horizons <= self.y[:, 0].max())[:_MOST_PLOTTED_HORIZONS]:
            figure = plot_risk_calibration(self.y, self.horizon_risk[:, place], self.horizons[place], self.cause)
            figures.append((figure, _CALIBRATION_CAPTION.format(of=self.of, horizon=self.horizons[place])))
        figure, axes = single_axes("Time", "AUC")
        axes.plot(self.times, statistics.time_dependent_auc(self.y, self.incidence, self.times, self.cause), color=BLUE)
        axes.axhline(0.5, color=GREY, linestyle="--", linewidth=1)
        axes.set_ylim(top=1.0)
        return [*figures, (figure, _AUC_CAPTION.format(of=self.of))]

    def plot_groups(self) -> Figure:
        """Plot each group's observed curve with its band, its mean predicted curve, and its numbers at risk.

        :return: the figure. One cause is drawn as survival, and one of several as its incidence.
        """
        count = len(self.group_names)
        figure = Figure((SIZE[0], SIZE[1] + 0.2 * count), layout="constrained")
        axes, table = figure.subplots(2, sharex=True, height_ratios=(SIZE[1], 0.27 * count))
        label_axes(axes, "Time", plain_text(f"Incidence of {self.name}", 40) if self.name else "No event yet")
        end = self.times[-1] or 1.0
        ticks = [tick for tick in MaxNLocator(5).tick_values(0, end) if 0 <= tick <= end]

        def drawn(incidence: np.ndarray) -> np.ndarray:
            return incidence if self.name else 1 - incidence

        colours = np.take(_GROUP_COLOURS, np.linspace(0, len(_GROUP_COLOURS) - 1, count).round().astype(int))
        for group in np.unique(self.groups):
            rows = self.groups == group
            colour = colours[group]
            grid = np.linspace(0, min(end, self.y[rows, 0].max()), _GRID_POINTS)
            seen, *band = map(drawn, statistics.aalen_johansen(self.y[rows], grid, self.cause))
            axes.step(grid, seen, where="post", color=colour, label=f"{self.group_names[group]} risk")
            axes.fill_between(grid, *band, step="post", color=colour, alpha=0.15, linewidth=0)
            predicted = drawn(np.r_[0, self.incidence[rows].mean(0)])
            axes.plot(np.r_[0, self.times], predicted, "--", color=colour, linewidth=1)
            for tick in ticks:
                at_risk = f"{np.sum(self.y[rows, 0] >= tick):,}"
                table.text(tick, group, at_risk, color=colour, ha="center", va="center", fontsize="small")

        axes.set(xticks=ticks, ylim=(0, None if self.name else 1.02))
        axes.tick_params(labelbottom=True)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=None if self.name else 0))
        axes.legend(frameon=False, fontsize="small")
        table.set_title("Number at risk", loc="left", fontsize="small")
        table.set_yticks(range(count), self.group_names, fontsize="small")
        table.set_ylim(count - 0.5, -0.5)
        table.tick_params(length=0, pad=10, labelbottom=False)
        table.spines[:].set_visible(False)
        return figure


def section(
    causes: Sequence[CauseReport],
    scores: Mapping[str, Any],
    score_table: Mapping[str, Score],
    *,
    are_fixed: bool,
    effects_change: bool,
) -> Quality:
    """Show how well the rows are ordered, how the risk groups fared, and whether the risks hold.

    :param causes: one for each.
    :param scores: of these predictions; with several causes, each by cause.
    :param score_table: how to show them.
    :param are_fixed: whether the groups' cut-offs come from training, and not from these rows.
    :param effects_change: whether the model's do, with time.
    :return: the section.
    """
    events = counted(np.count_nonzero(causes[0].y[:, 1]), "event")
    concordance = percent(pd.Series(scores["concordance"]).mean())
    over = ", on average over the causes" if len(causes) > 1 else ""
    quality = Quality(
        f"Of two rows, the model names the one with the earlier event in {concordance} of the pairs{over}, where "
        f"chance gives 50%. These rows have {events}."
    )
    if effects_change:
        quality.finding += " Its effects change with time, so a hazard ratio is an average, and the AUC says more."
    if len(causes) > 1:
        by_cause: Columns = {"Cause": [cause.name for cause in causes]}
        for name, score in score_table.items():
            by_cause[score.title] = [Number(score.show(value)) for value in scores[name].values()]
        quality.tables.append((by_cause, "Scores by cause"))
    source = "The cut-offs were fixed at training." if are_fixed else "The groups are equal parts of these rows."
    for cause in causes:
        quality.tables += [cause.groups_table(source), cause.horizons_table()]
        quality.figures += cause.figures()
    return quality


def plot_survival(y: np.ndarray, risk: np.ndarray, survival: np.ndarray, times: np.ndarray) -> Figure:
    """Plot, for each third of the rows by risk, the mean of their curves beside Kaplan and Meier's, with its band.

    :param y: the times and events, [N, 2].
    :param risk: [N].
    :param survival: the curves, [N, K].
    :param times: [K].
    :return: the figure, with the numbers at risk.
    """
    thirds = np.sum(risk[:, None] > even_cut_offs(risk[:, None], DEFAULT_GROUPS), 1)
    names = group_names(DEFAULT_GROUPS)
    return CauseReport(y, 1, "", thirds, names, times, 1 - survival, times[:0], survival[:, :0]).plot_groups()


def plot_risk_calibration(y: np.ndarray, risk: np.ndarray, horizon: float, cause: int = 1) -> Figure:
    """Plot observed against predicted risk, in up to ten equal groups of rows by the prediction.

    :param y: the times and events, [N, 2].
    :param risk: each row's chance of an event of the cause by the horizon, [N].
    :param horizon: a time.
    :param cause: from 1.
    :return: the figure.
    """
    cases = np.sum((y[:, 0] <= horizon) & (y[:, 1] == cause))
    bins = np.array_split(np.argsort(risk, kind="stable"), min(np.clip(cases // _EVENTS_PER_BIN, *_BINS), len(y)))
    predicted = np.array([risk[rows].mean() for rows in bins])
    seen, lower, upper = np.hstack([statistics.aalen_johansen(y[rows], np.array([horizon]), cause) for rows in bins])
    figure, axes = against_diagonal(f"Predicted risk by {horizon:g}", "Observed risk")
    axes.vlines(predicted, lower, upper, color=BLUE, linewidth=1)
    axes.plot(predicted, seen, "o", color=BLUE, clip_on=False)
    reach = min(1.1 * max(predicted.max(), upper.max()), 1.0) or 1.0
    axes.set(xlim=(0, reach), ylim=(0, reach))
    return figure
