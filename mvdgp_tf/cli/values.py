"""The types of the flags' values. Only the standard library is imported here, so that `--help` comes at once."""

import ast
import csv
import math
import os
import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import Any

_UNITS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30}


def view(text: str) -> tuple[str | None, str]:
    """Read [NAME=]FILE.

    :param text: as it was typed.
    :return: the name or None, and the file.
    """
    return (None, text) if "=" not in text or os.path.exists(text) else pair(text)


def axis(text: str) -> tuple[str | None, str]:
    """Read [VIEW=]AXIS.

    :param text: as it was typed.
    :return: the view or None, and "rows" or "columns".
    """
    name, _, side = text.rpartition("=")
    if side not in ("rows", "columns"):
        raise ArgumentTypeError(f"expected rows, columns, VIEW=rows or VIEW=columns, not {text!r}")
    return name or None, side


def pair(text: str) -> tuple[str, str]:
    """Read NAME=VALUE.

    :param text: as it was typed.
    :return: the two.
    """
    name, _, value = text.partition("=")
    if not name or not value:
        raise ArgumentTypeError(f"expected a name, = and a value, not {text!r}")
    return name, value


def names(text: str) -> list[str]:
    """Read A,B,C. A name that has a comma goes in double quotes.

    :param text: as it was typed.
    :return: the names.
    """
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True))]


def times(text: str) -> list[float]:
    """Read numbers from 0, with commas between them.

    :param text: as it was typed.
    :return: the numbers.
    """
    return [number(float, 0)(part) for part in text.split(",")]


def setting(text: str) -> tuple[str, Any]:
    """Read OPTION=VALUE.

    :param text: as it was typed.
    :return: the option's name in Python, and the value as a Python literal or else as text.
    """
    name, value = pair(text)
    try:
        return name.replace("-", "_"), ast.literal_eval({"true": "True", "false": "False"}.get(value, value))
    except (ValueError, SyntaxError):
        return name.replace("-", "_"), value


def number(kind: type, low: float, high: float = math.inf) -> Callable[[str], Any]:
    """Make the type of a number.

    :param kind: int or float.
    :param low: its least value.
    :param high: its greatest.
    :return: the function that reads it.
    """

    def convert(text: str) -> Any:
        try:
            value = kind(text)
            if low <= value <= high:
                return value
        except ValueError:
            pass
        bounds = f"from {low}" if high == math.inf else f"from {low} to {high}"
        raise ArgumentTypeError(f"expected a {'whole ' if kind is int else ''}number {bounds}, not {text!r}")

    return convert


def size(text: str) -> int:
    """Read a size, such as 64M.

    :param text: as it was typed.
    :return: the number of bytes.
    """
    match = re.fullmatch(r"([1-9]\d*)([KMG]?)(?:I?B)?", text.upper())
    if not match:
        raise ArgumentTypeError(f"expected a number of bytes, such as 5000, 64M or 2G, not {text!r}")
    return int(match[1]) * _UNITS[match[2]]


def route_name(text: str) -> str:
    """Check a name that is to be part of a URL.

    :param text: as it was typed.
    :return: the same.
    """
    if not re.fullmatch(r"\w[\w.-]*", text, re.ASCII):
        raise ArgumentTypeError(f"expected ASCII letters, digits, _, . and -, not {text!r}")
    return text


def named(kind: Callable[[str], Any]) -> Callable[[str], tuple[str | None, Any]]:
    """Make a reader of [NAME=]VALUE.

    :param kind: reads the value.
    :return: the reader, which gives the name or None, and the value.
    """

    def read(text: str) -> tuple[str | None, Any]:
        name, _, value = text.rpartition("=")
        return name or None, kind(value)

    return read


def one_or_by_name(pairs: list[tuple[str | None, Any]], flag: str) -> Any:
    """Gather a repeated flag [NAME=]VALUE.

    :param pairs: as they were parsed.
    :param flag: its name, for the error.
    :return: the one value, a dict of them by name, or None.
    """
    by_name = dict(pairs)
    if None in by_name and len(by_name) > 1:
        raise ValueError(f"Give {flag} once with only a number, or each time as NAME=NUMBER.")
    return by_name.get(None, by_name or None)
