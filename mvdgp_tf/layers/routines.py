"""Functions with a hand-written gradient, which are traced once and then called by every layer, step and model."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import tensorflow as tf

from mvdgp_tf import private

WithGradient = tuple[Any, Callable[..., Sequence[tf.Tensor]]]
"""A tensor or a tuple of them, and the function from their gradients to those of the inputs."""
Shape = Sequence[int | None]


def with_gradient(function: Callable[..., WithGradient], *inputs: tf.Tensor) -> Any:
    """Call a function, and tell any open tape its gradient.

    Unlike `tf.custom_gradient`, this leaves nothing in the graph or in a global table, so the result can be exported.

    :param function: returns its result and its gradient.
    :param inputs: its arguments.
    :return: the result alone.
    """
    with private.stop_recording():
        result, backward = function(*inputs)
    private.record_gradient(tf.nest.flatten(result), inputs, backward)
    return result


def call_routine(
    function: Callable[..., WithGradient],
    settings: tuple[Hashable, ...],
    inputs: Sequence[tf.Tensor],
    shapes: Sequence[Shape] | None = None,
) -> Any:
    """`with_gradient` for `function(*settings, *inputs)`.

    In a graph it becomes one call each way, which takes a fraction of the time to trace.

    :param function: returns its result and its gradient, and depends on nothing but its arguments.
    :param settings: its first arguments, which are not tensors.
    :param inputs: its other arguments.
    :param shapes: inputs that fit the same shapes share a trace. By default they are those of `inputs`.
    :return: the result alone.
    """
    if not private.is_recording():  # as in a prediction or an export
        result, _ = function(*settings, *inputs)
        return result
    if tf.executing_eagerly():
        return with_gradient(partial(function, *settings), *inputs)

    shapes = shapes or [tensor.shape for tensor in inputs]
    specs = tuple(tf.TensorSpec(shape, tensor.dtype) for shape, tensor in zip(shapes, inputs, strict=True))
    with tf.init_scope():  # so that the trace is tied to no replica
        routine = _traced(function, settings, specs)
    return with_gradient(routine.call, *inputs)


class _Routine(NamedTuple):
    forward: tf.types.experimental.ConcreteFunction
    """Returns the result, and the intermediate tensors that `backward` has captured."""
    backward: tf.types.experimental.ConcreteFunction

    def call(self, *inputs: tf.Tensor) -> WithGradient:
        """The function that was traced, as calls of its two graphs."""
        result, intermediates = private.call_graph(self.forward, inputs, self.forward.captured_inputs)

        def backward(*d_results: tf.Tensor) -> Sequence[tf.Tensor]:
            dense = [tf.convert_to_tensor(d_result) for d_result in d_results]
            gradients = private.call_graph(self.backward, dense, intermediates)
            for gradient, tensor in zip(gradients, inputs, strict=True):
                gradient.set_shape(tensor.shape)
            return gradients

        return result, backward


@lru_cache(maxsize=256)
def _traced(
    function: Callable[..., WithGradient], settings: tuple[Hashable, ...], specs: tuple[tf.TensorSpec, ...]
) -> _Routine:
    # The gradient is a closure over the forward pass's tensors, so it can be traced only within that pass's trace.
    backward_graphs = []

    def forward(*inputs: tf.Tensor) -> tuple[Any, list[tf.Tensor]]:
        result, backward = function(*settings, *inputs)
        d_results = [tf.TensorSpec(part.shape, part.dtype) for part in tf.nest.flatten(result)]
        backward_graphs.append(tf.function(backward, autograph=False).get_concrete_function(*d_results))
        return result, backward_graphs[0].captured_inputs

    forward_graph = tf.function(forward, autograph=False).get_concrete_function(*specs)
    return _Routine(forward_graph, backward_graphs[0])
