"""The head for several labels, of which a row may have any number."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from gpflow import likelihoods
from tensorflow_probability import distributions as tfd

from mvdgp_tf.data.targets import as_names, check_labels
from mvdgp_tf.heads.base import Head, Latent
from mvdgp_tf.heads.expectations import at_nodes, average, binary_entropy, sum_known


class Labels(likelihoods.Bernoulli):
    """A yes or a no for each output, under the logistic link."""

    def __init__(self) -> None:
        super().__init__(invlink=tf.sigmoid)


class LabelsHead(Head, name="multilabel", likelihood=Labels):
    """y is [N, L] of 0, 1 or NaN for unknown. Each label has its own probability, and its own uncertainty in nats."""

    outcome = "labels"

    def check_targets(self, y: np.ndarray) -> np.ndarray:
        return check_labels(y, self.width)

    def expected_log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        nodes = at_nodes(f.mean, f.variance)
        return sum_known(lambda y: average(_log_density(nodes, y[..., None])), y, f.mean.dtype)

    def log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        def by_label(y: tf.Tensor) -> tf.Tensor:
            return tf.math.log(average(tf.sigmoid(at_nodes((2.0 * y - 1.0) * f.mean, f.variance))) + 1e-30)

        return sum_known(by_label, y, f.mean.dtype)

    def point_log_density(self, f: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return sum_known(lambda y: _log_density(f, y), y, f.dtype)

    def _mean_over_f(self, values: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.reduce_mean(average(values), 0), tf.float64)

    def predict(self, f: Latent) -> tf.Tensor:
        return tf.minimum(self._mean_over_f(tf.sigmoid(at_nodes(f.mean, f.variance))), 1.0)

    def outputs(self, f: Latent) -> dict[str, tf.Tensor]:
        total = binary_entropy(probabilities := self.predict(f))
        aleatoric = tf.minimum(self._mean_over_f(binary_entropy(tf.sigmoid(at_nodes(f.mean, f.variance)))), total)
        label = tf.cast(probabilities > 0.5, tf.int64)
        return {"probabilities": probabilities, "label": label, "aleatoric": aleatoric, "epistemic": total - aleatoric}

    def distribution(self, f: Latent) -> tfd.Distribution:
        by_sample = tf.transpose(average(tf.sigmoid(at_nodes(f.mean, f.variance))), [1, 0, 2])
        even = tfd.Categorical(logits=tf.zeros_like(by_sample[..., 0]))
        return tfd.MixtureSameFamily(even, tfd.Independent(tfd.Bernoulli(probs=by_sample, dtype=f.mean.dtype), 1))

    def description(self, classes: Sequence[object] | None) -> dict[str, Any]:
        return super().description(classes) | {"classes": as_names(range(self.width) if classes is None else classes)}


def _log_density(f: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return -tf.nn.softplus(f * (1.0 - 2.0 * y))
