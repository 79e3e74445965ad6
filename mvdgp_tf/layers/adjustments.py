"""What is added to a fitted model for another cohort, or for a panel. N counts rows and Q outputs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.alignment import Alignment
from mvdgp_tf.layers.equations import Moments
from mvdgp_tf.layers.parameters import fixed, value
from mvdgp_tf.layers.screen import IN_TENSORFLOW


class ViewAlignment(tf.Module):
    """A view's `Alignment`, as the first step of a model.

    :param lines: its fields.
    """

    def __init__(self, lines: Sequence[np.ndarray]) -> None:
        super().__init__()
        self.lines = list(map(fixed, lines))

    @property
    def arrays(self) -> Alignment:
        """For use in NumPy."""
        return Alignment(*(np.asarray(value(part)) for part in self.lines))

    def __call__(self, raw: tf.Tensor) -> tf.Tensor:
        """Align some rows.

        :param raw: [N, raw width].
        :return: the same in the training cohort's terms.
        """
        return Alignment(*map(value, self.lines)).apply(raw, IN_TENSORFLOW)


class Recalibration(NamedTuple):
    """The last step before the head: f becomes slope f + shift, plus noise. The fields are numbers, or tensors."""

    slope: float
    shift: Sequence[float]  # [Q]
    variance: float
    """Of the noise."""

    def __call__(self, moments: Moments) -> Moments:
        """Recalibrate the last layer's output.

        :param moments: its means and variances, [..., Q].
        :return: the same, recalibrated.
        """
        mean, variance = moments
        slope, shift, added = (tf.cast(tf.convert_to_tensor(part, tf.float64), mean.dtype) for part in self)
        return slope * mean + shift, tf.square(slope) * variance + added

    def after(self, first: "Recalibration | None") -> "Recalibration":
        """Join two steps, in plain numbers.

        :param first: the one that comes before this, if there is one.
        :return: one that does both.
        """
        slope = float(self.slope)
        first = first or Recalibration(1.0, [0.0], 0.0)
        shift = slope * np.asarray(first.shift) + np.asarray(self.shift)
        return Recalibration(
            slope * first.slope, tuple(shift.tolist()), slope**2 * first.variance + float(self.variance)
        )
