"""Functions with a hand-written gradient, which are traced once and then called by every layer, step and model."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any

import tensorflow as tf
from tensorflow.python.eager.record import could_possibly_record, record_operation, stop_recording

WithGradient = tuple[Any, Callable[..., Sequence[tf.Tensor]]]
"""A tensor or a tuple of them, and the function from their gradients to those of the inputs."""
Shape = Sequence[int | None]


def with_gradient(function: Callable[..., WithGradient], *inputs: tf.Tensor) -> Any:
    """Call `function`, and tell any open tape its gradient.

    Unlike `tf.custom_gradient`, this leaves nothing in the graph or in a global table, so the result can be exported.
    """
    with stop_recording():
        result, backward = function(*inputs)
    record_operation("Routine", tf.nest.flatten(result), list(inputs), backward)
    return result


def call_routine(
    function: Callable[..., WithGradient],
    settings: tuple[Hashable, ...],
    inputs: Sequence[tf.Tensor],
    shapes: Sequence[Shape] | None = None,
) -> Any:
    """`with_gradient` for `function(*settings, *inputs)`, which must depend on nothing else.

    In a graph it becomes one call each way, which takes a fraction of the time to trace. Inputs that fit the same
    `shapes` share the trace.
    """
    if not could_possibly_record():  # as in a prediction or an export
        return function(*settings, *inputs)[0]
    if tf.executing_eagerly():
        return with_gradient(lambda *tensors: function(*settings, *tensors), *inputs)
    specs = map(tf.TensorSpec, shapes or [part.shape for part in inputs], [part.dtype for part in inputs])
    with tf.init_scope():  # so that the trace is tied to no replica
        forward, backward = _traced(function, settings, tuple(specs))

    def called(*tensors: tf.Tensor) -> WithGradient:
        result, kept = forward._call_flat(list(tensors), forward.captured_inputs)

        def gradients(*d_results: tf.Tensor) -> Sequence[tf.Tensor]:
            found = backward._call_flat(list(map(tf.convert_to_tensor, d_results)), kept)
            for gradient, tensor in zip(found, tensors, strict=True):
                gradient.set_shape(tensor.shape)
            return found

        return result, gradients

    return with_gradient(called, *inputs)


@lru_cache(maxsize=256)
def _traced(
    function: Callable[..., WithGradient], settings: tuple[Hashable, ...], specs: tuple[tf.TensorSpec, ...]
) -> tuple[Any, Any]:
    """The forward graph also returns what the backward one has captured from it."""
    backwards = []

    def forward(*inputs: tf.Tensor) -> tuple[Any, list[tf.Tensor]]:
        result, backward = function(*settings, *inputs)
        d_results = (tf.TensorSpec(part.shape, part.dtype) for part in tf.nest.flatten(result))
        backwards.append(tf.function(backward, autograph=False).get_concrete_function(*d_results))
        return result, backwards[0].captured_inputs

    return tf.function(forward, autograph=False).get_concrete_function(*specs), backwards[0]
