"""A view's `Screen` as a part of a model. N counts rows, R raw columns, F those whose gaps matter and Q outputs."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.arrays import ArrayLibrary
from mvdgp_tf.data.screening.screen import Screen
from mvdgp_tf.layers.parameters import fixed, value


def _repeat_if_any(
    needed: tf.Tensor, count: int, step: Callable[..., tuple[tf.Tensor, ...]], state: tuple[tf.Tensor, ...]
) -> tuple[tf.Tensor, ...]:
    turns = count * tf.minimum(tf.reduce_sum(needed), 1.0)

    def body(left: tf.Tensor, *state: tf.Tensor) -> tuple[tf.Tensor, ...]:
        return (left - 1.0, *step(*state))

    return tuple(tf.while_loop(lambda left, *_: left > 0.5, body, (turns, *state))[1:])


IN_TENSORFLOW = ArrayLibrary(
    where=tf.where,
    isnan=tf.math.is_nan,
    equal=tf.equal,
    maximum=tf.maximum,
    minimum=tf.minimum,
    exp=tf.exp,
    log=tf.math.log,
    asinh=tf.asinh,
    as_float=lambda x: tf.cast(x, tf.float64),
    columns=lambda x, places: tf.gather(x, places, axis=1),
    side_by_side=lambda parts: tf.concat(parts, 1),
    row_sums=lambda x: tf.reduce_sum(x, 1, keepdims=True),
    times_transposed=lambda a, b: tf.matmul(a, b, transpose_b=True),
    repeat_if_any=_repeat_if_any,
)


class ViewScreen(tf.Module):
    """What is usual in a view, and what its gaps mean for the view's output.

    :param summary: the fields of a `Screen`.
    :param telling: the positions of the columns whose gaps go with the outcome, [F].
    :param gap_effects: what each of those gaps adds to the output, [F, Q]; None if there are none.
    :param gap_costs: [2, R] for `lost_share`; None if the model makes no use of them.
    :param usual_loss: the mean of that share in the training rows, which the likelihood's noise has allowed for.
    """

    def __init__(
        self,
        summary: Sequence[np.ndarray],
        telling: Sequence[int] = (),
        gap_effects: np.ndarray | None = None,
        gap_costs: np.ndarray | None = None,
        usual_loss: np.ndarray | float = 0.0,
    ) -> None:
        super().__init__()
        self.summary = list(map(fixed, summary))
        self.telling = tuple(telling)
        self.gap_effects = None if gap_effects is None else fixed(gap_effects)
        self.gap_costs = None if gap_costs is None else fixed(gap_costs)
        self.usual_loss = fixed(usual_loss)

    @property
    def tensors(self) -> Screen:
        """For use with `IN_TENSORFLOW`."""
        return Screen(*map(value, self.summary))

    @property
    def arrays(self) -> Screen:
        """For use in NumPy."""
        return Screen(*(np.asarray(value(part)) for part in self.summary))

    def gap_term(self, gaps: tf.Tensor) -> tf.Tensor | float:
        """Compute what the gaps themselves say of the outcome.

        :param gaps: 1 for each, [N, R].
        :return: [N, Q], or 0.
        """
        if not self.telling:
            return 0.0
        return tf.matmul(tf.gather(gaps, self.telling, axis=1), value(self.gap_effects))

    def lost_share(self, gaps: tf.Tensor) -> tf.Tensor:
        """Estimate the share of the view's output's variance that gaps leave unknown, beyond what is usual.

        :param gaps: 1 for each, [N, R].
        :return: [N, 1], from 0 to 1.
        """
        alone, together = tf.split(tf.matmul(gaps, value(self.gap_costs), transpose_b=True), 2, 1)
        return tf.nn.relu(tf.minimum(alone + tf.square(together), 1.0) - value(self.usual_loss))
