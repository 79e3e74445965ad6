"""GPflow's dtype and jitter, set for one thread at a time; and float32 products that keep all their digits.

GPflow reads both from one process-wide config, so its own `as_context` reaches every other thread, and two that
overlap restore each other's values. All its readers go through one function, which is pointed at a context variable.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from importlib import import_module

import gpflow
import tensorflow as tf
from gpflow.config import Config

FLOAT32_JITTER = 1e-4

_local: ContextVar[Config | None] = ContextVar("gpflow_config", default=None)
_lock = threading.Lock()
_settings: list[bool] = []
"""The user's setting of TensorFloat-32, once for each `exact_products` block that is open."""


def _current() -> Config:
    return _local.get() or gpflow.config.config()


def default_jitter(dtype: tf.DType | str) -> float:
    """GPflow's jitter, but at least `FLOAT32_JITTER` in float32."""
    return max(gpflow.default_jitter(), FLOAT32_JITTER if tf.as_dtype(dtype) == tf.float32 else 0.0)


@contextmanager
def precision(dtype: tf.DType | str, jitter: float | None = None) -> Iterator[None]:
    """Within the block, this thread builds and calls GPflow objects in `dtype`. GPflow's own config is untouched."""
    vars(import_module("gpflow.config.__config__"))["config"] = _current
    jitter = default_jitter(dtype) if jitter is None else jitter
    token = _local.set(replace(_current(), float=tf.as_dtype(dtype).as_numpy_dtype, jitter=jitter))
    try:
        with exact_products():
            yield
    finally:
        _local.reset(token)


@contextmanager
def exact_products() -> Iterator[None]:
    """Switch TensorFloat-32 off, and back to the user's setting when the last such block in any thread ends.

    Recent GPUs round the factors of a float32 product to 10 bits by default. Distances and variances are small
    differences of such products. TensorFlow reads its one switch when an operation runs or is compiled.
    """
    with _lock:
        _settings.append(_settings[0] if _settings else tf.config.experimental.tensor_float_32_execution_enabled())
        tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        with _lock:
            setting = _settings.pop()
            tf.config.experimental.enable_tensor_float_32_execution(setting and not _settings)
