"""Deciding whether each column holds numbers, times or categories, and reading its numbers."""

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
from mvdgp_tf.data.text import GAPS, GAPS_AMONG_NUMBERS, as_text, is_measurement, listed
from mvdgp_tf.data.times import TimeError, find_form, needs_order, read_times

# Among categories, Na is sodium and Nan a name.
_MISSING_SPELLINGS = [*GAPS, *map(str.upper, GAPS), "NaN"]
_BOOLEANS = {"false": 0.0, "true": 1.0}
_SPACERS = " '\u00a0\u202f\u2009\u2019"
_MINUS = "\u2212"
_THOUSANDS = {".": ",", ",": "."}
# What a failed formula leaves in Excel, Google Sheets and LibreOffice. #N/A says that there is no value, and is a gap.
_FORMULA_ERROR = re.compile(
    r"#(?:BLOCKED|BUSY|CALC|CONNECT|DIV/0|ERROR|EXTERNAL|FIELD|NULL|NUM|PYTHON|REF|SPILL|TIMEOUT|UNKNOWN|VALUE)!"
    r"|#NAME\?|#GETTING_DATA|Err:5\d\d"
)


def _number_pattern(decimal: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}(?:(?:[{_THOUSANDS[decimal]}][0-9]{{3}})+|(?:[{_SPACERS}][0-9]{{3}})+)"
    digits = rf"(?:[0-9]+(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    return rf"[-+{_MINUS}]?(?:{digits}|{grouped}(?:[{decimal}][0-9]*)?)"


_NUMBER = {decimal: _number_pattern(decimal) for decimal in _THOUSANDS}
_ANY_NUMBER = re.compile("|".join(_NUMBER.values()))
_PLAIN = r"^-?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"
_UNITS = f"$€£¥%(){_SPACERS}"
_AMOUNT = rf"[-+{_MINUS}{_UNITS}]*[0-9.,][0-9.,{_SPACERS}]*[{_UNITS}]*|[-+]?[0-9]+[.,][0-9]+ ?[a-z°µ/]+"
_LIKE_A_DATE = r"[0-9]{1,4}[-/.](?:[0-9]{1,2}|[a-z]{3})[-/.][0-9]{1,4}(?:[ t].*)?"
_RUN_OF_NUMBERS = r"(?:[-+]?[0-9.][-+0-9.e]*[\s;|]+)+[-+]?[0-9.][-+0-9.e]*"
# As categories, these would make nearly every row one of its own.
_QUANTITY = rf"{_AMOUNT}|[-+]?inf(?:inity)?|{_LIKE_A_DATE}|{_RUN_OF_NUMBERS}"
_OTHER_REMEDIES = (
    "leave the column out (--drop), "
    "or declare that it holds categories (--text-column; for a target, --task classification)"
)


def is_number(cell: Cell) -> bool:
    """Tell a number from other cells.

    :param cell: a tidy cell.
    :return: whether it is stored as a number, or is written as one with either decimal mark.
    """
    return not isinstance(cell, str) or _ANY_NUMBER.fullmatch(cell) is not None


def is_word(cell: Cell) -> bool:
    """Tell text that could be a name from other cells.

    :param cell: a tidy cell.
    :return: whether it is neither a number nor a gap.
    """
    return not is_number(cell) and str(cell).lower() not in GAPS


def plain_numbers(cells: pa.StringArray) -> np.ndarray:
    """Quickly read numbers that are written as programs write them.

    :param cells: N cells of a text file.
    :return: [N], with NaN for a gap and infinity for any other text.
    """
    gaps = pc.is_in(cells, pa.array(_MISSING_SPELLINGS))
    if gaps.true_count:
        cells = pc.if_else(gaps, None, cells)
    try:
        numbers = cells.cast(pa.float64())
    except pa.ArrowInvalid:
        numbers = pc.if_else(pc.match_substring_regex(cells, _PLAIN), cells, "inf").cast(pa.float64())
    return numbers.to_numpy(zero_copy_only=False)


