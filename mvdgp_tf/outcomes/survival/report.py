"""The report's section on survival. N counts rows and K times."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from mvdgp_tf.metrics.survival import kaplan_meier
from mvdgp_tf.pages.axes import (
    BLUE,
    GREY,
    ORANGE,
    single_axes,
)
from mvdgp_tf.pages.content import Quality, counted, percent

_CAPTION = (
    "Survival in each third of the rows by predicted risk. Solid lines are what happened (Kaplan-Meier) and dashed "
    "ones what was predicted. In a good model the colours lie apart, and each pair together."
)


def section(y: np.ndarray, risk: np.ndarray, survival: np.ndarray, times: np.ndarray, concordance: float) -> Quality:
    """Show how well the rows are ordered, and whether the curves hold.

    :param y: [N, 2].
    :param risk: [N].
    :param survival: the curves, [N, K].
    :param times: [K].
    :param concordance: of these risks.
    :return: the section.
    """
    return Quality(
        f"Of two rows, the model names the one with the earlier event in {percent(concordance)} of the "
        f"pairs, where chance gives 50%. These rows have {counted(int(y[:, 1].sum()), 'event')}.",
        figures=[(plot_survival(y, risk, survival, times), _CAPTION)],
    )


def plot_survival(y: np.ndarray, risk: np.ndarray, survival: np.ndarray, times: np.ndarray) -> Figure:
    """Plot, for each third of the rows by risk, the mean of their curves beside what was seen.

    :param y: the times and events, [N, 2].
    :param risk: [N].
    :param survival: the curves, [N, K].
    :param times: [K].
    :return: the figure.
    """
    figure, axes = single_axes("Time", "No event yet")
    thirds = np.array_split(np.argsort(risk, kind="stable"), 3)
    grid = np.linspace(0, times[-1], 300)
    for rows, name, colour in zip(thirds, ("low", "middle", "high"), (BLUE, GREY, ORANGE), strict=True):
        if len(rows):
            axes.step(grid, kaplan_meier(y[rows], grid), where="post", color=colour, label=f"{name} risk")
            axes.plot(np.r_[0, times], np.r_[1, survival[rows].mean(0)], "--", color=colour, linewidth=1)
    axes.set_ylim(0, 1.02)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False)
    return figure
