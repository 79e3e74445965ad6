"""Choosing a `tf.distribute` strategy, and keeping its workers in step."""

from functools import cache
from itertools import count
from weakref import WeakSet

import numpy as np
import tensorflow as tf

from mvdgp_tf import private
from mvdgp_tf.data.sources import Share
from mvdgp_tf.keras import keras

_KEYS_PER_STRATEGY = 1000
_first_keys = count(1_000_000, _KEYS_PER_STRATEGY)  # far from any that other code has used
_kept_apart: WeakSet[tf.distribute.Strategy] = WeakSet()


def as_strategy(choice: tf.distribute.Strategy | str | None) -> tf.distribute.Strategy:
    """Resolve a user's `strategy` option.

    :param choice: a strategy; None for the one in whose scope we are, if any; or "auto", which outside a scope mirrors
        over all GPUs if there are several.
    :return: the strategy, which may be TensorFlow's default one.
    """
    if isinstance(choice, tf.distribute.Strategy):
        return choice
    if choice not in (None, "auto"):
        raise ValueError(f"strategy must be None, 'auto' or a tf.distribute.Strategy, not {choice!r}.")
    if choice == "auto" and not tf.distribute.has_strategy():
        gpus = tf.config.list_logical_devices("GPU")
        if len(gpus) > 1:
            return _mirrored(*gpus)
    return tf.distribute.get_strategy()


@cache
def _mirrored(*devices: object) -> tf.distribute.Strategy:
    """One for the process, since each sets up its own channels between the devices."""
    return tf.distribute.MirroredStrategy()


def keep_apart(strategy: tf.distribute.Strategy) -> None:
    """Make a `MirroredStrategy` safe to use beside others in one process. Call it before its first collective.

    :param strategy: a model's strategy. Any other kind is left alone.
    """
    if isinstance(strategy, tf.distribute.MirroredStrategy) and strategy not in _kept_apart:
        _kept_apart.add(strategy)
        private.renumber_collectives(strategy, next(_first_keys))


def is_distributed(strategy: tf.distribute.Strategy) -> bool:
    """Tell a real strategy from TensorFlow's default one, whose class is not public.

    :param strategy: a model's strategy.
    :return: whether it is anything but the default.
    """
    return strategy is not tf.distribute.get_strategy() or tf.distribute.has_strategy()


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Decide which process writes logs and models.

    :param strategy: a model's strategy.
    :return: whether this process is alone, the chief, or the first worker of a cluster that names no chief.
    """
    resolver = strategy.cluster_resolver
    if resolver is None or resolver.task_type in (None, "", "chief"):
        return True
    return resolver.task_id == 0 and "chief" not in resolver.cluster_spec().as_dict()


def own_share(strategy: tf.distribute.Strategy) -> Share | None:
    """Find the part of each global batch that this worker needs.

    :param strategy: a model's strategy.
    :return: this worker's replicas, or None if there are no other workers.
    """
    if not is_distributed(strategy) or len(strategy.extended.worker_devices) >= strategy.num_replicas_in_sync:
        return None
    ids = strategy.experimental_distribute_values_from_function(lambda context: context.replica_id_in_sync_group)
    own = [int(replica) for replica in strategy.experimental_local_results(ids)]
    return Share(min(own), max(own) + 1, strategy.num_replicas_in_sync)


def from_chief(strategy: tf.distribute.Strategy, values: list[np.ndarray]) -> list[np.ndarray]:
    """Broadcast the chief's values. All workers must call it.

    :param strategy: a model's strategy.
    :param values: this worker's, of the same shapes and dtypes on every worker.
    :return: the chief's values.
    """
    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return values

    def zero_unless_first(values: list[tf.Tensor]) -> list[tf.Tensor]:
        is_first = tf.equal(tf.distribute.get_replica_context().replica_id_in_sync_group, 0)
        return [tf.where(is_first, value, tf.zeros_like(value)) for value in values]

    @tf.function(autograph=False)
    def broadcast(values: list[tf.Tensor]) -> list[tf.Tensor]:
        per_replica = strategy.run(zero_unless_first, (values,))
        return [strategy.reduce("SUM", part, axis=None) for part in per_replica]

    tensors = [tf.convert_to_tensor(value) for value in values]
    graph = broadcast.get_concrete_function(tensors)
    return [value.numpy() for value in graph(tensors)]


def synchronise(model: keras.Model) -> None:
    """Give every worker the chief's weights, since an assignment changes only the worker that makes it.

    :param model: the model, on every worker.
    """
    strategy = model.distribute_strategy
    if isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        variables = model.variables
        for variable, value in zip(variables, from_chief(strategy, variables), strict=True):
            variable.assign(value)
