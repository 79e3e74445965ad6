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

    Attributes:
        source: The file's name in messages.
        frame: A column has a numeric dtype, or holds objects: tidy text, "" where empty, and stored numbers. The
            index has the rows' numbers as an editor shows them.
        filled: [N] marks the rows that are certainly samples. In a text file or a sheet an empty one may be spacing.
        index: The column that the file itself gives as the rows' labels.
        categorical: The columns that the file itself marks as categories.
        semicolons: Whether semicolons part the cells, as they do in countries where 1.234 is over a thousand.
        is_transposed: Whether the rows are the file's columns.
    """

    source: str
    frame: pd.DataFrame
    filled: np.ndarray
    index: str | None = None
    categorical: frozenset[str] = frozenset()
    semicolons: bool = False
    is_transposed: bool = False

    @classmethod
    def of(cls, source: str, frame: pd.DataFrame, index: str | None = None) -> "Table":
        """A frame from a format that has types."""
        frame = frame.set_axis(range(1, len(frame) + 1)).rename(columns=lambda name: tidy(str(name)))
        categorical = frozenset(frame.select_dtypes("category").columns)
        for position, dtype in enumerate(frame.dtypes):
            if not isinstance(dtype, np.dtype) or dtype.kind not in "iuf":
                column = frame.iloc[:, position].astype(object)
                cells = [_as_cell(value) for value in column.where(column.notna(), "")]
                frame.isetitem(position, pd.Series(cells, frame.index, object))
        return cls(source, frame, np.ones(len(frame), bool), index, categorical)

    @property
    def names(self) -> list[str]:
        return self.frame.columns.tolist()

    @property
    def cells(self) -> np.ndarray:
        """[N, D] objects."""
        return np.where(self.frame.isna(), "", self.frame.astype(object))

    def texts(self, name: str) -> pd.Index:
        return pd.Index(map(as_text, self.select([name]).cells[:, 0]), dtype=object)

    def take(self, rows: np.ndarray) -> "Table":
        is_all = rows.dtype == bool and rows.all()
        return self if is_all else replace(self, frame=self.frame.iloc[rows], filled=self.filled[rows])

    def select(self, names: Sequence[str]) -> "Table":
        columns = self.frame.columns
        known = set(self.names)
        if absent := [name for name in names if name not in known]:
            raise TableError(f"{self.source} has no column {listed(absent)}; it has {listed(self.names)}.")
        if len(repeated := columns[columns.duplicated() & columns.isin(names)].unique()):
            what = "row" if self.is_transposed else "column"
            raise TableError(f"{self.source} has duplicate {what} names: {listed(repeated)}. Rename them (or --drop).")
        return replace(self, frame=self.frame[list(names)])

    def locate(self, row: int, column: int) -> str:
        sample, name = self.frame.index[row], self.frame.columns[column]
        place = f"row {name!r}, column {sample!r}" if self.is_transposed else f"row {sample}, column {name!r}"
        return f"{self.source}, {place}"

    def quote(self, row: int, column: int) -> str:
        return f"{self.locate(row, column)}: {listed([self.frame.iat[row, column]])}"


def tidy(cell: Cell) -> Cell:
    """Text that looks the same made equal: no space around it, and accents joined to their letters."""
    return unicodedata.normalize("NFC", cell).strip() if isinstance(cell, str) else cell


def _as_cell(value: object) -> Cell:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    return tidy(value.decode() if isinstance(value, bytes) else str(value))
