"""What users are told of unfamiliar rows. A warning about a batch changes no row's answer. N counts rows."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy import sparse, special

from mvdgp_tf.data.one_hot import one_hot, source_columns
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.screening.screen import Screen
from mvdgp_tf.data.text import listed
from mvdgp_tf.data.views import Matrix, as_dense, dense_chunks, missing_rows

UNFAMILIAR_P = 0.05
"""The p-value below which a row is counted as unfamiliar."""

_CELLS_AT_ONCE = 1_000_000
_NAMED = 3  # cells or columns in a message
_FEWEST_ROWS = 10  # of a batch that can be called shifted
_MOST_ROWS = 300  # that are read to tell
_FALSE_ALARMS = 1e-4  # the chance, by view and test, that a clean batch is called shifted
_LEAST_SHIFT = 0.5  # in standard deviations
_LEAST_UNFAMILIAR_SHARE = 0.4
_MOST_USUAL_SHARE = 0.15  # of rows below that p-value, allowing for the error of its calibration


class UnfamiliarRowsWarning(UserWarning):
    """Some rows to predict have wild cells, or are shifted from the training rows."""


def novelty(screens: Sequence[Screen], schemas: Sequence[ViewSchema], views: Sequence[Matrix]) -> np.ndarray:
    """Say how familiar each view of each row is.

    :param screens: the model's, by view.
    :param schemas: likewise.
    :param views: as numbers, [N, R] each.
    :return: p-values [N, views], with NaN for a missing view.
    """
    by_view = []
    for screen, schema, view in zip(screens, schemas, views, strict=True):
        parts = [screen.p_values(screen.read(schema, raw))[:, 0] for _, raw in dense_chunks(view)]
        by_view.append(np.where(missing_rows(view), np.nan, np.concatenate([np.zeros(0), *parts])))
    return np.column_stack(by_view)


def warn_of_unfamiliar_rows(
    screens: Sequence[Screen],
    schemas: Sequence[ViewSchema],
    views: Sequence[Matrix],
    labels: Sequence[object] | np.ndarray,
    p_values: np.ndarray | None = None,
) -> None:
    """Give at most one warning, which names the views that are shifted and the wild cells of the others.

    :param screens: the model's, by view; or none.
    :param schemas: likewise.
    :param views: as numbers, [N, R] each.
    :param labels: the rows' names, [N].
    :param p_values: the rows' `novelty`, if it is known already.
    """
    findings = []
    for place, (screen, schema, view) in enumerate(zip(screens, schemas, views, strict=False)):
        shift = describe_shift(screen, schema, view, None if p_values is None else p_values[:, place])
        findings.append(shift or describe_wild_cells(screen, schema, view, labels))
    if any(findings):
        warnings.warn(" ".join(filter(None, findings)), UnfamiliarRowsWarning, stacklevel=5)


def describe_wild_cells(screen: Screen, schema: ViewSchema, view: Matrix, labels: Sequence[object] | np.ndarray) -> str:
    """Name a view's wild cells.

    :param screen: the view's.
    :param schema: likewise.
    :param view: as numbers, [N, R].
    :param labels: the rows' names, [N].
    :return: a sentence; empty if there are none.
    """
    rows, columns = find_wild_cells(screen, view)
    if not len(rows):
        return ""
    named = [
        f"{view[[row]][0, column]:g} in column {schema.column_name(column)!r} of row {labels[row]}"
        for row, column in zip(rows[:_NAMED], columns[:_NAMED], strict=True)
    ]
    return (
        f"View {schema.name!r}: {len(rows):,} cell(s) lie far outside the usual range and count as gaps: "
        f"{', '.join(named)}{', ...' * (len(rows) > _NAMED)}."
    )


def find_wild_cells(screen: Screen, view: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Search a whole view, without making a sparse one dense.

    :param screen: the view's.
    :param view: as numbers, [N, R].
    :return: the rows and the columns of its wild cells.
    """
    if sparse.issparse(view):
        cells = view.tocoo()
        is_wild = screen._replace(fences=screen.fences[:, cells.col]).wild_cells(cells.data)
        return cells.row[is_wild], cells.col[is_wild]
    found = [np.argwhere(screen.wild_cells(raw)) + np.array([start, 0]) for start, raw in dense_chunks(view)]
    rows, columns = np.concatenate([np.zeros((0, 2), int), *found]).T
    return rows, columns


