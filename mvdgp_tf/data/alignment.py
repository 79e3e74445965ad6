"""Maps each column of a new cohort onto the training cohort's, by quantile normalisation (Bolstad et al., 2003).

A cohort is known by a few smoothed quantiles per column, none of which rests on a single row.
N counts rows, D a view's columns and K quantiles.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mvdgp_tf.data.arrays import IN_NUMPY, Array, ArrayLibrary
from mvdgp_tf.data.privacy.microaggregation import CLUSTER_ROWS
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.schema.encoding import cut_to_panel
from mvdgp_tf.data.sources import Source
from mvdgp_tf.data.views import Matrix, as_dense, missing_rows

FEWEST_GROUPS = 2 * CLUSTER_ROWS
"""Of a cohort that can be aligned. Fewer do not give a column's place and its spread."""

_MOST_QUANTILES = 20
_FEWEST_QUANTILES = 4  # however wide the view is
_MOST_STORED_CELLS = 40_000
_MOST_READ_CELLS = 2_000_000
_MOST_READ_ROWS = (200, 5000)
_PLACES_IN_BIN = np.linspace(0.3, 0.7, 5)  # a trimmed mean, which a bin's extreme rows do not enter
_FEWEST_VALUES = 8  # a column with fewer holds codes, such as a sex or a stage, whose mix may well differ
_ROWS_BEYOND = 2  # the outermost quantile that is taken of a small cohort


