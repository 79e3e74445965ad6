"""Tables of any library as pandas or SciPy, and the choice of their rows and columns."""

import sys
import warnings
from collections.abc import Collection, Sequence
from numbers import Number
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from mvdgp_tf.data.matching import is_counter
from mvdgp_tf.data.text import as_text, listed

if TYPE_CHECKING:
    from anndata import AnnData
    from mudata import MuData

View: TypeAlias = pd.DataFrame | np.ndarray | sparse.csr_matrix


class NamedSparse(sparse.csr_matrix):
    """A sparse matrix whose columns and rows have names, as those of an AnnData do."""

    columns: pd.Index | None = None
    index: pd.Index | None = None


def is_anndata(value: object) -> "TypeGuard[AnnData]":
    """Recognise an AnnData without importing its library.

    :param value: Anything.
    :return: Whether it is one.
    """
    # The libraries are optional, and whoever has such an object has imported them.
    return isinstance(value, getattr(sys.modules.get("anndata"), "AnnData", ()))


def is_mudata(value: object) -> "TypeGuard[MuData]":
    """Recognise a MuData without importing its library.

    :param value: Anything.
    :return: Whether it is one.
    """
    return isinstance(value, getattr(sys.modules.get("mudata"), "MuData", ()))


def to_native(value: object, subject: str = "The AnnData") -> object:
    """Bring other libraries' tables to pandas or SciPy.

    :param value: Anything.
    :param subject: What an error calls it.
    :return: A frame or a series of polars, Arrow and the like as one of pandas; an AnnData as its X with its names; all
        else as it is.
    """
    if is_anndata(value):
        if value.X is None:
            raise ValueError(
                f"{subject} has no matrix X. Assign one of its layers {list(value.layers)} to X, or pass "
                "data.to_df(LAYER), data.raw.to_adata() or pandas.DataFrame(data.obsm[KEY], data.obs_names)."
            )
        matrix = value.to_memory().X if value.isbacked else value.X
        if sparse.issparse(matrix):
            return _named(matrix, value.var_names, value.obs_names)
        return pd.DataFrame(np.asarray(matrix), value.obs_names, value.var_names, copy=False)
    if isinstance(value, pd.DataFrame | pd.Series | np.ndarray):
        return value
    frame = nw.from_native(value, pass_through=True, allow_series=True)
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    return frame.to_pandas() if isinstance(frame, nw.DataFrame | nw.Series) else value


def as_cells(view: Any) -> Any:
    """Make a view of raw texts or pictures a matrix, so that its rows can be matched.

    :param view: A view in any form.
    :return: A list of texts or pictures, or an array of pictures, as one column of objects, [N, 1]; all else as it is.
    """
    is_list = isinstance(view, list | tuple) and any(map(_is_text_or_picture, view))
    if not is_list and not (isinstance(view, np.ndarray) and view.ndim > 2):
        return view
    column = np.empty((len(view), 1), "O")
    for row, cell in enumerate(view):
        column[row, 0] = cell
    return column


def _is_text_or_picture(cell: object) -> bool:
    return not isinstance(cell, Number | np.bool_ | list | tuple) and getattr(cell, "ndim", None) != 1


def row_labels(value: object) -> pd.Index | None:
    """Find the labels by which rows are matched.

    :param value: A view, or a value per row.
    :return: The index of a pandas object, the names of an AnnData's rows, or None.
    """
    if is_anndata(value):
        return value.obs_names
    if isinstance(value, NamedSparse):
        return value.index
    return value.index.to_flat_index() if isinstance(value, pd.DataFrame | pd.Series) else None


def with_row_labels(view: View, labels: pd.Index | None) -> View:
    """Name the rows of a view that can have names.

    :param view: A matrix or a series. It is not changed.
    :param labels: A label for each row, or None to drop the labels.
    :return: The same cells under these labels. An array comes back as it is.
    """
    if isinstance(view, pd.DataFrame | pd.Series):
        return view.reset_index(drop=True) if labels is None else view.set_axis(labels)
    return _named(view, getattr(view, "columns", None), labels)


def non_numeric_positions(frame: pd.DataFrame) -> list[int]:
    """Find the columns whose type is neither a number nor a truth value.

    :param frame: A table.
    :return: Their positions.
    """
    return [position for position, dtype in enumerate(frame.dtypes) if dtype.kind not in "biuf"]


def column_names(view: View) -> tuple[str, ...] | None:
    """Find the names by which columns are matched.

    :param view: A matrix.
    :return: The names as text, whatever their type; None if there are none.
    """
    columns = getattr(view, "columns", None)
    return None if columns is None else tuple(map(as_text, columns))


