"""Runs a function on each replica's share of a global batch, so that the number of replicas changes no result.

A worker is handed the global batch, or its own share of it, and each of its replicas takes a run of rows from that.
N counts a shard's rows, V the views, D a view's columns and T the targets.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.sources import Share
from mvdgp_tf.engine.strategies import is_distributed, keep_apart


class Shard(NamedTuple):
    """A global batch, or one replica's rows of it. There may be none."""

    views: tuple[tf.Tensor, ...]
    """[N, D] each, raw, float64; sparse only for a model that `keeps_sparse`."""
    y: tf.Tensor
    """The targets, [N, T]."""
    weights: tf.Tensor
    """The sample weights, [N]."""
    present: tf.Tensor | None
    """[N, V]: which views each row has. None promises that no cell is NaN, which spares the work on gaps."""
    start: tf.Tensor
    """The first row's place in the global batch, []."""
    global_rows: tf.Tensor
    """The rows in the global batch, []."""
    noise: Any = None
    """The step's random numbers, if they were drawn ahead."""

    @classmethod
    def whole(
        cls, views: Sequence[tf.Tensor], y: tf.Tensor | None = None, weights: tf.Tensor | None = None, *, has_gaps: bool
    ) -> "Shard":
        """Make a global batch. A row of a view is missing if all of it is NaN.

        :param views: [N, D] each, float64.
        :param y: [N, T]; by default no targets.
        :param weights: [N]; by default ones. Sparse views need them.
        :param has_gaps: whether any cell may be NaN.
        :return: the batch.
        """
        rows = tf.shape(views[0] if weights is None else weights)[0]
        if y is None:
            y = tf.zeros([rows, 0], tf.float64)
        if weights is None:
            weights = tf.ones([rows], tf.float64)
        present = tf.stack([_has_a_number(view) for view in views], 1) if has_gaps else None
        return cls(tuple(views), y, weights, present, start=tf.constant(0), global_rows=rows)

    @classmethod
    def of_tensors(
        cls, schemas: Sequence[ViewSchema], x: object, y: tf.Tensor | None = None, weights: tf.Tensor | None = None
    ) -> "Shard":
        """Make a global batch from dense tensors in any of Keras's forms. Only their shapes are checked.

        :param schemas: the model's views.
        :param x: a tensor [N, D], a list of them, or a dict by name, from which views may be missing.
        :param y: [N] or [N, T].
        :param weights: [N].
        :return: the batch, in float64.
        """
        by_name = _by_name(x, [schema.name for schema in schemas])
        rows = tf.shape(next(iter(by_name.values())))[0]
        views = []
        for schema in schemas:
            if schema.name in by_name:
                view = tf.cast(by_name[schema.name], tf.float64)
                views.append(tf.ensure_shape(view, [None, schema.width]))
            else:
                views.append(tf.fill([rows, schema.width], np.float64("nan")))
        if y is not None:
            y = tf.cast(y, tf.float64)
            y = y[:, None] if y.shape.rank == 1 else y
        if weights is not None:
            weights = tf.cast(weights, tf.float64)
        return cls.whole(views, y, weights, has_gaps=True)

    def cut(self, first: tf.Tensor, stop: tf.Tensor) -> "Shard":
        """Take a run of rows.

        :param first: the first row, counted within this shard, [].
        :param stop: the row after the last, [].
        :return: those rows, which know their place in the global batch. Noise that was drawn ahead is dropped.
        """
        return Shard(
            views=tuple(_cut_view(view, first, stop) for view in self.views),
            y=self.y[first:stop],
            weights=self.weights[first:stop],
            present=None if self.present is None else self.present[first:stop],
            start=self.start + first,
            global_rows=self.global_rows,
        )


def _by_name(x: object, names: list[str]) -> Mapping[str, tf.Tensor]:
    if not isinstance(x, Mapping):
        views = x if isinstance(x, list | tuple) else [x]
        return dict(zip(names, views, strict=True))
    for name in x:
        if name not in names:
            raise ValueError(f"Unknown view {name!r}. The model's views are {names}.")
    return x


