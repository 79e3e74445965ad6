"""Chooses the source that suits users' data."""

from collections.abc import Sequence
from typing import Any

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.sources.rows import Rows, Source
from mvdgp_tf.data.sources.stream import Stream
from mvdgp_tf.data.views import AnyViews, is_stream


def as_source(
    views: AnyViews,
    y: Any = None,
    weights: Any = None,
    *,
    schemas: Sequence[ViewSchema] | None = None,
    num_data: int | None = None,
    batch_size: int = 256,
) -> Source:
    """Check users' data against a model's schemas, or learn the schemas from it.

    :param views: The views in any form, a `tf.data.Dataset`, or a `Source`, which is passed on as it is.
    :param y: The targets, unless the dataset has them.
    :param weights: The rows' weights, unless the dataset has them.
    :param schemas: The model's. None says that these are training rows: a dataset then loses its rows of weight 0.
    :param num_data: The number of rows of a dataset that does not know it.
    :param batch_size: For a dataset of single rows.
    :return: The rows, in memory or as a stream.
    """
    if isinstance(views, Source):
        return views
    if not is_stream(views):
        return Rows.for_training(views, y, weights) if schemas is None else Rows.checked(views, y, weights, schemas)
    if y is not None or weights is not None:
        raise ValueError("A tf.data.Dataset carries its own targets and weights: yield (views, y) or (views, y, w).")
    stream = Stream.checked(views, schemas, num_data, batch_size)
    return stream.without_zero_weights() if schemas is None else stream


def training_rows(source: Source) -> int:
    """Count the rows to train on. None, or no way to know, is an error.

    :param source: The training rows.
    :return: Their number, by which the KL term is weighed.
    """
    if isinstance(source, Stream) and not source.has_known_length:
        if source.num_data is None:
            raise ValueError(
                "The dataset's length is unknown, and the KL term is weighed by it. Give num_data, its number of rows."
            )
        return source.num_data
    if source.num_rows == 0:
        raise ValueError(f"View {source.schemas[0].name!r} has no rows (0 samples), so there is nothing to train on.")
    return source.num_rows
