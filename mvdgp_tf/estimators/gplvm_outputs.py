"""Gives a `DeepGPLVM`'s filled views the form in which the user passed them."""

import numpy as np
import pandas as pd
from scipy import sparse

from mvdgp_tf.data.frames import column_names, row_labels
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.times import filled_times
from mvdgp_tf.data.views import Matrix


def filled_view(values: np.ndarray, given: Matrix | None, schema: ViewSchema) -> Matrix:
    """Give a filled view back its names, its ignored cells and its times.

    :param values: The view as the model has filled it, [N, D].
    :param given: The user's; None if it was left out.
    :param schema: The model's for it.
    :return: The view in the user's form.
    """
    named = _like(values, given, schema)
    return _with_times(_with_ignored_cells(named, given, schema), given, schema)


def deviations_view(std: np.ndarray, given: Matrix | None, schema: ViewSchema) -> Matrix:
    """Give the standard deviations of a filled view its names. An ignored cell that was given gets 0.

    :param std: [N, D].
    :param given: The user's view; None if it was left out.
    :param schema: The model's for it.
    :return: The deviations in the user's form.
    """
    return _with_ignored_cells(_like(std, given, schema), given, schema, 0.0)


def _like(values: np.ndarray, given: Matrix | None, schema: ViewSchema) -> Matrix:
    """A DataFrame where the given view had names, with its index and its order of columns."""
    if given is None or row_labels(given) is None:
        return values
    return pd.DataFrame(values[:, _places_of(given, schema)], given.index, given.columns)


def _places_of(given: Matrix, schema: ViewSchema) -> np.ndarray:
    """For each given column, its position in the model's view."""
    names = column_names(given)
    if names and schema.columns and set(names) <= set(schema.columns):
        return pd.Index(schema.columns).get_indexer(names)
    return np.arange(schema.width)


def _with_ignored_cells(result: Matrix, given: Matrix | None, schema: ViewSchema, value: float | None = None) -> Matrix:
    """The model took the ignored columns for gaps. Their filled cells get back their own values, or get `value`."""
    if given is None or not schema.ignored:
        return result
    cells = pd.DataFrame(given.toarray() if sparse.issparse(given) else given)
    table = pd.DataFrame(result)
    for place in np.flatnonzero(np.isin(_places_of(given, schema), schema.ignored)):
        own = cells.iloc[:, place]
        if value is None and own.notna().all():
            table.isetitem(place, own.array)
        else:
            table.isetitem(place, np.where(own.isna(), table.iloc[:, place], own if value is None else value))
    return table if isinstance(result, pd.DataFrame) else table.to_numpy()


def _with_times(result: Matrix, given: Matrix | None, schema: ViewSchema) -> Matrix:
    """The model reads dates and durations as days. A DataFrame gets them back as times, the observed ones exactly."""
    if not isinstance(result, pd.DataFrame) or not isinstance(given, pd.DataFrame | pd.Series):
        return result
    for place, position in enumerate(_places_of(given, schema)):
        if position in schema.times and position not in schema.ignored:
            own = pd.DataFrame(given).iloc[:, place]
            result.isetitem(place, filled_times(own, result.iloc[:, place].to_numpy(float), schema.times[position]))
    return result
