"""Scores for right-censored times. y is [N, 2]: the time, and 1 if the event was seen then."""

import numpy as np
from scipy import integrate, stats

_PAIRS_AT_ONCE = 2**22
_TIED_RISKS = 1e-8


def concordance(y: np.ndarray, risk: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Harrell's C: of the pairs whose order is known, the share in which the earlier event has the higher risk."""
    (time, event), weights = y.T, np.ones(len(y)) if weights is None else np.ravel(weights)
    events, right, pairs = np.flatnonzero(event), 0.0, 0.0
    for rows in np.array_split(events, len(events) * len(y) // _PAIRS_AT_ONCE + 1):
        later = (time > time[rows, None]) | ((time == time[rows, None]) & (event == 0))
        gaps = risk[rows, None] - risk
        right += weights[rows] @ (later * np.where(np.abs(gaps) <= _TIED_RISKS, 0.5, gaps > 0)) @ weights
        pairs += weights[rows] @ later @ weights
    return float(right / pairs) if pairs else np.nan


def kaplan_meier(y: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The share of the rows that has had no event until each time, allowing for censoring."""
    return stats.ecdf(stats.CensoredData.right_censored(y[:, 0], y[:, 1] == 0)).sf.evaluate(times)


def integrated_brier_score(y: np.ndarray, survival: np.ndarray, times: np.ndarray) -> float:
    """The squared error of the curves [N, K], averaged over those of the times [K] at which some row is still followed.

    Rows are weighted by the inverse chance of not yet being censored (Graf et al., 1999).
    """
    time, event = y[:, :1], y[:, 1:]
    survival, times = survival[:, times < time.max()], times[times < time.max()]
    if not len(times):
        return np.nan
    # An event comes before a censoring at the same time.
    censorings = np.c_[np.where(event == 1, np.nextafter(time, -np.inf), time), 1 - event]
    uncensored = kaplan_meier(censorings, np.minimum(time, times))
    errors = np.where(time > times, (1 - survival) ** 2, event * survival**2) / np.where(uncensored, uncensored, np.inf)
    return float(integrate.trapezoid(errors.mean(0), times) / np.ptp(times) if len(times) > 1 else errors.mean())
