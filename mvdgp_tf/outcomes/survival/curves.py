"""The forms in which rows' curves are handed out. N counts rows, C causes and T times."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_POINTS_PER_INTERVAL = 8  # between which a curve is as good as straight


class Curves(NamedTuple):
    """For each row, the survival and the causes' incidences add up to 1."""

    survival: np.ndarray  # [N, T]
    survival_std: np.ndarray  # [N, T]
    incidence: np.ndarray  # [N, C, T]


@dataclass(frozen=True, eq=False)
class Curve:
    """One row's curve as a function of time, which can stand where scikit-survival expects a `StepFunction`."""

    x: np.ndarray
    """Increasing times, from 0."""
    y: np.ndarray
    """The values at those. The curve runs straight between them, and is flat after the last."""

    @property
    def domain(self) -> tuple[float, float]:
        """The times about which it says anything."""
        return float(self.x[0]), float(self.x[-1])

    def __call__(self, times: ArrayLike) -> np.ndarray:
        """Read the curve.

        :param times: one time or several.
        :return: its value at each.
        """
        return np.interp(np.asarray(times, float), self.x, self.y)


def dense_times(timeline: np.ndarray) -> np.ndarray:
    """Choose the times of a `Curve`.

    :param timeline: as `Intervals.timeline` gives it.
    :return: 0, every time at which the curves bend or jump, and enough times in between.
    """
    knots, due = timeline.T
    between = np.interp(np.arange(0, due[-1], 1 / _POINTS_PER_INTERVAL), due, knots)
    return np.unique(np.r_[0.0, knots, between].clip(0.0))
