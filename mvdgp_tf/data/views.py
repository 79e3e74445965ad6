"""The forms in which users hand over views, brought to one: a dict of name to matrix."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from mvdgp_tf.data.frames import (
    has_default_names,
    is_anndata,
    is_mudata,
    obs_column,
    row_labels,
    take_columns,
    take_rows,
    to_native,
    with_row_labels,
)
from mvdgp_tf.data.matching import Part, can_match, match_rows, refuse_reordering_in_folds
from mvdgp_tf.data.text import listed

Matrix: TypeAlias = Any
"""A NumPy array, a SciPy sparse matrix, a data frame of pandas, polars or Arrow, or an AnnData, [N, D]."""

AnyViews: TypeAlias = Any
"""A dict of name to matrix, a `Views`, a list of matrices, one matrix, or a MuData."""

PerRow: TypeAlias = Any
"""Targets, weights or groups: an array, a list, a series, a data frame, the name of a column of `obs`, or None."""

_CELLS_AT_ONCE = 1_000_000


class NamedViews:
    """The base of `Views`, which has a dict's `items` but counts rows and so can't be a Mapping."""


def as_views(views: AnyViews, names: Sequence[str] | None = None) -> dict[str, Matrix]:
    """Name the views, match their rows, and check that they are matrices. A view that is None is left out.

    :param views: The views in any form.
    :param names: The views that a model knows. A list is matched to them by position, and other keys are refused.
    :return: A matrix for each name, [N, D].
    """
    return matched(views, names)[0]


def matched(
    views: AnyViews, names: Sequence[str] | None = None, **per_row: PerRow
) -> tuple[dict[str, Matrix], dict[str, PerRow]]:
    """`as_views`, with `y` and other values per row brought into the same order.

    Whatever has an index is matched by it, in the order of first appearance, and all else follows the first index.
    A label that a view lacks is a row of NaN there. A sample for which an indexed `y`, or `obs`, has no target is left
    out with a warning.

    :param views: The views in any form.
    :param names: The views that a model knows, as for `as_views`.
    :param per_row: `y` and other values per row. With an AnnData or a MuData, each may be the name of a column of
        `obs`.
    :return: The views by name, and the values under their keywords.
    """
    given = _name_views(views, names)
    container = next((part for part in (views, *given.values()) if is_mudata(part) or is_anndata(part)), None)
    if container is not None:
        per_row = {key: obs_column(container, v) if isinstance(v, str) else v for key, v in per_row.items()}
    named = {name: _as_matrix(name, view, vector_is_column=has_names(views)) for name, view in given.items()}
    values = {key: _as_rows(value) for key, value in _present(per_row.items())}

    parts = [Part(f"view {name!r}", view.shape[0], row_labels(given[name])) for name, view in named.items()]
    labels = next((part.labels for part in parts if part.labels is not None), None)
    if is_mudata(views) and views.obs_names.is_unique:  # its names are ids, even where they count the rows
        labels = views.obs_names
        for name, view in named.items():
            named[name] = with_row_labels(take_rows(view, given[name].obs_names.get_indexer(labels)), labels)
        parts = [Part(part.name, len(labels), labels) for part in parts]
    parts += [Part(key, value.shape[0], row_labels(per_row[key])) for key, value in values.items()]

    indexes = [part.labels for part in parts if part.labels is not None]
    if not all(index.equals(indexes[0]) for index in indexes) and can_match(parts):
        refuse_reordering_in_folds(parts)
        labels, positions = match_rows(parts)
        kept = np.any([rows >= 0 for rows in positions[: len(named)]], axis=0)
    else:
        _check_lengths(parts, list(named))
        positions = [np.arange(parts[0].rows)] * len(parts)
        kept = np.ones(parts[0].rows, bool)
    places = dict(zip(values, positions[len(named) :], strict=True))
    if "y" in values and labels is not None:
        lacking = places["y"] < 0
        if container is not None:
            lacking |= pd.DataFrame(values["y"]).isna().all(axis=1).to_numpy()[places["y"]]
        left = labels[kept & lacking]
        if len(left):
            warnings.warn(f"{len(left):,} sample(s) have no target and are left out: {listed(left, 4)}.", stacklevel=2)
        kept &= ~lacking
    for key, rows in places.items():
        if labels is not None and (rows[kept] < 0).any():
            left = labels[kept & (rows < 0)]
            raise ValueError(f"{key} has no value for {len(left):,} of the views' rows: {listed(left, 4)}.")

    index = pd.RangeIndex(kept.sum()) if labels is None else labels[kept]

    def arranged(value: Matrix, rows: np.ndarray) -> Matrix:
        if row_labels(value) is None:
            return take_rows(value, rows[kept])
        # With one index for all, matching them again changes nothing and does not warn again.
        taken = take_rows(value, rows[kept])
        return taken if index.equals(row_labels(taken)) else with_row_labels(taken, index)

    return (
        {name: arranged(view, rows) for (name, view), rows in zip(named.items(), positions, strict=False)},
        {key: arranged(values[key], places[key]) if key in values else None for key in per_row},
    )


def _name_views(views: AnyViews, names: Sequence[str] | None) -> dict[str, Matrix]:
    if has_names(views):
        named = {str(name): view for name, view in _present((views.mod if is_mudata(views) else views).items())}
    else:
        unnamed = list(views) if is_list_of_matrices(views) else [views]
        if names is not None and len(unnamed) != len(names):
            raise ValueError(
                f"Got {len(unnamed)} unnamed view(s), but the model has {len(names)}: {list(names)}. "
                "Pass a dict to leave views out."
            )
        named = dict(_present(zip(names or [f"view{index}" for index in range(len(unnamed))], unnamed, strict=True)))
    if not named:
        raise ValueError("No view was given. Pass a dict of name to matrix, a list of matrices, or one matrix.")
    unknown = [name for name in named if name not in (names or ())]
    if names is not None and unknown:
        raise ValueError(f"Unknown view {unknown[0]!r}. The model's views are {list(names)}.")
    return named


def _check_lengths(parts: Sequence[Part], names: Sequence[str]) -> None:
    if len({part.rows for part in parts[: len(names)]}) > 1:
        counts = ", ".join(f"{name!r} has {part.rows}" for name, part in zip(names, parts, strict=False))
        raise ValueError(f"The views must have the same number of rows, but {counts}.")
    for part in parts:
        if part.rows != parts[0].rows:
            raise ValueError(f"{part.name} has {part.rows} rows, but the views have {parts[0].rows}.")


def _as_rows(value: PerRow) -> Matrix:
    value = to_native(value)
    if isinstance(value, pd.DataFrame | pd.Series):
        return value
    if sparse.issparse(value):
        raise ValueError("y is a sparse matrix. Pass it as a dense array.")
    array = np.asarray(value)
    if array.dtype.names:
        raise ValueError("y is a structured array. If it holds times and events, use MvDGPSurvival.")
    if array.ndim == 0:
        raise ValueError(f"Expected a value for each row, not {value!r}. Only an AnnData or a MuData takes a name.")
    # NumPy would turn a NaN in a list of strings into the label "nan".
    if array.dtype.kind == "U" and isinstance(value, list | tuple):
        cells = np.asarray(value, dtype=object)
        if pd.isna(cells).any():
            return cells
    return array


def count_rows(views: Mapping[str, Matrix]) -> int:
    """Count the rows of matched views.

    :param views: At least one matrix, by name.
    :return: N.
    """
    return next(iter(views.values())).shape[0]


def as_dense(view: Matrix) -> np.ndarray:
    """Make a view of numbers an array.

    :param view: [N, D], which may be sparse.
    :return: Its cells in float64, without a copy if they are so already.
    """
    return np.asarray(view.toarray() if sparse.issparse(view) else view, float)


def dense_chunks(view: Matrix) -> Iterator[tuple[int, np.ndarray]]:
    """Read a view of numbers a piece at a time, so that a wide sparse one fits in memory.

    :param view: [N, D].
    :return: Each piece's first row, and its cells in float64.
    """
    size = max(_CELLS_AT_ONCE // view.shape[1], 1)
    for start in range(0, view.shape[0], size):
        yield start, as_dense(view[start : start + size])


def missing_rows(view: Matrix) -> np.ndarray:
    """Find the rows that lack a view.

    :param view: A matrix, [N, D].
    :return: Where the whole row is NaN, [N].
    """
    if not sparse.issparse(view):
        return np.asarray(pd.isna(view)).all(1)
    cells = view.tocoo()
    return np.bincount(cells.row[np.isnan(cells.data)], minlength=view.shape[0]) == view.shape[1]


def has_names(views: AnyViews) -> bool:
    """Tell named views from unnamed ones. SciPy's DOK matrix is a dict too, but one matrix.

    :param views: The views in any form.
    :return: Whether they are a dict of views, a `Views` or a MuData.
    """
    return is_mudata(views) or (isinstance(views, Mapping | NamedViews) and not sparse.issparse(views))


def is_stream(views: AnyViews) -> bool:
    """Recognise a `tf.data.Dataset` without importing TensorFlow.

    :param views: The views in any form.
    :return: Whether they are one.
    """
    return hasattr(type(views), "element_spec")


def split_columns(matrix: Matrix, view_columns: Mapping[str, Any]) -> dict[str, Matrix]:
    """Cut one matrix into views.

    :param matrix: All columns side by side, [N, D].
    :param view_columns: For each view's name a slice, positions, a Boolean mask or a DataFrame's column names.
    :return: The views by name.
    """
    matrix = _as_matrix("X", matrix)
    views: dict[str, Matrix] = {}
    for name, selection in view_columns.items():
        try:
            positions = _positions(matrix, selection)
        except (IndexError, KeyError) as error:
            raise ValueError(
                f"view_columns[{name!r}] does not fit X, which has {matrix.shape[1]} columns: {error}"
            ) from error
        views[name] = take_columns(matrix, positions)
        if has_default_names(matrix):
            views[name] = views[name].set_axis(range(len(positions)), axis=1)
    return views


def _positions(matrix: Matrix, selection: Any) -> np.ndarray:
    everything = np.arange(matrix.shape[1])
    if isinstance(selection, slice):
        if selection.stop is not None and selection.stop > len(everything):
            raise IndexError(f"the slice ends at {selection.stop}")
        return everything[selection]
    selection = np.atleast_1d(selection)
    if selection.dtype.kind not in "OU":
        return everything[selection]
    if getattr(matrix, "columns", None) is None:
        raise KeyError("columns can be chosen by name only from a DataFrame")
    return pd.Series(everything, index=matrix.columns).loc[selection].to_numpy()


def _present(items: Iterable[tuple[str, Matrix]]) -> list[tuple[str, Matrix]]:
    return [(name, view) for name, view in items if view is not None]


def is_list_of_matrices(views: AnyViews) -> bool:
    """Tell a list of views from one matrix that is given as a list of rows.

    :param views: The views in any form.
    :return: Whether they are a list or a tuple of matrices.
    """
    if not isinstance(views, list | tuple):
        return False
    first = next((view for view in views if view is not None), None)
    if isinstance(first, list | tuple):
        return bool(first) and np.ndim(first[0]) == 1
    return len(getattr(first, "shape", ())) == 2


def _as_matrix(name: str, view: Any, *, vector_is_column: bool = False) -> Matrix:
    view = to_native(view, f"View {name!r}")
    if isinstance(view, pd.Series) and vector_is_column:
        view = view.to_frame()
    elif isinstance(view, np.ma.MaskedArray):
        view = np.ma.filled(view.astype(float), np.nan)
    elif not isinstance(view, pd.DataFrame) and not sparse.issparse(view):
        try:
            view = np.asarray(view)
        except ValueError as error:
            raise ValueError(f"The rows of view {name!r} have different lengths.") from error
    if view.ndim == 1 and vector_is_column:
        view = view.reshape(-1, 1)
    if view.ndim != 2:
        raise ValueError(
            f"View {name!r} must be a matrix of rows by columns, but has shape {view.shape}. "
            "Reshape your data: .reshape(-1, 1) for one column, .reshape(1, -1) for one row."
        )
    if view.shape[1] == 0:
        raise ValueError(f"View {name!r} has 0 feature(s) (shape={view.shape}) while a minimum of 1 is required.")
    return view.tocsr() if sparse.issparse(view) else view
