"""Plots of a fitted model. Each returns a matplotlib `Figure` that pyplot does not know of; save it with `savefig`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from mvdgp_tf.analysis import metrics
from mvdgp_tf.analysis.survival_metrics import kaplan_meier

_SIZE = (4.8, 3.6)
_BLUE, _ORANGE, _GREY = "#2a6fb0", "#d9741c", "#9aa1a9"
_COLOURS = [colour for index, colour in enumerate(colormaps["tab10"](range(10))) if index != 7]  # grey means "other"
_MARKERS = "o^"
_STAGES = {"dnn": "DNN", "svgp": "SVGPs", "fine_tuning": "Fine-tuning"}
_MAX_POINTS = 2000
_MAX_NAME = 28


def plot_training(history: Mapping[str, Mapping[str, Sequence[float]]]) -> Figure:
    """The loss by epoch, from an estimator's `history_`. Each stage has a panel, since each has its own objective."""
    stages = {stage: values for stage, values in history.items() if len(values.get("loss", ()))}
    if not stages:
        raise ValueError("The history has no stage with a loss.")
    figure = Figure((3.3 * len(stages), 2.8), layout="constrained")
    panels = figure.subplots(1, len(stages), squeeze=False)[0]
    for axes, (stage, values) in zip(panels, stages.items(), strict=True):
        loss = values["loss"]
        axes.set_title(_plain(_STAGES.get(stage, stage)))
        if len(loss) == 1:
            axes.text(0.5, 0.5, f"One pass\nloss {loss[0]:.3g}", ha="center", va="center", transform=axes.transAxes)
            axes.set_axis_off()
            continue
        axes.plot(np.arange(1, len(loss) + 1), loss, color=_BLUE, label="training")
        if "val_loss" in values:
            epochs = np.asarray(values.get("val_epoch", range(len(values["val_loss"])))) + 1
            axes.plot(epochs, values["val_loss"], ".-", color=_ORANGE, label="validation")
            axes.legend(frameon=False)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        _finish(axes, "Epoch", "Loss per row")
    return figure


def plot_reliability(codes: ArrayLike, probabilities: ArrayLike, bins: int = 10) -> Figure:
    """A classifier's accuracy against its confidence. A point's area grows with its number of rows."""
    curve = metrics.reliability(codes, probabilities, bins)
    figure, axes = _against_diagonal("Confidence", "Accuracy")
    axes.plot(curve.confidence, curve.accuracy, color=_BLUE, linewidth=1)
    axes.scatter(curve.confidence, curve.accuracy, 12 + 200 * curve.rows / curve.rows.sum(), color=_BLUE, clip_on=False)
    return figure


def plot_coverage(y: ArrayLike, mean: ArrayLike, std: ArrayLike, names: Sequence[str] | None = None) -> Figure:
    """A regressor's reliability: the share of y inside each interval, for targets [N] or [N, T]."""
    figure, axes = _against_diagonal("Probability of the interval", "Share of rows inside")
    levels = np.linspace(0.01, 0.99, 50)
    targets = list(zip(*(_columns(part) for part in (y, mean, std)), strict=True))
    few = len(targets) <= len(_COLOURS)
    lines = []
    for index, target in enumerate(targets):
        style = {"color": _COLOURS[index]} if few else {"color": _BLUE, "alpha": 0.3}
        truth, centre, spread = np.array(target)[:, ~np.isnan(target[0])]
        shares = [metrics.coverage(truth, centre, spread, at) if len(truth) else np.nan for at in levels]
        lines += axes.plot(levels, shares, **style)
    if few and len(targets) > 1:
        _legend(axes, lines, names or range(len(targets)), loc="upper left")
    return figure


def plot_predictions(y: ArrayLike, mean: ArrayLike, std: ArrayLike, name: str = "y") -> Figure:
    """Predicted against actual values of one target, with 95% intervals, for at most 500 rows."""
    y, mean, std = (np.ravel(part)[_sample(np.size(y), 500)] for part in (y, mean, std))
    figure, axes = _single(f"Actual {_plain(name)}", "Predicted")
    axes.errorbar(y, mean, 1.96 * std, fmt=".", color=_BLUE, ecolor=(_BLUE, 0.2), elinewidth=1)
    axes.axline((y[0], y[0]), slope=1, color=_GREY, linestyle="--", linewidth=1)
    return figure


