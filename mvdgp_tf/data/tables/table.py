"""A file's cells under their column names, before any is given a type."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mvdgp_tf.data.tables.options import TableError
from mvdgp_tf.data.text import as_text, listed

Cell = str | int | float


@dataclass(frozen=True)
class Table:
    """Cells as the file has them.

    :param source: the file's name in messages.
    :param frame: the cells. A column has a numeric dtype, or holds objects: tidy text, "" where empty, and stored
        numbers. Dates and durations are text. The index has the rows' numbers as an editor shows them.
    :param filled: [N] marks the rows that are certainly samples. In a text file or a sheet an empty one may be spacing.
    :param index: the column that the file itself gives as the rows' labels.
    :param categorical: the columns that the file itself marks as categories.
    :param semicolons: whether semicolons part the cells, as they do in countries where 1.234 is over a thousand.
    :param is_transposed: whether the rows are the file's columns.
    :param is_typed: whether the format has types, and so a mark for a gap that is not text.
    """

    source: str
    frame: pd.DataFrame
    filled: np.ndarray
    index: str | None = None
    categorical: frozenset[str] = frozenset()
    semicolons: bool = False
    is_transposed: bool = False
    is_typed: bool = False

    @classmethod
    def of(cls, source: str, frame: pd.DataFrame, index: str | None = None) -> "Table":
        """Take the cells of a format that has types.

        :param source: the file's name in messages.
        :param frame: what the format's library has read.
        :param index: the column that labels the rows, if any.
        :return: a table in which every row is a sample.
        """
        frame = frame.set_axis(range(1, len(frame) + 1)).rename(columns=lambda name: tidy(str(name)))
        categorical = frozenset(frame.select_dtypes("category").columns)
        for position, dtype in enumerate(frame.dtypes):
            if not isinstance(dtype, np.dtype) or dtype.kind not in "iuf":
                column = frame.iloc[:, position].astype(object)
                cells = [_as_cell(value) for value in column.where(column.notna(), "")]
                frame.isetitem(position, pd.Series(cells, frame.index, object))
        return cls(source, frame, np.ones(len(frame), bool), index, categorical, is_typed=True)

    @property
    def names(self) -> list[str]:
        """The columns' names."""
        return self.frame.columns.tolist()

    @property
    def cells(self) -> np.ndarray:
        """[N, D] objects, with "" for an empty cell."""
        return np.where(self.frame.isna(), "", self.frame.astype(object))

    def texts(self, name: str) -> pd.Index:
        """Spell out one column.

        :param name: the column's name.
        :return: its N cells as a spreadsheet shows them.
        """
        return pd.Index(map(as_text, self.select([name]).cells[:, 0]), dtype=object)

    def take(self, rows: np.ndarray) -> "Table":
        """Choose rows.

        :param rows: their positions, or a mask.
        :return: a table of those rows, which keep their numbers.
        """
        if rows.dtype == bool and rows.all():
            return self
        return replace(self, frame=self.frame.iloc[rows], filled=self.filled[rows])

    def select(self, names: Sequence[str]) -> "Table":
        """Choose columns. A name that the table lacks, or has twice, is an error.

        :param names: their names.
        :return: a table of those columns, in that order.
        """
        known = set(self.names)
        absent = [name for name in names if name not in known]
        if absent:
            raise TableError(f"{self.source} has no column {listed(absent)}; it has {listed(self.names)}.")
        columns = self.frame.columns
        repeated = columns[columns.duplicated() & columns.isin(names)].unique()
        if len(repeated):
            what = "row" if self.is_transposed else "column"
            raise TableError(f"{self.source} has duplicate {what} names: {listed(repeated)}. Rename them (or --drop).")
        return replace(self, frame=self.frame[list(names)])

    def locate(self, row: int, column: int) -> str:
        """Say where a cell is, for a message.

        :param row: its position among the table's rows.
        :param column: its position among the table's columns.
        :return: the file, and the row and column as the user sees them there.
        """
        sample = self.frame.index[row]
        name = self.frame.columns[column]
        place = f"row {name!r}, column {sample!r}" if self.is_transposed else f"row {sample}, column {name!r}"
        return f"{self.source}, {place}"

    def quote(self, row: int, column: int) -> str:
        """Show a cell, for a message.

        :param row: its position among the table's rows.
        :param column: its position among the table's columns.
        :return: where it is, and what it holds.
        """
        return f"{self.locate(row, column)}: {listed([self.frame.iat[row, column]])}"


def tidy(cell: Cell) -> Cell:
    """Make equal what looks the same.

    :param cell: text or a number.
    :return: text with no space around it and with accents joined to their letters, or the number.
    """
    return unicodedata.normalize("NFC", cell).strip() if isinstance(cell, str) else cell


def _as_cell(value: object) -> Cell:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    return tidy(value.decode() if isinstance(value, bytes) else str(value))
