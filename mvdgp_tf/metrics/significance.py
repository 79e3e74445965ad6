"""Whether one model is ahead of another by more than chance."""

import numpy as np


def is_clear_gain(gains: np.ndarray, groups: np.ndarray | None = None) -> bool:
    """Apply a self-normalised paired test, which no few rows can pass, however much they gain.

    :param gains: each out-of-sample row's gain, in nats or like units.
    :param groups: whole numbers from 0, if rows belong together. Each group then counts as one row.
    :return: whether they add up to more than two standard errors. Four rows never do.
    """
    if groups is not None:
        gains = np.bincount(groups, gains)
    standard_error = np.sqrt(np.square(gains).sum() + 1)
    return bool(gains.sum() > 2 * standard_error)
