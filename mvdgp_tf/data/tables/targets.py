"""Reading targets, and telling classes from quantities."""

import re
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mvdgp_tf.data.tables.cells import type_columns
from mvdgp_tf.data.tables.options import TableError
from mvdgp_tf.data.tables.table import Table

TargetType = Literal["text", "numbers"]

# Read as numbers, these would come back in another spelling.
_SPELLED_LABEL = re.compile(r"0\d+|true|false", re.IGNORECASE)
_FEW_CLASSES = 20
_MIN_ROWS_PER_NUMBERED_CLASS = 5


def type_target(table: Table, target_type: TargetType | None, decimal: str | None) -> pd.Series | pd.DataFrame:
    """One column as a Series of text, int64 or float64, or several as a DataFrame of float64."""
    is_single = len(table.names) == 1
    if target_type is None and is_single and any(_SPELLED_LABEL.fullmatch(str(cell)) for cell in table.cells[:, 0]):
        target_type = "text"
    frame = type_columns(
        table,
        decimal=decimal,
        categorical=table.names if target_type == "text" and is_single else (),
        numeric=table.names if target_type == "numbers" else (),
    )
    for row, column in np.argwhere(frame.isna().to_numpy())[:1]:
        raise TableError(f"{table.locate(row, column)}: the target is missing. Fill it in, or remove that sample.")

    holds_text = [name for name in frame if isinstance(frame[name].dtype, pd.CategoricalDtype)]
    if is_single:
        y = frame.iloc[:, 0]
        return y.astype(object) if holds_text else y.astype(np.int64) if _are_whole(y.to_numpy()) else y
    if holds_text:
        raise TableError(
            f"{table.source} has several target columns, so all must be numbers, but {holds_text[0]!r} is text. "
            "Name the target column, or the id column."
        )
    if target_type != "numbers" and frame.isin([0, 1]).all(axis=None) and (frame.sum(axis=1) == 1).all():
        return frame.idxmax(axis=1).astype(object).rename("class")  # one-hot: the columns' names are the classes
    if target_type == "text":
        raise TableError(f"{table.source} has several target columns, but labels need one. Name the target column.")
    return frame


def infer_task(y: ArrayLike) -> Literal["classification", "regression"]:
    """Text is classes, and so are whole numbers that are few and repeat, or that count up and are all common."""
    values = np.asarray(y)
    if values.ndim == 2 and values.shape[1] > 1:
        return "regression"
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


def _are_whole(values: np.ndarray) -> bool:
    return bool(((values == np.round(values)) & (np.abs(values) < 2**53)).all())
