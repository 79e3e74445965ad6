"""What `compile` was given, as JSON. Keras's own deserialisation would import whatever a file names."""

import inspect
import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from mvdgp_tf import private
from mvdgp_tf.keras import keras
from mvdgp_tf.persistence.codec import JSONReader, JSONWriter

_SPACES: dict[str, ModuleType] = {
    "optimizers": keras.optimizers,
    "legacy": keras.optimizers.legacy,
    "schedules": keras.optimizers.schedules,
    "metrics": keras.metrics,
}
"""The only modules whose classes a file may name."""


def describe_optimizer(optimizer: keras.optimizers.Optimizer) -> dict[str, Any]:
    """Describe an optimiser's class and settings, without its state.

    :param optimizer: one of Keras's own, with a fixed rate or one of Keras's own schedules.
    :return: what `build_optimizer` takes, ready for JSON.
    :raises TypeError: for a class of the user's own.
    """
    schedule = private.rate_schedule(optimizer)
    for part in (optimizer, schedule):
        if part is not None and _space(part) is None:
            raise TypeError(
                f"The optimiser uses {type(part).__name__}, which can't be saved, since a file holds no code. "
                "Save with include_optimizer=False."
            )
    return {**_describe(optimizer), "schedule": None if schedule is None else _describe(schedule)}


def build_optimizer(described: dict[str, Any]) -> keras.optimizers.Optimizer:
    """Make an optimiser from its description.

    :param described: from `describe_optimizer`.
    :return: a new optimiser, without state.
    """
    if described["schedule"]:
        return _build(described, learning_rate=_build(described["schedule"]))
    return _build(described)


def describe_metrics(metrics: Sequence[keras.metrics.Metric]) -> list[dict[str, Any]]:
    """Describe metrics. They are not part of a model, so one that can't be stored is left out, with a warning.

    :param metrics: those of a compiled model.
    :return: what `build_metrics` takes, ready for JSON.
    """
    described = []
    for metric in metrics:
        function = private.metric_function(metric)
        function_name = getattr(function, "__name__", "")
        if function is None and _space(metric):
            described.append(_describe(metric))
        elif function_name and getattr(keras.metrics, function_name, None) is function:
            described.append({"function": function_name, "name": metric.name})
        else:
            warnings.warn(f"The metric {metric.name!r} is not saved. Compile the loaded model with it.", stacklevel=2)
    return described


def build_metrics(described: Sequence[dict[str, Any]]) -> list[keras.metrics.Metric]:
    """Make metrics from their descriptions.

    :param described: from `describe_metrics`.
    :return: new metrics, in the same order.
    """
    metrics = []
    for item in described:
        if "function" in item:
            function = getattr(keras.metrics, item["function"])
            metrics.append(keras.metrics.MeanMetricWrapper(function, name=item["name"], dtype="float64"))
        else:
            metrics.append(_build(item))
    return metrics


def _space(item: object) -> str | None:
    """The key in `_SPACES` of the module that has exactly this object's class."""
    kind = type(item)
    for name, space in _SPACES.items():
        if getattr(space, kind.__name__, None) is kind:
            return name
    return None


def _describe(item: Any) -> dict[str, Any]:
    config = {key: part for key, part in item.get_config().items() if key != "is_legacy_optimizer"}
    return {"space": _space(item), "class": type(item).__name__, "config": JSONWriter().encode(config, "compile")}


def _build(described: dict[str, Any], **overrides: Any) -> Any:
    kind = getattr(_SPACES[described["space"]], described["class"], None)
    if not inspect.isclass(kind):
        raise ValueError(f"The file names {described['class']!r}, which is not one of Keras's classes.")
    config = JSONReader().decode(described["config"]) | overrides
    return kind(**config)
