"""Conformal prediction: how far from a prediction the truth may lie, from how far it lay in unseen rows."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy import special

_ROUNDING = 1e-9  # keeps a product such as 20 * 0.95 from being rounded up to the next rank
_ROWS_SPENT_ON_TUNING = 25  # with so few rows, limits from them miss twice as often as they should
_TOLERATED_MISSES = 2  # a rare class may be missed this many times as often as all rows are
_CHANCE_OF_FAILURE = 0.05  # that a class which is missed no more often than that gets a limit of its own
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

    @classmethod
    def by_class(cls, nonconformity: np.ndarray, codes: np.ndarray, classes: int) -> "LimitTable":
        """Compute common limits, and raise those of the classes that they clearly fail (Vovk, 2012).

        Common limits keep sets small by giving up on a rare class. Raising a limit keeps their guarantee.

        :param nonconformity: of each row's own class, at most 0; [N, 1].
        :param codes: those classes, [N].
        :param classes: C.
        :return: a table with a column for each class.
        """
        common = cls.of(nonconformity)
        is_of_class = codes[:, None] == np.arange(classes)  # [N, C]
        own = cls.of(np.where(is_of_class, nonconformity, np.nan))
        counts = is_of_class.sum(0)
        covered = (nonconformity[:, 0] <= common.limits).astype(int) @ is_of_class  # [G, C]
        # A limit of its own enlarges more sets the more common a class is, so more misses are tolerated there.
        tolerated = _TOLERATED_MISSES * (1 - common.coverages[:, None]) + counts / len(codes)  # [G, C]
        is_failed = special.bdtr(covered, counts, np.maximum(1 - tolerated, 0.0)) < _CHANCE_OF_FAILURE
        # A class with too few rows for a limit of its own is never ruled out.
        raised = np.maximum(common.limits, np.minimum(own.limits, 0.0))
        return common._replace(limits=np.where(is_failed, raised, common.limits))

    def allowing_for_tuning(self, independent_rows: int) -> "LimitTable":
        """Widen limits whose rows also chose the model's settings, and so were predicted a little too well.

        :param independent_rows: how many of those rows, or groups, there were.
        :return: a table in which each coverage has the limits of a somewhat higher one, as far as they are finite.
        """
        misses = (1 - self.coverages) * independent_rows / (independent_rows + _ROWS_SPENT_ON_TUNING)
        higher = np.abs(self.coverages - (1 - misses)[:, None]).argmin(1)  # [G]
        highest_finite = np.max(self.limits, 0, where=np.isfinite(self.limits), initial=-np.inf)
        return self._replace(limits=np.maximum(self.limits, np.minimum(self.limits[higher], highest_finite)))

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
