"""An export, loaded for prediction. An ONNX file needs ONNX Runtime alone; only a SavedModel imports TensorFlow."""

import json
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from mvdgp_tf.data.schema import ViewSchema, encode
from mvdgp_tf.data.views import AnyViews, Matrix
from mvdgp_tf.persistence import archive
from mvdgp_tf.persistence.signature import DESCRIPTION, DESCRIPTION_KEY, is_onnx

Outputs = dict[str, np.ndarray]
_Graph = Callable[[Mapping[str, np.ndarray]], Outputs]

_ROWS_PER_CALL = 128  # unless the export says otherwise


class Exported:
    """What `export` wrote, as a function from views to a dict of outputs. Views may be left out.

    `description` is the export's JSON, `schemas` are its views, and `inputs` the same by the names of its inputs.

    :param path: An ONNX file, or a SavedModel's folder.
    :param threads: How many share the work of one call on an ONNX file; by default one for each core.
    :param graph: The contents of an ONNX file, if `path` only carries it.
    """

    def __init__(self, path: str | PathLike[str], threads: int = 0, graph: bytes | None = None) -> None:
        self.path = Path(path)
        if not self.path.exists():
            raise FileNotFoundError(f"{path} does not exist.")
        if is_onnx(path) and find_spec("onnxruntime") is None:
            raise ImportError("An ONNX file needs ONNX Runtime. Run: pip install onnxruntime")
        try:
            is_folder = graph is None and not is_onnx(path)
            text, self._graph = _open_saved_model(self.path) if is_folder else _open_onnx(graph or self.path, threads)
            self.description: dict[str, Any] = json.loads(text or "{}")
            self.inputs = {name: ViewSchema.from_config(x) for name, x in self.description.get("inputs", {}).items()}
        except Exception as error:  # the runtimes and protobuf raise many types for a damaged file
            raise ValueError(f"The export {path} is damaged: {type(error).__name__}: {str(error)[:200]}") from error
        if not self.inputs:
            raise ValueError(f"{path} has no description of its views, so it was not exported by mvdgp_tf.")
        self.schemas = tuple(self.inputs.values())

    def __call__(self, views: AnyViews) -> Outputs:
        """Predict from users' views, read as the estimator would read them.

        :param views: The views in any form.
        :return: The outputs by name, each with a row for each of theirs.
        """
        return self.run(list(encode(views, self.schemas).values()))

    def run(self, matrices: Sequence[Matrix]) -> Outputs:
        """Predict from checked numbers. Any thread may call it.

        :param matrices: A matrix for each of `schemas`, [N, D].
        :return: The outputs by name, each with N rows.
        """
        rows = matrices[0].shape[0]
        size = self.description.get("rows_per_call", _ROWS_PER_CALL)
        if rows == 0:  # which not every ONNX operation takes
            return {name: part[:0] for name, part in self.run([np.zeros((1, s.width)) for s in self.schemas]).items()}
        # In pieces, since every row becomes many samples inside the model.
        parts = [
            self._graph({name: _dense(x[start : start + size]) for name, x in zip(self.inputs, matrices, strict=True)})
            for start in range(0, rows, size)
        ]
        return {name: np.concatenate([part[name] for part in parts]) for name in sorted(parts[0])}


def carried_export(path: Path, threads: int = 0) -> tuple[Any, Exported | None]:
    """Open the export that a saved model carries, which spares the import of TensorFlow.

    :param path: A `.keras` file.
    :param threads: As for `Exported`.
    :return: The file's JSON; and the export, if there is one and ONNX Runtime is installed.
    """
    config, graph = archive.read_graph(path)
    return config, Exported(path, threads, graph) if graph is not None and find_spec("onnxruntime") else None


def _dense(rows: Matrix) -> np.ndarray:
    return np.ascontiguousarray(rows.toarray() if sparse.issparse(rows) else rows, np.float64)


def _open_onnx(path: Path | bytes, threads: int) -> tuple[str | None, _Graph]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    text = session.get_modelmeta().custom_metadata_map.get(DESCRIPTION_KEY)
    return text, lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def _open_saved_model(path: Path) -> tuple[str | None, _Graph]:
    import tensorflow as tf

    module = tf.saved_model.load(str(path))

    def graph(inputs: Mapping[str, np.ndarray]) -> Outputs:
        outputs = module.signatures["serving_default"](**{name: tf.constant(x) for name, x in inputs.items()})
        decoded = np.frompyfunc(bytes.decode, 1, 1)
        return {name: decoded(x.numpy()) if x.dtype == tf.string else x.numpy() for name, x in outputs.items()}

    return (path / DESCRIPTION).read_text(encoding="utf-8") if (path / DESCRIPTION).is_file() else None, graph
