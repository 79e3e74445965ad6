"""A request's tensors as checked matrices. MLServer's own codec would answer bad ones with a 500."""

import base64
import json
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, Protocol

import numpy as np
from mlserver.errors import MLServerError
from mlserver.types import Datatype, RequestInput

from mvdgp_tf.data.schema import ViewSchema, encode
from mvdgp_tf.data.views import Matrix
from mvdgp_tf.serving import MAX_ROWS

_CELL_TYPES = {float, int, bool, type(None)}
_QUICK_CELLS = 20_000


class Encoder(Protocol):
    """What the server needs of an estimator's `encoders_`."""

    @property
    def kind(self) -> str: ...

    def transform(self, items: list[Any], /) -> Matrix: ...


def is_quick_to_decode(tensors: Sequence[RequestInput]) -> bool:
    """Whether `decode_inputs` takes less time than handing it to a thread would."""
    if any(_is_raw(tensor) or len(tensor.shape) != 2 for tensor in tensors):
        return False
    return sum(tensor.shape[0] * tensor.shape[1] for tensor in tensors) <= _QUICK_CELLS


def decode_inputs(
    tensors: Sequence[RequestInput], schemas: Mapping[str, ViewSchema], encoders: Mapping[str, Encoder]
) -> list[Matrix]:
    """A matrix for each of `schemas`, which are keyed by input name. An input that is left out is rows of NaN."""
    given = {}
    for tensor in tensors:
        if tensor.name not in schemas:
            raise MLServerError(f"Unknown input {quoted(tensor.name)}. The model's inputs are {list(schemas)}.")
        if tensor.name in given:
            raise MLServerError(f"Input {tensor.name!r} is given twice.")
        subject, schema = f"Input {tensor.name!r}", schemas[tensor.name]
        if tensor.shape and tensor.shape[0] > MAX_ROWS:
            limit = f"the limit is {MAX_ROWS:,}"
            raise MLServerError(f"{subject} has {tensor.shape[0]:,} rows, and {limit}. Split the request.", 413)
        if _is_raw(tensor) and schema.name in encoders:
            given[tensor.name] = _features(subject, tensor, schema, encoders[schema.name])
        else:
            given[tensor.name] = _numbers(subject, tensor, schema)
    if not given:
        raise MLServerError(f"The request has no inputs. Give at least one of {list(schemas)}.")
    rows, *others = {matrix.shape[0] for matrix in given.values()}
    if others:
        counts = ", ".join(f"{name!r} has {matrix.shape[0]}" for name, matrix in given.items())
        raise MLServerError(f"The inputs must have the same number of rows, but {counts}.")
    return [given[name] if name in given else np.broadcast_to(np.nan, (rows, x.width)) for name, x in schemas.items()]


def quoted(value: object) -> str:
    """A client's value for a message, which must not grow with the request."""
    text = repr(value[:60] if isinstance(value, str | list) else value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def _is_raw(tensor: RequestInput) -> bool:
    return Datatype(tensor.datatype) is Datatype.BYTES


def _features(subject: str, tensor: RequestInput, schema: ViewSchema, encoder: Encoder) -> Matrix:
    """Of texts, or of pictures in base64. A picture reaches its encoder as bytes, so it is never read as a path."""
    if not tensor.shape or tensor.shape[0] < 0 or tensor.shape[1:] not in ([], [1]):
        raise MLServerError(f"{subject} has shape {quoted(tensor.shape)}, but takes one {encoder.kind} a row: [rows].")
    items = _flattened(subject, tensor.data.root, tensor.shape[0], 1, "strings")
    for row, item in enumerate(items):
        if not isinstance(item, str | None):
            raise MLServerError(f"{subject} holds {quoted(item)} at row {row}, which is neither a string nor null.")
        try:
            items[row] = base64.b64decode(item, validate=True) if item and encoder.kind == "image" else item or None
        except ValueError:
            raise MLServerError(f"{subject} holds {quoted(item)} at row {row}. Send a picture in base64.") from None
    try:
        features = encoder.transform(items) if items else np.empty((0, schema.width))
    except (ValueError, OSError) as error:
        raise MLServerError(f"{subject} can't be encoded: {str(error)[:300]}") from error
    return encode({schema.name: features}, [schema])[schema.name]


def _numbers(subject: str, tensor: RequestInput, schema: ViewSchema) -> np.ndarray:
    width = schema.width
    if _is_raw(tensor):
        raise MLServerError(f"{subject} has datatype BYTES, but must be numeric: FP64.")
    if len(tensor.shape) != 2 or tensor.shape[0] < 0 or tensor.shape[1] != width:
        raise MLServerError(f"{subject} has shape {quoted(tensor.shape)}, but its width is {width}: [rows, {width}].")
    rows = tensor.shape[0]
    cells = _flattened(subject, tensor.data.root, rows, width, "numbers")

    def refuse(index: int, cause: str) -> MLServerError:
        row, column = divmod(index, width)
        place = f"row {row}, column {schema.column_name(column)!r}"
        return MLServerError(f"{subject} holds {quoted(cells[index])} at {place}, {cause}.")

    if not set(map(type, cells)) <= _CELL_TYPES:
        index = next(index for index, cell in enumerate(cells) if type(cell) not in _CELL_TYPES)
        if index % width in schema.categories:
            raise refuse(index, "which is not a number. Send a category as its code; the model's metadata lists them")
        raise refuse(index, "which is not a finite number. Write null for a missing value")
    try:
        matrix = np.array(cells, np.float64).reshape(rows, width)
    except OverflowError:
        raise MLServerError(f"{subject} holds a whole number that is too large for FP64.") from None
    if np.isinf(matrix).any():
        index = int(np.isinf(matrix).argmax())
        cells[index] = json.dumps(cells[index])
        raise refuse(index, "and infinity is not taken. Write null for a missing value")
    for column, values in schema.categories.items():
        wrong = ~np.isnan(matrix[:, column]) & ~np.isin(matrix[:, column], np.arange(len(values)))
        if wrong.any():
            raise refuse(int(wrong.argmax()) * width + column, f"whose category codes are 0 to {len(values) - 1}")
    return matrix


def _flattened(subject: str, data: Any, rows: int, width: int, kind: str) -> list[Any]:
    if not isinstance(data, list):
        raise MLServerError(f"{subject} must have a list of {kind} as its data, not {quoted(data)}.")
    if data and all(isinstance(row, list) for row in data):
        if wrong := next(((index, row) for index, row in enumerate(data) if len(row) != width), None):
            raise MLServerError(f"{subject} has {len(wrong[1])} values in row {wrong[0]}, but its width is {width}.")
        data = list(chain.from_iterable(data))
    if len(data) != rows * width:
        raise MLServerError(
            f"{subject} has {len(data):,} values, but its shape {[rows, width]} needs {rows * width:,}."
        )
    return data
