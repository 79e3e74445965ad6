"""The singular value decomposition of rows with gaps. N counts rows, D columns and K components."""

from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

REFILLS = 5


class SVD(NamedTuple):
    """The rows are about (left * singular) @ axes."""

    left: np.ndarray  # [N, K]
    singular: np.ndarray  # [K]
    axes: np.ndarray  # [K, D]


def svd_with_gaps(y: np.ndarray, count: int, random_state: int | np.random.RandomState) -> SVD:
    """Find the leading components, while the gaps are filled from them again and again.

    :param y: Centred rows, with NaN for the gaps, [N, D].
    :param count: The most components.
    :param random_state: Of the randomised decomposition.
    :return: The decomposition of the filled rows.
    """
    gaps = np.isnan(y)
    filled = np.nan_to_num(y)
    for _ in range(REFILLS if gaps.any() else 1):
        svd = SVD(*randomized_svd(filled, min(count, *y.shape), random_state=random_state))
        filled = np.where(gaps, (svd.left * svd.singular) @ svd.axes, y)
    return svd
