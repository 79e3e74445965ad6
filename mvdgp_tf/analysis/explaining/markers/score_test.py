"""Rao's score test of many columns at once. N counts rows, D and K columns, and Q classes, labels or targets."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from mvdgp_tf.analysis.explaining.markers.grouped import deviations
from mvdgp_tf.outcomes.base import TINY

ROUNDING = 1e-12
"""A smaller share of a variance is only rounding error."""

_LARGEST_SCORE = 3.0  # in standard deviations; heavy tails would let one row make a product
_LEAST_SIZE = 1e-9  # a standardised column with a smaller sum of squares is constant
_LEAST_LOG_P = -700  # below this the tail of chi-squared underflows


class ColumnTest(NamedTuple):
    """For each column: the log of its p-value, the output that it goes with most, and its slope and z there."""

    log_p: np.ndarray
    output: np.ndarray
    slope: np.ndarray
    z: np.ndarray


def score_test(
    sums: np.ndarray, sizes: np.ndarray, weighted: np.ndarray, r: np.ndarray, freedom: np.ndarray
) -> ColumnTest:
    """Test each column x against the residuals r of every output.

    :param sums: of x r, [D, Q].
    :param sizes: the sums of x², [D, Q].
    :param weighted: the sums of x² r², [D, Q].
    :param r: [N, Q].
    :param freedom: the residuals' degrees of freedom, [Q].
    :return: each column's test.
    """
    # The larger of the usual variance and the sandwich's: neither a rare word in a rare class nor an outlier passes.
    variance = np.maximum(sizes * np.square(r).sum(0) / np.maximum(freedom, 1), weighted)
    usable = (sizes > _LEAST_SIZE) & (variance > 0)
    z = np.divide(sums, np.sqrt(variance), out=np.zeros_like(sums), where=usable)
    slopes = np.divide(sums, sizes, out=np.zeros_like(sums), where=usable)
    rows = np.arange(len(z))
    best = np.abs(z).argmax(1)
    count = z.shape[1]
    log_p = np.log(2 * count) + stats.norm.logsf(np.abs(z[rows, best]))
    if count > 1:  # many small effects add up; Satterthwaite's scale allows for outputs that are correlated
        unit = r / (np.linalg.norm(r, axis=0) + TINY)
        scale = max(np.square(unit.T @ unit).sum() / count, 1.0)
        together = stats.chi2.logsf(np.square(z).sum(1) / scale, count / scale)
        log_p = np.log(2) + np.minimum(log_p, np.maximum(together, _LEAST_LOG_P))
    return ColumnTest(log_p, best, slopes[rows, best], z[rows, best])


def residuals_of(codes: np.ndarray, basis: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """What neither the groups' means nor some columns explain.

    :param codes: [N, Q], which may be NaN.
    :param basis: [N, K], orthonormal and centred.
    :param groups: [N].
    :return: [N, Q], with 0 for NaN.
    """
    centred = deviations(codes, groups)
    unexplained = centred - basis @ (basis.T @ centred)
    unexplained *= np.square(unexplained).sum(0) > ROUNDING * np.square(centred).sum(0)
    return deviations(np.where(np.isnan(codes), np.nan, unexplained), groups)


def winsorised(x: np.ndarray) -> np.ndarray:
    """Cut off far tails.

    :param x: standard scores, [N, K].
    :return: the scores, centred again.
    """
    clipped = np.clip(x, -_LARGEST_SCORE, _LARGEST_SCORE)
    return clipped - clipped.mean(0)


def product_tests(x: np.ndarray, codes: np.ndarray, strong: np.ndarray) -> tuple[ColumnTest, ColumnTest, np.ndarray]:
    """Test the squares and the products of some columns.

    :param x: centred, [N, K].
    :param codes: [N, Q], which may be NaN.
    :param strong: the centred columns that first explain what they can.
    :return: the test of each column's square, that of its best product, and its partner in that.
    """
    r = residuals_of(codes, np.linalg.qr(strong)[0], np.zeros(len(codes), int))
    known = (~np.isnan(codes)).astype(float)
    x = winsorised(x)
    squares = np.square(x)
    count = x.shape[1]
    freedom = known.sum(0) - 1 - strong.shape[1]
    curved = squares - squares.mean(0) - x * np.sum(x * squares, 0) / (squares.sum(0) + TINY)
    alone = score_test(curved.T @ r, np.square(curved).T @ known, np.square(curved).T @ r**2, r, freedom)

    def sums(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.stack([(columns.T * weight) @ columns for weight in weights.T], 2).reshape(count**2, -1)

    pairs = score_test(sums(x, r), sums(squares, known), sums(squares, r**2), r, freedom)
    log_p = np.where(np.eye(count), np.inf, pairs.log_p.reshape(count, count) + np.log(max(count - 1, 1)))
    partners = log_p.argmin(1)
    best = np.arange(count) * count + partners
    return alone, ColumnTest(log_p.min(1), *(part[best] for part in pairs[1:])), partners