def _cut_view(view: tf.Tensor, first: tf.Tensor, stop: tf.Tensor) -> tf.Tensor:
    if not isinstance(view, tf.SparseTensor):
        return view[first:stop]
    # The cells are sorted by row, so those of a run of rows lie together.
    width = view.shape[1]
    corner = tf.cast([first, 0], tf.int64)
    size = tf.cast([stop - first, width], tf.int64)
    row_bounds = corner[0] + tf.stack([0, size[0]])
    low, high = tf.unstack(tf.searchsorted(view.indices[:, 0], row_bounds), 2)
    return tf.SparseTensor(view.indices[low:high] - corner, view.values[low:high], [size[0], width])


def _has_a_number(view: tf.Tensor) -> tf.Tensor:
    """Whether any cell of a row is not NaN, [N]."""
    if not isinstance(view, tf.SparseTensor):
        return ~tf.reduce_all(tf.math.is_nan(view), 1)
    is_gap = tf.cast(tf.math.is_nan(view.values), tf.float64)
    gaps_per_row = tf.math.unsorted_segment_sum(is_gap, view.indices[:, 0], view.dense_shape[0])
    return gaps_per_row < view.shape[1]


class Result(NamedTuple):
    """What a replica returns."""

    sums: Any = ()
    """A nest of tensors that are added up over the replicas."""
    rows: Any = ()
    """A nest of tensors [N, ...] that are joined in the global batch's order."""


def run(strategy: tf.distribute.Strategy, function: Callable[[Shard], Result], batch: Shard) -> Result:
    """Call a function on every replica's share of a batch, from cross-replica context.

    :param strategy: the model's strategy.
    :param function: runs in replica context.
    :param batch: the global batch, or this worker's share of it.
    :return: the replicas' results, combined.
    """
    if not is_distributed(strategy):
        return function(batch)
    keep_apart(strategy)

    def on_replica() -> Result:
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        share = Share(replica, replica + 1, strategy.num_replicas_in_sync)
        start, stop = share.bounds(batch.global_rows)
        return function(batch.cut(start - batch.start, stop - batch.start))

    result = strategy.run(on_replica)
    sums = tf.nest.map_structure(lambda part: strategy.reduce("SUM", part, axis=None), result.sums)
    rows = tf.nest.map_structure(lambda part: strategy.gather(part, axis=0), result.rows)
    return Result(sums, rows)


def all_reduce(tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Add tensors up over the replicas, in one message per dtype. Call it in replica context.

    :param tensors: this replica's, of fully known shapes.
    :return: the sums, in the same order.
    """
    summed = list(tensors)
    if not tf.distribute.has_strategy():
        return summed
    places_by_dtype: dict[tf.DType, list[int]] = {}
    for place, tensor in enumerate(tensors):
        places_by_dtype.setdefault(tensor.dtype, []).append(place)

    for places in places_by_dtype.values():
        flat = tf.concat([tf.reshape(tensors[place], [-1]) for place in places], 0)
        total = tf.distribute.get_replica_context().all_reduce("SUM", flat)
        sizes = [tensors[place].shape.num_elements() for place in places]
        for place, part in zip(places, tf.split(total, sizes), strict=True):
            summed[place] = tf.reshape(part, tensors[place].shape)
    return summed


def row_noise(
    draw: Callable[..., tf.Tensor], key: tf.Tensor, shard: Shard, shape: Sequence[int], dtype: str
) -> tf.Tensor:
    """Make draws that depend only on the key and on each row's place in the global batch.

    Philox (Salmon et al., 2011) fills rows in order, so a longer draw begins with the shorter one.

    :param draw: a stateless sampler, such as `tf.random.stateless_normal`.
    :param key: its seed, [2].
    :param shard: the rows.
    :param shape: of one row's draws.
    :param dtype: of the draws.
    :return: the draws, [N, *shape].
    """
    stop = shard.start + tf.shape(shard.weights)[0]
    from_first_row = draw([stop, *shape], key, dtype=dtype, alg="philox")
    return from_first_row[shard.start :]
