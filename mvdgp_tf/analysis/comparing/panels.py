"""How steady a panel is from fold to fold, and what other sizes would give."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

from mvdgp_tf.analysis.comparing.answers import OURS
from mvdgp_tf.analysis.comparing.jackknife import Jackknife
from mvdgp_tf.data.panel import Budget
from mvdgp_tf.metrics.scores import Score
from mvdgp_tf.pages.axes import BLUE, ORANGE, single_axes
from mvdgp_tf.pages.content import Bar, Columns, Quality, counted, number, with_interval

Selected = Mapping[str, Sequence[object]]
"""As `selected_columns_`."""

_MULTIPLES = (0.1, 0.2, 0.5, 1, 2, 4)
_MOST_LISTED = 40


def budgets_to_try(budget: Budget, widths: Mapping[str, int]) -> dict[int, Budget]:
    """Choose smaller and larger panels.

    :param budget: the user's `max_columns`.
    :param widths: of the views.
    :return: budgets by the number of columns that they allow.
    """
    budgets: dict[int, Budget] = {}
    for multiple in _MULTIPLES:
        if isinstance(budget, Mapping):
            by_view = {name: min(max(round(multiple * count), 1), widths[name]) for name, count in budget.items()}
            budgets[sum({**widths, **by_view}.values())] = by_view
        else:
            count = min(max(round(multiple * budget), 1), sum(widths.values()))
            budgets[count] = count
    return budgets


class Panels(NamedTuple):
    """What the folds chose, the scores by size, and their section of the page."""

    selection: pd.DataFrame
    sizes: pd.DataFrame
    section: Quality

    @classmethod
    def of(cls, selected: Sequence[Selected], by_size: Jackknife, ours: Jackknife, main: str) -> "Panels":
        """Gather the folds' panels.

        :param selected: each fold's.
        :param by_size: of a linear model on each size of panel, with the sizes as its methods.
        :param ours: of the comparison itself.
        :param main: the score to show.
        :return: the tables.
        """
        counts = Counter((view, column) for fold in selected for view, columns in fold.items() for column in columns)
        lines = [(view, column, count / len(selected)) for (view, column), count in counts.most_common()]
        selection = pd.DataFrame(lines, columns=["view", "column", "frequency"])
        lower, upper = by_size.intervals()
        sizes = pd.DataFrame({main: by_size.scores[main], "lower": lower[main], "upper": upper[main]})
        sizes = sizes.rename(index=int).rename_axis("columns")

        score = ours.answers.outcome.score_table[main]
        size = max(sum(map(len, fold.values())) for fold in selected)
        finding = (
            f"The folds chose {counted(len(selection), 'different column')} for a panel of {size:,}: "
            f"{np.sum(selection['frequency'] == 1):,} in every fold, and "
            f"{np.sum(selection['frequency'] > 0.5):,} in more than half."
        )
        shown = selection[:_MOST_LISTED]
        chosen: Columns = {
            "Column": list(shown["column"]),
            "View": list(shown["view"]),
            "Folds that chose it": [Bar(share, f"{share:.0%}") for share in shown["frequency"]],
        }
        scores: Columns = {
            "Columns": list(map(number, sizes.index)),
            f"{score.title} (95% interval)": [with_interval(cells, score.show) for cells in sizes.to_numpy()],
        }
        caption = "Score against the panel's size. Each fold chose anew at each size, and fitted a tuned linear model."
        section = Quality(
            finding,
            tables=[(chosen, "How often each column was chosen (stability)"), (scores, "A linear model by panel size")],
            figures=[(_plot_sizes(sizes, score, size, ours.scores[main][OURS]), caption)],
        )
        return cls(selection, sizes, section)


def _plot_sizes(sizes: pd.DataFrame, score: Score, size: int, ours: float) -> Figure:
    figure, axes = single_axes("Columns in the panel", score.title)
    axes.fill_between(sizes.index, sizes["lower"], sizes["upper"], color=BLUE, alpha=0.15, linewidth=0)
    axes.plot(sizes.index, sizes.iloc[:, 0], "o-", color=BLUE, label="linear model")
    axes.plot(size, ours, "D", color=ORANGE, label=OURS)
    axes.set(xscale="log", xticks=sizes.index)
    axes.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
    axes.legend(frameon=False)
    return figure
