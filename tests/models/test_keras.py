"""`compile`, `fit`, `evaluate` and `predict`, as a Keras user calls them."""

import copy

import gpflow
import keras as keras3
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import sparse
from sklearn import metrics as reference

from mvdgp_tf import MvDGP
from mvdgp_tf.engine import adam
from mvdgp_tf.engine.tracing import BatchFunction
from mvdgp_tf.keras import callbacks, metrics, optimizers
from mvdgp_tf.layers.precision import precision
from tests.helpers import gp_layer, perturb, targets_for, tiny_model


def weights_after(views, y, data=None, optimizer="adam", **options):
    model = tiny_model(views, y)
    model.compile(optimizer, **options.pop("compile", {}))
    model.fit(*(data or (views, y)), **{"batch_size": 16, "shuffle": False, "verbose": 0} | options)
    return np.concatenate([np.ravel(variable) for variable in model.trainable_variables])


@pytest.mark.parametrize(
    ("likelihood", "covariance", "dtype"),
    [
        ("gaussian", "full", "float32"),
        ("bernoulli", "shared", "float32"),
        ("softmax", "diagonal", "float32"),
        ("robustmax", "full", "float32"),
        ("poisson", "shared", "float64"),
        ("student_t", "diagonal", "float32"),
    ],
)
def test_every_likelihood_trains_with_all_its_parameters(views, likelihood, covariance, dtype):
    y = targets_for(likelihood, views)
    model = tiny_model(views, y, likelihood=likelihood, covariance=covariance, dtype=dtype, num_inducing=8)
    before, bound = [variable.numpy() for variable in model.trainable_variables], model.elbo(views, y)
    assert {id(part) for part in model.likelihood.trainable_variables} <= set(map(id, model.trainable_variables))
    model.compile(optimizers.Adam(0.03))
    model.fit(views, y, epochs=25, batch_size=16, verbose=0)
    assert model.elbo(views, y) > bound + 3
    assert all((old != new.numpy()).any() for old, new in zip(before, model.trainable_variables, strict=True))


def test_stock_float32_layers_with_any_kernel_and_a_frozen_one_train(views, labels):
    with precision("float32"):
        frozen = gp_layer(3, 2, stock=True, kernel=gpflow.kernels.Matern12() + gpflow.kernels.Linear())
        stacks = {"a": [frozen], "b": [gp_layer(2, 1, kernel=gpflow.kernels.RationalQuadratic())]}
        top = gp_layer(3, 1, stock=True)
    gpflow.set_trainable(frozen.kernel, False)
    model = MvDGP(stacks, [top], gpflow.likelihoods.Bernoulli())
    bound = model.elbo(views, labels)
    model.compile(optimizers.Adam(0.05))
    model.fit(views, labels, epochs=10, verbose=0)
    assert model.elbo(views, labels) > bound + 3
    assert frozen.kernel.kernel.kernels[0].variance.numpy() == pytest.approx(1.0)


def test_nothing_is_traced_again_and_rows_do_not_affect_each_other(views, labels, monkeypatch):
    model = tiny_model(views, labels)
    model.compile("adam")
    model.fit(views, labels, batch_size=16, epochs=2, verbose=0)
    whole = model.predict(views)
    monkeypatch.setattr(BatchFunction, "_trace", lambda *_: pytest.fail("traced again"))
    order = np.random.default_rng(0).permutation(40)
    for batch_size in (1, 7):
        shuffled = model.predict({name: view[order] for name, view in views.items()}, batch_size=batch_size)
        np.testing.assert_allclose(shuffled, whole[order], atol=1e-12)
    assert model.predict({name: view[:0] for name, view in views.items()}).shape == (0, 2)
    model.fit({name: view[:30] for name, view in views.items()}, labels[:30], batch_size=7, verbose=0)
    assert not np.allclose(model.predict(views), whole, atol=1e-9)


def test_train_step_takes_keras_data_eagerly_and_in_a_graph(views, labels):
    models = [tiny_model(views, labels) for _ in range(3)]
    for model in models:
        model.compile("adam", run_eagerly=True)
    expected = models[0].train_on_batch(views, labels)
    assert models[1].train_step((views, labels))["loss"] == pytest.approx(expected)
    assert float(tf.function(models[2].train_step, autograph=False)((views, labels))["loss"]) == pytest.approx(expected)
    for model in models[1:]:
        np.testing.assert_allclose(model.predict(views), models[0].predict(views), atol=1e-9)


