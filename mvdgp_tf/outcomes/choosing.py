"""What a head is given to choose its own likelihood from the training rows. N counts rows and T targets."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Smoother = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From any columns of targets [N, columns] and weights [N] to a quick model's predictions of them, out of sample."""


class Judge(NamedTuple):
    """The training rows, with a quick model of them."""

    tune: Callable[[np.ndarray, np.ndarray], Smoother]
    """From standardised targets [N, T] and weights [N] to a smoother that suits them."""
    weights: np.ndarray  # [N]
    groups: np.ndarray  # [N], whole numbers from 0


class RowTrust(NamedTuple):
    """How far each training row's targets are believed."""

    factors: np.ndarray
    """[N]: on the rows' weights, from near 0 to 1."""
    is_wild: np.ndarray
    """[N, T]: marks the targets that must be errors."""
