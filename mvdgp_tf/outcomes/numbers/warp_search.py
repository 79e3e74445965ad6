"""Chooses each target's `Warp` by a quick model's residuals out of sample. N counts rows and T targets."""

import numpy as np
import pandas as pd
from scipy import stats

from mvdgp_tf.metrics.significance import is_clear_gain
from mvdgp_tf.outcomes.choosing import Judge, Smoother
from mvdgp_tf.outcomes.numbers.outliers import robust_scale, weigh_rows
from mvdgp_tf.outcomes.numbers.warp import Warp

_FEWEST_VALUES = 20  # of a target that may be warped
_MARGINS = (0.3, 0.1, 0.03, 0.01)  # from the most extreme target to the anchor, as shares of their range
_WIDTH_PER_MARGIN = 0.1
_CENTRAL_WIDTHS = (1.0, 3.0)  # in median absolute deviations
_FREEDOM = 4  # of the Student's t that judges residuals, so that one wild target can't decide
_SCALE_STEPS = 5
_LEAST_GAIN = 0.1  # in nats per row: a warp makes the mean less direct, so it must be worth something
_LEAST_SCALE = 1e-6
_MOST_JUDGED_ROWS = 2000


def choose_warp(y: np.ndarray, zero: np.ndarray, judge: Judge) -> tuple[Warp, Smoother]:
    """Warp each target whose density clearly gains by it out of sample, unless its squared error clearly loses.

    :param y: standardised targets, [N, T], with NaN where unknown.
    :param zero: [T], where 0 in the targets' own units lies among them.
    :param judge: gives the quick model.
    :return: the warp; and a smoother that suits the warped targets.
    """
    tune, weights, groups = judge
    groups = groups[_judged(len(y))]
    # Tuned to the ranks, the smoother favours no warp, and no wild target spoils it.
    table = pd.DataFrame(y)
    smoother = tune(stats.norm.ppf(table.rank() / (table.count() + 1)), weights)
    plain = Warp.none(y.shape[1])
    candidates = [_candidates(column[~np.isnan(column)], origin) for column, origin in zip(y.T, zero, strict=True)]
    targets = np.repeat(np.arange(y.shape[1]), list(map(len, candidates)))
    side_by_side = Warp(*np.concatenate(candidates).T)
    log_densities, _ = _scores(side_by_side, y[:, targets], weights, smoother)

    best = np.array(plain)
    for target in range(y.shape[1]):
        own = np.flatnonzero(targets == target)  # the first is no warp
        winner = own[np.nansum(log_densities[:, own], 0).argmax()]
        if _is_worth_it(log_densities[:, winner] - log_densities[:, own[0]], groups):
            best[:, target] = np.array(side_by_side)[:, winner]
    warp = Warp(*best)
    if not warp.width.any():
        return plain, smoother

    def at_its_best(rival: Warp) -> tuple[np.ndarray, np.ndarray]:
        """With a kernel of its own, and with its own outliers set aside: one wild target is no reason to warp."""
        z = rival.apply(y)
        robust = weights * weigh_rows(z, judge, smoother).factors
        return _scores(rival, y, robust, tune(z, robust))

    with_warp, errors_with = at_its_best(warp)
    without, errors_without = at_its_best(plain)
    for target in range(y.shape[1]):
        losses = (errors_with - errors_without)[:, target] / (np.nanmean(errors_without[:, target]) + _LEAST_SCALE)
        harms_mean = is_clear_gain(np.nan_to_num(losses), groups)
        if harms_mean or not _is_worth_it((with_warp - without)[:, target], groups):
            best[:, target] = np.array(plain)[:, target]
    return Warp(*best), smoother


def _candidates(y: np.ndarray, zero: float) -> np.ndarray:
    """[warps, 4] for one target, with no warp first. They are rounded, so that they give away no row's target."""
    places = []
    if len(np.unique(y)) >= _FEWEST_VALUES:
        for margin in np.ptp(y) * np.array(_MARGINS):
            width = _rounded(_WIDTH_PER_MARGIN * margin)
            step = _rounded(margin)
            places += [(step * (np.floor(y.min() / step) - 1), width), (step * (np.ceil(y.max() / step) + 1), width)]
        if y.min() > zero:
            places.append((zero, _rounded(_WIDTH_PER_MARGIN * (y.min() - zero))))
        spread = np.median(np.abs(y - np.median(y)))
        places += [(np.median(y), _rounded(factor * spread)) for factor in _CENTRAL_WIDTHS if spread > 0]
    warped = [np.arcsinh((y - anchor) / width) for anchor, width in places]
    return np.array(
        [(0.0, 0.0, 0.0, 1.0), *((*place, z.mean(), z.std()) for place, z in zip(places, warped, strict=True))]
    )


def _rounded(size: float) -> float:
    return float(f"{size:.0e}")


def _scores(warp: Warp, y: np.ndarray, weights: np.ndarray, smoother: Smoother) -> tuple[np.ndarray, np.ndarray]:
    """For some rows out of sample, the log densities of y and the squared errors of its mean; [rows, T] each."""
    z = warp.apply(y)
    judged = _judged(len(y))
    predicted = smoother(z, weights)[judged]
    residuals = z[judged] - predicted
    scale = robust_scale(residuals)
    for _ in range(_SCALE_STEPS):  # towards its maximum likelihood, by EM
        precisions = (_FREEDOM + 1) / (_FREEDOM + (residuals / scale) ** 2)
        scale = np.sqrt(np.nanmean(precisions * residuals**2, 0)) + _LEAST_SCALE
    mean, _ = warp.moments(predicted, np.nanmean(residuals**2, 0))
    return stats.t.logpdf(residuals, _FREEDOM, scale=scale) + warp.log_slope(y[judged]), (y[judged] - mean) ** 2


def _judged(rows: int) -> slice:
    return slice(None, None, -(-rows // _MOST_JUDGED_ROWS))


def _is_worth_it(gains: np.ndarray, groups: np.ndarray) -> bool:
    return is_clear_gain(np.nan_to_num(gains), groups) and np.nanmean(gains) > _LEAST_GAIN
