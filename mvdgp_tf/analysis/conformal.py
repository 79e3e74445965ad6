"""Conformal prediction: how far from a prediction the truth may lie, from how far it lay in unseen rows."""

import warnings

import numpy as np


def check_coverage(coverage: float) -> None:
    if not 0 < coverage < 1:
        raise ValueError(f"coverage must lie between 0 and 1, such as 0.9, not {coverage!r}.")


def limits(misfits: np.ndarray, coverage: float) -> np.ndarray:
    """[T]: of each column's n misfits that are not NaN, the ceil((n + 1) coverage)-th smallest.

    A new row that is exchangeable with those n has a misfit of at most that, with a chance of at least `coverage`.
    """
    counts = np.sum(~np.isnan(misfits), 0)
    ranks = np.ceil((counts + 1) * coverage - 1e-9).astype(int)
    if (ranks > counts).any():
        warnings.warn(
            f"A coverage of {coverage:g} needs {np.ceil(coverage / (1 - coverage) - 1e-9):,.0f} calibration rows, and "
            f"there are {counts.min():,}, so nothing can be ruled out. Lower it, or call calibrate with more rows.",
            stacklevel=4,
        )
    ordered = np.sort(np.nan_to_num(np.r_[misfits, misfits[:1] * np.nan], nan=np.inf), 0)
    return ordered[ranks - 1, np.arange(len(ranks))]
