"""The report's section on counts. N counts rows and T targets."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from mvdgp_tf.metrics.scores import Score
from mvdgp_tf.outcomes.counts.distribution import nbinom_arguments
from mvdgp_tf.outcomes.numbers.report import finding, tables
from mvdgp_tf.outcomes.outputs import Outputs
from mvdgp_tf.pages.axes import BLUE, GREY, plain_text, sample_rows, single_axes
from mvdgp_tf.pages.content import Quality

_MAX_PLOTTED_TARGETS = 4
_MAX_INTERVALS = 500  # more would hide each other
_MAX_BARS = 10
_INTERVALS_CAPTION = (
    "The counts, in the order of their predictions. The line is the mean and the band the 95% interval."
)
_FREQUENCIES_CAPTION = "How often each count was seen, and how often it was expected. Look for too many zeros."


def section(
    names: list[str],
    y: np.ndarray,
    outputs: Outputs,
    scores: Mapping[str, Any],
    score_table: Mapping[str, Score],
) -> Quality:
    """Show whether the counts lie in their intervals, and whether their distribution has the right shape.

    :param names: of the targets.
    :param y: [N, T].
    :param outputs: for the same rows, with "lower" and "upper".
    :param scores: of these predictions.
    :param score_table: how to show them.
    :return: the section.
    """
    figures = []
    for place, known in enumerate(~np.isnan(y.T[:_MAX_PLOTTED_TARGETS])):
        if known.any():
            own = {name: outputs[name][known, place] for name in ("mean", "variance", "lower", "upper")}
            counts = y[known, place]
            figures.append((_plot_intervals(counts, own, names[place]), _INTERVALS_CAPTION))
            figures.append((_plot_frequencies(counts, own, names[place]), _FREQUENCIES_CAPTION))
    return Quality(finding(scores, len(names)), tables(names, scores, score_table), figures)


def _plot_intervals(y: np.ndarray, outputs: Outputs, name: str) -> Figure:
    rows = np.argsort(outputs["mean"], kind="stable")[sample_rows(len(y), _MAX_INTERVALS)]
    figure, axes = single_axes("Rows, by their prediction", plain_text(name))
    axes.fill_between(
        range(len(rows)), outputs["lower"][rows], outputs["upper"][rows], step="mid", color=BLUE, alpha=0.2, linewidth=0
    )
    axes.plot(outputs["mean"][rows], color=BLUE)
    axes.plot(y[rows], ".", color="black", markersize=3)
    return figure


def _plot_frequencies(y: np.ndarray, outputs: Outputs, name: str) -> Figure:
    """The bars widen as the counts grow."""
    starts = np.unique(np.r_[0, np.geomspace(1, max(y.max(), 1), _MAX_BARS - 1).round()]).astype(int)
    ends = np.r_[starts[1:] - 1, np.inf]
    seen = np.bincount(np.searchsorted(ends, y), minlength=len(ends))
    below = stats.nbinom.cdf(ends[:, None], *nbinom_arguments(outputs["mean"], outputs["variance"]))
    expected = np.diff(below.sum(1), prepend=0.0)
    labels = [f"{start:g}" if start == end else f"{start:g}-{end:g}" for start, end in zip(starts, ends, strict=True)]
    labels[-1] = f"{starts[-1]:g}+"
    figure, axes = single_axes(plain_text(name), "Rows")
    axes.bar(labels, seen, color=GREY, label="seen")
    axes.plot(labels, expected, "o-", color=BLUE, label="expected")
    axes.tick_params("x", labelsize="small", rotation=45)
    axes.legend(frameon=False)
    return figure
