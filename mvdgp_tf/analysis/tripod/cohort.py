"""The table of the cohort, a paper's "Table 1". No cell describes only a few rows. N counts rows."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np
import pandas as pd

from mvdgp_tf.analysis.scoring import FEWEST_ROWS
from mvdgp_tf.data.privacy.microaggregation import CLUSTER_ROWS
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.text import as_text
from mvdgp_tf.data.views import Matrix, as_dense
from mvdgp_tf.outcomes import Outcome
from mvdgp_tf.pages.content import Columns, Number, number, percent

MOST_COLUMNS = 30
_MOST_LEVELS = 8
_MOST_CODES = 4  # a numeric column with more values is a measurement
_MOST_ARMS = 4


def columns_to_describe(views: Sequence[tuple[ViewSchema, Matrix]]) -> dict[str, np.ndarray]:
    """Choose whole views for the table, for as long as it stays short.

    :param views: as numbers, the most wanted first.
    :return: their columns [N] by name: numbers, or objects for categories. Dates and ids are left out.
    """
    columns: dict[str, np.ndarray] = {}
    for schema, view in views:
        if len(columns) + schema.width - len(schema.ignored) > MOST_COLUMNS:
            continue
        for position, cells in enumerate(as_dense(view).T):
            name = f"{schema.name}: {schema.column_name(position)}"
            if position in schema.categories:
                columns[name] = pd.Series(cells).map(dict(enumerate(schema.categories[position]))).to_numpy(object)
            elif position not in (*schema.times, *schema.ignored):
                columns[name] = cells
    return columns


def cohort_table(
    columns: Mapping[str, np.ndarray], outcome: Outcome, y: np.ndarray | None, groups: np.ndarray
) -> Columns:
    """Describe the rows.

    :param columns: by name, [N] each: numbers, or objects for categories.
    :param outcome: whose arms, such as cases and controls, get a column each if they are few.
    :param y: the rows' targets, if they are known.
    :param groups: [N].
    :return: the table.
    """
    arms = None if y is None else outcome.arms(y)
    of_outcome = {} if y is None else dict(islice(outcome.characteristics(y).items(), _MOST_LEVELS))
    masks = {"All rows": np.ones(len(groups), bool)}
    names, sizes = np.unique([] if arms is None else arms, return_counts=True)
    if 1 < len(names) <= _MOST_ARMS and sizes.min() >= FEWEST_ROWS:
        masks |= {f"Outcome: {name}": arms == name for name in names}
        of_outcome = {name: cells for name, cells in of_outcome.items() if (cells != arms).any()}
    sizes_of_arms = [_count(pd.Series(rows)) for rows in list(masks.values())[1:]]
    lines = [["Rows", number(len(groups)), *sizes_of_arms, Number("")]]
    if len(np.unique(groups)) < len(groups):
        lines.append(["Groups", *(number(len(np.unique(groups[rows]))) for rows in masks.values()), Number("")])
    for name, cells in {**of_outcome, **columns}.items():
        lines += _lines(name, pd.Series(cells), list(masks.values()))
    return dict(zip(["Characteristic", *masks, "Missing"], map(list, zip(*lines, strict=True)), strict=True))


def _lines(name: str, cells: pd.Series, masks: Sequence[np.ndarray]) -> Iterator[list[str]]:
    missing = percent(cells.isna().mean())
    if cells.dtype != object and cells.nunique() > _MOST_CODES:
        yield [name, *(_quartiles(cells[rows].dropna()) for rows in masks), missing]
        return
    counts = cells.value_counts().head(_MOST_LEVELS)
    for level in sorted(counts.index[counts >= CLUSTER_ROWS]):
        yield [f"{name} = {as_text(level)}", *(_count(cells[rows].dropna() == level) for rows in masks), missing]


def _quartiles(values: pd.Series) -> Number:
    if len(values) < FEWEST_ROWS:
        return Number("too few")
    return Number("{} ({} to {})".format(*map(number, values.quantile([0.5, 0.25, 0.75]))))


def _count(is_level: pd.Series) -> Number:
    count = is_level.sum()
    return Number(f"under {CLUSTER_ROWS}" if 0 < count < CLUSTER_ROWS else f"{count:,} ({percent(is_level.mean())})")
