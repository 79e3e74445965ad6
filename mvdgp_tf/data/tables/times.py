"""Reading a column of dates, times of day or durations from its text."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

_CLOCK = r"(?P<hours>\d{1,6}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))?(?: ?(?P<half>[ap]m))?"
_ZONE = r"(?: ?(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?))?"
_TIME_AFTER_DATE = r"(?P<time>(?:,? |t)\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?" + _ZONE + ")?"
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"

# 2024-01-31, 31 Jan 2024, 31JAN2024, January 31, 2024.
_PLAIN_DATE = re.compile(
    rf"(?:\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}|(?:{_DAY}[-/ ]?{_MONTH}[-/ ]?|{_MONTH} {_DAY},? )\d{{4}})"
    + _TIME_AFTER_DATE,
    re.IGNORECASE,
)
# 31/01/2024 or 01/31/2024.
_YEAR_LAST = re.compile(
    r"(?P<first>\d{1,2})(?P<mark>[-/.])(?P<second>\d{1,2})(?P=mark)(?P<year>\d{4})" + _TIME_AFTER_DATE, re.IGNORECASE
)
_SHORT_YEAR = re.compile(rf"\d{{1,2}}([-/.])(?:\d{{1,2}}|{_MONTH})\1\d\d{_TIME_AFTER_DATE}", re.IGNORECASE)
# 14:30, 2:30 PM, and durations as Python and pandas write them: "1 day, 6:00:00" and "-1 days +23:00:00".
_DURATION = re.compile(rf"(?:(?P<days>-?\d{{1,6}}) days?,? )?(?P<sign>[-+])?{_CLOCK}", re.IGNORECASE)
_ISO_DURATION = re.compile(r"-?P(?:\d+D|(?:\d+D)?T(?=\d)(?:\d+H)?(?:\d+M)?(?:\d+(?:\.\d+)?S)?)")
# These also occur among categories, such as "2019-20" and "2 days", so they count only if the whole column has them.
_MONTH_OR_QUARTER = re.compile(rf"(?:19|20)\d\d-(?:0[1-9]|1[0-2])|{_MONTH}[- ]\d{{4}}|\d{{4}}-?q[1-4]", re.IGNORECASE)
_WHOLE_DAYS = re.compile(r"-?\d+ days?")

_DATE_FORMS = (_PLAIN_DATE, _YEAR_LAST, _SHORT_YEAR)
_DURATION_FORMS = (_DURATION, _ISO_DURATION)
_MONTHS_IN_YEAR = 12
_MICROSECONDS = 1_000_000  # in a second
# Nanoseconds would reach only from 1677 to 2262, and registers use 9999-12-31 for "not yet".
_UNIT = "us"

Refusal = Callable[[str, str], Exception]


def read_times(texts: Sequence[str], counts: np.ndarray, refusal: Refusal) -> np.ndarray | None:
    """Read a column if at least half of it is dates, or at least half is durations and times of day.

    :param texts: the column's distinct cells, without the gaps, in the order of the file.
    :param counts: how many rows have each.
    :param refusal: makes the error for a cell that is faulty or ambiguous, from its text and the cause.
    :return: a datetime64 in UTC, or a timedelta64, for each text. None if the column holds something else.
    """
    if _is_mostly(texts, counts, _DATE_FORMS, _MONTH_OR_QUARTER):
        is_day_first = _is_day_first(texts, refusal)
        return np.array([_read_date(text, is_day_first, refusal) for text in texts], f"datetime64[{_UNIT}]")
    if _is_mostly(texts, counts, _DURATION_FORMS, _WHOLE_DAYS):
        _check_clocks_agree(texts, refusal)
        return np.array([_read_duration(text, refusal) for text in texts], f"timedelta64[{_UNIT}]")
    return None


def is_time(text: str) -> bool:
    """Tell a date, a time of day or a duration by its form.

    :param text: a tidy cell.
    :return: whether it is written like one, though it may be invalid or ambiguous.
    """
    return _fits(text, [*_DATE_FORMS, *_DURATION_FORMS, _MONTH_OR_QUARTER, _WHOLE_DAYS])


def as_days(column: pd.Series) -> pd.Series:
    """Count days.

    :param column: a column of any dtype.
    :return: dates as days since 1970, durations as days, and anything else as it is.
    """
    if column.dtype.kind not in "mM":
        return column
    values = column.to_numpy()
    durations = values - np.datetime64(0, "D") if column.dtype.kind == "M" else values
    return pd.Series(durations / np.timedelta64(1, "D"), column.index, name=column.name)


def _fits(text: str, forms: Sequence[re.Pattern[str]]) -> bool:
    return any(form.fullmatch(text) for form in forms)


def _is_mostly(
    texts: Sequence[str], counts: np.ndarray, forms: Sequence[re.Pattern[str]], doubtful_form: re.Pattern[str]
) -> bool:
    if not texts:
        return False
    if all(_fits(text, [*forms, doubtful_form]) for text in texts):
        return True
    fitting = [_fits(text, forms) for text in texts]
    return bool(2 * counts[fitting].sum() >= counts.sum())


def _is_day_first(texts: Sequence[str], refusal: Refusal) -> bool:
    """One order for the whole column, so that a 31/01/2024 anywhere settles a 01/02/2024 elsewhere."""
    matches = [match for match in map(_YEAR_LAST.fullmatch, texts) if match]
    day_first = [match[0] for match in matches if int(match["first"]) > _MONTHS_IN_YEAR]
    month_first = [match[0] for match in matches if int(match["second"]) > _MONTHS_IN_YEAR]
    if day_first and month_first:
        raise refusal(day_first[0], f"has the day first, but {month_first[0]!r} the month. Write dates as 2024-01-31")
    if day_first or month_first:
        return bool(day_first)
    for match in matches:
        # Countries that write dates with points put the day first.
        if match["mark"] != "." and int(match["first"]) != int(match["second"]):
            raise refusal(match[0], "is ambiguous: the day or the month may come first. Write dates as 2024-01-31")
    return True


def _read_date(text: str, is_day_first: bool, refusal: Refusal) -> np.datetime64:
    if _SHORT_YEAR.fullmatch(text):
        raise refusal(text, "is ambiguous: if it is a date, its year has only two digits. Write dates as 2024-01-31")
    spelling = text
    match = _YEAR_LAST.fullmatch(text)
    if match:
        day = match["first" if is_day_first else "second"]
        month = match["second" if is_day_first else "first"]
        spelling = f"{match['year']}-{month:0>2}-{day:0>2}{match['time'] or ''}"
    # pandas would take far more for a date, such as "now" and "1999".
    if _fits(spelling, [_PLAIN_DATE, _MONTH_OR_QUARTER]):
        with suppress(ValueError):
            return pd.Timestamp(spelling).as_unit(_UNIT).to_datetime64()
    raise refusal(text, "is not a valid date, in a column of dates. Write one as 2024-01-31, or leave the cell empty")


def _check_clocks_agree(texts: Sequence[str], refusal: Refusal) -> None:
    """Beside 1:02:03, a 59:30 may be minutes and seconds."""
    matches = [match for match in map(_DURATION.fullmatch, texts) if match and not match["half"]]
    short = [match[0] for match in matches if not match["seconds"]]
    if 0 < len(short) < len(matches):
        raise refusal(short[0], "is ambiguous: it may be hours and minutes, or minutes and seconds. Write h:mm:ss")


def _read_duration(text: str, refusal: Refusal) -> np.timedelta64:
    if _fits(text, [_ISO_DURATION, _WHOLE_DAYS]):
        with suppress(ValueError):
            return pd.Timedelta(text).as_unit(_UNIT).to_timedelta64()
    match = _DURATION.fullmatch(text)
    if not match:
        raise refusal(text, "is not a time, in a column of times. Write one as h:mm:ss, or leave the cell empty")
    hours = int(match["hours"])
    if match["half"]:
        hours = hours % 12 + (12 if match["half"].lower() == "pm" else 0)
    seconds = float((match["seconds"] or "0").replace(",", "."))
    seconds += 3600 * hours + 60 * int(match["minutes"])
    if match["sign"] == "-":
        seconds = -seconds
    return np.timedelta64(int(match["days"] or 0), "D") + np.timedelta64(round(seconds * _MICROSECONDS), "us")
