"""Streams views from sharded files, for data that is larger than memory."""

import glob
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.sources import Rows, Share, Whole
from mvdgp_tf.data.views import split_columns

if TYPE_CHECKING:
    import tensorflow as tf


def stream_shards(
    files: str | PathLike[str] | Sequence[str | PathLike[str]],
    *,
    target: str | None = "y",
    view_columns: Mapping[str, Any] | None = None,
    batch_size: int = 1024,
    shuffle: bool = True,
    mix: int = 4,
    seed: int = 0,
) -> "tf.data.Dataset":
    """Read files as a dataset that holds only a few of them in memory.

    :param files: a glob pattern, or paths. An `.npz` shard holds one array per view; a `.parquet` shard holds numeric
        columns, which `view_columns` cuts into views.
    :param target: the array or column that holds y. With None the dataset yields views alone.
    :param view_columns: for Parquet, each view's columns by name.
    :param batch_size: the rows in a batch.
    :param shuffle: shuffle the shards and their rows, and fill each batch evenly from `mix` shards. Each pass has the
        same order, so workers agree and a resumed fit repeats an unbroken one.
    :param mix: the shards in memory. If the number of workers divides it, each trains from shards of its own.
    :param seed: of the shuffle.
    :return: a dataset of `(views, y)` batches, of known length.
    """
    paths = sorted(glob.glob(fspath(files))) if isinstance(files, str | PathLike) else list(files)
    if not paths:
        raise FileNotFoundError(f"No shard matches {files!r}.")
    if batch_size < 1 or mix < 1:
        raise ValueError(f"batch_size and mix must be at least 1, not {batch_size} and {mix}.")
    reader = _ShardReader(target, view_columns)
    first, y_rank = reader.read(paths[0], None)
    is_text = first.y.dtype.kind in "OSU"
    y_dtype = str if is_text else np.result_type(first.y.dtype, np.int64 if first.y.dtype.kind != "b" else bool)

    # Reading every shard once now finds a bad one before training, not an hour into it.
    shards = []
    for path in paths:
        rows, _ = reader.read(path, first.schemas)
        if rows.y.shape[1] != first.y.shape[1] or not (is_text or np.can_cast(rows.y.dtype, y_dtype, "same_kind")):
            raise ValueError(f"{path}: the target's type or shape differs from that in {paths[0]}.")
        shards.append(_ShardFile(path, rows.num_rows, not rows.has_gaps.any()))
    blank = replace(first.take(np.arange(0)), y=first.y[:0].astype(y_dtype))
    if not shuffle:
        return _Files(reader, shards, blank, y_rank, batch_size, lanes=1, seed=None).dataset()
    shards = [shards[index] for index in np.random.default_rng(seed).permutation(len(shards))]
    return _Files(reader, shards, blank, y_rank, batch_size, lanes=mix, seed=seed).dataset()


class _ShardFile(NamedTuple):
    path: str | PathLike[str]
    rows: int
    complete: bool


@dataclass(frozen=True)
class _Files:
    """The shards' rows, end to end, are cut into `lanes`. A batch is the next run of each lane, lane after lane."""

    reader: "_ShardReader"
    shards: Sequence[_ShardFile]
    blank: Rows
    """No rows, in the form that all have."""
    y_rank: int
    batch_size: int
    lanes: int
    seed: int | None

    @property
    def num_rows(self) -> int:
        return sum(shard.rows for shard in self.shards)

    def dataset(self) -> "tf.data.Dataset":
        import tensorflow as tf  # the rest of `data` does without it

        def spec(part: np.ndarray) -> tf.TensorSpec:
            return tf.TensorSpec([None, *part.shape[1:]], tf.string if part.dtype.kind == "U" else part.dtype)

        dataset = tf.data.Dataset.from_generator(
            lambda: (element for element, _ in self.read(Share())),
            output_signature=tf.nest.map_structure(spec, self._element([])),
        )
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(math.ceil(self.num_rows / self.batch_size)))
        dataset.shard_files = self
        return dataset

    def read(self, share: Share) -> Iterator[tuple[Any, Whole]]:
        """One pass over a share of every batch. It opens only the shards that have rows in it."""
        sizes = np.diff([*range(0, self.num_rows, self.batch_size), self.num_rows])  # [batches]
        lanes = np.arange(self.lanes)
        # Each lane's run: where it lies in its batch, and where it starts among all rows. All are [batches, lanes].
        starts, stops = Share(lanes, lanes + 1, self.lanes).bounds(sizes[:, None])
        lengths_by_lane = (stops - starts).T.ravel()
        places = (np.cumsum(lengths_by_lane) - lengths_by_lane).reshape(self.lanes, -1).T

        complete = all(shard.complete for shard in self.shards)
        opened: list[dict[int, Rows]] = [{} for _ in lanes]
        for batch, size in enumerate(sizes.tolist()):
            first, stop = share.bounds(size)
            parts: list[Rows] = []
            for lane in lanes:
                own = np.clip([first, stop], starts[batch, lane], stops[batch, lane])
                at, until = own - starts[batch, lane] + places[batch, lane]
                parts += self._span(at, until, opened[lane])
            yield self._element(parts), Whole(first, size, complete)

    def _span(self, at: int, until: int, opened: dict[int, Rows]) -> Iterator[Rows]:
        """Some of all the rows, shard by shard. `opened` keeps the lane's latest shard, by its number."""
        ends = np.cumsum([shard.rows for shard in self.shards])
        while at < until:
            index = int(np.searchsorted(ends, at, side="right"))
            if index not in opened:
                opened.clear()
                opened[index] = self._open(index)
            offset = ends[index] - self.shards[index].rows
            part = opened[index].take(slice(at - offset, until - offset))
            at += part.num_rows
            yield part

    def _open(self, index: int) -> Rows:
        shard = self.shards[index]
        rows, _ = self.reader.read(shard.path, self.blank.schemas)
        if rows.num_rows != shard.rows:
            raise ValueError(f"{shard.path} has changed since the stream was made.")
        if self.seed is None:
            return rows
        return rows.take(np.random.default_rng([self.seed, index]).permutation(rows.num_rows))

    def _element(self, parts: Sequence[Rows]) -> Any:
        rows = reduce(Rows.append, parts, self.blank)
        views = {schema.name: view.astype(float) for schema, view in zip(rows.schemas, rows.views, strict=True)}
        y = rows.y.astype(str if self.blank.y.dtype.kind == "U" else self.blank.y.dtype)
        return views if self.reader.target is None else (views, y[:, 0] if self.y_rank == 1 else y)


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
            text = [schema.column_name(position) for schema in rows.schemas for position in schema.categories]
            if text:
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
