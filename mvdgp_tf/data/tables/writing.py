"""Writing a table of results that is safe to open in a spreadsheet."""

import csv
import math
import os
import re
from pathlib import Path
from typing import Any

import pandas as pd

from mvdgp_tf.data.atomic import atomic_path
from mvdgp_tf.data.tables.cells import is_number
from mvdgp_tf.data.text import listed

_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")
_FORMULA = re.compile(r"[\t\r]|\s*[-+=@].", re.DOTALL)
# Excel's limits.
_SHEET_ROWS = 1_048_576
_SHEET_COLUMNS = 16_384
_CELL_CHARACTERS = 32_767


def check_table_path(path: str | os.PathLike[str]) -> None:
    """Raise now if `write_table` would refuse this path, so that a long job does not fail at its end.

    :param path: the file that is to be written.
    """
    target = Path(path)
    if target.suffix.lower() not in _SUFFIXES or target.is_dir():
        raise ValueError(f"Cannot write {path}: name a file that ends in one of {', '.join(_SUFFIXES)}.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write `frame`, without its index, in the format of the suffix. If that fails, an existing file stays whole.

    xlsx and Parquet keep text exactly. CSV and TSV have no types, so text that a spreadsheet would run as a formula
    gets an apostrophe in front.

    :param frame: the table.
    :param path: a file that ends in .csv, .tsv, .parquet or .xlsx.
    """
    check_table_path(path)
    frame = frame.rename(columns=str)
    if frame.columns.has_duplicates:
        repeated = list(frame.columns[frame.columns.duplicated()])
        raise ValueError(f"Cannot write {path}: duplicate column names {listed(repeated)}.")
    suffix = Path(path).suffix.lower()
    with atomic_path(path) as temporary:
        if suffix == ".parquet":
            frame.to_parquet(temporary, index=False)
        elif suffix == ".xlsx":
            _check_fits_sheet(frame, path)
            _write_sheet(frame, temporary)
        else:
            _write_delimited(frame, temporary, "\t" if suffix == ".tsv" else ",")


def _texts(frame: pd.DataFrame) -> set[str]:
    columns = (column.unique() for _, column in frame.select_dtypes(exclude="number").items())
    return {*frame.columns, *(value for column in columns for value in column if isinstance(value, str))}


def _write_delimited(frame: pd.DataFrame, path: Path, delimiter: str) -> None:
    texts = _texts(frame)
    escaped = {text: f"'{text}" for text in texts if _FORMULA.match(text) and not is_number(text)}
    frame = frame.copy()
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = pd.Series([escaped.get(value, value) for value in frame[name]], frame.index, dtype=object)
    # A spreadsheet may also start a cell after one of these, which `csv` sees no need to quote.
    quote_all_text = any(re.search("[\r\t;,]", text) for text in texts)
    frame.rename(columns=escaped).to_csv(
        path, sep=delimiter, index=False, quoting=csv.QUOTE_NONNUMERIC if quote_all_text else csv.QUOTE_MINIMAL
    )


def _check_fits_sheet(frame: pd.DataFrame, path: object) -> None:
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    advice = "Write CSV or Parquet instead."
    if len(frame) >= _SHEET_ROWS or frame.shape[1] > _SHEET_COLUMNS:
        raise ValueError(f"Cannot write {path}: a table of shape {frame.shape} does not fit on a sheet. {advice}")
    for text in _texts(frame):
        if len(text) > _CELL_CHARACTERS or ILLEGAL_CHARACTERS_RE.search(text):
            raise ValueError(f"Cannot write {path}: {listed([text])} is too long or has a control character. {advice}")


def _write_sheet(frame: pd.DataFrame, path: Path) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.append([_sheet_cell(sheet, name) for name in frame.columns])
    for row in frame.itertuples(index=False, name=None):
        sheet.append([_sheet_cell(sheet, value) for value in row])
    book.save(path)


def _sheet_cell(sheet: Any, value: Any) -> Any:
    from openpyxl.cell.cell import WriteOnlyCell

    if pd.isna(value):
        return None
    if isinstance(value, str) or (isinstance(value, float) and math.isinf(value)):
        cell = WriteOnlyCell(sheet, str(value))
        cell.data_type = "s"  # openpyxl would make "=1+1" a formula, and "#N/A" an error
        return cell
    return value
