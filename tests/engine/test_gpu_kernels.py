"""Every floating-point op of the training and prediction graphs has a GPU kernel. The registry needs no GPU."""

import gpflow
import numpy as np
import pytest
import tensorflow as tf
from scipy import sparse
from tensorflow.python.framework import kernels

from mvdgp_tf import MvDGPClassifier, pretrain
from mvdgp_tf.engine import devices, reuse
from mvdgp_tf.engine.tracing import BatchFunction
from tests.helpers import POOLED, targets_for, tiny_model

HARMLESS = {
    "Placeholder": "an input of the graph, replaced by its argument when the function is instantiated",
    "StatelessWhile": "control flow: the ops of its body are checked",
    "While": "the same",
    "PartitionedCall": "a call: the ops of its function are checked",
    "StatefulPartitionedCall": "the same",
}
MODELS = {
    "float32": [
        ("softmax", {"covariance": "full", "mean_function": "linear"}),
        ("bernoulli", {"covariance": "diagonal", "kernel": "matern52", "natural_gradient": True, "view_layers": ()}),
    ],
    "float64": [("gaussian", {"covariance": "shared", "natural_gradient": True})],
}


def floating_ops(graph):
    definition = graph.as_graph_def()
    for node in [*definition.node, *(node for function in definition.library.function for node in function.node_def)]:
        types = {name: value.type for name, value in node.attr.items() if value.type}
        if any(tf.as_dtype(code).is_floating for code in types.values()):
            yield node.op, tuple(sorted(types.items()))


def has_gpu_kernel(op, types):
    def fits(kernel):
        limits = [(limit.name, limit.allowed_values.list.type) for limit in kernel.constraint]
        return all(dict(types)[name] in allowed for name, allowed in limits if name in dict(types))

    registered = kernels.get_registered_kernels_for_op(op).kernel
    return any(kernel.device_type in ("GPU", "DEFAULT") and fits(kernel) for kernel in registered)


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this build of TensorFlow has no GPU kernels")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_floating_point_op_has_a_gpu_kernel(views, dtype, monkeypatch):
    graphs, trace = [], BatchFunction._trace

    def recording(function, *arguments):
        concrete = trace(function, *arguments)
        graphs.append(concrete.graph)
        return concrete

    monkeypatch.setattr(BatchFunction, "_trace", recording)
    monkeypatch.setattr(reuse, "find", lambda *_: None)
    monkeypatch.setattr("mvdgp_tf.data.sources.rows.SPARSE_WIDTH", 3)
    gappy = {**views, "b": np.where(views["b"][:, :1] > 1, np.nan, views["b"])}
    for likelihood, options in MODELS[dtype]:
        y, given = targets_for(likelihood, views), gappy | {"a": sparse.csr_matrix(views["a"])}
        model = tiny_model(given, y, likelihood=likelihood, dtype=dtype, **options)
        if likelihood == "softmax":
            pretrain(model, given, y, dnn_epochs=1)
        model.compile("adam", steps_per_execution=2)
        model.fit(given, y, batch_size=20, verbose=0)
        model.predict_outputs(given)
    if dtype == "float64":
        MvDGPClassifier(**POOLED).fit(gappy, targets_for("softmax", views)).predict_uncertainty(gappy)

    ops = {op for graph in graphs for op in floating_ops(graph)}
    assert {"Cholesky", "MatMul", "ResourceApplyAdam"} <= {op for op, _ in ops}
    assert "VarHandleOp" not in {op for op, _ in ops}  # XLA can't make a variable
    assert not has_gpu_kernel("Eig", ())  # the check can fail
    assert [op for op in ops if op[0] not in HARMLESS and not has_gpu_kernel(*op)] == []


def test_a_gpu_gets_xla_for_built_in_layers_only(views, labels, monkeypatch):
    def compiles(**options):
        model = tiny_model(views, labels, view_layers=(), **options)
        model.compile("adam")
        return model.jit_compile

    assert not compiles()
    monkeypatch.setattr("mvdgp_tf.engine.model.device_of", lambda _: devices.GPU)
    assert compiles() and not compiles(kernel=lambda _: gpflow.kernels.Cosine())
