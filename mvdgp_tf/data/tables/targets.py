"""Reading targets, and telling classes from quantities."""

import re
import warnings
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mvdgp_tf.data.tables.cells import check_no_formula_errors, type_columns
from mvdgp_tf.data.tables.options import TableError
from mvdgp_tf.data.tables.table import Table
from mvdgp_tf.data.targets import is_label_matrix
from mvdgp_tf.data.text import listed
from mvdgp_tf.data.times import find_form, to_days

TargetType = Literal["text", "numbers", "events"]

# Read as numbers, these would come back in another spelling.
_SPELLED_LABEL = re.compile(r"0\d+|true|false", re.IGNORECASE)
_LARGEST_EXACT_INTEGER = 2**53  # of a float64
_FEW_CLASSES = 20
_MIN_ROWS_PER_NUMBERED_CLASS = 5
_FEWEST_COUNTS = 5  # distinct values, below which a shape can't be told
_THIN_TAIL = 0.25  # the largest value's rows, as a share of the commonest one's
_DIP = 3.0  # in standard deviations


def type_target(
    table: Table,
    positions: np.ndarray,
    ids: pd.Index | None,
    target_type: TargetType | None,
    decimal: str | None,
    *,
    skip: bool,
) -> tuple[pd.Series | pd.DataFrame, np.ndarray]:
    """Read the target's cells as labels or numbers, in the order of the samples.

    :param table: the target's columns.
    :param positions: [N] each sample's row in the table, or -1.
    :param ids: the samples' ids for messages, if they have any.
    :param target_type: "text"; "numbers"; "events" for a column of times and one of any kind; or None for the cells
        to decide.
    :param decimal: the decimal mark, or None to take it from the cells.
    :param skip: whether a sample with no target draws a warning. Otherwise it is an error.
    :return: the target of the samples that have one, and a mask [N] of those.
    """
    check_no_formula_errors(table)
    is_single = len(table.names) == 1
    if target_type is None and is_single and any(_SPELLED_LABEL.fullmatch(str(cell)) for cell in table.cells[:, 0]):
        target_type = "text"
    categorical = table.names if target_type == "text" and is_single else ()
    numeric = {"numbers": table.names, "events": table.names[:1]}.get(target_type or "", ())
    frame = type_columns(table, decimal=decimal, categorical=categorical, numeric=numeric)
    frame = frame.apply(_as_days).reset_index(drop=True).reindex(positions)
    lacking = frame.isna().all(axis=1).to_numpy()
    names = np.flatnonzero(lacking) + 1 if ids is None else ids[lacking]
    if lacking.all() and skip:
        raise TableError(f"{table.source}: the target is missing for every sample: {listed(names, 4)}.")
    if lacking.any() and skip:
        count = f"{lacking.sum():,} of the {len(lacking):,} samples"
        warnings.warn(f"{table.source}: {count} have no label, and are left out: {listed(names, 4)}.", stacklevel=2)
    elif lacking.any():
        cause = f"{table.locate(positions[lacking.argmax()], 0)}: the target is missing"
        if (positions < 0).any():
            cause = f"{table.source}: the target is missing for the ids {listed(names[positions[lacking] < 0])}"
        raise TableError(f"{cause}. Fill it in, or leave such samples out with skip_unlabelled=True.")
    return _as_target(table.source, frame[~lacking].reset_index(drop=True), target_type), ~lacking


def _as_days(column: pd.Series) -> pd.Series:
    """Dates and durations as days, and numbers and categories as they are."""
    is_time = not isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.kind != "f"
    form = find_form(column) if is_time else None
    return column if form is None else pd.Series(to_days(column, form), column.index, name=column.name)


def _as_target(source: str, frame: pd.DataFrame, target_type: TargetType | None) -> pd.Series | pd.DataFrame:
    """One column as a Series of text, int64 or float64, or several as a DataFrame of float64 and any events' text."""
    holds_text = [name for name in frame if isinstance(frame[name].dtype, pd.CategoricalDtype)]
    if frame.shape[1] == 1:
        y = frame.iloc[:, 0]
        return y.astype(object) if holds_text else y.astype(np.int64) if _are_whole(y.to_numpy()) else y
    if target_type == "events":
        return frame.astype(dict.fromkeys(holds_text, object))
    if holds_text:
        raise TableError(
            f"{source} has several target columns, so all must be numbers, but {holds_text[0]!r} is text. "
            "Name the target column (--target-column), or the id column (--id)."
        )
    if target_type != "numbers" and frame.isin([0, 1]).all(axis=None) and (frame.sum(axis=1) == 1).all():
        return frame.idxmax(axis=1).astype(object).rename("class")  # one-hot: the columns' names are the classes
    if target_type == "text" and not is_label_matrix(frame):
        raise TableError(f"{source} has several target columns, but labels need one. Name it (--target-column).")
    return frame


def infer_task(y: ArrayLike) -> Literal["classification", "regression"]:
    """Tell classes from quantities.

    Text is classes, as are a 0/1 matrix and whole numbers that are few and repeat, or count up and are common.

    :param y: the target, [N] or [N, P].
    :return: "classification" or "regression".
    """
    values = np.asarray(y)
    if values.ndim == 2 and values.shape[1] > 1:
        return "classification" if is_label_matrix(values) else "regression"
    if values.dtype.kind not in "iuf":
        return "classification"
    if not _are_whole(values):
        return "regression"
    classes, counts = np.unique(values, return_counts=True)
    few = len(classes) <= 2 or len(classes) <= min(_FEW_CLASSES, values.size / 2)
    if few:
        return "classification"
    numbered = classes[0] in (0, 1) and (np.diff(classes) == 1).all() and counts.min() >= _MIN_ROWS_PER_NUMBERED_CLASS
    return "classification" if numbered else "regression"


def could_be_counts(y: ArrayLike) -> bool:
    """Tell whether whole numbers are spread as counts and grades are: with one peak, and few rows at the top.

    The codes of classes have no reason to be.

    :param y: the target.
    :return: False for anything but one column of whole numbers from 0.
    """
    values = np.asarray(y)
    if values.ndim > 1 or values.dtype.kind not in "iuf" or not _are_whole(values) or values.min() < 0:
        return False
    sizes = np.unique(values, return_counts=True)[1]
    one_peak = np.minimum(np.maximum.accumulate(sizes), np.maximum.accumulate(sizes[::-1])[::-1])
    has_dip = (one_peak - sizes > _DIP * np.sqrt(one_peak + sizes)).any()
    return bool(len(sizes) >= _FEWEST_COUNTS and sizes[-1] <= _THIN_TAIL * sizes.max() and not has_dip)


def _are_whole(values: np.ndarray) -> bool:
    return bool(((values == np.round(values)) & (np.abs(values) < _LARGEST_EXACT_INTEGER)).all())
