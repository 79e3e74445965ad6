"""What a model knows about each view's columns, and the conversion of users' matrices to checked numbers."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mvdgp_tf.data.frames import column_names, has_default_names, take_columns
from mvdgp_tf.data.matching import is_counter
from mvdgp_tf.data.text import as_text, is_measurement
from mvdgp_tf.data.views import AnyViews, Matrix, as_views, count_rows

MAX_CATEGORIES = 1000
_MOST_PHRASES = 100  # that may well be categories, such as diagnoses


@dataclass(frozen=True)
class ViewSchema:
    name: str
    width: int
    columns: tuple[str, ...] | None = None
    """The columns' names as text, where the view came with names."""
    categories: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    """For each text column, by position, its values in the order of their codes."""

    def column_name(self, position: int) -> str:
        return self.columns[position] if self.columns else str(position)

    def get_config(self) -> dict[str, Any]:
        categories = {str(position): list(values) for position, values in self.categories.items()}
        columns = self.columns and list(self.columns)
        return {"name": self.name, "width": self.width, "columns": columns, "categories": categories}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "ViewSchema":
        categories = {int(position): tuple(values) for position, values in config["categories"].items()}
        return cls(config["name"], config["width"], config["columns"] and tuple(config["columns"]), categories)


def describe(views: AnyViews) -> tuple[ViewSchema, ...]:
    """The schemas of training views."""
    return tuple(_describe_view(name, view) for name, view in as_views(views).items())


def encode(views: AnyViews, schemas: Sequence[ViewSchema]) -> dict[str, Matrix]:
    """Numeric arrays or CSR matrices for every view, in the schemas' order.

    Columns are matched by name where both sides have names. Text becomes codes, and a category that was not seen in
    training NaN. A view that was left out becomes NaN rows.
    """
    given = as_views(views, [schema.name for schema in schemas])
    rows = count_rows(given)
    return {
        schema.name: _encode_view(given[schema.name], schema)
        if schema.name in given
        else np.broadcast_to(np.nan, (rows, schema.width))
        for schema in schemas
    }


def _describe_view(name: str, view: Matrix) -> ViewSchema:
    names = column_names(view)
    if names is not None and len(set(names)) < len(names):
        if all(isinstance(column, str) for column in view.columns):
            raise ValueError(f"View {name!r} has two columns named {view.columns[view.columns.duplicated()][0]!r}.")
        names = None
    categories = {}
    for position in _non_numeric_positions(view) if isinstance(view, pd.DataFrame) else ():
        column = view.iloc[:, position]
        if _is_categorical(column):
            categories[position] = tuple(sorted(set(_as_text(column.dropna()))))
            _warn_if_raw(name, column)
            if len(categories[position]) > MAX_CATEGORIES:
                raise ValueError(
                    f"Column {column.name!r} of view {name!r} is text with over {MAX_CATEGORIES} different values. "
                    "If it is an id, leave it out. Free text needs a view of its own, named in encoders (--encode)."
                )
    return ViewSchema(name, view.shape[1], None if names is None or has_default_names(view) else names, categories)


def _warn_if_raw(view: str, column: pd.Series) -> None:
    """Sentences or the names of pictures would make nearly every row a category of its own, which says nothing."""
    cells = column.dropna().astype(str)
    distinct = cells.drop_duplicates()
    is_image = distinct.str.contains(r"(?i)\.(?:jpe?g|png|webp|tiff?|bmp|gif)$").mean() > 0.5
    words, length = distinct.str.count(r"\S+").mean(), distinct.str.len().mean()
    if len(distinct) > np.clip(len(cells) / 2, 4, _MOST_PHRASES) and (is_image or words >= 3 or length > 40):
        kind = "image" if is_image else "text"
        warnings.warn(
            f"Column {column.name!r} of view {view!r} looks like {'paths of pictures' if is_image else 'free text'}, "
            f"but is taken as categories. Make it a view of its own, and pass encoders={{VIEW: {kind!r}}} "
            f"(--encode VIEW={kind}).",
            stacklevel=2,
        )


def _non_numeric_positions(frame: pd.DataFrame) -> list[int]:
    return [position for position, dtype in enumerate(frame.dtypes) if dtype.kind not in "biuf"]


def _is_categorical(column: pd.Series) -> bool:
    """Text is categorical, unless it holds measurements: then what is not a number is a mistake."""
    filled = column.dropna()
    if filled.empty or column.dtype.kind not in "OSU":
        return False
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.type is pd.CategoricalDtype.type:
        return True
    share_of_numbers = pd.to_numeric(filled.astype(object), errors="coerce").notna().mean()
    return share_of_numbers < 0.5 and not is_measurement(_as_text(filled))


