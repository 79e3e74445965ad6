"""What a user can settle where a file is ambiguous, and the size limit."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

MAX_BYTES = 256 * 2**20


class TableError(ValueError):
    """A fault in a user's file, with a message that is ready to show."""


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read files. `None` means: take it from the file, and raise an error if the file leaves it open.

    Attributes:
        decimal: The decimal mark of numbers that are written as text.
        header: Whether text files and sheets have a row of column names. Without one the names are x0, x1, ...
        samples: Which axis of a MATLAB or npz matrix counts the samples.
        max_bytes: The limit on each file: on disk, decompressed, and as a matrix of 8 bytes per cell.
    """

    decimal: Literal[".", ","] | None = None
    header: bool | None = None
    samples: Literal["rows", "columns"] | None = None
    max_bytes: int = MAX_BYTES

    def __post_init__(self) -> None:
        for name, choices in (("decimal", (".", ",")), ("header", (True, False)), ("samples", ("rows", "columns"))):
            if getattr(self, name) not in (None, *choices):
                raise ValueError(f"{name} must be {choices[0]!r} or {choices[1]!r}, not {getattr(self, name)!r}.")

    def check_bytes(self, source: object, size: int, state: str) -> None:
        if size > self.max_bytes:
            raise TableError(
                f"{source} is too large: at least {size:,} bytes {state}, and the limit is {self.max_bytes:,}. "
                "Use fewer rows or columns, or raise the max_bytes option."
            )

    def check_cells(self, source: object, cells: int) -> None:
        self.check_bytes(source, 8 * cells, "as a matrix")

    def check_zip(self, path: Path) -> None:
        # `zipfile` stops at a member's declared size, so an archive cannot deliver more than this.
        with zipfile.ZipFile(path) as archive:
            self.check_bytes(path, sum(member.file_size for member in archive.infolist()), "when decompressed")


@contextmanager
def parsing(path: Path, expected: str) -> Iterator[None]:
    """Name the file in a parser's error. On damaged input the binary parsers raise almost any type."""
    try:
        yield
    except (TableError, PermissionError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise TableError(f"{path} is damaged or is not {expected} ({cause}).") from error


def listed(items: Sequence[object], limit: int = 8) -> str:
    """The first few items, quoted, for a message."""
    shown = ", ".join(repr(str(item)[:60]) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"
