"""Runs a function on each replica's share of a global batch, so that the number of replicas changes no result.

A worker is handed the global batch, or its own share of it, and each of its replicas takes a run of rows from that.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.sources import Share
from mvdgp_tf.engine.strategies import is_distributed


class Shard(NamedTuple):
    """A global batch, or one replica's rows of it. There may be none."""

    views: tuple[tf.Tensor, ...]  # [N, D] each, raw, float64; sparse only for a model that `keeps_sparse`
    y: tf.Tensor  # [N, T]
    weights: tf.Tensor  # [N]
    present: tf.Tensor | None
    """[N, V]: which views each row has. None promises that no cell is NaN, which spares the work on gaps."""
    start: tf.Tensor  # the first row's place in the global batch
    global_rows: tf.Tensor
    noise: Any = None
    """The step's random numbers, if they were drawn ahead."""

    @classmethod
    def whole(
        cls, views: Sequence[tf.Tensor], y: tf.Tensor | None = None, weights: tf.Tensor | None = None, *, has_gaps: bool
    ) -> "Shard":
        """A global batch. A row of a view is missing if all of it is NaN."""
        rows = tf.shape(views[0] if weights is None else weights)[0]
        y = tf.zeros([rows, 0], tf.float64) if y is None else y
        weights = tf.ones([rows], tf.float64) if weights is None else weights
        present = tf.stack([_has_a_number(view) for view in views], 1) if has_gaps else None
        return cls(tuple(views), y, weights, present, tf.constant(0), rows)

    @classmethod
    def of_tensors(
        cls, schemas: Sequence[ViewSchema], x: object, y: tf.Tensor | None = None, weights: tf.Tensor | None = None
    ) -> "Shard":
        """A global batch from dense tensors in any of Keras's forms. Only their shapes are checked."""
        names = [schema.name for schema in schemas]
        if not isinstance(x, Mapping):
            x = dict(zip(names, x if isinstance(x, list | tuple) else [x], strict=True))
        if unknown := set(x) - set(names):
            raise ValueError(f"Unknown view {unknown.pop()!r}. The model's views are {names}.")
        rows = tf.shape(next(iter(x.values())))[0]
        views = [
            tf.ensure_shape(tf.cast(x[schema.name], tf.float64), [None, schema.width])
            if schema.name in x
            else tf.fill([rows, schema.width], np.float64("nan"))
            for schema in schemas
        ]
        y, weights = (None if part is None else tf.cast(part, tf.float64) for part in (y, weights))
        return cls.whole(views, y[:, None] if y is not None and y.shape.rank == 1 else y, weights, has_gaps=True)

    def cut(self, first: tf.Tensor, stop: tf.Tensor) -> "Shard":
        """Its rows from `first` up to `stop`."""

        def of(part: tf.Tensor | None) -> tf.Tensor | None:
            if not isinstance(part, tf.SparseTensor):
                return None if part is None else part[first:stop]
            corner, size = (tf.cast(pair, tf.int64) for pair in ([first, 0], [stop - first, part.shape[1]]))
            low, high = tf.unstack(tf.searchsorted(part.indices[:, 0], corner[0] + tf.stack([0, size[0]])), 2)
            return tf.SparseTensor(part.indices[low:high] - corner, part.values[low:high], [size[0], part.shape[1]])

        views, y, weights, present = tf.nest.map_structure(of, self[:4])
        return Shard(views, y, weights, present, self.start + first, self.global_rows)


def _has_a_number(view: tf.Tensor) -> tf.Tensor:
    if not isinstance(view, tf.SparseTensor):
        return ~tf.reduce_all(tf.math.is_nan(view), 1)
    empty = tf.cast(tf.math.is_nan(view.values), tf.float64)
    return tf.math.unsorted_segment_sum(empty, view.indices[:, 0], view.dense_shape[0]) < view.shape[1]


class Result(NamedTuple):
    """What a replica returns."""

    sums: Any = ()
    """A nest of tensors that are added up over the replicas."""
    rows: Any = ()
    """A nest of tensors [N, ...] that are joined in the global batch's order."""


def run(strategy: tf.distribute.Strategy, function: Callable[[Shard], Result], batch: Shard) -> Result:
    """Call `function` on every replica's share of `batch` and combine the results, in cross-replica context."""
    if not is_distributed(strategy):
        return function(batch)

    def on_replica() -> Result:
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        start, stop = Share(replica, replica + 1, strategy.num_replicas_in_sync).bounds(batch.global_rows)
        return function(batch.cut(start - batch.start, stop - batch.start))

    result = strategy.run(on_replica)
    return Result(
        tf.nest.map_structure(lambda part: strategy.reduce("SUM", part, axis=None), result.sums),
        tf.nest.map_structure(lambda part: strategy.gather(part, axis=0), result.rows),
    )


def all_reduce(tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Sums over the replicas, in one message per dtype. Call it in replica context."""
    summed = list(tensors)
    for dtype in dict.fromkeys(tensor.dtype for tensor in tensors if tf.distribute.has_strategy()):
        places = [place for place, tensor in enumerate(tensors) if tensor.dtype == dtype]
        flat = tf.concat([tf.reshape(tensors[place], [-1]) for place in places], 0)
        total = tf.distribute.get_replica_context().all_reduce("SUM", flat)
        for place, part in zip(places, tf.split(total, [tensors[i].shape.num_elements() for i in places]), strict=True):
            summed[place] = tf.reshape(part, tensors[place].shape)
    return summed


def row_noise(
    draw: Callable[..., tf.Tensor], key: tf.Tensor, shard: Shard, shape: Sequence[int], dtype: str
) -> tf.Tensor:
    """Stateless draws [N, *shape] that depend only on the key and on each row's place in the global batch.

    Philox fills rows in order, so a longer draw begins with the shorter one.
    """
    stop = shard.start + tf.shape(shard.weights)[0]
    return draw([stop, *shape], key, dtype=dtype, alg="philox")[shard.start :]
