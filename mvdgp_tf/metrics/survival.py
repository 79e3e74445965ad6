"""Scores for right-censored times. y is [N, 2]: the time, and 1 if the event was seen then."""

import numpy as np
from scipy import integrate, stats

_PAIRS_AT_ONCE = 2**22  # 32 MB for each matrix of pairs
_TIED_RISKS = 1e-8  # as in scikit-survival


def concordance(y: np.ndarray, risk: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Compute Harrell's C.

    :param y: [N, 2].
    :param risk: [N].
    :param weights: [N], 1 by default.
    :return: of the pairs whose order is known, the share in which the earlier event has the higher risk.
    """
    (time, event) = y.T
    weights = np.ones(len(y)) if weights is None else np.ravel(weights)
    events = np.flatnonzero(event)
    right = 0.0
    pairs = 0.0
    for rows in np.array_split(events, len(events) * len(y) // _PAIRS_AT_ONCE + 1):
        later = (time > time[rows, None]) | ((time == time[rows, None]) & (event == 0))
        gaps = risk[rows, None] - risk
        right += weights[rows] @ (later * np.where(np.abs(gaps) <= _TIED_RISKS, 0.5, gaps > 0)) @ weights
        pairs += weights[rows] @ later @ weights
    return float(right / pairs) if pairs else np.nan


def kaplan_meier(y: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Estimate the survival curve, allowing for censoring.

    :param y: [N, 2].
    :param times: of any shape.
    :return: the share of the rows that has had no event until each time.
    """
    return stats.ecdf(stats.CensoredData.right_censored(y[:, 0], y[:, 1] == 0)).sf.evaluate(times)


def integrated_brier_score(y: np.ndarray, survival: np.ndarray, times: np.ndarray) -> float:
    """Score survival curves. Rows are weighted by the inverse chance of not yet being censored (Graf et al., 1999).

    :param y: [N, 2].
    :param survival: the curves, [N, K].
    :param times: [K].
    :return: their squared error, averaged over the times at which some row is still followed.
    """
    time = y[:, :1]
    event = y[:, 1:]
    survival = survival[:, times < time.max()]
    times = times[times < time.max()]
    if not len(times):
        return np.nan
    # An event comes before a censoring at the same time.
    censorings = np.c_[np.where(event == 1, np.nextafter(time, -np.inf), time), 1 - event]
    uncensored = kaplan_meier(censorings, np.minimum(time, times))
    errors = np.where(time > times, (1 - survival) ** 2, event * survival**2) / np.where(uncensored, uncensored, np.inf)
    return float(integrate.trapezoid(errors.mean(0), times) / np.ptp(times) if len(times) > 1 else errors.mean())
