"""Statistics of right-censored times. y is [N, 2]: the time, and the cause of the event from 1, or 0 for none.

They come from lifelines and SciPy where those have them. lifelines is slow to import, so that waits until it is needed.
"""

import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
from scipy.special import ndtri

from mvdgp_tf.metrics.intervals import Estimate

_PAIRS_AT_ONCE = 2**22  # 32 MB for each matrix of pairs
_TIED_RISKS = 1e-8  # as in scikit-survival
_Z = ndtri(0.975)


def of_cause(y: np.ndarray, cause: int) -> np.ndarray:
    """Take the other causes as censoring, as a cause-specific hazard does.

    :param y: [N, 2].
    :param cause: from 1.
    :return: the times, and 1 for an event of that cause.
    """
    return np.column_stack([y[:, 0], y[:, 1] == cause])


def concordance(y: np.ndarray, risk: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Compute Harrell's C. Unlike that of lifelines, it takes weights.

    :param y: [N, 2], with one cause.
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
    from scipy import stats

    return stats.ecdf(stats.CensoredData.right_censored(y[:, 0], y[:, 1] == 0)).sf.evaluate(times)


def aalen_johansen(y: np.ndarray, times: np.ndarray, cause: int = 1) -> Estimate:
    """Estimate a cause's cumulative incidence (Aalen and Johansen, 1978). That of lifelines parts ties at random.

    With one cause it is 1 less Kaplan and Meier's curve, and its band is Greenwood's on the log-log scale.

    :param y: [N, 2].
    :param times: [K].
    :param cause: from 1.
    :return: the share of the rows that has had an event of that cause by each time, [K].
    """
    distinct, places, leaving = np.unique(y[:, 0], return_inverse=True, return_counts=True)
    at_risk = leaving[::-1].cumsum()[::-1].astype(float)
    events = np.bincount(places, y[:, 1] > 0)
    own = np.bincount(places, y[:, 1] == cause)
    before = np.r_[1.0, np.cumprod(1 - events / at_risk)[:-1]]  # the survival just before each time
    F = np.cumsum(before * own / at_risk)

    # By the delta method: sum_j a_j (F - F_j)^2 + b_j - 2 c_j (F - F_j), over the times j up to each.
    a = events / (at_risk * np.maximum(at_risk - events, 1))
    b = before**2 * own * (at_risk - own) / at_risk**3
    c = before * own / at_risk**2
    variance = F**2 * a.cumsum() - 2 * F * (a * F + c).cumsum() + (a * F**2 + b + 2 * c * F).cumsum()

    reached = np.searchsorted(distinct, times, side="right")
    free = np.r_[1.0, (1 - F).clip(0.0, 1.0)][reached]
    std = np.sqrt(np.r_[0.0, variance.clip(0.0)])[reached]
    with np.errstate(all="ignore"):
        power = np.nan_to_num(np.exp(_Z * std / (free * np.log(free))), nan=1.0)
        return Estimate(1 - free, 1 - free**power, 1 - free ** (1 / power))


def brier_scores(y: np.ndarray, incidence: np.ndarray, times: np.ndarray, cause: int = 1) -> np.ndarray:
    """Score predicted risks, with rows weighted by the inverse chance of not yet being censored (Graf et al., 1999).

    :param y: [N, 2].
    :param incidence: each row's chance of an event of the cause by each time, [N, K].
    :param times: [K].
    :param cause: from 1.
    :return: the mean squared error at each time, [K]; NaN once no row is followed.
    """
    errors = censoring_weights(y, times) * np.square(_is_case(y, times, cause) - incidence)
    return np.where(times < y[:, 0].max(), errors.mean(0), np.nan)


def integrated_brier_score(y: np.ndarray, survival: np.ndarray, times: np.ndarray, cause: int = 1) -> float:
    """Score whole curves.

    :param y: [N, 2].
    :param survival: each row's chance of no event of the cause by each time, [N, K].
    :param times: [K].
    :param cause: from 1.
    :return: the `brier_scores`, averaged over the times at which some row is still followed.
    """
    from scipy import integrate

    is_followed = times < y[:, 0].max()
    times = times[is_followed]
    if not len(times):
        return np.nan
    errors = brier_scores(y, 1 - survival[:, is_followed], times, cause)
    return float(integrate.trapezoid(errors, times) / np.ptp(times) if len(times) > 1 else errors[0])


def time_dependent_auc(y: np.ndarray, incidence: np.ndarray, times: np.ndarray, cause: int = 1) -> np.ndarray:
    """Compute the cumulative/dynamic AUC (Uno et al., 2007). A row with another cause is among those without the event.

    :param y: [N, 2].
    :param incidence: each row's risk of an event of the cause by each time, or any score that ranks them so; [N, K].
    :param times: [K].
    :param cause: from 1.
    :return: how often a row that has had the event by each time ranks above one that has not, [K]; NaN without both.
    """
    from sklearn.metrics import roc_auc_score

    weights = censoring_weights(y, times)
    is_case = _is_case(y, times, cause)
    scores = np.full(len(times), np.nan)
    for place in np.flatnonzero((weights * is_case).any(0) & (times < y[:, 0].max())):
        scores[place] = roc_auc_score(is_case[:, place], incidence[:, place], sample_weight=weights[:, place])
    return scores


def log_rank(y: np.ndarray, groups: np.ndarray) -> float:
    """Test whether groups of rows differ in their hazard.

    :param y: [N, 2], with one cause.
    :param groups: a label for each row.
    :return: the p-value of the log-rank test; NaN without an event, or a second group.
    """
    from lifelines.statistics import multivariate_logrank_test

    if len(np.unique(groups)) < 2 or not y[:, 1].any():
        return np.nan
    return float(multivariate_logrank_test(y[:, 0], groups, y[:, 1]).p_value)


def hazard_ratios(y: np.ndarray, groups: np.ndarray, count: int) -> Estimate:
    """Compare each group of rows with the first, by Cox regression.

    :param y: [N, 2], with one cause.
    :param groups: each row's, from 0.
    :param count: of the groups.
    :return: the ratios of all but the first, [count - 1]; NaN where either group has no event, or none is finite.
    """
    from lifelines import CoxPHFitter
    from lifelines.exceptions import ConvergenceError, ConvergenceWarning

    logs = np.full((3, count), np.nan)
    with_events = np.unique(groups[y[:, 1] > 0])
    if len(with_events) > 1 and with_events[0] == 0:
        table = pd.DataFrame({f"group {group}": groups == group for group in with_events[1:]}, dtype=float)
        table = table.assign(time=y[:, 0], event=y[:, 1])[np.isin(groups, with_events)]
        with warnings.catch_warnings(), suppress(ConvergenceError, ConvergenceWarning):
            warnings.simplefilter("error", ConvergenceWarning)
            cox = CoxPHFitter().fit(table, "time", "event")
            logs[:, with_events[1:]] = np.c_[cox.params_, cox.confidence_intervals_].T
    return Estimate(*np.exp(logs[:, 1:]))


def _is_case(y: np.ndarray, times: np.ndarray, cause: int) -> np.ndarray:
    return (y[:, :1] <= times) & (y[:, 1:] == cause)  # [N, K]


def censoring_weights(y: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Weigh the rows whose state at some times is known, so that they stand for the censored ones too.

    :param y: [N, 2].
    :param times: [K].
    :return: [N, K]: 0 for a row that was censored by each time, and otherwise 1 over its chance of not having been.
    """
    time = y[:, :1]
    has_event = y[:, 1:] > 0
    # An event comes before a censoring at the same time.
    censorings = np.c_[np.where(has_event, np.nextafter(time, -np.inf), time), ~has_event]
    uncensored = kaplan_meier(censorings, np.minimum(time, times))
    return ((time > times) | has_event) / np.where(uncensored, uncensored, np.inf)
