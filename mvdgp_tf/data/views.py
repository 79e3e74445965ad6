"""The forms in which users hand over views, brought to one: a dict of name to matrix."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

Matrix: TypeAlias = Any
"""A NumPy array, a pandas DataFrame or a SciPy sparse matrix, [N, D]."""

Views: TypeAlias = Any
"""A dict of name to matrix, a list of matrices, or one matrix."""


def as_views(views: Views, names: Sequence[str] | None = None) -> dict[str, Matrix]:
    """Name the views, and check that they are matrices with the same number of rows.

    `names` are the views that a model knows: a list is matched to them by position, and other keys are refused.
    A view that is None is left out.
    """
    if has_names(views):
        named = {str(name): _as_matrix(name, view, vector_is_column=True) for name, view in _present(views.items())}
    else:
        listed = list(views) if _is_list_of_matrices(views) else [views]
        if names is not None and len(listed) != len(names):
            raise ValueError(
                f"Got {len(listed)} unnamed view(s), but the model has {len(names)}: {list(names)}. "
                "Pass a dict to leave views out."
            )
        keys = names or [f"view{index}" for index in range(len(listed))]
        named = {name: _as_matrix(name, view) for name, view in _present(zip(keys, listed, strict=True))}

    if not named:
        raise ValueError("No view was given. Pass a dict of name to matrix, a list of matrices, or one matrix.")
    if names is not None and (unknown := [name for name in named if name not in names]):
        raise ValueError(f"Unknown view {unknown[0]!r}. The model's views are {list(names)}.")
    rows = {name: view.shape[0] for name, view in named.items()}
    if len(set(rows.values())) > 1:
        counts = ", ".join(f"{name!r} has {count}" for name, count in rows.items())
        raise ValueError(f"The views must have the same number of rows, but {counts}.")
    return named


def count_rows(views: Mapping[str, Matrix]) -> int:
    return next(iter(views.values())).shape[0]


def has_names(views: Views) -> bool:
    """Whether this is a dict of views. SciPy's DOK matrix is a dict too."""
    return isinstance(views, Mapping) and not sparse.issparse(views)


def is_stream(views: Views) -> bool:
    """Whether this is a `tf.data.Dataset`, told without importing TensorFlow."""
    return hasattr(type(views), "element_spec")


def split_columns(matrix: Matrix, view_columns: Mapping[str, Any]) -> dict[str, Matrix]:
    """Cut one matrix into views, each given as a slice, positions, a Boolean mask or a DataFrame's column names."""
    matrix = _as_matrix("X", matrix)
    views = {}
    for name, selection in view_columns.items():
        try:
            positions = _positions(matrix, selection)
        except (IndexError, KeyError) as error:
            raise ValueError(
                f"view_columns[{name!r}] does not fit X, which has {matrix.shape[1]} columns: {error}"
            ) from error
        views[name] = matrix.iloc[:, positions] if isinstance(matrix, pd.DataFrame) else matrix[:, positions]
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
    if not isinstance(matrix, pd.DataFrame):
        raise KeyError("columns can be chosen by name only from a DataFrame")
    return pd.Series(everything, index=matrix.columns).loc[selection].to_numpy()


def _present(items: Any) -> list[tuple[str, Any]]:
    return [(name, view) for name, view in items if view is not None]


def _is_list_of_matrices(views: Views) -> bool:
    if not isinstance(views, list | tuple):
        return False
    first = next((view for view in views if view is not None), None)
    if isinstance(first, list | tuple):
        return bool(first) and np.ndim(first[0]) == 1
    return len(getattr(first, "shape", ())) == 2


def _as_matrix(name: str, view: Any, *, vector_is_column: bool = False) -> Matrix:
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
