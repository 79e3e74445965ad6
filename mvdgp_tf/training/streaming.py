"""Streams views from sharded files, for data that is larger than memory."""

import glob
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.sources import Rows
from mvdgp_tf.data.views import split_columns


def stream_shards(
    files: str | PathLike[str] | Sequence[str | PathLike[str]],
    *,
    target: str | None = "y",
    view_columns: Mapping[str, Any] | None = None,
    batch_size: int = 1024,
    shuffle: bool = True,
    mix: int = 4,
    seed: int = 0,
) -> tf.data.Dataset:
    """A dataset of `(views, y)` batches, of known length, that holds only `mix` shards in memory.

    :param files: a glob pattern, or paths. An `.npz` shard holds one array per view; a `.parquet` shard holds numeric
        columns, which `view_columns` cuts into views.
    :param target: the array or column that holds y. With None the dataset yields views alone.
    :param shuffle: shuffle the shards, and the rows of every `mix` shards together. Each pass has the same order, so
        workers agree and a resumed fit repeats an unbroken one.
    """
    paths = sorted(glob.glob(fspath(files))) if isinstance(files, str | PathLike) else list(files)
    if not paths:
        raise FileNotFoundError(f"No shard matches {files!r}.")
    if batch_size < 1 or mix < 1:
        raise ValueError(f"batch_size and mix must be at least 1, not {batch_size} and {mix}.")
    reader = _ShardReader(target, view_columns)
    first, y_rank = reader.read(paths[0], None)
    schemas, is_text = first.schemas, first.y.dtype.kind in "OSU"
    y_dtype = str if is_text else np.result_type(first.y.dtype, np.int64 if first.y.dtype.kind != "b" else bool)
    y_spec = tf.TensorSpec([None, *first.y.shape[1:y_rank]], tf.string if is_text else tf.as_dtype(y_dtype))
    # Reading every shard once now finds a bad one before training, not an hour into it.
    rows = 0
    for path in paths:
        shard, _ = reader.read(path, schemas)
        if shard.y.shape[1] != first.y.shape[1] or not (is_text or np.can_cast(shard.y.dtype, y_dtype, "same_kind")):
            raise ValueError(f"{path}: the target's type or shape differs from that in {paths[0]}.")
        rows += shard.num_rows

    def element(part: Rows) -> Any:
        views = {schema.name: view.astype(float) for schema, view in zip(schemas, part.views, strict=True)}
        return views if target is None else (views, (part.y[:, 0] if y_rank == 1 else part.y).astype(y_dtype))

    def batches() -> Iterator[Any]:
        generator = np.random.default_rng(seed)
        order = generator.permutation(len(paths)) if shuffle else np.arange(len(paths))
        pool = reader.read(paths[0], schemas)[0].take(slice(0))
        for start in range(0, len(paths), mix):
            for index in order[start : start + mix]:
                pool = pool.append(reader.read(paths[index], schemas)[0])
            places = generator.permutation(pool.num_rows) if shuffle else np.arange(pool.num_rows)
            whole = pool.num_rows - pool.num_rows % batch_size
            yield from (element(pool.take(places[at : at + batch_size])) for at in range(0, whole, batch_size))
            pool = pool.take(places[whole:])
        if pool.num_rows:
            yield element(pool)

    views_spec = {schema.name: tf.TensorSpec([None, schema.width], tf.float64) for schema in schemas}
    dataset = tf.data.Dataset.from_generator(
        batches, output_signature=views_spec if target is None else (views_spec, y_spec)
    )
    return dataset.apply(tf.data.experimental.assert_cardinality(-(-rows // batch_size)))


@dataclass(frozen=True)
class _ShardReader:
    target: str | None
    view_columns: Mapping[str, Any] | None

    def read(self, path: str | PathLike[str], schemas: Sequence[ViewSchema] | None) -> tuple[Rows, int]:
        """A shard's checked rows, and the number of axes that its target has."""
        try:
            parts = self._open(Path(path))
            if self.target is not None and self.target not in parts:
                raise ValueError(f"there is no target {self.target!r} among {list(parts)[:10]}.")
            y = None if self.target is None else parts.pop(self.target)
            if isinstance(parts, pd.DataFrame) and self.view_columns is not None:
                parts = split_columns(parts, self.view_columns)
            rows = Rows.checked(parts, y, None, schemas)
            if text := [s.column_name(position) for s in rows.schemas for position in s.categories]:
                raise ValueError(f"the column {text[0]!r} is text, and a stream takes only numbers.")
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error
        return rows, np.asarray(y).ndim

    def _open(self, path: Path) -> Any:
        if path.suffix == ".parquet":
            return pd.read_parquet(path)
        if path.suffix != ".npz":
            raise ValueError("a shard must be an .npz or a .parquet file.")
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
