"""Finding the table in the rows of a text file or a sheet: titles, the header, row names, empty columns, footers."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Sized
from itertools import islice
from typing import TypeVar

import numpy as np
import pandas as pd

from mvdgp_tf.data.tables.cells import is_number, is_word
from mvdgp_tf.data.tables.options import TableError
from mvdgp_tf.data.tables.table import Cell, Table, tidy
from mvdgp_tf.data.text import as_text, listed

Row = TypeVar("Row", bound=Sized)
Rows = Iterable[tuple[int, Iterable[Cell]]]

CELLS_AT_ONCE = 50_000
_MOST_SAMPLED_ROWS = 100
_FEWEST_SAMPLED_ROWS = 6  # room for a title, the header and a few rows under it
_TOTAL = re.compile(r"((grand |sub)?totals?|sum):?", re.IGNORECASE)
_SAVETXT = re.compile(r"-?\d\.\d{18}e[-+]\d+|nan")


def sample_of(rows: Iterable[tuple[int, Row]], size: int) -> dict[int, Row]:
    """Take enough of a file's first rows to tell its layout.

    :param rows: each row with its number.
    :param size: the total length at which wide rows are cut short.
    :return: the rows by number.
    """
    sample = {}
    for number, row in islice(rows, _MOST_SAMPLED_ROWS):
        sample[number] = row
        if len(sample) >= _FEWEST_SAMPLED_ROWS and sum(map(len, sample.values())) > size:
            break
    return sample


class TableLayout:
    """What the first rows tell: the number of the row where the samples `start`, and the columns' `names`.

    :param source: the file's name in messages.
    :param rows: each row with its number.
    :param header: whether there is a row of names, or None to tell from the cells.
    :param id_column: the name of the ids. A row that has it is the header.
    :param is_like_r: whether the cells are parted or quoted as R does it, so that a header which is one cell short
        raises no doubt.
    """

    def __init__(
        self, source: str, rows: Rows, header: bool | None, id_column: str | None, *, is_like_r: bool = False
    ) -> None:
        tidied = ((number, list(map(tidy, row))) for number, row in rows)
        sample = sample_of(((number, row) for number, row in tidied if row.count("") < len(row)), CELLS_AT_ONCE)
        if not sample:
            raise TableError(f"{source} is empty.")
        first = min(sample) if header is False else _find_header(sample, id_column, is_like_r)
        top, *body = (row for number, row in sample.items() if number >= first)
        if header is not False and id_column not in top and _has_row_names(top, body, is_like_r):
            if not is_like_r:
                message = f"{source}: the header is one cell short, so each row starts with its name."
                warnings.warn(f"{message} If a number with a comma has split in two, quote it.", stacklevel=2)
            top = ["", *top]
            header = True
        if header is None and all(_SAVETXT.fullmatch(str(cell)) for cell in top):
            header = False
        names = [re.sub("^Unnamed: 0$", "", as_text(cell)) for cell in top]  # pandas' index, after one more trip
        self.names = [name and f"x{at}" for at, name in enumerate(names)] if header is False else names
        self.start = first if header is False else first + 1
        self.source = source
        self.header = header
        self.id_column = id_column
        self.sampled = len(sample)

    def table(self, frame: pd.DataFrame, filled: np.ndarray) -> Table:
        """Name the columns, and check that the rows are samples.

        :param frame: the rows from `start` on, with the columns numbered from 0.
        :param filled: [N] marks the rows that are not empty.
        :return: the table. Its empty rows stay, since they may be missing samples.
        """
        frame = frame.drop(columns=[at for at, name in enumerate(self.names) if name == "" and (frame[at] == "").all()])
        if self.header is False:
            return Table(self.source, frame.set_axis([f"x{at}" for at in range(frame.shape[1])], axis=1), filled)
        place = f"{self.source}, row {self.start - 1}"
        names = [self.names[at] for at in frame.columns]
        if "" in names[1:]:
            column = frame.columns[names.index("", 1)] + 1
            raise TableError(f"{place}: column {column} has values but no name in this header row.")
        table = Table(self.source, frame.set_axis(names, axis=1), filled, "" if names[0] == "" else None)
        if self.header is None and self.id_column not in names:
            _check_is_header(place, table, table.take(np.arange(len(frame))[: 2 * self.sampled]).cells)
        if len(names) > 1:
            _check_only_samples(table)
        return table


def _find_header(sample: dict[int, list[Cell]], id_column: str | None, is_like_r: bool) -> int:
    """The first row that names the id, else the first that spans the table. Rows above it are titles."""
    numbers = list(sample)
    rows = list(sample.values())
    filled = [[at for at, cell in enumerate(row) if cell != ""] for row in rows]
    columns = sorted(set().union(*filled))
    if len(columns) == 1 and len(rows) > 2:
        # One column: a title is as wide as the header, so only an empty row between the two tells them apart.
        name, *values = (row[columns[0]] for row in rows[1:])
        set_apart = numbers[1] > numbers[0] + 1 and numbers[2] == numbers[1] + 1
        return numbers[1] if set_apart and is_word(name) and name not in values else numbers[0]
    for number, row, places in zip(numbers, rows, filled, strict=True):
        if id_column in row and len(places) > 1:
            return number
    usual_length = Counter(map(len, rows[len(rows) // 2 :])).most_common(1)[0][0]
    for at, (row, following) in enumerate(zip(rows, [*rows[1:], rows[-1]], strict=True)):
        spans = 2 * len(filled[at]) > len(columns) or filled[at] == columns[1:]
        looks_like_prose = len(row) < usual_length or str(row[0]).startswith("# ")
        # A header is never skipped for a row of numbers: its faults are reported instead.
        is_header = spans and (not looks_like_prose or any(map(is_number, following)))
        if is_header or _has_row_names(row, rows[at + 1 :], is_like_r):
            return numbers[at]
    return numbers[0]


def _has_row_names(top: list[Cell], body: list[list[Cell]], is_like_r: bool) -> bool:
    """Whether the header has no cell above the rows' names, as R writes it. A title has a header under it."""
    if len(body) < 2 or {len(row) for row in body} != {len(top) + 1} or all(row[-1] == "" for row in body):
        return False
    columns = list(islice(zip(*body, strict=True), 100))
    if not is_like_r and (len(top) == 1 or any(map(is_number, columns[0]))):
        return False
    is_sample = any(not is_word(cell) or cell in rest for cell, *rest in columns[1:])
    headed = columns[1:] if len(top) > 1 else columns
    is_heading = any(is_word(cell) and is_number(rest[0]) for cell, *rest in headed)
    return is_sample and not is_heading and len(set(columns[0])) == len(body)


