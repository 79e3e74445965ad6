"""Opening a file by its suffix."""

import bz2
import gzip
import lzma
import os
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from mvdgp_tf.data.tables.bundle import Bundle
from mvdgp_tf.data.tables.containers import Container
from mvdgp_tf.data.tables.delimited import TextFile
from mvdgp_tf.data.tables.options import ReadOptions, TableError, parsing
from mvdgp_tf.data.tables.parquet import read_parquet
from mvdgp_tf.data.tables.table import Table
from mvdgp_tf.data.text import listed

PathLike = str | os.PathLike[str]
Contents = Table | Bundle | Container

_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".dat", ".xlsx", ".parquet", ".npz", ".mat", ".h5ad", ".h5mu")
_UNPACKERS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": pa.input_stream,
}
_BYTES_AT_ONCE = 2**20
_WITH_PART = re.compile(r"(.+\.(?:xlsx|npz|mat|h5ad|h5mu)(?:\.\w+)?):(.+)", re.IGNORECASE)


def split_address(address: PathLike) -> tuple[Path, str | None]:
    """Take an address apart. A file whose own name has a colon is not split.

    :param address: `FILE` or `FILE:PART`.
    :return: the file, and the part or None.
    """
    match = _WITH_PART.fullmatch(os.fspath(address))
    if match and not Path(address).exists():
        return Path(match[1]), match[2]
    return Path(address), None


def plain_name(path: Path) -> Path:
    """Find the name that a file has once it is decompressed.

    :param path: a file, compressed or not.
    :return: its name, without its folder and without the suffix of its compression.
    """
    return Path(path.stem if path.suffix.lower() in (*_UNPACKERS, ".zip") else path.name)


def read_file(
    path: Path, sheet: str | None, options: ReadOptions, id_column: str | None, is_text: Callable[[str], bool]
) -> Contents:
    """Read a file with the reader that its suffix calls for.

    :param path: a file, which may be compressed, or a folder of Parquet files.
    :param sheet: the sheet of a workbook, if one was chosen.
    :param options: how to settle what the file leaves open, and the size limit.
    :param id_column: the name of the ids, which helps to find the header.
    :param is_text: tells by its name whether a column must keep the spelling of its numbers.
    :return: a table, the variables of an npz or MATLAB file, or an AnnData or MuData.
    """
    source = str(path)
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    options.check_bytes(path, path.stat().st_size, "on disk")
    with _unpacked(path, options) as plain:
        suffix = ".parquet" if path.is_dir() else plain.suffix.lower()
        if suffix not in _SUFFIXES or not (plain.is_file() or plain.is_dir()):
            raise TableError(f"{path} is not a file of a known type. Save it as one of {', '.join(_SUFFIXES)}.")
        if suffix in (".npz", ".mat"):
            return Bundle(source, plain, options)
        if suffix in (".h5ad", ".h5mu"):
            return Container(source, plain, options)
        if suffix == ".parquet":
            table = read_parquet(source, plain, options)
        elif suffix == ".xlsx":
            from mvdgp_tf.data.tables.workbook import read_sheet  # its library is slow to import

            table = read_sheet(source, plain, sheet, options, id_column)
        else:
            table = TextFile(source, plain, options, id_column).table(is_text)
    if not table.filled.any():
        raise TableError(f"{table.source} has column names but no rows.")
    return table


@contextmanager
def _unpacked(path: Path, options: ReadOptions) -> Iterator[Path]:
    """The file itself, or a temporary copy of what a compressed one holds."""
    name = plain_name(path)
    if name.name == path.name:
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        with parsing(str(path), f"a {path.suffix} file"), ExitStack() as stack:
            if path.suffix.lower() in _UNPACKERS:
                packed: IO[bytes] = stack.enter_context(_UNPACKERS[path.suffix.lower()](str(path)))
            else:
                archive = stack.enter_context(zipfile.ZipFile(path))
                members = [member for member in archive.namelist() if not re.match(r"__MACOSX/|.*/$", member)]
                if len(members) != 1:
                    raise TableError(f"{path} must hold one file, not {len(members)}: {listed(members)}. Unpack it.")
                packed = stack.enter_context(archive.open(members[0]))
                name = Path(members[0])
            copy = Path(folder, f"table{name.suffix or '.txt'}")
            with copy.open("wb") as file:
                for block in iter(lambda: packed.read(_BYTES_AT_ONCE), b""):
                    options.check_bytes(path, file.tell() + len(block), "when decompressed")
                    file.write(block)
        yield copy
