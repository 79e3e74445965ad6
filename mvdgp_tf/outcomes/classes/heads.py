"""Heads whose y is a class, 0 to C - 1. S counts samples, N rows and G quadrature nodes."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow import likelihoods
from scipy.special import logit

from mvdgp_tf.data.summary import TargetSummary
from mvdgp_tf.data.targets import as_names, is_one_hot
from mvdgp_tf.keras import metrics
from mvdgp_tf.outcomes.base import TINY, Outcome
from mvdgp_tf.outcomes.classes.outcome import Classes
from mvdgp_tf.outcomes.expectations import (
    LEAST_DENSITY,
    at_nodes,
    average,
    binary_entropy,
    entropy,
    logistic_log_density,
)
from mvdgp_tf.outcomes.head import Head, Latent, WorkingTargets
from mvdgp_tf.outcomes.links import logarithmic_mean, match_frequencies

_PRIOR_ROWS = 0.5  # of each class, as under Jeffreys's prior, so that no class is impossible
_STACKING_PAIRS = 8  # of antithetic draws of f, which differ from row to row
_CLASSES_EXPLAINED_APART = 3  # a direction costs a backward pass, so a row's less likely classes share one


class ClassHead(Head):
    """Uncertainty is in nats: the entropy of the prediction, split into the mean entropy given f and the rest."""

    outcome_class = Classes
    default_kernel = "rbf"
    scarce_kl_weight = 0.1
    monitored_metrics = ("accuracy",)
    target_width = 1
    class_weight: tuple[float, ...] | None = None
    """Factors on the predicted probabilities. As weights of rows, they would let a few rare rows pass for a signal."""

    @classmethod
    def default_likelihood(cls, y: TargetSummary) -> likelihoods.Likelihood:
        if not y.std.any():
            raise ValueError("y has only one class, so there is nothing to tell apart.")
        count = len(y.mean) if len(y.mean) > 1 else int(y.high[0]) + 1  # one-hot columns, or codes
        return cls.for_classes(max(count, 2))

    @classmethod
    def for_classes(cls, count: int) -> likelihoods.Likelihood:
        """Make the head's likelihood.

        :param count: C.
        :return: a new likelihood.
        """
        return cls.likelihood_class(count)

    @classmethod
    def latent_width(cls, likelihood: likelihoods.Likelihood, targets: int) -> int:
        return getattr(likelihood, "num_classes", 1)

    @classmethod
    def check_likelihood(cls, likelihood: str | likelihoods.Likelihood, outcome: Outcome) -> None:
        count = len(outcome.names)
        built = cls.for_classes(count) if isinstance(likelihood, str) else likelihood
        if max(cls.latent_width(built, 1), 2) != count:
            raise ValueError(f"y has {count} classes, which the likelihood {likelihood!r} does not fit.")

    @property
    def num_classes(self) -> int:
        """C."""
        return max(self.width, 2)

    @property
    def outputs_compete(self) -> bool:  # type: ignore[override]
        return self.width > 1

    def check_targets(self, y: np.ndarray) -> np.ndarray:
        if y.shape[1] == self.num_classes and is_one_hot(y):
            return y.argmax(1)[:, None].astype(float)
        if y.shape[1] != 1:
            raise ValueError(f"y has {y.shape[1]} columns. Give one column of labels, or {self.num_classes} one-hot.")
        invalid = np.flatnonzero((y != np.round(y)) | (y < 0) | (y >= self.num_classes))
        if len(invalid):
            raise ValueError(
                f"Labels must be whole numbers from 0 to {self.num_classes - 1}, but y is {y[invalid[0], 0]:g} at row "
                f"{invalid[0]}. MvDGPClassifier takes any labels."
            )
        return y

    def outcome(self, names: Sequence[object] | None = None) -> Outcome:
        return self.outcome_class(np.arange(self.num_classes) if names is None else np.asarray(names))

    def weigh_classes(self, weights: Sequence[float]) -> None:
        if len(weights) != self.num_classes:
            super().weigh_classes(weights)
        self.class_weight = tuple(weights)

    @abstractmethod
    def probabilities(self, f: Latent) -> tf.Tensor:
        """Average the classes' probabilities over each sample's Gaussian.

        :param f: the last layer's Gaussian.
        :return: E[p(y | f)], [S, N, C].
        """

    @abstractmethod
    def expected_entropy(self, f: Latent) -> tf.Tensor:
        """Compute the uncertainty that would remain if f were known.

        :param f: the last layer's Gaussian.
        :return: E[H(y | f)], [S, N].
        """

    def log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        chosen = tf.reduce_sum(self.probabilities(f) * self._one_hot(y, f.mean.dtype), -1)
        return tf.math.log(tf.maximum(chosen, LEAST_DENSITY))

    def point_log_density(self, f: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(self._log_probabilities(f) * self._one_hot(y, f.dtype), -1)

    def predict(self, f: Latent) -> tf.Tensor:
        return self._weighted(self._unweighted(f))

    def outputs(self, f: Latent) -> dict[str, tf.Tensor]:
        unweighted = self._unweighted(f)
        probabilities = self._weighted(unweighted)
        total = entropy(probabilities)
        # Class weights change the total, of which the noise keeps its share.
        noise = tf.cast(tf.reduce_mean(self.expected_entropy(f), 0), tf.float64)
        aleatoric = total * tf.minimum(noise / (entropy(unweighted) + TINY), 1.0)
        label = tf.argmax(probabilities, 1)
        return {"probabilities": probabilities, "label": label, "aleatoric": aleatoric, "epistemic": total - aleatoric}

    def exported_outputs(self, f: Latent, outcome: Outcome) -> dict[str, tf.Tensor]:
        outputs = self.outputs(f)
        classes = tf.constant(np.asarray(as_names(outcome.names)))
        return outputs | {"label": tf.gather(classes, outputs["label"])}

    def distribution(self, f: Latent) -> tfp.distributions.Distribution:
        # A mixture of categorical distributions is categorical.
        return tfp.distributions.Categorical(probs=self.predict(f))

    def slopes(self, start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Under the softmax, end - start = L (f - the L-weighted mean of f), with L their logarithmic mean.
        count = self.num_classes
        L = logarithmic_mean(start, end)  # [N, C]
        likeliest = np.argsort(-end, 1, kind="stable")[:, : min(_CLASSES_EXPLAINED_APART, count - 1)]
        apart = np.eye(count)[likeliest]  # [N, J - 1, C]
        rest = 1 - apart.sum(1, keepdims=True)  # [N, 1, C]
        members = np.concatenate([apart, rest], 1) * L[:, None]  # [N, J, C]
        totals = members.sum(2, keepdims=True)
        directions = members - totals * (L / L.sum(1, keepdims=True))[:, None]
        return directions[..., -self.width :].swapaxes(0, 1), members / totals

    def accuracy_metric(self, name: str) -> metrics.Metric:
        return metrics.SparseCategoricalAccuracy(name=name)

    def metric_inputs(self, metric_name: str, y: tf.Tensor, prediction: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        if "sparse" in metric_name:
            return y, prediction
        if metric_name in ("accuracy", "meaniou", "iou"):
            return y, tf.argmax(prediction, 1)[:, None]
        if self.num_classes > 2 or "categorical" in metric_name or metric_name in ("f1score", "fbetascore"):
            return self._one_hot(y, y.dtype), prediction
        return y, prediction[:, 1:]

    @classmethod
    def holdout_strata(cls, y: np.ndarray) -> np.ndarray:
        return y[:, 0]

    def working_targets(self, y: np.ndarray, weights: np.ndarray) -> WorkingTargets:
        """Centred indicators of the classes. With one output, that of the second class."""
        counts = self._class_counts(y, weights)
        indicators = (np.eye(self.num_classes) - counts / counts.sum())[:, -self.width :]  # [C, Q]
        std = np.sqrt(np.mean(counts @ indicators**2) / counts.sum())
        by_class = indicators / (std or 1.0)
        log_odds = np.log((counts + _PRIOR_ROWS) / (counts[0] + _PRIOR_ROWS))
        return WorkingTargets(
            encode=lambda y: by_class[y[:, 0].astype(int)],
            intercept=log_odds[-self.width :],
            link="identity" if self.outputs_compete else "logistic",
        )

    def stacking_log_density(
        self, mean: tf.Tensor, std: tf.Tensor | None, noise: tf.Tensor, y: np.ndarray, smoothing: float
    ) -> tf.Tensor:
        if std is None:
            log_probabilities = self._log_probabilities(mean)
        else:
            f = mean + std * _antithetic_draws(*mean.shape)  # [S, N, Q]
            log_probabilities = tf.reduce_logsumexp(self._log_probabilities(f), 0) - np.log(len(f))
        one_hot = np.eye(self.num_classes)[y[:, 0].astype(int)]
        targets = (1 - smoothing) * one_hot + smoothing / self.num_classes
        return tf.reduce_sum(targets * log_probabilities, 1)

    def output_for_no_view(self, f: Latent, y: np.ndarray, weights: np.ndarray, step: float) -> np.ndarray:
        counts = self._class_counts(y, weights) + _PRIOR_ROWS
        # Each output of a softmax is a log probability, and one under the logistic link is log odds.
        link = np.log if self.outputs_compete else logit
        return match_frequencies(self._unweighted, link, f, counts / counts.sum(), step)

    def _class_counts(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.bincount(y[:, 0].astype(int), weights, self.num_classes)

    def _log_probabilities(self, f: tf.Tensor) -> tf.Tensor:
        """From f [..., Q] to log p(y | f) for every class, [..., C]."""
        return tf.nn.log_softmax(f)

    def _one_hot(self, y: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        return tf.cast(tf.equal(y, tf.range(self.num_classes, dtype=y.dtype)), dtype)

    def _unweighted(self, f: Latent) -> tf.Tensor:
        """The probabilities [N, C] in the training rows' mix of classes. They add up to 1 in float64."""
        return _normalised(tf.cast(tf.reduce_sum(self.probabilities(f), 0), tf.float64))

    def _weighted(self, probabilities: tf.Tensor) -> tf.Tensor:
        if self.class_weight is None:
            return probabilities
        return _normalised((probabilities + TINY) * np.array(self.class_weight))