def describe_shift(screen: Screen, schema: ViewSchema, view: Matrix, p_values: np.ndarray | None = None) -> str:
    """Test whether a batch as a whole differs from the training rows: in a column's mean, or in how familiar it is.

    :param screen: the view's.
    :param schema: likewise.
    :param view: as numbers, [N, R].
    :param p_values: the rows' `novelty` in this view, [N], if it is known already.
    :return: a sentence that names the worst columns; empty if it does not.
    """
    if view.shape[0] < _FEWEST_ROWS:
        return ""
    having = np.flatnonzero(~missing_rows(view))
    most = int(np.clip(_CELLS_AT_ONCE / schema.width, _FEWEST_ROWS, _MOST_ROWS))
    chosen = having[:: -(-len(having) // most) or 1]
    if len(chosen) < _FEWEST_ROWS:
        return ""
    raw = as_dense(view[chosen])
    shifts, is_clear = column_shifts(screen, schema, raw)

    # New rows are taken to come in groups as large as the training rows' were.
    independent = max(len(chosen) * screen.rows[1] / screen.rows[0], 1.0)
    own = screen.p_values(screen.read(schema, raw)) if p_values is None else p_values[chosen]
    share = np.mean(own < UNFAMILIAR_P)
    count = share * independent
    chance = special.betainc(count, independent - count + 1, _MOST_USUAL_SHARE)  # the binomial's upper tail
    if not is_clear.any() and not (share > _LEAST_UNFAMILIAR_SHARE and chance < _FALSE_ALARMS):
        return ""
    worst = np.argsort(-np.abs(shifts), kind="stable")[:_NAMED]
    columns = ", ".join(f"{listed([schema.column_name(column)])} ({shifts[column]:+.1f})" for column in worst)
    return (
        f"View {schema.name!r} is shifted from the training rows, so its predictions may be wrong. The columns that "
        f"moved most, in standard deviations: {columns}. Check their units and their source."
    )


def column_shifts(screen: Screen, schema: ViewSchema, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compare each column's mean with that of the training rows, by Welch's test on the squashed values.

    :param screen: the view's.
    :param schema: likewise.
    :param raw: rows that have the view, [N, R].
    :return: the shifts in standard deviations, [R]; and which are both large and beyond chance.
    """
    x = one_hot(schema, raw)
    w = screen.squashed(x)
    is_known = ~np.isnan(w)
    known = np.maximum(is_known.sum(0), 1)
    w[~is_known] = 0.0
    spread = np.where(screen.spread > 0, screen.spread, np.inf)
    means = w.sum(0) / known
    variances = np.maximum(np.einsum("nd,nd->d", w, w) / known - means**2, spread**2)
    rows, groups = screen.rows
    independent = np.maximum(known * groups / rows, 1.0)
    t = means / np.sqrt(variances / independent + variances / groups)
    freedom = np.maximum(independent + groups - 2, 1.0)
    is_clear = 2 * special.stdtr(freedom, -np.abs(t)) * len(t) < _FALSE_ALARMS
    shifts = means / spread
    is_clear &= np.abs(shifts) > _LEAST_SHIFT

    # A category speaks through the value that moved most.
    sources = source_columns(schema)
    order = np.lexsort([-np.abs(shifts), sources])
    leading = order[np.searchsorted(sources, np.arange(schema.width))]
    return shifts[leading], np.bincount(sources, is_clear) > 0
