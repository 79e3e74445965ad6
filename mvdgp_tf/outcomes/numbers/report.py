"""The report's section on numbers. N counts rows and T targets."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from mvdgp_tf.metrics.predictions import coverage
from mvdgp_tf.metrics.scores import Score
from mvdgp_tf.pages.axes import (
    BLUE,
    COLOURS,
    GREY,
    add_legend,
    against_diagonal,
    plain_text,
    sample_rows,
    single_axes,
)
from mvdgp_tf.pages.content import Columns, Number, percent
from mvdgp_tf.pages.plots import REJECTION_CAPTION, plot_rejection

_MAX_PLOTTED_TARGETS = 4
_MAX_INTERVALS = 500  # more would hide each other


def finding(scores: Mapping[str, Any], count: int) -> str:
    """Put the scores into a sentence.

    :param scores: those of several targets are averaged.
    :param count: T.
    :return: the sentence.
    """
    r2 = _mean_over_targets(scores["r2"])
    inside = _mean_over_targets(scores["coverage"])
    explained = percent(r2) if r2 > 0 else "none"
    return (
        f"The model explains {explained} of the variation in these rows' {'targets' if count > 1 else 'target'}, "
        f"and its 95% intervals hold {percent(inside)} of them."
    )


def _mean_over_targets(score: float | dict[str, float]) -> float:
    return float(np.nanmean(list(score.values()) if isinstance(score, dict) else score))


def tables(names: list[str], scores: Mapping[str, Any], score_table: Mapping[str, Score]) -> list[tuple[Columns, str]]:
    """List the scores by target.

    :param names: of the targets.
    :param scores: of some predictions.
    :param score_table: how to show them.
    :return: one table with no caption, or none for a single target.
    """
    columns: Columns = {}
    for key, by_target in scores.items():
        if isinstance(by_target, dict):
            columns[score_table[key].title] = [Number(score_table[key].show(value)) for value in by_target.values()]
    return [({"Target": names, **columns}, "")] if columns else []


def figures(
    names: list[str],
    y: np.ndarray,
    predictions: Sequence[np.ndarray],
    distances: np.ndarray,
    errors: np.ndarray,
    uncertainty: np.ndarray,
) -> list[tuple[Figure, str]]:
    """Draw the predictions, and whether their uncertainty can be trusted.

    :param names: of the targets.
    :param y: [N, T].
    :param predictions: their means, and the lower and upper ends of their 95% intervals; [N, T] each.
    :param distances: of y from them, in standard deviations on the scale of the noise; [N, T].
    :param errors: each row's squared error, [N].
    :param uncertainty: [N].
    :return: each figure with its caption.
    """
    drawn = []
    for place, known in enumerate(~np.isnan(y.T[:_MAX_PLOTTED_TARGETS])):
        if known.any():
            figure = _plot_intervals(names[place], *(part[known, place] for part in (y, *predictions)))
            drawn.append((figure, "Predicted against actual values. Bars are 95% intervals."))
    caption = "Reliability of the intervals. Below the diagonal they are too narrow."
    drawn.append((plot_coverage(distances, np.zeros_like(y), np.ones_like(y), names), caption))
    units = " Each target counts in its standard deviations." if len(names) > 1 else ""
    drawn.append((plot_rejection(errors, uncertainty, squared=True), REJECTION_CAPTION + units))
    return drawn


def plot_coverage(y: ArrayLike, mean: ArrayLike, std: ArrayLike, names: Sequence[str] | None = None) -> Figure:
    """Plot a regressor's reliability: the share of y inside each interval.

    :param y: [N] or [N, T], which may hold NaN.
    :param mean: of the predictions, like y.
    :param std: their standard deviations.
    :param names: of the targets, for the legend.
    :return: the figure.
    """
    figure, axes = against_diagonal("Probability of the interval", "Share of rows inside")
    levels = np.linspace(0.01, 0.99, 50)
    targets = list(zip(*(_columns(part) for part in (y, mean, std)), strict=True))
    few = len(targets) <= len(COLOURS)
    lines = []
    for index, target in enumerate(targets):
        style = {"color": COLOURS[index]} if few else {"color": BLUE, "alpha": 0.3}
        truth, centre, spread = np.array(target)[:, ~np.isnan(target[0])]
        shares = [coverage(truth, centre, spread, at) if len(truth) else np.nan for at in levels]
        lines += axes.plot(levels, shares, **style)
    if few and len(targets) > 1:
        add_legend(axes, lines, names or range(len(targets)), loc="upper left")
    return figure


def plot_predictions(y: ArrayLike, mean: ArrayLike, std: ArrayLike, name: str = "y") -> Figure:
    """Plot predicted against actual values of one target, with 95% intervals, for at most 500 rows.

    :param y: the true values, [N].
    :param mean: of the predictions, [N].
    :param std: their standard deviations, [N].
    :param name: of the target.
    :return: the figure.
    """
    y, mean, std = map(np.ravel, (y, mean, std))
    return _plot_intervals(name, y, mean, mean - 1.96 * std, mean + 1.96 * std)


def _plot_intervals(name: str, *columns: np.ndarray) -> Figure:
    y, mean, lower, upper = (part[sample_rows(len(part), _MAX_INTERVALS)] for part in columns)
    figure, axes = single_axes(f"Actual {plain_text(name)}", "Predicted")
    reach = np.maximum([mean - lower, upper - mean], 0.0)
    axes.errorbar(y, mean, reach, fmt=".", color=BLUE, ecolor=(BLUE, 0.2), elinewidth=1)
    axes.axline((y[0], y[0]), slope=1, color=GREY, linestyle="--", linewidth=1)
    return figure


def _columns(values: ArrayLike) -> np.ndarray:
    array = np.asarray(values, float)
    return array.reshape(len(array), -1).T
