"""Optimisers and metrics, from what a Keras user passes to `compile`."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from mvdgp_tf.keras import is_keras3, keras, refuse_keras3
from mvdgp_tf.layers.heads import ClassHead, Head


def as_optimizer(choice: Any) -> Any:
    refuse_keras3(choice, "optimizers")
    optimizer = keras.optimizers.get(choice)
    if is_keras3(getattr(optimizer, "_learning_rate", None)):
        refuse_keras3(optimizer._learning_rate, "optimizers")
    return optimizer


def as_metrics(choices: Any, head: Head, prefix: str = "") -> list[Any]:
    choices = [] if choices is None else choices if isinstance(choices, list | tuple) else [choices]
    return [_as_metric(choice, head, prefix) for choice in choices]


def _as_metric(choice: Any, head: Head, prefix: str) -> Any:
    refuse_keras3(choice, "metrics")
    if choice in ("accuracy", "acc"):
        if not isinstance(head, ClassHead):
            raise ValueError(f"Accuracy needs a classification likelihood, not {type(head.likelihood).__name__}.")
        return keras.metrics.SparseCategoricalAccuracy(name=prefix + choice)
    metric = keras.metrics.get(choice)
    if isinstance(metric, keras.metrics.Metric):
        return metric
    name = choice if isinstance(choice, str) else getattr(metric, "__name__", "metric")
    return keras.metrics.MeanMetricWrapper(metric, name=prefix + name, dtype="float64")


def update_metrics(metrics: Sequence[Any], head: Head, y: tf.Tensor, prediction: tf.Tensor, weights: Any) -> None:
    """Keras's metrics disagree on the form of labels and probabilities, so each gets the one that it is written for."""
    for metric in metrics:
        function = getattr(metric, "_fn", None)
        origin = function if type(metric) is keras.metrics.MeanMetricWrapper else type(metric)
        name = getattr(origin, "__name__", "").lower()
        truth, guess = y, prediction
        if isinstance(head, ClassHead) and origin.__module__.startswith("tf_keras") and "sparse" not in name:
            if name in ("accuracy", "meaniou", "iou"):
                guess = tf.argmax(prediction, 1)[:, None]
            elif head.num_classes > 2 or "categorical" in name or name in ("f1score", "fbetascore"):
                truth = head.one_hot(y, y.dtype)
            else:
                guess = prediction[:, 1:]
        metric.update_state(tf.cast(truth, metric.dtype), tf.cast(guess, metric.dtype), sample_weight=weights)
