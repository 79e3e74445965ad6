"""Choosing a `tf.distribute` strategy, and keeping its workers in step."""

from typing import Any

import tensorflow as tf


def as_strategy(choice: Any) -> tf.distribute.Strategy:
    """None is the strategy in whose scope we are, if any. "auto" mirrors over all GPUs if there are several."""
    if isinstance(choice, tf.distribute.Strategy):
        return choice
    if choice not in (None, "auto"):
        raise ValueError(f"strategy must be None, 'auto' or a tf.distribute.Strategy, not {choice!r}.")
    if choice == "auto" and not tf.distribute.has_strategy() and len(tf.config.list_logical_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy()
    return tf.distribute.get_strategy()


def from_chief(strategy: tf.distribute.Strategy, values: list[Any]) -> list[Any]:
    """The chief's values, on every worker. All workers must call it, with values of the same shapes and dtypes."""
    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return values

    @tf.function(autograph=False)
    def broadcast(values: list[tf.Tensor]) -> list[tf.Tensor]:
        def only_first(values: list[tf.Tensor]) -> list[tf.Tensor]:
            is_first = tf.equal(tf.distribute.get_replica_context().replica_id_in_sync_group, 0)
            return [tf.where(is_first, value, tf.zeros_like(value)) for value in values]

        return [strategy.reduce("SUM", part, axis=None) for part in strategy.run(only_first, (values,))]

    tensors = [tf.convert_to_tensor(value) for value in values]
    return [value.numpy() for value in broadcast.get_concrete_function(tensors)(tensors)]


def synchronise(model: Any) -> None:
    """Give every worker the chief's weights. An assignment changes only the worker that makes it."""
    if isinstance(model.distribute_strategy, tf.distribute.MultiWorkerMirroredStrategy):
        variables = model.variables
        for variable, value in zip(variables, from_chief(model.distribute_strategy, variables), strict=True):
            variable.assign(value)
