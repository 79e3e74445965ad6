"""A sheet of an xlsx workbook, as a table."""

import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import openpyxl
import pandas as pd
from openpyxl.cell import Cell as SheetCell
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.worksheet.worksheet import Worksheet

from mvdgp_tf.data.tables.layout import TableLayout
from mvdgp_tf.data.tables.options import ReadOptions, TableError, parsing
from mvdgp_tf.data.tables.table import Cell, Table, tidy
from mvdgp_tf.data.text import listed


class _Survey(NamedTuple):
    """Which cells of a sheet are in use."""

    name: str
    filled: list[ReadOnlyCell]
    shape: tuple[int, int]


def read_sheet(source: str, path: Path, name: str | None, options: ReadOptions, id_column: str | None) -> Table:
    """Read a sheet as it looks. Formulas give the results that were saved with them.

    :param source: the file's name in messages.
    :param path: the workbook.
    :param name: the sheet, or None for the one visible sheet that has data.
    :param options: whether there is a header, and the size limit.
    :param id_column: the name of the ids, which helps to find the header.
    :return: the cells under the header.
    """
    with parsing(source, "an xlsx workbook"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions that it drops
        options.check_zip(path, source=source)
        survey = _survey(source, path, name)
        options.check_cells(source, survey.shape[0] * survey.shape[1])
        # A second reading, since the first can give neither the results of formulas nor the merged cells.
        results = openpyxl.load_workbook(path, data_only=True)[survey.name]
    grid = _as_grid(source, survey, results)
    layout = TableLayout(f"{source}:{name}" if name else source, enumerate(grid, start=1), options.header, id_column)
    body = pd.DataFrame(grid, range(1, len(grid) + 1), dtype=object).loc[layout.start :]
    return layout.table(body, (body.to_numpy() != "").any(axis=1))


def _survey(source: str, path: Path, name: str | None) -> _Survey:
    """Stream the sheet. A loaded one would make a cell for every place up to the last that has a format."""
    with closing(openpyxl.load_workbook(path, read_only=True)) as book:
        name = _choose_sheet(source, {sheet.title: sheet for sheet in book.worksheets}, name)
        stored = list(_stored_cells(book[name]))
    filled = [cell for cell in stored if cell.value is not None]
    last_filled_row = max((cell.row for cell in filled), default=0)
    # Empty rows at the end may be samples that lack this view, but not if they lie far below the table.
    height = max((cell.row for cell in stored if cell.row <= 2 * last_filled_row), default=0)
    width = max((cell.column for cell in filled), default=0)
    return _Survey(name, filled, (height, width))


def _choose_sheet(source: str, sheets: dict[str, Any], name: str | None) -> str:
    if name is not None:
        if name not in sheets:
            raise TableError(f"{source} has no sheet {name!r}; it has {listed(sheets)}.")
        return name
    visible = [title for title, sheet in sheets.items() if sheet.sheet_state == "visible"]
    used = [title for title in visible if any(cell.value is not None for cell in _stored_cells(sheets[title]))]
    if len(used) > 1:
        raise TableError(f"{source} has several sheets: {listed(used)}. Choose one, as in {source}:{used[0]}")
    return used[0] if used else next(iter(sheets))


def _stored_cells(sheet: Any) -> Iterator[ReadOnlyCell]:
    """The cells of a streamed sheet that have a value or a format."""
    sheet.reset_dimensions()  # the size that the file declares may be far too large, or too small
    for row in sheet.iter_rows():
        yield from (cell for cell in row if isinstance(cell, ReadOnlyCell))


def _as_grid(source: str, survey: _Survey, results: Worksheet) -> np.ndarray:
    """The cells from A1 on. One that is merged down a column applies to each of its rows."""
    height, width = survey.shape
    merged_ranges = results.merged_cells.ranges
    height = max([height, *(merged.max_row for merged in merged_ranges if merged.max_row <= 2 * height)])
    grid = np.full((height, width), "", object)
    for cell in survey.filled:
        result = results.cell(cell.row, cell.column)
        if cell.data_type == "f" and result.value is None and result.data_type != "str":
            raise TableError(
                f"{source}, cell {result.coordinate}: the formula has no saved result. "
                "Open the file in a spreadsheet program and save it again."
            )
        grid[cell.row - 1, cell.column - 1] = _value(result)
    for merged in merged_ranges:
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
