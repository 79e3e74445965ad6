"""The head for several labels, of which a row may have any number. L counts labels."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from gpflow import likelihoods
from scipy.special import logit
from tensorflow_probability import distributions as tfd

from mvdgp_tf.data.targets import check_labels
from mvdgp_tf.outcomes.base import Outcome
from mvdgp_tf.outcomes.expectations import (
    LEAST_DENSITY,
    at_nodes,
    average,
    binary_entropy,
    log_expectation,
    logistic_log_density,
    sum_known,
)
from mvdgp_tf.outcomes.head import Head, Latent, WorkingTargets
from mvdgp_tf.outcomes.labels.outcome import Labels
from mvdgp_tf.outcomes.links import logarithmic_mean, match_frequencies


class MultiLabel(likelihoods.Bernoulli):
    """A yes or a no for each output, under the logistic link."""

    def __init__(self) -> None:
        super().__init__(invlink=tf.sigmoid)


class LabelsHead(Head, name="multilabel", likelihood=MultiLabel, pooled=True):
    """y is [N, L] of 0, 1 or NaN for unknown. Each label has its own probability, and its own uncertainty in nats."""

    outcome_class = Labels
    default_kernel = "rbf"
    scarce_kl_weight = 0.1

    def check_targets(self, y: np.ndarray) -> np.ndarray:
        return check_labels(y, self.width)

    def outcome(self, names: Sequence[object] | None = None) -> Outcome:
        return self.outcome_class(np.arange(self.width) if names is None else np.asarray(names))

    def expected_log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        nodes = at_nodes(f.mean, f.variance)
        return sum_known(lambda y: average(logistic_log_density(nodes, y[..., None])), y, f.mean.dtype)

    def log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        def by_label(y: tf.Tensor) -> tf.Tensor:
            signed = at_nodes((2.0 * y - 1.0) * f.mean, f.variance)
            return tf.math.log(average(tf.sigmoid(signed)) + LEAST_DENSITY)

        return sum_known(by_label, y, f.mean.dtype)

    def point_log_density(self, f: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return sum_known(lambda y: logistic_log_density(f, y), y, f.dtype)

    def predict(self, f: Latent) -> tf.Tensor:
        return tf.minimum(_mean_over_f(_probabilities_at_nodes(f)), 1.0)

    def outputs(self, f: Latent) -> dict[str, tf.Tensor]:
        probabilities = self.predict(f)
        total = binary_entropy(probabilities)
        aleatoric = tf.minimum(_mean_over_f(binary_entropy(_probabilities_at_nodes(f))), total)
        label = tf.cast(probabilities > 0.5, tf.int64)
        return {"probabilities": probabilities, "label": label, "aleatoric": aleatoric, "epistemic": total - aleatoric}

    def distribution(self, f: Latent) -> tfd.Distribution:
        by_sample = tf.transpose(average(_probabilities_at_nodes(f)), [1, 0, 2])  # [N, S, L]
        even = tfd.Categorical(logits=tf.zeros_like(by_sample[..., 0]))
        return tfd.MixtureSameFamily(even, tfd.Independent(tfd.Bernoulli(probs=by_sample, dtype=f.mean.dtype), 1))

    def mean_slopes(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        return 1 / (1 / logarithmic_mean(start, end) + 1 / logarithmic_mean(1 - start, 1 - end))

    def working_targets(self, y: np.ndarray, weights: np.ndarray) -> WorkingTargets:
        """Each label's Pearson residual."""
        share = _frequencies(y, weights)
        return WorkingTargets(lambda y: (y - share) / np.sqrt(share * (1 - share)), logit(share))

    def stacking_log_density(
        self, mean: tf.Tensor, std: tf.Tensor | None, noise: tf.Tensor, y: np.ndarray, smoothing: float
    ) -> tf.Tensor:
        log_yes = log_expectation(lambda f: logistic_log_density(f, 1.0), mean, std)  # [N, L]
        log_no = log_expectation(lambda f: logistic_log_density(f, 0.0), mean, std)
        targets = (1 - smoothing) * y + smoothing / 2
        return sum_known(lambda y: y * log_yes + (1 - y) * log_no, targets, tf.float64)

    def output_for_no_view(self, f: Latent, y: np.ndarray, weights: np.ndarray, step: float) -> np.ndarray:
        return match_frequencies(self.predict, logit, f, _frequencies(y, weights), step)


def _frequencies(y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[L]: each label's share of the rows in which it is known, under Jeffreys's prior."""
    return (weights @ np.nan_to_num(y) + 0.5) / (weights @ ~np.isnan(y) + 1)


def _probabilities_at_nodes(f: Latent) -> tf.Tensor:
    return tf.sigmoid(at_nodes(f.mean, f.variance))  # [S, N, L, G]


def _mean_over_f(values: tf.Tensor) -> tf.Tensor:
    """From [S, N, L, G] to [N, L], in float64."""
    return tf.cast(tf.reduce_mean(average(values), 0), tf.float64)
