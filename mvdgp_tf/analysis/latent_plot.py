"""Pictures of a latent space."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

_MAX_CLASSES = 10
_MAX_NAME = 24
_MAX_POINTS = 2000
_SHARE_COLOURS = ("#2a6fb0", "#d9741c", "#9aa1a9")


def plot_latent_space(latents: np.ndarray, relevance: Mapping[str, np.ndarray], labels: Any = None) -> Figure:
    """The rows in the two most relevant dimensions, beside each view's relevances.

    :param latents: [N, Q].
    :param relevance: [Q] for each view.
    :param labels: [N]. Numbers with more than ten values get a colour bar, and anything else a legend.
    """
    if labels is not None and np.shape(labels) != (len(latents),):
        raise ValueError(f"labels must have one value per row, shape {(len(latents),)}, not {np.shape(labels)}.")
    figure = Figure(figsize=(9, 4), layout="constrained")
    points, bars = figure.subplots(1, 2, width_ratios=(5, 4))

    _scatter(points, latents, np.argsort(-np.mean(list(relevance.values()), 0), kind="stable").tolist(), labels)
    width, dimensions = 0.8 / len(relevance), np.arange(latents.shape[1])
    for place, (name, shares) in enumerate(relevance.items()):
        bars.bar(dimensions + (place + 0.5) * width - 0.4, shares, width, label=_label(name))
    bars.set(xlabel="dimension", ylabel="relevance", xticks=dimensions[:: len(dimensions) // 16 + 1])
    if len(relevance) > 1:
        bars.legend()
    return figure


def plot_rows(latents: np.ndarray, dimensions: Sequence[int]) -> Figure:
    """Up to 2,000 evenly spaced rows in the first two of `dimensions`."""
    figure = Figure(figsize=(4.8, 3.6), layout="constrained")
    _scatter(figure.subplots(), latents[:: -(-len(latents) // _MAX_POINTS)], dimensions, None)
    return figure


def plot_shared_variance(shares: pd.DataFrame) -> Figure:
    """A stacked bar for each view, from a table [views, three kinds of dimension] of shares of its variance."""
    figure = Figure(figsize=(4.8, 1.3 + 0.4 * len(shares)), layout="constrained")
    axes, places, starts = figure.subplots(), np.arange(len(shares)), shares.cumsum(axis=1) - shares
    for kind, colour in zip(shares, _SHARE_COLOURS, strict=True):
        axes.barh(places, shares[kind], left=starts[kind], color=colour, label=kind)
    axes.set_yticks(places, [_label(name) for name in shares.index])
    axes.set(xlim=(0, 1), ylim=(len(shares) - 0.5, -0.5), xlabel="variance explained")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def _scatter(points: Axes, latents: np.ndarray, dimensions: Sequence[int], labels: Any) -> None:
    first, *others = dimensions
    x, y = latents[:, first], latents[:, others[0]] if others else np.arange(len(latents))
    points.set(xlabel=f"dimension {first}", ylabel=f"dimension {others[0]}" if others else "row")
    style: dict[str, Any] = {"s": np.clip(10_000 / len(latents), 1, 20), "linewidths": 0}
    codes, classes = pd.factorize(np.asarray([] if labels is None else labels), sort=True, use_na_sentinel=False)
    if labels is None:
        points.scatter(x, y, **style)
    elif len(classes) > _MAX_CLASSES and classes.dtype.kind in "iuf":
        points.figure.colorbar(points.scatter(x, y, c=labels, **style))
    else:
        for code, name in enumerate(classes):
            points.scatter(x[codes == code], y[codes == code], label=_label(name), **style)
        points.legend(markerscale=2, ncols=-(-len(classes) // _MAX_CLASSES))


def _label(name: object) -> str:
    """A user's name, cut short, and with no dollar sign left to start a formula."""
    text = "".join(filter(str.isprintable, str(name)))
    return (text if len(text) <= _MAX_NAME else f"{text[: _MAX_NAME - 1]}…").replace("$", r"\$")
