"""Finding the table in the rows of a text file or a sheet: titles, the header, row names, empty columns, footers."""

import re
import warnings
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

import numpy as np
import pandas as pd

from mvdgp_tf.data.tables.cells import is_missing, is_number, plain_numbers
from mvdgp_tf.data.tables.options import TableError
from mvdgp_tf.data.tables.table import Cell, Table, tidy
from mvdgp_tf.data.text import as_text, listed


class Line:
    """A row as one text with NUL between its cells. A Python string per cell would double the time to read."""

    def __init__(self, text: str) -> None:
        self.text, self.width = text, text.count("\0") + 1

    def __len__(self) -> int:
        return self.width

    def __getitem__(self, first: slice) -> list[Cell]:
        return [*self.text.split("\0", first.stop or -1)[first]]


Row = tuple[int, Line | list[Cell]]
Item = TypeVar("Item")

_TOTAL = re.compile(r"((grand |sub)?totals?|sum):?", re.IGNORECASE)
_SAVETXT = re.compile(r"-?\d\.\d{18}e[-+]\d+|nan")
_CELLS_AT_ONCE = 50_000


def sample_of(items: Iterable[Item], size: int, measure: Callable[..., int] = len) -> list[Item]:
    """The first hundred items; fewer, down to six, where they add up to over `size`."""
    sample = []
    for item in islice(items, 100):
        sample.append(item)
        if (size := size - measure(item)) < 0 and len(sample) >= 6:
            break
    return sample


def find_table(
    source: str,
    rows: Iterable[Row],
    header: bool | None,
    id_column: str | None,
    is_text: Callable[[str], bool],
    *,
    is_like_r: bool = False,
) -> Table:
    """The table among `rows`. Its empty rows stay, since they may be missing samples.

    A column of plain numbers loses their spelling, unless `is_text` says so of its name. `is_like_r` says that the
    cells are parted or quoted as R does it, so that a header which is one cell short raises no doubt.
    """
    used = ((number, list(map(tidy, row[:]))) for number, row in rows if _is_filled(row))
    sample = dict(sample_of(used, _CELLS_AT_ONCE, lambda item: len(item[1])))
    if not sample:
        raise TableError(f"{source} is empty.")
    first = min(sample) if header is False else _find_header(sample, id_column, is_like_r)
    top, *body = (row for number, row in sample.items() if number >= first)
    if header is not False and id_column not in top and _has_row_names(top, body, is_like_r):
        if not is_like_r:
            advice = "If a number with a comma has split in two, quote it."
            warnings.warn(
                f"{source}: the header is one cell short, so each row starts with its name. {advice}", stacklevel=2
            )
        top, header = ["", *top], True
    if header is None and all(_SAVETXT.fullmatch(str(cell)) for cell in top):
        header = False
    names = [re.sub("^Unnamed: 0$", "", as_text(cell)) for cell in top]  # pandas' index, after one more trip

    def samples(rows: Iterable[Row]) -> Iterator[Row]:
        for number, row in rows:
            # A line with no delimiter at all is spacing, except in a table of one column.
            if number >= first + (header is not False) and (len(top) == 1 or len(row) > 1 or _is_filled(row)):
                yield number, _fit_width(source, number, row, len(top))

    texts = np.array([name == "" or is_text(f"x{at}" if header is False else name) for at, name in enumerate(names)])
    texts = _gather(samples(sample.items()), texts)[2]
    frame, filled, needed = _gather(samples(rows), texts)
    while (needed != texts).any():  # text turned up below the sample
        frame, filled, needed = _gather(samples(rows), texts := needed)
    frame = frame.drop(columns=[at for at, name in enumerate(names) if name == "" and (frame[at] == "").all()])

    if header is False:
        return Table(source, frame.set_axis([f"x{at}" for at in range(frame.shape[1])], axis=1), filled)
    if unnamed := [at for at in frame.columns[1:] if names[at] == ""]:
        raise TableError(f"{source}, row {first}: column {unnamed[0] + 1} has values but no name in this header row.")
    names = [names[at] for at in frame.columns]
    table = Table(source, frame.set_axis(names, axis=1), filled, "" if names[0] == "" else None)
    if header is None and id_column not in names:
        _check_is_header(f"{source}, row {first}", table, table.take(np.arange(len(frame))[: 2 * len(sample)]).cells)
    if len(names) > 1:
        _check_only_samples(table)
    return table


def _is_filled(row: Line | list[Cell]) -> bool:
    return any(tidy(cell) != "" for part in (slice(1), slice(None)) for cell in row[part])


