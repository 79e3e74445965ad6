"""The cells, tables and sections of a page, as plain values."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_TABLE_ROWS = 20

Columns = dict[str, list[Any]]
"""A table: by heading, cells that are each a `Number`, a `Bar` or users' text."""

_LARGEST_IN_FULL = 1e12  # longer numbers are easier to read with an exponent


class Number(str):
    """A formatted figure, which a table aligns to the right."""


class Bar(NamedTuple):
    """A table's cell: a bar whose `length` lies between -1 and 1, and its text."""

    length: float
    text: str


@dataclass
class Quality:
    """How good some predictions are: a section of the report and of a cross-validation's page."""

    finding: str
    """One or two sentences."""
    tables: list[tuple[Columns, str]] = field(default_factory=list)
    """Each with its caption."""
    figures: list[tuple["Figure", str]] = field(default_factory=list)
    """Each with its caption."""
    cards: list[tuple[str, str, str, str]] = field(default_factory=list)
    """Each score's title, value, interval and meaning."""


def number(value: float, digits: int = 3) -> Number:
    """Format a number.

    :param value: a whole one is shown in full.
    :param digits: the least number of significant ones.
    :return: a table's cell.
    """
    if isinstance(value, Integral):
        return Number(f"{value:,}")
    if not np.isfinite(value):
        return Number("n/a")
    return Number(f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < _LARGEST_IN_FULL else f"{value:#.{digits}g}")


def percent(share: float) -> Number:
    """Format a share.

    :param share: from 0 to 1, or NaN.
    :return: a table's cell.
    """
    return Number(f"{share:.1%}" if np.isfinite(share) else "n/a")


def with_interval(estimate: Iterable[float], show: Callable[[float], str], label: str = "") -> Number:
    """Format a value with its interval.

    :param estimate: the value, the lower end and the upper end.
    :param show: formats each.
    :param label: goes before the ends.
    :return: a table's cell.
    """
    value, lower, upper = estimate
    return Number(f"{show(value)} ({label}{show(lower)} to {show(upper)})" if np.isfinite(value) else "n/a")


def counted(count: int, noun: str) -> str:
    """Count something in words.

    :param count: how many.
    :param noun: in the singular.
    :return: such as "1,200 rows".
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
