"""The rows' q(x), and Adam (Kingma and Ba, 2015) with a state of its own for every row.

A row's q(x) is a diagonal Gaussian, packed as its Q means and then its Q log variances.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from mvdgp_tf.keras import keras

# Shorter memories than usual: a row takes few steps, and its objective moves between visits.
_BETA_1 = 0.7
_BETA_2 = 0.9


class AdamState(NamedTuple):
    """Some rows' packed q(x), with Adam's moments and step count for each. P is 2 Q."""

    values: tf.Tensor  # [N, P]
    momentum: tf.Tensor  # [N, P]
    square: tf.Tensor  # [N, P]
    steps: tf.Tensor  # [N, 1]

    @classmethod
    def at(cls, values: tf.Tensor) -> "AdamState":
        """Start the optimiser.

        :param values: The packed q(x), [N, P].
        :return: A state that has taken no step.
        """
        return cls(values, tf.zeros_like(values), tf.zeros_like(values), tf.zeros_like(values[:, :1]))

    def descend(self, gradient: tf.Tensor, rate: tf.Tensor) -> "AdamState":
        """One step of Adam, in units that make q(x)'s Fisher matrix the identity, and with an epsilon of 1.

        Far from the optimum a mean moves by about `rate` standard deviations. Near it this is the natural gradient
        with momentum, which settles where plain Adam would jitter. A row whose gradient is not finite stays as it is.

        :param gradient: Of the loss, by `values`, [N, P].
        :param rate: The step's size, [].
        :return: The state after the step.
        """
        _, variance = unpack(self.values)
        unit = tf.sqrt(tf.concat([variance, 2.0 * tf.ones_like(variance)], 1))
        steps = self.steps + 1.0
        momentum = _BETA_1 * self.momentum + (1.0 - _BETA_1) * unit * gradient
        square = _BETA_2 * self.square + (1.0 - _BETA_2) * tf.square(unit * gradient)
        direction = momentum / (1.0 - _BETA_1**steps) / (tf.sqrt(square / (1.0 - _BETA_2**steps)) + 1.0)
        finite = tf.math.is_finite(tf.reduce_sum(square, 1, keepdims=True))
        moved = (self.values - rate * unit * direction, momentum, square, steps)
        return AdamState(*(tf.where(finite, new, old) for new, old in zip(moved, self, strict=True)))


class LatentTable(keras.layers.Layer):
    """The q(x) of every training row, with its optimiser's state. A step reads and writes only its batch's rows.

    :param num_data: The number of training rows.
    :param n_components: Q.
    """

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
        """Every row's packed q(x), [N, 2 Q]."""
        return self.columns[0]

    def read(self, rows: tf.Tensor) -> AdamState:
        """Look rows up.

        :param rows: Their numbers, [N].
        :return: Their q(x) and optimiser's state.
        """
        return AdamState(*(tf.gather(column, rows) for column in self.columns))

    def write(self, rows: tf.Tensor, state: AdamState) -> None:
        """Store rows. Call it in cross-replica context.

        :param rows: Their numbers, [N].
        :param state: Their q(x) and optimiser's state.
        """
        for column, part in zip(self.columns, state, strict=True):
            column.scatter_update(tf.IndexedSlices(part, rows))


def unpack(packed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Read packed rows.

    :param packed: [N, 2 Q].
    :return: The means and the variances, [N, Q] each.
    """
    mean, log_variance = tf.split(packed, 2, axis=1)
    return mean, tf.exp(log_variance)


def latent_kl(packed: tf.Tensor) -> tf.Tensor:
    """Compute KL[q(x) || N(0, I)].

    :param packed: The rows' q(x), [N, 2 Q].
    :return: Each row's divergence, [N].
    """
    mean, log_variance = tf.split(packed, 2, axis=1)
    return 0.5 * tf.reduce_sum(tf.square(mean) + tf.exp(log_variance) - log_variance - 1.0, 1)


def maximise(objective: Callable[[tf.Tensor], tf.Tensor], state: AdamState, rates: tf.Tensor) -> AdamState:
    """Fit some rows' q(x) by Adam.

    :param objective: From the packed q(x) to [N]. Each element must depend on its own row only.
    :param state: Where to start.
    :param rates: The size of each step.
    :return: The state after the last.
    """

    def step(index: tf.Tensor, state: AdamState) -> tuple[tf.Tensor, AdamState]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(state.values)
            loss = -objective(state.values)
        moved = state.descend(tape.gradient(loss, state.values), rates[index])
        return index + 1, tf.nest.map_structure(lambda new, old: tf.ensure_shape(new, old.shape), moved, state)

    return tf.while_loop(lambda index, _: index < tf.size(rates), step, (0, state), parallel_iterations=1)[1]
