"""Pictures of a latent space."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from mvdgp_tf.pages.axes import BLUE, GREY, ORANGE, SIZE, plain_text

_MAX_CLASSES = 10
_MAX_NAME = 24
_MAX_POINTS = 2000
_SHARE_COLOURS = (BLUE, ORANGE, GREY)


def plot_latent_space(
    latents: np.ndarray, relevance: Mapping[str, np.ndarray], labels: ArrayLike | None = None
) -> Figure:
    """The rows in the two most relevant dimensions, beside each view's relevances.

    :param latents: [N, Q].
    :param relevance: [Q] for each view.
    :param labels: [N]. Numbers with more than ten values get a colour bar, and anything else a legend.
    :return: the figure.
    """
    if labels is not None and np.shape(labels) != (len(latents),):
        raise ValueError(f"labels must have one value per row, shape {(len(latents),)}, not {np.shape(labels)}.")
    figure = Figure(figsize=(9, 4), layout="constrained")
    points, bars = figure.subplots(1, 2, width_ratios=(5, 4))

    most_relevant_first = np.argsort(-np.mean(list(relevance.values()), 0), kind="stable")
    _scatter(points, latents, most_relevant_first.tolist(), labels)
    width = 0.8 / len(relevance)
    dimensions = np.arange(latents.shape[1])
    for place, (name, shares) in enumerate(relevance.items()):
        bars.bar(dimensions + (place + 0.5) * width - 0.4, shares, width, label=plain_text(name, _MAX_NAME))
    bars.set(xlabel="dimension", ylabel="relevance", xticks=dimensions[:: len(dimensions) // 16 + 1])
    if len(relevance) > 1:
        bars.legend()
    return figure


def plot_rows(latents: np.ndarray, dimensions: Sequence[int], colours: pd.Series | None = None) -> Figure:
    """Plot up to 2,000 evenly spaced rows.

    :param latents: [N, Q].
    :param dimensions: of which the first two are drawn.
    :param colours: a named column of floats or of text, [N]. Its gaps are grey.
    :return: the figure.
    """
    figure = Figure(figsize=SIZE, layout="constrained")
    axes = figure.subplots()
    step = -(-len(latents) // _MAX_POINTS)
    if colours is not None:
        axes.set_title(plain_text(colours.name, 2 * _MAX_NAME))
        if colours.dtype.kind != "f" and colours.nunique() > _MAX_CLASSES:  # there are no more colours
            is_common = colours.isin(colours.value_counts().index[: _MAX_CLASSES - 1])
            colours = colours.where(is_common | colours.isna(), "(others)")
    _scatter(axes, latents[::step], dimensions, None if colours is None else colours.to_numpy()[::step])
    return figure


def plot_shared_variance(shares: pd.DataFrame) -> Figure:
    """Plot a stacked bar for each view.

    :param shares: of its variance, [views, three kinds of dimension].
    :return: the figure.
    """
    figure = Figure(figsize=(SIZE[0], 1.3 + 0.4 * len(shares)), layout="constrained")
    axes = figure.subplots()
    places = np.arange(len(shares))
    starts = shares.cumsum(axis=1) - shares
    for kind, colour in zip(shares, _SHARE_COLOURS, strict=True):
        axes.barh(places, shares[kind], left=starts[kind], color=colour, label=kind)
    axes.set_yticks(places, [plain_text(name, _MAX_NAME) for name in shares.index])
    axes.set(xlim=(0, 1), ylim=(len(shares) - 0.5, -0.5), xlabel="variance explained")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def _scatter(points: Axes, latents: np.ndarray, dimensions: Sequence[int], labels: ArrayLike | None) -> None:
    first, *others = dimensions
    x = latents[:, first]
    y = latents[:, others[0]] if others else np.arange(len(latents))
    points.set(xlabel=f"dimension {first}", ylabel=f"dimension {others[0]}" if others else "row")
    style: dict[str, Any] = {"s": np.clip(10_000 / len(latents), 1, 20), "linewidths": 0}
    if labels is None:
        points.scatter(x, y, **style)
        return
    values = np.asarray(labels)
    codes, classes = pd.factorize(values, sort=True)
    known = codes >= 0
    if not known.all():
        points.scatter(x[~known], y[~known], color="lightgrey", label="unknown", **style)
    if len(classes) > _MAX_CLASSES and classes.dtype.kind in "iuf":
        points.figure.colorbar(points.scatter(x[known], y[known], c=values[known], **style))
    else:
        for code, name in enumerate(classes):
            label = plain_text(f"{name:g}" if isinstance(name, float) else name, _MAX_NAME)
            points.scatter(x[codes == code], y[codes == code], label=label, **style)
        points.legend(markerscale=2, ncols=max(-(-len(classes) // _MAX_CLASSES), 1))
