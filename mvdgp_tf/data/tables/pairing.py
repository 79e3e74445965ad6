"""The ids of files, and the pairing of their rows where they have none."""

import warnings
from collections.abc import Sequence
from itertools import combinations, pairwise

import numpy as np
import pandas as pd

from mvdgp_tf.data.matching import is_counter
from mvdgp_tf.data.tables.cells import check_no_formula_errors, is_number
from mvdgp_tf.data.tables.options import TableError
from mvdgp_tf.data.tables.table import Table
from mvdgp_tf.data.text import listed

_FEWEST_NUMBERED_IDS = 5


def read_ids(table: Table, id_column: str | None) -> pd.Index | None:
    """Find the ids of a table's filled rows. An empty or a repeated id is an error.

    :param table: a whole file.
    :param id_column: the column that the user named, if any.
    :return: that column as text, else the labels that the file itself gives its rows, else None.
    """
    table = table.take(table.filled)
    name = id_column
    if table.index is not None:
        labels = table.texts(table.index)
        if table.index == "" and not table.is_transposed:
            _check_is_index(table, labels[labels != ""], has_ids=id_column in table.names)
            labels = labels[:0] if is_counter(labels) or is_counter(labels, 1) else labels
        if id_column is None:
            if "" in labels:
                warnings.warn(f"{table.source}: some rows have no name, so rows match by position.", stacklevel=2)
            return labels if len(labels) and "" not in labels else None
        name = table.index if len(labels) and id_column not in table.names else id_column
    if name is None:
        return None
    if name not in table.names:
        raise TableError(
            f"{table.source} has no column {name!r}; it has {listed(table.names)}. "
            "Give it the id column, or say so if its samples are in columns (--samples)."
        )
    check_no_formula_errors(table.select([name]))
    ids = table.texts(name)
    if (ids == "").any():
        raise TableError(f"{table.locate(int((ids == '').argmax()), table.names.index(name))}: the id is empty.")
    if ids.has_duplicates:
        repeated = ids[ids.duplicated()].unique()
        rows = ", ".join(map(str, table.frame.index[ids == repeated[0]][:8]))
        place = "" if table.is_transposed else f" (the first in rows {rows})"
        raise TableError(f"{table.source} has duplicate ids: {listed(repeated)}{place}.")
    return ids


def _check_is_index(table: Table, labels: pd.Index, *, has_ids: bool) -> None:
    """Make sure that a column with no name holds row labels, as pandas and R write them, and not data."""
    # Tables that were stacked count from 0 again and again.
    is_stacked = all(b == "0" or (a.isdigit() and b == str(int(a) + 1)) for a, b in pairwise(["", *labels]))
    has_fractions = any(is_number(label) and not label.isdigit() for label in labels)
    if has_fractions or (labels.has_duplicates and not has_ids and not is_stacked):
        raise TableError(f"{table.source}: the first column has values but no name: {listed(labels, 3)}. Name it.")


def rows_by_position(files: Sequence[tuple[str, np.ndarray]]) -> list[np.ndarray]:
    """Decide which rows of each file are samples.

    Without ids an empty row is either spacing or a sample that lacks the view. The other files' lengths tell which.

    :param files: each file's name in messages, and a mask of its rows that are not empty.
    :return: a mask of the samples for each file. All mark the same number of rows.
    """
    masks = [filled for _, filled in files]
    agree_without_empty_rows = len({filled.sum() for filled in masks}) == 1
    agree_with_empty_rows = len({len(filled) for filled in masks}) == 1
    if agree_without_empty_rows and agree_with_empty_rows:
        for source, filled in files:
            if not np.array_equal(filled, masks[0]):
                raise TableError(
                    f"{files[0][0]} and {source} have empty rows in different places, which may be spacing or "
                    "missing samples. Remove them, fill them with NA, or match rows by an id column (--id)."
                )
        if not masks[0][: masks[0].sum()].all():
            warnings.warn(f"{files[0][0]}: empty rows were skipped. Write NA in them to keep them.", stacklevel=2)
    if agree_without_empty_rows:
        return masks
    if agree_with_empty_rows:
        return [np.ones_like(filled) for filled in masks]
    counts = ", ".join(dict.fromkeys(f"{source} has {filled.sum()}" for source, filled in files))
    raise TableError(
        f"The files have different numbers of rows: {counts}. Match rows by an id column (--id), "
        "and say if a file has its samples in columns (--samples)."
    )


def check_for_unused_ids(tables: Sequence[Table]) -> None:
    """Object if rows are about to be paired by position although two files have a column that would match them.

    :param tables: the whole files of one call.
    """
    keys: dict[str, list[tuple[Table, str, pd.Index]]] = {}
    for table in tables if len(tables) > 1 else ():
        for name in _possible_ids(table.take(table.filled)):
            values = table.take(table.filled).texts(name)
            are_numbers = all(value.isdigit() for value in values)
            if values.is_unique and len(values) >= (_FEWEST_NUMBERED_IDS if are_numbers else 2):
                # Numbers agree by chance, so they must also agree in their name.
                keys.setdefault(f"numbers in {name.lower()}" if are_numbers else "", []).append((table, name, values))
    for kind, found in keys.items():
        for (first, first_name, a), (second, second_name, b) in combinations(found, 2):
            name = second_name if first_name == first.index else first_name
            are_matched = first is second or (first_name, second_name) == (first.index, second.index)
            if are_matched or 2 * a.isin(b).sum() <= min(len(a), len(b)):
                continue
            order = "" if a.equals(b) else ", but not row for row"
            message = f"{first.source} and {second.source} share the values of {name!r}{order}. "
            if order and not kind:
                raise TableError(f"{message}Name it as the id column (--id), so that rows are matched by it.")
            warnings.warn(f"{message}If these are ids, name the column with --id.", stacklevel=2)
            return


def _possible_ids(table: Table) -> list[str]:
    frame = table.frame.loc[:, ~table.frame.columns.duplicated(keep=False)]
    numbers = frame.select_dtypes("number")
    whole = numbers.loc[:, (numbers.head().to_numpy() % 1 == 0).all(axis=0)]
    distinct = whole.columns[(np.diff(np.sort(whole.to_numpy(), axis=0), axis=0) > 0).all(axis=0)]
    words = frame.select_dtypes(exclude="number").iloc[0]
    return [*(name for name, cell in words.items() if not is_number(cell) or str(cell).isdigit()), *distinct[:20]]
