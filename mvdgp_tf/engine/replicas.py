"""Runs a function on each replica's share of a global batch, so that the number of replicas changes no result.

Every worker is handed the same global batch, and each replica takes its own run of rows from it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.engine.strategies import is_distributed


class Shard(NamedTuple):
    """A global batch, or one replica's rows of it. There may be none."""

    views: tuple[tf.Tensor, ...]  # [N, D] each, raw, float64
    y: tf.Tensor  # [N, T]
    weights: tf.Tensor  # [N]
    present: tf.Tensor | None
    """[N, V]: which views each row has. None promises that no cell is NaN, which spares the work on gaps."""
    start: tf.Tensor  # the first row's place in the global batch
    global_rows: tf.Tensor

    @classmethod
    def whole(
        cls, views: Sequence[tf.Tensor], y: tf.Tensor | None = None, weights: tf.Tensor | None = None, *, has_gaps: bool
    ) -> "Shard":
        """A global batch. A row of a view is missing if all of it is NaN."""
        rows = tf.shape(views[0] if weights is None else weights)[0]
        y = tf.zeros([rows, 0], tf.float64) if y is None else y
        weights = tf.ones([rows], tf.float64) if weights is None else weights
        present = tf.stack([~tf.reduce_all(tf.math.is_nan(view), 1) for view in views], 1) if has_gaps else None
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
    rows, replicas = batch.global_rows, strategy.num_replicas_in_sync

    def on_replica() -> Result:
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        start, stop = (rows * replica + replicas - 1) // replicas, (rows * (replica + 1) + replicas - 1) // replicas
        views, y, weights, present = tf.nest.map_structure(lambda x: x if x is None else x[start:stop], batch[:4])
        return function(Shard(views, y, weights, present, start, rows))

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

    Philox fills rows in order, so a longer draw begins with the shorter one; XLA gives the same values too.
    """
    stop = shard.start + tf.shape(shard.weights)[0]
    return draw([stop, *shape], key, dtype=dtype, alg="philox")[shard.start :]
