"""Dates, times of day and durations, read in one way from files, DataFrames and requests.

The patterns here only say which text is safe to hand to pandas, which would also take "now" and "1999" for dates.
As a number, a date counts days from 1 January 1970, in UTC if it has a zone, and a duration is its length in days.
"""

import datetime
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pandas as pd

from mvdgp_tf.data.text import GAPS_AMONG_NUMBERS, as_text

DATE = "date"
DAY_FIRST = "date, day first"
MONTH_FIRST = "date, month first"
DURATION = "duration"
FORMS = (DATE, DAY_FIRST, MONTH_FIRST, DURATION)
"""What a column may hold. The order of day and month is learned once, so no row's reading depends on its batch."""

_MONTHS_IN_YEAR = 12
_SECONDS_IN_DAY = 86_400
_MOST_ARMS = 10  # a few values such as "3 days", "7 days" and "control" are categories
_QUOTED_LENGTH = 60
# Nanoseconds would reach only from 1677 to 2262, and registers use 9999-12-31 for "not yet".
_UNIT = "us"
_EPOCH = np.datetime64(0, _UNIT)
_ONE_DAY = np.timedelta64(1, "D")

# The patterns are matched against text in small letters.
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_SECONDS = r":[0-5]\d(?:[.,]\d+)?"
_ZONE = r" ?(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?)"
_TIME = rf"(?:(?:,? |t)\d{{1,2}}:\d\d(?:{_SECONDS})?(?: ?[ap]m)?(?:{_ZONE})?)?"

# 2024-01-31, 31 Jan 2024, 31JAN2024, January 31, 2024.
_PLAIN_DATE = re.compile(
    rf"(?:\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}|(?:{_DAY}[-/ ]?{_MONTH}[-/ ]?|{_MONTH} {_DAY},? )\d{{4}}){_TIME}"
)
# 31/01/2024 or 01/31/2024.
_YEAR_LAST = re.compile(
    rf"(?P<first>\d{{1,2}})(?P<mark>[-/.])(?P<second>\d{{1,2}})(?P=mark)(?P<year>\d{{4}})(?P<time>{_TIME})"
)
_SHORT_YEAR = re.compile(rf"\d{{1,2}}([-/.])(?:\d{{1,2}}|{_MONTH})\1\d\d{_TIME}")
_MONTH_OR_QUARTER = re.compile(rf"(?:19|20)\d\d-(?:0[1-9]|1[0-2])|{_MONTH}[- ]?\d{{4}}|\d{{4}}-?q[1-4]")

# With more digits, days and hours would overflow in pandas without an error.
_SHORT_CLOCK = re.compile(r"[-+]?\d{1,6}:[0-5]\d")
_FULL_CLOCK = re.compile(rf"{_SHORT_CLOCK.pattern}{_SECONDS}")
_HALF_DAY_CLOCK = re.compile(rf"\d{{1,2}}:[0-5]\d(?:{_SECONDS})? ?[ap]m")
_WHOLE_DAYS = re.compile(r"-?\d{1,5} days?")
# As Python and pandas write them: "1 day, 6:00:00" and "-1 days +23:00:00".
_DAYS_AND_CLOCK = re.compile(rf"{_WHOLE_DAYS.pattern},? \+?\d{{1,2}}:[0-5]\d(?:{_SECONDS})?")
_ISO_DURATION = re.compile(r"-?p(?:\d+d|(?:\d+d)?t(?=\d)(?:\d+h)?(?:\d+m)?(?:\d+(?:\.\d+)?s)?)")

_DATES = (_PLAIN_DATE, _YEAR_LAST, _SHORT_YEAR, _MONTH_OR_QUARTER)
_DURATIONS = (_SHORT_CLOCK, _FULL_CLOCK, _HALF_DAY_CLOCK, _WHOLE_DAYS, _DAYS_AND_CLOCK, _ISO_DURATION)
# These also occur among categories: the season 2010-11, the arm "2 days", the dilution 1:20.
_DOUBTFUL = (_MONTH_OR_QUARTER, _WHOLE_DAYS, re.compile(r"\d:\d\d"))
# A season or a dilution that can't be a time, such as 2019-20 or 1:160.
_LOOKALIKE = re.compile(r"\d{4}-\d\d|1:\d+")
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+(?:e[-+]?\d+)?")

_WRITE_DATE = "Write dates as 2024-01-31"


class TimeError(ValueError):
    """A cell that is faulty or ambiguous.

    :param row: Its position in its column.
    :param text: What it holds.
    :param cause: What is wrong and what to do, in words that go on from the quoted cell.
    """

    def __init__(self, row: int, text: str, cause: str) -> None:
        super().__init__(row, text, cause)
        self.row = row
        self.text = text
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.text[:_QUOTED_LENGTH]!r} at row {self.row} {self.cause}."


