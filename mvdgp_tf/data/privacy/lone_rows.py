"""Rows that would show through even in a view's column means, and so in every part of a model.

If a row holds the share s of a view's sum of squares, the means correlate with it at about sqrt(s).
N counts rows and D columns.
"""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from mvdgp_tf.data.sources import Rows, Source
from mvdgp_tf.data.summary import ColumnSummary, summarise
from mvdgp_tf.data.views import Matrix, missing_rows

_FEWEST_ROWS = 3  # as for a category: the mean of one or two rows gives them away
_MOST_SHARE = 0.25
_MOST_TIMES_AN_EVEN_SHARE = 8  # in a small table every row holds a large share
_ROUNDS = 4  # one far row can hide the next


def without_lone_rows(source: Source) -> Source:
    """Treat a row's view as missing if it lies far from all others, and blank a view that only one or two rows have.

    :param source: the training rows.
    :return: the same rows, without those values. A warning names each view that has lost any.
    """
    for _ in range(_ROUNDS):
        summaries = summarise(source).views
        before = source
        for place, summary in enumerate(summaries):
            rows = _rows_with(summary)
            if rows < _FEWEST_ROWS and np.any(summary.mean):
                _warn(source, place, f"only {rows} training row(s) have it, so it has no effect")
                source = source.map(partial(_blanked, place))
            elif _may_have_far_rows(summary):
                parts = source.parts(source.rows_per_chunk(keep_sparse=True))
                count = sum(int(_is_far(summary, part.views[place]).sum()) for part in parts)
                if count:
                    _warn(source, place, f"{count} training row(s) lie far from all others, and count as missing")
                    source = source.map(partial(_without_far_rows, place, summary))
        if source is before:
            break
    return source


def _warn(source: Source, place: int, what: str) -> None:
    name = source.schemas[place].name
    warnings.warn(f"View {name!r}: {what}, since the model would show them. keep_rows=True uses them.", stacklevel=5)


def _rows_with(summary: ColumnSummary) -> int:
    return int(summary.count.max())


def _limit(summary: ColumnSummary) -> float:
    return max(_MOST_SHARE, _MOST_TIMES_AN_EVEN_SHARE / _rows_with(summary))


def _shares(summary: ColumnSummary, squares: Matrix) -> np.ndarray:
    """[N]: each row's share of the squared deviations [N, D], in the columns' own units or standardised."""
    is_number = summary.std > 0
    is_number[list(summary.category_counts)] = False
    totals = np.where(is_number, summary.squared_deviation, np.inf)
    shares = np.zeros(squares.shape[0])
    if not is_number.any():
        return shares
    for factors in (is_number / totals[is_number].sum(), 1 / (totals * is_number.sum())):
        cells = sparse.csr_array(squares).multiply(factors) if sparse.issparse(squares) else squares * factors
        largest = cells.max(1).toarray().ravel() if sparse.issparse(cells) else cells.max(1)
        # One wild cell is not a row, and may be all that a skewed column has to say.
        shares = np.maximum(shares, np.ravel(cells.sum(1)) - largest)
    return shares


def _may_have_far_rows(summary: ColumnSummary) -> bool:
    """Whether a row with every column at its extreme would be far. If not, a stream is spared a pass."""
    reach = np.maximum(summary.high - summary.mean, summary.mean - summary.low)
    squares = np.square(np.where(summary.count > 0, reach, 0.0))
    return bool(_shares(summary, squares[None])[0] > _limit(summary))


def _is_far(summary: ColumnSummary, view: Matrix) -> np.ndarray:
    if sparse.issparse(view):  # a cell that is not stored lies near the mean
        squares = sparse.csr_array(view, dtype=float, copy=True)
        squares.data = np.nan_to_num(np.square(squares.data - summary.mean[squares.indices]))
    else:
        squares = np.nan_to_num(np.square(view - summary.mean))
    return _shares(summary, squares) > _limit(summary)


def _without_far_rows(place: int, summary: ColumnSummary, rows: Rows) -> Rows:
    is_far = _is_far(summary, rows.views[place])
    return _with_rows_set(rows, place, is_far, np.nan) if is_far.any() else rows


def _blanked(place: int, rows: Rows) -> Rows:
    return _with_rows_set(rows, place, ~missing_rows(rows.views[place]), 0.0)


def _with_rows_set(rows: Rows, place: int, is_chosen: np.ndarray, value: float) -> Rows:
    view = rows.views[place]
    changed = sparse.lil_matrix(view, dtype=float) if sparse.issparse(view) else np.array(view, float)
    changed[np.flatnonzero(is_chosen)] = value
    views = list(rows.views)
    views[place] = sparse.csr_matrix(changed) if sparse.issparse(view) else changed
    return replace(rows, views=tuple(views))
