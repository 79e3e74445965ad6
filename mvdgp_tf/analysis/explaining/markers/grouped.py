"""Sums and means by group, and Welch's test for rows that may be grouped.

N counts rows, G groups and K columns. Groups are codes from 0.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse, special, stats

from mvdgp_tf.data.views import Matrix
from mvdgp_tf.outcomes.base import TINY

_TIED_DECIMALS = 9  # standard scores that agree so far differ only by rounding


class WelchTest(NamedTuple):
    """For each column: the log of its two-sided p-value, its t, and the outcome's least-squares slope on it."""

    log_p: np.ndarray
    t: np.ndarray
    slope: np.ndarray


def group_sums(x: Matrix, groups: np.ndarray, weights: np.ndarray | None = None) -> Matrix:
    """Add up each group's rows.

    :param x: [N, K], dense or sparse.
    :param groups: [N].
    :param weights: [N], 1 by default.
    :return: [G, K], in the form of x.
    """
    weights = np.ones(len(groups)) if weights is None else weights
    return sparse.csr_matrix((weights, (groups, np.arange(len(groups))))) @ x


def group_means(x: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Average each group's known values.

    :param x: [N, K], which may be NaN.
    :param groups: [N].
    :return: [G, K], NaN where a group has none.
    """
    counts = group_sums(~np.isnan(x), groups)
    return group_sums(np.nan_to_num(x), groups) / np.where(counts, counts, np.nan)


def deviations(x: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Centre each group.

    :param x: [N, K], which may be NaN.
    :param groups: [N].
    :return: [N, K], with 0 for NaN.
    """
    return np.nan_to_num(x - group_means(x, groups)[groups])


def welch_test(x: np.ndarray, outcome: np.ndarray, groups: np.ndarray | None = None) -> WelchTest:
    """Test each column's slope on an outcome, allowing for unequal variances.

    The variance is the sandwich with Bell and McCaffrey's (2002) correction for leverage, and the degrees of freedom
    are one less than the effective number of clusters (Carter, Schnepel and Steigerwald, 2017). For two classes this
    t is Welch's (1947), and for pairs of rows it is that of the paired t-test.

    Two guards keep skewed and discrete noise out. The p-value is at least Student's, since a few cases may be alike by
    chance. It is also at least the chance of this very order of the column's values, which ties make large.

    :param x: standard scores [N, K], NaN for the cells to leave out.
    :param outcome: [N], NaN for the rows to leave out.
    :param groups: [N]. If given, only differences within groups count, and a group is the independent unit.
    :return: each column's test.
    """
    known = ~np.isnan(x) & ~np.isnan(outcome)[:, None]  # [N, K]
    centred_in = np.zeros(len(x), int) if groups is None else groups
    clusters = np.arange(len(x)) if groups is None else groups
    x = deviations(np.where(known, x, np.nan), centred_in)
    r = deviations(np.where(known, outcome[:, None], np.nan), centred_in)
    scores = group_sums(x * r, clusters)  # [G, K]
    information = group_sums(r**2, clusters)  # [G, K]
    total = information.sum(0) + TINY
    shares = information / total
    score = scores.sum(0)
    size = np.square(x).sum(0)

    # A group's own mean takes up no slope, but the one mean of all rows does.
    leverage = shares + (1 / np.maximum(known.sum(0), 1) if groups is None else 0.0)
    sandwich = np.sum((scores - shares * score) ** 2 / np.maximum(1 - leverage, np.finfo(float).eps), 0)
    residual_freedom = known.sum(0) - np.count_nonzero(group_sums(known, centred_in), 0) - 1
    student = (size * total - score**2) / np.maximum(residual_freedom, 1)
    freedom = np.minimum(1 / (np.square(shares).sum(0) + TINY) - 1, residual_freedom)

    is_usable = (freedom > 0.5) & (size > 10.0**-_TIED_DECIMALS)  # less is a single case, or a constant
    variances = np.maximum([sandwich, student], np.finfo(float).eps * size * total + TINY)
    both = np.where(is_usable, score / np.sqrt(variances), 0.0)  # [2, K]
    p = 2 * stats.t.sf(np.abs(both), np.where(is_usable, [freedom, residual_freedom], 1.0))
    t = np.choose(p.argmax(0), both)
    log_p = np.maximum(np.log(p.max(0) + TINY), log_chance_of_order(np.where(known, x, np.nan)))
    return WelchTest(log_p, t, np.divide(score, size, out=np.zeros_like(score), where=is_usable))


def log_chance_of_order(x: np.ndarray) -> np.ndarray:
    """Compute the chance that shuffling a column leaves it as it is: the product of its ties' factorials, over N!.

    :param x: [N, K], NaN for the cells to leave out.
    :return: its logarithm, [K].
    """
    ordered = np.sort(x.round(_TIED_DECIMALS), 0)
    places = np.arange(len(x))[:, None]
    is_new = np.diff(ordered, axis=0, prepend=np.nan) != 0
    place_in_tie = places - np.maximum.accumulate(places * is_new) + 1
    return np.log(place_in_tie).sum(0) - special.gammaln(np.sum(~np.isnan(x), 0) + 1)