def check_no_formula_errors(table: Table) -> None:
    """Refuse the likes of #REF!, which would pass for a category, a class or an id.

    :param table: the columns that are used. Those from a format with types have no formulas, and pass.
    """
    texts = table.frame.select_dtypes(exclude="number")
    for name, column in () if table.is_typed else texts.items():
        for cell in column.unique():
            if isinstance(cell, str) and _FORMULA_ERROR.fullmatch(cell):
                place = table.quote(int((column == cell).argmax()), table.names.index(name))
                raise TableError(
                    f"{place} is the error of a formula. Repair the formula, leave the cell empty, "
                    "or leave the column out (--drop)."
                )


def type_columns(
    table: Table,
    *,
    decimal: str | None,
    categorical: Collection[str] = (),
    numeric: Collection[str] = (),
    is_fitted: bool = False,
) -> pd.DataFrame:
    """Give each column a type: as declared, or else by what most of its cells are.

    :param table: the cells.
    :param decimal: the decimal mark, or None to take it from the cells.
    :param categorical: the columns that hold categories.
    :param numeric: the columns that do not.
    :param is_fitted: whether the cells are for a fitted model, which knows the order of day and month.
    :return: columns of float64, datetime64, timedelta64, or categories of text. Dates such as 31/01/2024 stay text,
        so that a model can learn their order from the training rows, and apply it to later ones.
    """
    declared = {*categorical, *table.categorical} - set(numeric)
    stored = table.frame.select_dtypes("number").drop(columns=list(declared), errors="ignore").astype(np.float64)
    finite = stored.loc[:, ~np.isinf(stored.to_numpy()).any(axis=0)]
    others = table.select(table.frame.columns.difference(finite.columns, sort=False).tolist())
    typed = _type_cells(others, decimal, declared, numeric, is_fitted) if others.names else {}
    return pd.concat([finite, pd.DataFrame(typed, finite.index)], axis=1)[table.names]


class _DistinctCells:
    """What each distinct cell of a table could be. All at once, since a table may have 100,000 columns."""

    def __init__(self, table: Table) -> None:
        codes, self.values = pd.factorize(table.cells.ravel())
        self.codes = codes.reshape(table.frame.shape)  # [N, D] positions in `values`, and in each mask below
        self.stored = np.array([not isinstance(value, str) for value in self.values], dtype=bool)
        self.text = pd.Series(np.where(self.stored, "stored", self.values), dtype=str).str.lower()
        self.fits = {decimal: self.matches(pattern) for decimal, pattern in _NUMBER.items()}
        self.number = self.stored | self.fits["."] | self.fits[","]
        # Among categories. A format with types has its own mark for a gap, so there the text "NA" is a value.
        self.missing = pd.Index(self.values, object).isin([""] if table.is_typed else _MISSING_SPELLINGS)
        # Among numbers and times.
        self.gap = self.text.isin(GAPS_AMONG_NUMBERS).to_numpy(bool)
        self.boolean = self.text.isin(list(_BOOLEANS)).to_numpy(bool)
        self.quantity = (self.number | self.matches(_QUANTITY)) & ~self.gap

    def matches(self, pattern: str) -> np.ndarray:
        """The mask of the cells whose whole text, in small letters, fits `pattern`."""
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
        """One column, given by its `codes`, as categories of text."""
        texts = [None if self.missing[code] else as_text(self.values[code]) for code in codes]
        return pd.Categorical(texts, categories=pd.Index(sorted({text for text in texts if text}), dtype=str))


def _type_cells(
    table: Table, decimal: str | None, categorical: Collection[str], numeric: Collection[str], is_fitted: bool
) -> dict[str, np.ndarray | pd.Categorical]:
    cells = _DistinctCells(table)
    is_open = ~np.isin(table.names, list(categorical))  # [D] the columns whose cells decide
    times = {}
    has_words = cells.count(~cells.number & ~cells.gap) > 0
    for column in np.flatnonzero(is_open & has_words):
        values = _column_of_times(table, cells, column, is_fitted)
        if values is not None:
            times[column] = values
            is_open[column] = False
    is_numeric = _find_numeric(cells, is_open, np.isin(table.names, list(numeric)))
    numbers = _read_numbers(table, cells, is_numeric, decimal)

    columns: dict[str, np.ndarray | pd.Categorical] = {}
    for column, name in enumerate(table.names):
        if column in times:
            columns[name] = times[column]
        elif is_numeric[column]:
            columns[name] = numbers[cells.codes[:, column]]
        else:
            categories = cells.categories(cells.codes[:, column])
            _warn_of_misspellings(f"{table.source}, column {name!r}", categories.categories)
            columns[name] = categories
    return columns


