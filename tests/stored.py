"""Every array in a saved or exported model, read without the package's own loaders."""

import io
import json
import pickle
import zipfile

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel


def in_json(item):
    if isinstance(item, dict):
        item = list(item.values())
    if not isinstance(item, list):
        return []
    try:
        return [np.array(item, float)]
    except (TypeError, ValueError):
        return [array for part in item for array in in_json(part)]


def in_keras(file):
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    arrays = []
    for name, contents in members.items():
        arrays += [np.load(io.BytesIO(contents))] if name.endswith(".npy") else in_json(json.loads(contents))
    return arrays


def in_pickle(model):
    arrays = []

    class Recorder(pickle.Pickler):
        def persistent_id(self, item):
            if isinstance(item, np.ndarray):
                arrays.append(item)
            elif isinstance(item, list):
                arrays.extend(in_json(item))
            elif isinstance(item, bytes) and item.startswith(b"PK"):
                arrays.extend(in_keras(io.BytesIO(item)))

    Recorder(io.BytesIO()).dump(model)
    return arrays


def in_saved_model(folder):
    checkpoint = tf.train.load_checkpoint(str(folder / "variables" / "variables"))
    arrays = [np.asarray(checkpoint.get_tensor(name)) for name in checkpoint.get_variable_to_shape_map()]
    (meta_graph,) = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs
    graph = meta_graph.graph_def
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    return arrays + [tf.make_ndarray(node.attr["value"].tensor) for node in nodes if node.op == "Const"]


def in_onnx(path):
    onnx = pytest.importorskip("onnx")

    def tensors(graph):
        yield from graph.initializer
        for attribute in (attribute for node in graph.node for attribute in node.attribute):
            if attribute.HasField("t"):
                yield attribute.t
            if attribute.HasField("g"):
                yield from tensors(attribute.g)

    return [onnx.numpy_helper.to_array(tensor) for tensor in tensors(onnx.load(path).graph)]


def vectors(arrays, width):
    """Those of that length along any axis, [vectors, width]."""
    found = [np.zeros((0, width))]
    for array in arrays:
        if array.dtype.kind in "fiu":
            axes = np.flatnonzero(np.equal(array.shape, width))
            found += [np.moveaxis(array, axis, -1).reshape(-1, width) for axis in axes]
    return np.nan_to_num(np.concatenate(found), posinf=0.0, neginf=0.0)
