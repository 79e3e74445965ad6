"""Heads whose y is a class, 0 to C - 1."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow import likelihoods

from mvdgp_tf.data.summary import TargetSummary
from mvdgp_tf.data.targets import as_names, is_one_hot
from mvdgp_tf.heads.base import Head, Latent
from mvdgp_tf.heads.expectations import at_nodes, average, binary_entropy, entropy


def _normalised(weights: tf.Tensor) -> tf.Tensor:
    return weights / tf.reduce_sum(weights, 1, keepdims=True)


class ClassHead(Head):
    """Uncertainty is in nats: the entropy of the prediction, split into the mean entropy given f and the rest."""

    outcome = "classes"
    target_width = 1
    class_weight: tuple[float, ...] | None = None
    """Factors on the predicted probabilities. As weights of rows, they would let a few rare rows pass for a signal."""

    @classmethod
    def default_likelihood(cls, y: TargetSummary) -> likelihoods.Likelihood:
        if not y.std.any():
            raise ValueError("y has only one class, so there is nothing to tell apart.")
        return cls.for_classes(max(len(y.mean) if len(y.mean) > 1 else int(y.high[0]) + 1, 2))

    @classmethod
    def for_classes(cls, count: int) -> likelihoods.Likelihood:
        return cls.likelihood_class(count)

    @classmethod
    def latent_width(cls, likelihood: likelihoods.Likelihood, targets: int) -> int:
        return getattr(likelihood, "num_classes", 1)

    @property
    def num_classes(self) -> int:
        return max(self.width, 2)

    def check_targets(self, y: np.ndarray) -> np.ndarray:
        if y.shape[1] == self.num_classes and is_one_hot(y):
            return y.argmax(1)[:, None].astype(float)
        if y.shape[1] != 1:
            raise ValueError(f"y has {y.shape[1]} columns. Give one column of labels, or {self.num_classes} one-hot.")
        if len(invalid := np.flatnonzero((y != np.round(y)) | (y < 0) | (y >= self.num_classes))):
            raise ValueError(
                f"Labels must be whole numbers from 0 to {self.num_classes - 1}, but y is {y[invalid[0], 0]:g} at row "
                f"{invalid[0]}. MvDGPClassifier takes any labels."
            )
        return y

    @abstractmethod
    def probabilities(self, f: Latent) -> tf.Tensor:
        """E[p(y | f)], [S, N, C]."""

    @abstractmethod
    def expected_entropy(self, f: Latent) -> tf.Tensor:
        """E[H(y | f)], [S, N]."""

    def one_hot(self, y: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        return tf.cast(tf.equal(y, tf.range(self.num_classes, dtype=y.dtype)), dtype)

    def log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        chosen = tf.reduce_sum(self.probabilities(f) * self.one_hot(y, f.mean.dtype), -1)
        return tf.math.log(tf.maximum(chosen, 1e-30))

    def point_log_density(self, f: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.nn.log_softmax(f) * self.one_hot(y, f.dtype), -1)

    def unweighted(self, f: Latent) -> tf.Tensor:
        """The probabilities [N, C] in the training rows' mix of classes. They add up to 1 in float64."""
        return _normalised(tf.cast(tf.reduce_sum(self.probabilities(f), 0), tf.float64))

    def _weighted(self, probabilities: tf.Tensor) -> tf.Tensor:
        weights = self.class_weight
        return probabilities if weights is None else _normalised((probabilities + 1e-300) * np.array(weights))

    def predict(self, f: Latent) -> tf.Tensor:
        return self._weighted(self.unweighted(f))

    def outputs(self, f: Latent) -> dict[str, tf.Tensor]:
        plain = self.unweighted(f)
        noise = tf.cast(tf.reduce_mean(self.expected_entropy(f), 0), tf.float64)
        total = entropy(probabilities := self._weighted(plain))
        aleatoric = total * tf.minimum(noise / (entropy(plain) + 1e-300), 1.0)
        label = tf.argmax(probabilities, 1)
        return {"probabilities": probabilities, "label": label, "aleatoric": aleatoric, "epistemic": total - aleatoric}

    def distribution(self, f: Latent) -> tfp.distributions.Distribution:
        # A mixture of categorical distributions is categorical.
        return tfp.distributions.Categorical(probs=self.predict(f))

    def description(self, classes: Sequence[object] | None) -> dict[str, Any]:
        names = as_names(range(self.num_classes) if classes is None else classes)
        return super().description(classes) | {"classes": names}


