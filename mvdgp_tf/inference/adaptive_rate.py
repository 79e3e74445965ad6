"""The learning rate of stochastic natural gradients that needs no tuning."""

import math
from typing import NamedTuple

import tensorflow as tf

from mvdgp_tf.keras import keras

FIRST_WINDOW = 10.0
_SHORTEST_WINDOW = 2.0  # a window of 1 gives a rate of 1, which gives a window of 1, for ever


class Averages(NamedTuple):
    """Running means of the gradient g, over about `window` steps."""

    mean: tf.Tensor  # [P], of g
    square: tf.Tensor  # [], of |g|^2
    window: tf.Tensor  # []

    @property
    def rate(self) -> tf.Tensor:
        """|E g|^2 / E |g|^2, which Jensen's inequality keeps within [0, 1]."""
        return tf.minimum(tf.math.divide_no_nan(tf.reduce_sum(tf.square(self.mean)), self.square), 1.0)

    def including(self, gradient: tf.Tensor) -> "Averages":
        weight = 1.0 / self.window
        mean = self.mean + weight * (gradient - self.mean)
        square = self.square + weight * (tf.reduce_sum(tf.square(gradient)) - self.square)
        return Averages(mean, square, self.window)

    def after_step(self, rate: tf.Tensor, longest_window: float = math.inf) -> "Averages":
        """A long step makes old gradients stale, so it shortens the window."""
        window = tf.minimum(self.window * (1.0 - rate) + 1.0, longest_window)
        return self._replace(window=tf.maximum(window, _SHORTEST_WINDOW))


class AdaptiveRate(keras.layers.Layer):
    """Holds the `Averages` of a gradient with `size` elements, as weights that are saved with a model.

    The rate minimises the expected squared distance between a noisy step and the full-batch step of size 1, in the
    coordinates that the gradient is given in. In the natural parameters that is Ranganath's rate. In coordinates where
    the Fisher matrix is the identity, half the squared distance is the KL divergence, to second order.

    The averages start at zero, which makes the first rate 1 / `FIRST_WINDOW`.
    """

    def __init__(self, size: int, **kwargs: object) -> None:
        super().__init__(dtype="float64", **kwargs)
        self.mean = tf.Variable(tf.zeros([size], tf.float64), trainable=False, name="mean")
        self.square = tf.Variable(0.0, dtype=tf.float64, trainable=False, name="square")
        self.window = tf.Variable(FIRST_WINDOW, dtype=tf.float64, trainable=False, name="window")
        self.built = True

    @property
    def state(self) -> tuple[tf.Variable, ...]:
        """The variables, in the order of the fields of `Averages`."""
        return self.mean, self.square, self.window

    def averages(self) -> Averages:
        return Averages(*map(tf.convert_to_tensor, self.state))
