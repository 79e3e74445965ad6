"""The MLServer runtime of an export."""

import asyncio
from collections.abc import Mapping
from typing import Any
from uuid import uuid4

import numpy as np
from mlserver import MLModel, ModelSettings
from mlserver.codecs.numpy import to_datatype
from mlserver.errors import MLServerError
from mlserver.types import InferenceRequest, InferenceResponse, MetadataTensor, Parameters, ResponseOutput

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.serving.batching import Batcher
from mvdgp_tf.serving.exported import Exported
from mvdgp_tf.serving.inputs import ViewEncoder, decode_inputs, is_quick_to_decode, quoted


class ExportRuntime(MLModel):
    """An export as a model of MLServer.

    :param settings: The name and the version under which it is served.
    :param export: The loaded export.
    :param encoders: By view, what turns texts and pictures into the features that the export takes.
    """

    def __init__(self, settings: ModelSettings, export: Exported, encoders: Mapping[str, ViewEncoder]) -> None:
        super().__init__(settings)
        self._schemas = export.inputs
        self._encoders = encoders
        self._batcher = Batcher(export.run)
        # The first call optimises the graph, which no client should wait for.
        example = export.run([np.zeros((1, schema.width)) for schema in export.schemas])
        classes = export.description.get("classes")
        targets = export.description.get("targets")
        self.inputs = [_input_metadata(name, view, encoders.get(view.name)) for name, view in self._schemas.items()]
        self.outputs = [
            _metadata(
                name,
                values,
                classes=classes if name == "probabilities" else None,
                targets=targets if name in ("mean", "variance") else None,
            )
            for name, values in example.items()
        ]
        self._output_types = {name: to_datatype(values.dtype) for name, values in example.items()}

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        """Answer an inference request.

        :param payload: The parsed request.
        :return: The outputs that it asks for, by default all.
        """
        names = list(self._output_types)
        wanted = list(dict.fromkeys(output.name for output in payload.outputs or ())) or names
        unknown = [name for name in wanted if name not in names]
        if unknown:
            raise MLServerError(f"Unknown output {quoted(unknown[0])}. The model's outputs are {names}.")
        notices: list[str] = []
        given = (payload.inputs, self._schemas, self._encoders, notices.append)
        is_quick = is_quick_to_decode(payload.inputs)
        matrices = decode_inputs(*given) if is_quick else await asyncio.to_thread(decode_inputs, *given)
        results = await self._batcher.run(matrices)
        for values in results.values():
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                row = np.argwhere(~np.isfinite(values))[0, 0]
                raise MLServerError(f"Row {row} has no finite answer: a value is too large, or a needed one is null.")
        return InferenceResponse(
            model_name=self.name,
            model_version=self.version,
            id=str(uuid4()) if payload.id is None else payload.id,
            parameters=Parameters(warning=" ".join(notices)) if notices else None,
            outputs=[self._output(name, results[name]) for name in wanted],
        )

    def _output(self, name: str, values: np.ndarray) -> ResponseOutput:
        data: Any = values.ravel().tolist()
        parameters = _AS_TEXT if values.dtype == object else _AS_ARRAY
        datatype = self._output_types[name]
        return ResponseOutput(name=name, shape=list(values.shape), datatype=datatype, data=data, parameters=parameters)


_AS_TEXT = Parameters(content_type="str")
_AS_ARRAY = Parameters(content_type="np")


def _input_metadata(name: str, schema: ViewSchema, encoder: ViewEncoder | None) -> MetadataTensor:
    if encoder is not None:
        return _metadata(name, np.zeros(1, object), view=schema.name, kind=encoder.kind)
    categories = {schema.column_name(position): list(values) for position, values in schema.categories.items()}
    columns = schema.columns and list(schema.columns)
    return _metadata(
        name,
        np.zeros((1, schema.width)),
        view=schema.name,
        columns=columns,
        categories=categories,
        times={schema.column_name(position): form for position, form in schema.times.items()},
        ignored=[schema.column_name(position) for position in schema.ignored],
    )


def _metadata(name: str, example: np.ndarray, **meaning: Any) -> MetadataTensor:
    parameters = Parameters(**{key: value for key, value in meaning.items() if value})
    shape = [-1, *example.shape[1:]]
    return MetadataTensor(name=name, datatype=to_datatype(example.dtype), shape=shape, parameters=parameters)
