"""CSV and TSV files, split into rows of text."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from pathlib import Path

from mvdgp_tf.data.tables.options import ReadOptions, TableError
from mvdgp_tf.data.tables.table import Cell, tidy

# The comma is last so that it loses a tie: it also occurs inside numbers.
_DELIMITERS = "\t;|,"
_SAMPLE_LINES = 100
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\n')
_DECIMAL_COMMA = re.compile(r"\s*[-+]?[\d.]+,\d+([eE][-+]?\d+)?\s*")


def read_delimited(path: Path, options: ReadOptions) -> tuple[dict[int, list[Cell]], str]:
    """The rows by the number of their first line, and the delimiter."""
    advice = 'Save it as UTF-8 (in Excel, "CSV UTF-8").'
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise TableError(f"{path} is not UTF-8 text (line {line}). {advice}") from None
    if "\0" in text:
        raise TableError(f"{path} is not UTF-8 text: it has zero bytes. {advice}")

    if hint := _EXCEL_HINT.match(text):
        delimiter, text = hint[1], text[hint.end() - 1 :]
    else:
        delimiter = _find_delimiter(text)
    options.check_cells(path, text.count(delimiter) + text.count("\n"))

    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows: dict[int, list[Cell]] = {}
    line = 1
    try:
        for fields in reader:
            rows[line] = list(map(tidy, fields))
            line = reader.line_num + 1
    except csv.Error as error:
        raise TableError(f"{path}, row {line}: {error}. Check that row's quotation marks.") from None
    return rows, delimiter


def _find_delimiter(text: str) -> str:
    """The one that splits the most lines into the same number of cells. `csv.Sniffer` fails on decimal commas."""
    lines = [match[0] for match in islice(re.finditer(r"[^\n]+", text), _SAMPLE_LINES) if match[0].strip()]
    if _is_one_column_of_decimal_commas(lines):
        return ";"
    agreeing = {}
    for delimiter in _DELIMITERS:
        try:
            widths = [len(fields) for fields in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)]
        except csv.Error:  # with the wrong delimiter, a wide row is one overlong cell
            continue
        # Titles gather at the top, so the later half votes.
        for width, _ in Counter(widths[len(widths) // 2 :]).most_common(1):
            if width > 1 or widths[0] > 1:
                agreeing[delimiter] = widths.count(width) if width > 1 else 0
    return max(agreeing, key=agreeing.__getitem__, default=",")


def _is_one_column_of_decimal_commas(lines: list[str]) -> bool:
    with_commas = [line for line in lines if "," in line]
    return bool(with_commas) and not re.search("[,\t]", lines[0]) and all(map(_DECIMAL_COMMA.fullmatch, with_commas))
