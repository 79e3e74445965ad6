"""A request's tensors as checked matrices. MLServer's own codec would answer bad ones with a 500."""

import base64
import json
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, Protocol

import numpy as np
import pandas as pd
from mlserver.errors import MLServerError
from mlserver.types import Datatype, RequestInput

from mvdgp_tf.data.schema import ViewSchema, encode
from mvdgp_tf.data.schema.encoding import Report
from mvdgp_tf.data.views import Matrix
from mvdgp_tf.serving import MAX_ROWS

_CELL_TYPES = {float, int, bool, type(None)}
_QUICK_CELLS = 20_000
_LONGEST_CELL = 1000  # characters; no category or date is longer, and reading one must not hold the server up
_FLOAT_TYPES = {Datatype.FP16: np.float16, Datatype.FP32: np.float32, Datatype.FP64: np.float64}


class ViewEncoder(Protocol):
    """What the server needs of an estimator's `encoders_`."""

    @property
    def kind(self) -> str:
        """Either "text" or "image"."""

    def transform(self, items: list[Any], /) -> Matrix:
        """Encode raw cells.

        :param items: A text or a picture's bytes for each row, or None.
        :return: Their features, [N, D].
        """


def is_quick_to_decode(tensors: Sequence[RequestInput]) -> bool:
    """Estimate the cost of `decode_inputs`.

    :param tensors: A request's inputs.
    :return: Whether decoding them takes less time than handing them to a thread would.
    """
    if any(_is_raw(tensor) or len(tensor.shape) != 2 for tensor in tensors):
        return False
    return sum(tensor.shape[0] * tensor.shape[1] for tensor in tensors) <= _QUICK_CELLS


def decode_inputs(
    tensors: Sequence[RequestInput],
    schemas: Mapping[str, ViewSchema],
    encoders: Mapping[str, ViewEncoder],
    report: Report | None = None,
) -> list[Matrix]:
    """Check a request's inputs, and turn them into what the export takes.

    :param tensors: The inputs.
    :param schemas: The export's views, by the names of its inputs.
    :param encoders: By view, for those that take texts or pictures.
    :param report: Is given a message for each column that has new categories.
    :return: A matrix for each of `schemas`. An input that is left out is rows of NaN.
    :raises MLServerError: With the status and the cause of a refusal.
    """
    given = {}
    for tensor in tensors:
        if tensor.name not in schemas:
            raise MLServerError(f"Unknown input {quoted(tensor.name)}. The model's inputs are {list(schemas)}.")
        if tensor.name in given:
            raise MLServerError(f"Input {tensor.name!r} is given twice.")
        subject = f"Input {tensor.name!r}"
        schema = schemas[tensor.name]
        if tensor.shape and tensor.shape[0] > MAX_ROWS:
            limit = f"the limit is {MAX_ROWS:,}"
            raise MLServerError(f"{subject} has {tensor.shape[0]:,} rows, and {limit}. Split the request.", 413)
        if not _is_raw(tensor):
            given[tensor.name] = _numbers(subject, tensor, schema)
        elif schema.name in encoders:
            given[tensor.name] = _features(subject, tensor, schema, encoders[schema.name])
        else:
            given[tensor.name] = _table(subject, tensor, schema, report)
    if not given:
        raise MLServerError(f"The request has no inputs. Give at least one of {list(schemas)}.")
    rows, *others = {matrix.shape[0] for matrix in given.values()}
    if others:
        counts = ", ".join(f"{name!r} has {matrix.shape[0]}" for name, matrix in given.items())
        raise MLServerError(f"The inputs must have the same number of rows, but {counts}.")
    return [given[name] if name in given else np.broadcast_to(np.nan, (rows, x.width)) for name, x in schemas.items()]


