"""Views and a target from several files, with their rows matched."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from mvdgp_tf.data.tables.alignment import View, join_ids, read_ids, reorder, rows_by_position
from mvdgp_tf.data.tables.bundle import Bundle, Matrix
from mvdgp_tf.data.tables.cells import type_columns
from mvdgp_tf.data.tables.files import Files, PathLike, check_is_index
from mvdgp_tf.data.tables.options import ReadOptions, TableError, listed
from mvdgp_tf.data.tables.table import Table
from mvdgp_tf.data.tables.targets import TargetType, type_target

Data = TypeVar("Data", bound=Table | Matrix)


class Tables(NamedTuple):
    """What `read_tables` found. Row i of every part is the same sample.

    Attributes:
        views: A DataFrame for each table, and a float64 array or CSR matrix for each matrix of an npz or MATLAB file.
        y: A Series for one target column, a DataFrame for several, None if no target was asked for.
        ids: The samples' ids as text, None without an id column.
    """

    views: dict[str, View]
    y: pd.Series | pd.DataFrame | None
    ids: list[str] | None


@dataclass
class _Part(Generic[Data]):
    """A view or the target, with the rows that its file has. `filled` marks those that are not wholly empty."""

    source: str
    data: Data
    filled: np.ndarray
    ids: pd.Index | None


def read_tables(
    views: Mapping[str, PathLike],
    target: PathLike | None = None,
    *,
    id_column: str | None = None,
    target_columns: Sequence[str] | None = None,
    target_type: TargetType | None = None,
    categorical: Mapping[str, Collection[str]] | None = None,
    columns: Mapping[str, Sequence[str]] | None = None,
    options: ReadOptions | None = None,
) -> Tables:
    """Read CSV, TSV, xlsx, Parquet, npz and MATLAB files. A fault or an ambiguity raises a one-line `ValueError`.

    Args:
        views: A file by view name. `FILE:PART` chooses a sheet or a variable. An npz or MATLAB file with several
            views gives them all, under their own names.
        target: The file of the target. If it is also a view's file, the view goes without the target's columns.
        id_column: The column, or variable, that matches rows across files. A view whose file lacks an id has a row
            of NaN there. Without it, rows match by position.
        target_columns: The target's columns; by default all but the id.
        target_type: "text" keeps labels as they are written, "numbers" demands numbers; by default the cells decide.
        categorical: By view, the columns that hold categories whatever their cells look like.
        columns: By view, the columns that a model was fitted on. Only these are read, in this order, and those that
            are not in `categorical` must be numbers.
        options: How to settle what the files leave open, and the size limit.
    """
    if not views:
        raise ValueError("Give at least one view.")
    if target_type not in (None, "text", "numbers"):
        raise ValueError(f"target_type must be 'text' or 'numbers', not {target_type!r}.")
    if isinstance(target_columns, str):
        target_columns = [target_columns]
    options, categorical, columns = options or ReadOptions(), categorical or {}, columns or {}
    files = Files(id_column, options)
    target_part, target_names = (None, []) if target is None else _read_target(files, target, target_columns)

    view_parts: dict[str, _Part] = {}
    for name, address in views.items():
        contents, chosen = files.open(address)
        excluded = target_names if target is not None and files.open(target)[0] is contents else []
        if isinstance(contents, Table):
            found = {name: _table_part(contents, id_column, columns.get(name), excluded)}
        else:
            found = _matrix_parts(contents, name, chosen, id_column, excluded, target_part)
        if repeated := [key for key in found if key in view_parts]:
            raise TableError(f"Two files hold a view called {listed(repeated)}. Name each view, with FILE:PART.")
        view_parts.update(found)

    parts = [*view_parts.values(), *([target_part] if target_part else [])]
    if id_column is None:
        ids = None
        for part, rows in zip(parts, rows_by_position([(part.source, part.filled) for part in parts]), strict=True):
            if isinstance(part.data, Table):
                part.data = part.data.take(rows)
    else:
        ids = join_ids([(part.source, part.ids) for part in parts])

    typed = {}
    for name, part in view_parts.items():
        view = _type_view(part.data, categorical.get(name, ()), name in columns, options)
        typed[name] = view if ids is None else _align_view(view, part, ids, options)
    y = None if target_part is None else _align_target(target_part, ids, target_type, options)
    return Tables(typed, y, None if ids is None else list(ids))


def _read_target(files: Files, address: PathLike, names: Sequence[str] | None) -> tuple[_Part, list[str]]:
    """The target, and the columns or variables that it takes up."""
    contents, chosen = files.open(address)
    if isinstance(contents, Table):
        part = _table_part(contents, files.id_column, names, excluded=[])
        return part, list(names or contents.names)
    names = [chosen] if chosen else list(names or [contents.label_name()])
    tables = [contents.table(name) for name in names]
    if len({len(table.cells) for table in tables}) > 1:
        raise TableError(f"{contents.path}: the targets {listed(names)} have different lengths.")
    headings = [heading for table in tables for heading in table.names]
    table = Table(tables[0].source, headings, np.hstack([table.cells for table in tables]), tables[0].rows)
    return _bundle_part(contents, names[0], table, len(table.cells), files.id_column), names


def _table_part(table: Table, id_column: str | None, names: Sequence[str] | None, excluded: list[str]) -> _Part:
    filled, ids = table.filled_rows(), None
    if id_column is not None:
        table, filled = table.take(filled), filled[filled]
        ids = read_ids(table.select([id_column]))
    if names is None:
        if "" in table.names:
            check_is_index(table, has_ids=ids is not None)
        names = [name for name in table.names if name not in ("", id_column, *excluded)]
    if not names:
        hint = " Name the target's columns, so that the others are left for the view." if excluded else ""
        raise TableError(f"{table.source} has no columns of data.{hint}")
    return _Part(table.source, table.select(names), filled, ids)


def _matrix_parts(
    bundle: Bundle, name: str, chosen: str | None, id_column: str | None, excluded: list[str], target: _Part | None
) -> dict[str, _Part]:
    samples = int(target.filled.sum()) if target else None
    if id_column is not None:
        excluded, samples = [*excluded, id_column], len(bundle.table(id_column).cells)
    matrices = bundle.views(name, chosen, excluded=excluded, samples_elsewhere=samples)
    return {key: _bundle_part(bundle, key, matrix, matrix.shape[0], id_column) for key, matrix in matrices.items()}


def _bundle_part(bundle: Bundle, name: str, data: Table | Matrix, rows: int, id_column: str | None) -> _Part:
    source = f"{bundle.path} ({name})"
    ids = None if id_column is None else read_ids(bundle.table(id_column))
    if ids is not None and len(ids) != rows:
        raise TableError(f"{source} has {rows} rows but {len(ids)} ids.")
    return _Part(source, data, np.ones(rows, dtype=bool), ids)


def _type_view(data: Table | Matrix, categorical: Collection[str], is_fitted: bool, options: ReadOptions) -> View:
    if not isinstance(data, Table):
        return data
    declared = data.select(list(categorical)).names
    numeric = [name for name in data.names if name not in declared] if is_fitted else []
    return type_columns(data, decimal=options.decimal, categorical=declared, numeric=numeric)


def _align_view(view: View, part: _Part, ids: pd.Index, options: ReadOptions) -> View:
    positions = pd.Index(part.ids).get_indexer(ids)
    options.check_cells(f"{part.source}, with rows for the ids it lacks,", int((positions < 0).sum()) * view.shape[1])
    return reorder(view, positions)


def _align_target(
    part: _Part, ids: pd.Index | None, target_type: TargetType | None, options: ReadOptions
) -> pd.Series | pd.DataFrame:
    table = part.data
    if ids is not None:
        positions = pd.Index(part.ids).get_indexer(ids)
        if (positions < 0).any():
            raise TableError(
                f"{part.source}: the target is missing for the ids {listed(list(ids[positions < 0]))}. "
                "Add them, or remove those samples from the views."
            )
        table = table.take(positions)
    return type_target(table, target_type, options.decimal)