def _gather(rows: Iterator[Row], texts: np.ndarray) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """The rows, with objects in the columns `texts` and floats elsewhere; the filled rows; and what `texts` must be."""
    numbers, lines, filled, cells = array("d"), array("q"), array("b"), []
    places, others, needed = np.flatnonzero(texts).tolist(), np.flatnonzero(~texts), texts.copy()
    while chunk := dict(islice(rows, 1 + _CELLS_AT_ONCE // len(texts))):
        lines.extend(chunk)
        filled.extend(map(_is_filled, chunk.values()))
        starts = (row[: max(places, default=0) + 1] for row in chunk.values())
        cells += [[tidy(start[at]) for at in places] for start in starts]
        if len(others):
            joined = [row.text if isinstance(row, Line) else "\0".join(map(str, row)) for row in chunk.values()]
            values = plain_numbers(joined, np.tile(~texts, len(chunk)))
            needed[others] |= np.isinf(values).reshape(len(chunk), -1).any(axis=0)
            numbers.frombytes(values.tobytes())
    # A comma may change what the points mean, which only a look at all the cells can tell.
    if len(others) and any("," in str(cell) and is_number(cell) for row in cells for cell in row):
        needed[:] = True
    index = np.asarray(lines)
    parts = [
        pd.DataFrame(np.asarray(numbers).reshape(len(lines), len(others)), index, others, copy=False),
        pd.DataFrame(np.array(cells, object).reshape(len(lines), len(places)), index, places, dtype=object),
    ]
    return (
        pd.concat([part for part in parts if part.shape[1]], axis=1).sort_index(axis=1),
        np.array(filled, bool),
        needed,
    )


def _find_header(sample: dict[int, list[Cell]], id_column: str | None, is_like_r: bool) -> int:
    """The first row that names the id, else the first that spans the table. Rows above it are titles."""
    numbers, rows = list(sample), list(sample.values())
    filled = [[at for at, cell in enumerate(row) if cell != ""] for row in rows]
    columns = sorted(set().union(*filled))
    if len(columns) == 1 and len(rows) > 2:
        # One column: a title is as wide as the header, so only an empty row between the two tells them apart.
        name, *values = (row[columns[0]] for row in rows[1:])
        set_apart = numbers[1] > numbers[0] + 1 and numbers[2] == numbers[1] + 1
        return numbers[set_apart and not (is_number(name) or is_missing(name) or name in values)]
    for number, row, places in zip(numbers, rows, filled, strict=True):
        if id_column in row and len(places) > 1:
            return number
    usual_length = Counter(map(len, rows[len(rows) // 2 :])).most_common(1)[0][0]
    for at, (row, following) in enumerate(zip(rows, [*rows[1:], rows[-1]], strict=True)):
        spans = 2 * len(filled[at]) > len(columns) or filled[at] == columns[1:]
        looks_like_prose = len(row) < usual_length or str(row[0]).startswith("# ")
        # A header is never skipped for a row of numbers: its faults are reported instead.
        is_header = spans and (not looks_like_prose or any(map(is_number, following)))
        if is_header or _has_row_names(row, rows[at + 1 :], is_like_r):
            return numbers[at]
    return numbers[0]


def _has_row_names(top: list[Cell], body: list[list[Cell]], is_like_r: bool) -> bool:
    """Whether the header has no cell above the rows' names, as R writes it. A title has a header under it."""
    if len(body) < 2 or {len(row) for row in body} != {len(top) + 1} or all(row[-1] == "" for row in body):
        return False
    columns = list(islice(zip(*body, strict=True), 100))
    if not is_like_r and (len(top) == 1 or any(map(is_number, columns[0]))):
        return False
    is_sample = any(is_number(cell) or is_missing(cell) or cell in rest for cell, *rest in columns[1:])
    headed = columns[1:] if len(top) > 1 else columns
    is_heading = any(not (is_number(cell) or is_missing(cell)) and is_number(rest[0]) for cell, *rest in headed)
    return is_sample and not is_heading and len(set(columns[0])) == len(body)


def _fit_width(source: str, number: int, row: Line | list[Cell], width: int) -> Line | list[Cell]:
    if len(row) == width:
        return row
    if not _is_filled(row):
        return [""] * width
    raise TableError(
        f"{source}, row {number} has {len(row)} cells, but the table's first row has {width}: {listed(row[:], 4)}. "
        "Give every row the same number, quote cells that contain the delimiter, and remove notes."
    )


def _check_is_header(place: str, table: Table, body: np.ndarray) -> None:
    """Refuse a first row that could as well be a sample. `body` is the first few rows under it."""
    names = table.names
    if names[0] == "" and len(names) > 1 and all(name.isdigit() for name in names[1:]) and len(body):
        index = table.texts("")
        if index.is_unique and not any(label == "" or (is_number(label) and not label.isdigit()) for label in index):
            return  # an index, and numbers for names
    for name, column in zip(names, body.T, strict=True):
        if not is_number(name) and not is_missing(name) and any(map(is_number, column)):
            return
    has_fractions = any(re.search(r"\d[.,]\d", as_text(cell)) for cell in body[:, :2].flat)
    if names == [str(index) for index in range(len(names))] and (len(names) > 2 or has_fractions):
        return
    if any(map(is_number, names)) or (table.cells == np.array(names, dtype=object)).any(axis=0).all():
        raise TableError(
            f"{place} looks like data, not a header: {listed(names, 4)}. Add a row of column names, "
            "or say whether there is one with --header or --no-header (header in Python)."
        )


def _check_only_samples(table: Table) -> None:
    """Refuse a repeated header, a rule under it, a row of totals, and a note under the table."""
    text, numbers = table.frame.select_dtypes(exclude="number"), table.frame.index
    if text.shape[1] >= sum(not is_number(name) for name in table.names) > 0:
        for number in numbers[(text.to_numpy() == text.columns.to_numpy(object)).all(axis=1)]:
            raise TableError(f"{table.source}, row {number} repeats the header. Remove it.")
    used = np.flatnonzero(table.filled)
    if len(used) < 2:
        return
    top, bottom = table.take(used[[0, -1]]).cells
    if any(top) and all(re.fullmatch("[-=]*", str(cell)) for cell in top):
        raise TableError(f"{table.source}, row {numbers[used[0]]} has only dashes. Remove it, or write NA there.")
    last, column = used[-1], int((bottom != "").argmax())
    word = as_text(bottom[column])
    is_total = _TOTAL.fullmatch(word) and (table.frame.iloc[:, column] == word).sum() == 1
    is_note = (bottom != "").sum() == 1 and " " in word and numbers[last] > numbers[used[-2]] + 1
    if is_total or is_note:
        raise TableError(f"{table.quote(last, column)} looks like a total or a note under the table. Remove that row.")
