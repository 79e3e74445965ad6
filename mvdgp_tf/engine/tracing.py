"""Graphs that are traced once, and then take NumPy batches of any length."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, Generic, TypeVar

import tensorflow as tf

from mvdgp_tf.data.sources import Batch
from mvdgp_tf.engine.replicas import Shard

Output = TypeVar("Output")


class BatchFunction(Generic[Output]):
    """`function(shard, *arguments)` as a graph: one for batches with gaps and one for those without.

    The arguments are nests. Their tensors may change from call to call; a change of anything else is traced anew.
    """

    def __init__(self, function: Callable[..., Output], eager: bool = False) -> None:
        self._function, self._eager = function, eager
        self._traces: dict[bool, tuple[list[Hashable], Any]] = {}

    @property
    def runs_eagerly(self) -> bool:
        return self._eager or tf.config.functions_run_eagerly()

    def __call__(self, batch: Batch, *arguments: object) -> Output:
        return self.bind(batch, *arguments)()

    def bind(self, batch: Batch, *arguments: object) -> Callable[[], Output]:
        """The call, ready to be made. Unless it `runs_eagerly` it only runs a graph, which any thread may do."""
        rows, has_gaps = [tf.constant(part) for part in (*batch.views, batch.y, batch.weights)], not batch.complete
        if self.runs_eagerly:
            return lambda: self._function(Shard.whole(rows[:-2], *rows[-2:], has_gaps=has_gaps), *arguments)
        leaves = tf.nest.flatten(arguments)
        tensors = [leaf for leaf in leaves if isinstance(leaf, tf.Tensor)]
        form = [tuple(leaf.shape) if isinstance(leaf, tf.Tensor) else leaf for leaf in leaves]
        if has_gaps not in self._traces or self._traces[has_gaps][0] != form:
            self._traces[has_gaps] = form, self._trace(rows, has_gaps, arguments, tensors)
        graph = self._traces[has_gaps][1]
        # The public call matches every argument against the signature again, which is a tenth of a small step.
        return partial(graph._call_flat, [*rows, *tensors], graph.captured_inputs)

    def _trace(
        self, rows: list[tf.Tensor], has_gaps: bool, arguments: tuple[object, ...], tensors: list[tf.Tensor]
    ) -> tf.types.experimental.ConcreteFunction:
        def flat_function(*flat: tf.Tensor) -> Output:
            (*views, y, weights), given = flat[: len(rows)], iter(flat[len(rows) :])
            nests = tf.nest.map_structure(lambda leaf: next(given) if isinstance(leaf, tf.Tensor) else leaf, arguments)
            return self._function(Shard.whole(views, y, weights, has_gaps=has_gaps), *nests)

        specs = [tf.TensorSpec([None, *part.shape[1:]], tf.float64) for part in rows]
        # Without AutoGraph tracing takes half the time; nothing here branches on a tensor in Python.
        traced = tf.function(flat_function, autograph=False)
        return traced.get_concrete_function(*specs, *map(tf.TensorSpec.from_tensor, tensors))
