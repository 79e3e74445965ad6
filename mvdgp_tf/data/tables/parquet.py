"""A Parquet file, or a folder of them, as a table."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa

from mvdgp_tf.data.matching import is_counter
from mvdgp_tf.data.tables.options import ReadOptions, TableError, parsing
from mvdgp_tf.data.tables.table import Table

if TYPE_CHECKING:
    import pyarrow.dataset as ds

_ROWS_AT_ONCE = 4096


def read_parquet(source: str, path: Path, options: ReadOptions) -> Table:
    """Read a file, or the parts in a folder in the order of their numbers.

    :param source: the file's name in messages.
    :param path: the file or the folder.
    :param options: the size limit.
    :return: every column that any part has. It is empty in the rows of the parts that lack it.
    """
    import pyarrow.dataset as ds

    with parsing(source, "a Parquet file or a folder of them"):
        dataset = ds.dataset(path, partitioning="hive")
        parts = sorted(dataset.get_fragments(), key=_natural_order)
        # The data set's own schema is that of one part, with the columns that the folders' names give.
        schemas = [dataset.schema, *(part.physical_schema for part in parts)]
        schema = _common_schema(schemas)
        nested = [field.name for field in schema if pa.types.is_nested(field.type)]
        if nested:
            raise TableError(f"{source}, column {nested[0]!r} holds lists or records. Give each value its own column.")
        options.check_cells(source, dataset.count_rows() * len(schema))
        frame = _read_parts(source, parts, schema, options).to_pandas(integer_object_nulls=True)
    frame, index = _index_as_columns(frame.rename(columns={"Unnamed: 0": ""}))
    marked = _marked_as_categories(schemas)
    frame = frame.astype({name: "category" for name in frame.columns if str(name) in marked})
    return Table.of(source, frame, index)


def _natural_order(part: "ds.FileFragment") -> str:
    """Part 2 comes before part 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), part.path)


def _common_schema(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """The columns of all the parts, each with a type that holds the values of every part."""
    types: dict[str, list[pa.DataType]] = defaultdict(list)
    for schema in schemas:
        for field in schema:
            if field.type not in types[field.name]:
                types[field.name].append(field.type)
    fields = {name: _common_type(found) for name, found in types.items()}
    metadata = schemas[0].metadata
    if any(len(found) > 1 for found in types.values()):
        # pandas would restore the dtypes that it noted for one part, so only its note of the index stays.
        notes = schemas[0].pandas_metadata or {}
        columns = [column | {"numpy_type": "object"} for column in notes.get("columns", [])]
        metadata = {"pandas": json.dumps(notes | {"columns": columns})} if notes else None
    return pa.schema(fields, metadata)


def _common_type(types: Sequence[pa.DataType]) -> pa.DataType:
    candidates = [pa.schema({"column": data_type}) for data_type in types]
    try:
        return pa.unify_schemas(candidates, promote_options="permissive").types[0]
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return pa.string()  # and the cells decide, as in a text file


def _read_parts(source: str, parts: Sequence["ds.FileFragment"], schema: pa.Schema, options: ReadOptions) -> pa.Table:
    batches = []
    size = 0
    for part in parts:
        declared_size = sum(group.total_byte_size for group in part.row_groups)
        options.check_bytes(source, declared_size, "when decompressed")
        # The declared size counts a text once, however often it repeats.
        for batch in part.to_batches(schema, batch_size=_ROWS_AT_ONCE):
            size += batch.nbytes
            options.check_bytes(source, size, "when decompressed")
            batches.append(batch)
    return pa.Table.from_batches(batches, schema)


def _index_as_columns(frame: pd.DataFrame) -> tuple[pd.DataFrame, str | None]:
    """The frame with the index that pandas saved as columns, and the column that labels the rows if there is one."""
    names = [re.sub("^__.*", "", str(name or "")) for name in frame.index.names]
    frame = frame.set_axis(frame.index.set_names(names))
    only_counts_rows = names == [""] and is_counter(frame.index)
    if not only_counts_rows:
        frame = frame.reset_index([level for level, name in enumerate(names) if name not in frame.columns])
    return frame, names[0] if len(names) == 1 and names[0] in frame else None


def _marked_as_categories(schemas: Sequence[pa.Schema]) -> set[str]:
    """Arrow itself restores only the categories that are text."""
    columns = [column for schema in schemas for column in (schema.pandas_metadata or {}).get("columns", [])]
    return {column["name"] for column in columns if column["pandas_type"] == "categorical"}
