"""The learning rate of stochastic natural gradients that needs no tuning (Ranganath, Wang, Blei and Xing, 2013).

g is a step's gradient, with P elements.
"""

import math
from typing import NamedTuple

import tensorflow as tf

from mvdgp_tf.keras import keras

FIRST_WINDOW = 10.0
"""The averages start at zero, which makes the first rate one over this."""
_SHORTEST_WINDOW = 2.0
"""A window of 1 gives a rate of 1, which gives a window of 1, for ever."""


class Averages(NamedTuple):
    """Running means of the gradient g, over about `window` steps."""

    mean: tf.Tensor  # [P], of g
    square: tf.Tensor  # [], of |g|^2
    window: tf.Tensor  # []

    @property
    def rate(self) -> tf.Tensor:
        """|E g|^2 / E |g|^2, [], which Jensen's inequality keeps within [0, 1]."""
        squared_mean = tf.reduce_sum(tf.square(self.mean))
        return tf.minimum(tf.math.divide_no_nan(squared_mean, self.square), 1.0)

    def including(self, gradient: tf.Tensor) -> "Averages":
        """Take in one more gradient.

        :param gradient: g, [P].
        :return: the new averages, over the same window.
        """
        weight = 1.0 / self.window
        mean = self.mean + weight * (gradient - self.mean)
        square = self.square + weight * (tf.reduce_sum(tf.square(gradient)) - self.square)
        return Averages(mean, square, self.window)

    def after_step(self, rate: tf.Tensor, longest_window: float = math.inf) -> "Averages":
        """Set the window for the next step. A long step makes old gradients stale, so it shortens the window.

        :param rate: the size of the step that was taken, [].
        :param longest_window: after how many steps a gradient is stale in any case.
        :return: the same averages, with the new window.
        """
        window = tf.minimum(self.window * (1.0 - rate) + 1.0, longest_window)
        return self._replace(window=tf.maximum(window, _SHORTEST_WINDOW))


class AdaptiveRate(keras.layers.Layer):
    """Holds the `Averages` of a gradient, as weights that are saved with a model.

    The rate minimises the expected squared distance between a noisy step and the full-batch step of size 1, in the
    coordinates that the gradient is given in. In the natural parameters that is Ranganath's rate. In coordinates where
    the Fisher matrix is the identity, half the squared distance is the KL divergence, to second order.

    :param size: P, the number of the gradient's elements.
    :param kwargs: those of a Keras layer.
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
        """Read the variables.

        :return: their present values.
        """
        return Averages(*[tf.convert_to_tensor(variable) for variable in self.state])
