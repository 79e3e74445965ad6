"""Deciding whether each column holds numbers or categories, and reading its numbers."""

import re
import unicodedata
import warnings
from collections.abc import Collection

import numpy as np
import pandas as pd

from mvdgp_tf.data.tables.options import TableError, listed
from mvdgp_tf.data.tables.table import Cell, Table, as_text

_MISSING = ("", "na", "n/a", "n.a.", "nan", "null", "#n/a", "<na>", "\\n", "?")
# Among categories these can be real values.
_MISSING_AMONG_NUMBERS = ("none", "-", "--", "\u2013", "\u2014", ".")
_BOOLEANS = {"false": 0.0, "true": 1.0}
_SPACERS = " '\u00a0\u202f\u2009\u2019"
_MINUS = "\u2212"
_THOUSANDS = {".": ",", ",": "."}


def _number_pattern(decimal: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}(?:(?:[{_THOUSANDS[decimal]}][0-9]{{3}})+|(?:[{_SPACERS}][0-9]{{3}})+)"
    digits = rf"(?:[0-9]+(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    return rf"[-+{_MINUS}]?(?:{digits}|{grouped}(?:[{decimal}][0-9]*)?)"


_NUMBER = {decimal: _number_pattern(decimal) for decimal in _THOUSANDS}
_ANY_NUMBER = re.compile("|".join(_NUMBER.values()))
_NOT_PLAIN = re.compile(r"[^-+0-9.eE]")
_SIGNS = f"-+{_MINUS}$€£¥%(){_SPACERS}"
_DATE_OR_TIME = r"[0-9]{1,4}[-/.](?:[0-9]{1,2}|[a-z]{3})[-/.][0-9]{1,4}(?:[ t].*)?|[0-9]{1,2}:[0-9]{2}(?::[0-9.]+)?"
# Amounts, dates and runs of numbers. As categories, nearly every row would be one of its own.
_QUANTITY = (
    rf"[{_SIGNS}]*[0-9.,][0-9.,{_SPACERS}]*[{_SIGNS[3:]}]*|[-+]?inf(?:inity)?|{_DATE_OR_TIME}"
    r"|(?:[-+]?[0-9.][-+0-9.e]*[\s;|]+)+[-+]?[0-9.][-+0-9.e]*|[-+]?[0-9]+[.,][0-9]+ ?[a-z°µ/]+"
)


def is_number(cell: Cell) -> bool:
    return not isinstance(cell, str) or _ANY_NUMBER.fullmatch(cell) is not None


def is_missing(cell: Cell) -> bool:
    return isinstance(cell, str) and cell.lower() in _MISSING


def type_columns(
    table: Table, *, decimal: str | None, categorical: Collection[str] = (), numeric: Collection[str] = ()
) -> pd.DataFrame:
    """Each column as float64 or as categories of text: as declared, else by what most of its cells are."""
    declared = {*categorical, *table.categorical} - set(numeric)
    plain: dict[str, np.ndarray] = {}
    if decimal != "," and not table.semicolons:
        for name, column in zip(table.names, table.cells.T, strict=True):
            if name not in declared and (numbers := _read_plain_numbers(column)) is not None:
                plain[name] = numbers
    others = [name for name in table.names if name not in plain]
    # A comma elsewhere may change what the points mean, which only a look at all the cells can tell.
    if any(map(_has_number_with_comma, table.select(others).cells.T)):
        plain, others = {}, table.names
    columns = plain | (_type_cells(table.select(others), decimal, declared, numeric) if others else {})
    return pd.DataFrame({name: columns[name] for name in table.names})


def _read_plain_numbers(column: np.ndarray) -> np.ndarray | None:
    """The fast path, for a column of nothing but numbers as programs write them, and gaps."""
    cells = np.array(column)
    gaps = (cells == "") | (cells == "NA")
    cells[gaps] = 0
    if _NOT_PLAIN.search("".join(cell for cell in cells if isinstance(cell, str))):
        return None
    try:
        numbers = cells.astype(np.float64)
    except ValueError:
        return None
    return np.where(gaps, np.nan, numbers) if np.isfinite(numbers).all() else None


def _has_number_with_comma(column: np.ndarray) -> bool:
    return any("," in str(cell) and is_number(cell) for cell in column)