def plot_rejection(errors: ArrayLike, uncertainty: ArrayLike, *, squared: bool = False) -> Figure:
    """The error of the rows that remain as the least certain are set aside.

    :param errors: by row, 1 for a wrong class and 0 for a right one; or, with `squared`, the squared error.
    """
    figure, axes = _single("Least certain rows set aside", "RMSE of the rest" if squared else "Error rate of the rest")
    for order, label, style in (
        (uncertainty, "by uncertainty", {"color": _BLUE, "zorder": 3}),
        (np.zeros(np.shape(errors)), "at random", {"color": _GREY, "linestyle": "--"}),
        (errors, "best possible", {"color": _GREY, "linestyle": ":"}),
    ):
        shares, rest = metrics.rejection_curve(errors, order)
        # The last few rows are too few to average.
        shown = np.unique(np.linspace(0, 0.9 * (len(shares) - 1), 400).astype(int))
        axes.plot(shares[shown], np.sqrt(rest[shown]) if squared else rest[shown], label=label, **style)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    if not squared:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylim(0, None if np.any(errors) else 1)
    axes.legend(frameon=False)
    return figure


def plot_importance(scores: Mapping[str, float], label: str = "Importance", top: int = 20) -> Figure:
    """The `top` largest scores as bars: `view_importance`, or one view of `column_relevance`."""
    ranked = sorted(scores.items(), key=lambda item: -item[1])[:top]
    figure, axes = _single(_plain(label, 80), "", (_SIZE[0], 0.9 + 0.26 * max(len(ranked), 3)))
    values = [value for _, value in ranked]
    axes.barh(range(len(ranked)), values, color=[_BLUE if value >= 0 else _ORANGE for value in values])
    axes.set_yticks(range(len(ranked)), [_plain(name) for name, _ in ranked])
    axes.invert_yaxis()
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.axvline(0, color=_GREY, linewidth=1)
    if len(scores) > top:
        axes.set_title(f"The first {top} of {len(scores):,}", fontsize="medium")
    return figure


def plot_confusion(matrix: ArrayLike, names: Sequence[object]) -> Figure:
    """Counts [C, C] of actual classes, in rows, by predicted ones. The shade is the share of the actual class."""
    counts = np.asarray(matrix)
    shares, side = counts / np.maximum(counts.sum(1, keepdims=True), 1), np.clip(0.36 * len(counts), 2.4, 4.5)
    figure, axes = _single("Predicted", "Actual", (max(side + 1.4, _SIZE[0]), side + 0.9))
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    labels = [_plain(name, 16) for name in names] if len(counts) <= 25 else []
    turned = {"rotation": 45, "ha": "right"} if sum(map(len, labels)) > 24 else {}
    axes.set_xticks(range(len(labels)), labels, fontsize="small", **turned)
    axes.set_yticks(range(len(labels)), labels, fontsize="small")
    for (row, column), count in np.ndenumerate(counts if len(counts) <= 12 else []):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, f"{count:,}" if count else "", ha="center", va="center", color=colour, fontsize="small")
    return figure


def plot_survival(y: np.ndarray, risk: np.ndarray, survival: np.ndarray, times: np.ndarray) -> Figure:
    """For each third of the rows by risk, the mean of their curves [N, K] beside what was seen, y [N, 2]."""
    figure, axes = _single("Time", "No event yet")
    thirds, grid = np.array_split(np.argsort(risk, kind="stable"), 3), np.linspace(0, times[-1], 300)
    for rows, name, colour in zip(thirds, ("low", "middle", "high"), (_BLUE, _GREY, _ORANGE), strict=True):
        if len(rows):
            axes.step(grid, kaplan_meier(y[rows], grid), where="post", color=colour, label=f"{name} risk")
            axes.plot(np.r_[0, times], np.r_[1, survival[rows].mean(0)], "--", color=colour, linewidth=1)
    axes.set_ylim(0, 1.02)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False)
    return figure


def plot_intervals(names: Sequence[str], values: np.ndarray, ends: np.ndarray, label: str) -> Figure:
    """A point for each name, the first in colour, with a line between its `ends` [2, len(names)]."""
    figure, axes = _single(_plain(label, 80), "", (_SIZE[0] + 0.6, 0.9 + 0.3 * len(names)))
    colours = [_BLUE] + ["#505a64"] * (len(names) - 1)
    axes.hlines(range(len(names)), *ends, colors=colours)
    axes.scatter(values, range(len(names)), c=colours, zorder=3)
    axes.set_yticks(range(len(names)), list(map(_plain, names)))
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    return figure


