"""`Outcome.conflict` in closed form, for the two usual kinds of predictive distribution."""

from collections.abc import Sequence

import numpy as np

from mvdgp_tf.outcomes.base import TINY


def discrete_conflict(one: np.ndarray, others: np.ndarray, nothing: np.ndarray) -> np.ndarray:
    """Compute it from probabilities on the last axis.

    :param one: given one view, [..., C].
    :param others: given the other views.
    :param nothing: given no view.
    :return: [...].
    """
    return -np.log(np.sum(one * others / (nothing + TINY), -1) + TINY)


def normal_conflict(means: Sequence[np.ndarray], variances: Sequence[np.ndarray]) -> np.ndarray:
    """Compute it from normal distributions.

    :param means: given one view, the other views, and no view.
    :param variances: likewise.
    :return: in the shape of each.
    """
    # In the units of the distribution given no view, which more views can only narrow.
    a, b = ((mean - means[2]) / np.sqrt(variances[2]) for mean in means[:2])
    u, v = (np.minimum(variance / variances[2], 1.0) for variance in variances[:2])
    shared = u + v - u * v
    return 0.5 * (np.log(shared) + (np.square(a - b) - a**2 * v - b**2 * u) / shared)
