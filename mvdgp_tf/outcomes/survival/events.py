"""Users' right-censored times, as a matrix [N, 2] of the time and the event: its cause, or a mark for none."""

import warnings
from collections.abc import Collection

import numpy as np
import pandas as pd

from mvdgp_tf.data.frames import to_native
from mvdgp_tf.data.text import as_text, listed
from mvdgp_tf.data.views import PerRow

_NO_EVENT = {"0", "false", "no", "none", "no event", "event-free", "censor", "censored", "alive", "living"}
_NO_EVENT |= {"lost", "lost to follow-up", "withdrawn"}
_MOST_CAUSES = 12  # a column with more values is not one of events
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
    :return: [N, 2], with a frame's index: numbers, or objects if the events are words. A row that lacks its time or
        its event is NaN.
    """
    y = to_native(y)
    fields = _fields(y)
    if fields is None:
        raise ValueError(f"A survival outcome y must be {_FORMS}.")
    time = _as_times(pd.Series(y[fields[0]]), fields[0])
    events = np.column_stack([time, _as_marks(pd.Series(y[fields[1]]))])
    events[pd.isna(events).any(1)] = np.nan
    _check_times(events)
    return pd.DataFrame(events, y.index, ["time", "event"]) if isinstance(y, pd.DataFrame) else events


def find_causes(y: np.ndarray, censored: Collection[str] | None) -> np.ndarray:
    """Tell the causes from the marks for no event.

    :param y: the training rows', as `as_events` gives them.
    :param censored: the user's marks beside 0, as text; None for the usual words.
    :return: the causes in order, as whole numbers or as text.
    """
    _check_times(y)
    marks = np.unique(_as_marks(pd.Series(y[:, 1]).dropna()))
    is_cause = ~np.isin([as_text(mark).lower() for mark in marks], list(_marks_for_none(censored)))
    causes = marks[is_cause]
    if len(causes) > _MOST_CAUSES:
        raise ValueError(
            f"The event has {len(causes):,} different values, such as {listed(causes, 4)}. It must be 0 for a censored "
            f"row, and otherwise one of at most {_MOST_CAUSES} causes."
        )
    if marks.dtype == object:
        if is_cause.all() and censored is None:
            raise ValueError(
                f"The events are {listed(marks)}, and none is known to mean censored. Name those that do, with "
                "censored=[...] or --censored; censored=[] says that every row has had its event."
            )
        return causes.astype(str)
    invalid = causes[(causes < 0) | (causes % 1 != 0)]
    if len(invalid):
        raise ValueError(f"The event must be 0 (censored) or a cause 1, 2, ..., but is {invalid[0]:g} in some rows.")
    if is_cause.all() and censored is None and causes.tolist() == [1, 2]:
        warnings.warn(
            "No row is censored, and 1 and 2 are taken for two causes. If 1 means censored, as it may in R, say so "
            "with censored=1 or --censored 1.",
            stacklevel=2,
        )
    return causes.astype(int)


def with_codes(y: np.ndarray, causes: np.ndarray, censored: Collection[str]) -> np.ndarray:
    """Number the causes.

    :param y: as `as_events` gives it.
    :param causes: from `find_causes`.
    :param censored: the user's marks for no event, beside the usual ones.
    :return: [N, 2] of numbers: the time, and 0 or the cause's place from 1.
    """
    _check_times(y)
    places, marks = pd.factorize(y[:, 1])
    known = {as_text(cause): code for code, cause in enumerate(causes.tolist(), 1)}
    for_none = _marks_for_none(None) | _marks_for_none(censored)
    spelled = [as_text(mark) for mark in _as_marks(pd.Series(marks))]
    codes = np.array([known.get(mark, 0 if mark.lower() in for_none else -1) for mark in spelled] + [np.nan])[places]
    if (codes < 0).any():
        row = np.argmax(codes < 0)
        raise ValueError(
            f"The event is {spelled[places[row]]!r} at row {row}, which is neither censored nor one of the causes that "
            f"were seen in training, {listed(causes)}."
        )
    return np.column_stack([y[:, 0].astype(float), codes])


def check_events(y: np.ndarray, causes: int = _MOST_CAUSES) -> np.ndarray:
    """Refuse what is not a time and the number of a cause.

    :param y: [N, 2] of numbers, which may hold NaN.
    :param causes: the most that there are.
    :return: y.
    """
    _check_times(y)
    event = y[:, 1]
    rows = np.flatnonzero(~np.isin(event, np.arange(causes + 1)) & ~np.isnan(event))
    if len(rows):
        raise ValueError(
            f"The event must be 0 (censored) or a cause up to {causes}, but is {event[rows[0]]:g} at row {rows[0]}."
        )
    return y


def _check_times(y: np.ndarray) -> None:
    if y.shape[1] != 2:
        raise ValueError(f"A survival outcome has two columns, the time and the event, but y has {y.shape[1]}.")
    time = y[:, 0].astype(float)
    rows = np.flatnonzero((time < 0) | np.isinf(time))
    if len(rows):
        raise ValueError(f"Times must be finite and not negative, but the time at row {rows[0]} is {time[rows[0]]:g}.")


def _marks_for_none(censored: Collection[str] | None) -> set[str]:
    return _NO_EVENT if censored is None else {"0", *(mark.lower() for mark in censored)}


def _fields(y: PerRow) -> tuple[str, str] | None:
    """The names of the time and the event."""
    is_frame = isinstance(y, pd.DataFrame)
    names = list(y.columns) if is_frame else getattr(getattr(y, "dtype", None), "names", None) or []
    if {"time", "event"} <= set(names):
        return "time", "event"
    is_scikit_survivals = not is_frame and len(names) == 2 and y.dtype[0].kind == "b"
    return (names[1], names[0]) if is_scikit_survivals else None


def _as_marks(column: pd.Series) -> np.ndarray:
    """Numbers if all are, and otherwise text."""
    try:
        return column.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError):
        return column.astype(object).map(lambda mark: as_text(mark).strip(), na_action="ignore").to_numpy(object)


def _as_times(column: pd.Series, field: str) -> np.ndarray:
    if column.dtype.kind == "M":
        raise ValueError(
            f"The field {field!r} of y holds dates. Subtract the date at which each row's follow-up began."
        )
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(days=1)
    try:
        return column.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The field {field!r} of y must hold numbers: {error}.") from None
