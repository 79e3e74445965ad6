"""95% confidence intervals that allow for groups. N counts rows, and B the blocks of a jackknife.

Any score's variance comes from the delete-a-group jackknife (Kott, 2001). A share gets Wilson's interval, for as many
independent rows as would give it that variance (Korn and Graubard, 1998).
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

LEVEL = 0.95
SHARE = (0.0, 1.0)
"""The bounds of a score that is a share."""

_BLOCKS = 20
_Z = special.ndtri(0.5 + LEVEL / 2)


class Estimate(NamedTuple):
    """A value, or an array of them, with its 95% confidence interval."""

    value: Any
    lower: Any
    upper: Any

    def exp(self) -> "Estimate":
        """Leave the log scale.

        :return: the ratio, of which this was the logarithm.
        """
        return Estimate(*np.exp(self))


UNKNOWN = Estimate(np.nan, np.nan, np.nan)


def jackknife_blocks(groups: np.ndarray) -> list[np.ndarray]:
    """Deal whole groups into blocks, the same each time.

    :param groups: a label per row, [N].
    :return: for each block a mask of the rows outside it, [N]; none if there is only one group.
    """
    codes = np.unique(groups, return_inverse=True)[1]
    count = codes.max() + 1
    blocks = (np.random.default_rng(0).permutation(count) % _BLOCKS)[codes]
    return [blocks != block for block in range(min(count, _BLOCKS) if count > 1 else 0)]


def standard_error(replicates: np.ndarray) -> np.ndarray:
    """Compute the jackknife's standard error.

    :param replicates: scores without each block, [B, ...]. Those that are not finite do not count.
    :return: [...], NaN if there is none.
    """
    if not len(replicates):
        return np.full(replicates.shape[1:], np.nan)
    variance = np.ma.filled(np.ma.masked_invalid(replicates).var(0), np.nan)
    return np.sqrt((len(replicates) - 1) * variance)


def margin(replicates: np.ndarray, level: float = LEVEL) -> np.ndarray:
    """Compute half the width of an interval.

    :param replicates: as for `standard_error`.
    :param level: its coverage.
    :return: [...].
    """
    return special.stdtrit(max(len(replicates) - 1, 1), 0.5 + level / 2) * standard_error(replicates)


def score_interval(value: float, replicates: np.ndarray, bounds: tuple[float, float], units: int) -> Estimate:
    """Give a score its interval.

    :param value: from all rows.
    :param replicates: without each block, [B].
    :param bounds: between which the score lies.
    :param units: the independent ones behind it. A perfect share has no variance to tell them by.
    :return: the estimate.
    """
    half = float(margin(replicates))
    if bounds == SHARE and value in SHARE:
        return _wilson(value, units)
    if bounds == SHARE and half > 0:
        return _wilson(value, value * (1 - value) * (_Z / half) ** 2)
    return Estimate(value, float(np.clip(value - half, *bounds)), float(np.clip(value + half, *bounds)))


def proportion(is_hit: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> Estimate:
    """Estimate a share. For independent rows of one weight the interval is exactly Wilson's.

    :param is_hit: [N].
    :param weights: [N], 0 for a row that does not count.
    :param groups: codes from 0, [N].
    :return: the estimate, which is NaN if no row counts.
    """
    total = weights.sum()
    if not total:
        return UNKNOWN
    share = float(weights[is_hit].sum() / total)
    variance = np.square(np.bincount(groups, weights * (is_hit - share))).sum() / total**2
    if share in SHARE or not variance:
        return _wilson(share, len(np.unique(groups[weights > 0])))
    return _wilson(share, min(share * (1 - share) / variance, np.count_nonzero(weights)))


def _wilson(share: float, rows: float) -> Estimate:
    centre = share + _Z**2 / (2 * rows)
    reach = _Z * np.sqrt(share * (1 - share) / rows + (_Z / (2 * rows)) ** 2)
    scale = 1 + _Z**2 / rows
    lower = np.clip((centre - reach) / scale, 0.0, share)
    upper = np.clip((centre + reach) / scale, share, 1.0)
    return Estimate(share, float(lower), float(upper))
