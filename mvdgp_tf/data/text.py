"""Users' values as text: their spelling, and whether a column of them is really a measurement."""

import re
from collections.abc import Collection, Sequence

GAPS = ("", "na", "n/a", "n.a.", "nan", "null", "#n/a", "<na>", "\\n", "?")
"""The ways to write that a cell has no value, in small letters."""

GAPS_AMONG_NUMBERS = frozenset({*GAPS, "none", "nat", "-", "--", "\u2013", "\u2014", "."})
"""Among numbers and times there are more, which among categories can be real values."""

BOOLEANS = {"false": 0.0, "true": 1.0}
"""The numbers that truth values stand for, by their spelling in lower case."""

_NUMBER = r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?"
_PLAIN = re.compile(_NUMBER, re.IGNORECASE)
# 70 kg, 5%, $5. Not 2b or 1st, which name categories.
_AMOUNT = re.compile(rf"[$€£¥] ?{_NUMBER}|{_NUMBER}(?: ?[%€°]| [^\W\d]|(?!st|nd|rd|th)[^\W\d]{{2}})\S*", re.IGNORECASE)
_BEYOND_LIMIT = re.compile(r"[<>≤≥].+|n\.?[dq]\.?|b[dq]l|blq|b?[lu]?lo[dq]|not detected|undetected", re.IGNORECASE)
_FEW_NUMBERED_CATEGORIES = 4
_FEW_DOSES = 10


def as_text(value: object) -> str:
    """Spell a value as a spreadsheet shows it, so that a stored 7.0 matches a written 7.

    :param value: Anything.
    :return: Its text.
    """
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return str(value)


def listed(items: Collection[object], limit: int = 8) -> str:
    """Quote some items for a message.

    :param items: Anything that has a text.
    :param limit: How many are shown.
    :return: The first few, and the number of the others.
    """
    shown = ", ".join(repr(str(item)[:60]) for item in list(items)[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"


def is_measurement(cells: Sequence[str]) -> bool:
    """Tell whether cells that are mostly not plain numbers would be misread as categories.

    The distinct values decide, since a mark such as <LOD can outnumber the measured values.

    :param cells: A column's filled cells.
    :return: Whether they are measurements with units or marks.
    """
    distinct = {cell.strip() for cell in cells}
    numbers = set(filter(_PLAIN.fullmatch, distinct))
    amounts = set(filter(_AMOUNT.fullmatch, distinct))
    words = distinct - numbers - amounts
    if numbers and all(map(_BEYOND_LIMIT.fullmatch, words)):
        return True
    has_fractions = any(re.search(r"[.,]\d", number) for number in numbers)
    if len(numbers) >= len(words) + (0 if has_fractions else _FEW_NUMBERED_CATEGORIES):
        return True
    return len(amounts) > max(len(words), min(len(cells) / 2, _FEW_DOSES))
