"""The defaults that depend on the kind of device."""

from typing import NamedTuple

import tensorflow as tf

from mvdgp_tf.engine.strategies import is_distributed


class Device(NamedTuple):
    xla: bool
    """Whether a step is compiled. On a CPU, XLA's Cholesky factorisation is slow."""
    steps_per_execution: int
    """The most steps of a stage that run in one call, without the host."""
    batch_factor: int
    """By how much batches exceed a CPU's, which are sized for its cache."""


CPU = Device(xla=False, steps_per_execution=1, batch_factor=1)
GPU = Device(xla=True, steps_per_execution=32, batch_factor=4)


def device_of(strategy: tf.distribute.Strategy) -> Device:
    """Where a model that is built under this strategy computes."""
    if is_distributed(strategy):
        names = strategy.extended.worker_devices
    else:  # which a `tf.device` block may have chosen
        with tf.init_scope():
            names = [tf.identity(tf.zeros([2])).device]
    return GPU if all(tf.DeviceSpec.from_string(name).device_type == "GPU" for name in names) else CPU
