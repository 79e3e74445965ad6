"""A sheet of an xlsx workbook, as a table."""

import re
import warnings
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
from openpyxl.cell import Cell as SheetCell

from mvdgp_tf.data.tables.layout import Layout
from mvdgp_tf.data.tables.options import ReadOptions, TableError, parsing
from mvdgp_tf.data.tables.table import Cell, Table, tidy
from mvdgp_tf.data.text import listed


def read_sheet(source: str, path: Path, name: str | None, options: ReadOptions, id_column: str | None) -> Table:
    grid = _read_grid(source, path, name, options)
    layout = Layout(f"{source}:{name}" if name else source, enumerate(grid, start=1), options.header, id_column)
    body = pd.DataFrame(grid, range(1, len(grid) + 1), dtype=object).loc[layout.start :]
    return layout.table(body, (body.to_numpy() != "").any(axis=1))


def _read_grid(source: str, path: Path, name: str | None, options: ReadOptions) -> np.ndarray:
    """The cells from A1 on. Formulas give the results that were saved with them."""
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

    grid = np.full((height, width), "", object)
    for cell in cells:
        result = results[name].cell(cell.row, cell.column) if cell.data_type == "f" else cell
        if result.value is None and result.data_type != "str":
            raise TableError(
                f"{source}, cell {cell.coordinate}: the formula has no saved result. "
                "Open the file in a spreadsheet program and save it again."
            )
        grid[cell.row - 1, cell.column - 1] = _value(result)
    for merged in book[name].merged_cells.ranges:  # merged down, a cell applies to each of its rows
        column = grid[merged.min_row - 1 : merged.max_row, merged.min_col - 1 : merged.min_col]
        column[1:] = column[:1]
    return grid


def _value(cell: SheetCell) -> Cell:
    value = "" if cell.value is None else cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int) and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))  # the user sees 007
    return value if isinstance(value, int | float) else tidy(str(value))
