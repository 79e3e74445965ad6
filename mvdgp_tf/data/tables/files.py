"""Opening a file by its suffix."""

import os
import re
import warnings
from dataclasses import replace
from pathlib import Path

from mvdgp_tf.data.tables.bundle import Bundle
from mvdgp_tf.data.tables.cells import is_number
from mvdgp_tf.data.tables.delimited import read_delimited
from mvdgp_tf.data.tables.layout import find_table
from mvdgp_tf.data.tables.options import ReadOptions, TableError, listed
from mvdgp_tf.data.tables.table import Table, as_text
from mvdgp_tf.data.tables.workbook import read_sheet

PathLike = str | os.PathLike[str]

_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".npz", ".mat")
_WITH_PART = re.compile(r"(.+\.(?:xlsx|npz|mat)):(.+)", re.IGNORECASE)


def split_address(address: PathLike) -> tuple[Path, str | None]:
    """The file of `FILE` or `FILE:PART`, and the part."""
    if not Path(address).exists() and (match := _WITH_PART.fullmatch(os.fspath(address))):
        return Path(match[1]), match[2]
    return Path(address), None


class Files:
    """The files of one call. Each is read once, however many views and targets it holds."""

    def __init__(self, id_column: str | None, options: ReadOptions) -> None:
        self.id_column, self.options = id_column, options
        self._opened: dict[tuple[Path, str | None], Table | Bundle] = {}

    def open(self, address: PathLike) -> tuple[Table | Bundle, str | None]:
        """The contents of `FILE` or `FILE:PART`, and the part: a sheet or a variable."""
        path, part = split_address(address)
        key = (path.resolve(), part if path.suffix.lower() == ".xlsx" else None)
        if key not in self._opened:
            self._opened[key] = self._read(path, part)
        return self._opened[key], part

    def _read(self, path: Path, part: str | None) -> Table | Bundle:
        suffix, options = path.suffix.lower(), self.options
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist.")
        if not path.is_file() or suffix not in _SUFFIXES:
            raise TableError(f"{path} is not a file of a known type. Save it as one of {', '.join(_SUFFIXES)}.")
        options.check_bytes(path, path.stat().st_size, "on disk")
        if suffix in (".npz", ".mat"):
            return Bundle(path, options)
        if suffix == ".parquet":
            from mvdgp_tf.data.tables.parquet import read_parquet  # only this format needs pyarrow

            table = read_parquet(path, options)
        else:
            rows, delimiter = (
                (read_sheet(path, part, options), "") if suffix == ".xlsx" else read_delimited(path, options)
            )
            source = f"{path}:{part}" if part else str(path)
            table = find_table(source, rows, header=options.header, id_column=self.id_column)
            table = replace(table, semicolons=delimiter == ";", may_have_spacing=True)
        if not table.filled_rows().any():
            raise TableError(f"{table.source} has column names but no rows.")
        if self.id_column is None and (names := [name for name in table.names if name.lower() == "id"]):
            warnings.warn(
                f"{table.source}: column {names[0]!r} is read as data. Name it as the id column to match rows by it.",
                stacklevel=2,
            )
        return table


def check_is_index(table: Table, *, has_ids: bool) -> None:
    """Make sure that a column with no name holds row labels, as pandas and R write them, and so can be left out."""
    cells = [cell for cell in table.select([""]).cells[:, 0] if cell != ""]
    labels = [as_text(cell) for cell in cells]
    if labels in ([str(start + row) for row in range(len(labels))] for start in (0, 1)):
        return
    if any(is_number(label) and not label.isdigit() for label in labels) or (
        not has_ids and len(set(labels)) < len(labels)
    ):
        raise TableError(f"{table.source}: the first column has values but no name: {listed(labels, 3)}. Name it.")
    if not has_ids:
        warnings.warn(
            f"{table.source}: the unnamed first column is left out, and rows are matched by position. "
            "To match by it, give it a name and use that as the id column.",
            stacklevel=2,
        )
