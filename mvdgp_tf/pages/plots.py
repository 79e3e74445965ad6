"""The plots that several outcomes share."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from mvdgp_tf.metrics.predictions import rejection_curve, reliability
from mvdgp_tf.pages.axes import (
    BLUE,
    GREY,
    against_diagonal,
    single_axes,
)

RELIABILITY_CAPTION = "Reliability. Below the diagonal the model is too sure. Small points stand for few rows."
REJECTION_CAPTION = "The error as the least certain rows are set aside. It falls if the model knows when it is wrong."


def plot_reliability(codes: ArrayLike, probabilities: ArrayLike, bins: int = 10) -> Figure:
    """Plot a classifier's accuracy against its confidence. A point's area grows with its number of rows.

    :param codes: each row's class, as a column of the probabilities, [N].
    :param probabilities: [N, C].
    :param bins: of confidence, of equal width.
    :return: the figure.
    """
    curve = reliability(codes, probabilities, bins)
    figure, axes = against_diagonal("Confidence", "Accuracy")
    axes.plot(curve.confidence, curve.accuracy, color=BLUE, linewidth=1)
    axes.scatter(curve.confidence, curve.accuracy, 12 + 200 * curve.rows / curve.rows.sum(), color=BLUE, clip_on=False)
    return figure


def plot_rejection(errors: ArrayLike, uncertainty: ArrayLike, *, squared: bool = False) -> Figure:
    """Plot the error of the rows that remain as the least certain are set aside.

    :param errors: by row, 1 for a wrong class and 0 for a right one; or, with `squared`, the squared error.
    :param uncertainty: [N].
    :param squared: draw the RMSE, and not the error rate.
    :return: the figure.
    """
    figure, axes = single_axes(
        "Least certain rows set aside", "RMSE of the rest" if squared else "Error rate of the rest"
    )
    for order, label, style in (
        (uncertainty, "by uncertainty", {"color": BLUE, "zorder": 3}),
        (np.zeros(np.shape(errors)), "at random", {"color": GREY, "linestyle": "--"}),
        (errors, "best possible", {"color": GREY, "linestyle": ":"}),
    ):
        shares, rest = rejection_curve(errors, order)
        # The last few rows are too few to average.
        shown = np.unique(np.linspace(0, 0.9 * (len(shares) - 1), 400).astype(int))
        axes.plot(shares[shown], np.sqrt(rest[shown]) if squared else rest[shown], label=label, **style)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    if not squared:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylim(0, None if np.any(errors) else 1)
    axes.legend(frameon=False)
    return figure
