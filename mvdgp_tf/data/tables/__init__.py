"""Users' own files: views and targets in, predictions out. `docs/files.md` has the rules."""

from mvdgp_tf.data.tables.options import MAX_BYTES, ReadOptions, TableError
from mvdgp_tf.data.tables.reading import Tables, read_tables
from mvdgp_tf.data.tables.targets import infer_task
from mvdgp_tf.data.tables.writing import check_table_path, write_table

__all__ = [
    "MAX_BYTES",
    "ReadOptions",
    "TableError",
    "Tables",
    "check_table_path",
    "infer_task",
    "read_tables",
    "write_table",
]
