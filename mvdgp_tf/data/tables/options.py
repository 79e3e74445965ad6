"""What a user can settle where a file is ambiguous, and the size limit."""

import codecs
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

MAX_BYTES = 256 * 2**20
Axis = Literal["rows", "columns"]


class TableError(ValueError):
    """A fault in a user's file, with a message that is ready to show. It names the command's flag that helps."""


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read files. `None` means: take it from the file, and raise an error if the file leaves it open.

    :param decimal: the decimal mark of numbers that are written as text.
    :param header: whether text files and sheets have a row of column names. Without one the names are x0, x1, ...
    :param samples: whether the views' samples are in "rows" or in "columns", for all views or in a dict by view.
    :param max_bytes: the limit on each file: on disk, decompressed, and as a matrix of 8 bytes per cell.
    :param encoding: the encoding of text files, such as "cp1252" or "utf-16".
    :param allow_missing_columns: whether a view may lack columns that a model was fitted on. They become gaps.
    """

    decimal: Literal[".", ","] | None = None
    header: bool | None = None
    samples: Axis | Mapping[str, Axis] | None = None
    max_bytes: int = MAX_BYTES
    encoding: str = "utf-8"
    allow_missing_columns: bool = False

    def __post_init__(self) -> None:
        for name, choices in (("decimal", (".", ",")), ("header", (True, False)), ("samples", ("rows", "columns"))):
            given = getattr(self, name)
            for value in given.values() if isinstance(given, Mapping) else [given]:
                if value not in (None, *choices):
                    raise ValueError(f"{name} must be {choices[0]!r} or {choices[1]!r}, not {value!r}.")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(f"Unknown encoding {self.encoding!r}. Usual ones are utf-8, cp1252 and utf-16.") from None

    def axis(self, view: str) -> Axis | None:
        """Look up where a view's samples are.

        :param view: its name.
        :return: "rows" or "columns", or None if that was not said.
        """
        return self.samples.get(view) if isinstance(self.samples, Mapping) else self.samples

    def check_bytes(self, source: object, size: int, state: str) -> None:
        """Refuse a file that is over the size limit.

        :param source: the file's name in the message.
        :param size: its bytes so far.
        :param state: how they were counted, such as "on disk".
        """
        if size > self.max_bytes:
            raise TableError(
                f"{source} is too large: at least {size:,} bytes {state}, and the limit is {self.max_bytes:,}. "
                "Use fewer rows or columns, or raise --max-bytes (max_bytes in Python)."
            )

    def check_cells(self, source: object, cells: int) -> None:
        """Refuse a table that would be over the size limit as a matrix.

        :param source: the file's name in the message.
        :param cells: the number of its cells so far.
        """
        self.check_bytes(source, 8 * cells, "as a matrix")

    def check_zip(self, path: Path, *, source: str | None = None) -> None:
        """Refuse a zip archive, such as an xlsx or npz file, whose contents are over the size limit.

        :param path: the archive.
        :param source: its name in the message, if that is not `path`.
        """
        # `zipfile` stops at a member's declared size, so an archive cannot deliver more than this.
        with zipfile.ZipFile(path) as archive:
            self.check_bytes(source or path, sum(item.file_size for item in archive.infolist()), "when decompressed")


@contextmanager
def parsing(source: str, expected: str) -> Iterator[None]:
    """Name the file in a parser's error. On damaged input the binary parsers raise almost any type.

    :param source: the file's name in the message.
    :param expected: what it should be, such as "an npz file".
    :return: a context that turns the parser's errors into a `TableError`.
    """
    try:
        yield
    except (TableError, PermissionError, ImportError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise TableError(f"{source} is damaged or is not {expected} ({cause}).") from error
