"""Converts a prediction graph to ONNX, with tf2onnx, and supplies the float64 operations that ONNX Runtime lacks."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import tensorflow as tf
import tf2onnx
from onnx import inliner, parser

from mvdgp_tf import __version__, private
from mvdgp_tf.data.atomic import atomic_path
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.persistence.signature import DESCRIPTION_KEY, input_names

_OPSET = 17
_IR_VERSION = 8
"""The file format that goes with that opset. A newer one would shut out older runtimes for nothing."""
_DOMAIN = "mvdgp"
"""Of the substitutes, until they are inlined."""
_FATAL_ONLY = 4
"""A level of ONNX Runtime's log. It raises its errors too, so it need not print them."""

# Each takes the place of TensorFlow's operation of its name, and is inlined, so the file holds only standard ones.
# MatrixSolve is Gauss-Jordan elimination without pivoting, which serves positive definite matrices.
_SUBSTITUTES = """
Softplus (x) => (y) {
    one = Constant <value = double {1}> ()
    zero = Sub (one, one)
    size = Abs (x)
    negative = Neg (size)
    small = Exp (negative)
    sum = Add (one, small)
    curve = Log (sum)
    line = Max (x, zero)
    y = Add (line, curve)
}

Asinh (x) => (y) {
    one = Constant <value = double {1}> ()
    size = Abs (x)
    square = Mul (x, x)
    sum = Add (square, one)
    root = Sqrt (sum)
    argument = Add (size, root)
    logarithm = Log (argument)
    sign = Sign (x)
    y = Mul (sign, logarithm)
}

Xlogy (x, y) => (z) {
    zero = Sub (x, x)
    is_zero = Equal (x, zero)
    logarithm = Log (y)
    product = Mul (x, logarithm)
    z = Where (is_zero, zero, product)
}

Expm1 (x) => (y) {
    one = Constant <value = double {1}> ()
    power = Exp (x)
    y = Sub (power, one)
}

Erf (x) => (y) {
    single = Cast <to = 1> (x)
    result = Erf (single)
    y = CastLike (result, x)
}

MatrixSolve (matrix, right) => (solution) {
    last = Constant <value_ints = [-1]> ()
    zero = Constant <value_int = 0> ()
    one = Constant <value_int = 1> ()
    end = Constant <value_ints = [2147483647]> ()
    sizes = Shape <start = -1> (matrix)
    size = Squeeze (sizes)
    places = Range (zero, size, one)
    numbers = Unsqueeze (places, last)
    system = Concat <axis = -1> (matrix, right)
    solved = Loop (size, , system) <body = eliminate (int64 step, bool go, before) => (bool go_on, after) {
        go_on = Identity (go)
        place = Unsqueeze (step, last)
        row = Gather <axis = -2> (before, place)
        column = Gather <axis = -1> (before, place)
        pivot = Gather <axis = -1> (row, place)
        unit_row = Div (row, pivot)
        change = Mul (column, unit_row)
        cleared = Sub (before, change)
        is_pivot = Equal (numbers, step)
        mask = CastLike (is_pivot, before)
        kept = Mul (mask, unit_row)
        after = Add (cleared, kept)
    }>
    solution = Slice (solved, sizes, end, last)
}
"""


