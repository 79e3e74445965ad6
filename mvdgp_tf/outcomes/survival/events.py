"""Users' right-censored times, as a matrix [N, 2] of the time and whether the event was seen."""

import numpy as np
import pandas as pd

from mvdgp_tf.data.frames import to_native
from mvdgp_tf.data.views import PerRow

_FORMS = (
    'a DataFrame or a structured array with the fields "time" and "event", or scikit-survival\'s array of a Boolean '
    "field and then the time"
)


def is_survival(y: PerRow) -> bool:
    """Tell whether y holds times and events.

    :param y: as the user gave it.
    :return: whether it has one of the forms that `as_events` takes.
    """
    return _fields(to_native(y)) is not None


def as_events(y: PerRow) -> pd.DataFrame | np.ndarray:
    """Read times and events.

    :param y: a DataFrame or a structured array. Durations count in days.
    :return: [N, 2], with a frame's index. A row that lacks its time or its event is NaN.
    """
    y = to_native(y)
    fields = _fields(y)
    if fields is None:
        raise ValueError(f"A survival outcome y must be {_FORMS}.")
    time = _as_numbers(pd.Series(y[fields[0]]), fields[0], "numbers")
    event = _as_numbers(pd.Series(y[fields[1]]), fields[1], "1 or True for an event, and 0 or False for none")
    events = np.column_stack([time, event])
    events[np.isnan(events).any(1)] = np.nan
    check_events(events)
    return pd.DataFrame(events, y.index, ["time", "event"]) if isinstance(y, pd.DataFrame) else events


def check_events(y: np.ndarray) -> np.ndarray:
    """Refuse what is not a time and an event.

    :param y: [N, 2], which may hold NaN.
    :return: y.
    """
    if y.shape[1] != 2:
        raise ValueError(f"A survival outcome has two columns, the time and the event, but y has {y.shape[1]}.")
    time, event = y.T
    rows = np.flatnonzero((time < 0) | np.isinf(time))
    if len(rows):
        raise ValueError(f"Times must be finite and not negative, but the time at row {rows[0]} is {time[rows[0]]:g}.")
    rows = np.flatnonzero(~np.isin(event, (0, 1)) & ~np.isnan(event))
    if len(rows):
        raise ValueError(f"The event must be 1 (seen) or 0 (censored), but is {event[rows[0]]:g} at row {rows[0]}.")
    return y


def _fields(y: PerRow) -> tuple[str, str] | None:
    """The names of the time and the event."""
    is_frame = isinstance(y, pd.DataFrame)
    names = list(y.columns) if is_frame else getattr(getattr(y, "dtype", None), "names", None) or []
    if {"time", "event"} <= set(names):
        return "time", "event"
    is_scikit_survivals = not is_frame and len(names) == 2 and y.dtype[0].kind == "b"
    return (names[1], names[0]) if is_scikit_survivals else None


def _as_numbers(column: pd.Series, field: str, expected: str) -> np.ndarray:
    if column.dtype.kind == "M":
        raise ValueError(
            f"The field {field!r} of y holds dates. Subtract the date at which each row's follow-up began."
        )
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(days=1)
    try:
        return column.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The field {field!r} of y must hold {expected}: {error}.") from None
