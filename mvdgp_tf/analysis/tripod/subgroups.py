"""Scores by subgroup or by site, as a table and a forest plot. N counts rows."""

from itertools import pairwise

import numpy as np
import pandas as pd

from mvdgp_tf.analysis.plots import plot_intervals
from mvdgp_tf.analysis.scoring import FEWEST_ROWS, Predicted
from mvdgp_tf.data.text import as_text
from mvdgp_tf.metrics.intervals import Estimate
from mvdgp_tf.outcomes import Outcome
from mvdgp_tf.pages.content import MAX_TABLE_ROWS, Columns, Quality, number, with_interval

_MOST_CODES = 6  # a numeric column with more values is a measurement
_PARTS = 3  # into which a measurement is cut


def section(rows: Predicted, subgroups: pd.DataFrame) -> Quality:
    """Show whether the model serves some rows worse than others.

    :param rows: the predictions.
    :param subgroups: a column for each way to divide the rows, [N, any].
    :return: the section.
    """
    by_column = {name: rows.by_subgroup(_levels(column)) for name, column in subgroups.items()}
    table = pd.concat(by_column)
    table.index = [f"{name}: {level}" for name, level in table.index]
    finding = "Differences between subgroups may be chance, unless their intervals lie apart. One with under "
    finding += f"{FEWEST_ROWS} rows is neither named nor scored."
    return forest(rows.outcome, table, "Subgroup", finding)


def forest(outcome: Outcome, table: pd.DataFrame, kind: str, finding: str, pooled: Estimate | None = None) -> Quality:
    """Lay scores out by subgroup.

    :param outcome: whose scores they are.
    :param table: as `Predicted.by_subgroup` gives it.
    :param kind: what a subgroup is called.
    :param finding: the section's sentences.
    :param pooled: the headline score over all, to draw above the others.
    :return: the section.
    """
    headline = outcome.headline_score or outcome.main_score
    columns: Columns = {kind: list(table.index), "Rows": list(map(number, table["rows"]))}
    for name, score in outcome.score_table.items():
        columns[score.title] = [with_interval(cells, score.show) for cells in ends_of(table, name)]
    points = ends_of(table, headline)
    names = list(map(str, table.index))
    if pooled is not None:
        points = np.vstack([pooled, points])
        names.insert(0, "pooled")
    title = outcome.score_table[headline].title
    figure = plot_intervals(names, points[:, 0], points[:, 1:].T, title, highlight=pooled is not None)
    return Quality(
        finding,
        tables=[(columns, f"Scores by {kind.lower()}, with 95% intervals")],
        figures=[(figure, f"Forest plot. {title} by {kind.lower()}, with 95% intervals.")],
    )


def ends_of(table: pd.DataFrame, name: str) -> np.ndarray:
    """Read one score.

    :param table: as `Predicted.by_subgroup` gives it.
    :param name: the score's.
    :return: its value and the ends of its interval, [subgroups, 3].
    """
    return table[[name, f"{name}_lower", f"{name}_upper"]].to_numpy(float)


def _levels(column: pd.Series) -> pd.Series:
    """Text for each row. A measurement is cut into thirds, and rare values, such as ids, are not named."""
    column = column.reset_index(drop=True).infer_objects()
    if column.dtype.kind in "iuf" and column.nunique() > _MOST_CODES:
        cuts = np.unique([float(f"{cut:.3g}") for cut in column.quantile(np.arange(1, _PARTS) / _PARTS)])
        names = [f"up to {cuts[0]:g}", *(f"over {low:g}, up to {high:g}" for low, high in pairwise(cuts))]
        column = pd.cut(column.astype(float), [-np.inf, *cuts, np.inf], labels=[*names, f"over {cuts[-1]:g}"])
    counts = column.astype("category").value_counts(sort=False)
    named = counts.index[counts.index.isin(counts[counts >= FEWEST_ROWS].nlargest(MAX_TABLE_ROWS).index)]
    texts = column.astype(object).map({value: as_text(value) for value in named}).astype(object)
    texts[texts.isna()] = np.where(column[texts.isna()].isna(), "not known", "other values")
    order = dict.fromkeys([*map(as_text, named), "other values", "not known"])
    return texts.astype(pd.CategoricalDtype(list(order)))
