"""The interface that every stage of training reads batches from, and rows in memory behind it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from mvdgp_tf.data.schema import ViewSchema, describe, encode
from mvdgp_tf.data.sources.batches import Batch, Share, Whole, stacked
from mvdgp_tf.data.targets import as_groups, as_targets, as_weights
from mvdgp_tf.data.views import AnyViews, Matrix, PerRow, count_rows, matched

SPARSE_WIDTH = 4096
"""A narrower sparse view is multiplied as fast when its batches are made dense."""
_CELLS_PER_CHUNK = 2_000_000  # 16 MB in float64
_ROWS_PER_CHUNK = (16, 4096)


class Source(ABC):
    """Checked rows that can be read in batches, as often as needed. `schemas` describes their views."""

    schemas: tuple[ViewSchema, ...]

    @property
    @abstractmethod
    def num_rows(self) -> int:
        """The number of rows in a pass."""

    @abstractmethod
    def num_batches(self, batch_size: int) -> int:
        """Count the `parts` of a pass.

        :param batch_size: The rows in a batch.
        :return: Their number.
        """

    @abstractmethod
    def parts(self, batch_size: int, seed: Sequence[int] | None = None) -> Iterator["Rows"]:
        """Make one pass.

        :param batch_size: The rows in a batch.
        :param seed: Shuffles rows in memory. A stream keeps its own order and batches.
        :return: The batches, each as `Rows`.
        """

    @abstractmethod
    def map(self, change: Callable[["Rows"], "Rows"]) -> "Source":
        """Change every row, at once or as it is read.

        :param change: A function from some rows to as many others.
        :return: A source of the changed rows.
        """

    @abstractmethod
    def sample(self, size: int, seed: int) -> "Rows":
        """Draw rows uniformly, without replacement.

        :param size: The most rows to draw.
        :param seed: Of the draw.
        :return: The rows, in random order.
        """

    @abstractmethod
    def without_zero_weights(self) -> "Source":
        """Leave out the rows of weight 0, so that they shape no scaling, no class and no count.

        :return: The other rows.
        """

    def rebatched(self, batch_size: int) -> "Source":
        """Make even a stream give `parts` of a chosen size.

        :param batch_size: The rows in a batch.
        :return: A source of the same rows.
        """
        return self

    def batches(
        self, batch_size: int, seed: Sequence[int] | None = None, share: Share | None = None, keep_sparse: bool = False
    ) -> Iterator[Batch]:
        """Make one pass, in the form that a model takes.

        :param batch_size: The rows in a batch.
        :param seed: As for `parts`.
        :param share: This worker's replicas, or None for whole batches.
        :param keep_sparse: Whether wide sparse views stay sparse.
        :return: The `parts`, or this worker's share of each.
        """
        if share is None:
            return (part.batch(keep_sparse) for part in self.parts(batch_size, seed))
        shares = self.shares(batch_size, seed, share)
        return (rows.batch(keep_sparse)._replace(whole=whole) for rows, whole in shares)

    def shares(self, batch_size: int, seed: Sequence[int] | None, share: Share) -> Iterator[tuple["Rows", Whole]]:
        """Make one pass over a worker's rows. A source that can skip the other workers' rows overrides this.

        :param batch_size: The rows in a batch.
        :param seed: As for `parts`.
        :param share: The worker's replicas.
        :return: For each global batch the worker's rows, and their place in it.
        """
        for part in self.parts(batch_size, seed):
            start, stop = share.bounds(part.num_rows)
            yield part.take(slice(start, stop)), Whole(start, part.num_rows, not part.has_gaps.any())

    @property
    def chunk_size(self) -> int:
        """A batch size for passes that only read, small enough that wide views fit in memory."""
        return self.rows_per_chunk(keep_sparse=False)

    def rows_per_chunk(self, keep_sparse: bool) -> int:
        """Choose a batch size for passes that only read, small enough that wide views fit in memory.

        :param keep_sparse: Whether wide sparse views stay sparse.
        :return: The rows in a batch.
        """
        kept = self._stays_sparse if keep_sparse else [False] * len(self.schemas)
        cells = sum(
            SPARSE_WIDTH if is_kept else schema.width for schema, is_kept in zip(self.schemas, kept, strict=True)
        )
        return int(np.clip(_CELLS_PER_CHUNK // cells, *_ROWS_PER_CHUNK))

    @property
    def _stays_sparse(self) -> list[bool]:
        """By view, as far as that is known ahead."""
        return [False] * len(self.schemas)


@dataclass(frozen=True, eq=False)
class Rows(Source):
    """Rows in memory: a numeric array or a CSR matrix [N, D] for each view, with targets, weights and groups."""

    schemas: tuple[ViewSchema, ...]
    views: tuple[Matrix, ...]
    y: np.ndarray  # [N, T], labels of any type or numbers
    weights: np.ndarray  # [N]
    groups: np.ndarray | None = None  # [N] integer codes; rows that share one belong together
    labels: np.ndarray | None = None  # [N], what the user calls the rows, for messages

    @classmethod
    def checked(
        cls, views: AnyViews, y: PerRow, weights: PerRow, schemas: Sequence[ViewSchema] | None, groups: PerRow = None
    ) -> "Rows":
        """Check users' rows and turn them into numbers.

        :param views: The views in any form.
        :param y: The targets, or None.
        :param weights: The rows' weights, or None for 1s.
        :param schemas: The model's. None learns them from these rows, as from the first part of a larger set.
        :param groups: A label for each row, such as its patient.
        :return: The rows.
        """
        names = None if schemas is None else [schema.name for schema in schemas]
        views, given = matched(views, names, y=y, sample_weight=weights, groups=groups)
        schemas = describe(views, is_sample=True) if schemas is None else tuple(schemas)
        return cls._of(schemas, encode(views, schemas), given)

    @classmethod
    def for_training(
        cls,
        views: AnyViews,
        y: PerRow = None,
        weights: PerRow = None,
        groups: PerRow = None,
        keep_columns: Collection[str] = (),
    ) -> "Rows":
        """Check all the rows of a fit, and learn their schemas.

        :param views: Users' views.
        :param y: The targets, if there are any.
        :param weights: The rows' weights; by default 1.
        :param groups: A label for each row, such as its patient.
        :param keep_columns: The names of columns that are not ids, however much they look like them.
        :return: The rows as numbers.
        """
        views, given = matched(views, y=y, sample_weight=weights, groups=groups)
        schemas = describe(views, groups=as_groups(given["groups"]), keep_columns=keep_columns)
        # What is not among the categories here is rare, not new.
        return cls._of(schemas, encode(views, schemas, report=None), given)

    @classmethod
    def _of(cls, schemas: tuple[ViewSchema, ...], views: Mapping[str, Matrix], given: Mapping[str, PerRow]) -> "Rows":
        rows = count_rows(views)
        y = as_targets(given["y"], rows)
        weights = as_weights(given["sample_weight"], rows)
        return cls(schemas, tuple(views.values()), y, weights, as_groups(given["groups"]))

    def without_zero_weights(self) -> "Rows":
        """Leave out the rows of weight 0.

        :return: The other rows.
        """
        return self if self.weights.all() else self.take(np.flatnonzero(self.weights))

    @property
    def num_rows(self) -> int:
        """N."""
        return len(self.weights)

    def num_batches(self, batch_size: int) -> int:
        """Count the `parts` of a pass. The last may be smaller than the others.

        :param batch_size: The rows in a batch.
        :return: Their number.
        """
        return -(-self.num_rows // batch_size)

    def parts(self, batch_size: int, seed: Sequence[int] | None = None) -> Iterator["Rows"]:
        """Make one pass.

        :param batch_size: The rows in a batch.
        :param seed: Shuffles the rows. None keeps their order.
        :return: The batches, each as `Rows`.
        """
        order = None if seed is None else np.random.default_rng(seed).permutation(self.num_rows)
        for start in range(0, self.num_rows, batch_size):
            span = slice(start, start + batch_size)
            yield self.take(span if order is None else order[span])

    def shares(self, batch_size: int, seed: Sequence[int] | None, share: Share) -> Iterator[tuple["Rows", Whole]]:
        """Make one pass, and copy only a worker's own rows.

        :param batch_size: The rows in a batch.
        :param seed: As for `parts`.
        :param share: The worker's replicas.
        :return: For each global batch the worker's rows, and their place in it.
        """
        for part in replace(self, views=(np.arange(self.num_rows),)).parts(batch_size, seed):
            places = part.views[0]
            start, stop = share.bounds(part.num_rows)
            yield self.take(places[start:stop]), Whole(start, len(places), not self.has_gaps[places].any())

    def group_numbers(self) -> np.ndarray:
        """Number the groups from 0 without a gap, which `groups` need not do once rows have been taken.

        :return: Each row's number, [N]. Without groups, each row is its own.
        """
        return np.arange(self.num_rows) if self.groups is None else np.unique(self.groups, return_inverse=True)[1]

    @cached_property
    def has_gaps(self) -> np.ndarray:
        """Which rows have a NaN, [N]."""
        return np.isnan(sum(np.ravel(view.sum(1)) for view in self.views))

    def map(self, change: Callable[["Rows"], "Rows"]) -> "Rows":
        """Change all rows at once.

        :param change: A function from some rows to as many others.
        :return: A source of the changed rows.
        """
        return change(self)

    def sample(self, size: int, seed: int) -> "Rows":
        """Draw rows uniformly, without replacement.

        :param size: The most rows to draw.
        :param seed: Of the draw.
        :return: The rows, in random order.
        """
        return self.take(np.random.default_rng(seed).permutation(self.num_rows)[:size])

    def take(self, rows: np.ndarray | slice) -> "Rows":
        """Choose rows.

        :param rows: Positions, a mask or a slice.
        :return: Those rows, with their targets, weights and groups.
        """
        groups = None if self.groups is None else self.groups[rows]
        labels = None if self.labels is None else self.labels[rows]
        views = tuple(view[rows] for view in self.views)
        return Rows(self.schemas, views, self.y[rows], self.weights[rows], groups, labels)

    @property
    def names(self) -> np.ndarray:
        """The rows' `labels`, or else their positions."""
        return np.arange(self.num_rows) if self.labels is None else self.labels

    def append(self, other: "Rows") -> "Rows":
        """Join two sets of rows.

        :param other: The rows that follow. Their group codes must mean the same, as they do in parts of one set.
        :return: Both sets.
        """
        if (self.groups is None) != (other.groups is None):
            raise ValueError("Rows that have groups can't be joined to rows that have none.")
        groups = None if self.groups is None or other.groups is None else np.append(self.groups, other.groups)
        views = tuple(map(stacked, zip(self.views, other.views, strict=True)))
        y = np.concatenate([self.y, other.y])
        weights = np.append(self.weights, other.weights)
        return Rows(self.schemas, views, y, weights, groups)

    def dense(self) -> Batch:
        """Make all rows one batch of arrays.

        :return: The batch, in float64.
        """
        return self.batch(keep_sparse=False)

    @property
    def _stays_sparse(self) -> list[bool]:
        pairs = zip(self.views, self.schemas, strict=True)
        return [
            sparse.issparse(view) and schema.width >= SPARSE_WIDTH and not schema.categories for view, schema in pairs
        ]

    def batch(self, keep_sparse: bool) -> Batch:
        """Make all rows one batch.

        :param keep_sparse: Whether wide sparse views stay sparse.
        :return: The batch, in float64.
        """

        def converted(view: Matrix, stays_sparse: bool) -> Matrix:
            if not sparse.issparse(view):
                return np.asarray(view, float)
            if stays_sparse:
                view = sparse.csr_matrix(view, dtype=float, copy=True)
                view.sum_duplicates()
                return view
            return np.asarray(view.toarray(), float)

        kept = self._stays_sparse if keep_sparse else [False] * len(self.views)
        return Batch(tuple(map(converted, self.views, kept)), np.asarray(self.y, float), self.weights)
