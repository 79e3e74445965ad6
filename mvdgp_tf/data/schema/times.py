"""Dates and durations as numbers of days. A date counts from 1 January 1970, in UTC if it has a zone."""

import datetime
import re

import numpy as np
import pandas as pd

DATE = "date"
DAY_FIRST = "date, day first"
MONTH_FIRST = "date, month first"
DURATION = "duration"
FORMS = (DATE, DAY_FIRST, MONTH_FIRST, DURATION)
"""What a column may hold. The order of day and month is learned once, so no row's reading depends on its batch."""

_EPOCH = datetime.datetime(1970, 1, 1)
_DAY = datetime.timedelta(days=1)
_MONTHS = 12
_MOST_ARMS = 10  # a few values such as "3 days", "7 days" and "control" are categories
_GAPS = ("", "nat", "nan", "na", "n/a", "none", "null")

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_CLOCK = r"(?:(?:t|,? )\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?(?: ?(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?))?)?"
_YEAR_FIRST = re.compile(rf"\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}{_CLOCK}|(?:19|20)\d\d-(?:0[1-9]|1[0-2])")
_YEAR_LAST = re.compile(rf"(\d{{1,2}})[-/.](\d{{1,2}})[-/.](\d{{4}})({_CLOCK})")
_NAMED_MONTH = re.compile(rf"(?:(?:\d{{1,2}}[- ]?)?{_MONTH}[- ]?|{_MONTH} \d{{1,2}},? )\d{{4}}{_CLOCK}")
_SHORT_YEAR = re.compile(rf"(?:\d{{1,2}}/\d{{1,2}}/|\d\d[-.]\d\d[-.]|\d{{1,2}}-{_MONTH}-)\d\d{_CLOCK}")
_QUARTER = re.compile(r"\d{4}-?q[1-4]")
# 1:20 is left out, since it may be a dilution. Longer hours would overflow in pandas without an error.
_HOURS = r"\d{1,6}:[0-5]\d:[0-5]\d(?:\.\d+)?"
_DURATION = re.compile(rf"-?\d+ days?(?:,? \+?{_HOURS})?|-?{_HOURS}|[0-2]\d:[0-5]\d")
_DATES = (_YEAR_FIRST, _YEAR_LAST, _NAMED_MONTH, _SHORT_YEAR, _QUARTER)


def find_form(column: pd.Series) -> str | None:
    """Tell whether a training column holds dates or durations, by its type or by most of its distinct cells.

    :param column: Cells of any type.
    :return: One of `FORMS`, or None.
    """
    if column.dtype.kind in "Mm":
        return DATE if column.dtype.kind == "M" else DURATION
    distinct = {str(cell): cell for cell in column.dropna()}
    cells = [cell for cell in map(_tidied, distinct.values()) if cell is not None]
    kinds = [_kind_of(cell) for cell in cells]
    if 2 * kinds.count(DURATION) > len(cells):
        is_design = None in kinds and len(cells) <= _MOST_ARMS
        return None if is_design else DURATION
    if 2 * kinds.count(DATE) <= len(cells):
        return None
    orders = {_order_of(cell) for cell in cells if isinstance(cell, str)}
    return next((order for order in (DAY_FIRST, MONTH_FIRST) if order in orders), DATE)


def to_days(column: pd.Series, form: str) -> np.ndarray:
    """Read a column of dates or durations. A number is taken as days already.

    :param column: Cells of any type.
    :param form: What the column held in training: one of `FORMS`.
    :return: The days, [N], with NaN for the gaps.
    :raises ValueError: For a cell that can't be read. The message goes on from "the column holds".
    """
    if column.dtype.kind in "biuf":
        return column.to_numpy(dtype=float, na_value=np.nan)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind == ("m" if form == DURATION else "M"):
        origin = np.timedelta64(0, "us") if form == DURATION else np.datetime64(_EPOCH)
        return (column.to_numpy().astype(origin.dtype) - origin) / np.timedelta64(_DAY)
    days = np.full(len(column), np.nan)
    known: dict[str, float] = {}
    for row, (cell, is_gap) in enumerate(zip(column, column.isna(), strict=True)):
        if is_gap:
            continue
        text = str(cell)
        if text not in known:
            try:
                known[text] = _days_of(_tidied(cell), form)
            except (ValueError, OverflowError) as error:
                raise ValueError(f"{text[:60]!r} at row {row}: {str(error)[:200]}") from None
        days[row] = known[text]
    return days


