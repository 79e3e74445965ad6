"""A user's subclass of a layer is what runs, everywhere; and a fit leaves the user's libraries as they were."""

import gc
import logging
import threading
from importlib import import_module

import gpflow
import numpy as np
import pytest
import tensorflow as tf
from gpflux.layers import GPLayer

from mvdgp_tf import FusedGPLayer, MvDGP, MvDGPClassifier, ViewConcatenate, pretrain
from mvdgp_tf.keras import keras
from mvdgp_tf.layers.precision import precision
from tests.helpers import QUICK, gp_layer, tiny_model


class Shifted(FusedGPLayer):
    def predict(self, inputs, **options):
        mean, variance = super().predict(inputs, **options)
        return mean + 3.0, variance


class ShiftedInputs(GPLayer):
    def call(self, inputs, *args, **kwargs):
        return super().call(inputs + 3.0, *args, **kwargs)


class Doubled(ViewConcatenate):
    def call(self, inputs):
        return 2.0 * super().call(inputs)


def overridden_and_equivalent(case):
    """A model with the subclass, and one of stock classes whose fixed parameters make it compute the same."""
    models = []
    for is_subclass in (True, False):
        mean = gpflow.mean_functions.Constant(np.zeros(2))
        first, top, options = gp_layer(3, 2, stock=case == "call", mean=mean), gp_layer(4, 1, seed=1), {}
        if case == "concatenate" and is_subclass:
            options["concatenate"] = Doubled()
        elif case == "concatenate":
            top.Z.assign(top.Z / 2)
            top.base_kernel.lengthscales.assign(top.base_kernel.lengthscales / 2)
        elif is_subclass:
            first.__class__ = Shifted if case == "predict" else ShiftedInputs
        elif case == "predict":
            mean.c.assign([3.0, 3.0])
        else:
            (Z := first.inducing_variable.inducing_variable.Z).assign(Z - 3.0)
        for part in (top.kernel, top.inducing_variable):
            gpflow.set_trainable(part, False)
        models.append(MvDGP({"a": [first], "b": []}, [top], gpflow.likelihoods.Gaussian(), **options))
    return models


@pytest.mark.parametrize("case", ["predict", "call", "concatenate"])
def test_a_subclass_takes_effect_in_fit_predict_and_the_export(views, case, tmp_path):
    views["a"] -= 3.0 * (case == "call")
    ours, equivalent = overridden_and_equivalent(case)
    for model in (ours, equivalent):
        model.compile("sgd", run_eagerly=model is equivalent)
        model.fit(views, views["b"][:, 0], epochs=2, verbose=0)
    np.testing.assert_allclose(ours.history.history["loss"], equivalent.history.history["loss"])
    np.testing.assert_allclose(ours.predict(views), equivalent.predict(views), atol=1e-9)
    ours.export(tmp_path / "1")
    exported = tf.saved_model.load(tmp_path / "1")
    served = exported.signatures["serving_default"](**{name: tf.constant(view) for name, view in views.items()})
    np.testing.assert_allclose(served["mean"], equivalent.predict(views), atol=1e-9)
    with pytest.raises(TypeError, match=r"(Shifted|ShiftedInputs|Doubled), which can't be saved"):
        ours.save(tmp_path / "model.keras")


@pytest.mark.usefixtures("eager")
def test_a_concatenation_may_change_the_width_and_still_be_pretrained_with_missing_views(views, labels):
    class Summed(ViewConcatenate):
        def call(self, inputs):
            return tf.add_n(inputs)

    views["b"][:5] = np.nan
    model = tiny_model(views, labels, concatenate=Summed(), num_inducing=10)
    pretrain(model, views, labels, dnn_epochs=15)
    assert model.embed(views).shape == (40, 2) and np.mean(model.predict(views).argmax(1) == labels) > 0.75


