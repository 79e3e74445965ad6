"""The one fixed set of draws that every prediction uses.

They are a Latin hypercube sample (McKay, Beckman and Conover, 1979) with antithetic pairs.
"""

import numpy as np
from scipy.special import ndtri


def fixed_draws(samples: int, width: int, seed: int) -> np.ndarray:
    """Make standard normal draws that serve all rows alike.

    Each column holds evenly spaced quantiles in its own order, scaled to a variance of exactly 1, and the second half
    of the samples mirrors the first. Few such draws do the work of many random ones.

    :param samples: S, how many. If it is odd, the last one is zero.
    :param width: Q, the number of columns.
    :param seed: decides the columns' orders and signs.
    :return: the draws, [S, 1, Q].
    """
    # RandomState's stream is frozen across NumPy releases, so a saved model keeps its answers.
    generator = np.random.RandomState(seed % 2**32)
    half = samples // 2
    quantiles = ndtri((np.arange(half) + 0.5) / samples)  # [S / 2], the negative ones
    orders = generator.rand(half, width).argsort(0)  # [S / 2, Q]
    signs = generator.choice([-1.0, 1.0], (half, width))  # [S / 2, Q]
    first_half = quantiles[orders] * signs
    middle = np.zeros((samples % 2, width))
    draws = np.concatenate([first_half, -first_half, middle])  # [S, Q]
    if half and width:
        draws = draws / np.sqrt(np.mean(draws[:, :1] ** 2))
    return draws[:, None, :]
