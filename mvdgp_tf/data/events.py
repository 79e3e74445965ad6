"""Right-censored times, as a matrix [N, 2] of the time and whether the event was seen, and their intervals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mvdgp_tf.data.frames import to_native

_EVENTS_PER_INTERVAL, _MOST_INTERVALS = 4, 32
_FORMS = (
    'a DataFrame or a structured array with the fields "time" and "event", or scikit-survival\'s array of a Boolean '
    "field and then the time"
)


def is_survival(y: object) -> bool:
    """Whether y has one of the forms that `as_events` takes."""
    return _fields(to_native(y)) is not None


def as_events(y: Any) -> pd.DataFrame | np.ndarray:
    """[N, 2], with a frame's index. A row that lacks its time or its event is NaN."""
    if (fields := _fields(y := to_native(y))) is None:
        raise ValueError(f"A survival outcome y must be {_FORMS}.")
    columns = []
    for field, words in zip(fields, ("numbers", "1 or True for an event, and 0 or False for none"), strict=True):
        try:
            columns.append(pd.Series(y[field]).to_numpy(float, na_value=np.nan))
        except (TypeError, ValueError) as error:
            raise ValueError(f"The field {field!r} of y must hold {words}: {error}.") from None
        if pd.Series(y[field]).dtype.kind in "mM":
            raise ValueError(f"The field {field!r} of y holds dates or durations. Turn it into numbers, such as days.")
    events = np.stack(columns, 1)
    events[np.isnan(events).any(1)] = np.nan
    check_events(events)
    return pd.DataFrame(events, y.index, ["time", "event"]) if isinstance(y, pd.DataFrame) else events


def _fields(y: object) -> tuple[str, str] | None:
    """The names of the time and the event."""
    is_frame = isinstance(y, pd.DataFrame)
    names = list(y.columns) if isinstance(y, pd.DataFrame) else getattr(getattr(y, "dtype", None), "names", None) or []
    if {"time", "event"} <= set(names):
        return "time", "event"
    return (names[1], names[0]) if not is_frame and len(names) == 2 and y.dtype[0].kind == "b" else None  # type: ignore[attr-defined]


def check_events(y: np.ndarray) -> np.ndarray:
    if y.shape[1] != 2:
        raise ValueError(f"A survival outcome has two columns, the time and the event, but y has {y.shape[1]}.")
    time, event = y.T
    if len(rows := np.flatnonzero((time < 0) | np.isinf(time))):
        raise ValueError(f"Times must be finite and not negative, but the time at row {rows[0]} is {time[rows[0]]:g}.")
    if len(rows := np.flatnonzero(~np.isin(event, (0, 1)) & ~np.isnan(event))):
        raise ValueError(f"The event must be 1 (seen) or 0 (censored), but is {event[rows[0]]:g} at row {rows[0]}.")
    return y


@dataclass(frozen=True)
class Intervals:
    """K spans of time, each of which includes its end. The first starts at 0, and the last ends at the last event."""

    ends: np.ndarray

    @classmethod
    def of(cls, y: np.ndarray) -> "Intervals":
        """With about as many events in each. Tied times are never parted."""
        times = y[y[:, 1] == 1, 0]
        if not len(times):
            raise ValueError("y has no event: every time is censored, so there is no risk to learn.")
        count = np.clip(len(times) // _EVENTS_PER_INTERVAL, 1, _MOST_INTERVALS)
        ends = np.quantile(times, np.arange(1, count + 1) / count, method="inverted_cdf")
        # Events at time 0 get an interval of no length, so that the curves start below 1.
        return cls(np.unique(np.r_[ends, times[times == 0]]))

    def shares(self, times: Any, xp: Any = np) -> Any:
        """[N, K]: how much of each interval has passed at the times [N, 1]. `xp` is NumPy or TensorFlow."""
        widths = np.diff(self.ends, prepend=0.0)
        return xp.maximum(1.0 - xp.maximum(self.ends - times, 0.0) / np.maximum(widths, 1e-300), 0.0)

    def exposure(self, y: Any, xp: Any = np) -> tuple[Any, Any]:
        """[N, K] twice: the share of each interval that a row is known to survive, and 1 in that of its event."""
        time, event = y[:, :1], y[:, 1:]
        inside = (time > np.r_[-1.0, self.ends[:-1]]) & (time <= self.ends)
        struck = xp.where(inside, event, 0.0 * event)
        return self.shares(time, xp) * (1.0 - struck), struck

    def hazards(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """[K]: the hazard that each interval adds if all rows have one risk, as in Kaplan and Meier's curve."""
        survived, struck = (weights @ part for part in self.exposure(y))
        return np.log1p((struck + 0.01) / (survived + 0.5))

    def residuals(self, y: np.ndarray, hazards: np.ndarray) -> np.ndarray:
        """[N, 1]: the log likelihood's slope in the risk at 0, which is the martingale residual in discrete time."""
        survived, struck = self.exposure(y)
        return (struck @ (hazards / np.expm1(hazards)) - survived @ hazards)[:, None]
