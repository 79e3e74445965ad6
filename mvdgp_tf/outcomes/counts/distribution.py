"""The negative binomial distribution, by its mean and its variance."""

import numpy as np

LEAST_DISPERSION = 1e-8
"""It stands for Poisson's distribution, which is the limit at 0."""

_LEAST_MEAN = 1e-6  # keeps the chance of a count above 0 from being rounded away


def nbinom_arguments(mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Match the distribution to two moments.

    :param mean: in any shape.
    :param variance: likewise. One that is below the mean counts as the mean.
    :return: n and p of SciPy's `nbinom`, in that shape.
    """
    dispersion = np.maximum(variance - mean, 0.0) / np.maximum(mean, _LEAST_MEAN) ** 2 + LEAST_DISPERSION
    return 1 / dispersion, 1 / (1 + dispersion * np.maximum(mean, _LEAST_MEAN))
