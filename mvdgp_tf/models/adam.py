"""Keras's Adam update, as one pass over each variable in place of a dozen.

Most of a small batch's step, and of its tracing, is otherwise spent in the optimiser. The state stays in the Keras
optimiser, so callbacks and checkpoints see nothing different.
"""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager.context import anonymous_name

from mvdgp_tf.keras import keras

_EXTRAS = ("amsgrad", "weight_decay", "clipnorm", "clipvalue", "global_clipnorm", "use_ema")
_SMALL_VARIABLE = 40_000  # elements


def apply_gradients(optimizer: Any, gradients: Sequence[tf.Tensor], variables: Sequence[tf.Variable]) -> None:
    """`optimizer.apply_gradients`, in replica context, for an optimiser that is built."""
    if type(optimizer) is not keras.optimizers.Adam or any(getattr(optimizer, extra) for extra in _EXTRAS):
        optimizer.apply_gradients(zip(gradients, variables, strict=True))
        return
    gradients = [tf.convert_to_tensor(gradient) for gradient in gradients]
    if tf.distribute.has_strategy():
        gradients = all_reduce(gradients)

    # Every replica now has the same gradients, and each updates its own copy: that is what `handle` refers to.
    iterations, rate = tf.convert_to_tensor(optimizer.iterations), optimizer._learning_rate
    if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule):
        rate = tf.cast(rate(iterations), optimizer.learning_rate.dtype)
        tf.raw_ops.AssignVariableOp(resource=optimizer.learning_rate.handle, value=rate)
    scalars = {dtype: _scalars(optimizer, rate, iterations, dtype) for dtype in {part.dtype for part in variables}}
    for gradient, variable in zip(gradients, variables, strict=True):
        index = optimizer._index_dict[optimizer._var_key(variable)]
        moments = {"m": optimizer._momentums[index].handle, "v": optimizer._velocities[index].handle}
        _update(variable, gradient, **moments, **scalars[variable.dtype])
    tf.raw_ops.AssignVariableOp(resource=optimizer.iterations.handle, value=iterations + 1)


def _update(variable: tf.Variable, gradient: tf.Tensor, **state: Any) -> None:
    if not 1 < variable.shape.num_elements() <= _SMALL_VARIABLE:
        tf.raw_ops.ResourceApplyAdam(var=variable.handle, grad=gradient, **state)
        return
    # That kernel wakes the thread pool for any array, which costs more than a small update. AMSGrad's does not, and
    # with its running maximum at zero it computes the same.
    maximum = tf.raw_ops.VarHandleOp(dtype=variable.dtype, shape=variable.shape, shared_name=anonymous_name())
    tf.raw_ops.AssignVariableOp(resource=maximum, value=tf.zeros_like(gradient))
    tf.raw_ops.ResourceApplyAdamWithAmsgrad(var=variable.handle, grad=gradient, vhat=maximum, **state)


def all_reduce(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    """Sums over the replicas, in one message per dtype."""
    summed = list(tensors)
    for dtype in dict.fromkeys(tensor.dtype for tensor in tensors):
        places = [place for place, tensor in enumerate(tensors) if tensor.dtype == dtype]
        flat = tf.concat([tf.reshape(tensors[place], [-1]) for place in places], 0)
        total = tf.distribute.get_replica_context().all_reduce("SUM", flat)
        for place, part in zip(places, tf.split(total, [tensors[i].shape.num_elements() for i in places]), strict=True):
            summed[place] = tf.reshape(part, tensors[place].shape)
    return summed


def _scalars(optimizer: Any, rate: Any, iterations: tf.Tensor, dtype: tf.DType) -> dict[str, tf.Tensor]:
    beta1, beta2, epsilon = (tf.constant(x, dtype) for x in (optimizer.beta_1, optimizer.beta_2, optimizer.epsilon))
    step = tf.cast(iterations + 1, dtype)
    powers = {"beta1_power": beta1**step, "beta2_power": beta2**step}
    return {"lr": tf.cast(rate, dtype), "beta1": beta1, "beta2": beta2, "epsilon": epsilon, **powers}
