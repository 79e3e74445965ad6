"""The look that all plots share. Figures are made without pyplot, so they leave no global state."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

SIZE = (4.8, 3.6)
"""Of a figure, in inches."""
BLUE = "#2a6fb0"
ORANGE = "#d9741c"
GREY = "#9aa1a9"
COLOURS = [colour for index, colour in enumerate(colormaps["tab10"](range(10))) if index != 7]  # grey means "other"

_MAX_NAME = 28


def single_axes(xlabel: str, ylabel: str, size: tuple[float, float] = SIZE) -> tuple[Figure, Axes]:
    """Start a figure with one panel.

    :param xlabel: of the horizontal axis.
    :param ylabel: of the vertical one.
    :param size: in inches.
    :return: the figure and the panel.
    """
    figure = Figure(size, layout="constrained")
    axes = figure.subplots()
    label_axes(axes, xlabel, ylabel)
    return figure, axes


def against_diagonal(xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    """Start a figure of one share against another, with the line on which they are equal.

    :param xlabel: of the horizontal axis.
    :param ylabel: of the vertical one.
    :return: the figure and its panel.
    """
    figure, axes = single_axes(xlabel, ylabel)
    axes.axline((0, 0), (1, 1), color=GREY, linestyle="--", linewidth=1)
    axes.set(xlim=(0, 1), ylim=(0, 1.01))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return figure, axes


def label_axes(axes: Axes, xlabel: str, ylabel: str) -> None:
    """Name a panel's axes, and open its frame.

    :param axes: the panel.
    :param xlabel: of the horizontal axis.
    :param ylabel: of the vertical one.
    """
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.spines[["top", "right"]].set_visible(False)


def add_legend(axes: Axes, handles: Sequence[Any], names: Iterable[object], **options: Any) -> None:
    """Add a legend of users' names.

    :param axes: the panel.
    :param handles: what was drawn.
    :param names: one for each.
    :param options: for matplotlib's `legend`.
    """
    # Named afterwards, because matplotlib drops an entry whose label starts with an underscore.
    legend = axes.legend(handles, ["-"] * len(handles), frameon=False, fontsize="small", labelspacing=0.3, **options)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(plain_text(name))


def plain_text(name: object, limit: int = _MAX_NAME) -> str:
    """Put a user's name on one short line, with no `$` that would start a formula.

    :param name: any value.
    :param limit: in characters. Both ends stay, since either may differ.
    :return: the text to draw.
    """
    text = "".join(character if character.isprintable() else " " for character in str(name))
    if len(text) > limit:
        text = f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"
    return text.replace("$", r"\$")


def sample_rows(rows: int, limit: int) -> np.ndarray:
    """Choose the rows to draw, the same each time.

    :param rows: how many there are.
    :param limit: how many may be drawn.
    :return: their positions, in order.
    """
    return np.sort(np.random.default_rng(0).permutation(rows)[:limit])