def _column_of_times(table: Table, cells: _DistinctCells, column: int, is_fitted: bool) -> np.ndarray | None:
    """[N] dates or durations, or the text of dates that need an order. None if the column holds something else."""
    codes = cells.codes[:, column]
    written = pd.Series(cells.values[codes], dtype=object).mask(cells.gap[codes])
    form = find_form(written)
    if form is None:
        return None
    stays_text = needs_order(written)
    if stays_text and is_fitted:
        return written.to_numpy()
    try:
        times = read_times(written, form)
    except TimeError as error:
        other_remedies = "" if is_fitted else f" Or else {_OTHER_REMEDIES}."
        raise TableError(f"{table.quote(error.row, column)} {error.cause}.{other_remedies}") from None
    return written.to_numpy() if stays_text else times


def _find_numeric(cells: _DistinctCells, is_open: np.ndarray, is_declared: np.ndarray) -> np.ndarray:
    """[D] marks those of the open columns that are meant to hold numbers, though some of their cells may not."""
    present = cells.count(~cells.gap)
    is_mostly_numbers = (2 * cells.count(cells.quantity) >= present) | (cells.count(cells.boolean) == present)
    is_empty = cells.count(~cells.missing) == 0
    is_numeric = (np.where(present > 0, is_mostly_numbers, is_empty) | is_declared) & is_open
    for column in np.flatnonzero(is_open & ~is_numeric):
        codes = cells.codes[:, column]
        filled = cells.values[codes[~cells.gap[codes]]]
        is_numeric[column] = is_measurement([as_text(value) for value in filled])
    return is_numeric


def _read_numbers(table: Table, cells: _DistinctCells, is_numeric: np.ndarray, decimal: str | None) -> np.ndarray:
    """The value of each distinct cell, once it is sure that the numeric columns hold only finite numbers and gaps."""
    is_boolean = cells.count(cells.boolean) == cells.count(~cells.gap)
    stray = cells.find(~cells.gap & ~cells.number, is_numeric & ~is_boolean)
    if stray:
        raise TableError(
            f"{table.quote(*stray)} is not a plain number, in a column of numbers or amounts. "
            f"Write a number there or leave the cell empty, {_OTHER_REMEDIES}."
        )
    numbers = cells.numbers(decimal or _find_decimal(table, cells, is_numeric))
    unread = cells.find(~np.isfinite(numbers) & ~cells.gap, is_numeric)
    if unread:
        mark = f" with the decimal mark {decimal!r}" if decimal else ""
        raise TableError(f"{table.quote(*unread)} is not a finite number{mark}.")
    return numbers


def _warn_of_misspellings(place: str, categories: pd.Index) -> None:
    """They are not merged, since the genotypes Aa and AA do differ."""
    plain = pd.Index([unicodedata.normalize("NFKC", text).casefold().rstrip(".") for text in categories])
    if plain.has_duplicates:
        alike = list(categories[plain.duplicated(keep=False)])
        warnings.warn(f"{place}: {listed(alike)} look alike, but are read as different values.", stacklevel=2)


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
    has_doubtful_mark = cells.matches(".*[.,].*" if table.semicolons else ".*,.*")
    ambiguous = cells.find(has_doubtful_mark & cells.fits["."], columns)
    if ambiguous:
        raise TableError(
            f"{table.quote(*ambiguous)} is ambiguous: its mark may be a decimal mark or a thousands separator. "
            "Set --decimal (decimal in Python) to '.' or ',', or save the file without thousands separators."
        )
    return "."