def test_a_threads_precision_reaches_no_other_thread():
    seen = []
    with precision("float32"):
        thread = threading.Thread(target=lambda: seen.append(gpflow.kernels.RBF().variance.dtype))
        thread.start()
        thread.join()
        assert gpflow.kernels.RBF().variance.dtype == tf.float32 and seen == [tf.float64]


@pytest.mark.usefixtures("eager")
def test_two_fits_in_two_threads_with_different_dtypes_leave_gpflows_config_as_it_was(views, labels):
    before, fitted, settings = gpflow.config.config(), {}, set()

    def fit(dtype):
        fitted[dtype] = MvDGPClassifier(**QUICK | {"dtype": dtype, "dnn_epochs": 2}).fit(views, labels)

    threads = [threading.Thread(target=fit, args=(dtype,)) for dtype in ("float32", "float64")]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        settings.add((gpflow.default_float(), gpflow.default_jitter()))
        threads[0].join(0.02) or threads[1].join(0.02)
    assert gpflow.config.config() is before and settings == {(before.float, before.jitter)}
    for dtype in ("float32", "float64"):
        assert {layer.q_mu.dtype.name for layer in fitted[dtype].model_.gp_layers} == {dtype}
        assert (
            fitted[dtype].model_.likelihood is not None
            and np.isfinite(fitted[dtype].history_["fine_tuning"]["loss"]).all()
        )


def test_gpflow_gets_its_own_function_back_when_the_last_block_in_any_thread_ends():
    names = vars(import_module("gpflow.config.__config__"))
    own = names["config"]
    opened = threading.Event()
    first_closed = threading.Event()
    seen = []

    def outlast_the_first():
        with precision("float32"):
            opened.set()
            first_closed.wait()
            seen.append(gpflow.default_float())

    thread = threading.Thread(target=outlast_the_first)
    with pytest.raises(ZeroDivisionError), precision("float64"):
        thread.start()
        opened.wait()
        raise ZeroDivisionError
    first_closed.set()
    thread.join()
    assert seen == [np.float32]
    assert names["config"] is own is gpflow.config.config


def state_of_other_libraries():
    root = logging.getLogger()
    return {
        "GPflow's config": dict(vars(import_module("gpflow.config.__config__"))),
        "TensorFloat-32": tf.config.experimental.tensor_float_32_execution_enabled(),
        "Grappler": tf.config.optimizer.get_experimental_options(),
        "Keras's dtype": keras.backend.floatx(),
        "garbage collector": (gc.isenabled(), gc.get_threshold()),
        "logging": (list(root.handlers), root.level, root.manager.disable, tf.get_logger().level),
    }


@pytest.mark.parametrize("name", ["saved_model", "model.onnx"])
def test_a_fit_and_an_export_leave_other_libraries_as_they_were(views, labels, name, tmp_path, monkeypatch):
    if name.endswith(".onnx"):
        pytest.importorskip("tf2onnx")
    monkeypatch.setattr(logging.getLogger(), "handlers", [])  # as outside pytest, where a library may add its own
    before = state_of_other_libraries()
    model = tiny_model(views, labels, view_layers=(), dtype="float32")
    model.compile("adam")
    model.fit(views, labels, verbose=0)
    assert state_of_other_libraries() == before
    model.export(tmp_path / name)
    assert state_of_other_libraries() == before


@pytest.mark.parametrize("route", ["fit", "train_on_batch", "train_step", "traced train_step"])
def test_a_model_may_refuse_its_training_data_before_any_step(views, labels, route):
    def refuse(x):
        assert set(x) == set(views)
        raise ValueError("Not these rows.")

    model = tiny_model(views, labels, view_layers=())
    model.compile("adam")
    model.check_training_data = refuse
    train = {
        "fit": model.fit,
        "train_on_batch": model.train_on_batch,
        "train_step": lambda x, y: model.train_step((x, y)),
        "traced train_step": tf.function(lambda x, y: model.train_step((x, y)), autograph=False),
    }[route]
    with pytest.raises(ValueError, match="Not these rows"):
        train(views, labels)
    assert model.step == 0
