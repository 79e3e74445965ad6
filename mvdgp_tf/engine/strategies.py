"""Choosing a `tf.distribute` strategy, and keeping its workers in step."""

from functools import cache

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.sources import Share
from mvdgp_tf.keras import keras


def as_strategy(choice: tf.distribute.Strategy | str | None) -> tf.distribute.Strategy:
    """None is the strategy in whose scope we are, if any. "auto" mirrors over all GPUs if there are several."""
    if isinstance(choice, tf.distribute.Strategy):
        return choice
    if choice not in (None, "auto"):
        raise ValueError(f"strategy must be None, 'auto' or a tf.distribute.Strategy, not {choice!r}.")
    if choice == "auto" and not tf.distribute.has_strategy() and len(gpus := tf.config.list_logical_devices("GPU")) > 1:
        return _mirrored(*gpus)
    return tf.distribute.get_strategy()


@cache
def _mirrored(*devices: object) -> tf.distribute.Strategy:
    """One for the process. A second would number its collectives as the first did, and abort if their shapes differ."""
    return tf.distribute.MirroredStrategy()


def is_distributed(strategy: tf.distribute.Strategy) -> bool:
    """Whether this is anything but TensorFlow's default strategy."""
    return strategy is not tf.distribute.get_strategy() or tf.distribute.has_strategy()


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Whether this process writes logs and models."""
    resolver = strategy.cluster_resolver
    if resolver is None or resolver.task_type in (None, "", "chief"):
        return True
    return resolver.task_id == 0 and "chief" not in resolver.cluster_spec().as_dict()


def own_share(strategy: tf.distribute.Strategy) -> Share | None:
    """This worker's replicas, if there are other workers."""
    if not is_distributed(strategy) or len(strategy.extended.worker_devices) >= strategy.num_replicas_in_sync:
        return None
    ids = strategy.experimental_distribute_values_from_function(lambda context: context.replica_id_in_sync_group)
    own = [int(replica) for replica in strategy.experimental_local_results(ids)]
    return Share(min(own), max(own) + 1, strategy.num_replicas_in_sync)


def from_chief(strategy: tf.distribute.Strategy, values: list[np.ndarray]) -> list[np.ndarray]:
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


def synchronise(model: keras.Model) -> None:
    """Give every worker the chief's weights. An assignment changes only the worker that makes it."""
    if isinstance(model.distribute_strategy, tf.distribute.MultiWorkerMirroredStrategy):
        variables = model.variables
        for variable, value in zip(variables, from_chief(model.distribute_strategy, variables), strict=True):
            variable.assign(value)
