"""Rows in memory and rows in a stream, behind one interface that every stage of training reads batches from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mvdgp_tf.data.schema import ViewSchema, describe, encode
from mvdgp_tf.data.targets import as_groups, as_targets, as_weights
from mvdgp_tf.data.views import AnyViews, Matrix, PerRow, count_rows, is_stream, matched

SPARSE_WIDTH = 4096
"""A narrower sparse view is multiplied as fast when its batches are made dense."""
_CELLS_PER_CHUNK = 2_000_000
_INFINITE, _UNKNOWN = -1, -2  # tf.data's cardinalities


class Share(NamedTuple):
    """The replicas from `first` up to `stop` among all `replicas`. Each takes an even run of a global batch's rows."""

    first: Any = 0
    stop: Any = 1
    replicas: int = 1

    def bounds(self, rows: Any) -> tuple[Any, Any]:
        """Where their rows start and stop, as numbers or as tensors."""
        start, stop = ((rows * replica + self.replicas - 1) // self.replicas for replica in (self.first, self.stop))
        return start, stop


class Whole(NamedTuple):
    """What a worker's share must know of the global batch."""

    start: int
    rows: int
    complete: bool


class Batch(NamedTuple):
    """Float64 rows: a global batch, or one worker's share of it."""

    views: tuple[Any, ...]  # [N, D] each, raw; dense, unless a sparse view was asked to stay so
    y: Any  # [N, T]; T is 0 without targets
    weights: Any  # [N]
    whole: Whole | None = None

    @property
    def complete(self) -> bool:
        """Whether no cell is NaN. All workers must agree on it, since it picks the graph."""
        if self.whole is not None:
            return self.whole.complete
        return not any(np.isnan(np.sum(view.data if sparse.issparse(view) else view)) for view in self.views)

    def placed(self) -> Whole:
        return self.whole or Whole(0, len(self.weights), self.complete)

    @classmethod
    def joined(cls, batches: Sequence["Batch"]) -> "Batch":
        """Batches of one size, end to end. `whole` is that of each."""
        views = tuple(map(_stacked, zip(*(batch.views for batch in batches), strict=True)))
        y, weights = (np.concatenate(parts) for parts in zip(*(batch[1:3] for batch in batches), strict=True))
        return cls(views, y, weights, batches[0].placed()._replace(complete=all(batch.complete for batch in batches)))


class Source(ABC):
    schemas: tuple[ViewSchema, ...]

    @property
    @abstractmethod
    def num_rows(self) -> int: ...

    @abstractmethod
    def num_batches(self, batch_size: int) -> int: ...

    @abstractmethod
    def parts(self, batch_size: int, seed: Sequence[int] | None = None) -> Iterator["Rows"]:
        """One pass. Rows in memory are shuffled if there is a seed; a stream keeps its own order and batches."""

    @abstractmethod
    def map(self, change: Callable[["Rows"], "Rows"]) -> "Source": ...

    @abstractmethod
    def sample(self, size: int, seed: int) -> "Rows":
        """At most `size` rows, drawn uniformly, in random order."""

    @abstractmethod
    def without_zero_weights(self) -> "Source":
        """Leave out the rows of weight 0, so that they shape no scaling, no class and no count.

        :return: The other rows.
        """

    def rebatched(self, batch_size: int) -> "Source":
        """A source whose `parts` have this size even if it is a stream."""
        return self

    def batches(
        self, batch_size: int, seed: Sequence[int] | None = None, share: Share | None = None, keep_sparse: bool = False
    ) -> Iterator[Batch]:
        """The `parts`, or this worker's share of each."""
        if share is None:
            return (part.batch(keep_sparse) for part in self.parts(batch_size, seed))
        shares = self.shares(batch_size, seed, share)
        return (rows.batch(keep_sparse)._replace(whole=whole) for rows, whole in shares)

    def shares(self, batch_size: int, seed: Sequence[int] | None, share: Share) -> Iterator[tuple["Rows", Whole]]:
        """A source that can skip the other workers' rows overrides this."""
        for part in self.parts(batch_size, seed):
            start, stop = share.bounds(part.num_rows)
            yield part.take(slice(start, stop)), Whole(start, part.num_rows, not part.has_gaps.any())

    @property
    def chunk_size(self) -> int:
        """A batch size for passes that only read, small enough that wide views fit in memory."""
        return self.rows_per_chunk(keep_sparse=False)

    def rows_per_chunk(self, keep_sparse: bool) -> int:
        """`chunk_size`, for batches that are made with this option."""
        kept = self._stays_sparse if keep_sparse else [False] * len(self.schemas)
        cells = sum(
            SPARSE_WIDTH if is_kept else schema.width for schema, is_kept in zip(self.schemas, kept, strict=True)
        )
        return int(np.clip(_CELLS_PER_CHUNK // cells, 16, 4096))

    @property
    def _stays_sparse(self) -> list[bool]:
        """By view, as far as that is known ahead."""
        return [False] * len(self.schemas)


@dataclass(frozen=True, eq=False)
class Rows(Source):
    schemas: tuple[ViewSchema, ...]
    views: tuple[Matrix, ...]
    y: np.ndarray  # [N, T], labels of any type or numbers
    weights: np.ndarray  # [N]
    groups: np.ndarray | None = None  # [N] integer codes; rows that share one belong together

    @classmethod
    def checked(
        cls, views: AnyViews, y: PerRow, weights: PerRow, schemas: Sequence[ViewSchema] | None, groups: PerRow = None
    ) -> "Rows":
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
        return self if self.weights.all() else self.take(np.flatnonzero(self.weights))

    @property
    def num_rows(self) -> int:
        return len(self.weights)

    def num_batches(self, batch_size: int) -> int:
        return -(-self.num_rows // batch_size)

    def parts(self, batch_size: int, seed: Sequence[int] | None = None) -> Iterator["Rows"]:
        order = None if seed is None else np.random.default_rng(seed).permutation(self.num_rows)
        for start in range(0, self.num_rows, batch_size):
            span = slice(start, start + batch_size)
            yield self.take(span if order is None else order[span])

    def shares(self, batch_size: int, seed: Sequence[int] | None, share: Share) -> Iterator[tuple["Rows", Whole]]:
        for part in replace(self, views=(np.arange(self.num_rows),)).parts(batch_size, seed):
            (places,), (start, stop) = part.views, share.bounds(part.num_rows)
            yield self.take(places[start:stop]), Whole(start, len(places), not self.has_gaps[places].any())

    @cached_property
    def has_gaps(self) -> np.ndarray:
        """Which rows have a NaN, [N]."""
        return np.isnan(sum(np.ravel(view.sum(1)) for view in self.views))

    def map(self, change: Callable[["Rows"], "Rows"]) -> "Rows":
        return change(self)

    def sample(self, size: int, seed: int) -> "Rows":
        return self.take(np.random.default_rng(seed).permutation(self.num_rows)[:size])

    def take(self, rows: np.ndarray | slice) -> "Rows":
        groups = None if self.groups is None else self.groups[rows]
        return Rows(self.schemas, tuple(view[rows] for view in self.views), self.y[rows], self.weights[rows], groups)

    def append(self, other: "Rows") -> "Rows":
        """Both sets of rows. Their group codes must mean the same, as they do in parts of one set."""
        if (self.groups is None) != (other.groups is None):
            raise ValueError("Rows that have groups can't be joined to rows that have none.")
        groups = None if self.groups is None or other.groups is None else np.append(self.groups, other.groups)
        views = tuple(map(_stacked, zip(self.views, other.views, strict=True)))
        y, weights = np.concatenate([self.y, other.y]), np.append(self.weights, other.weights)
        return Rows(self.schemas, views, y, weights, groups)

    def dense(self) -> Batch:
        return self.batch(keep_sparse=False)

    @property
    def _stays_sparse(self) -> list[bool]:
        pairs = zip(self.views, self.schemas, strict=True)
        return [
            sparse.issparse(view) and schema.width >= SPARSE_WIDTH and not schema.categories for view, schema in pairs
        ]

    def batch(self, keep_sparse: bool) -> Batch:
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


@dataclass(frozen=True, eq=False)
class Stream(Source):
    """A `tf.data.Dataset` of `views`, `(views, y)` or `(views, y, weights)`."""

    schemas: tuple[ViewSchema, ...]
    dataset: Any
    num_data: int | None = None
    """Where a pass ends, for a stream that may not."""
    changes: tuple[Callable[[Rows], Rows], ...] = ()

    @classmethod
    def checked(
        cls, dataset: Any, schemas: Sequence[ViewSchema] | None, num_data: int | None, batch_size: int
    ) -> "Stream":
        first = next(iter(dataset), None)
        if first is None:
            raise ValueError("The dataset has no rows.")
        if all(len(view.shape) < 2 for view in _leaves(_unpack(first)[0])):
            return cls.checked(dataset.batch(batch_size), schemas, num_data, batch_size)
        return cls(tuple(schemas or describe(_to_numpy(_unpack(first)[0]), is_sample=True)), dataset, num_data)

    @property
    def has_known_length(self) -> bool:
        return int(self.dataset.cardinality()) not in (_INFINITE, _UNKNOWN)

    @property
    def _files(self) -> Any:
        """The reader that `stream_shards` leaves on its dataset. It knows the rows, and can skip other workers'."""
        return getattr(self.dataset, "shard_files", None)

    @cached_property
    def _counts(self) -> tuple[int, int]:
        if self._files is not None:
            return self._files.num_rows, int(self.dataset.cardinality())
        if self.num_data is None and int(self.dataset.cardinality()) == _INFINITE:
            raise ValueError("The dataset repeats for ever. Give num_data, its number of rows, or drop .repeat().")
        limit = np.inf if self.has_known_length or self.num_data is None else self.num_data
        rows = batches = 0
        for element in self.dataset:
            rows, batches = rows + _leaves(_unpack(element)[0])[0].shape[0], batches + 1
            if rows >= limit:
                break
        return rows, batches

    @property
    def num_rows(self) -> int:
        return self._counts[0]

    def num_batches(self, batch_size: int) -> int:
        return self._counts[1]

    def parts(self, batch_size: int, seed: Sequence[int] | None = None) -> Iterator[Rows]:
        endless = int(self.dataset.cardinality()) == _INFINITE
        bounded = endless or (self.num_data is not None and not self.has_known_length)
        return map(self._rows, self.dataset.take(self._counts[1]) if bounded else self.dataset)

    def shares(self, batch_size: int, seed: Sequence[int] | None, share: Share) -> Iterator[tuple[Rows, Whole]]:
        if self._files is None:
            return super().shares(batch_size, seed, share)
        return ((self._rows(element), whole) for element, whole in self._files.read(share))

    def _rows(self, element: Any) -> Rows:
        views, y, weights = (_to_numpy(part) for part in _unpack(element))
        rows = Rows.checked(views, y, weights, self.schemas)
        for change in self.changes:
            rows = change(rows)
        return rows

    def map(self, change: Callable[[Rows], Rows]) -> "Stream":
        mapped = replace(self, changes=(*self.changes, change))
        if "_counts" in vars(self):
            vars(mapped)["_counts"] = self._counts
        return mapped

    def without_zero_weights(self) -> "Stream":
        has_weights = _unpack(self.dataset.element_spec)[2] is not None
        may_never_end = self.num_data is None and not self.has_known_length
        if not has_weights or may_never_end:
            return self
        import tensorflow as tf  # whoever has a dataset has imported it, and an ONNX server does without

        rows, batches = self._counts
        one_pass = self.dataset.take(batches)
        weightless = sum(int(np.count_nonzero(weights.numpy() == 0)) for _, _, weights in one_pass)
        if weightless == 0:
            return self
        if weightless == rows:
            raise ValueError("The dataset's weight is zero for every row.")

        def has_weight(_views: object, _y: object, weight: tf.Tensor) -> tf.Tensor:
            return tf.reduce_any(tf.cast(weight, tf.bool))

        batch_size = len(next(iter(one_pass))[2])
        dataset = one_pass.unbatch().filter(has_weight).batch(batch_size)
        return replace(self, dataset=dataset, num_data=rows - weightless)

    def rebatched(self, batch_size: int) -> "Stream":
        if self._files is not None:
            return replace(self, dataset=replace(self._files, batch_size=batch_size).dataset())
        rows, batches = self._counts
        # One pass first, so that no batch of an endless stream runs into the next pass.
        one_pass = self.dataset.take(batches)
        leaves = [leaf for part in _unpack(one_pass.element_spec) if part is not None for leaf in _leaves(part)]
        is_sparse = any(type(leaf).__name__ == "SparseTensorSpec" for leaf in leaves)
        dataset = one_pass.unbatch().batch(batch_size) if is_sparse else one_pass.rebatch(batch_size)
        changed = replace(self, dataset=dataset, num_data=self.num_data or rows)
        vars(changed)["_counts"] = (rows, -(-rows // batch_size))
        return changed

    def sample(self, size: int, seed: int) -> Rows:
        # Each row draws a key, and the smallest keys stay: a uniform sample in one pass and constant memory.
        generator, kept, keys = np.random.default_rng(seed), None, np.empty(0)
        for part in self.parts(self.chunk_size):
            new_keys = generator.random(part.num_rows)
            entering = np.flatnonzero(new_keys < (keys[-1] if len(keys) == size else 1.0))
            if len(entering):
                kept = part.take(entering) if kept is None else kept.append(part.take(entering))
                keys = np.append(keys, new_keys[entering])
                order = np.argsort(keys)[:size]
                kept, keys = kept.take(order), keys[order]
        if kept is None:
            raise ValueError("The dataset has no rows.")
        return kept


def as_source(
    views: AnyViews,
    y: Any = None,
    weights: Any = None,
    *,
    schemas: Sequence[ViewSchema] | None = None,
    num_data: int | None = None,
    batch_size: int = 256,
) -> Source:
    """Check users' data against `schemas`, or describe it if there are none."""
    if isinstance(views, Source):
        return views
    if not is_stream(views):
        return Rows.for_training(views, y, weights) if schemas is None else Rows.checked(views, y, weights, schemas)
    if y is not None or weights is not None:
        raise ValueError("A tf.data.Dataset carries its own targets and weights: yield (views, y) or (views, y, w).")
    stream = Stream.checked(views, schemas, num_data, batch_size)
    return stream.without_zero_weights() if schemas is None else stream


def training_rows(source: Source) -> int:
    """How many rows a source has to train on; none, or no way to know, is an error."""
    if isinstance(source, Stream) and not source.has_known_length:
        if source.num_data is None:
            raise ValueError(
                "The dataset's length is unknown, and the KL term is weighed by it. Give num_data, its number of rows."
            )
        return source.num_data
    if source.num_rows == 0:
        raise ValueError(f"View {source.schemas[0].name!r} has no rows (0 samples), so there is nothing to train on.")
    return source.num_rows


def _stacked(parts: Sequence[Matrix]) -> Matrix:
    if any(map(sparse.issparse, parts)):
        return sparse.vstack([sparse.csr_matrix(part) for part in parts], format="csr")
    return np.concatenate(parts)


def _unpack(element: Any) -> tuple[Any, Any, Any]:
    """As in Keras, a tuple at the top is (views, y, weights), never several views."""
    parts = element if isinstance(element, tuple) else (element,)
    if len(parts) > 3:
        raise ValueError(f"The dataset yields tuples of {len(parts)}; expected views, (views, y) or (views, y, w).")
    views, y, weights, *_ = (*parts, None, None)
    return views, y, weights


def _leaves(views: Any) -> list[Any]:
    if isinstance(views, Mapping):
        return list(views.values())
    return list(views) if isinstance(views, tuple) else [views]


def _to_numpy(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _to_numpy(view) for name, view in value.items()}
    if isinstance(value, tuple):
        return [_to_numpy(view) for view in value]
    if hasattr(value, "dense_shape"):
        return sparse.csr_matrix((value.values.numpy(), value.indices.numpy().T), shape=tuple(value.shape))
    if value is None or isinstance(value, np.ndarray):
        return value
    return np.char.decode(value.numpy().astype(bytes)) if value.dtype.name == "string" else value.numpy()
