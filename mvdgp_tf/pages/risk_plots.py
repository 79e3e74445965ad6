"""The four plots by which predicted risks are judged. Each takes one risk or several."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from sklearn.metrics import precision_recall_curve, roc_curve

from mvdgp_tf.metrics.risks import Risk
from mvdgp_tf.pages.axes import BLUE, COLOURS, GREY, add_legend, against_diagonal, single_axes

_COLOURS = [BLUE, *COLOURS[1:]]
_MOST_POINTS = 400  # of a curve
_THRESHOLDS = 99
_HIGHEST_THRESHOLD = 0.95


def plot_roc(risks: Sequence[Risk]) -> Figure:
    """Plot ROC curves.

    :param risks: each with rows that had it and rows that did not.
    :return: the figure.
    """
    figure, axes = against_diagonal("False alarms (1 - specificity)", "Cases found (sensitivity)")
    curves = [roc_curve(risk.happened, risk.predicted, sample_weight=risk.weights)[:2] for risk in risks]
    _draw(axes, risks, curves, "default")
    return figure


def plot_precision_recall(risks: Sequence[Risk]) -> Figure:
    """Plot precision-recall curves, each with its prevalence.

    :param risks: as for `plot_roc`.
    :return: the figure.
    """
    figure, axes = single_axes("Cases found (recall)", "Alarms that are right (precision)")
    curves = []
    for risk, colour in zip(risks, _COLOURS, strict=False):
        known = risk.weights > 0
        precision, recall, _ = precision_recall_curve(
            risk.happened[known], risk.predicted[known], sample_weight=risk.weights[known]
        )
        curves.append((recall, precision))
        axes.axhline(risk.prevalence, color=colour, linestyle="--", linewidth=1, alpha=0.5)
    _draw(axes, risks, curves, "steps-post")
    axes.set(xlim=(0, 1), ylim=(0, 1.01))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return figure


def plot_calibration(risks: Sequence[Risk], groups: np.ndarray) -> Figure:
    """Plot observed against predicted risk, with 95% intervals.

    :param risks: as for `plot_roc`.
    :param groups: the rows', as codes from 0.
    :return: the figure.
    """
    figure, axes = against_diagonal("Predicted risk", "Observed risk")
    handles = []
    reach = 0.0
    for risk, colour in zip(risks, _COLOURS, strict=False):
        predicted, observed = risk.binned(groups)
        axes.vlines(predicted, observed.lower, observed.upper, color=colour, linewidth=1, clip_on=False)
        handles += axes.plot(predicted, observed.value, "o-", color=colour, linewidth=1, markersize=4, clip_on=False)
        reach = max(reach, predicted.max(), observed.upper.max())
    axes.set(xlim=(0, min(1.1 * reach, 1.0)), ylim=(0, min(1.1 * reach, 1.0)))
    add_legend(axes, handles, [risk.name for risk in risks])
    return figure


def plot_decision_curve(risks: Sequence[Risk]) -> Figure:
    """Plot the net benefit of acting on the model, beside that of acting for all rows and for none.

    :param risks: as for `plot_roc`.
    :return: the figure.
    """
    figure, axes = single_axes("Risk at which one would act (threshold)", "Net benefit")
    end = np.clip(max(risk.predicted.max() for risk in risks), 0.01, _HIGHEST_THRESHOLD)
    thresholds = np.linspace(0, end, _THRESHOLDS)
    for risk, colour in zip(risks, _COLOURS, strict=False):
        for_all = risk._replace(predicted=np.ones_like(risk.predicted)).net_benefit(thresholds)
        axes.plot(thresholds, for_all, "--", color=colour, linewidth=1, alpha=0.5)
    axes.axhline(0, color=GREY, linewidth=1)
    _draw(axes, risks, [(thresholds, risk.net_benefit(thresholds)) for risk in risks], "default")
    highest = max(risk.prevalence for risk in risks)
    axes.set(xlim=(0, end), ylim=(-0.2 * highest, 1.25 * highest))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _draw(axes: Axes, risks: Sequence[Risk], curves: Sequence[Sequence[np.ndarray]], style: str) -> None:
    handles = []
    for (x, y), colour in zip(curves, _COLOURS, strict=False):
        shown = np.unique(np.linspace(0, len(x) - 1, _MOST_POINTS).round().astype(int))
        handles += axes.plot(x[shown], y[shown], color=colour, drawstyle=style, zorder=3)
    add_legend(axes, handles, [risk.name for risk in risks])
