"""A text file as a table."""

import csv
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from mvdgp_tf.data.tables.cells import is_number, plain_numbers
from mvdgp_tf.data.tables.layout import CELLS_AT_ONCE, TableLayout, sample_of
from mvdgp_tf.data.tables.options import ReadOptions, TableError
from mvdgp_tf.data.tables.table import Cell, Table, tidy
from mvdgp_tf.data.text import listed
from mvdgp_tf.data.times import is_time

# The comma is last so that it loses a tie: it also occurs inside numbers.
_DELIMITERS = "\t;|,"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\n')
_DECIMAL_COMMA = re.compile(r"\s*[-+]?[\d.]+,\d+([eE][-+]?\d+)?\s*")
_CHARACTERS_TO_SAMPLE = 2**20


class TextFile:
    """A file of delimited text. Each pass reads it anew, so no text stays in memory.

    :param source: the file's name in messages.
    :param path: the file.
    :param options: its encoding, header and decimal mark, and the size limit.
    :param id_column: the name of the ids, which helps to find the header.
    """

    def __init__(self, source: str, path: Path, options: ReadOptions, id_column: str | None) -> None:
        self.source = source
        self.path = path
        self.options = options
        self.id_column = id_column
        filled_lines = filter(str.strip, self._lines())
        lines = list(sample_of(enumerate(filled_lines), _CHARACTERS_TO_SAMPLE).values())
        self.hint = _EXCEL_HINT.match(lines[0]) if lines else None
        self.delimiter = self.hint[1] if self.hint else _find_delimiter(lines, id_column)
        self.is_like_r = self.delimiter in " \t" or any(line.startswith('"') for line in lines[-1:])

    def table(self, is_text: Callable[[str], bool]) -> Table:
        """Read the file.

        :param is_text: tells by its name whether a column must keep the spelling of its numbers.
        :return: the cells under the header.
        """
        layout = TableLayout(self.source, self._rows(), self.options.header, self.id_column, is_like_r=self.is_like_r)
        point_may_mean_thousands = self.delimiter == ";" or self.options.decimal == ","
        texts = np.array([point_may_mean_thousands or name == "" or is_text(name) for name in layout.names])
        frame, filled = self._gather(layout.start, texts)
        return replace(layout.table(frame, filled), semicolons=self.delimiter == ";")

    def _gather(self, start: int, texts: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
        """The samples, as floats but for the columns `texts` and any others that hold text; and the filled rows.

        When another column turns out to hold text, the reading starts again, since its numbers need their spelling.
        """
        numbers = array("d")  # grows in place, where joining arrays would double the memory
        cells: list[Cell] = []
        row_numbers: list[int] = []
        filled: list[bool] = []
        has_text = texts.copy()
        for chunk in self._chunks(start, len(texts)):
            flat = pa.array(list(chain.from_iterable(chunk.values())), pa.string())
            is_kept_as_text = np.tile(texts, len(chunk))
            values = plain_numbers(flat.filter(~is_kept_as_text)).reshape(len(chunk), -1)
            has_text[~texts] |= np.isinf(values).any(axis=0)
            if not row_numbers and (has_text != texts).any():  # in the first rows, as is usual: start again at once
                break
            numbers.frombytes(values.tobytes())
            cells += map(tidy, flat.filter(is_kept_as_text).to_numpy(zero_copy_only=False))
            row_numbers += chunk
            filled += map(_is_filled, chunk.values())
        # A comma may change what the points mean, which only a look at all the cells can tell.
        if not texts.all() and any("," in str(cell) and is_number(cell) for cell in cells):
            has_text[:] = True
        if (has_text != texts).any():
            return self._gather(start, has_text)

        floats = np.reshape(numbers, (len(row_numbers), np.sum(~texts)))
        objects = np.array(cells, dtype=np.dtype(object)).reshape(len(row_numbers), np.sum(texts))
        frame = pd.concat([pd.DataFrame(floats, copy=False), pd.DataFrame(objects, dtype=object)], axis=1)
        frame.index = np.array(row_numbers, np.int64)
        frame.columns = np.append(np.flatnonzero(~texts), np.flatnonzero(texts))
        return frame.sort_index(axis=1), np.array(filled, bool)

    def _chunks(self, start: int, width: int) -> Iterator[dict[int, list[str]]]:
        """The samples by their numbers, a few at a time."""
        samples = self._samples(start, width)
        return iter(lambda: dict(islice(samples, 1 + CELLS_AT_ONCE // width)), {})

    def _samples(self, start: int, width: int) -> Iterator[tuple[int, list[str]]]:
        """The rows from `start` on, all of one width."""
        for number, row in self._rows():
            if number < start:
                continue
            if not _is_filled(row):
                if width == 1 or len(row) > 1:  # else it has no delimiter at all, and is spacing
                    yield number, [""] * width
            elif len(row) == width:
                yield number, row
            else:
                raise TableError(
                    f"{self.source}, row {number} has {len(row)} cells, but the table's first row has {width}: "
                    f"{listed(row, 4)}. Give every row the same number, quote cells that contain the delimiter, "
                    "and remove notes."
                )

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row with the number of its first line."""
        lines: Iterator[str] = ("" if self.hint and line == self.hint[0] else line for line in self._lines())
        if self.delimiter == " ":
            lines = (line.removeprefix("# ").strip() for line in lines)  # `np.savetxt` writes its header as a comment
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        number = 1
        cells = 0
        try:
            for row in reader:
                cells += max(len(row), 1)
                self.options.check_cells(self.source, cells)
                yield number, row
                number = reader.line_num + 1
        except csv.Error as error:
            raise TableError(f"{self.source}, row {number}: {error}. Check its quotation marks.") from None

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
            if isinstance(error, UnicodeDecodeError):  # the decoder reads ahead of the lines
                number += error.object.count(b"\n", 0, error.start)
            raise TableError(
                f"{self.source} is not {self.options.encoding.upper()} text (line {number}). Save it as UTF-8, or give "
                "its --encoding (encoding in Python): cp1252 for Windows-1252, or utf-16 for UTF-16."
            ) from None


def _is_filled(row: list[str]) -> bool:
    return any(map(str.strip, row))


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
    try:
        rows = list(csv.reader(later, delimiter=" ", skipinitialspace=True))
    except csv.Error:
        return False
    if not rows or min(map(len, rows)) < 2 or all(map(is_number, later)):
        return False
    if 2 * sum(map(is_time, later)) > len(later):  # one column, as in "31 Jan 2024" and "1 days 06:00:00"
        return False
    if '"' in later[0] or id_column in lines[0].split():
        return True
    has_row_names = len({row[0] for row in rows}) == len(rows) > 1 and not is_number(rows[0][0])
    numbers = sum(is_number(cell) or cell.lower() in ("na", "nan") for row in rows for cell in row[:20])
    fewest_numbers_in_a_row = 1 if has_row_names else 2
    return numbers >= fewest_numbers_in_a_row * len(rows)
