"""Checks of targets, sample weights and groups."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from mvdgp_tf.data.frames import column_names, has_default_names, to_native
from mvdgp_tf.data.text import as_text, listed


def as_targets(y: Any, rows: int) -> np.ndarray:
    """Check users' targets. One of several may be NaN.

    :param y: A vector, a matrix or None.
    :param rows: The number of rows that the views have.
    :return: A matrix [N, T] of their own dtype; [N, 0] if there are none.
    """
    if y is None:
        return np.empty((rows, 0))
    if sparse.issparse(y):
        raise ValueError("y is a sparse matrix. Pass it as a dense array.")
    # NumPy would turn a NaN in a list of strings into the label "nan".
    gaps = pd.isna(np.asarray(y, dtype=object) if isinstance(y, list | tuple) else np.asarray(y))
    y = np.asarray(y)
    if y.ndim not in (1, 2):
        raise ValueError(f"y must be a vector or a matrix, but has shape {y.shape}.")
    if len(y) != rows:
        raise ValueError(f"y has {len(y)} rows, but the views have {rows}.")
    if y.dtype.kind == "c":
        raise ValueError("Complex data not supported in y.")
    if gaps.any() and y.size > len(y):
        y = np.where(gaps, np.nan, y)
    elif gaps.any():
        raise ValueError(f"y is NaN at row {np.nonzero(gaps)[0][0]}. Leave out the rows that have no target.")
    if y.dtype.kind == "f" and np.isinf(y).any():
        raise ValueError(f"y is infinity at row {np.nonzero(np.isinf(y))[0][0]}.")
    return y[:, None] if y.ndim == 1 else y


def target_names(y: object) -> list[str] | None:
    """Find what users call their targets.

    :param y: A table, a series, the name of a column of `obs`, or anything without names.
    :return: A name for each target, or None.
    """
    y = to_native(y)
    if isinstance(y, pd.DataFrame):
        return None if has_default_names(y) else [as_text(name) for name in y.columns]
    name = y.name if isinstance(y, pd.Series) else y
    return [name] if isinstance(name, str) and name else None


def in_order_of(y: Any, names: Iterable[object] | None) -> Any:
    """Match the columns of a table of targets by name.

    :param y: Users' targets for a fitted model.
    :param names: The targets' names in training, if they had any.
    :return: The table with those columns in that order. A y that shares no name with them comes back as it is.
    """
    table = to_native(y)
    if names is None or not isinstance(table, pd.DataFrame):
        return y
    wanted = [as_text(name) for name in names]
    given = pd.Index(column_names(table))
    if given.has_duplicates or not given.isin(wanted).any():
        return y
    lacking = [name for name in wanted if name not in given]
    if lacking:
        raise ValueError(f"y has the columns {listed(given)}, and lacks {listed(lacking)}, which the model predicts.")
    return table.iloc[:, given.get_indexer(wanted)]


def numeric_targets(y: np.ndarray) -> np.ndarray:
    """Require targets that are numbers.

    :param y: What `as_targets` gave, [N, T].
    :return: The same in float64.
    """
    if y.shape[1] == 0:
        raise ValueError("This call requires y to be passed, but the target y is None.")
    try:
        return np.asarray(y, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"y must be numeric ({error}). MvDGPClassifier takes labels that are text.") from None


def is_one_hot(y: np.ndarray) -> bool:
    """Tell one class per row from several labels.

    :param y: Targets, [N, T].
    :return: Whether each row has one 1 and otherwise 0s.
    """
    return bool(np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all())


def is_label_matrix(y: ArrayLike) -> bool:
    """Tell several labels from several quantities.

    :param y: Users' targets.
    :return: Whether they have several columns, and nothing but 0, 1 and gaps in them.
    """
    cells = np.asarray(y)
    return cells.ndim == 2 and cells.shape[1] > 1 and set(pd.unique(cells[~pd.isna(cells)])) == {0, 1}


def check_labels(y: np.ndarray, count: int) -> np.ndarray:
    """Require that each of several labels is 0, 1 or NaN.

    :param y: Targets, [N, L].
    :param count: The number of labels that the model predicts.
    :return: y itself.
    """
    if y.shape[1] != count:
        raise ValueError(f"y has {y.shape[1]} columns, but the model predicts {count} labels.")
    invalid = np.argwhere(~np.isin(y, (0, 1)) & ~np.isnan(y))
    if len(invalid):
        row, column = invalid[0]
        raise ValueError(
            f"Several labels must each be 0, 1 or NaN, but y is {y[row, column]:g} at row {row}, column {column}. "
            "For one class per row, pass a single column."
        )
    return y


def as_names(classes: Iterable[object]) -> list[Any]:
    """Prepare classes or labels for JSON.

    :param classes: Values of any type.
    :return: The same, all as numbers or all as text.
    """
    names = np.asarray(list(classes))
    return (names if names.dtype.kind in "biuf" else names.astype(str)).tolist()


def as_weights(weights: Any, rows: int) -> np.ndarray:
    """Check users' sample weights.

    :param weights: A finite number from 0 for each row, or None for 1s.
    :param rows: The number of rows that the views have.
    :return: The weights, [N].
    """
    if weights is None:
        return np.ones(rows)
    weights = np.asarray(weights, dtype=float)
    if weights.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"sample_weight has shape {weights.shape}, but the views have {rows} rows.")
    weights = weights.reshape(rows)
    invalid = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
    if len(invalid):
        raise ValueError(
            f"sample_weight must be finite and not negative, but is {weights[invalid[0]]} at row {invalid[0]}."
        )
    return weights


def as_groups(groups: ArrayLike | None) -> np.ndarray | None:
    """Number users' groups.

    :param groups: A label for each row, or None.
    :return: Each row's group as an integer code from 0, in order of first appearance, [N]; or None.
    """
    if groups is None:
        return None
    labels = np.asarray(groups)
    if labels.shape[1:] not in ((), (1,)):
        raise ValueError(f"groups must have one label per row, but has shape {labels.shape}.")
    codes = pd.factorize(labels.ravel())[0]
    if (codes < 0).any():
        raise ValueError(f"groups is empty at row {codes.argmin()}. Give that row a group of its own.")
    return codes