def _as_text(column: pd.Series) -> list[str]:
    # A gap turns a column of integers into floats, which must not change its categories.
    return [as_text(value) for value in column]


def _encode_view(view: Matrix, schema: ViewSchema) -> Matrix:
    view = _match_columns(view, schema)
    if view.shape[1] != schema.width:
        raise ValueError(f"View {schema.name!r} has {view.shape[1]} columns, but the model expects {schema.width}.")
    if isinstance(view, pd.DataFrame):
        view = _encode_frame(view, schema)
    elif view.dtype.kind in "OSU":
        view = _as_numbers(view, schema)
    elif view.dtype.kind not in "biuf":
        cause = "Complex data not supported" if view.dtype.kind == "c" else "It must hold numbers"
        raise ValueError(f"View {schema.name!r} has dtype {view.dtype}. {cause}.")
    _refuse_infinity(view, schema)
    return view


def _match_columns(view: Matrix, schema: ViewSchema) -> Matrix:
    given, expected = column_names(view), schema.columns
    if given is None or given == expected:
        return view
    if expected is None:
        if not is_counter(view.columns) and set(given) == set(map(str, range(schema.width))):
            message = f"View {schema.name!r} had no column names in training, so its columns are taken by position."
            warnings.warn(message, stacklevel=2)
        return view
    if set(given) != set(expected) and not any(isinstance(column, str) for column in view.columns):
        # Numbers can't be meant as the names of columns that had words for names.
        were_numbers = pd.to_numeric(pd.Series(expected), errors="coerce").notna().all()
        if has_default_names(view) or not (were_numbers or view.columns.nlevels > 1):
            return view
    if lacking := sorted(set(expected) - set(given)):
        raise ValueError(f"View {schema.name!r} lacks {len(lacking)} column(s) that the model needs: {lacking[:5]}.")
    if extra := sorted(set(given) - set(expected)):
        raise ValueError(f"View {schema.name!r} has {len(extra)} column(s) that the model has not seen: {extra[:5]}.")
    return take_columns(view, pd.Index(given).get_indexer_for(expected))


def _encode_frame(frame: pd.DataFrame, schema: ViewSchema) -> np.ndarray:
    special = sorted({*_non_numeric_positions(frame), *schema.categories})
    if not special:
        return frame.to_numpy(dtype=float, na_value=np.nan)
    numbers = np.empty(frame.shape)
    plain = np.setdiff1d(np.arange(schema.width), special)
    numbers[:, plain] = frame.iloc[:, plain].to_numpy(dtype=float, na_value=np.nan)
    for position in special:
        column = frame.iloc[:, position]
        if position in schema.categories:
            codes = pd.Index(schema.categories[position]).get_indexer(_as_text(column))
            numbers[:, position] = np.where((codes < 0) | column.isna().to_numpy(), np.nan, codes)
        elif column.dtype.kind in "OSU":
            cells = column.astype(object).to_numpy(na_value=np.nan)
            numbers[:, position] = _as_numbers(cells[:, None], schema, position)[:, 0]
        else:
            raise ValueError(
                f"Column {column.name!r} of view {schema.name!r} has dtype {column.dtype}. "
                "Turn it into numbers, or leave it out."
            )
    return numbers


def _as_numbers(cells: np.ndarray, schema: ViewSchema, first_column: int = 0) -> np.ndarray:
    try:
        return cells.astype(float)
    except (TypeError, ValueError):
        for (row, column), cell in np.ndenumerate(cells):
            try:
                np.float64(cell) if cell is None else float(cell)
            except (TypeError, ValueError) as error:
                place = f"row {row}, column {schema.column_name(first_column + column)!r}"
                raise type(error)(
                    f"View {schema.name!r} holds text or an object at {place}: {error}. Write a number or NaN there, "
                    "or, if the column holds categories, fit on a DataFrame in which it has the dtype 'category'. "
                    "For free text or pictures, name the view in encoders."
                ) from None
        raise


def _refuse_infinity(view: Matrix, schema: ViewSchema) -> None:
    if view.dtype.kind != "f" or not np.isinf(view.data if sparse.issparse(view) else view).any():
        return
    rows, columns = (abs(view) == np.inf).nonzero()
    raise ValueError(
        f"View {schema.name!r} holds infinity at row {rows[0]}, column {schema.column_name(columns[0])!r}. "
        "Replace it with a number, or with NaN for a missing value."
    )
