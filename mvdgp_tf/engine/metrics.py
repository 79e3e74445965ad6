"""The metrics that a Keras user passes to `compile`. They score the predicted probabilities or means."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import tensorflow as tf

from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.keras import metrics, refuse_keras3
from mvdgp_tf.outcomes.head import Head
from mvdgp_tf.private import metric_function

MetricChoice: TypeAlias = "str | metrics.Metric | Callable[..., tf.Tensor]"
MetricChoices: TypeAlias = "MetricChoice | Sequence[MetricChoice] | None"


class Metrics:
    """A model's metrics. Targets that are NaN are skipped.

    :param head: of the model, if it has one.
    :param plain: the metrics that ignore the sample weights.
    :param weighted: those that use them.
    """

    def __init__(self, head: Head | None = None, plain: MetricChoices = None, weighted: MetricChoices = None) -> None:
        self.head = head
        self.plain = self._built(plain, "")
        self.weighted = self._built(weighted, "weighted_" if plain else "")
        self.all = [*self.plain, *self.weighted]

    def update(self, shard: Shard, prediction: tf.Tensor) -> None:
        """Count a batch in.

        :param shard: its rows.
        :param prediction: for them, as the head's `predict` gives it.
        """
        for metric in self.plain:
            self._update(metric, shard.y, prediction, None)
        for metric in self.weighted:
            self._update(metric, shard.y, prediction, shard.weights)

    def results(self) -> dict[str, tf.Tensor]:
        """Read the metrics.

        :return: their values by name.
        """
        return {metric.name: metric.result() for metric in self.all}

    def _built(self, choices: MetricChoices, prefix: str) -> list[metrics.Metric]:
        if choices is None:
            return []
        listed = choices if isinstance(choices, list | tuple) else [choices]
        return [self._as_metric(choice, prefix) for choice in listed]

    def _as_metric(self, choice: MetricChoice, prefix: str) -> metrics.Metric:
        refuse_keras3(choice, "metrics")
        if choice in ("accuracy", "acc") and self.head is not None:
            return self.head.accuracy_metric(f"{prefix}{choice}")
        metric = metrics.get(choice)
        if isinstance(metric, metrics.Metric):
            return metric
        name = choice if isinstance(choice, str) else getattr(metric, "__name__", "metric")
        return metrics.MeanMetricWrapper(metric, name=prefix + name, dtype="float64")

    def _update(self, metric: metrics.Metric, y: tf.Tensor, prediction: tf.Tensor, weights: tf.Tensor | None) -> None:
        origin = metric_function(metric) or type(metric)
        if self.head is not None and origin.__module__.startswith("tf_keras"):
            # Keras's metrics disagree on the form of labels and probabilities, so each gets the one it is written for.
            y, prediction = self.head.metric_inputs(origin.__name__.lower(), y, prediction)
        y = tf.cast(y, metric.dtype)
        prediction = tf.cast(prediction, metric.dtype)
        if self.head is not None and self.head.target_width > 1 and prediction.shape.rank == 2:
            _update_with_known(metric, y, prediction, weights)
        else:
            metric.update_state(y, prediction, sample_weight=weights)


def _update_with_known(metric: metrics.Metric, y: tf.Tensor, prediction: tf.Tensor, weights: tf.Tensor | None) -> None:
    """For several targets [N, T], of which some may be NaN."""
    is_known = ~tf.math.is_nan(y)
    known = tf.cast(is_known, y.dtype)
    weights = tf.ones_like(y[:, 0]) if weights is None else tf.cast(weights, y.dtype)
    y = tf.where(is_known, y, tf.zeros_like(y))

    if _scores_whole_rows(metric):
        metric.update_state(y, prediction, sample_weight=weights * tf.reduce_min(known, 1))
    else:  # each cell is scored like a row of its own
        cell_weights = tf.reshape(weights[:, None] * known, [-1])
        metric.update_state(tf.reshape(y, [-1, 1]), tf.reshape(prediction, [-1, 1]), sample_weight=cell_weights)


def _scores_whole_rows(metric: metrics.Metric) -> bool:
    """Whether the metric needs a row's targets together, or by column. It then skips the rows that have a gap."""
    origin = metric_function(metric) or type(metric)
    if not origin.__module__.startswith("tf_keras"):
        return True
    by_column = any(getattr(metric, option, None) for option in ("multi_label", "top_k", "num_labels"))
    one_column = any(getattr(metric, option, None) is not None for option in ("class_id", "label_weights"))
    words = ("cosine", "categorical", "kl", "score", "onehot")
    return by_column or one_column or any(word in origin.__name__.lower() for word in words)
