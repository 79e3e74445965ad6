"""The MLServer runtime of an export."""

import asyncio
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from mlserver import MLModel
from mlserver.codecs.numpy import to_datatype
from mlserver.errors import MLServerError
from mlserver.types import InferenceRequest, InferenceResponse, MetadataTensor, Parameters, ResponseOutput

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.serving.inputs import decode_inputs, quoted
from mvdgp_tf.serving.locations import DESCRIPTION

# Every row becomes many samples inside the model, so a whole request at once could take gigabytes.
_ROWS_PER_CALL = 128


class ExportRuntime(MLModel):
    async def load(self) -> bool:
        folder = Path(getattr(self.settings.parameters, "uri", ""))
        try:
            description = json.loads((folder / DESCRIPTION).read_text(encoding="utf-8"))
            self._schemas = {name: ViewSchema.from_config(view) for name, view in description["inputs"].items()}
            self._module = tf.saved_model.load(str(folder))  # it owns the signature's variables
            self._signature = self._module.signatures["serving_default"]
        except Exception as error:  # TensorFlow and protobuf raise many types for a damaged file
            raise ValueError(f"The export {folder} is damaged: {type(error).__name__}: {str(error)[:200]}") from error

        # The first call optimises the graph, which no client should wait for.
        example = self._run({name: np.zeros((1, schema.width)) for name, schema in self._schemas.items()})
        self._output_names = list(example)
        self.inputs = [
            _metadata(name, np.zeros((1, schema.width)), **_meaning(schema)) for name, schema in self._schemas.items()
        ]
        self.outputs = [
            _metadata(name, values, classes=description.get("classes") if name == "probabilities" else None)
            for name, values in example.items()
        ]
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        # In a thread, so that a large request does not hold up small ones and health checks.
        return await asyncio.to_thread(self._answer, payload)

    def _answer(self, payload: InferenceRequest) -> InferenceResponse:
        wanted = list(dict.fromkeys(output.name for output in payload.outputs or ())) or self._output_names
        if unknown := [name for name in wanted if name not in self._output_names]:
            raise MLServerError(f"Unknown output {quoted(unknown[0])}. The model's outputs are {self._output_names}.")
        results = self._run(decode_inputs(payload.inputs, self._schemas))
        for values in results.values():
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                row = np.argwhere(~np.isfinite(values))[0, 0]
                raise MLServerError(f"Row {row} has no finite answer: a value is too large, or a needed one is null.")
        outputs = [_encode(name, results[name]) for name in wanted]
        return InferenceResponse(model_name=self.name, model_version=self.version, outputs=outputs)

    def _run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        rows = len(next(iter(inputs.values())))
        parts = [
            self._signature(**{name: tf.constant(x[start : start + _ROWS_PER_CALL]) for name, x in inputs.items()})
            for start in range(0, max(rows, 1), _ROWS_PER_CALL)
        ]
        return {name: np.concatenate([part[name].numpy() for part in parts]) for name in sorted(parts[0])}


def _meaning(schema: ViewSchema) -> dict[str, Any]:
    categories = {schema.column_name(position): list(values) for position, values in schema.categories.items()}
    return {"view": schema.name, "columns": schema.columns and list(schema.columns), "categories": categories}


def _metadata(name: str, example: np.ndarray, **meaning: Any) -> MetadataTensor:
    parameters = Parameters(**{key: value for key, value in meaning.items() if value})
    shape = [-1, *example.shape[1:]]
    return MetadataTensor(name=name, datatype=to_datatype(example.dtype), shape=shape, parameters=parameters)


def _encode(name: str, values: np.ndarray) -> ResponseOutput:
    is_text = values.dtype == object
    data: Any = [label.decode() for label in values.ravel()] if is_text else values.ravel().tolist()
    parameters = Parameters(content_type="str" if is_text else "np")
    datatype = to_datatype(values.dtype)
    return ResponseOutput(name=name, shape=list(values.shape), datatype=datatype, data=data, parameters=parameters)
