"""Gives less weight to rows whose targets lie far from what the other rows predict, by iteratively reweighted least
squares (Holland and Welsch, 1977). N counts rows and T targets.
"""

import numpy as np

from mvdgp_tf.metrics.significance import is_clear_gain
from mvdgp_tf.outcomes.choosing import Judge, RowTrust, Smoother

_MAD_TO_STD = 1.4826
_LEAST_SCALE = 1e-6
_FEWEST_ROWS = 20
_ROUNDS = 3  # at first a wild target makes its neighbours look wrong too
_FULL_WEIGHT_WITHIN = 3.0  # standard deviations
_WILD_BEYOND = 8.0
_EXTREME_SHARE = 0.01  # of the targets at each end, which do not count towards their range
_FEWEST_EXTREMES = 2


def weigh_rows(z: np.ndarray, judge: Judge, smoother: Smoother) -> RowTrust:
    """Find the wild targets; and allow for heavy tails, if that clearly lowers the errors out of sample.

    A target is wild if it misses by more than the whole range of the ordinary ones, which no jump or rare kind of
    row can cause.

    :param z: standardised targets, [N, T], with NaN where unknown.
    :param judge: has the rows' weights and groups.
    :param smoother: predicts them out of sample.
    :return: the rows' factors, and the wild targets.
    """
    factors = np.ones(len(z))
    if len(z) < _FEWEST_ROWS:
        return RowTrust(factors, np.zeros(z.shape, bool))
    plain = z - smoother(z, judge.weights)
    residuals = plain
    for _ in range(_ROUNDS):
        squares = np.nanmean(np.square(residuals / robust_scale(residuals)), 1)
        factors = _FULL_WEIGHT_WITHIN**2 / np.maximum(squares, _FULL_WEIGHT_WITHIN**2)
        if factors.min() < 1:
            residuals = z - smoother(z, judge.weights * factors)

    scale = robust_scale(residuals)
    share = min(max(_EXTREME_SHARE, _FEWEST_EXTREMES / len(z)), 0.25)
    low, high = np.nanquantile(z, [share, 1 - share], 0)
    is_wild = (np.abs(residuals) > np.maximum(_WILD_BEYOND * scale, high - low)) & (high > low)
    gains = np.clip((np.abs(plain) - np.abs(residuals)) / scale, -1, 1)
    if not is_clear_gain(np.nansum(gains, 1), judge.groups):
        factors = np.where(is_wild.any(1), factors, 1.0)
    return RowTrust(factors, is_wild)


def robust_scale(residuals: np.ndarray) -> np.ndarray:
    """Measure residuals by their median size.

    :param residuals: [N, T], with NaN where unknown.
    :return: [T], the standard deviation if they are normal.
    """
    return _MAD_TO_STD * np.nanmedian(np.abs(residuals), 0) + _LEAST_SCALE
