"""Rows in a `tf.data.Dataset`, which need not fit in memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from mvdgp_tf.data.schema import ViewSchema, describe
from mvdgp_tf.data.sources.batches import Share, Whole
from mvdgp_tf.data.sources.rows import Rows, Source

# tf.data's cardinalities
_INFINITE = -1
_UNKNOWN = -2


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
        """Wrap users' dataset. Each batch is checked as it is read.

        :param dataset: A `tf.data.Dataset` of rows or of batches.
        :param schemas: The model's. None learns them from the first batch.
        :param num_data: The number of rows, if the dataset does not know it.
        :param batch_size: For a dataset of single rows.
        :return: The stream.
        """
        first = next(iter(dataset), None)
        if first is None:
            raise ValueError("The dataset has no rows.")
        if all(len(view.shape) < 2 for view in _leaves(_unpack(first)[0])):
            return cls.checked(dataset.batch(batch_size), schemas, num_data, batch_size)
        return cls(tuple(schemas or describe(_to_numpy(_unpack(first)[0]), is_sample=True)), dataset, num_data)

    @property
    def has_known_length(self) -> bool:
        """Whether the dataset knows its number of batches, and that is finite."""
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
        rows = 0
        batches = 0
        for element in self.dataset:
            rows = rows + _leaves(_unpack(element)[0])[0].shape[0]
            batches = batches + 1
            if rows >= limit:
                break
        return rows, batches

    @property
    def num_rows(self) -> int:
        """The number of rows in a pass. Finding it may cost one."""
        return self._counts[0]

    def num_batches(self, batch_size: int) -> int:
        """Count the dataset's own batches.

        :param batch_size: Has no effect.
        :return: Their number in a pass.
        """
        return self._counts[1]

    def parts(self, batch_size: int, seed: Sequence[int] | None = None) -> Iterator[Rows]:
        """Make one pass, in the dataset's own order and batches.

        :param batch_size: Has no effect.
        :param seed: Has no effect.
        :return: The batches, each as `Rows`.
        """
        endless = int(self.dataset.cardinality()) == _INFINITE
        bounded = endless or (self.num_data is not None and not self.has_known_length)
        return map(self._rows, self.dataset.take(self._counts[1]) if bounded else self.dataset)

    def shares(self, batch_size: int, seed: Sequence[int] | None, share: Share) -> Iterator[tuple[Rows, Whole]]:
        """Make one pass over a worker's rows. A stream of shards opens only the files that hold them.

        :param batch_size: The rows in a batch.
        :param seed: As for `parts`.
        :param share: The worker's replicas.
        :return: For each global batch the worker's rows, and their place in it.
        """
        if self._files is None:
            return super().shares(batch_size, seed, share)
        return ((self._rows(element), whole) for element, whole in self._files.read(share))

    def _rows(self, element: Any) -> Rows:
        views, y, weights = map(_to_numpy, _unpack(element))
        rows = Rows.checked(views, y, weights, self.schemas)
        for change in self.changes:
            rows = change(rows)
        return rows

    def map(self, change: Callable[[Rows], Rows]) -> "Stream":
        """Change each batch as it is read.

        :param change: A function from some rows to as many others.
        :return: A source of the changed rows.
        """
        mapped = replace(self, changes=(*self.changes, change))
        if "_counts" in vars(self):
            vars(mapped)["_counts"] = self._counts
        return mapped

    def without_zero_weights(self) -> "Stream":
        """Leave out the rows of weight 0, and close the batches up. Looking for them costs a pass.

        :return: A stream of the other rows; this one if it has no such rows, or may never end.
        """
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
        """Cut the stream into other batches.

        :param batch_size: The rows in a batch.
        :return: A stream of one pass over the same rows.
        """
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
        """Draw rows uniformly, by reservoir sampling.

        :param size: The most rows to draw.
        :param seed: Of the draw.
        :return: The rows, in random order.
        """
        # Each row draws a key, and the smallest keys stay: a uniform sample in one pass and constant memory.
        generator = np.random.default_rng(seed)
        kept = None
        keys = np.empty(0)
        for part in self.parts(self.chunk_size):
            new_keys = generator.random(part.num_rows)
            entering = np.flatnonzero(new_keys < (keys[-1] if len(keys) == size else 1.0))
            if len(entering):
                kept = part.take(entering) if kept is None else kept.append(part.take(entering))
                keys = np.append(keys, new_keys[entering])
                order = np.argsort(keys)[:size]
                kept = kept.take(order)
                keys = keys[order]
        if kept is None:
            raise ValueError("The dataset has no rows.")
        return kept


def _unpack(element: Any) -> tuple[Any, Any, Any]:
    """As in Keras, a tuple at the top is (views, y, weights), never several views."""
    parts = element if isinstance(element, tuple) else (element,)
    if len(parts) > 3:
        raise ValueError(f"The dataset yields tuples of {len(parts)}; expected views, (views, y) or (views, y, w).")
    padded = (*parts, None, None)
    return padded[0], padded[1], padded[2]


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