def _type_cells(
    table: Table, decimal: str | None, categorical: Collection[str], numeric: Collection[str]
) -> dict[str, np.ndarray | pd.Categorical]:
    cells = _DistinctCells(table)
    declared_numeric = np.isin(table.names, list(numeric))
    declared_categorical = np.isin(table.names, list(categorical))
    present, booleans = cells.count(~cells.gap), cells.count(cells.boolean)
    mostly_numbers = (2 * cells.count(cells.quantity) >= present) | (booleans == present)
    is_numeric = np.where(present > 0, mostly_numbers, cells.count(~cells.missing) == 0)
    is_numeric = (is_numeric | declared_numeric) & ~declared_categorical

    stray = ~(cells.gap | cells.stored | cells.fits["."] | cells.fits[","])
    if place := cells.find(stray, is_numeric & (booleans < present)):
        raise TableError(
            f"{table.quote(*place)} is not a plain number, in a column of numbers, amounts or dates. "
            "Write a number there or leave the cell empty, or declare that the column is text."
        )
    numbers = cells.numbers(decimal or _find_decimal(table, cells, is_numeric))
    if place := cells.find(~np.isfinite(numbers) & ~cells.gap, is_numeric):
        mark = f" with the decimal mark {decimal!r}" if decimal else ""
        raise TableError(f"{table.quote(*place)} is not a finite number{mark}.")

    columns = {}
    for name, codes, holds_numbers in zip(table.names, cells.codes.T, is_numeric, strict=True):
        columns[name] = numbers[codes] if holds_numbers else cells.categories(codes)
        if not holds_numbers:
            _warn_of_misspellings(f"{table.source}, column {name!r}", columns[name].categories)
    return columns


def _warn_of_misspellings(place: str, categories: pd.Index) -> None:
    """They are not merged, since the genotypes Aa and AA do differ."""
    plain = pd.Index([unicodedata.normalize("NFKC", text).casefold().rstrip(".") for text in categories])
    if plain.has_duplicates:
        alike = list(categories[plain.duplicated(keep=False)])
        warnings.warn(f"{place}: {listed(alike)} look alike, but are read as different values.", stacklevel=2)


class _DistinctCells:
    """What each distinct cell of a table could be. All at once, since a table may have 100,000 columns."""

    def __init__(self, table: Table) -> None:
        codes, self.values = pd.factorize(table.cells.ravel())
        self.codes = codes.reshape(table.cells.shape)  # [N, D] positions in `values`, and in each mask below
        self.stored = np.array([not isinstance(value, str) for value in self.values], dtype=bool)
        self.text = pd.Series(np.where(self.stored, "stored", self.values), dtype=str).str.lower()
        self.fits = {decimal: self.matches(pattern) for decimal, pattern in _NUMBER.items()}
        self.missing = self.text.isin(_MISSING).to_numpy(bool)
        self.gap = self.missing | self.text.isin(_MISSING_AMONG_NUMBERS).to_numpy(bool)
        self.boolean = self.text.isin(list(_BOOLEANS)).to_numpy(bool)
        self.quantity = (self.stored | self.fits["."] | self.fits[","] | self.matches(_QUANTITY)) & ~self.gap

    def matches(self, pattern: str) -> np.ndarray:
        return self.text.str.fullmatch(f"(?:{pattern})").to_numpy(bool)

    def count(self, mask: np.ndarray) -> np.ndarray:
        """How many cells of each column are in `mask`."""
        return mask[self.codes].sum(axis=0)

    def find(self, mask: np.ndarray, columns: np.ndarray) -> tuple[int, int] | None:
        """The row and column of the first cell of `columns` that is in `mask`."""
        hits = mask[self.codes] & columns
        return divmod(int(hits.argmax()), hits.shape[1]) if hits.any() else None

    def numbers(self, decimal: str) -> np.ndarray:
        """The value of each distinct cell; NaN where it has none."""
        numbers = np.full(len(self.values), np.nan)
        digits = self.text[self.fits[decimal]].str.replace(f"[{_SPACERS}{_THOUSANDS[decimal]}]", "", regex=True)
        digits = digits.str.replace(",", ".").str.replace(_MINUS, "-")
        numbers[self.fits[decimal]] = digits.to_numpy(object).astype(np.float64)
        numbers[self.stored] = self.values[self.stored].astype(np.float64)
        numbers[self.boolean] = [_BOOLEANS[word] for word in self.text[self.boolean]]
        return numbers

    def categories(self, codes: np.ndarray) -> pd.Categorical:
        texts = [None if self.missing[code] else as_text(self.values[code]) for code in codes]
        return pd.Categorical(texts, categories=pd.Index(sorted({text for text in texts if text}), dtype=str))


def _find_decimal(table: Table, cells: _DistinctCells, columns: np.ndarray) -> str:
    """One mark for the whole file, so that a 0,5 anywhere settles a 1,234 elsewhere."""
    point = cells.find(cells.fits["."] & ~cells.fits[","], columns)
    comma = cells.find(cells.fits[","] & ~cells.fits["."], columns)
    if point and comma:
        raise TableError(
            f"{table.quote(*comma)} has a decimal comma, but row {table.rows[point[0]]}, column "
            f"{table.names[point[1]]!r} has {table.cells[point]!r}. Use one decimal mark throughout the file."
        )
    if point or comma:
        return "." if point else ","
    if place := cells.find(cells.matches(".*[.,].*" if table.semicolons else ".*,.*") & cells.fits["."], columns):
        raise TableError(
            f"{table.quote(*place)} is ambiguous: its mark may be a decimal mark or a thousands separator. "
            "Set the decimal option to '.' or ',', or save the file without thousands separators."
        )
    return "."
