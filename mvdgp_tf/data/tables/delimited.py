"""Text files, split into rows of cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

from mvdgp_tf.data.tables.cells import is_number
from mvdgp_tf.data.tables.layout import Line, Row, sample_of
from mvdgp_tf.data.tables.options import ReadOptions, TableError

# The comma is last so that it loses a tie: it also occurs inside numbers.
_DELIMITERS = "\t;|,"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\n')
_DECIMAL_COMMA = re.compile(r"\s*[-+]?[\d.]+,\d+([eE][-+]?\d+)?\s*")


class TextRows:
    """A file's rows with the numbers of their first lines. Each pass reads it anew, so no text stays in memory."""

    def __init__(self, source: str, path: Path, options: ReadOptions, id_column: str | None) -> None:
        self.source, self.path, self.options = source, path, options
        lines = sample_of((line for line in self._lines() if line.strip()), 2**20)
        self.hint = _EXCEL_HINT.match(lines[0]) if lines else None
        self.delimiter = self.hint[1] if self.hint else _find_delimiter(lines, id_column)
        self.is_like_r = self.delimiter in " \t" or any(line.startswith('"') for line in lines[-1:])

    def __iter__(self) -> Iterator[Row]:
        lines: Iterator[str] = ("" if self.hint and line == self.hint[0] else line for line in self._lines())
        lines = map(_without_margins, lines) if self.delimiter == " " else lines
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
            row = Line("\0".join(fields) + rest.replace(self.delimiter, "\0"))
            self.options.check_cells(self.source, cells := cells + len(row))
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


def _without_margins(line: str) -> str:
    """`np.savetxt` writes its header as a comment."""
    return line.removeprefix("# ").strip()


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
