"""Learns from the training rows what each column holds: numbers, categories, times, an id or nothing."""

import warnings
from collections.abc import Collection

import numpy as np
import pandas as pd
from scipy import sparse

from mvdgp_tf.data.frames import column_names, has_default_names, non_numeric_positions
from mvdgp_tf.data.schema import ids
from mvdgp_tf.data.schema.categories import FEWEST_HOLDERS, RARE, as_texts, learn_categories
from mvdgp_tf.data.schema.view import ViewSchema
from mvdgp_tf.data.text import is_measurement, listed
from mvdgp_tf.data.times import find_form
from mvdgp_tf.data.views import AnyViews, Matrix, as_views

MAX_CATEGORIES = 1000
_MOST_PHRASES = 100  # that may well be categories, such as diagnoses
_MOST_COUNTERS = 2  # in a view that has more, the columns are ranks


def describe(
    views: AnyViews, *, groups: np.ndarray | None = None, keep_columns: Collection[str] = (), is_sample: bool = False
) -> tuple[ViewSchema, ...]:
    """Learn the schemas of training views. A warning names the columns that hold something and are ignored.

    :param views: The training rows.
    :param groups: Each row's subject as a code from 0, [N]. A value is rare if few subjects have it.
    :param keep_columns: The names of columns that are not ids, however much they look like them.
    :param is_sample: Whether more training rows may follow, so that an empty column may yet be filled.
    :return: A schema for each view.
    """
    kept = {keep_columns} if isinstance(keep_columns, str) else set(map(str, keep_columns))
    return tuple(_describe_view(name, view, groups, kept, is_sample) for name, view in as_views(views).items())


def _describe_view(name: str, view: Matrix, groups: np.ndarray | None, kept: set[str], is_sample: bool) -> ViewSchema:
    names = _distinct_names(name, view)
    empty = set() if is_sample else _empty_positions(view)
    if view.shape[0] == 0 or not (isinstance(view, pd.DataFrame) or view.dtype.kind in "Mm"):
        return ViewSchema(name, view.shape[1], names, ignored=tuple(sorted(empty)))

    frame = pd.DataFrame(view)
    times = {}
    texts = {}
    for position in non_numeric_positions(frame):
        column = frame.iloc[:, position]
        form = None if position in empty or _is_grouping(column) else find_form(column)
        if form is not None:
            times[position] = form
        elif column.dtype.kind in "OSU" and column.notna().any():
            texts[position] = as_texts(column)

    found_ids = _find_ids(frame, names, texts, groups, kept)
    if found_ids:
        warnings.warn(
            f"View {name!r}: {listed(frame.columns[found_ids])} looks like an id, so it is ignored. If it is a "
            "predictor, name it in keep_columns (--set keep_columns=NAME). If it tells whose rows they are, pass it "
            "as groups (--groups).",
            stacklevel=2,
        )

    categories = {}
    ignored = {*empty, *found_ids}
    for position, cells in texts.items():
        column = frame.iloc[:, position]
        if position in ignored or not _is_categorical(column, cells):
            continue
        values = _categories_of(name, column.name, cells, groups)
        if len(values) > 1:
            categories[position] = values
        else:
            ignored.add(position)
    return ViewSchema(name, frame.shape[1], names, categories, times, tuple(sorted(ignored)))


def _distinct_names(name: str, view: Matrix) -> tuple[str, ...] | None:
    names = column_names(view)
    if names is None or has_default_names(view):
        return None
    if len(set(names)) == len(names):
        return names
    if all(isinstance(column, str) for column in view.columns):
        raise ValueError(f"View {name!r} has two columns named {view.columns[view.columns.duplicated()][0]!r}.")
    return None


def _empty_positions(view: Matrix) -> set[int]:
    """None of a view that is empty as a whole: the fit refuses that, since it is surely a mistake."""
    if sparse.issparse(view):
        return set()
    is_empty = np.asarray(pd.isna(view)).all(0)
    return set() if is_empty.all() else set(np.flatnonzero(is_empty).tolist())