def is_time(text: str) -> bool:
    """Tell a date, a time of day or a duration by its form.

    :param text: A tidy cell.
    :return: Whether it is written like one, though it may be invalid or ambiguous.
    """
    return _fits(text.lower(), (*_DATES, *_DURATIONS))


def find_form(column: pd.Series) -> str | None:
    """Tell whether a training column holds dates or durations, by its type or by most of its cells.

    :param column: Cells of any type.
    :return: One of `FORMS`, or None.
    """
    if column.dtype.kind in "Mm":
        return DATE if column.dtype.kind == "M" else DURATION
    counts = Counter(text.lower() for text in _texts(column) if text)
    if _is_mostly(counts, _DATES):
        return _learn_order(counts)
    return DURATION if _is_mostly(counts, _DURATIONS) else None


def needs_order(column: pd.Series) -> bool:
    """Tell whether reading a column takes an order of day and month.

    :param column: Cells of any type.
    :return: Whether some are written like 01/02/2024.
    """
    return any(_YEAR_LAST.fullmatch(text.lower()) for text in set(_texts(column)))


def read_times(column: pd.Series, form: str) -> np.ndarray:
    """Read a column of dates or durations.

    :param column: Cells of any type.
    :param form: What the column held in training: one of `FORMS`.
    :return: A datetime64 in UTC or a timedelta64 for each cell, [N], with NaT for the gaps.
    :raises TimeError: For a cell that is faulty or ambiguous, as a bare number is.
    """
    dtype = np.dtype(f"timedelta64[{_UNIT}]" if form == DURATION else f"datetime64[{_UNIT}]")
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        column = column.dt.tz_convert(None)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind == dtype.kind:
        return column.to_numpy().astype(dtype)

    places, distinct = pd.factorize(np.array(_texts(column), object))
    texts = [text.lower() for text in distinct]
    has_seconds = any(map(_FULL_CLOCK.fullmatch, texts))
    times = np.full(len(texts), "NaT", dtype)
    for place, text in enumerate(texts):
        if not text:
            continue
        try:
            times[place] = _read_duration(text, has_seconds) if form == DURATION else _read_date(text, form)
        except ValueError as error:
            row = int(np.argmax(places == place))
            raise TimeError(row, distinct[place], str(error)) from None
    return times[places]


def to_days(column: pd.Series, form: str) -> np.ndarray:
    """Turn a column of dates or durations into numbers.

    :param column: Cells of any type.
    :param form: What the column held in training: one of `FORMS`.
    :return: The days, [N], with NaN for the gaps.
    :raises TimeError: For a cell that is faulty or ambiguous, as a bare number is.
    """
    times = read_times(column, form)
    spans = times if form == DURATION else times - _EPOCH
    return spans / _ONE_DAY


def filled_times(column: pd.Series, days: np.ndarray, form: str) -> pd.Series:
    """Fill the gaps in a column of dates or durations.

    :param column: Cells of any type.
    :param days: A value for each cell, as `to_days` counts them, [N]. Those of the gaps are used, to the second.
    :param form: What the column held in training: one of `FORMS`.
    :return: The column as datetime64 or timedelta64, in its own time zone if it has one.
    """
    times = read_times(column, form)
    spans = np.round(days * _SECONDS_IN_DAY).astype("timedelta64[s]")
    guesses = spans if form == DURATION else _EPOCH + spans
    filled = pd.Series(np.where(np.isnat(times), guesses, times), column.index)
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return filled.dt.tz_localize("UTC").dt.tz_convert(column.dt.tz)
    return filled


def _texts(column: pd.Series) -> list[str]:
    """Each cell as a text file would have it, with "" for a gap."""
    return ["" if is_gap else _spelled(cell) for cell, is_gap in zip(column, column.isna(), strict=True)]


def _spelled(cell: object) -> str:
    if isinstance(cell, str):
        text = cell.strip()
        return "" if text.lower() in GAPS_AMONG_NUMBERS else text
    if isinstance(cell, pd.Period):
        return str(cell.start_time)
    if isinstance(cell, np.timedelta64):
        return str(pd.Timedelta(cell))
    if isinstance(cell, datetime.datetime | np.datetime64):
        return str(pd.Timestamp(cell).to_datetime64().astype(_EPOCH.dtype))
    return as_text(cell)


def _fits(text: str, patterns: Collection[re.Pattern[str]]) -> bool:
    return any(pattern.fullmatch(text) for pattern in patterns)


