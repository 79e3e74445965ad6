"""How well each latent dimension comes again when the model is fitted to other rows, with another seed."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn.model_selection import GroupShuffleSplit
from sklearn.preprocessing import scale

_SHARE = 0.8  # drawn without replacement, since the model would take a repeated row for structure

Refit = Callable[[np.ndarray, int], np.ndarray]
"""From some rows' positions and a seed to those rows' latents in a new fit."""


def stability(latents: np.ndarray, refit: Refit, groups: np.ndarray, count: int, seed: int) -> pd.DataFrame:
    """Fit again on resamples, and compare.

    :param latents: The rows' positions under the model in question, [N, Q].
    :param refit: Makes a new fit.
    :param groups: Whole ones are drawn, [N].
    :param count: The number of resamples.
    :param seed: The model's.
    :return: For each dimension, the "median" and the "lowest" of its `matched_correlations`.
    """
    if len(np.unique(groups)) < 2:
        raise ValueError("All rows are in one group, so there is nothing to resample.")
    splits = GroupShuffleSplit(count, train_size=_SHARE, random_state=seed % 2**32).split(latents, groups=groups)
    found = [matched_correlations(latents[rows], refit(rows, seed + 1 + k)) for k, (rows, _) in enumerate(splits)]
    return pd.DataFrame({"median": np.median(found, 0), "lowest": np.min(found, 0)}).rename_axis("dimension")


def matched_correlations(latents: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Pair the dimensions of two fits one to one, so that they agree most (Kuhn, 1955).

    :param latents: [N, Q].
    :param others: The same rows in another fit, [N, Q].
    :return: Each dimension's absolute correlation with its partner, [Q].
    """
    correlations = abs(scale(latents).T @ scale(others)) / len(latents)
    return correlations[linear_sum_assignment(correlations, maximize=True)]