class BernoulliHead(ClassHead, name="bernoulli", likelihood=likelihoods.Bernoulli, pooled=True):
    """Two classes from one output. Expectations over f are by quadrature."""

    @classmethod
    def for_classes(cls, count: int) -> likelihoods.Likelihood:
        return likelihoods.Bernoulli(invlink=tf.sigmoid)  # GPflow's default link never goes past 0.999

    def expected_log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        return average(self._log_density(self._at_nodes(f), y))

    def point_log_density(self, f: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return self._log_density(f, y)[:, 0]

    def probabilities(self, f: Latent) -> tf.Tensor:
        invlink = self.likelihood.invlink
        if invlink is likelihoods.utils.inv_probit:  # which has a closed form
            positive = invlink(f.mean * tf.math.rsqrt(1.0 + f.variance))
        else:
            positive = average(invlink(self._at_nodes(f)))[..., None]
        positive = tf.minimum(positive, 1.0)
        return tf.concat([1.0 - positive, positive], -1)

    def expected_entropy(self, f: Latent) -> tf.Tensor:
        return average(binary_entropy(self.likelihood.invlink(self._at_nodes(f))))

    def distribution(self, f: Latent) -> tfp.distributions.Distribution:
        return tfp.distributions.Bernoulli(probs=self.predict(f)[:, 1])

    def _at_nodes(self, f: Latent) -> tf.Tensor:
        return at_nodes(f.mean[..., 0], f.variance[..., 0])  # [S, N, G]

    def _log_density(self, f: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        y = tf.cast(y, f.dtype)
        if self.likelihood.invlink is tf.sigmoid:
            return logistic_log_density(f, y)
        return tf.math.log(1.0 - y + self.likelihood.invlink(f) * (2.0 * y - 1.0))

    def _log_probabilities(self, f: tf.Tensor) -> tf.Tensor:
        return self._log_density(f, np.array([0.0, 1.0]))


class SoftmaxHead(ClassHead, name="softmax", likelihood=likelihoods.Softmax, pooled=True):
    """An output for each class. Expectations over f use one draw per sample and its mirror image."""

    def __init__(self, likelihood: likelihoods.Likelihood, width: int) -> None:
        super().__init__(likelihood, width)
        self.noise_width = width

    def expected_log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(self.point_log_density(self._logits(f), y), 0)

    def probabilities(self, f: Latent) -> tf.Tensor:
        return tf.reduce_mean(tf.nn.softmax(self._logits(f)), 0)

    def expected_entropy(self, f: Latent) -> tf.Tensor:
        return tf.reduce_mean(entropy(tf.nn.softmax(self._logits(f))), 0)

    def _logits(self, f: Latent) -> tf.Tensor:
        shift = tf.sqrt(f.variance) * f.draws
        return tf.stack([f.mean + shift, f.mean - shift])  # [2, S, N, C]


class RobustMaxHead(ClassHead, name="robustmax", likelihood=likelihoods.MultiClass):
    """The class with the largest output, but for a small chance. It is flat in f, so a DNN uses the softmax."""

    def probabilities(self, f: Latent) -> tf.Tensor:
        probabilities = self.ask_gpflow(lambda *rows: self.likelihood.predict_mean_and_var(*rows)[0], f)
        probabilities = tf.ensure_shape(probabilities, f.mean.shape)
        return probabilities / tf.reduce_sum(probabilities, -1, keepdims=True)  # quadrature leaves the sum off 1

    def expected_entropy(self, f: Latent) -> tf.Tensor:
        error = tf.cast(tf.convert_to_tensor(self.likelihood.invlink.epsilon), f.mean.dtype)
        given_f = -tf.math.xlogy(1.0 - error, 1.0 - error) - tf.math.xlogy(error, error / (self.num_classes - 1))
        return tf.fill(tf.shape(f.mean)[:2], given_f)


def _normalised(weights: tf.Tensor) -> tf.Tensor:
    return weights / tf.reduce_sum(weights, 1, keepdims=True)


@lru_cache(maxsize=1)
def _antithetic_draws(rows: int, outputs: int) -> np.ndarray:
    """[S, N, Q]. They are the same at every call, so that a search sees one smooth function."""
    draws = np.random.default_rng(0).standard_normal((_STACKING_PAIRS, rows, outputs))
    return np.concatenate([draws, -draws])
