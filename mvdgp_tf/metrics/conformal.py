"""Conformal prediction: how far from a prediction the truth may lie, from how far it lay in unseen rows."""

import warnings
from typing import NamedTuple

import numpy as np

_ROUNDING = 1e-9  # keeps a product such as 20 * 0.95 from being rounded up to the next rank
_STORED_COVERAGES = np.r_[np.arange(5, 50, 5), np.arange(50, 98), 97.5, 98, 99, 99.5, 99.9] / 100


class LimitTable(NamedTuple):
    """The limits at some coverages, which is all that a model stores of its calibration rows."""

    coverages: np.ndarray  # [G], ascending
    limits: np.ndarray  # [G, T], infinite where the rows were too few
    rows: int
    """The fewest that any target had."""

    @classmethod
    def of(cls, nonconformity: np.ndarray, coverages: np.ndarray = _STORED_COVERAGES) -> "LimitTable":
        """Compute the limits of split conformal prediction.

        A new row that is exchangeable with the n given ones lies within its limit with at least that chance.

        :param nonconformity: of rows that the model has not seen, [N, T], with NaN for an unknown target.
        :param coverages: ascending, between 0 and 1.
        :return: for each coverage and each column's n scores that are not NaN, the ceil((n + 1) coverage)-th smallest.
        """
        counts = np.sum(~np.isnan(nonconformity), 0)
        ranks = np.ceil((counts + 1) * coverages[:, None] - _ROUNDING).astype(int)  # [G, T]
        ordered = np.sort(np.nan_to_num(np.r_[nonconformity, nonconformity[:1] * np.nan], nan=np.inf), 0)
        return cls(coverages, np.take_along_axis(ordered, ranks - 1, 0), int(counts.min()))

    def at(self, coverage: float) -> np.ndarray:
        """Look the limits up.

        :param coverage: between 0 and 1. One that is not in the table gets the limits of the next higher one.
        :return: [T].
        """
        place = np.searchsorted(self.coverages, coverage - _ROUNDING)
        found = np.r_[self.limits, np.full_like(self.limits[:1], np.inf)][place]
        if np.isinf(found).any():
            stored = self.coverages[place] if place < len(self.coverages) else coverage
            needed = np.ceil(stored / (1 - stored) - _ROUNDING)
            cause = f"needs {needed:,.0f} calibration rows, and there are {self.rows:,}"
            remedy = "Lower it, or call calibrate with more rows."
            if needed <= self.rows:
                cause = f"is above {self.coverages[-1]:g}, the highest that is calibrated"
                remedy = "Lower it."
            warnings.warn(f"A coverage of {coverage:g} {cause}, so nothing can be ruled out. {remedy}", stacklevel=4)
        return found


def check_coverage(coverage: float) -> None:
    """Refuse a coverage that is not a share.

    :param coverage: the user's.
    """
    if not 0 < coverage < 1:
        raise ValueError(f"coverage must lie between 0 and 1, such as 0.9, not {coverage!r}.")


def limits(nonconformity: np.ndarray, coverage: float) -> np.ndarray:
    """Compute the limits for one coverage.

    :param nonconformity: as `LimitTable.of` takes it.
    :param coverage: between 0 and 1.
    :return: [T].
    """
    return LimitTable.of(nonconformity, np.array([coverage])).at(coverage)
