"""Each function of `mvdgp_tf.private` still does its job, and no other module uses another library's private names."""

import ast
import io
import re
from pathlib import Path

import gpflow
import numpy as np
import pytest
import tensorflow as tf
from tqdm import tqdm

from mvdgp_tf import private
from mvdgp_tf.keras import callbacks, keras, metrics, optimizers
from tests.helpers import ROOT, run_python


def test_importing_the_module_imports_no_library():
    loaded = "sorted({'tensorflow', 'tf_keras', 'gpflow', 'tf2onnx', 'tqdm', 'numpy'} & set(sys.modules))"
    script = f"import sys; from mvdgp_tf import private; print(private.open_progress_bars(), {loaded})"
    assert run_python("-c", script).strip() == "[] []"


# TensorFlow


def test_an_open_tape_is_noticed():
    assert not private.is_recording()
    with tf.GradientTape():
        assert private.is_recording()


def test_a_block_is_hidden_from_the_tape():
    x = tf.Variable(3.0)
    with tf.GradientTape() as tape:
        with private.stop_recording():
            square = x * x
        result = square + x
    assert tape.gradient(result, x) == 1.0


def test_the_tape_takes_the_gradient_that_it_is_told():
    x = tf.constant(3.0)
    result = tf.constant(9.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        private.record_gradient([result], [x], lambda d_result: [7.0 * d_result])
    assert tape.gradient(result, x) == 7.0


def test_a_graph_runs_on_another_variable_and_returns_its_nest():
    traced_with = tf.Variable(2.0)
    other = tf.Variable(5.0)
    function = tf.function(lambda x: {"product": x * traced_with}, autograph=False)
    graph = function.get_concrete_function(tf.TensorSpec([]))
    assert private.call_graph(graph, [tf.constant(3.0)], graph.captured_inputs) == {"product": 6.0}
    assert private.call_graph(graph, [tf.constant(3.0)], [other.handle]) == {"product": 15.0}


def test_grappler_is_skipped_within_the_block_only():
    def rounds_as_written():
        # In float32 the 1 is lost beside 1e8, unless Grappler first folds the two constants into zero.
        function = tf.function(lambda x: (x + 1e8) + -1e8, autograph=False)
        return function(tf.constant(1.0)) == 0.0

    with private.without_grappler():
        assert rounds_as_written()
    assert not rounds_as_written()


@pytest.mark.parametrize("kind", ["plain", "mirrored", "central"])
def test_a_variable_and_its_copies_stop_being_watched(kind):
    strategy = {
        "plain": tf.distribute.get_strategy,
        "mirrored": lambda: tf.distribute.MirroredStrategy(["CPU:0"]),
        "central": lambda: tf.distribute.experimental.CentralStorageStrategy(["CPU:0"]),
    }[kind]()
    with strategy.scope():
        variable = tf.Variable(3.0)

    def is_watched():
        with tf.GradientTape() as tape:
            variable * variable
        return bool(tape.watched_variables())

    assert strategy.run(is_watched)
    private.make_untrainable(variable)
    assert not variable.trainable
    assert not strategy.run(is_watched)


def test_a_frozen_graph_captures_nothing_and_keeps_its_result():
    factor = tf.Variable(2.0)
    graph = tf.function(lambda x: factor * x, autograph=False).get_concrete_function(tf.TensorSpec([]))
    frozen = private.freeze_graph(graph)
    factor.assign(0.0)
    assert not frozen.captured_inputs
    assert tf.nest.flatten(frozen(tf.constant(3.0))) == [6.0]


# Keras


def fitted_line(**options):
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse", run_eagerly=True)
    model.fit(np.ones((2, 1)), np.ones(2), verbose=0, **options)
    return model


@pytest.mark.parametrize("kind", [optimizers.Adam, optimizers.legacy.Adam])
def test_a_schedule_is_told_from_a_fixed_rate(kind):
    schedule = optimizers.schedules.CosineDecay(0.1, 10)
    assert private.given_learning_rate(kind(schedule)) is schedule
    assert private.rate_schedule(kind(schedule)) is schedule
    assert private.rate_schedule(kind(0.1)) is None


def test_a_variables_place_leads_to_its_moments():
    variables = [tf.Variable(tf.zeros([size])) for size in (3, 1, 2)]
    optimizer = optimizers.Adam()
    optimizer.build(variables)
    moments = optimizer.variables[1:]
    for variable in variables:
        place = private.place_in_optimizer(optimizer, variable)
        assert variables[place] is variable
        assert moments[2 * place].shape == moments[2 * place + 1].shape == variable.shape


def test_a_legacy_optimiser_gets_its_state_before_any_step():
    optimizer = optimizers.legacy.Adam()
    private.build_legacy_optimizer(optimizer, [tf.Variable(tf.zeros([3]))])
    assert [variable.shape for variable in optimizer.variables()] == [(), (3,), (3,)]


def test_only_a_bare_wrapper_gives_its_function():
    wrapper = metrics.MeanMetricWrapper(metrics.mean_absolute_error)
    assert private.metric_function(wrapper) is metrics.mean_absolute_error
    assert private.metric_function(metrics.MeanAbsoluteError()) is None


def test_a_replaced_part_takes_the_old_ones_place_among_the_weights():
    layer = keras.layers.Layer()
    layer.first = gpflow.Parameter(1.0)
    layer.second = gpflow.Parameter(2.0)
    private.replace_part(layer, "first", gpflow.Parameter(3.0))
    assert [weight.numpy() for weight in layer.weights] == [3.0, 2.0]


def test_a_callback_gets_tensors_only_if_it_asks():
    class Listener(callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            self.loss = logs["loss"]

    plain = Listener()
    asking = Listener()
    private.pass_logs_as_tensors(asking)
    fitted_line(callbacks=[plain])
    fitted_line(callbacks=[asking])
    assert isinstance(plain.loss, float)
    assert isinstance(asking.loss, tf.Tensor)


def test_a_model_fits_again_after_backup_and_restore(tmp_path):
    model = fitted_line(callbacks=[callbacks.BackupAndRestore(tmp_path)])
    private.reset_backup_state(model)
    history = model.fit(np.ones((2, 1)), np.ones(2), verbose=0)
    assert history.epoch == [0]


def test_validation_data_that_keras_cannot_read_reach_evaluate():
    calls = []

    @private.without_validation_adapter
    class Model(keras.Sequential):
        def evaluate(self, x, **options):
            calls.append((x, options))
            return {"loss": 0.0}

    model = Model([keras.layers.Dense(1)])
    model.compile("sgd", "mse", run_eagerly=True)
    unreadable = object()
    for _ in range(2):
        model.fit(np.ones((2, 1)), np.ones(2), validation_data=(unreadable,), verbose=0)
    assert [x for x, _ in calls] == [unreadable, unreadable]
    _, options = calls[0]
    assert {private.is_validation_option(name) for name in options if name.startswith("_")} == {True}
    assert not private.is_validation_option("verbose")


# GPflow, tf2onnx and tqdm


def test_gpflow_reads_its_defaults_through_the_swapped_function():
    own = private.swap_gpflow_config(lambda: gpflow.config.Config(float=np.float32, jitter=0.5))
    try:
        assert gpflow.default_jitter() == 0.5
        assert gpflow.kernels.RBF().variance.dtype == tf.float32
        assert gpflow.config.config is own
    finally:
        private.swap_gpflow_config(own)
    assert gpflow.default_float() is np.float64


def test_the_log_densities_of_the_targets_add_up_to_gpflows():
    likelihood = gpflow.likelihoods.StudentT()
    X, F, Y = np.random.default_rng(0).normal(size=(3, 4, 2))
    by_target = private.scalar_log_prob(likelihood, X, F, Y)
    assert by_target.shape == (4, 2)
    np.testing.assert_allclose(np.sum(by_target, 1), likelihood.log_prob(X, F, Y))


def test_onnx_is_converted_without_optimisers():
    pytest.importorskip("tf2onnx")
    mean = tf.function(lambda x: tf.reduce_mean(x, 2, keepdims=True), autograph=False)
    graph = mean.get_concrete_function(tf.TensorSpec([1, 2, 3]))
    names = {"input_names": [graph.inputs[0].name], "output_names": [graph.outputs[0].name]}
    with tf.Graph().as_default():
        model = private.convert_to_onnx(graph.graph.as_graph_def(), opset=17, **names)
    # One of them would make this a pooling, which ONNX Runtime has in float32 only.
    assert "ReduceMean" in {node.op_type for node in model.graph.node}


def test_a_progress_bar_is_listed_while_it_is_open():
    with tqdm(total=1, file=io.StringIO()) as bar:
        assert any(listed is bar for listed in private.open_progress_bars())
    assert not any(listed is bar for listed in private.open_progress_bars())


# The rest of the package

PRIVATE_NAME = re.compile(r"_[A-Za-z]\w*")
PRIVATE_MODULE = re.compile(r"tensorflow\.python\b|(tf_)?keras\.src\b|\w[\w.]*\._")
NAMED_TUPLES = {"_replace", "_fields", "_asdict", "_make"}
"""Public, despite their look."""


def names_defined_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            yield node.attr
        elif isinstance(node, ast.Dict):  # such as the attributes that a fit sets at once
            yield from (key.value for key in node.keys if isinstance(key, ast.Constant))
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            yield getattr(node.slice, "value", None)


def attributes_used_by(node):
    if isinstance(node, ast.Attribute):
        return [node.attr]
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "setattr", "hasattr", "delattr"):
        return [node.args[1].value] if isinstance(node.args[1], ast.Constant) else []
    return []


def modules_imported_by(node):
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and not node.level:
        return [f"{node.module}.{alias.name}" for alias in node.names]
    if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
        return [node.args[0].value] if isinstance(node.args[0], ast.Constant) else []
    return []


def foreign_private_names(sources):
    """An attribute is foreign if the sources never define it, or if the Keras classes that they extend do."""
    trees = {path: ast.parse(source) for path, source in sources.items()}
    own = {name for tree in trees.values() for name in names_defined_in(tree)}
    own -= {*dir(keras.Model()), *dir(callbacks.Callback())}
    found = set()
    for path, tree in trees.items():
        for node in ast.walk(tree):
            for name in attributes_used_by(node):
                if PRIVATE_NAME.fullmatch(name) and name not in own | NAMED_TUPLES:
                    found.add(f"{path}: {name}")
            for module in modules_imported_by(node):
                if PRIVATE_MODULE.match(module) and not module.startswith("mvdgp_tf"):
                    found.add(f"{path}: {module}")
    return sorted(found)


@pytest.mark.parametrize(
    ("source", "is_foreign"),
    [
        ("from tensorflow.python.eager import context", True),
        ("from tf2onnx.optimizer import _get_optimizers", True),
        ("import_module('gpflow.config.__config__')", True),
        ("function._call_flat()", True),
        ("getattr(tqdm, '_instances')", True),
        ("self._supports_tf_logs = True", True),
        ("self._rows = 1; other._rows", False),
        ("shard._replace(start=0)", False),
    ],
)
def test_the_scan_tells_foreign_names_from_our_own(source, is_foreign):
    assert bool(foreign_private_names({"module.py": source})) == is_foreign


def test_no_other_module_uses_a_private_name_of_another_library():
    paths = [path for path in (ROOT / "mvdgp_tf").rglob("*.py") if not path.samefile(Path(private.__file__))]
    sources = {path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8") for path in paths}
    found = foreign_private_names(sources)
    assert not found, "Move these into mvdgp_tf/private.py:\n" + "\n".join(found)
