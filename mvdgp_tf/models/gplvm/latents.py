"""The rows' q(x), and Adam with a state of its own for every row.

A row's q(x) is a diagonal Gaussian, packed as its Q means and then its Q log variances.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from mvdgp_tf.keras import keras

_DECAYS = 0.7, 0.9  # shorter memories than usual: a row takes few steps, and its objective moves between visits


class AdamState(NamedTuple):
    values: tf.Tensor  # [N, P]
    momentum: tf.Tensor  # [N, P]
    square: tf.Tensor  # [N, P]
    steps: tf.Tensor  # [N, 1]

    @classmethod
    def at(cls, values: tf.Tensor) -> "AdamState":
        return cls(values, tf.zeros_like(values), tf.zeros_like(values), tf.zeros_like(values[:, :1]))

    def descend(self, gradient: tf.Tensor, rate: tf.Tensor) -> "AdamState":
        """One step of Adam, in units that make q(x)'s Fisher matrix the identity, and with an epsilon of 1.

        Far from the optimum a mean moves by about `rate` standard deviations. Near it this is the natural gradient
        with momentum, which settles where plain Adam would jitter. A row whose gradient is not finite stays as it is.
        """
        _, variance = unpack(self.values)
        unit = tf.sqrt(tf.concat([variance, 2.0 * tf.ones_like(variance)], 1))
        (first, second), steps = _DECAYS, self.steps + 1.0
        momentum = first * self.momentum + (1.0 - first) * unit * gradient
        square = second * self.square + (1.0 - second) * tf.square(unit * gradient)
        direction = momentum / (1.0 - first**steps) / (tf.sqrt(square / (1.0 - second**steps)) + 1.0)
        finite = tf.math.is_finite(tf.reduce_sum(square, 1, keepdims=True))
        moved = (self.values - rate * unit * direction, momentum, square, steps)
        return AdamState(*(tf.where(finite, new, old) for new, old in zip(moved, self, strict=True)))


class LatentTable(keras.layers.Layer):
    """The q(x) of every training row, with its optimiser's state. A step reads and writes only its batch's rows."""

    def __init__(self, num_data: int, n_components: int, **kwargs: object) -> None:
        super().__init__(dtype="float64", **kwargs)
        shapes = [(num_data, 2 * n_components)] * 3 + [(num_data, 1)]
        self.columns = [
            tf.Variable(tf.zeros(shape, tf.float64), trainable=False, name=name)
            for name, shape in zip(AdamState._fields, shapes, strict=True)
        ]
        self.built = True

    @property
    def values(self) -> tf.Variable:
        return self.columns[0]

    def read(self, rows: tf.Tensor) -> AdamState:
        return AdamState(*(tf.gather(column, rows) for column in self.columns))

    def write(self, rows: tf.Tensor, state: AdamState) -> None:
        """Call it in cross-replica context."""
        for column, part in zip(self.columns, state, strict=True):
            column.scatter_update(tf.IndexedSlices(part, rows))


def unpack(packed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The means and variances, [N, Q], of packed rows [N, 2 Q]."""
    mean, log_variance = tf.split(packed, 2, axis=1)
    return mean, tf.exp(log_variance)


def latent_kl(packed: tf.Tensor) -> tf.Tensor:
    """KL[q(x) || N(0, I)] of each row, [N]."""
    mean, log_variance = tf.split(packed, 2, axis=1)
    return 0.5 * tf.reduce_sum(tf.square(mean) + tf.exp(log_variance) - log_variance - 1.0, 1)


def maximise(objective: Callable[[tf.Tensor], tf.Tensor], state: AdamState, rates: tf.Tensor) -> AdamState:
    """One step of Adam per rate, on an objective [N] whose every element depends on its own row only."""

    def step(index: tf.Tensor, state: AdamState) -> tuple[tf.Tensor, AdamState]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(state.values)
            loss = -objective(state.values)
        moved = state.descend(tape.gradient(loss, state.values), rates[index])
        return index + 1, tf.nest.map_structure(lambda new, old: tf.ensure_shape(new, old.shape), moved, state)

    return tf.while_loop(lambda index, _: index < tf.size(rates), step, (0, state), parallel_iterations=1)[1]
