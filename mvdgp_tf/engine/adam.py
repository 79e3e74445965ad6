"""Keras's update for Adam (Kingma and Ba, 2015), as one pass over each variable in place of a dozen.

Keras's own update makes a step on WebKB at batch 64 take 29% longer, on two CPU cores. The state stays in the Keras
optimiser, so callbacks and checkpoints see nothing different.
"""

from collections.abc import Sequence

import tensorflow as tf

from mvdgp_tf import private
from mvdgp_tf.engine.replicas import all_reduce
from mvdgp_tf.keras import keras

_EXTRAS = ("amsgrad", "weight_decay", "clipnorm", "clipvalue", "global_clipnorm", "use_ema")
"""The options of Keras's Adam that TensorFlow's single operation lacks."""


def apply_gradients(
    optimizer: keras.optimizers.Optimizer, gradients: Sequence[tf.Tensor], variables: Sequence[tf.Variable]
) -> None:
    """Do what `optimizer.apply_gradients` does, in replica context.

    :param optimizer: one that is built. Any but a plain Adam takes its own route.
    :param gradients: this replica's share of them, one for each variable.
    :param variables: those to update.
    """
    if type(optimizer) is not keras.optimizers.Adam or any(getattr(optimizer, extra) for extra in _EXTRAS):
        optimizer.apply_gradients(zip(gradients, variables, strict=True))
        return
    totals = all_reduce([tf.convert_to_tensor(gradient) for gradient in gradients])

    def update_once(strategy: tf.distribute.Strategy, per_replica: Sequence[tf.Tensor]) -> None:
        _update(optimizer, strategy.experimental_local_results(per_replica)[0], variables)

    if isinstance(tf.distribute.get_strategy(), tf.distribute.experimental.CentralStorageStrategy):
        tf.distribute.get_replica_context().merge_call(update_once, args=(totals,))
    else:  # every replica updates its own copy: that is what `handle` refers to
        _update(optimizer, totals, variables)


def _update(
    optimizer: keras.optimizers.Optimizer, gradients: Sequence[tf.Tensor], variables: Sequence[tf.Variable]
) -> None:
    iterations = tf.convert_to_tensor(optimizer.iterations)
    rate = optimizer.learning_rate
    schedule = private.rate_schedule(optimizer)
    if schedule:
        rate = tf.cast(schedule(iterations), rate.dtype)
        tf.raw_ops.AssignVariableOp(resource=optimizer.learning_rate.handle, value=rate)

    dtypes = {variable.dtype for variable in variables}
    scalars = {dtype: _scalars(optimizer, rate, iterations, dtype) for dtype in dtypes}
    moments = optimizer.variables[1:]  # after the count of steps, each variable's two moments
    for gradient, variable in zip(gradients, variables, strict=True):
        place = private.place_in_optimizer(optimizer, variable)
        m = moments[2 * place]
        v = moments[2 * place + 1]
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle, grad=gradient, m=m.handle, v=v.handle, **scalars[variable.dtype]
        )
    tf.raw_ops.AssignVariableOp(resource=optimizer.iterations.handle, value=iterations + 1)


def _scalars(
    optimizer: keras.optimizers.Optimizer, rate: tf.Tensor, iterations: tf.Tensor, dtype: tf.DType
) -> dict[str, tf.Tensor]:
    """The arguments of `ResourceApplyAdam` that all variables of one dtype share."""
    beta1 = tf.constant(optimizer.beta_1, dtype)
    beta2 = tf.constant(optimizer.beta_2, dtype)
    step = tf.cast(iterations + 1, dtype)
    return {
        "lr": tf.cast(rate, dtype),
        "beta1": beta1,
        "beta2": beta2,
        "epsilon": tf.constant(optimizer.epsilon, dtype),
        "beta1_power": beta1**step,
        "beta2_power": beta2**step,
    }
