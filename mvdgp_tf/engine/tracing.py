"""Graphs that are traced once, and then take NumPy batches of any length."""

import gc
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf
from scipy import sparse

from mvdgp_tf import private
from mvdgp_tf.data.sources import Batch
from mvdgp_tf.engine import reuse
from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.layers.precision import exact_products

Output = TypeVar("Output")


class _FlatBatch:
    """A batch as a flat list of tensors, and the way back."""

    def __init__(self, batch: Batch) -> None:
        arrays = [batch.y, batch.weights]
        for view in batch.views:
            if sparse.issparse(view):
                cells = view.tocoo()
                arrays.append(np.stack([cells.row, cells.col], 1, dtype=np.int64))
                arrays.append(cells.data)
            else:
                arrays.append(view)
        self._is_global = batch.whole is None
        if batch.whole is not None:
            arrays.append(np.array([batch.whole.start, batch.whole.rows], np.int32))
        self.tensors = [tf.constant(array) for array in arrays]
        self._has_gaps = not batch.complete
        self._views = tuple((sparse.issparse(view), view.shape[1]) for view in batch.views)
        self.form = (self._has_gaps, self._views, batch.y.shape[1:], self._is_global)
        """Batches of one form share a graph."""

    def shard(self, tensors: Sequence[tf.Tensor]) -> Shard:
        """The batch again, from `self.tensors` or from a graph's placeholders for them."""
        remaining = iter(tensors)
        y = next(remaining)
        weights = next(remaining)
        views = []
        for is_sparse, width in self._views:
            if is_sparse:
                places = next(remaining)
                values = next(remaining)
                views.append(tf.SparseTensor(places, values, [tf.size(weights, tf.int64), width]))
            else:
                views.append(next(remaining))
        shard = Shard.whole(views, y, weights, has_gaps=self._has_gaps)
        if self._is_global:
            return shard
        placement = next(remaining)
        return shard._replace(start=placement[0], global_rows=placement[1])


class _FlatArguments:
    """A function's other arguments as a flat list of tensors, and the way back."""

    def __init__(self, arguments: tuple[object, ...]) -> None:
        self._arguments = arguments
        leaves = tf.nest.flatten(arguments)
        self.tensors = [leaf for leaf in leaves if isinstance(leaf, tf.Tensor)]
        self.form = [(leaf.dtype, *leaf.shape) if isinstance(leaf, tf.Tensor) else leaf for leaf in leaves]
        """Each tensor's dtype and shape, and every other leaf itself."""

    def form_without_objects(self) -> tuple[object, ...]:
        """`form` as it is in any model of the same structure, which itself describes the objects."""
        return tuple(leaf if isinstance(leaf, tuple | int | float | str) else type(leaf) for leaf in self.form)

    def nests(self, tensors: Sequence[tf.Tensor]) -> Any:
        """The arguments again, with a graph's placeholders for their tensors."""
        remaining = iter(tensors)

        def fill(leaf: object) -> object:
            return next(remaining) if isinstance(leaf, tf.Tensor) else leaf

        return tf.nest.map_structure(fill, self._arguments)


class _Trace(NamedTuple):
    form_of_arguments: list[Any]
    graph: reuse.Graph


class BatchFunction(Generic[Output]):
    """`function(shard, *arguments)` as a graph: one for batches with gaps and one for those without.

    The arguments are nests. Their tensors may change from call to call; a change of anything else is traced anew.

    :param function: what to trace. It must not branch on a tensor in Python.
    :param eager: whether to call it as it is, without a graph.
    :param graph_key: gives all that the function depends on, if its graphs may be shared with other models.
    """

    def __init__(
        self,
        function: Callable[..., Output],
        eager: bool = False,
        graph_key: Callable[[], reuse.GraphKey | None] = lambda: None,
    ) -> None:
        self._function = function
        self._eager = eager
        self._graph_key = graph_key
        self._traces: dict[Hashable, _Trace] = {}

    @property
    def runs_eagerly(self) -> bool:
        """Whether this function, or the whole process, was told to do without graphs."""
        return self._eager or tf.config.functions_run_eagerly()

    def __call__(self, batch: Batch, *arguments: object) -> Output:
        """Run the function.

        :param batch: the rows, which the function gets as a `Shard`.
        :param arguments: its other arguments.
        :return: its result.
        """
        return self.bind(batch, *arguments)()

    def bind(self, batch: Batch, *arguments: object) -> Callable[[], Output]:
        """Get a call ready, with any tracing that it needs.

        :param batch: the rows, which the function gets as a `Shard`.
        :param arguments: its other arguments.
        :return: the call. Unless it `runs_eagerly` it only runs a graph, which any thread may do.
        """
        flat_batch = _FlatBatch(batch)

        def call_eagerly() -> Output:
            with exact_products():
                return self._function(flat_batch.shard(flat_batch.tensors), *arguments)

        if self.runs_eagerly:
            return call_eagerly

        flat_arguments = _FlatArguments(arguments)
        trace = self._traces.get(flat_batch.form)
        if trace is None or trace.form_of_arguments != flat_arguments.form:
            trace = _Trace(flat_arguments.form, self._graph(flat_batch, flat_arguments))
            self._traces[flat_batch.form] = trace
        graph = trace.graph
        inputs = [*flat_batch.tensors, *flat_arguments.tensors]

        def call_graph() -> Output:
            # Grappler takes a third of a first step, and gains nothing on these graphs.
            with exact_products(), private.stop_recording(), private.without_grappler():
                return private.call_graph(graph.function, inputs, graph.captured)

        return call_graph

    def _graph(self, batch: _FlatBatch, arguments: _FlatArguments) -> reuse.Graph:
        """Another model's graph, if one fits; or else a new one."""
        graph_key = self._graph_key()
        purpose = (batch.form, arguments.form_without_objects())
        graph = None if graph_key is None else reuse.find(purpose, graph_key)
        if graph is not None:
            return graph
        with exact_products(), no_garbage_collection():
            graph = reuse.Graph(self._trace(batch, arguments))
        if graph_key is not None:
            reuse.keep(purpose, graph_key, graph)
        return graph

    def _trace(self, batch: _FlatBatch, arguments: _FlatArguments) -> tf.types.experimental.ConcreteFunction:
        batch_specs = [tf.TensorSpec([None, *tensor.shape[1:]], tensor.dtype) for tensor in batch.tensors]
        argument_specs = [tf.TensorSpec.from_tensor(tensor) for tensor in arguments.tensors]

        def flat_function(*flat: tf.Tensor) -> Output:
            shard = batch.shard(flat[: len(batch_specs)])
            nests = arguments.nests(flat[len(batch_specs) :])
            return self._function(shard, *nests)

        # Without AutoGraph tracing takes half the time.
        traced = tf.function(flat_function, autograph=False)
        return traced.get_concrete_function(*batch_specs, *argument_specs)


@contextmanager
def no_garbage_collection() -> Iterator[None]:
    """Pause the collector. A trace or a new model makes enough objects to set off a walk through all of TensorFlow's.

    :return: the context manager.
    """
    if not gc.isenabled():  # by the user's choice, or another thread's trace, which will switch it on again
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
