"""How the views' outputs vary together, where all views predict the same Q things. N counts rows and V views."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from mvdgp_tf.keras import keras
from mvdgp_tf.layers.equations import Moments

_EXAMPLES = 2048
_FREEDOM = 6.0  # of the Student's t by which an output is judged: views that belong together still disagree at times


class ViewPool(keras.layers.Layer):
    """Each output is normal across the views, with mean zero and one `covariance` [V, V].

    A missing view is then conditioned on the others: it takes over what they say as far as it tends to agree with them,
    and what is left is uncertainty. A view that is likely to come from another sample is treated so in part.
    `says` [V] are the views' weights in the sum that the next layer takes. With `by_class` the outputs are logits.
    """

    def __init__(self, views: int, outputs: int, by_class: bool = False) -> None:
        super().__init__(dtype="float64")
        self.by_class = by_class
        self.covariance = tf.Variable(np.eye(views), trainable=False, name="covariance")
        self.precision = tf.Variable(np.eye(views), trainable=False, name="precision")
        self.says = tf.Variable(np.ones(views), trainable=False, name="says")
        self.base = tf.Variable(np.zeros(outputs), trainable=False, name="base")
        """What the next layer adds to the sum."""
        self.offset = tf.Variable(np.zeros((views, outputs)), trainable=False, name="offset")
        """The means of a row with no view. Other rows get them in proportion to what is unknown."""
        self.doubt = tf.Variable(np.float64(0), trainable=False, name="doubt")
        """The prior odds that one of a row's views comes from another sample."""
        self.examples = tf.Variable(tf.fill([_EXAMPLES, views, outputs + 1], -1.0), trainable=False, name="examples")
        """Some training rows' means and variance by view, out of sample. A negative variance marks a missing view."""
        self.built = True

    def assign(self, covariance: np.ndarray, says: np.ndarray, base: np.ndarray, examples: np.ndarray) -> None:
        """`examples` [N, V, Q + 1] are in random order, and NaN where a view is missing."""
        kept = np.nan_to_num(examples[:_EXAMPLES], nan=-1.0).astype(np.float32)
        self.examples.assign(np.pad(kept, [(0, _EXAMPLES - len(kept)), (0, 0), (0, 0)], constant_values=-1.0))
        std = np.sqrt(covariance.diagonal())
        self.precision.assign(np.linalg.inv(covariance / std / std[:, None]) / std / std[:, None])
        self.covariance.assign(covariance)
        self.says.assign(says)
        self.base.assign(base)

    def call(self, means: tf.Tensor, variances: tf.Tensor, present: tf.Tensor | None) -> Moments:
        """From means [N, V, Q] and variances [N, V]: the means with gaps filled, and their sum's variance, [N, 1]."""
        says, covariance = tf.convert_to_tensor(self.says), tf.convert_to_tensor(self.covariance)
        with_sum = tf.reduce_sum(covariance * says, 1)  # [V], each view's covariance with the sum
        total, own = tf.reduce_sum(says * with_sum), _diagonal(covariance)
        seen = tf.ones_like(says)[None] if present is None else tf.cast(present, tf.float64)
        precision = self.precision[None] if present is None else self._precision_of(seen)  # [N or 1, V, V]
        effective = tf.reduce_sum(precision * with_sum, 2)  # [N or 1, V], the weights with which views reach the sum
        has_gaps = 1.0 - tf.reduce_min(seen, 1, keepdims=True)
        unknown = has_gaps * tf.nn.relu(total - tf.reduce_sum(effective * with_sum, 1, keepdims=True))

        # What the other views did not foresee of each view, and the variance expected of that.
        spread = 1.0 / (_diagonal(precision) + (1.0 - seen))
        surprise = spread[..., None] * tf.matmul(precision, means)
        # Bayes factors: the view on its own, against the view beside the others.
        if self.by_class:
            rest = tf.reduce_sum(effective[..., None] * means, 1, keepdims=True) - effective[..., None] * surprise
            alone = self._log_probabilities((with_sum / own)[:, None] * means, total - tf.square(with_sum) / own)
            others = self._log_probabilities(rest, unknown + tf.square(effective) * spread)
            factors = 1.0 / (tf.reduce_sum(tf.exp(alone + others - tf.nn.log_softmax(self.base)), 2) + 1e-100)
        else:
            factors = tf.exp(tf.minimum(_log_student(means, own) - _log_student(surprise, spread), 200.0))
        odds = self.doubt / says.shape[0] * factors * seen * tf.minimum(tf.reduce_sum(seen, 1, keepdims=True) - 1, 1)
        foreign = odds / (1.0 + tf.reduce_sum(odds, 1, keepdims=True))  # [N, V], each view's chance of being so

        # The mean and the variance of the mixture over which view, if any, is to be set aside.
        moves = effective[..., None] * surprise
        between = tf.reduce_sum(foreign * tf.reduce_mean(tf.square(moves), 2), 1, keepdims=True)
        between -= tf.reduce_mean(tf.square(tf.reduce_sum(foreign[..., None] * moves, 1)), 1, keepdims=True)
        within = tf.reduce_sum(tf.square(effective) * (variances + foreign * spread), 1, keepdims=True)
        means -= foreign[..., None] * surprise
        if present is not None:
            expected = tf.matmul(covariance[None], tf.matmul(precision, means))
            means = seen[..., None] * means + (1.0 - seen[..., None]) * expected
            means += (unknown / total)[..., None] * self.offset
        return means, within + tf.nn.relu(between) + unknown

    def remember(self, joined: tf.Tensor) -> None:
        """Unlike a `ViewMemory`, it learns nothing from training steps."""

    def examples_by_view(self, widths: Sequence[int]) -> tuple[list[np.ndarray], np.ndarray]:
        """Each view's outputs [K, Q + 1] for some training rows, and which views those rows have, [K, V]."""
        examples = self.examples.numpy().astype(float)
        examples = examples[(examples[..., -1] >= 0).any(1)]
        return list(examples.swapaxes(0, 1)), examples[..., -1] >= 0

    def _log_probabilities(self, logits: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
        """By MacKay's approximation of the softmax of a normal variable."""
        return tf.nn.log_softmax(self.base + logits / tf.sqrt(1.0 + np.pi / 8 * tf.nn.relu(variance))[..., None])

    def _precision_of(self, seen: tf.Tensor) -> tf.Tensor:
        """[N, V, V]: the inverse covariance of each row's own views, and 0 for the others.

        Every row drops one of its missing views per turn, so a few gaps cost little however many views there are.
        """

        def drop_one(precision: tf.Tensor, pending: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            first = pending * tf.cast(tf.cumsum(pending, 1) < 1.5, tf.float64)
            row = tf.matmul(first[:, None], precision)  # [N, 1, V]
            pivot = tf.matmul(row, first[..., None]) + (1.0 - tf.reduce_sum(first, 1)[:, None, None])
            return precision - tf.matmul(row / pivot, row, transpose_a=True), pending - first

        start = 0.0 * seen[..., None] + self.precision, 1.0 - seen
        precision, _ = tf.while_loop(lambda _, pending: tf.reduce_sum(pending) > 0.5, drop_one, start)
        return precision * seen[..., None] * seen[:, None]


def _diagonal(matrix: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(matrix * np.eye(matrix.shape[-1]), -1)  # ONNX has no operation for it


def _log_student(x: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
    """Up to a constant, the log density of x [N, V, Q] with this variance, [N or 1, V] or [V], in every direction."""
    distance = tf.reduce_sum(tf.square(x), 2) / ((_FREEDOM - 2) * variance)
    return -0.5 * (x.shape[2] * tf.math.log(variance) + (_FREEDOM + x.shape[2]) * tf.math.log(1.0 + distance))
