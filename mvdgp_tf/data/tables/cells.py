"""Deciding whether each column holds numbers or categories, and reading its numbers."""

import re
import unicodedata
import warnings
from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mvdgp_tf.data.tables.options import TableError
from mvdgp_tf.data.tables.table import Cell, Table
from mvdgp_tf.data.text import as_text, is_measurement, listed

_MISSING = ("", "na", "n/a", "n.a.", "nan", "null", "#n/a", "<na>", "\\n", "?")
# Among categories, Na is sodium and Nan a name.
_MISSING_SPELLINGS = [*_MISSING, *map(str.upper, _MISSING), "NaN"]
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
_PLAIN = r"^-?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"
_SIGNS = f"-+{_MINUS}$€£¥%(){_SPACERS}"
_DATE_OR_TIME = r"[0-9]{1,4}[-/.](?:[0-9]{1,2}|[a-z]{3})[-/.][0-9]{1,4}(?:[ t].*)?|[0-9]{1,2}:[0-9]{2}(?::[0-9.]+)?"
# Amounts, dates and runs of numbers. As categories, nearly every row would be one of its own.
_QUANTITY = (
    rf"[{_SIGNS}]*[0-9.,][0-9.,{_SPACERS}]*[{_SIGNS[3:]}]*|[-+]?inf(?:inity)?|{_DATE_OR_TIME}"
    r"|(?:[-+]?[0-9.][-+0-9.e]*[\s;|]+)+[-+]?[0-9.][-+0-9.e]*|[-+]?[0-9]+[.,][0-9]+ ?[a-z°µ/]+"
)


def is_number(cell: Cell) -> bool:
    return not isinstance(cell, str) or _ANY_NUMBER.fullmatch(cell) is not None


def is_word(cell: Cell) -> bool:
    """Whether it is neither a number nor a gap."""
    return not is_number(cell) and str(cell).lower() not in _MISSING


def plain_numbers(cells: pa.StringArray) -> np.ndarray:
    """The cells as numbers. A gap is NaN, and what is not as programs write numbers is infinity."""
    gaps = pc.is_in(cells, pa.array(_MISSING_SPELLINGS))
    cells = pc.if_else(gaps, None, cells) if gaps.true_count else cells
    try:
        numbers = cells.cast(pa.float64())
    except pa.ArrowInvalid:
        numbers = pc.if_else(pc.match_substring_regex(cells, _PLAIN), cells, "inf").cast(pa.float64())
    return numbers.to_numpy(zero_copy_only=False)


def type_columns(
    table: Table, *, decimal: str | None, categorical: Collection[str] = (), numeric: Collection[str] = ()
) -> pd.DataFrame:
    """Each column as float64 or as categories of text: as declared, else by what most of its cells are."""
    declared = {*categorical, *table.categorical} - set(numeric)
    plain = table.frame.select_dtypes("number").drop(columns=list(declared), errors="ignore").astype(np.float64)
    plain = plain.loc[:, ~np.isinf(plain.to_numpy()).any(axis=0)]
    others = table.select(table.frame.columns.difference(plain.columns, sort=False).tolist())
    typed = pd.DataFrame(_type_cells(others, decimal, declared, numeric) if others.names else {}, plain.index)
    return pd.concat([plain, typed], axis=1)[table.names]


def _type_cells(
    table: Table, decimal: str | None, categorical: Collection[str], numeric: Collection[str]
) -> dict[str, np.ndarray | pd.Categorical]:
    cells = _DistinctCells(table)
    declared_categorical = np.isin(table.names, list(categorical))
    present, booleans = cells.count(~cells.gap), cells.count(cells.boolean)
    mostly_numbers = (2 * cells.count(cells.quantity) >= present) | (booleans == present)
    is_numeric = np.where(present > 0, mostly_numbers, cells.count(~cells.missing) == 0)
    is_numeric = (is_numeric | np.isin(table.names, list(numeric))) & ~declared_categorical
    for column in np.flatnonzero(~is_numeric & ~declared_categorical):
        codes = cells.codes[:, column]
        is_numeric[column] = is_measurement(list(map(as_text, cells.values[codes[~cells.gap[codes]]])))

    stray = ~(cells.gap | cells.stored | cells.fits["."] | cells.fits[","])
    if place := cells.find(stray, is_numeric & (booleans < present)):
        raise TableError(
            f"{table.quote(*place)} is not a plain number, in a column of numbers, amounts or dates. "
            "Write a number there or leave the cell empty, leave the column out (--drop), "
            "or declare that it holds categories (--text-column; for a target, --task classification)."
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
        self.codes = codes.reshape(table.frame.shape)  # [N, D] positions in `values`, and in each mask below
        self.stored = np.array([not isinstance(value, str) for value in self.values], dtype=bool)
        self.text = pd.Series(np.where(self.stored, "stored", self.values), dtype=str).str.lower()
        self.fits = {decimal: self.matches(pattern) for decimal, pattern in _NUMBER.items()}
        self.missing = pd.Index(self.values, object).isin(_MISSING_SPELLINGS)
        self.gap = self.text.isin([*_MISSING, *_MISSING_AMONG_NUMBERS]).to_numpy(bool)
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
            f"{table.quote(*comma)} has a decimal comma, but {table.quote(*point)} has a point. "
            "Use one decimal mark throughout the file."
        )
    if point or comma:
        return "." if point else ","
    if place := cells.find(cells.matches(".*[.,].*" if table.semicolons else ".*,.*") & cells.fits["."], columns):
        raise TableError(
            f"{table.quote(*place)} is ambiguous: its mark may be a decimal mark or a thousands separator. "
            "Set --decimal (decimal in Python) to '.' or ',', or save the file without thousands separators."
        )
    return "."
