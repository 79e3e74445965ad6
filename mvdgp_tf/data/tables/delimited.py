"""A text file as a table."""

import csv
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, dropwhile, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from mvdgp_tf.data.tables.cells import is_number, plain_numbers
from mvdgp_tf.data.tables.layout import CELLS_AT_ONCE, Layout, sample_of
from mvdgp_tf.data.tables.options import ReadOptions, TableError
from mvdgp_tf.data.tables.table import Cell, Table, tidy
from mvdgp_tf.data.text import listed

# The comma is last so that it loses a tie: it also occurs inside numbers.
_DELIMITERS = "\t;|,"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\n')
_DECIMAL_COMMA = re.compile(r"\s*[-+]?[\d.]+,\d+([eE][-+]?\d+)?\s*")
_FILLED = re.compile(r"[^\0\s]")


class TextFile:
    """Each pass reads the file anew, so no text stays in memory.

    A row is one string with NUL between its cells. A Python string per cell would double the time to read.
    """

    def __init__(self, source: str, path: Path, options: ReadOptions, id_column: str | None) -> None:
        self.source, self.path, self.options, self.id_column = source, path, options, id_column
        lines = list(sample_of(enumerate(filter(str.strip, self._lines())), 2**20).values())
        self.hint = _EXCEL_HINT.match(lines[0]) if lines else None
        self.delimiter = self.hint[1] if self.hint else _find_delimiter(lines, id_column)
        self.is_like_r = self.delimiter in " \t" or any(line.startswith('"') for line in lines[-1:])

    def table(self, is_text: Callable[[str], bool]) -> Table:
        """A column of plain numbers loses their spelling, unless `is_text` says so of its name."""
        rows = ((number, row.split("\0")) for number, row in self._rows())
        layout = Layout(self.source, rows, self.options.header, self.id_column, is_like_r=self.is_like_r)
        in_doubt = self.delimiter == ";" or self.options.decimal == ","  # what a point means
        texts = np.array([in_doubt or name == "" or is_text(name) for name in layout.names])
        return replace(layout.table(*self._gather(layout.start, texts)), semicolons=self.delimiter == ";")

    def _gather(self, start: int, texts: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
        """The samples, as floats but for the columns `texts` and any others that hold text; and the filled rows.

        When another column turns out to hold text, the reading starts again, since its numbers need their spelling.
        """
        numbers, index, filled, cells = array("d"), array("q"), array("b"), list[Cell]()
        rows, needed = self._samples(start, len(texts)), texts.copy()
        while chunk := dict(islice(rows, 1 + CELLS_AT_ONCE // len(texts))):
            split, kept = pc.split_pattern(list(chunk.values()), "\0").flatten(), np.tile(texts, len(chunk))
            values = plain_numbers(split.filter(~kept)).reshape(len(chunk), -1)
            needed[~texts] |= np.isinf(values).any(axis=0)
            if not index and (needed != texts).any():  # in the first rows, as is usual: start again at once
                break
            numbers.frombytes(values.tobytes())
            cells += map(tidy, split.filter(kept).to_numpy(zero_copy_only=False))
            index.extend(chunk)
            filled.extend(bool(_FILLED.search(row)) for row in chunk.values())
        # A comma may change what the points mean, which only a look at all the cells can tell.
        needed |= not texts.all() and any("," in str(cell) and is_number(cell) for cell in cells)
        if (needed != texts).any():
            return self._gather(start, needed)
        floats = np.reshape(numbers, (len(index), np.sum(~texts)))
        objects = np.array(cells, dtype=np.dtype(object)).reshape(len(index), np.sum(texts))
        frame = pd.concat([pd.DataFrame(floats, copy=False), pd.DataFrame(objects, dtype=object)], axis=1)
        frame.index, frame.columns = np.asarray(index), np.append(np.flatnonzero(~texts), np.flatnonzero(texts))
        return frame.sort_index(axis=1), np.array(filled, bool)

    def _samples(self, start: int, width: int) -> Iterator[tuple[int, str]]:
        """The rows from `start` on, all of one width."""
        for number, row in dropwhile(lambda item: item[0] < start, self._rows()):
            if not _FILLED.search(row):
                if width == 1 or "\0" in row:  # else it has no delimiter at all, and is spacing
                    yield number, "\0" * (width - 1)
            elif row.count("\0") + 1 == width:
                yield number, row
            else:
                cells = row.split("\0")
                raise TableError(
                    f"{self.source}, row {number} has {len(cells)} cells, but the table's first row has {width}: "
                    f"{listed(cells, 4)}. Give every row the same number, quote cells that contain the delimiter, "
                    "and remove notes."
                )

    def _rows(self) -> Iterator[tuple[int, str]]:
        """Each row with the number of its first line."""
        lines: Iterator[str] = ("" if self.hint and line == self.hint[0] else line for line in self._lines())
        if self.delimiter == " ":
            lines = (line.removeprefix("# ").strip() for line in lines)  # `np.savetxt` writes its header as a comment
        split = partial(csv.reader, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        number, cells = 1, 0
        for line in lines:
            # What follows the last quotation mark needs no parser, and in a large table that is nearly all.
            quoted, mark, rest = line.rstrip("\n").rpartition('"')
            try:
                fields, length = next(split([quoted + mark])), 1
            except csv.Error:  # a cell that goes on in the next line
                try:
                    fields, rest, length = next(reader := split(chain([line], lines))), "", reader.line_num
                except csv.Error as error:
                    raise TableError(f"{self.source}, row {number}: {error}. Check its quotation marks.") from None
            rest = re.sub(f"{re.escape(self.delimiter)} +", self.delimiter, rest) if " " in rest else rest
            row = "\0".join(fields) + rest.replace(self.delimiter, "\0")
            self.options.check_cells(self.source, cells := cells + row.count("\0") + 1)
            yield number, row
            number += length

    def _lines(self) -> Iterator[str]:
        number = 1
        try:
            with self.path.open(encoding=self.options.encoding) as file:
                for line in file:
                    if "\0" in line:
                        raise UnicodeError
                    yield line.removeprefix("\ufeff") if number == 1 else line
                    number += 1
        except UnicodeError as error:
            number += error.object.count(b"\n", 0, error.start) if isinstance(error, UnicodeDecodeError) else 0
            raise TableError(
                f"{self.source} is not {self.options.encoding.upper()} text (line {number}). Save it as UTF-8, or give "
                "its --encoding (encoding in Python): cp1252 for Windows-1252, or utf-16 for UTF-16."
            ) from None


def _find_delimiter(lines: list[str], id_column: str | None) -> str:
    """The one that splits the most lines into the same number of cells. `csv.Sniffer` fails on decimal commas."""
    with_commas = [line for line in lines if "," in line]
    if with_commas and not re.search("[,\t]", lines[0]) and all(map(_DECIMAL_COMMA.fullmatch, with_commas)):
        return ";"  # one column
    agreeing = {}
    for delimiter in _DELIMITERS:
        with suppress(csv.Error):  # with the wrong delimiter, a wide row is one overlong cell
            widths = [len(fields) for fields in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)]
            # Titles gather at the top, so the later half votes.
            for width, _ in Counter(widths[len(widths) // 2 :]).most_common(1):
                if width > 1 or widths[0] > 1:
                    agreeing[delimiter] = widths.count(width) if width > 1 else 0
    if not any(agreeing.values()) and _is_spaced(lines, id_column):
        return " "
    return max(agreeing, key=agreeing.__getitem__, default=",")


def _is_spaced(lines: list[str], id_column: str | None) -> bool:
    """Whether spaces part columns, and not the words of a label or the thousands of a number."""
    later = [line.strip() for line in lines[len(lines) // 2 :]]
    with suppress(csv.Error):
        rows = list(csv.reader(later, delimiter=" ", skipinitialspace=True))
        if rows and min(map(len, rows)) > 1 and not all(map(is_number, later)):
            has_row_names = len({row[0] for row in rows}) == len(rows) > 1 and not is_number(rows[0][0])
            numbers = sum(is_number(cell) or cell.lower() in ("na", "nan") for row in rows for cell in row[:20])
            return '"' in later[0] or id_column in lines[0].split() or numbers >= (2 - has_row_names) * len(rows)
    return False
