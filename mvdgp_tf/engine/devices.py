"""The defaults that depend on the kind of device."""

from typing import NamedTuple

import tensorflow as tf

from mvdgp_tf.engine.strategies import is_distributed


class Device(NamedTuple):
    """How a kind of device is best kept busy."""

    xla: bool
    """Whether a step is compiled. On a CPU, XLA's Cholesky factorisation is slow."""
    steps_per_execution: int
    """The most steps of a stage that run in one call, without the host."""
    batch_factor: int
    """By how much batches exceed a CPU's, which are sized for its cache."""


CPU = Device(xla=False, steps_per_execution=1, batch_factor=1)
GPU = Device(xla=True, steps_per_execution=32, batch_factor=4)


def device_of(strategy: tf.distribute.Strategy) -> Device:
    """Find where a model computes.

    :param strategy: the one under which the model is built.
    :return: `GPU` if all its replicas are on GPUs, or else `CPU`.
    """
    if is_distributed(strategy):
        names = strategy.extended.worker_devices
    else:
        # A `tf.device` block may have chosen, which shows only in where an operation lands.
        with tf.init_scope():
            names = [tf.identity(tf.zeros([2])).device]
    kinds = [tf.DeviceSpec.from_string(name).device_type for name in names]
    return GPU if all(kind == "GPU" for kind in kinds) else CPU
