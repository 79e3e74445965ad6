"""The one fixed set of draws that every prediction uses."""

import numpy as np
from scipy.special import ndtri


def fixed_draws(samples: int, width: int, seed: int) -> np.ndarray:
    """Standard normal draws [samples, 1, width], for all rows alike.

    Each column holds evenly spaced quantiles in its own order, scaled to a variance of exactly 1, and the second half
    of the samples mirrors the first. Few such draws do the work of many random ones.
    """
    # RandomState's stream is frozen across NumPy releases, so a saved model keeps its answers.
    generator, half = np.random.RandomState(seed % 2**32), samples // 2
    quantiles = ndtri((np.arange(half) + 0.5) / samples)
    first = quantiles[generator.rand(half, width).argsort(0)] * generator.choice([-1.0, 1.0], (half, width))
    draws = np.concatenate([first, -first, np.zeros((samples % 2, width))])
    return (draws / np.sqrt(np.mean(draws[:, :1] ** 2)) if half and width else draws)[:, None, :]
