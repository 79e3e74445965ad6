"""Plots of a fitted model. Each returns a matplotlib `Figure` that pyplot does not know of; save it with `savefig`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from mvdgp_tf.outcomes.classes.report import plot_confusion
from mvdgp_tf.outcomes.numbers.report import plot_coverage, plot_predictions
from mvdgp_tf.outcomes.survival.report import plot_risk_calibration, plot_survival
from mvdgp_tf.pages.axes import (
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    SIZE,
    add_legend,
    label_axes,
    plain_text,
    sample_rows,
    single_axes,
)
from mvdgp_tf.pages.plots import plot_rejection, plot_reliability

__all__ = [
    "plot_confusion",
    "plot_coverage",
    "plot_embedding",
    "plot_importance",
    "plot_intervals",
    "plot_predictions",
    "plot_rejection",
    "plot_reliability",
    "plot_risk_calibration",
    "plot_survival",
    "plot_training",
]

_MARKERS = "o^"
_STAGES = {"dnn": "DNN", "svgp": "SVGPs", "fine_tuning": "Fine-tuning"}
MAX_POINTS = 2000


def plot_training(history: Mapping[str, Mapping[str, Sequence[float]]]) -> Figure:
    """Plot the loss by epoch. Each stage has a panel, since each has its own objective.

    :param history: an estimator's `history_`.
    :return: the figure.
    """
    stages = {stage: values for stage, values in history.items() if len(values.get("loss", ()))}
    if not stages:
        raise ValueError("The history has no stage with a loss.")
    figure = Figure((3.3 * len(stages), 2.8), layout="constrained")
    panels = figure.subplots(1, len(stages), squeeze=False)[0]
    for axes, (stage, values) in zip(panels, stages.items(), strict=True):
        loss = values["loss"]
        axes.set_title(plain_text(_STAGES.get(stage, stage)))
        if len(loss) == 1:
            axes.text(0.5, 0.5, f"One pass\nloss {loss[0]:.3g}", ha="center", va="center", transform=axes.transAxes)
            axes.set_axis_off()
            continue
        axes.plot(np.arange(1, len(loss) + 1), loss, color=BLUE, label="training")
        if "val_loss" in values:
            epochs = np.asarray(values.get("val_epoch", range(len(values["val_loss"])))) + 1
            axes.plot(epochs, values["val_loss"], ".-", color=ORANGE, label="validation")
            axes.legend(frameon=False)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        label_axes(axes, "Epoch", "Loss per row")
    return figure


def plot_importance(scores: Mapping[str, float], label: str = "Importance", top: int = 20) -> Figure:
    """Plot the largest scores as bars.

    :param scores: by name: `view_importance`, or one view of `column_relevance`.
    :param label: of the axis.
    :param top: how many to show.
    :return: the figure.
    """
    ranked = sorted(scores.items(), key=lambda item: -item[1])[:top]
    figure, axes = single_axes(plain_text(label, 80), "", (SIZE[0], 0.9 + 0.26 * max(len(ranked), 3)))
    values = [value for _, value in ranked]
    axes.barh(range(len(ranked)), values, color=[BLUE if value >= 0 else ORANGE for value in values])
    axes.set_yticks(range(len(ranked)), [plain_text(name) for name, _ in ranked])
    axes.invert_yaxis()
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.axvline(0, color=GREY, linewidth=1)
    if len(scores) > top:
        axes.set_title(f"The first {top} of {len(scores):,}", fontsize="medium")
    return figure


def plot_intervals(
    names: Sequence[str], values: np.ndarray, ends: np.ndarray, label: str, highlight: bool = True
) -> Figure:
    """Plot a point and an interval for each name, as in a forest plot.

    :param names: K of them.
    :param values: [K].
    :param ends: of the intervals, [2, K].
    :param label: of the axis.
    :param highlight: whether the first stands out in colour.
    :return: the figure.
    """
    figure, axes = single_axes(plain_text(label, 80), "", (SIZE[0] + 0.6, 0.9 + 0.3 * len(names)))
    colours = [BLUE] + ["#505a64" if highlight else BLUE] * (len(names) - 1)
    axes.hlines(range(len(names)), ends[0], ends[1], colors=colours)
    axes.scatter(values, range(len(names)), c=colours, zorder=3)
    axes.set_yticks(range(len(names)), [plain_text(name, 40) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    return figure


def plot_embedding(
    embedding: ArrayLike, *, labels: ArrayLike | None = None, values: ArrayLike | None = None, name: str = ""
) -> Figure:
    """Plot the first two principal components of an embedding, for at most 2000 rows.

    :param embedding: [N, W], as `MvDGP.embed` gives it.
    :param labels: classes to colour the points by, [N].
    :param values: or numbers to colour them by, [N].
    :param name: of those numbers' scale.
    :return: the figure.
    """
    embedding = np.asarray(embedding, float)
    rows = sample_rows(len(embedding), MAX_POINTS)
    points, explained = _principal_components(embedding[rows])
    figure, axes = single_axes(f"Component 1 ({explained[0]:.0%})", f"Component 2 ({explained[1]:.0%})", (5.6, 3.8))
    style: dict[str, Any] = {"s": 16, "alpha": 0.8, "linewidths": 0}
    if labels is not None:
        _scatter_classes(axes, points, np.asarray(labels)[rows], style)
    elif values is not None:
        dots = axes.scatter(points[:, 0], points[:, 1], c=np.ravel(values)[rows], **style)
        figure.colorbar(dots, label=plain_text(name, 50))
    else:
        axes.scatter(*points.T, color=BLUE, **style)
    return figure


def _scatter_classes(axes: Axes, points: np.ndarray, labels: np.ndarray, style: Mapping[str, Any]) -> None:
    """The commonest classes get a look of their own, for as long as looks can be told apart."""
    classes, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    named = np.sort(np.argsort(-sizes, kind="stable")[: len(COLOURS) * len(_MARKERS)])
    handles = []
    names = list(classes[named])
    for index, code in enumerate(named):
        marker, colour = divmod(index, len(COLOURS))
        handles.append(axes.scatter(*points[codes == code].T, color=COLOURS[colour], marker=_MARKERS[marker], **style))
    if len(classes) > len(named):
        handles.append(axes.scatter(*points[~np.isin(codes, named)].T, color="#d5d9dd", zorder=0, **style))
        names.append(f"{len(classes) - len(named)} other classes")
    add_legend(axes, handles, names, loc="upper left", bbox_to_anchor=(1, 1))


def _principal_components(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scores [N, 2] and shares of the variance [2]; zeros where x has fewer than two directions."""
    left, singular, _ = np.linalg.svd(x - x.mean(0), full_matrices=False)
    lacking = max(2 - len(singular), 0)
    shares = singular[:2] ** 2 / (np.sum(singular**2) or 1.0)
    return np.pad(left[:, :2] * singular[:2], [(0, 0), (0, lacking)]), np.pad(shares, (0, lacking))