def has_default_names(view: View) -> bool:
    """Tell names that pandas made up from those that a user chose.

    :param view: A matrix.
    :return: Whether the columns are called 0, 1, 2, ... because nobody named them.
    """
    return isinstance(view, pd.DataFrame) and view.columns.dtype.kind in "iu" and is_counter(view.columns)


def obs_column(data: "AnnData | MuData", name: str) -> pd.Series:
    """Read a column of `obs`. A MuData may keep it in its modalities, each for its own samples.

    :param data: The container.
    :param name: The column's name.
    :return: A value for each of the container's samples.
    """
    tables = [data.obs, *(part.obs for part in data.mod.values())] if is_mudata(data) else [data.obs]
    found = [table[name] for table in tables if name in table]
    if not found:
        names = list(dict.fromkeys(column for table in tables for column in table))
        raise ValueError(f"obs has no column {name!r}; it has {names[:20]}.")
    if name in data.obs:
        return found[0]
    values = pd.concat(found).dropna()
    differs = values.groupby(level=0).nunique() > 1
    if differs.any():
        raise ValueError(f"The modalities disagree on {name!r} for the sample {differs.idxmax()!r}.")
    return values[~values.index.duplicated()].convert_dtypes(convert_string=False).reindex(data.obs_names)


def take_rows(view: View, positions: np.ndarray) -> View:
    """Choose rows. Their labels are dropped, unless all rows are taken in their order.

    :param view: A matrix or a value per row.
    :param positions: The rows to take. A -1 gives a row of NaN.
    :return: Those rows, with the columns' names.
    """
    if np.array_equal(positions, np.arange(view.shape[0])):
        return view
    if isinstance(view, pd.DataFrame | pd.Series):
        return view.reset_index(drop=True).reindex(positions).reset_index(drop=True)
    if (positions >= 0).all():
        padded = view
    elif sparse.issparse(view):
        padded = sparse.vstack([view, sparse.csr_matrix(np.full((1, view.shape[1]), np.nan))], format="csr")
    else:
        gap = np.full((1, *view.shape[1:]), np.nan, float if view.dtype.kind in "biuf" else object)
        padded = np.concatenate([view, gap])
    return _named(padded[positions], getattr(view, "columns", None))


def take_columns(view: View, positions: np.ndarray) -> View:
    """Choose columns.

    :param view: A matrix, [N, D].
    :param positions: The columns to take. A -1, which needs a view with names, gives a column of NaN.
    :return: Those columns, with their names and the rows' labels.
    """
    names = getattr(view, "columns", None)
    if names is not None and (positions < 0).any():
        table = pd.DataFrame(view.toarray(), view.index) if isinstance(view, NamedSparse) else pd.DataFrame(view)
        numbered = table.set_axis(range(len(names)), axis=1)
        return numbered.reindex(columns=positions).set_axis(range(len(positions)), axis=1)
    if isinstance(view, pd.DataFrame):
        return view.iloc[:, positions]
    return _named(view[:, positions], None if names is None else names[positions], row_labels(view))


def with_columns(view: View, names: Sequence[str], subject: str, unneeded: Collection[str] = ()) -> View:
    """Give a table just these columns. Those that it lacks become gaps, with a warning.

    :param view: A matrix. One without names comes back as it is.
    :param names: The columns that a model was fitted on.
    :param subject: What a message calls the view.
    :param unneeded: Those of them that may go without a word.
    :return: The columns, in that order.
    """
    given = column_names(view)
    if given is None or has_default_names(view) or len(set(given)) < len(given):
        return view
    places = pd.Index(given).get_indexer(names)
    lacking = [name for name, place in zip(names, places, strict=True) if place < 0 and name not in unneeded]
    if (places < 0).all():
        raise ValueError(f"{subject} has none of the model's columns, such as {listed(names, 3)}. Check their names.")
    if lacking:
        count = f"{len(lacking):,} of the model's {len(names):,} columns"
        warnings.warn(f"{subject} lacks {count}, which count as gaps: {listed(lacking, 5)}.", stacklevel=2)
    taken = take_columns(view, places)
    return taken.set_axis(list(names), axis=1) if isinstance(taken, pd.DataFrame) else taken


def _named(matrix: View, columns: pd.Index | None, index: pd.Index | None = None) -> View:
    if columns is not None:
        matrix = NamedSparse(matrix)
        matrix.columns = columns
        matrix.index = index
    return matrix
