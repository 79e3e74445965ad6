"""The one place that imports Keras.

GPflux is built on Keras 2 (`tf_keras`), while `import keras` and `tf.keras` give Keras 3. Take callbacks, optimisers
and metrics from here.
"""

from typing import Any

import tf_keras as keras
from tf_keras import callbacks, metrics, optimizers

__all__ = ["callbacks", "keras", "metrics", "optimizers"]


def is_keras3(candidate: Any) -> bool:
    return any(base.__module__.startswith("keras.") for base in type(candidate).__mro__)


def refuse_keras3(candidate: Any, module: str) -> None:
    """Raise for a Keras 3 object, naming its replacement in `module`: "callbacks", "metrics" or "optimizers"."""
    if is_keras3(candidate):
        name = type(candidate).__name__
        raise TypeError(
            f"{name} is a Keras 3 object, but GPflux models run on Keras 2 (tf_keras). "
            f"Use `from mvdgp_tf.keras import {module}` and take or subclass {name}'s counterpart from there."
        )
