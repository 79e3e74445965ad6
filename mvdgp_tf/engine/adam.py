"""Keras's Adam update, as one pass over each variable in place of a dozen.

Keras's own update makes a step on WebKB at batch 64 take 29% longer, on two CPU cores. The state stays in the Keras
optimiser, so callbacks and checkpoints see nothing different.
"""

from collections.abc import Sequence

import tensorflow as tf

from mvdgp_tf.engine.replicas import all_reduce
from mvdgp_tf.keras import keras, place_in_optimizer, rate_schedule

_EXTRAS = ("amsgrad", "weight_decay", "clipnorm", "clipvalue", "global_clipnorm", "use_ema")


def apply_gradients(
    optimizer: keras.optimizers.Optimizer, gradients: Sequence[tf.Tensor], variables: Sequence[tf.Variable]
) -> None:
    """`optimizer.apply_gradients`, in replica context, for an optimiser that is built."""
    if type(optimizer) is not keras.optimizers.Adam or any(getattr(optimizer, extra) for extra in _EXTRAS):
        optimizer.apply_gradients(zip(gradients, variables, strict=True))
        return
    totals = all_reduce([tf.convert_to_tensor(gradient) for gradient in gradients])
    if isinstance(tf.distribute.get_strategy(), tf.distribute.experimental.CentralStorageStrategy):
        tf.distribute.get_replica_context().merge_call(
            lambda strategy, parts: _update(optimizer, strategy.experimental_local_results(parts)[0], variables),
            args=(totals,),
        )
    else:  # every replica updates its own copy: that is what `handle` refers to
        _update(optimizer, totals, variables)


def _update(
    optimizer: keras.optimizers.Optimizer, gradients: Sequence[tf.Tensor], variables: Sequence[tf.Variable]
) -> None:
    iterations, rate = tf.convert_to_tensor(optimizer.iterations), optimizer.learning_rate
    if schedule := rate_schedule(optimizer):
        rate = tf.cast(schedule(iterations), rate.dtype)
        tf.raw_ops.AssignVariableOp(resource=optimizer.learning_rate.handle, value=rate)
    scalars = {dtype: _scalars(optimizer, rate, iterations, dtype) for dtype in {part.dtype for part in variables}}
    slots = optimizer.variables[1:]  # after the count of steps, each variable's two moments
    for gradient, variable in zip(gradients, variables, strict=True):
        m, v = slots[2 * place_in_optimizer(optimizer, variable) :][:2]
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle, grad=gradient, m=m.handle, v=v.handle, **scalars[variable.dtype]
        )
    tf.raw_ops.AssignVariableOp(resource=optimizer.iterations.handle, value=iterations + 1)


def _scalars(
    optimizer: keras.optimizers.Optimizer, rate: tf.Tensor, iterations: tf.Tensor, dtype: tf.DType
) -> dict[str, tf.Tensor]:
    beta1, beta2, epsilon = (tf.constant(x, dtype) for x in (optimizer.beta_1, optimizer.beta_2, optimizer.epsilon))
    step = tf.cast(iterations + 1, dtype)
    powers = {"beta1_power": beta1**step, "beta2_power": beta2**step}
    return {"lr": tf.cast(rate, dtype), "beta1": beta1, "beta2": beta2, "epsilon": epsilon, **powers}
