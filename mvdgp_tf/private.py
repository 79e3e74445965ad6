"""Every use of a private name of TensorFlow, Keras, GPflow, tf2onnx and tqdm.

A new release of any of them may change these without notice. Each function says why no public route serves, and has a
test in `tests/test_private_names.py` that fails when its library changes.

A function imports its library when it is called, so importing this module needs none of them.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import gpflow
    import onnx
    import tensorflow as tf
    import tf_keras as keras
    import tqdm

ModelClass = TypeVar("ModelClass", bound=type)


# TensorFlow


def is_recording() -> bool:
    """Whether a gradient tape may be open. A tape knows this of itself, but nothing public lists the open tapes.

    :return: False if no gradient can be asked of what is computed now.
    """
    from tensorflow.python.eager import record

    return record.could_possibly_record()


def stop_recording() -> AbstractContextManager[None]:
    """Hide a block from every open tape. `GradientTape.stop_recording` needs the tape, which the caller lacks.

    :return: the context manager.
    """
    from tensorflow.python.eager import record

    return record.stop_recording()


def record_gradient(
    outputs: Sequence[tf.Tensor], inputs: Sequence[tf.Tensor], backward: Callable[..., Sequence[tf.Tensor]]
) -> None:
    """Tell every open tape how `outputs` depend on `inputs`.

    `tf.custom_gradient` does the same, but leaves an entry in a global table, and a node that can't be exported.

    :param outputs: tensors that were computed under `stop_recording`.
    :param inputs: what they were computed from.
    :param backward: takes one gradient for each output, and returns one for each input.
    """
    from tensorflow.python.eager import record

    record.record_operation("Routine", list(outputs), list(inputs), backward)


def call_graph(
    function: tf.types.experimental.ConcreteFunction, inputs: Sequence[tf.Tensor], captured: Sequence[tf.Tensor]
) -> Any:
    """Run a traced function on flat tensors, with others in the place of those that it captured.

    The public call can't replace what was captured. It also matches every argument against the signature again, which
    is a tenth of a small training step.

    :param function: the traced function.
    :param inputs: its arguments, flattened.
    :param captured: `function.captured_inputs`, or tensors of the same kinds.
    :return: the function's result, as the nest that it returned when it was traced.
    """
    return function._call_flat(list(inputs), list(captured))


@contextmanager
def without_grappler() -> Iterator[None]:
    """Within the block, this thread's graphs run as they were traced, without TensorFlow's graph optimiser.

    `tf.config.optimizer.set_experimental_options` would switch it off for every thread, and so for the user's graphs.

    :return: the context manager.
    """
    from tensorflow.python.eager import context

    state = context.context()
    options = state.function_call_options
    state.function_call_options = _options_without_grappler(options.executor_type, options.config_proto_serialized)
    try:
        yield
    finally:
        state.function_call_options = options


@lru_cache(maxsize=4)
def _options_without_grappler(executor: str | None, serialised_config: bytes) -> object:
    import tensorflow as tf
    from tensorflow.python.eager import context

    config = tf.compat.v1.ConfigProto.FromString(serialised_config)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return context.FunctionCallOptions(executor, config)


def make_untrainable(variable: tf.Variable) -> None:
    """Clear a variable's `trainable` flag, which has no setter, and that of each of its copies under a strategy.

    :param variable: a plain, mirrored or centrally stored variable.
    """
    central_copy = getattr(variable, "_v", variable)
    mirrored_copies = getattr(variable, "values", ())
    for copy in (variable, central_copy, *mirrored_copies):
        copy._trainable = False


def renumber_collectives(strategy: tf.distribute.MirroredStrategy, first_key: int) -> None:
    """Give a strategy's collective operations keys of their own. TensorFlow starts every strategy's at the same number,
    and aborts the process when two operations with one key differ.

    :param strategy: one that is not running anything.
    :param first_key: of its groups of devices.
    """
    extended = strategy.extended
    is_default = extended._cross_device_ops is extended._collective_ops
    extended._collective_key_base = first_key
    extended._collective_ops = extended._make_collective_ops_with_fallbacks()
    if is_default:
        extended._cross_device_ops = extended._collective_ops


def freeze_graph(function: tf.types.experimental.ConcreteFunction) -> tf.types.experimental.ConcreteFunction:
    """Turn a traced function's variables and captured tensors into constants. TensorFlow 2 has no public way.

    :param function: the traced function.
    :return: one with the same results that captures nothing, with its calls inlined and its loops left whole.
    """
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    return convert_variables_to_constants_v2(function, lower_control_flow=False, aggressive_inlining=True)


# Keras


def given_learning_rate(optimizer: keras.optimizers.Optimizer) -> object:
    """An optimiser's rate as it was given. Of a schedule, `optimizer.learning_rate` shows only the latest value.

    :param optimizer: a current or a legacy optimiser.
    :return: its schedule, or the variable that holds its fixed rate.
    """
    return getattr(optimizer, "_learning_rate", optimizer.learning_rate)


def rate_schedule(optimizer: keras.optimizers.Optimizer) -> keras.optimizers.schedules.LearningRateSchedule | None:
    """`given_learning_rate`, if that is a schedule.

    :param optimizer: a current or a legacy optimiser.
    :return: the schedule, or None for a fixed rate.
    """
    from tf_keras import optimizers

    rate = given_learning_rate(optimizer)
    return rate if isinstance(rate, optimizers.schedules.LearningRateSchedule) else None


def place_in_optimizer(optimizer: keras.optimizers.Optimizer, variable: tf.Variable) -> int:
    """Find a variable's state in an optimiser, whose public list of variables does not say which belongs to which.

    :param optimizer: one that is built, and not a legacy one.
    :param variable: one of those that it was built for.
    :return: the variable's place among those.
    """
    return optimizer._index_dict[optimizer._var_key(variable)]


def build_legacy_optimizer(optimizer: keras.optimizers.legacy.Optimizer, variables: Sequence[tf.Variable]) -> None:
    """Create a legacy optimiser's state ahead of its first step. Only the current optimisers have a public `build`.

    :param optimizer: one from `keras.optimizers.legacy`.
    :param variables: those that it will train.
    """
    optimizer._create_all_weights(variables)


def metric_function(metric: keras.metrics.Metric) -> Callable[..., object] | None:
    """The function that a metric averages. Keras shows it only under an undocumented key of the metric's config.

    :param metric: any metric.
    :return: the function, or None unless the metric is a bare `MeanMetricWrapper`.
    """
    from tf_keras import metrics

    return metric.get_config()["fn"] if type(metric) is metrics.MeanMetricWrapper else None


def replace_part(layer: keras.layers.Layer, name: str, part: tf.Module) -> None:
    """Set a layer's parameter or module. A plain assignment would leave the old one among its Keras weights.

    :param layer: the layer.
    :param name: of the attribute.
    :param part: its new value, which takes the old one's place in the order of the weights.
    """
    old = getattr(layer, name)
    replacements = {id(old): part}
    if hasattr(old, "unconstrained_variable"):
        replacements[id(old.unconstrained_variable)] = part.unconstrained_variable
    for attribute in ("_self_tracked_trackables", "_trainable_weights"):
        tracked = [replacements.get(id(item), item) for item in getattr(layer, attribute)]
        object.__setattr__(layer, attribute, tracked)
    setattr(layer, name, part)


def pass_logs_as_tensors(callback: keras.callbacks.Callback) -> None:
    """Let Keras hand a callback its logs as they are. Converting them makes the host wait for the device at each step.

    :param callback: one whose `Callback.__init__` has run.
    """
    callback._supports_tf_logs = True


def reset_backup_state(model: keras.Model) -> None:
    """Make a model fit for another `fit`. `BackupAndRestore` deletes an attribute that the next one would read.

    :param model: any Keras model.
    """
    model._training_state = None


def without_validation_adapter(model_class: ModelClass) -> ModelClass:
    """A class decorator, after which Keras's `fit` hands the validation data to `evaluate` without looking at them.

    Otherwise it builds a data adapter for them, which refuses sparse views and our sources. It does so unless it finds
    one on the model, and deletes that after the fit.

    :param model_class: a subclass of `keras.Model` with its own `evaluate`, which accepts `is_validation_option`.
    :return: the same class.
    """
    always_there = property(lambda model: True, fdel=lambda model: None)
    model_class._eval_data_handler = always_there  # type: ignore[attr-defined]
    return model_class


def is_validation_option(name: str) -> bool:
    """Recognise the undocumented keyword with which Keras's `fit` calls `evaluate`.

    :param name: of a keyword argument.
    :return: whether it is that one.
    """
    return name == "_use_cached_eval_dataset"


# GPflow


def swap_gpflow_config(reader: Callable[[], gpflow.config.Config]) -> Callable[[], gpflow.config.Config]:
    """Replace the function through which `default_float`, `default_jitter` and their like read GPflow's config.

    GPflow's public `as_context` changes the config for all threads at once. The caller must swap the old one back.

    :param reader: gives the config that is to apply.
    :return: the function that was there.
    """
    names = vars(import_module("gpflow.config.__config__"))
    previous = names["config"]
    names["config"] = reader
    return previous


def scalar_log_prob(
    likelihood: gpflow.likelihoods.ScalarLikelihood, X: tf.Tensor, F: tf.Tensor, Y: tf.Tensor
) -> tf.Tensor:
    """log p(y | f) for each target by itself. The public `log_prob` sums over the targets, also the unknown ones.

    :param likelihood: one whose targets are independent given f.
    :param X: the inputs, [..., N, D], which most likelihoods ignore.
    :param F: the latent values, [..., N, T].
    :param Y: the targets, [..., N, T].
    :return: the log densities, [..., N, T].
    """
    return likelihood._scalar_log_prob(X, F, Y)


# tf2onnx


def convert_to_onnx(graph: tf.compat.v1.GraphDef, **options: Any) -> onnx.ModelProto:
    """Convert a frozen graph without tf2onnx's optimisers, which are slow. Its public functions always run them.

    :param graph: the frozen graph.
    :param options: those of `tf2onnx.tfonnx.process_tf_graph`, such as `input_names`, `output_names` and `opset`.
    :return: the ONNX model.
    """
    from tf2onnx.convert import _convert_common
    from tf2onnx.onnx_opset import controlflow

    inline = controlflow.inline_subgraph

    def inline_alone(parent: Any, part: Any, *arguments: Any) -> Any:
        """tf2onnx copies a loop's condition, and through this link the whole graph with its weights, for every loop."""
        outer = part.parent_graph
        part.parent_graph = None
        try:
            return inline(parent, part, *arguments)
        finally:
            part.parent_graph = outer

    controlflow.inline_subgraph = inline_alone
    try:
        model, _ = _convert_common(graph, optimizers={}, **options)
    finally:
        controlflow.inline_subgraph = inline
    return model


# tqdm


def open_progress_bars() -> list[tqdm.tqdm]:
    """Find the bars that failed code has left open. tqdm keeps no public list of them.

    :return: the open bars; none if nothing has imported tqdm.
    """
    if "tqdm" not in sys.modules:
        return []
    return list(getattr(sys.modules["tqdm"].tqdm, "_instances", ()))
