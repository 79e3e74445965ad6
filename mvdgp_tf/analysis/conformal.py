"""Conformal prediction: how far from a prediction the truth may lie, from how far it lay in unseen rows."""

import warnings

import numpy as np

_ROUNDING = 1e-9  # keeps a product such as 20 * 0.95 from being rounded up to the next rank


def check_coverage(coverage: float) -> None:
    """Refuse a coverage that is not a share.

    :param coverage: the user's.
    """
    if not 0 < coverage < 1:
        raise ValueError(f"coverage must lie between 0 and 1, such as 0.9, not {coverage!r}.")


def limits(nonconformity: np.ndarray, coverage: float) -> np.ndarray:
    """Compute the limits of split conformal prediction.

    A new row that is exchangeable with the n given ones lies within its limit with a chance of at least `coverage`.

    :param nonconformity: of rows that the model has not seen, [N, T], with NaN for an unknown target.
    :param coverage: between 0 and 1.
    :return: [T]: of each column's n scores that are not NaN, the ceil((n + 1) coverage)-th smallest.
    """
    counts = np.sum(~np.isnan(nonconformity), 0)
    ranks = np.ceil((counts + 1) * coverage - _ROUNDING).astype(int)
    if (ranks > counts).any():
        needed = np.ceil(coverage / (1 - coverage) - _ROUNDING)
        warnings.warn(
            f"A coverage of {coverage:g} needs {needed:,.0f} calibration rows, and "
            f"there are {counts.min():,}, so nothing can be ruled out. Lower it, or call calibrate with more rows.",
            stacklevel=4,
        )
    ordered = np.sort(np.nan_to_num(np.r_[nonconformity, nonconformity[:1] * np.nan], nan=np.inf), 0)
    return ordered[ranks - 1, np.arange(len(ranks))]
