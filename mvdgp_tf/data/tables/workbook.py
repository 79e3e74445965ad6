"""A sheet of an xlsx workbook, as rows of cells."""

import re
import warnings
from pathlib import Path

import openpyxl
from openpyxl.cell import Cell as SheetCell

from mvdgp_tf.data.tables.layout import Row
from mvdgp_tf.data.tables.options import ReadOptions, TableError, parsing
from mvdgp_tf.data.tables.table import Cell
from mvdgp_tf.data.text import listed


def read_sheet(source: str, path: Path, name: str | None, options: ReadOptions) -> list[Row]:
    """The rows, all of one length. Formulas give the results that were saved with them."""
    with parsing(source, "an xlsx workbook"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions that it drops
        options.check_zip(path, source=source)
        book = openpyxl.load_workbook(path)
        # The public iterators would make a cell for every place up to the last one that has a format.
        sheets = {s.title: [cell for cell in s._cells.values() if cell.value is not None] for s in book.worksheets}
        used = [title for title, cells in sheets.items() if cells and book[title].sheet_state == "visible"]
        if name is None and len(used) > 1:
            raise TableError(f"{source} has several sheets: {listed(used)}. Choose one, as in {source}:{used[0]}")
        name = name or [*used, *sheets][0]
        if name not in sheets:
            raise TableError(f"{source} has no sheet {name!r}; it has {listed(sheets)}.")
        cells = sheets[name]
        height, width = max((cell.row for cell in cells), default=0), max((cell.column for cell in cells), default=0)
        options.check_cells(source, height * width)
        # Empty rows at the end may be samples that lack this view, but not if they lie far below the table.
        height = max([height, *(row for row, _ in book[name]._cells if row <= 2 * height)])
        results = openpyxl.load_workbook(path, data_only=True) if any(c.data_type == "f" for c in cells) else book

    rows: list[list[Cell]] = [[""] * width for _ in range(height)]
    for cell in cells:
        result = results[name].cell(cell.row, cell.column) if cell.data_type == "f" else cell
        if result.value is None and result.data_type != "str":
            raise TableError(
                f"{source}, cell {cell.coordinate}: the formula has no saved result. "
                "Open the file in a spreadsheet program and save it again."
            )
        rows[cell.row - 1][cell.column - 1] = _value(result)
    for merged in book[name].merged_cells.ranges:  # merged down, a cell applies to each of its rows
        for row in rows[merged.min_row : merged.max_row] if merged.min_col <= width else ():
            row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    return list(enumerate(rows, start=1))


def _value(cell: SheetCell) -> Cell:
    value = "" if cell.value is None else cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int) and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))  # the user sees 007
    return value if isinstance(value, int | float) else str(value)
