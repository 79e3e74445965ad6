"""Column statistics of views and targets, gathered in one pass over batches."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mvdgp_tf.data.scaling import varies
from mvdgp_tf.data.sources import Source
from mvdgp_tf.data.targets import numeric_targets
from mvdgp_tf.data.views import Matrix

_SAMPLED_CELLS = 100_000


class ColumnSummary:
    """Running moments of each column's cells that are not NaN.

    :param width: The number of columns.
    :param categories: For each column of category codes, by position, its values.
    """

    def __init__(self, width: int, categories: Mapping[int, tuple[str, ...]] | None = None) -> None:
        self.count = np.zeros(width)
        self.nonzero = np.zeros(width)
        self.mean = np.zeros(width)
        self.squared_deviation = np.zeros(width)
        self.low = np.full(width, np.inf)
        self.high = np.full(width, -np.inf)
        self.category_counts = {position: np.zeros(len(values)) for position, values in (categories or {}).items()}

    def add(self, rows: Matrix) -> None:
        """Count a batch in.

        :param rows: Its cells, [N, D], dense or sparse.
        """
        if rows.shape[0] == 0:
            return
        if sparse.issparse(rows) and not self.category_counts and not np.isnan(rows.data).any():
            rows = rows.astype(float)
            count = np.full(rows.shape[1], rows.shape[0])
            mean = np.ravel(rows.mean(0))
            deviation = np.maximum(np.ravel(rows.power(2).sum(0)) - count * mean**2, 0.0)
            low = rows.min(0).toarray().ravel()
            high = rows.max(0).toarray().ravel()
            self.nonzero += np.ravel((rows != 0).sum(0))
        else:
            rows = np.asarray(rows.toarray() if sparse.issparse(rows) else rows, float)
            filled = ~np.isnan(rows)
            count = filled.sum(0)
            mean = np.where(filled, rows, 0.0).sum(0) / np.maximum(count, 1)
            deviation = np.square(np.where(filled, rows - mean, 0.0)).sum(0)
            low = np.fmin.reduce(rows)
            high = np.fmax.reduce(rows)
            self.nonzero += (filled & (rows != 0)).sum(0)
            for position, counts in self.category_counts.items():
                counts += np.bincount(rows[filled[:, position], position].astype(int), minlength=len(counts))
        # Merging deviations, not sums of squares, keeps the variance exact under a large offset.
        share = count / np.maximum(self.count + count, 1)
        shift = mean - self.mean
        self.squared_deviation += deviation + (shift * self.count) * (shift * share)
        self.mean += shift * share
        self.count += count
        self.low = np.fmin(self.low, low)
        self.high = np.fmax(self.high, high)

    @property
    def std(self) -> np.ndarray:
        """Exactly 0 for a column that is empty, or constant but for rounding errors."""
        variance = self.squared_deviation / np.maximum(self.count, 1)
        return np.where(varies(self.low, self.high), np.sqrt(variance), 0.0)

    @property
    def zero_share(self) -> float:
        """The share of the filled cells that are 0."""
        return 1.0 - self.nonzero.sum() / max(self.count.sum(), 1.0)


class TargetSummary(ColumnSummary):
    """Also whether every target `is_whole`, whether their dtype `is_float`, and a uniform `sample` of their rows.

    :param width: The number of targets.
    """

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.is_whole = True
        self.is_float = False
        self.sample = np.empty((0, width))
        self._keys = np.empty(0)
        self._generator = np.random.default_rng(0)

    def add(self, rows: Matrix) -> None:
        """Count a batch in.

        :param rows: Its targets, [N, T].
        """
        y = numeric_targets(rows)
        super().add(y)
        self.is_whole &= np.array_equal(y, np.round(y), equal_nan=True)
        self.is_float = rows.dtype.kind == "f"
        keys = np.r_[self._keys, self._generator.random(len(y))]
        kept = np.argsort(keys)[: _SAMPLED_CELLS // y.shape[1]]
        self.sample = np.r_[self.sample, y][kept]
        self._keys = keys[kept]


@dataclass(frozen=True)
class Summary:
    """The statistics of each view, in the schemas' order, and of the targets."""

    views: tuple[ColumnSummary, ...]
    y: TargetSummary


def summarise(source: Source) -> Summary:
    """Gather the statistics in one pass. A view or a target that is NaN in every row is an error.

    :param source: The training rows.
    :return: Their statistics.
    """
    views = tuple(ColumnSummary(schema.width, schema.categories) for schema in source.schemas)
    targets = None
    for part in source.parts(source.chunk_size):
        targets = targets or TargetSummary(part.y.shape[1])
        targets.add(part.y)
        for summary, view in zip(views, part.views, strict=True):
            summary.add(view)
    if targets is None:
        raise ValueError("The data has no rows.")
    for summary, schema in zip(views, source.schemas, strict=True):
        if not summary.count.any():
            raise ValueError(f"View {schema.name!r} is NaN in every row, so nothing can be learned from it.")
    if not targets.count.all():
        raise ValueError(f"Column {targets.count.argmin()} of y is NaN in every row, so it can't be learned.")
    return Summary(views, targets)
