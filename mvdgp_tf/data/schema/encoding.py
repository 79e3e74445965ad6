"""Turns users' matrices into checked numbers, by the schemas of the training rows."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from mvdgp_tf.data.frames import column_names, has_default_names, non_numeric_positions, take_columns
from mvdgp_tf.data.matching import is_counter
from mvdgp_tf.data.schema.categories import FEWEST_HOLDERS, RARE, as_texts, find_codes
from mvdgp_tf.data.schema.view import ViewSchema
from mvdgp_tf.data.text import BOOLEANS, listed
from mvdgp_tf.data.times import TimeError, to_days
from mvdgp_tf.data.views import AnyViews, Matrix, as_views, count_rows

Report = Callable[[str], object]

HOW_TO_ALLOW = "To count them as gaps, call set_params(allow_missing_columns=True) on the estimator."


def encode(views: AnyViews, schemas: Sequence[ViewSchema], report: Report | None = warnings.warn) -> dict[str, Matrix]:
    """Turn views into numbers. Encoding the result again changes nothing.

    Columns are matched by name where both sides have names. Categories become codes, dates and durations days, and
    ignored columns NaN. A view that was left out becomes rows of NaN. In a column of dates or durations, numbers are
    taken as days only from a matrix without column names, such as the result.

    :param views: Users' views.
    :param schemas: Those of the training rows.
    :param report: Is given a message for each column that has new categories. None tells nobody.
    :return: A numeric array or a CSR matrix, [N, D], for every view in the schemas' order.
    """
    given = as_views(views, [schema.name for schema in schemas])
    rows = count_rows(given)
    encoded = {}
    for schema in schemas:
        if schema.name in given:
            encoded[schema.name] = _encode_view(given[schema.name], schema, report)
        else:
            encoded[schema.name] = np.broadcast_to(np.nan, (rows, schema.width))
    return encoded


def cut_to_panel(view: Matrix, schema: ViewSchema) -> Matrix:
    """Take a panel's columns from the whole view, where they can't be found by name.

    :param view: A user's.
    :param schema: The model's.
    :return: Those columns; or the view as it is, if that is not the case.
    """
    is_named = schema.columns is not None and column_names(view) is not None and not has_default_names(view)
    if is_named or not schema.positions or view.shape[1] != schema.whole_width:
        return view
    panel = take_columns(view, np.array(schema.positions))
    return panel.set_axis(range(schema.width), axis=1) if isinstance(panel, pd.DataFrame) else panel


def _encode_view(view: Matrix, schema: ViewSchema, report: Report | None) -> Matrix:
    view = _match_columns(cut_to_panel(view, schema), schema)
    if view.shape[1] != schema.width:
        raise ValueError(f"View {schema.name!r} has {view.shape[1]} columns, but the model expects {schema.width}.")
    if isinstance(view, pd.DataFrame):
        view = _encode_frame(view, schema, report, has_codes=False)
    elif view.dtype.kind in "OSUMm" and (schema.times or schema.ignored):
        view = _encode_frame(pd.DataFrame(view), schema, report, has_codes=True)
    elif view.dtype.kind in "OSU":
        view = _as_numbers(view, schema)
    elif view.dtype.kind not in "biuf":
        cause = "Complex data not supported" if view.dtype.kind == "c" else "It must hold numbers"
        raise ValueError(f"View {schema.name!r} has dtype {view.dtype}. {cause}.")
    if schema.ignored:
        view = (view.toarray() if sparse.issparse(view) else view) * schema.mask
    _refuse_infinity(view, schema)
    return view


def _match_columns(view: Matrix, schema: ViewSchema) -> Matrix:
    given = column_names(view)
    expected = schema.columns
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

    lacking = sorted(set(expected) - set(given) - {expected[position] for position in schema.ignored})
    if lacking:
        raise ValueError(
            f"View {schema.name!r} lacks {len(lacking)} column(s) that the model needs: {lacking[:5]}. {HOW_TO_ALLOW}"
        )
    extra = sorted(set(given) - set(expected))
    if extra and not schema.positions:
        raise ValueError(f"View {schema.name!r} has {len(extra)} column(s) that the model has not seen: {extra[:5]}.")
    return take_columns(view, pd.Index(given).get_indexer_for(expected))


def _encode_frame(frame: pd.DataFrame, schema: ViewSchema, report: Report | None, has_codes: bool) -> np.ndarray:
    """`has_codes` says that the columns of categories hold their codes, as those of an array do."""
    special = sorted({*non_numeric_positions(frame), *schema.categories, *schema.times})
    if not special:
        return frame.to_numpy(dtype=float, na_value=np.nan)
    numbers = np.empty(frame.shape)
    plain = np.setdiff1d(np.arange(schema.width), special)
    numbers[:, plain] = frame.iloc[:, plain].to_numpy(dtype=float, na_value=np.nan)
    for position in special:
        column = frame.iloc[:, position]
        if position in schema.ignored:
            numbers[:, position] = np.where(column.isna(), np.nan, 0.0)
        elif position in schema.times:
            numbers[:, position] = _as_days(column, schema, position, is_matrix=has_default_names(frame))
        elif position in schema.categories and not has_codes:
            numbers[:, position] = _as_codes(column, schema, position, report)
        elif column.dtype.kind in "OSU" or column.isna().all():
            cells = np.where(column.isna(), np.nan, column.astype(object))
            numbers[:, position] = _as_numbers(cells[:, None], schema, position)[:, 0]
        else:
            raise ValueError(
                f"Column {column.name!r} of view {schema.name!r} has dtype {column.dtype}, but the model takes "
                "numbers there. Turn it into numbers, or leave it out."
            )
    return numbers


def _as_days(column: pd.Series, schema: ViewSchema, position: int, *, is_matrix: bool) -> np.ndarray:
    """A matrix holds days. In a table a number is more likely a date that lost its format, so it is refused."""
    if is_matrix and column.infer_objects().dtype.kind in "iuf":
        return column.to_numpy(dtype=float, na_value=np.nan)
    try:
        return to_days(column, schema.times[position])
    except TimeError as error:
        raise ValueError(f"View {schema.name!r}, column {schema.column_name(position)!r}: {error}") from None


def _as_codes(column: pd.Series, schema: ViewSchema, position: int, report: Report | None) -> np.ndarray:
    categories = schema.categories[position]
    texts = as_texts(column)
    found = find_codes(texts, categories)
    is_new = (found < 0) & (texts.str.strip() != "").to_numpy(bool)
    has_pool = categories[-1] == RARE

    codes = np.full(len(column), np.nan)
    codes[texts.index[found >= 0]] = found[found >= 0]
    if has_pool:
        codes[texts.index[is_new]] = len(categories) - 1
    if report is not None and is_new.any():
        report(
            f"View {schema.name!r}, column {schema.column_name(position)!r}: {listed(sorted(set(texts[is_new])))} "
            f"not seen in training, or too rare there to be stored (under {FEWEST_HOLDERS} rows or groups), "
            f"so treated as {'the rare values were' if has_pool else 'empty'}."
        )
    return codes


def _as_numbers(cells: np.ndarray, schema: ViewSchema, first_column: int = 0) -> np.ndarray:
    try:
        return cells.astype(float)
    except (TypeError, ValueError):
        numbers = np.empty(cells.shape)
    for (row, column), cell in np.ndenumerate(cells):
        if isinstance(cell, str):
            cell = BOOLEANS.get(cell.strip().lower(), cell)
        try:
            numbers[row, column] = np.nan if cell is None else float(cell)
        except (TypeError, ValueError) as error:
            place = f"row {row}, column {schema.column_name(first_column + column)!r}"
            raise type(error)(
                f"View {schema.name!r} holds text or an object at {place}: {error}. Write a number or NaN there, "
                "or, if the column holds categories, fit on a DataFrame in which it has the dtype 'category'. "
                "For free text or pictures, name the view in encoders."
            ) from None
    return numbers


def _refuse_infinity(view: Matrix, schema: ViewSchema) -> None:
    if view.dtype.kind != "f" or not np.isinf(view.data if sparse.issparse(view) else view).any():
        return
    rows, columns = (abs(view) == np.inf).nonzero()
    raise ValueError(
        f"View {schema.name!r} holds infinity at row {rows[0]}, column {schema.column_name(columns[0])!r}. "
        "Replace it with a number, or with NaN for a missing value."
    )
