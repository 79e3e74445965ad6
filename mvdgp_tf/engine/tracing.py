"""Graphs that are traced once, and then take NumPy batches of any length."""

import gc
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Generic, TypeVar

import numpy as np
import tensorflow as tf
from scipy import sparse
from tensorflow.python.eager import context
from tensorflow.python.eager.record import stop_recording

from mvdgp_tf.data.sources import Batch
from mvdgp_tf.engine import reuse
from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.layers.precision import exact_products

Output = TypeVar("Output")


class BatchFunction(Generic[Output]):
    """`function(shard, *arguments)` as a graph: one for batches with gaps and one for those without.

    The arguments are nests. Their tensors may change from call to call; a change of anything else is traced anew.

    :param structure: gives all that the function depends on, if its graphs may be shared with other models.
    """

    def __init__(
        self,
        function: Callable[..., Output],
        eager: bool = False,
        structure: Callable[[], reuse.Structure | None] = lambda: None,
    ) -> None:
        self._function, self._eager, self._structure = function, eager, structure
        self._traces: dict[Hashable, tuple[list[Any], reuse.Graph]] = {}

    @property
    def runs_eagerly(self) -> bool:
        return self._eager or tf.config.functions_run_eagerly()

    def __call__(self, batch: Batch, *arguments: object) -> Output:
        return self.bind(batch, *arguments)()

    def bind(self, batch: Batch, *arguments: object) -> Callable[[], Output]:
        """The call, ready to be made. Unless it `runs_eagerly` it only runs a graph, which any thread may do."""
        inputs, has_gaps = _Inputs(batch), not batch.complete
        if self.runs_eagerly:
            return exact_products()(lambda: self._function(inputs.shard(inputs.tensors, has_gaps), *arguments))
        leaves = tf.nest.flatten(arguments)
        tensors = [leaf for leaf in leaves if isinstance(leaf, tf.Tensor)]
        form = [(leaf.dtype, *leaf.shape) if isinstance(leaf, tf.Tensor) else leaf for leaf in leaves]
        if (kind := (has_gaps, inputs.form)) not in self._traces or self._traces[kind][0] != form:
            self._traces[kind] = form, self._graph(inputs, has_gaps, arguments, tensors, form)
        graph = self._traces[kind][1]

        def call() -> Output:
            # The public call matches every argument against the signature again, which is a tenth of a small step.
            with exact_products(), stop_recording(), _as_traced():
                return graph.function._call_flat([*inputs.tensors, *tensors], graph.captured)

        return call

    def _graph(
        self, inputs: "_Inputs", has_gaps: bool, arguments: object, tensors: list[tf.Tensor], form: list[Any]
    ) -> reuse.Graph:
        # The structure describes the objects among the arguments.
        plain = tuple(leaf if isinstance(leaf, tuple | int | float | str) else type(leaf) for leaf in form)
        structure, purpose = self._structure(), (has_gaps, inputs.form, plain)
        if structure is not None and (graph := reuse.find(purpose, structure)):
            return graph
        with exact_products(), _no_garbage_collection():
            graph = reuse.Graph(self._trace(inputs, has_gaps, arguments, tensors))
        if structure is not None:
            reuse.keep(purpose, structure, graph)
        return graph

    def _trace(
        self, inputs: "_Inputs", has_gaps: bool, arguments: Any, tensors: list[tf.Tensor]
    ) -> tf.types.experimental.ConcreteFunction:
        def flat_function(*flat: tf.Tensor) -> Output:
            rows, given = flat[: len(specs)], iter(flat[len(specs) :])
            nests = tf.nest.map_structure(lambda leaf: next(given) if isinstance(leaf, tf.Tensor) else leaf, arguments)
            return self._function(inputs.shard(rows, has_gaps), *nests)

        specs = [tf.TensorSpec([None, *part.shape[1:]], part.dtype) for part in inputs.tensors]
        # Without AutoGraph tracing takes half the time; nothing here branches on a tensor in Python.
        traced = tf.function(flat_function, autograph=False)
        return traced.get_concrete_function(*specs, *map(tf.TensorSpec.from_tensor, tensors))


class _Inputs:
    """A batch as a flat list of tensors, and the way back."""

    def __init__(self, batch: Batch) -> None:
        arrays = [batch.y, batch.weights]
        for view in batch.views:
            cells = view.tocoo() if sparse.issparse(view) else None
            arrays += [view] if cells is None else [np.stack([cells.row, cells.col], 1, dtype=np.int64), cells.data]
        arrays += [] if batch.whole is None else [np.array([batch.whole.start, batch.whole.rows], np.int32)]
        self.tensors = [tf.constant(array) for array in arrays]
        self._views = tuple((sparse.issparse(view), view.shape[1]) for view in batch.views)
        self.form = (self._views, batch.y.shape[1:], batch.whole is None)

    def shard(self, tensors: Any, has_gaps: bool) -> Shard:
        y, weights, *rest = tensors
        views = [
            tf.SparseTensor(rest.pop(0), rest.pop(0), [tf.size(weights, tf.int64), width]) if is_sparse else rest.pop(0)
            for is_sparse, width in self._views
        ]
        shard = Shard.whole(views, y, weights, has_gaps=has_gaps)
        return shard._replace(start=rest[0][0], global_rows=rest[0][1]) if rest else shard


@contextmanager
def _as_traced() -> Iterator[None]:
    """This thread's calls skip Grappler, which takes a third of a first step and gains nothing on these graphs."""
    state = context.context()
    options = state.function_call_options
    state.function_call_options = _without_grappler(options.executor_type, options.config_proto_serialized)
    try:
        yield
    finally:
        state.function_call_options = options


@lru_cache(maxsize=4)
def _without_grappler(executor: str | None, config: bytes) -> context.FunctionCallOptions:
    changed = tf.compat.v1.ConfigProto.FromString(config)
    changed.graph_options.rewrite_options.disable_meta_optimizer = True
    return context.FunctionCallOptions(executor, changed)


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """A trace makes so many lasting objects that it would set off a walk through all of TensorFlow's."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