class Alignment(NamedTuple):
    """A rising broken line for each column. All are NumPy arrays, or all tensors."""

    knots: Array
    """[K, D]: ascending values of the new cohort."""
    slopes: Array
    """[K + 1, D]: below the first knot, between each two, and above the last."""
    start: Array
    """[D]: what the first knot becomes."""

    @classmethod
    def between(cls, view: Matrix, groups: np.ndarray | None, training: np.ndarray) -> "Alignment | None":
        """Find the map from a new cohort to the training cohort.

        :param view: the new cohort's, as numbers, [N, D].
        :param groups: its rows', [N], or None.
        :param training: as `training_quantiles` gives them, [K, D].
        :return: the map; or None if too few rows have the view, or no column can be aligned.
        """
        x, independent = _having_the_view(view, groups)
        if independent < FEWEST_GROUPS:
            return None
        own = _quantiles(x, len(training))
        middles = (np.arange(len(training)) + 0.5) / len(training)
        usable = np.flatnonzero(np.minimum(middles, 1 - middles) * len(x) >= _ROWS_BEYOND)
        bins = np.array_split(usable, min(len(usable), independent // CLUSTER_ROWS))
        knots = np.array([own[places].mean(0) for places in bins])
        targets = np.array([training[places].mean(0) for places in bins])
        is_aligned = (knots[-1] > knots[0]) & (targets[-1] > targets[0])
        return cls._through(knots, targets, is_aligned) if is_aligned.any() else None

    @classmethod
    def _through(cls, knots: np.ndarray, targets: np.ndarray, is_aligned: np.ndarray) -> "Alignment":
        """The lines through the points [K, D]. A column that is not aligned gets the identity."""
        # Tied values, such as the zeros of an abundance, share their middle rank.
        is_tied = knots[:, None] == knots[None]  # [K, K, D]
        middle_of_tie = is_tied.argmax(1) + (is_tied.sum(1) - 1) // 2
        targets = np.take_along_axis(targets, middle_of_tie, 0)

        between = _ratio(np.diff(targets, axis=0), np.diff(knots, axis=0))
        overall = _ratio(targets[-1] - targets[0], knots[-1] - knots[0])
        # A quantity that is positive in both cohorts stays so.
        is_positive = (knots[0] > 0) & (targets[0] >= 0)
        below = np.where(is_positive, np.minimum(overall, _ratio(targets[0], knots[0])), overall)
        slopes = np.where(is_aligned, np.vstack([below, between, overall]), 1.0)
        return cls(knots * is_aligned, slopes, targets[0] * is_aligned)

    def apply(self, raw: Array, xp: ArrayLibrary = IN_NUMPY) -> Array:
        """Align some rows, each on its own.

        :param raw: [N, D], with NaN for the gaps.
        :param xp: NumPy's operations or TensorFlow's.
        :return: the same in the training cohort's terms.
        """
        count = self.knots.shape[0]
        x = xp.where(xp.isnan(raw), np.float64(0), raw)
        aligned = self.start + self.slopes[0] * xp.minimum(x - self.knots[0], np.float64(0))
        for place in range(count):
            reached = x if place == count - 1 else xp.minimum(x, self.knots[place + 1])
            aligned = aligned + self.slopes[place + 1] * xp.maximum(reached - self.knots[place], np.float64(0))
        return xp.where(xp.isnan(raw), raw, aligned)


def aligned(views: Sequence[Matrix], alignments: Sequence[Sequence[Array] | None]) -> list[Matrix]:
    """Put a cohort's views in the training cohort's terms.

    :param views: as numbers.
    :param alignments: by view, the fields of an `Alignment`, or None; or nothing at all.
    :return: the views.
    """
    result = list(views)
    for place, fields in enumerate(alignments):
        if fields is not None:
            result[place] = Alignment(*map(np.asarray, fields)).apply(as_dense(views[place]))
    return result


def training_quantiles(source: Source, schemas: Sequence[ViewSchema], seed: int) -> dict[str, np.ndarray]:
    """Summarise the training cohort's columns.

    :param source: the training rows.
    :param schemas: of the views to summarise, or of panels of them.
    :param seed: of the sample that is read.
    :return: [K, D] by view, with zeros for a column that is never aligned. Sparse and rare views are left out.
    """
    if not schemas:
        return {}
    width = sum(schema.width for schema in source.schemas)
    rows = source.sample(int(np.clip(_MOST_READ_CELLS / width, *_MOST_READ_ROWS)), seed)
    views = {schema.name: view for schema, view in zip(rows.schemas, rows.views, strict=True)}
    by_view = {}
    for schema in schemas:
        if sparse.issparse(views[schema.name]):
            continue
        x, independent = _having_the_view(cut_to_panel(views[schema.name], schema), rows.groups)
        if independent >= FEWEST_GROUPS:
            affordable = np.clip(_MOST_STORED_CELLS // schema.width, _FEWEST_QUANTILES, _MOST_QUANTILES)
            by_view[schema.name] = _quantiles(x, min(affordable, independent // CLUSTER_ROWS)) * _is_measured(schema)
    return by_view


def _having_the_view(view: Matrix, groups: np.ndarray | None) -> tuple[np.ndarray, int]:
    """Those rows, and the number of their groups."""
    having = np.flatnonzero(~missing_rows(view))
    return as_dense(view[having]), len(having if groups is None else np.unique(groups[having]))


def _is_measured(schema: ViewSchema) -> np.ndarray:
    return ~np.isin(np.arange(schema.width), [*schema.categories, *schema.times])


def _quantiles(x: np.ndarray, count: int) -> np.ndarray:
    """[K, D]: the middles of K bins of equal size, or zeros for a column with too few values."""
    ordered = np.sort(x, 0)  # the gaps come last
    known = np.sum(~np.isnan(x), 0)
    distinct = 1 + np.sum(np.diff(ordered, axis=0) > 0, 0)
    levels = ((np.arange(count)[:, None] + _PLACES_IN_BIN) / count).reshape(-1, 1)
    ranks = np.clip(levels * known - 0.5, 0, np.maximum(known - 1, 0))
    below = np.take_along_axis(ordered, np.floor(ranks).astype(int), 0)
    above = np.take_along_axis(ordered, np.ceil(ranks).astype(int), 0)
    quantiles = (below + (ranks % 1) * (above - below)).reshape(count, len(_PLACES_IN_BIN), -1).mean(1)
    # With many gaps, a column's outer bins hold one row or none.
    has_enough = (distinct >= _FEWEST_VALUES) & (known >= min(len(x), _ROWS_BEYOND * count))
    return np.where(has_enough, quantiles, 0.0)


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0)