def plot_embedding(
    embedding: ArrayLike, *, labels: ArrayLike | None = None, values: ArrayLike | None = None, name: str = ""
) -> Figure:
    """The first two principal components of `MvDGP.embed`'s result [N, W], for at most 2000 rows.

    Points are coloured by class `labels`, or by `values` on a scale called `name`.
    """
    embedding = np.asarray(embedding, float)
    rows = _sample(len(embedding), _MAX_POINTS)
    points, explained = _principal_components(embedding[rows])
    figure, axes = _single(f"Component 1 ({explained[0]:.0%})", f"Component 2 ({explained[1]:.0%})", (5.6, 3.8))
    style = {"s": 16, "alpha": 0.8, "linewidths": 0}
    if labels is not None:
        _scatter_classes(axes, points, np.asarray(labels)[rows], style)
    elif values is not None:
        figure.colorbar(axes.scatter(*points.T, c=np.ravel(values)[rows], **style), label=_plain(name, 50))
    else:
        axes.scatter(*points.T, color=_BLUE, **style)
    return figure


def _scatter_classes(axes: Any, points: np.ndarray, labels: np.ndarray, style: Mapping[str, Any]) -> None:
    """The commonest classes get a look of their own, for as long as looks can be told apart."""
    classes, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    named = np.sort(np.argsort(-sizes, kind="stable")[: len(_COLOURS) * len(_MARKERS)])
    handles, names = [], list(classes[named])
    for index, code in enumerate(named):
        marker, colour = divmod(index, len(_COLOURS))
        handles.append(axes.scatter(*points[codes == code].T, color=_COLOURS[colour], marker=_MARKERS[marker], **style))
    if len(classes) > len(named):
        handles.append(axes.scatter(*points[~np.isin(codes, named)].T, color="#d5d9dd", zorder=0, **style))
        names.append(f"{len(classes) - len(named)} other classes")
    _legend(axes, handles, names, loc="upper left", bbox_to_anchor=(1, 1))


def _principal_components(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scores [N, 2] and shares of the variance [2]; zeros where x has fewer than two directions."""
    left, singular, _ = np.linalg.svd(x - x.mean(0), full_matrices=False)
    lacking = max(2 - len(singular), 0)
    shares = singular[:2] ** 2 / (np.sum(singular**2) or 1.0)
    return np.pad(left[:, :2] * singular[:2], [(0, 0), (0, lacking)]), np.pad(shares, (0, lacking))


def _single(xlabel: str, ylabel: str, size: tuple[float, float] = _SIZE) -> tuple[Figure, Any]:
    figure = Figure(size, layout="constrained")
    axes = figure.subplots()
    _finish(axes, xlabel, ylabel)
    return figure, axes


def _against_diagonal(xlabel: str, ylabel: str) -> tuple[Figure, Any]:
    figure, axes = _single(xlabel, ylabel)
    axes.axline((0, 0), (1, 1), color=_GREY, linestyle="--", linewidth=1)
    axes.set(xlim=(0, 1), ylim=(0, 1.01))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return figure, axes


def _finish(axes: Any, xlabel: str, ylabel: str) -> None:
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.spines[["top", "right"]].set_visible(False)


def _legend(axes: Any, handles: Sequence[Any], names: Any, **options: Any) -> None:
    # Named afterwards, because matplotlib drops an entry whose label starts with an underscore.
    legend = axes.legend(handles, ["-"] * len(handles), frameon=False, fontsize="small", labelspacing=0.3, **options)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(_plain(name))


def _plain(name: object, limit: int = _MAX_NAME) -> str:
    """A user's name on one short line, with no `$` that would start a formula. Both ends stay: either may differ."""
    text = "".join(character if character.isprintable() else " " for character in str(name))
    if len(text) > limit:
        text = f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"
    return text.replace("$", r"\$")


def _columns(values: ArrayLike) -> np.ndarray:
    array = np.asarray(values, float)
    return array.reshape(len(array), -1).T


def _sample(rows: int, limit: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(rows)[:limit])
