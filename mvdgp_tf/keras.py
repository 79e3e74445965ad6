"""The one place that imports Keras.

GPflux is built on Keras 2 (`tf_keras`), while `import keras` and `tf.keras` give Keras 3. Take callbacks, optimisers
and metrics from here. The functions below hold what this package needs from Keras's private attributes.
"""

from collections.abc import Callable

import tf_keras as keras
from tf_keras import callbacks, metrics, optimizers

__all__ = ["callbacks", "keras", "metrics", "optimizers"]


def refuse_keras3(candidate: object, module: str) -> None:
    """Raise for a Keras 3 object, naming its replacement in `module`: "callbacks", "metrics" or "optimizers"."""
    if any(base.__module__.startswith("keras.") for base in type(candidate).__mro__):
        name = type(candidate).__name__
        raise TypeError(
            f"{name} is a Keras 3 object, but GPflux models run on Keras 2 (tf_keras). "
            f"Use `from mvdgp_tf.keras import {module}` and take or subclass {name}'s counterpart from there."
        )


def rate_schedule(optimizer: optimizers.Optimizer) -> optimizers.schedules.LearningRateSchedule | None:
    """The optimiser's schedule, if it has one. Keras offers only the schedule's latest value in public."""
    rate = getattr(optimizer, "_learning_rate", optimizer.learning_rate)
    refuse_keras3(rate, "optimizers")
    return rate if isinstance(rate, optimizers.schedules.LearningRateSchedule) else None


def place_in_optimizer(optimizer: optimizers.Optimizer, variable: object) -> int:
    """A variable's place among those that the optimiser was built for."""
    return optimizer._index_dict[optimizer._var_key(variable)]


def metric_function(metric: metrics.Metric) -> Callable[..., object] | None:
    """The function that a metric averages, if it is only a wrapper of one."""
    return metric._fn if type(metric) is metrics.MeanMetricWrapper else None


def replace_part(layer: keras.layers.Layer, name: str, part: object) -> None:
    """Set a layer's parameter or module. A plain assignment would leave the old one among its Keras weights."""
    old = getattr(layer, name)
    swaps = {id(old): part}
    if hasattr(old, "unconstrained_variable"):
        swaps[id(old.unconstrained_variable)] = part.unconstrained_variable  # type: ignore[attr-defined]
    for attribute in ("_self_tracked_trackables", "_trainable_weights"):
        object.__setattr__(layer, attribute, [swaps.get(id(item), item) for item in getattr(layer, attribute)])
    setattr(layer, name, part)