class BernoulliHead(ClassHead, name="bernoulli", likelihood=likelihoods.Bernoulli):
    """Two classes from one output. Expectations over f are by quadrature."""

    @classmethod
    def for_classes(cls, count: int) -> likelihoods.Likelihood:
        return likelihoods.Bernoulli(invlink=tf.sigmoid)  # GPflow's default link never goes past 0.999

    def _at_nodes(self, f: Latent) -> tf.Tensor:
        return at_nodes(f.mean[..., 0], f.variance[..., 0])  # [S, N, G]

    def _positive(self, f: tf.Tensor) -> tf.Tensor:
        return self.likelihood.invlink(f)

    def _log_density(self, f: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        y = tf.cast(y, f.dtype)
        if self.likelihood.invlink is tf.sigmoid:
            return -tf.nn.softplus(f * (1.0 - 2.0 * y))
        return tf.math.log(1.0 - y + self._positive(f) * (2.0 * y - 1.0))

    def expected_log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        return average(self._log_density(self._at_nodes(f), y))

    def point_log_density(self, f: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return self._log_density(f, y)[:, 0]

    def probabilities(self, f: Latent) -> tf.Tensor:
        if self.likelihood.invlink is likelihoods.utils.inv_probit:
            positive = self._positive(f.mean * tf.math.rsqrt(1.0 + f.variance))
        else:
            positive = average(self._positive(self._at_nodes(f)))[..., None]
        positive = tf.minimum(positive, 1.0)
        return tf.concat([1.0 - positive, positive], -1)

    def expected_entropy(self, f: Latent) -> tf.Tensor:
        return average(binary_entropy(self._positive(self._at_nodes(f))))

    def distribution(self, f: Latent) -> tfp.distributions.Distribution:
        return tfp.distributions.Bernoulli(probs=self.predict(f)[:, 1])


class SoftmaxHead(ClassHead, name="softmax", likelihood=likelihoods.Softmax):
    """Expectations over f use one draw per sample and its mirror image."""

    def __init__(self, likelihood: likelihoods.Likelihood, width: int) -> None:
        super().__init__(likelihood, width)
        self.noise_width = width

    def _logits(self, f: Latent) -> tf.Tensor:
        shift = tf.sqrt(f.variance) * f.draws
        return tf.stack([f.mean + shift, f.mean - shift])  # [2, S, N, C]

    def expected_log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(self.point_log_density(self._logits(f), y), 0)

    def probabilities(self, f: Latent) -> tf.Tensor:
        return tf.reduce_mean(tf.nn.softmax(self._logits(f)), 0)

    def expected_entropy(self, f: Latent) -> tf.Tensor:
        return tf.reduce_mean(entropy(tf.nn.softmax(self._logits(f))), 0)


class RobustMaxHead(ClassHead, name="robustmax", likelihood=likelihoods.MultiClass):
    """Its own density is flat in f, so a DNN trains with the softmax."""

    def probabilities(self, f: Latent) -> tf.Tensor:
        probabilities = self.ask_gpflow(lambda *rows: self.likelihood.predict_mean_and_var(*rows)[0], f)
        probabilities = tf.ensure_shape(probabilities, f.mean.shape)
        return probabilities / tf.reduce_sum(probabilities, -1, keepdims=True)  # quadrature leaves the sum off 1

    def expected_entropy(self, f: Latent) -> tf.Tensor:
        error = tf.cast(tf.convert_to_tensor(self.likelihood.invlink.epsilon), f.mean.dtype)
        given_f = -tf.math.xlogy(1.0 - error, 1.0 - error) - tf.math.xlogy(error, error / (self.num_classes - 1))
        return tf.fill(tf.shape(f.mean)[:2], given_f)
