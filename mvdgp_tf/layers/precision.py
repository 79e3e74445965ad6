"""GPflow's dtype and jitter, set for one thread at a time; and float32 products that keep all their digits.

GPflow reads its dtype and jitter from one process-wide config, so its own `as_context` reaches every other thread, and
two that overlap restore each other's values. All its readers go through one function. While a `precision` block is open
in any thread, that function is replaced by one that looks at a context variable first.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

import gpflow
import tensorflow as tf
from gpflow.config import Config

from mvdgp_tf import private

FLOAT32_JITTER = 1e-4
"""GPflow's 1e-6 is within float32's rounding error for Kuu, and lets variances come out negative."""

_local: ContextVar[Config | None] = ContextVar("gpflow_config", default=None)
_lock = threading.Lock()
_gpflow_readers: list[Callable[[], Config]] = []
"""GPflow's own function, once for each `precision` block that is open."""
_tensor_float_settings: list[bool] = []
"""The user's setting of TensorFloat-32, once for each `exact_products` block that is open."""


def default_jitter(dtype: tf.DType | str) -> float:
    """Choose what to add to the diagonal of Kuu.

    :param dtype: what the layer computes in.
    :return: GPflow's jitter, but at least `FLOAT32_JITTER` in float32.
    """
    least = FLOAT32_JITTER if tf.as_dtype(dtype) == tf.float32 else 0.0
    return max(gpflow.default_jitter(), least)


@contextmanager
def precision(dtype: tf.DType | str, jitter: float | None = None) -> Iterator[None]:
    """Within the block, this thread builds and calls GPflow objects in `dtype`, with `exact_products`.

    Other threads go on with GPflow's own config, which is untouched.

    :param dtype: GPflow's default float.
    :param jitter: GPflow's default jitter; by default what suits the dtype.
    :return: the context manager.
    """
    if jitter is None:
        jitter = default_jitter(dtype)
    config = replace(_config_of_this_thread(), float=tf.as_dtype(dtype).as_numpy_dtype, jitter=jitter)
    token = _local.set(config)
    try:
        with _config_per_thread(), exact_products():
            yield
    finally:
        _local.reset(token)


def _config_of_this_thread() -> Config:
    # The package's `config` is a second name for GPflow's own function, and is never replaced.
    return _local.get() or gpflow.config.config()


@contextmanager
def _config_per_thread() -> Iterator[None]:
    """GPflow gets its own function back when the last such block in any thread ends."""
    with _lock:
        if _gpflow_readers:
            _gpflow_readers.append(_gpflow_readers[0])
        else:
            _gpflow_readers.append(private.swap_gpflow_config(_config_of_this_thread))
    try:
        yield
    finally:
        with _lock:
            own_reader = _gpflow_readers.pop()
            if not _gpflow_readers:
                private.swap_gpflow_config(own_reader)


@contextmanager
def exact_products() -> Iterator[None]:
    """Switch TensorFloat-32 off, and back to the user's setting when the last such block in any thread ends.

    Recent GPUs round the factors of a float32 product to 10 bits by default. Distances and variances are small
    differences of such products. TensorFlow reads its one switch when an operation runs or is compiled.

    :return: the context manager.
    """
    with _lock:
        if _tensor_float_settings:
            _tensor_float_settings.append(_tensor_float_settings[0])
        else:
            _tensor_float_settings.append(tf.config.experimental.tensor_float_32_execution_enabled())
        tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        with _lock:
            setting = _tensor_float_settings.pop()
            is_last = not _tensor_float_settings
            tf.config.experimental.enable_tensor_float_32_execution(setting and is_last)
