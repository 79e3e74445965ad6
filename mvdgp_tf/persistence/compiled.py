"""What `compile` was given, as JSON. Keras's own deserialisation would import whatever a file names."""

import inspect
import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from mvdgp_tf.keras import keras, metric_function, rate_schedule
from mvdgp_tf.persistence.codec import Decoder, Encoder

_SPACES: dict[str, ModuleType] = {
    "optimizers": keras.optimizers,
    "legacy": keras.optimizers.legacy,
    "schedules": keras.optimizers.schedules,
    "metrics": keras.metrics,
}


def describe_optimizer(optimizer: keras.optimizers.Optimizer) -> dict[str, Any]:
    schedule = rate_schedule(optimizer)
    for part in filter(None, (optimizer, schedule)):
        if _space(part) is None:
            raise TypeError(
                f"The optimiser uses {type(part).__name__}, which can't be saved, since a file holds no code. "
                "Save with include_optimizer=False."
            )
    return {**_describe(optimizer), "schedule": schedule and _describe(schedule)}


def build_optimizer(described: dict[str, Any]) -> keras.optimizers.Optimizer:
    schedule = described["schedule"]
    return _build(described, **({"learning_rate": _build(schedule)} if schedule else {}))


def describe_metrics(metrics: Sequence[keras.metrics.Metric]) -> list[dict[str, Any]]:
    """Metrics are not part of a model, so one that can't be stored is left out, with a warning."""
    described = []
    for metric in metrics:
        function = getattr(wrapped := metric_function(metric), "__name__", "")
        if wrapped is None and _space(metric):
            described.append(_describe(metric))
        elif function and getattr(keras.metrics, function, None) is wrapped:
            described.append({"function": function, "name": metric.name})
        else:
            warnings.warn(f"The metric {metric.name!r} is not saved. Compile the loaded model with it.", stacklevel=2)
    return described


def build_metrics(described: Sequence[dict[str, Any]]) -> list[keras.metrics.Metric]:
    return [
        keras.metrics.MeanMetricWrapper(getattr(keras.metrics, item["function"]), name=item["name"], dtype="float64")
        if "function" in item
        else _build(item)
        for item in described
    ]


def _space(item: object) -> str | None:
    return next((name for name, space in _SPACES.items() if getattr(space, type(item).__name__, 0) is type(item)), None)


def _describe(item: Any) -> dict[str, Any]:
    config = {key: part for key, part in item.get_config().items() if key != "is_legacy_optimizer"}
    return {"space": _space(item), "class": type(item).__name__, "config": Encoder().encode(config, "compile")}


def _build(described: dict[str, Any], **overrides: Any) -> Any:
    kind = getattr(_SPACES[described["space"]], described["class"], None)
    if not inspect.isclass(kind):
        raise ValueError(f"The file names {described['class']!r}, which is not one of Keras's classes.")
    return kind(**Decoder().decode(described["config"]) | overrides)
