"""A Parquet file, or a folder of them, as a table."""

import re
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds

from mvdgp_tf.data.matching import is_counter
from mvdgp_tf.data.tables.options import ReadOptions, TableError, parsing
from mvdgp_tf.data.tables.table import Table


def read_parquet(source: str, path: Path, options: ReadOptions) -> Table:
    with parsing(source, "a Parquet file or a folder of them"):
        dataset = ds.dataset(path, partitioning="hive")
        if nested := [field.name for field in dataset.schema if pa.types.is_nested(field.type)]:
            raise TableError(f"{source}, column {nested[0]!r} holds lists or records. Give each value its own column.")
        options.check_cells(source, dataset.count_rows() * len(dataset.schema))
        batches, size = [], 0
        # Part 2 comes before part 10.
        for part in sorted(dataset.get_fragments(), key=lambda f: re.sub(r"\d+", lambda n: n[0].zfill(20), f.path)):
            options.check_bytes(source, sum(group.total_byte_size for group in part.row_groups), "when decompressed")
            for batch in part.to_batches(dataset.schema, batch_size=4096):  # the declared size counts a text once
                batches.append(batch)
                options.check_bytes(source, size := size + batch.nbytes, "when decompressed")
        frame = pa.Table.from_batches(batches, dataset.schema).to_pandas(integer_object_nulls=True)
    # Arrow restores only categories that are text.
    noted = (dataset.schema.pandas_metadata or {}).get("columns", [])
    marked = {column["name"] for column in noted if column["pandas_type"] == "categorical"}
    index = [re.sub("^__.*", "", str(name or "")) for name in frame.index.names]
    frame = frame.rename(columns={"Unnamed: 0": ""}).set_axis(frame.index.set_names(index))
    if not (index == [""] and is_counter(frame.index)):
        frame = frame.reset_index([at for at, name in enumerate(index) if name not in frame.columns])
    frame = frame.astype({name: "category" for name in frame.columns if str(name) in marked})
    return Table.of(source, frame, index[0] if len(index) == 1 and index[0] in frame else None)
