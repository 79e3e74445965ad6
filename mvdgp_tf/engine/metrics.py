"""The metrics that a Keras user passes to `compile`. They score the predicted probabilities or means."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import tensorflow as tf

from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.heads import ClassHead, Head
from mvdgp_tf.keras import metric_function, metrics, refuse_keras3

MetricChoice: TypeAlias = "str | metrics.Metric | Callable[..., tf.Tensor]"
MetricChoices: TypeAlias = "MetricChoice | Sequence[MetricChoice] | None"


class Metrics:
    """A model's metrics: those that ignore the sample weights, and those that use them."""

    def __init__(self, head: Head | None = None, plain: MetricChoices = None, weighted: MetricChoices = None) -> None:
        self.head = head
        self.plain, self.weighted = self._built(plain, ""), self._built(weighted, "weighted_" if plain else "")
        self.all = [*self.plain, *self.weighted]

    def update(self, shard: Shard, prediction: tf.Tensor) -> None:
        for group, weights in ((self.plain, None), (self.weighted, shard.weights)):
            for metric in group:
                pair = (tf.cast(part, metric.dtype) for part in self._in_its_form(metric, shard.y, prediction))
                metric.update_state(*pair, sample_weight=weights)

    def results(self) -> dict[str, tf.Tensor]:
        return {metric.name: metric.result() for metric in self.all}

    def _built(self, choices: MetricChoices, prefix: str) -> list[metrics.Metric]:
        choices = [] if choices is None else choices if isinstance(choices, list | tuple) else [choices]
        return [self._as_metric(choice, prefix) for choice in choices]

    def _as_metric(self, choice: MetricChoice, prefix: str) -> metrics.Metric:
        refuse_keras3(choice, "metrics")
        if choice in ("accuracy", "acc"):
            if not isinstance(self.head, ClassHead):
                raise ValueError("Accuracy needs a classification likelihood.")
            return metrics.SparseCategoricalAccuracy(name=f"{prefix}{choice}")
        metric = metrics.get(choice)
        if isinstance(metric, metrics.Metric):
            return metric
        name = choice if isinstance(choice, str) else getattr(metric, "__name__", "metric")
        return metrics.MeanMetricWrapper(metric, name=prefix + name, dtype="float64")

    def _in_its_form(self, metric: metrics.Metric, y: tf.Tensor, prediction: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Keras's metrics disagree on the form of labels and probabilities, so each gets the one it is written for."""
        origin = metric_function(metric) or type(metric)
        name = getattr(origin, "__name__", "").lower()
        if not isinstance(self.head, ClassHead) or not origin.__module__.startswith("tf_keras") or "sparse" in name:
            return y, prediction
        if name in ("accuracy", "meaniou", "iou"):
            return y, tf.argmax(prediction, 1)[:, None]
        if self.head.num_classes > 2 or "categorical" in name or name in ("f1score", "fbetascore"):
            return self.head.one_hot(y, y.dtype), prediction
        return y, prediction[:, 1:]