def test_xla_and_steps_per_execution_change_no_number(views, labels):
    views["b"][::7], options = np.nan, {"batch_size": 8, "shuffle": True, "steps_per_epoch": 7}
    compiled = weights_after(views, labels, **options, compile={"jit_compile": True, "steps_per_execution": 3})
    np.testing.assert_allclose(compiled, weights_after(views, labels, **options), atol=1e-9)


def test_a_loaded_model_is_compiled_as_it_was(views, labels):
    model = tiny_model(views, labels)
    model.compile("adam", jit_compile=True, steps_per_execution=5)
    loaded = copy.deepcopy(model)
    assert loaded.jit_compile and loaded.trainer().steps_per_execution == 5


@pytest.mark.usefixtures("eager")
class TestEagerly:
    def test_validation_callbacks_and_metrics(self, views, labels):
        model, seen = tiny_model(views, labels), []
        model.compile("adam", metrics=["accuracy", metrics.AUC(name="auc", num_thresholds=20_000)])
        listeners = [
            callbacks.LambdaCallback(on_batch_end=lambda batch, logs: seen.append(batch)),
            callbacks.EarlyStopping(min_delta=10, patience=1),
            callbacks.LearningRateScheduler(lambda epoch: 0.01 / (1 + epoch)),
        ]
        history = model.fit(views, labels, 16, 9, verbose=0, validation_split=0.25, callbacks=listeners).history
        assert seen == [0, 1, 0, 1] and model.num_data == 30 and history["lr"] == pytest.approx([0.01, 0.005])

        held, y = {name: view[30:] for name, view in views.items()}, labels[30:]
        probabilities = model.predict(held)
        expected = [
            reference.log_loss(y, probabilities),
            reference.accuracy_score(y, probabilities.argmax(1)),
            reference.roc_auc_score(y, probabilities[:, 1]),
        ]
        assert model.evaluate(held, y, batch_size=3) == pytest.approx(expected, abs=0.03)
        assert [history[f"val_{name}"][-1] for name in ("loss", "accuracy")] == pytest.approx(expected[:2])

    def test_regression_metrics_are_in_the_units_of_y(self, views):
        y = targets_for("gaussian", views)
        model = tiny_model(views, y)
        model.compile("sgd", metrics=["mae"])
        logs = model.evaluate(views, y, return_dict=True, verbose=0)
        assert logs["mae"] == pytest.approx(np.abs(model.predict(views) - y).mean())

    def test_every_form_of_the_same_data_gives_the_same_weights(self, views, labels):
        expected, stream = weights_after(views, labels), tf.data.Dataset.from_tensor_slices((views, labels))
        mixed = {"a": sparse.csr_matrix(views["a"]), "b": pd.DataFrame(views["b"])}
        for data in ((mixed, labels), (list(views.values()), np.eye(2)[labels]), (stream.batch(16),), (stream,)):
            np.testing.assert_allclose(weights_after(views, labels, data), expected, atol=1e-12)

    def test_class_weights_are_sample_weights_by_label(self, views, labels):
        by_class = weights_after(views, labels, class_weight={1: 3.0})
        np.testing.assert_allclose(by_class, weights_after(views, labels, sample_weight=1.0 + 2 * labels))
        assert not np.allclose(by_class, weights_after(views, labels))

    def test_float64_inputs_are_not_rounded_to_float32(self, views, labels):
        shifted = {name: view + 1.7e9 for name, view in views.items()}
        np.testing.assert_allclose(weights_after(shifted, labels), weights_after(views, labels), atol=1e-4)

    def test_a_stream_of_unknown_length_needs_num_data(self, views, labels):
        stream = tf.data.Dataset.from_tensor_slices((views, labels)).filter(lambda *_: True).batch(16)
        model = tiny_model(views, labels)
        model.compile()
        with pytest.raises(ValueError, match="Give num_data"):
            model.fit(stream)
        model = tiny_model(stream.repeat(), None, num_data=40)
        model.compile()
        model.fit(stream.repeat(), epochs=2, verbose=0)
        assert int(model.step) == 6 and model.predict(stream).shape == (40, 2)

    def test_single_batch_methods_and_calling_the_model(self, views, labels):
        model = tiny_model(views, labels, num_data=40)
        model.compile(optimizers.legacy.Adam(0.05))
        losses = [model.train_on_batch(views, labels) for _ in range(5)]
        assert losses[-1] < losses[0]
        assert model.test_on_batch(views, labels) == pytest.approx(-model.log_density(views, labels).mean())
        np.testing.assert_allclose(model(views), model.predict_on_batch(views))

    def test_a_loss_that_turns_nan_stops_the_fit_on_good_weights(self, views, labels):
        model, after_two = tiny_model(views, labels), []
        model.compile("adam")

        def sabotage(epoch, logs):
            if epoch == 1:
                after_two.extend(model.get_weights())
                model.optimizer.learning_rate.assign(np.nan)

        with pytest.raises(FloatingPointError, match=r"loss became nan .* last good weights"):
            model.fit(views, labels, 40, 9, verbose=0, callbacks=[callbacks.LambdaCallback(on_epoch_end=sabotage)])
        for kept, good in zip(model.get_weights(), after_two, strict=True):
            np.testing.assert_array_equal(kept, good)

    def test_unknown_keywords_are_refused(self, views, labels):
        model = tiny_model(views, labels)
        assert model.predict(views, workers=1).shape == (40, 2)
        with pytest.raises(TypeError, match="unexpected keyword argument 'return_std'"):
            model.predict(views, return_std=True)
        with pytest.raises(TypeError, match="unexpected keyword argument 'weights'"):
            model.evaluate(views, labels, weights=labels)

    def test_keras_3_objects_get_an_error_that_says_what_to_use(self, views, labels):
        model = tiny_model(views, labels)
        with pytest.raises(TypeError, match=r"from mvdgp_tf\.keras import optimizers"):
            model.compile(keras3.optimizers.Adam())
        with pytest.raises(TypeError, match=r"from mvdgp_tf\.keras import metrics"):
            model.compile(metrics=[keras3.metrics.AUC()])
        model.compile()
        with pytest.raises(TypeError, match=r"from mvdgp_tf\.keras import callbacks"):
            model.fit(views, labels, callbacks=[keras3.callbacks.EarlyStopping()])

    @pytest.mark.parametrize(
        ("change", "options", "message"),
        [
            (lambda y: y - 1, {"likelihood": "bernoulli"}, "from 0 to 1, but y is -1 at row"),
            (lambda y: y + 0.5, {"likelihood": "softmax"}, "whole numbers"),
            (lambda y: 0 * y, {}, "only one class"),
            (lambda y: y.astype(str).astype(object) + "x", {}, "MvDGPClassifier takes labels that are text"),
            (lambda y: -y, {"likelihood": "poisson"}, "Poisson takes whole numbers from 0"),
            (lambda y: y, {"likelihood": "laplace"}, "likelihood must be one of"),
            (lambda y: y, {"view_layers": {"a": (2,)}}, r"view_layers names the views \['a'\]"),
            (lambda y: y, {"shared_layers": 3}, "shared_layers takes positive whole numbers"),
            (lambda y: y, {"covariance": "banded"}, "covariance must be one of"),
        ],
    )
    def test_bad_targets_and_options_are_refused(self, views, labels, change, options, message):
        with pytest.raises(ValueError, match=message):
            tiny_model(views, change(labels), **options)

    def test_stacks_that_do_not_fit_together_are_refused(self):
        with pytest.raises(ValueError, match="shared/layer_0 have 3 columns, but its input has 2"):
            MvDGP({"a": [gp_layer(3, 2)]}, [gp_layer(3, 1)], gpflow.likelihoods.Gaussian())
        with pytest.raises(ValueError, match="Softmax needs a last layer of 4 outputs, not 1"):
            MvDGP({"a": []}, [gp_layer(3, 1)], gpflow.likelihoods.Softmax(4))


@pytest.mark.parametrize("rate", [lambda: 0.1, lambda: optimizers.schedules.ExponentialDecay(0.1, 1, 0.5)])
def test_our_adam_update_is_keras_own(rate):
    pairs = [([tf.Variable(np.ones(3)), tf.Variable(2.0)], optimizers.Adam(rate(), 0.8)) for _ in range(2)]
    (ours, our_optimizer), (theirs, their_optimizer) = pairs
    our_optimizer.build(ours)
    for step in range(4):
        gradients = [tf.Variable(tf.zeros_like(variable)) for variable in ours]
        perturb(gradients, step)
        gradients = [gradient.read_value() for gradient in gradients]
        adam.apply_gradients(our_optimizer, gradients, ours)
        their_optimizer.apply_gradients(zip(gradients, theirs, strict=True))
    for mine, expected in zip(ours + our_optimizer.variables, theirs + their_optimizer.variables, strict=True):
        np.testing.assert_allclose(mine, expected, rtol=1e-4)
    assert our_optimizer.learning_rate.numpy() == their_optimizer.learning_rate.numpy()