def quoted(value: object) -> str:
    """Quote a client's value for a message, which must not grow with the request.

    :param value: Anything that JSON holds.
    :return: At most 60 characters of it.
    """
    text = repr(value[:60] if isinstance(value, str | list) else value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def _is_raw(tensor: RequestInput) -> bool:
    return Datatype(tensor.datatype) is Datatype.BYTES


def _features(subject: str, tensor: RequestInput, schema: ViewSchema, encoder: ViewEncoder) -> Matrix:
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


def _table(subject: str, tensor: RequestInput, schema: ViewSchema, report: Report | None) -> np.ndarray:
    """Cells that are written as in a file, read by the same code as a DataFrame's."""
    if not schema.takes_text:
        raise MLServerError(f"{subject} has datatype BYTES, but must be numeric: FP64.")
    cells = _cells(subject, tensor, schema, "strings")
    for index, cell in enumerate(cells):
        if not isinstance(cell, str | None):
            raise _refusal(subject, schema, index, cell, "which is neither a string nor null, as BYTES must be")
        if cell is not None and len(cell) > _LONGEST_CELL:
            raise _refusal(subject, schema, index, cell, f"which has over {_LONGEST_CELL:,} characters")
    table = np.array([cell or None for cell in cells], object).reshape(-1, schema.width)
    try:
        return encode({schema.name: pd.DataFrame(table)}, [schema], report)[schema.name]
    except ValueError as error:
        raise MLServerError(f"{subject} can't be read: {str(error)[:400]}") from error


def _numbers(subject: str, tensor: RequestInput, schema: ViewSchema) -> np.ndarray:
    width = schema.width
    cells = _cells(subject, tensor, schema, "numbers")
    if not set(map(type, cells)) <= _CELL_TYPES:
        index = next(index for index, cell in enumerate(cells) if type(cell) not in _CELL_TYPES)
        cause = "which is not a finite number. Write null for a missing value"
        if index % width in schema.categories:
            cause = "which is not a number. Send a category as its code, or the whole input as BYTES"
        elif index % width in (*schema.times, *schema.ignored):
            cause = "which is not a number. Send text with the whole input as BYTES"
        raise _refusal(subject, schema, index, cells[index], cause)
    try:
        values = np.array(cells, np.float64)
    except OverflowError:
        raise MLServerError(f"{subject} holds a whole number that is too large for FP64.") from None
    if np.isinf(values).any():
        index = int(np.isinf(values).argmax())
        cause = "and infinity is not taken. Write null for a missing value"
        raise _refusal(subject, schema, index, json.dumps(cells[index]), cause)

    datatype = Datatype(tensor.datatype)
    beyond = _first_beyond(datatype, cells, values)
    if beyond is not None:
        raise _refusal(subject, schema, beyond, cells[beyond], f"which {datatype.value} can't hold. Declare FP64")

    matrix = values.reshape(-1, width)
    for column, categories in schema.categories.items():
        wrong = ~np.isnan(matrix[:, column]) & ~np.isin(matrix[:, column], np.arange(len(categories)))
        if wrong.any():
            index = int(wrong.argmax()) * width + column
            raise _refusal(subject, schema, index, cells[index], f"whose category codes are 0 to {len(categories) - 1}")
    return matrix


def _first_beyond(datatype: Datatype, cells: list[Any], values: np.ndarray) -> int | None:
    """The index of the first cell that the datatype can't hold. Any datatype may have gaps."""
    if datatype in _FLOAT_TYPES:
        with np.errstate(over="ignore"):
            overflows = np.isinf(values.astype(_FLOAT_TYPES[datatype]))
        return int(overflows.argmax()) if overflows.any() else None
    limits = np.iinfo(np.uint8 if datatype is Datatype.BOOL else datatype.value.lower())
    highest = 1 if datatype is Datatype.BOOL else limits.max
    is_inside = (values > limits.min) & (values < highest) & (values == np.round(values))
    # At the limits the cell itself decides, since float64 rounds those of 64 bits.
    for index in np.flatnonzero(~is_inside & ~np.isnan(values)).tolist():
        if cells[index] % 1 or not limits.min <= cells[index] <= highest:
            return index
    return None


def _refusal(subject: str, schema: ViewSchema, index: int, cell: object, cause: str) -> MLServerError:
    row, column = divmod(index, schema.width)
    place = f"row {row}, column {schema.column_name(column)!r}"
    return MLServerError(f"{subject} holds {quoted(cell)} at {place}, {cause}.")


def _cells(subject: str, tensor: RequestInput, schema: ViewSchema, kind: str) -> list[Any]:
    width = schema.width
    if len(tensor.shape) != 2 or tensor.shape[0] < 0 or tensor.shape[1] != width:
        raise MLServerError(f"{subject} has shape {quoted(tensor.shape)}, but its width is {width}: [rows, {width}].")
    return _flattened(subject, tensor.data.root, tensor.shape[0], width, kind)


def _flattened(subject: str, data: Any, rows: int, width: int, kind: str) -> list[Any]:
    if not isinstance(data, list):
        raise MLServerError(f"{subject} must have a list of {kind} as its data, not {quoted(data)}.")
    if data and all(isinstance(row, list) for row in data):
        for index, row in enumerate(data):
            if len(row) != width:
                raise MLServerError(f"{subject} has {len(row)} values in row {index}, but its width is {width}.")
        data = list(chain.from_iterable(data))
    if len(data) != rows * width:
        raise MLServerError(
            f"{subject} has {len(data):,} values, but its shape {[rows, width]} needs {rows * width:,}."
        )
    return data
