"""GPflow's dtype and jitter, set for one thread at a time.

GPflow reads both from one process-wide config, so its own `as_context` reaches every other thread, and two that
overlap restore each other's values. All its readers go through one function, which is pointed at a context variable.
"""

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
        yield
    finally:
        _local.reset(token)
