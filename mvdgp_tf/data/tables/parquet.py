"""A Parquet file as a table."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mvdgp_tf.data.tables.options import ReadOptions, TableError, parsing
from mvdgp_tf.data.tables.table import Table, as_cells, tidy


def read_parquet(path: Path, options: ReadOptions) -> Table:
    with parsing(path, "a Parquet file"), pq.ParquetFile(path) as file:
        stored = _read_within_limit(path, file, options)
        # pandas keeps an index that is a plain range in the metadata alone.
        for index in (stored.schema.pandas_metadata or {}).get("index_columns", []):
            if isinstance(index, dict) and index["name"] and index["name"] not in stored.column_names:
                stored = stored.append_column(index["name"], [np.arange(index["start"], index["stop"], index["step"])])
        names = [re.sub(r"^(__index_level_0__|Unnamed: 0)$", "", tidy(name)) for name in stored.column_names]
        cells = np.full((stored.num_rows, len(names)), "", dtype=object)
        for position, column in enumerate(stored.columns):
            cells[column.is_valid().to_numpy(), position] = _as_cells(column.drop_null())
    categorical = [name for name, field in zip(names, stored.schema, strict=True) if pa.types.is_dictionary(field.type)]
    return Table(str(path), names, cells, np.arange(1, len(cells) + 1), frozenset(categorical))


def _read_within_limit(path: Path, file: pq.ParquetFile, options: ReadOptions) -> pa.Table:
    for field in file.schema_arrow:
        if pa.types.is_nested(field.type):
            raise TableError(f"{path}, column {field.name!r} holds lists or records. Give each value its own column.")
    metadata = file.metadata
    options.check_cells(path, metadata.num_rows * metadata.num_columns)
    declared = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    options.check_bytes(path, declared, "when decompressed")
    batches, size = [], 0
    for batch in file.iter_batches(batch_size=4096):  # the declared size counts a repeated text once
        batches.append(batch)
        size += batch.nbytes
        options.check_bytes(path, size, "when decompressed")
    return pa.Table.from_batches(batches, file.schema_arrow)


def _as_cells(column: pa.ChunkedArray) -> np.ndarray:
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.float64()) if column.type.scale else column.cast(pa.string())
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return as_cells(column.to_numpy())
    texts = (value.decode() if isinstance(value, bytes) else str(value) for value in column.to_pylist())
    return np.array([tidy(text) for text in texts], dtype=object)