def _is_declared_categorical(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.type is pd.CategoricalDtype.type


def _is_grouping(column: pd.Series) -> bool:
    """Whether the user has declared categories that rows share, such as the days on which batches were run."""
    return _is_declared_categorical(column) and column.count() >= FEWEST_HOLDERS * column.nunique()


def _is_categorical(column: pd.Series, texts: pd.Series) -> bool:
    """Text is categorical, unless it holds measurements: then what is not a number is a mistake."""
    if _is_declared_categorical(column):
        return True
    share_of_numbers = pd.to_numeric(column.dropna().astype(object), errors="coerce").notna().mean()
    return share_of_numbers < 0.5 and not is_measurement(texts.tolist())


def _find_ids(
    frame: pd.DataFrame,
    names: tuple[str, ...] | None,
    texts: dict[int, pd.Series],
    groups: np.ndarray | None,
    kept: set[str],
) -> list[int]:
    labels = names or tuple(map(str, range(frame.shape[1])))
    found = {position for position, cells in texts.items() if ids.are_serial_codes(labels[position], cells)}
    if names is None:  # numbers without names are a plain matrix
        return sorted(position for position in found if labels[position] not in kept)

    numeric = [position for position, dtype in enumerate(frame.dtypes) if dtype.kind in "iuf"]
    for position in (*numeric, *texts):
        if ids.is_named_like_an_id(names[position]):
            values = texts[position] if position in texts else frame.iloc[:, position].dropna()
            if ids.is_named_id(names[position], values):
                found.add(position)

    digits = {
        position: cells.astype(float).reindex(range(len(frame)))
        for position, cells in texts.items()
        if all(map(str.isdecimal, cells))
    }
    # Whoever makes a view of one column means it as a predictor.
    if frame.shape[1] > 1 and (numeric or digits):
        numbers = np.column_stack([frame.iloc[:, numeric].to_numpy(dtype=float, na_value=np.nan), *digits.values()])
        numeric += list(digits)
        numeric_names = [names[position] for position in numeric]
        counters = set(ids.find_counters(numeric_names, numbers))
        if groups is not None:
            first_rows = np.unique(groups, return_index=True)[1]
            counters.update(ids.find_counters(numeric_names, numbers[first_rows]))
        unnamed = {numeric[place] for place in counters} - found
        if len(unnamed) <= _MOST_COUNTERS and len(unnamed) < frame.shape[1]:
            found |= unnamed
    return sorted(position for position in found if names[position] not in kept)


def _categories_of(view: str, column: object, texts: pd.Series, groups: np.ndarray | None) -> tuple[str, ...]:
    values = learn_categories(texts, groups)
    encoder = _encoder_for(texts)
    if len(values) > MAX_CATEGORIES or (encoder is not None and texts.nunique() > MAX_CATEGORIES):
        raise ValueError(
            f"Column {column!r} of view {view!r} is text with over {MAX_CATEGORIES} different values. "
            "If it is an id, leave it out. Free text needs a view of its own, named in encoders (--encode)."
        )
    if encoder is not None:
        content = "paths of pictures" if encoder == "image" else "free text"
        warnings.warn(
            f"Column {column!r} of view {view!r} looks like {content}, but is taken as categories. "
            f"Make it a view of its own, and pass encoders={{VIEW: {encoder!r}}} (--encode VIEW={encoder}).",
            stacklevel=2,
        )
    elif values == (RARE,):
        warnings.warn(
            f"View {view!r}: {str(column)!r} is ignored, like an id: each of its values belongs to too few "
            f"{'rows' if groups is None else 'groups'} to be learned, or to be stored safely.",
            stacklevel=2,
        )
    return values


def _encoder_for(texts: pd.Series) -> str | None:
    """The kind of encoder for sentences or the names of pictures, which make nearly every row its own category."""
    distinct = texts.drop_duplicates()
    if len(distinct) <= np.clip(len(texts) / 2, 4, _MOST_PHRASES):
        return None
    if distinct.str.contains(r"(?i)\.(?:jpe?g|png|webp|tiff?|bmp|gif)$").mean() > 0.5:
        return "image"
    words = distinct.str.count(r"\S+").mean()
    length = distinct.str.len().mean()
    return "text" if words >= 3 or length > 40 else None
