"""Finding the table in the rows of a text file or a sheet: titles, the header, empty columns, footers."""

import re
from collections import Counter

import numpy as np

from mvdgp_tf.data.tables.cells import is_missing, is_number
from mvdgp_tf.data.tables.options import TableError, listed
from mvdgp_tf.data.tables.table import Cell, Table, as_text

_TOTAL = re.compile(r"((grand |sub)?totals?|sum):?", re.IGNORECASE)
_SAMPLE_ROWS = 100


def find_table(source: str, rows: dict[int, list[Cell]], *, header: bool | None, id_column: str | None) -> Table:
    """The table among `rows`, which are keyed by number. Its empty rows stay, since they may be missing samples."""
    used = [number for number, row in rows.items() if row.count("") < len(row)]
    if not used:
        raise TableError(f"{source} is empty.")
    first = used[0] if header is False else _find_header(rows, used, id_column)
    width = len(rows[first])
    # A line with no delimiter at all is spacing, except in a table of one column.
    numbers = [number for number, row in rows.items() if number >= first and (width == 1 or row not in ([], [""]))]
    cells = np.array([_fit_width(source, number, rows[number], width) for number in numbers], dtype=object)
    positions = np.flatnonzero((cells != "").any(axis=0))
    cells = cells[:, positions]

    if header is False:
        return Table(source, [f"x{index}" for index in range(len(positions))], cells, np.array(numbers))
    names = [as_text(cell) for cell in cells[0]]
    if names[0] == "Unnamed: 0":  # pandas' index, after one more trip through pandas
        names[0] = ""
    if header is None and id_column not in names:
        _check_is_header(f"{source}, row {first}", names, cells[1:])
    if "" in names[1:]:
        column = positions[names.index("", 1)] + 1
        raise TableError(f"{source}, row {first}: column {column} has values but no name in this header row.")
    table = Table(source, names, cells[1:], np.array(numbers[1:], dtype=int))
    if len(names) > 1:
        _check_only_samples(table)
    return table


def _find_header(rows: dict[int, list[Cell]], used: list[int], id_column: str | None) -> int:
    """The first row that names the id, else the first that spans the table. Rows above it are titles."""
    sample = used[:_SAMPLE_ROWS]
    filled = {number: [index for index, cell in enumerate(rows[number]) if cell != ""] for number in sample}
    columns = sorted(set().union(*filled.values()))
    if len(columns) == 1 and len(sample) > 2:
        # One column: a title is as wide as the header, so only an empty row between the two tells them apart.
        name, *values = (rows[number][columns[0]] for number in sample[1:])
        set_apart = sample[1] > sample[0] + 1 and sample[2] == sample[1] + 1
        return sample[1] if set_apart and not (is_number(name) or is_missing(name) or name in values) else sample[0]
    for number in sample:
        if id_column in rows[number] and len(filled[number]) > 1:
            return number
    usual_length = Counter(len(rows[number]) for number in sample[len(sample) // 2 :]).most_common(1)[0][0]
    for number, following in zip(sample, [*sample[1:], sample[-1]], strict=True):
        row = rows[number]
        spans = 2 * len(filled[number]) > len(columns) or filled[number] == columns[1:]
        looks_like_prose = len(row) < usual_length or str(row[0]).startswith("# ")
        # A header is never skipped for a row of numbers: its faults are reported instead.
        if spans and (not looks_like_prose or any(map(is_number, rows[following]))):
            return number
    return sample[0]


def _fit_width(source: str, number: int, row: list[Cell], width: int) -> list[Cell]:
    if len(row) == width:
        return row
    if row.count("") == len(row):
        return [""] * width
    raise TableError(
        f"{source}, row {number} has {len(row)} cells, but the table's first row has {width}: {listed(row, 4)}. "
        "Give every row the same number, quote cells that contain the delimiter, and remove notes."
    )


def _check_is_header(place: str, names: list[str], body: np.ndarray) -> None:
    """Refuse a first row that could as well be a sample."""
    if names[0] == "" and len(names) > 1 and all(name.isdigit() for name in names[1:]) and len(body):
        index = [as_text(cell) for cell in body[:, 0] if cell != ""]
        if len(set(index)) == len(body) and all(label.isalnum() for label in index):
            return  # pandas' defaults for both the index and the names
    holds_numbers = [any(map(is_number, column)) for column in body[:_SAMPLE_ROWS].T]
    if len(body) and any(
        numbers and not is_number(name) and not is_missing(name)
        for name, numbers in zip(names, holds_numbers, strict=True)
    ):
        return
    if names == [str(index) for index in range(len(names))]:
        has_fractions = any(re.search(r"\d[.,]\d", str(cell)) for cell in body[:_SAMPLE_ROWS].flat)
        if len(names) > 2 or has_fractions:
            return
    if any(map(is_number, names)) or (body == np.array(names, dtype=object)).any(axis=0).all():
        raise TableError(
            f"{place} looks like data, not a header: {listed(names, 4)}. "
            "Add a row of column names, or set the header option to say whether there is one."
        )


def _check_only_samples(table: Table) -> None:
    """Refuse a repeated header, a rule under it, a row of totals, and a note under the table."""
    for row in np.flatnonzero((table.cells == np.array(table.names, dtype=object)).all(axis=1)):
        if not all(is_number(name) for name in table.names):
            raise TableError(f"{table.source}, row {table.rows[row]} repeats the header. Remove it.")
    filled = table.cells != ""
    used = np.flatnonzero(filled.any(axis=1))
    if len(used) < 2:
        return
    if all(re.fullmatch("[-=]*", str(cell)) for cell in table.cells[used[0]]):
        raise TableError(f"{table.source}, row {table.rows[used[0]]} has only dashes. Remove it, or write NA there.")
    last = used[-1]
    column = int(filled[last].argmax())
    text = as_text(table.cells[last, column])
    is_total = _TOTAL.fullmatch(text) and (table.cells[:, column] == text).sum() == 1
    is_note = filled[last].sum() == 1 and " " in text and table.rows[last] > table.rows[used[-2]] + 1
    if is_total or is_note:
        raise TableError(f"{table.quote(last, column)} looks like a total or a note under the table. Remove that row.")