def write_onnx(
    path: Path,
    function: Callable[[list[tf.Tensor]], Mapping[str, tf.Tensor]],
    schemas: Sequence[ViewSchema],
    describe: Callable[[Sequence[str]], str],
) -> None:
    """Write an ONNX file, once ONNX Runtime has run it.

    :param path: the file, which appears whole or not at all.
    :param function: from one float64 matrix [N, D] per view to outputs [N, ...] by name.
    :param schemas: the views, in the order in which `function` takes them.
    :param describe: gives the file's description from the names of its inputs.
    :raises ValueError: if the function has an operation that can't be converted or run.
    """
    output_names: list[str] = []

    def flat_function(*views: tf.Tensor) -> list[tf.Tensor]:
        outputs = function(list(views))
        output_names[:] = outputs
        return list(outputs.values())

    specs = [tf.TensorSpec([None, schema.width], tf.float64, f"input_{place}") for place, schema in enumerate(schemas)]
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) as draft:
        try:
            model = _converted(tf.function(flat_function, autograph=False), specs)
            # Inputs and outputs share one space of names here, so a view that is called "mean" must give way.
            names = input_names([schema.name for schema in schemas], output_names)
            _rename(model, names, output_names)
            onnx.helper.set_model_props(model, {DESCRIPTION_KEY: describe(names)})
            two_rows = {name: np.zeros((2, schema.width)) for name, schema in zip(names, schemas, strict=True)}
            _simplify_and_try_out(model, draft, two_rows)
        except Exception as error:  # the converter and the runtime raise many types
            raise ValueError(
                f"This model has no ONNX form, which a kernel, layer or likelihood of your own can cause. "
                f"Export it as a SavedModel instead. {type(error).__name__}: {str(error)[:300]}"
            ) from error


def _converted(function: tf.types.experimental.PolymorphicFunction, specs: list[tf.TensorSpec]) -> onnx.ModelProto:
    header = f'<domain: "{_DOMAIN}", opset_import: ["": {_OPSET}]>'
    substitutes = [parser.parse_function(header + text) for text in _SUBSTITUTES.split("\n\n")]
    # Frozen here, since tf2onnx would take a tensor that the function has captured for one more input.
    frozen = private.freeze_graph(function.get_concrete_function(*specs))
    inputs = [tensor.name for tensor in frozen.inputs]
    outputs = [tensor.name for tensor in frozen.outputs]
    with _silence(), tf.device("CPU:0"), tf.Graph().as_default():
        graph = tf2onnx.tf_loader.tf_optimize(inputs, outputs, frozen.graph.as_graph_def(add_shapes=True))
        model = private.convert_to_onnx(
            graph,
            continue_on_error=True,
            input_names=inputs,
            output_names=outputs,
            opset=_OPSET,
            custom_ops={substitute.name: _DOMAIN for substitute in substitutes},
            extra_opset=[onnx.helper.make_opsetid(_DOMAIN, 1)],
        )
    model.functions.extend(substitutes)
    model = inliner.inline_local_functions(model)
    del model.opset_import[:]
    model.opset_import.append(onnx.helper.make_opsetid("", _OPSET))
    model.ir_version = _IR_VERSION
    model.producer_name = "mvdgp_tf"
    model.producer_version = __version__
    return model


def _rename(model: onnx.ModelProto, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Name the graph's inputs and outputs, and put a slash, which no such name has, before every other."""
    ends = [*model.graph.input, *model.graph.output]
    names = {end.name: name for end, name in zip(ends, [*inputs, *outputs], strict=True)}
    for end in ends:
        end.type.tensor_type.shape.dim[0].dim_param = "rows"

    def renamed(name: str) -> str:
        # An empty name stands for an optional input that is left out.
        return names.get(name, f"/{name}") if name else name

    def visit(graph: onnx.GraphProto) -> None:
        for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
            value.name = renamed(value.name)
        for node in graph.node:
            for field in (node.input, node.output):
                field[:] = [renamed(name) for name in field]
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    visit(attribute.g)

    visit(model.graph)


def _simplify_and_try_out(model: onnx.ModelProto, path: Path, inputs: Mapping[str, np.ndarray]) -> None:
    """ONNX Runtime writes the file. At its basic level it only folds constants and drops what is not needed."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    options.add_session_config_entry("session.save_model_format", "ONNX")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    session.run(None, inputs)


@contextmanager
def _silence() -> Iterator[None]:
    """tf2onnx logs to the root logger, which would also give that a handler for good."""
    root = logging.getLogger()
    handler = logging.NullHandler()
    disabled = root.manager.disable
    root.addHandler(handler)
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(disabled)
        root.removeHandler(handler)
