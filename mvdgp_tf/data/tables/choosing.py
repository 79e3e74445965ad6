"""Which of a table's columns make a view: chosen by pattern, or taken from its rows."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from mvdgp_tf.data.tables.cells import is_number, is_word
from mvdgp_tf.data.tables.options import TableError
from mvdgp_tf.data.tables.table import Table
from mvdgp_tf.data.text import listed


def matching(names: Sequence[str], patterns: Collection[str]) -> list[str]:
    """Filter names by pattern.

    :param names: the columns' names.
    :param patterns: shell-style patterns. A name such as "dose [mg]" also fits itself.
    :return: the names that fit one of them, in their own order.
    """
    return [name for name in names if any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)]


def choose(source: str, names: Sequence[str], patterns: Collection[str], drop: Collection[str]) -> list[str]:
    """Choose a view's columns.

    :param source: the file's name in messages.
    :param names: the file's columns.
    :param patterns: those of the columns to take, each of which must fit one. With none, all are taken.
    :param drop: patterns of the columns to leave out.
    :return: the chosen names, in the file's order.
    """
    unused = [pattern for pattern in patterns if not matching(names, [pattern])]
    if unused:
        raise TableError(f"{source} has no column like {listed(unused)} (--columns); it has {listed(names)}.")
    dropped = set(matching(names, drop))
    return [name for name in (matching(names, patterns) if patterns else names) if name not in dropped]


def transposed(table: Table, drop: Collection[str], *, has_header: bool) -> Table:
    """Turn a table that has its samples in columns. The header gives the ids, and a column the features' names.

    :param table: features by samples.
    :param drop: patterns of the columns to leave out first, such as annotations.
    :param has_header: whether the columns' names come from the file.
    :return: samples by features.
    """
    table = table.take(table.filled)
    frame = table.frame.drop(columns=matching(table.names[1:], drop))
    heading = _find_names(replace(table, frame=frame), has_header)
    if heading is None:
        features = pd.Index([f"x{at}" for at in range(len(frame))])
    else:
        frame = frame.drop(columns=heading)
        features = table.texts(heading)
        if (features == "").any():
            raise TableError(f"{table.source}, row {frame.index[(features == '').argmax()]} has no name. Name it.")
    ids = frame.columns
    is_numeric = all(dtype.kind in "iuf" for dtype in frame.dtypes)
    cells = frame.to_numpy(float) if is_numeric else replace(table, frame=frame).cells
    turned = pd.DataFrame(cells.T, ids, features, dtype=cells.dtype, copy=False)
    if has_header:
        turned.insert(0, "", pd.Series(ids, ids, object))
    filled = np.ones(len(ids), bool)
    index = "" if has_header else None
    return replace(table, frame=turned, filled=filled, index=index, categorical=frozenset(), is_transposed=True)


def _find_names(table: Table, has_header: bool) -> str | None:
    """The column of the features' names: the first, unless it holds measurements; then one of words, if any."""
    first = table.texts(table.names[0])
    numbers = pd.to_numeric(first, errors="coerce")
    # Gene numbers and wavelengths are names too.
    is_orderly = numbers.is_monotonic_increasing or numbers.is_monotonic_decreasing or (numbers % 1 == 0).all()
    if table.index is not None or (has_header and is_orderly) or any(map(is_word, first)):
        return table.names[0]
    words = table.frame.select_dtypes(exclude="number").items()
    return next((name for name, cells in words if not any(map(is_number, cells)) and cells.is_unique), None)
