"""A request's tensors as checked float64 matrices. MLServer's own codec would answer bad ones with a 500."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from mlserver.errors import MLServerError
from mlserver.types import Datatype, RequestInput

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.serving import MAX_ROWS

_CELL_TYPES = {float, int, bool, type(None)}


def decode_inputs(tensors: Sequence[RequestInput], schemas: Mapping[str, ViewSchema]) -> dict[str, np.ndarray]:
    """A matrix for each of `schemas`, which are keyed by input name. An input that is left out is rows of NaN."""
    given = {}
    for tensor in tensors:
        if tensor.name not in schemas:
            raise MLServerError(f"Unknown input {quoted(tensor.name)}. The model's inputs are {list(schemas)}.")
        if tensor.name in given:
            raise MLServerError(f"Input {tensor.name!r} is given twice.")
        given[tensor.name] = _decode(tensor, schemas[tensor.name])
    if not given:
        raise MLServerError(f"The request has no inputs. Give at least one of {list(schemas)}.")
    rows, *others = {len(matrix) for matrix in given.values()}
    if others:
        counts = ", ".join(f"{name!r} has {len(matrix)}" for name, matrix in given.items())
        raise MLServerError(f"The inputs must have the same number of rows, but {counts}.")
    return {name: given.get(name, np.broadcast_to(np.nan, (rows, schema.width))) for name, schema in schemas.items()}


def quoted(value: object) -> str:
    """A client's value for a message, which must not grow with the request."""
    text = repr(value[:60] if isinstance(value, str | list) else value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def _decode(tensor: RequestInput, schema: ViewSchema) -> np.ndarray:
    subject, width = f"Input {tensor.name!r}", schema.width
    if Datatype(tensor.datatype) is Datatype.BYTES:
        raise MLServerError(f"{subject} has datatype BYTES, but must be numeric: FP64.")
    if len(tensor.shape) != 2 or tensor.shape[0] < 0 or tensor.shape[1] != width:
        raise MLServerError(f"{subject} has shape {quoted(tensor.shape)}, but its width is {width}: [rows, {width}].")
    rows = tensor.shape[0]
    if rows > MAX_ROWS:
        raise MLServerError(f"{subject} has {rows:,} rows, and the limit is {MAX_ROWS:,}. Split the request.", 413)
    cells = _flattened(subject, tensor.data.root, rows, width)

    def refuse(index: int, cause: str) -> MLServerError:
        row, column = divmod(index, width)
        place = f"row {row}, column {schema.column_name(column)!r}"
        return MLServerError(f"{subject} holds {quoted(cells[index])} at {place}, {cause}.")

    if not set(map(type, cells)) <= _CELL_TYPES:
        index = next(index for index, cell in enumerate(cells) if type(cell) not in _CELL_TYPES)
        if index % width in schema.categories:
            raise refuse(index, "which is not a number. Send a category as its code; the model's metadata lists them")
        raise refuse(index, "which is not a finite number. Write null for a missing value")
    matrix = np.array(cells, np.float64).reshape(rows, width)
    for column, values in schema.categories.items():
        wrong = ~np.isnan(matrix[:, column]) & ~np.isin(matrix[:, column], np.arange(len(values)))
        if wrong.any():
            raise refuse(int(wrong.argmax()) * width + column, f"whose category codes are 0 to {len(values) - 1}")
    return matrix


def _flattened(subject: str, data: Any, rows: int, width: int) -> list[Any]:
    if not isinstance(data, list):
        raise MLServerError(f"{subject} must have a list of numbers as its data, not {quoted(data)}.")
    if data and all(isinstance(row, list) for row in data):
        if wrong := next(((index, row) for index, row in enumerate(data) if len(row) != width), None):
            raise MLServerError(f"{subject} has {len(wrong[1])} values in row {wrong[0]}, but its width is {width}.")
        data = list(chain.from_iterable(data))
    if len(data) != rows * width:
        raise MLServerError(
            f"{subject} has {len(data):,} values, but its shape {[rows, width]} needs {rows * width:,}."
        )
    return data
