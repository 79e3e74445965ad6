"""Matching rows across files, by id or by position."""

import re
import warnings
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from mvdgp_tf.data.tables.bundle import Matrix
from mvdgp_tf.data.tables.options import TableError, listed
from mvdgp_tf.data.tables.table import Table, as_text

View: TypeAlias = pd.DataFrame | Matrix


def read_ids(column: Table) -> pd.Index:
    """The text of a table of one column, in which every row must have a value of its own."""
    ids = pd.Index([as_text(cell) for cell in column.cells[:, 0]], dtype=object)
    if (ids == "").any():
        raise TableError(f"{column.locate(int((ids == '').argmax()), 0)}: the id is empty.")
    if ids.has_duplicates:
        repeated = list(ids[ids.duplicated()].unique())
        rows = ", ".join(map(str, column.rows[ids == repeated[0]][:8]))
        raise TableError(f"{column.source} has duplicate ids: {listed(repeated)} (the first in rows {rows}).")
    return ids


def join_ids(files: Sequence[tuple[str, pd.Index]]) -> pd.Index:
    """The ids of all files, in order of first appearance."""
    joined = files[0][1]
    for source, ids in files[1:]:
        new = ids.difference(joined, sort=False)
        unmatched = {_loosely(text): text for text in joined.difference(ids, sort=False)}
        for text in new:
            if _loosely(text) in unmatched:
                raise TableError(
                    f"{source} has the id {text!r} where another file has {unmatched[_loosely(text)]!r}. "
                    "Ids are matched as text, and spreadsheets drop leading zeros: spell them the same way."
                )
        if len(new) == len(ids):
            warnings.warn(f"{source} shares no id with the files before it.", stacklevel=2)
        joined = joined.append(new)
    return joined


def rows_by_position(files: Sequence[tuple[str, np.ndarray]]) -> list[np.ndarray]:
    """Which rows of each file are samples, given which are not empty.

    Without ids an empty row is either spacing or a sample that lacks the view. The other files' lengths tell which.
    """
    masks = [filled for _, filled in files]
    agree_without_empty_rows = len({filled.sum() for filled in masks}) == 1
    agree_with_empty_rows = len({len(filled) for filled in masks}) == 1
    if agree_without_empty_rows and agree_with_empty_rows:
        for source, filled in files:
            if not np.array_equal(filled, masks[0]):
                raise TableError(
                    f"{files[0][0]} and {source} have empty rows in different places, which may be spacing or "
                    "missing samples. Remove them, fill them with NA, or match rows by an id column."
                )
        if not masks[0][: masks[0].sum()].all():
            warnings.warn(f"{files[0][0]}: empty rows were skipped. Write NA in them to keep them.", stacklevel=2)
    if agree_without_empty_rows:
        return masks
    if agree_with_empty_rows:
        return [np.ones_like(filled) for filled in masks]
    counts = ", ".join(dict.fromkeys(f"{source} has {filled.sum()}" for source, filled in files))
    raise TableError(f"The files have different numbers of rows: {counts}. Match rows by an id column.")


def reorder(view: View, positions: np.ndarray) -> View:
    """The rows of `view` at `positions`, with a row of NaN for each -1."""
    if isinstance(view, pd.DataFrame):
        return view.reindex(positions).reset_index(drop=True)
    gap = np.full((1, view.shape[1]), np.nan)
    if isinstance(view, np.ndarray):
        return np.vstack([view, gap])[positions]
    return sparse.vstack([view, sparse.csr_matrix(gap)], format="csr")[positions]


def _loosely(text: str) -> str:
    return re.sub(r"^0+(?=\d)|[.,]0+$", "", text).casefold()
