"""Runs a function on each replica's share of a global batch, so that the number of replicas changes no result.

Every worker is handed the same global batch, and each replica takes its own run of rows from it.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from mvdgp_tf.data.sources import Batch


class Shard(NamedTuple):
    """One replica's rows. There may be none."""

    views: tuple[tf.Tensor, ...]  # [N, D] each, raw, float64
    y: tf.Tensor  # [N, T]
    weights: tf.Tensor  # [N]
    start: tf.Tensor  # the first row's place in the global batch
    global_rows: tf.Tensor


class Result(NamedTuple):
    sums: Any = ()
    """A nest of tensors that are added up over the replicas."""
    rows: Any = ()
    """A nest of tensors [N, ...] that are joined in the global batch's order."""


def run(strategy: tf.distribute.Strategy, function: Callable[..., Result], batch: Batch, *shared: Any) -> Result:
    """Call `function(shard, *shared)` on every replica and combine the results. Call it in cross-replica context."""
    rows, replicas = tf.shape(batch.weights)[0], strategy.num_replicas_in_sync
    if not is_distributed(strategy):
        return function(Shard(*batch, tf.constant(0), rows), *shared)

    def share(context: Any) -> Shard:
        replica = context.replica_id_in_sync_group
        start, stop = (rows * replica + replicas - 1) // replicas, (rows * (replica + 1) + replicas - 1) // replicas
        views, y, weights = tf.nest.map_structure(lambda part: part[start:stop], batch)
        return Shard(views, y, weights, start, rows)

    result = strategy.run(function, (strategy.experimental_distribute_values_from_function(share), *shared))
    return Result(
        tf.nest.map_structure(lambda part: strategy.reduce("SUM", part, axis=None), result.sums),
        tf.nest.map_structure(lambda part: strategy.gather(part, axis=0), result.rows),
    )


def is_distributed(strategy: tf.distribute.Strategy) -> bool:
    """Whether this is anything but TensorFlow's default strategy."""
    return strategy is not tf.distribute.get_strategy() or tf.distribute.has_strategy()


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Whether this process writes logs and models."""
    resolver = strategy.cluster_resolver
    if resolver is None or resolver.task_type in (None, "", "chief"):
        return True
    return resolver.task_id == 0 and "chief" not in resolver.cluster_spec().as_dict()


def row_noise(draw: Callable[..., tf.Tensor], key: tf.Tensor, shard: Shard, shape: Sequence[int], dtype: Any) -> Any:
    """Stateless draws [N, *shape] that depend only on the key and on each row's place in the global batch.

    Philox fills rows in order, so a longer draw begins with the shorter one; XLA gives the same values too.
    """
    stop = shard.start + tf.shape(shard.weights)[0]
    return draw([stop, *shape], key, dtype=dtype, alg="philox")[shard.start :]


class BatchFunction:
    """`function(batch, *tensors)`, traced once for batches of any length. It takes NumPy batches."""

    def __init__(self, function: Callable[..., Any], eager: bool = False) -> None:
        self._function, self._eager = function, eager
        self._concrete: Any = None

    @property
    def is_traced(self) -> bool:
        """Whether a call only runs a graph, which any thread may do."""
        return self._concrete is not None and not tf.config.functions_run_eagerly()

    def __call__(self, batch: Batch, *tensors: Any) -> Any:
        if self._eager or tf.config.functions_run_eagerly():
            return self._function(tf.nest.map_structure(tf.constant, batch), *tensors)
        flat = [*map(tf.constant, (*batch.views, batch.y, batch.weights)), *tf.nest.flatten(tensors)]
        if self._concrete is None:
            self._concrete = self._trace(batch, tensors)
        # The public call matches every argument against the signature again, which is a tenth of a small step.
        return self._concrete._call_flat(flat, self._concrete.captured_inputs)

    def _trace(self, batch: Batch, tensors: tuple[Any, ...]) -> Any:
        specs = [tf.TensorSpec([None, *part.shape[1:]], tf.float64) for part in tf.nest.flatten(batch)]
        specs += [tf.TensorSpec.from_tensor(part) for part in tf.nest.flatten(tensors)]
        structure = tf.nest.map_structure(lambda _: 0, (batch, *tensors))

        def flat_function(*flat: tf.Tensor) -> Any:
            return self._function(*tf.nest.pack_sequence_as(structure, flat))

        # Without AutoGraph tracing takes half the time; nothing here branches on a tensor in Python.
        self.traced = tf.function(flat_function, autograph=False)
        return self.traced.get_concrete_function(*specs)
