"""From views that are tables to numbers, for the baselines. Categories and fill values come from the training rows."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from experiments.leaderboard.sets import Views


class Table(NamedTuple):
    """All views side by side, for the methods that treat categories and gaps in their own way."""

    train: np.ndarray
    """[N, D], with a category as its code. A gap is NaN, and so is a category that no training row has."""
    new: np.ndarray
    """[N', D]"""
    is_category: np.ndarray
    """[D]"""


def one_table(train: Views, new: Views) -> Table:
    """Join the views of the training rows, and those of the new rows. They may be tables or matrices."""
    parts = [_coded(view, new[name]) for name, view in train.items()]
    return Table(*(np.hstack(field) for field in zip(*parts, strict=True)))


def matrices(train: Views, new: Views) -> tuple[Views, Views]:
    """The views of the training rows and of the new rows, each as a matrix. One that is a matrix already is kept.

    A category becomes a 0/1 column. A gap takes its column's median, and is flagged in a further column. A missing
    view stays a whole row of NaN.
    """
    train_matrices = dict(train)
    new_matrices = dict(new)
    for name, view in train.items():
        if isinstance(view, pd.DataFrame):
            train_matrices[name], new_matrices[name] = _filled(view, new[name])
    return train_matrices, new_matrices


def _coded(train: pd.DataFrame | np.ndarray, new: pd.DataFrame | np.ndarray) -> Table:
    if isinstance(train, np.ndarray):
        return Table(train, np.asarray(new), np.zeros(train.shape[1], bool))
    both = pd.concat([train, new], ignore_index=True)
    is_category = np.array([not is_numeric_dtype(dtype) for dtype in train.dtypes])
    for column in train.columns[is_category]:
        codes = {category: code for code, category in enumerate(sorted(train[column].dropna().unique()))}
        both[column] = both[column].map(codes)
    x = both.to_numpy(float)
    return Table(x[: len(train)], x[len(train) :], is_category)


def _filled(train: pd.DataFrame, new: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    table = _coded(train, new)
    rows = len(train)
    x = np.vstack([table.train, table.new])  # [N + N', D]
    has_view = pd.concat([train, new]).notna().any(axis=1).to_numpy()  # [N + N']
    seen = np.flatnonzero(has_view[:rows])

    numbers = x[:, ~table.is_category]
    is_gap = np.isnan(numbers)
    medians = pd.DataFrame(numbers[:rows]).median().fillna(0).to_numpy()
    # Columns that are measured together have the same gaps, and one flag serves them all.
    _, distinct = np.unique(is_gap[seen], axis=1, return_index=True)
    flagged = [column for column in sorted(distinct) if is_gap[seen, column].any()]
    one_hot = [codes[:, None] == pd.Series(codes[:rows]).dropna().unique() for codes in x[:, table.is_category].T]

    matrix = np.hstack([np.where(is_gap, medians, numbers), is_gap[:, flagged], *one_hot])
    matrix[~has_view] = np.nan
    return matrix[:rows], matrix[rows:]
