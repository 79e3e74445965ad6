"""A file's cells under their column names, before any is given a type."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mvdgp_tf.data.tables.options import TableError, listed

Cell = str | int | float


@dataclass(frozen=True)
class Table:
    """Cells as the file has them.

    Attributes:
        source: The file's name in messages.
        names: The D column names.
        cells: [N, D] objects: tidy text, "" where empty, or a number where the format stores numbers.
        rows: [N] row numbers, as an editor or a spreadsheet shows them.
        categorical: The columns that the file itself marks as categories.
        semicolons: Whether semicolons part the cells, as they do in countries where 1.234 is over a thousand.
        may_have_spacing: Whether an empty row can be mere layout, as in a text file or a sheet.
    """

    source: str
    names: list[str]
    cells: np.ndarray
    rows: np.ndarray
    categorical: frozenset[str] = frozenset()
    semicolons: bool = False
    may_have_spacing: bool = False

    def __post_init__(self) -> None:
        repeated = [name for name, count in Counter(self.names).items() if count > 1]
        if repeated:
            raise TableError(f"{self.source} has duplicate column names: {listed(repeated)}. Rename them.")

    def filled_rows(self) -> np.ndarray:
        """[N] mask of the rows that are certainly samples."""
        return (self.cells != "").any(axis=1) if self.may_have_spacing else np.ones(len(self.cells), dtype=bool)

    def take(self, rows: np.ndarray) -> "Table":
        return replace(self, cells=self.cells[rows], rows=self.rows[rows])

    def select(self, names: Sequence[str]) -> "Table":
        position = {name: index for index, name in enumerate(self.names)}
        absent = [name for name in names if name not in position]
        if absent:
            hint = " Give the first column a name if it is the one meant." if "" in position else ""
            raise TableError(f"{self.source} has no column {listed(absent)}; it has {listed(self.names)}.{hint}")
        return replace(self, names=list(names), cells=self.cells[:, [position[name] for name in names]])

    def locate(self, row: int, column: int) -> str:
        return f"{self.source}, row {self.rows[row]}, column {self.names[column]!r}"

    def quote(self, row: int, column: int) -> str:
        return f"{self.locate(row, column)}: {listed([self.cells[row, column]])}"


def tidy(text: str) -> str:
    """Text that looks the same made equal: no space around it, and accents joined to their letters."""
    return unicodedata.normalize("NFC", text).strip()


def as_text(cell: Cell) -> str:
    """A cell as a spreadsheet shows it, so that a stored 7.0 matches a written 7."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    return str(cell)


def as_cells(values: np.ndarray) -> np.ndarray:
    """A typed array in the form of `Table.cells`."""
    if values.dtype.kind in "iuf":
        cells = values.astype(object)
        cells[np.isnan(values)] = ""
        return cells
    text = np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values.astype(str)
    return np.frompyfunc(tidy, 1, 1)(text)
