"""Rows that would show through even in a view's column means, and so in every part of a model.

If a row holds the share s of a view's sum of squares, the means correlate with it at about sqrt(s). The same goes for
the rows of one group, such as a patient's. N counts rows and D columns.
"""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from mvdgp_tf.data.schema.categories import FEWEST_HOLDERS, find_common
from mvdgp_tf.data.sources import Rows, Source
from mvdgp_tf.data.summary import ColumnSummary, summarise
from mvdgp_tf.data.views import Matrix, missing_rows

_MOST_SHARE = 0.25
_MOST_TIMES_AN_EVEN_SHARE = 8  # in a small table every row holds a large share
_MOST_OF_THE_POSSIBLE = 0.9  # one of n rows can hold no more than (n - 1) / n
_ROUNDS = 4  # one far row can hide the next


def without_lone_rows(source: Source) -> Source:
    """Treat a row's view as missing if it lies far from all others, and blank the columns that too few rows have.

    :param source: the training rows.
    :return: the same rows, without those values. A warning names each view that has lost any.
    """
    for _ in range(_ROUNDS):
        summaries = summarise(source).views
        before = source
        for place, summary in enumerate(summaries):
            is_rare = _rare_columns(source, place, summary)
            if is_rare.any():
                _warn_of_rare_columns(source, place, summary, is_rare)
                source = source.map(partial(_blanked, place, is_rare))
                continue
            count = _count_far_rows(source, place, summary)
            if count:
                _warn(source, place, f"{count} training row(s) lie far from all others, and count as missing")
                source = source.map(partial(_without_far_rows, place, summary))
        if source is before:
            break
    return source


def _warn(source: Source, place: int, what: str) -> None:
    name = source.schemas[place].name
    warnings.warn(f"View {name!r}: {what}, since the model would show them. keep_rows=True uses them.", stacklevel=5)


# Columns that only one or two rows, or groups, have.


def _rare_columns(source: Source, place: int, summary: ColumnSummary) -> np.ndarray:
    """[D]: marks those that have a value to show. The rule is that for a category."""
    is_rare = summary.count < FEWEST_HOLDERS
    if isinstance(source, Rows) and source.groups is not None:
        view = source.views[place]
        # The gaps of a sparse view are taken to be whole rows.
        is_known = ~missing_rows(view)[:, None] if sparse.issparse(view) else ~np.isnan(view)
        is_rare |= ~find_common(sparse.csr_matrix(is_known), source.group_numbers())
    return is_rare & (summary.count > 0) & ((summary.low != 0) | (summary.high != 0))


def _warn_of_rare_columns(source: Source, place: int, summary: ColumnSummary, is_rare: np.ndarray) -> None:
    if summary.count.max() < FEWEST_HOLDERS:
        _warn(source, place, f"only {_rows_with(summary)} training row(s) have it, so it has no effect")
    else:
        first = source.schemas[place].column_name(int(is_rare.argmax()))
        _warn(source, place, f"too few rows or groups have {is_rare.sum()} column(s), such as {first!r}, to be used")


def _blanked(place: int, is_rare: np.ndarray, rows: Rows) -> Rows:
    view = rows.views[place]
    factors = 1.0 - is_rare  # a gap stays a gap
    return _with_view(rows, place, view.multiply(factors).tocsr() if sparse.issparse(view) else view * factors)


# Rows, or groups, that lie far from all others.


def _count_far_rows(source: Source, place: int, summary: ColumnSummary) -> int:
    if isinstance(source, Rows):
        return int(_is_far(source, place, summary).sum())
    # If not even a row with every column at its extreme would be far, a stream is spared a pass.
    reach = np.maximum(summary.high - summary.mean, summary.mean - summary.low)
    squares = np.square(np.where(summary.count > 0, reach, 0.0))
    if _shares(summary, squares[None])[0] <= _limit_for_a_row(summary):
        return 0
    return sum(int(_is_far(part, place, summary).sum()) for part in source.parts(source.chunk_size))


def _is_far(rows: Rows, place: int, summary: ColumnSummary) -> np.ndarray:
    view = rows.views[place]
    if sparse.issparse(view):  # a cell that is not stored lies near the mean
        squares = sparse.csr_array(view, dtype=float, copy=True)
        squares.data = np.nan_to_num(np.square(squares.data - summary.mean[squares.indices]))
        shares = _shares(summary, squares)
    else:
        by_part = (part.views[place] - summary.mean for part in rows.parts(rows.chunk_size))
        shares = np.concatenate([np.zeros(0), *(_shares(summary, np.nan_to_num(x**2)) for x in by_part)])
    is_far = shares > _limit_for_a_row(summary)
    if rows.groups is None or is_far.any():
        return is_far
    groups = rows.group_numbers()
    has_view = ~missing_rows(view)
    even_shares = np.bincount(groups, has_view) / has_view.sum()
    limits = np.maximum(_MOST_SHARE, _MOST_TIMES_AN_EVEN_SHARE * even_shares)
    return has_view & (np.bincount(groups, shares) > limits)[groups]


def _limit_for_a_row(summary: ColumnSummary) -> float:
    rows = max(_rows_with(summary), FEWEST_HOLDERS)
    return float(np.clip(_MOST_TIMES_AN_EVEN_SHARE / rows, _MOST_SHARE, _MOST_OF_THE_POSSIBLE * (1 - 1 / rows)))


def _shares(summary: ColumnSummary, squares: Matrix) -> np.ndarray:
    """[N]: each row's share of the squared deviations [N, D], in the columns' own units or standardised."""
    is_number = summary.std > 0
    is_number[list(summary.category_counts)] = False
    totals = np.where(is_number, summary.squared_deviation, np.inf)
    shares = np.zeros(squares.shape[0])
    if not is_number.any():
        return shares
    for factors in (is_number / totals[is_number].sum(), 1 / (totals * is_number.sum())):
        cells = sparse.csr_array(squares.multiply(factors)) if sparse.issparse(squares) else squares * factors
        largest = cells.max(1).toarray().ravel() if sparse.issparse(cells) else cells.max(1)
        # One wild cell is not a row, and may be all that a skewed column has to say.
        shares = np.maximum(shares, np.ravel(cells.sum(1)) - largest)
    return shares


def _without_far_rows(place: int, summary: ColumnSummary, rows: Rows) -> Rows:
    far = np.flatnonzero(_is_far(rows, place, summary))
    if not len(far):
        return rows
    view = rows.views[place]
    changed = sparse.lil_matrix(view, dtype=float) if sparse.issparse(view) else np.array(view, float)
    changed[far] = np.nan
    return _with_view(rows, place, sparse.csr_matrix(changed) if sparse.issparse(view) else changed)


def _rows_with(summary: ColumnSummary) -> int:
    return int(summary.count.max())


def _with_view(rows: Rows, place: int, view: Matrix) -> Rows:
    return replace(rows, views=(*rows.views[:place], view, *rows.views[place + 1 :]))