def _check_is_header(place: str, table: Table, body: np.ndarray) -> None:
    """Refuse a first row that could as well be a sample. `body` is the first few rows under it."""
    names = table.names
    if names[0] == "" and len(names) > 1 and all(name.isdigit() for name in names[1:]) and len(body):
        index = table.texts("")
        if index.is_unique and not any(label == "" or (is_number(label) and not label.isdigit()) for label in index):
            return  # an index, and numbers for names
    if any(is_word(name) and any(map(is_number, column)) for name, column in zip(names, body.T, strict=True)):
        return
    has_fractions = any(re.search(r"\d[.,]\d", as_text(cell)) for cell in body[:, :2].flat)
    if names == [str(index) for index in range(len(names))] and (len(names) > 2 or has_fractions):
        return
    if any(map(is_number, names)) or (table.cells == np.array(names, dtype=object)).any(axis=0).all():
        raise TableError(
            f"{place} looks like data, not a header: {listed(names, 4)}. Add a row of column names, "
            "or say whether there is one with --header or --no-header (header in Python)."
        )


def _check_only_samples(table: Table) -> None:
    """Refuse a repeated header, a rule under it, a row of totals, and a note under the table."""
    text = table.frame.select_dtypes(exclude="number")
    numbers = table.frame.index
    if text.shape[1] >= sum(not is_number(name) for name in table.names) > 0:
        for number in numbers[(text.to_numpy() == text.columns.to_numpy(object)).all(axis=1)]:
            raise TableError(f"{table.source}, row {number} repeats the header. Remove it.")
    used = np.flatnonzero(table.filled)
    if len(used) < 2:
        return
    top, bottom = table.take(used[[0, -1]]).cells
    if any(top) and all(re.fullmatch("[-=]*", str(cell)) for cell in top):
        raise TableError(f"{table.source}, row {numbers[used[0]]} has only dashes. Remove it, or write NA there.")
    last = used[-1]
    column = int((bottom != "").argmax())
    word = as_text(bottom[column])
    is_total = _TOTAL.fullmatch(word) and (table.frame.iloc[:, column] == word).sum() == 1
    is_note = (bottom != "").sum() == 1 and " " in word and numbers[last] > numbers[used[-2]] + 1
    if is_total or is_note:
        raise TableError(f"{table.quote(last, column)} looks like a total or a note under the table. Remove that row.")
