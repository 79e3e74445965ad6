"""A sheet of an xlsx workbook, as rows of cells."""

import re
import warnings
from contextlib import closing
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils import get_column_letter, range_boundaries

from mvdgp_tf.data.tables.options import ReadOptions, TableError, listed, parsing
from mvdgp_tf.data.tables.table import Cell, tidy

_MERGED_RANGE = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')


def read_sheet(path: Path, name: str | None, options: ReadOptions) -> dict[int, list[Cell]]:
    """The rows by number, all of one length. Formulas give the results that were saved with them."""
    with parsing(path, "an xlsx workbook"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions that it drops
        options.check_zip(path)
        with closing(openpyxl.load_workbook(path, read_only=True)) as book:
            sheet = _choose_sheet(path, book, name)
            rows: dict[int, list[Cell]] = {}
            formulas, width = [], 1
            for number, cells in enumerate(sheet.iter_rows(), start=1):
                rows[number] = [_value(cell) for cell in cells]
                formulas += [(number, column) for column, cell in enumerate(cells) if cell.data_type == "f"]
                width = max(width, len(cells))
                options.check_cells(path, number * width)
            for row in rows.values():
                row += [""] * (width - len(row))
            if formulas:
                _fill_formulas(path, sheet.title, rows, formulas)
            _fill_merged(sheet, rows)
    return rows


def _choose_sheet(path: Path, book: Any, name: str | None) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    for sheet in sheets.values():
        sheet.reset_dimensions()  # some writers declare too small a range, which would cut the table
    if name is not None:
        if name not in sheets:
            raise TableError(f"{path} has no sheet {name!r}; it has {listed(list(sheets))}.")
        return sheets[name]
    used = [
        title
        for title, sheet in sheets.items()
        if sheet.sheet_state == "visible" and any(value is not None for row in sheet.values for value in row)
    ]
    if len(used) > 1:
        raise TableError(f"{path} has several sheets: {listed(used)}. Choose one, as in {path}:{used[0]}")
    return sheets[used[0]] if used else book.worksheets[0]


def _value(cell: Any) -> Cell:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int) and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))  # the user sees 007
    return value if isinstance(value, int | float) else tidy(str(value))


def _fill_formulas(path: Path, title: str, rows: dict[int, list[Cell]], formulas: list[tuple[int, int]]) -> None:
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
        book[title].reset_dimensions()
        results = list(book[title].iter_rows())
        for number, column in formulas:
            cell = results[number - 1][column]
            if cell.value is None and cell.data_type != "str":
                raise TableError(
                    f"{path}, cell {get_column_letter(column + 1)}{number}: the formula has no saved result. "
                    "Open the file in a spreadsheet program and save it again."
                )
            rows[number][column] = _value(cell)


def _fill_merged(sheet: Any, rows: dict[int, list[Cell]]) -> None:
    """A cell merged down over several rows applies to each of them, but is stored in the first alone."""
    with sheet._get_source() as source:  # a streamed sheet has no public list of its merged ranges
        ranges = _MERGED_RANGE.findall(source.read())
    for reference in ranges:
        left, top, _, bottom = range_boundaries(reference.decode())
        if left <= len(rows.get(top, ())):
            for number in range(top + 1, min(bottom, len(rows)) + 1):
                rows[number][left - 1] = rows[top][left - 1]
