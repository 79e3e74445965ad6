"""How the views' outputs vary together, where all views predict the same Q things. N counts rows and V views."""

import numpy as np
import tensorflow as tf

from mvdgp_tf.keras import keras
from mvdgp_tf.layers.equations import Moments


class ViewPool(keras.layers.Layer):
    """Each output is normal across the views, with mean zero and one `covariance` [V, V].

    A missing view is then conditioned on the others: it takes over what they say as far as it tends to agree with them,
    and what is left is uncertainty. `says` [V] are the views' weights in the sum that the next layer takes.
    """

    def __init__(self, views: int, outputs: int) -> None:
        super().__init__(dtype="float64")
        self.covariance = tf.Variable(np.eye(views), trainable=False, name="covariance")
        self.says = tf.Variable(np.ones(views), trainable=False, name="says")
        self.offset = tf.Variable(np.zeros((views, outputs)), trainable=False, name="offset")
        """The means of a row with no view. Other rows get them in proportion to what is unknown."""
        self.built = True

    def call(self, means: tf.Tensor, variances: tf.Tensor, present: tf.Tensor | None) -> Moments:
        """From means [N, V, Q] and variances [N, V]: the means with gaps filled, and their sum's variance, [N, 1]."""
        says = tf.convert_to_tensor(self.says)
        if present is None:
            return means, tf.reduce_sum(tf.square(says) * variances, 1, keepdims=True)
        weights, left = self._conditional(present)
        effective = tf.reduce_sum(says[:, None] * weights, 1)  # [N, V]
        unknown = tf.nn.relu(tf.reduce_sum(says[:, None] * left * says, [1, 2]))
        ignorance = tf.math.divide_no_nan(unknown, tf.reduce_sum(says[:, None] * self.covariance * says))
        filled = tf.matmul(weights, means) + ignorance[:, None, None] * self.offset
        return filled, (tf.reduce_sum(tf.square(effective) * variances, 1) + unknown)[:, None]

    def remember(self, joined: tf.Tensor) -> None:
        """Unlike a `ViewMemory`, it learns nothing from training steps."""

    def _conditional(self, present: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Given which views are present, [N, V]: all views' regression on those, and the covariance left; [N, V, V].

        It conditions on one view at a time, so that no row needs a solver.
        """
        mask, identity = tf.cast(present, tf.float64), tf.eye(present.shape[1], dtype=tf.float64)

        def observe(view: tf.Tensor, weights: tf.Tensor, left: tf.Tensor) -> tuple[tf.Tensor, ...]:
            row = tf.gather(left, view, axis=1)  # [N, V]
            gain = row * tf.math.divide_no_nan(tf.gather(mask, view, axis=1), tf.gather(row, view, axis=1))[:, None]
            surprise = tf.gather(identity, view) - tf.gather(weights, view, axis=1)
            return view + 1, weights + gain[..., None] * surprise[:, None], left - gain[..., None] * row[:, None]

        zeros = 0.0 * mask[..., None] * mask[:, None]
        start = (0, zeros, zeros + self.covariance)
        return tuple(tf.while_loop(lambda view, *_: view < present.shape[1], observe, start)[1:])
