"""The intervals of discrete time in which the hazard is estimated. y is [N, 2]: the time, and the event's cause.

A cause counts from 1, and 0 is none. N counts rows, C causes and K intervals.
"""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from mvdgp_tf.outcomes.base import TINY

_EVENTS_PER_INTERVAL = 4
_MOST_INTERVALS = 32
_LULL = 0.05  # a stretch without events is a lull if it is this share of the time to the last event
# Added to each interval's counts, so that its hazard is neither zero nor infinite.
_PRIOR_EVENTS = 0.01
_PRIOR_SURVIVORS = 0.5
_PRIOR_MIX = 1.0  # events in each interval whose causes are mixed as over all time


@dataclass(frozen=True)
class Intervals:
    """K spans of time, each of which includes its end. The first starts at 0, and the last ends at the last event."""

    ends: np.ndarray  # [K]
    causes: int = 1

    @classmethod
    def of(cls, y: np.ndarray) -> "Intervals":
        """Cut time into intervals with about as many events in each. Tied times are never parted.

        :param y: the training rows' times and events.
        :return: the intervals.
        """
        times = _event_times(y)
        if not len(times):
            raise ValueError("y has no event: every time is censored, so there is no risk to learn.")
        count = np.clip(len(times) // _EVENTS_PER_INTERVAL, 1, _MOST_INTERVALS)
        ends = np.quantile(times, np.arange(1, count + 1) / count, method="inverted_cdf")
        # Events at time 0 get an interval of no length, so that the curves start below 1.
        return cls(np.unique(np.r_[ends, times[times == 0]]), int(y[:, 1].max()))

    def exposure(self, y: Any, xp: ModuleType = np) -> tuple[Any, Any]:
        """Spread each row over the intervals, as a life table does.

        :param y: times and events, as an array or a tensor.
        :param xp: NumPy or TensorFlow, to match.
        :return: the share of each interval that a row is known to survive, and 1 in that of its event; [N, K] each.
        """
        time = y[:, :1]
        event = xp.minimum(y[:, 1:], 1.0)
        is_inside = (time > np.r_[-1.0, self.ends[:-1]]) & (time <= self.ends)
        events = xp.where(is_inside, event, 0.0 * event)
        widths = np.maximum(np.diff(self.ends, prepend=0.0), TINY)
        passed = xp.maximum(1.0 - xp.maximum(self.ends - time, 0.0) / widths, 0.0)
        return passed * (1.0 - events), events

    def hazards(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Estimate the hazard that each interval adds if all rows have one risk, as in Kaplan and Meier's curve.

        :param y: times and events.
        :param weights: [N].
        :return: [C, K].
        """
        survived, events = self.exposure(y)
        total = np.log1p((weights @ events + _PRIOR_EVENTS) / (weights @ survived + _PRIOR_SURVIVORS))
        counts = (weights * self._has_cause(y).T) @ events  # [C, K]
        overall = counts.sum(1, keepdims=True) + _PRIOR_EVENTS
        counts = counts + _PRIOR_MIX * overall / overall.sum()
        return total * counts / counts.sum(0)

    def residuals(self, y: np.ndarray, hazards: np.ndarray, emphasis: np.ndarray | float = 1.0) -> np.ndarray:
        """Compute the martingale residuals in discrete time: the log likelihood's slope in each cause's risk, at 0.

        :param y: times and events.
        :param hazards: [C, K].
        :param emphasis: a factor on the risk in each interval, [K].
        :return: [N, C].
        """
        survived, events = self.exposure(y)
        total = hazards.sum(0)
        # An event falls somewhere within its interval, so the row has met only a part of that interval's hazard.
        met = hazards / total * (1 - total / np.expm1(total))
        observed = self._has_cause(y) * (events * emphasis).sum(1, keepdims=True)
        return observed - (events * emphasis) @ met.T - (survived * emphasis) @ hazards.T

    def _has_cause(self, y: np.ndarray) -> np.ndarray:
        return y[:, 1:] == np.arange(1, self.causes + 1)  # [N, C]

    def timeline(self, y: np.ndarray) -> np.ndarray:
        """Say when, within each interval, its hazard falls due: when its events were seen, and not in a lull.

        The timeline follows the count of events exactly at the first event, at each interval's end and around each
        lull, and runs straight in between, so that it need not hold every row's time.

        :param y: the times and events that the intervals were cut for.
        :return: [J, 2]: increasing times, and how many intervals' hazards are due by then.
        """
        times = np.sort(_event_times(y))
        lulls = np.flatnonzero(np.diff(times) > _LULL * times[-1])
        anchors = np.unique(np.r_[times[0], self.ends, times[lulls], times[lulls + 1]])
        knots = np.unique(np.r_[np.nextafter(anchors, -np.inf), anchors])  # each with the instant before it
        events_by_knot = np.searchsorted(times, knots, side="right")
        events_by_end = np.searchsorted(times, self.ends, side="right")
        due = np.interp(events_by_knot, np.r_[0, events_by_end], np.arange(len(self.ends) + 1))
        return np.column_stack([knots, due])


def _event_times(y: np.ndarray) -> np.ndarray:
    return y[y[:, 1] > 0, 0]