def _is_mostly(counts: Counter[str], patterns: Collection[re.Pattern[str]]) -> bool:
    """Whether a column is meant to fit the patterns, so that a cell which does not is a mistake."""
    fitting = {text for text in counts if _fits(text, patterns)}
    others = counts.keys() - fitting
    if not fitting or not others:
        return bool(fitting)
    if len(counts) <= _MOST_ARMS or any(map(_LOOKALIKE.fullmatch, others)):
        fitting = {text for text in fitting if not _fits(text, _DOUBTFUL)}
    fitting_rows = sum(counts[text] for text in fitting)
    return 2 * fitting_rows >= counts.total() or 2 * len(fitting) > len(counts)


def _learn_order(texts: Collection[str]) -> str:
    """One order for the whole column, so that a 31/01/2024 anywhere settles a 01/02/2024 elsewhere."""
    matches = [match for match in map(_YEAR_LAST.fullmatch, texts) if match]
    for find_order in (_proven_order, _customary_order):
        for order in map(find_order, matches):
            if order is not None:
                return order
    return DATE


def _proven_order(match: re.Match[str]) -> str | None:
    if int(match["first"]) > _MONTHS_IN_YEAR:
        return DAY_FIRST
    return MONTH_FIRST if int(match["second"]) > _MONTHS_IN_YEAR else None


def _customary_order(match: re.Match[str]) -> str | None:
    """Countries that write dates with points put the day first."""
    return DAY_FIRST if match["mark"] == "." else None


def _read_date(text: str, form: str) -> np.datetime64:
    if _NUMBER.fullmatch(text):
        raise ValueError(
            "is ambiguous: a number in a column of dates may be a spreadsheet's serial, a year, digits as in 20240131 "
            f"or days since 1970. {_WRITE_DATE}, or format the cells as dates"
        )
    if _SHORT_YEAR.fullmatch(text):
        raise ValueError(f"is ambiguous: if it is a date, its year has only two digits. {_WRITE_DATE}")
    match = _YEAR_LAST.fullmatch(text)
    if match:
        text = _with_year_first(match, form)
    if _fits(text, (_PLAIN_DATE, _MONTH_OR_QUARTER)):
        with suppress(ValueError, OverflowError):
            return pd.Timestamp(text.upper()).as_unit(_UNIT).to_datetime64()
    raise ValueError(f"is not a valid date, in a column of dates. {_WRITE_DATE}, or leave the cell empty")


def _with_year_first(match: re.Match[str], form: str) -> str:
    """pandas takes `dayfirst` as a hint only, and would silently swap a date that does not fit it."""
    expected = _customary_order(match) if form == DATE else form
    order = _proven_order(match) or expected
    if order is None and int(match["first"]) != int(match["second"]):
        raise ValueError(
            "is ambiguous: the day or the month may come first, and no date among the training rows shows which. "
            f"{_WRITE_DATE}"
        )
    if expected not in (None, order):
        found, usual = ("day", "month") if order == DAY_FIRST else ("month", "day")
        raise ValueError(f"has the {found} first, but the column is read with the {usual} first. {_WRITE_DATE}")
    month, day = match.group("second", "first") if order == DAY_FIRST else match.group("first", "second")
    return f"{match['year']}-{month:0>2}-{day:0>2}{match['time']}"


def _read_duration(text: str, column_has_seconds: bool) -> np.timedelta64:
    if _NUMBER.fullmatch(text):
        raise ValueError("is ambiguous: a number in a column of times has no unit. Write h:mm:ss, or '3 days'")
    if column_has_seconds and _SHORT_CLOCK.fullmatch(text):  # such as 59:30 beside 1:02:03
        raise ValueError("is ambiguous: it may be hours and minutes, or minutes and seconds. Write h:mm:ss")
    if _fits(text, _DURATIONS):
        with suppress(ValueError, OverflowError):
            return _timedelta(text).as_unit(_UNIT).to_timedelta64()
    raise ValueError("is not a time, in a column of times. Write one as h:mm:ss, or leave the cell empty")


def _timedelta(text: str) -> pd.Timedelta:
    text = re.sub(r",(?=\d)", ".", text)  # pandas would skip a decimal comma
    if _ISO_DURATION.fullmatch(text):
        return pd.Timedelta(text.upper())
    if _HALF_DAY_CLOCK.fullmatch(text):
        return pd.Timestamp(f"1970-01-01 {text}") - pd.Timestamp(_EPOCH)
    lacks_seconds = text.count(":") == 1
    return pd.Timedelta(f"{text}:00" if lacks_seconds else text)