def _tidied(cell: object) -> object:
    """Text in lower case, or None if it marks a gap."""
    if not isinstance(cell, str):
        return cell
    text = cell.strip().lower()
    return None if text in _GAPS else text


def _kind_of(cell: object) -> str | None:
    if isinstance(cell, str):
        if _DURATION.fullmatch(cell):
            return DURATION
        return DATE if any(pattern.fullmatch(cell) for pattern in _DATES) else None
    if isinstance(cell, datetime.date | np.datetime64 | pd.Period):
        return DATE
    return DURATION if isinstance(cell, datetime.timedelta | datetime.time | np.timedelta64) else None


def _order_of(text: str) -> str | None:
    """The order of day and month that a date such as 25/03/2021 proves."""
    match = _YEAR_LAST.fullmatch(text)
    if match is None:
        return None
    if int(match[1]) > _MONTHS:
        return DAY_FIRST
    return MONTH_FIRST if int(match[2]) > _MONTHS else None


def _days_of(cell: object, form: str) -> float:
    if cell is None:
        return np.nan
    kind = _kind_of(cell)
    if kind is None:
        try:
            return float(cell)  # type: ignore[arg-type]
        except (TypeError, ValueError):
            pass
    if kind != (DURATION if form == DURATION else DATE):
        example = "a duration such as '3 days 04:00:00'" if form == DURATION else "a date such as 2021-03-04"
        raise ValueError(f"write {example} there, or leave the cell empty.")
    span = _duration(cell) if kind == DURATION else _moment(cell, form) - _EPOCH
    return span / _DAY


def _duration(cell: object) -> datetime.timedelta:
    if isinstance(cell, datetime.time):
        cell = cell.strftime("%H:%M:%S.%f")
    if isinstance(cell, str) and re.fullmatch(r"\d\d:\d\d", cell):
        cell = f"{cell}:00"
    return cell if type(cell) is datetime.timedelta else pd.Timedelta(cell).to_pytimedelta()


def _moment(cell: object, form: str) -> datetime.datetime:
    """Python's own type, in UTC and without a zone. Unlike pandas' default, it reaches from the year 1 to 9999."""
    if isinstance(cell, str):
        cell = pd.Period(cell.upper()) if _QUARTER.fullmatch(cell) else _parsed(cell, form)
    if isinstance(cell, pd.Period):
        cell = cell.start_time
    moment = pd.Timestamp(cell)
    if moment.tzinfo is not None:
        moment = moment.tz_convert(None)
    return moment.to_pydatetime(warn=False)


def _parsed(text: str, form: str) -> pd.Timestamp:
    if _SHORT_YEAR.fullmatch(text):
        raise ValueError("the date is ambiguous, since its year has two digits. Write it like 2021-03-04.")
    match = _YEAR_LAST.fullmatch(text)
    if match is None:
        return pd.Timestamp(text.upper())
    order = _order_of(text) or form
    if order == DATE and int(match[1]) != int(match[2]):
        raise ValueError(
            "the date is ambiguous, since either the day or the month may come first. "
            "Write it like 2021-03-04, or convert the column with pandas.to_datetime and a format."
        )
    if form not in (DATE, order):
        raise ValueError("its day and month are in another order than in other rows. Write it like 2021-03-04.")
    month, day = match.group(2, 1) if order == DAY_FIRST else match.group(1, 2)
    return pd.Timestamp(f"{match[3]}-{month:0>2}-{day:0>2}{match[4]}".upper())
