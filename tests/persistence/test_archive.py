import copy
import json
import pickle
import zipfile

import gpflow
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow import kernels
from gpflow.inducing_variables import InducingPoints, SeparateIndependentInducingVariables
from gpflux.layers import GPLayer

from mvdgp_tf import MvDGP, ViewConcatenate, load
from mvdgp_tf.keras import callbacks, keras, optimizers
from tests.helpers import gp_layer, perturb, run_python, targets_for, tiny_model

pytestmark = pytest.mark.usefixtures("eager")

RELOAD = """
import sys, pathlib, numpy as np, tensorflow as tf, mvdgp_tf
tf.config.run_functions_eagerly(True)
folder = pathlib.Path(sys.argv[1])
for path in folder.glob("*.keras"):
    model = mvdgp_tf.load(path)
    outputs = model.predict_outputs(dict(np.load(folder / "views.npz")))
    state = [variable.numpy() for variable in [*model.variables, *model.optimizer.variables]]
    np.savez(path.with_suffix(".npz"), *state, **outputs)
"""


def hand_built():
    """Stock and fused layers, GPflow's standard kernels, a prior, a frozen parameter and a tied kernel."""
    tied = kernels.Periodic(kernels.Matern32(), period=2.0) * kernels.Linear(active_dims=[0]) + kernels.White(0.1)
    tied.kernels[1].variance.prior = tfp.distributions.Gamma(np.float64(2), np.float64(3))
    gpflow.set_trainable(tied.kernels[0].kernels[0].period, False)
    points = [InducingPoints(np.random.default_rng(seed).normal(size=(4, 4))) for seed in range(2)]
    separate = kernels.SeparateIndependent([kernels.RationalQuadratic(), kernels.Polynomial(2)])
    top = GPLayer(
        separate, SeparateIndependentInducingVariables(points), 40, gpflow.mean_functions.Constant([1.0, 2.0])
    )
    stacks = {
        "a": [gp_layer(3, 2, stock=True, kernel=tied, whiten=False)],
        "b": [gp_layer(2, 2, kernel=tied, mean=gpflow.mean_functions.Identity(), covariance="diagonal")],
    }
    return MvDGP(stacks, [top], gpflow.likelihoods.StudentT(df=5.0), concatenate=ViewConcatenate(0.5))


def test_every_variable_and_prediction_comes_back_in_a_new_process(views, tmp_path):
    cases = [
        ("gaussian", "full", "float64", "zero"),
        ("bernoulli", "shared", "float32", "linear"),
        ("softmax", "diagonal", "float64", "network"),
        ("robustmax", "full", "float32", "linear"),
        ("poisson", "shared", "float64", "zero"),
        ("student_t", "diagonal", "float32", "network"),
    ]
    names = ("likelihood", "covariance", "dtype", "mean_function")
    models = {
        case[0]: tiny_model(views, targets_for(case[0], views), **dict(zip(names, case, strict=True))) for case in cases
    }
    models["hand_built"] = hand_built()
    views["b"][:5] = np.nan
    np.savez(tmp_path / "views.npz", **views)
    for name, model in models.items():
        model.compile("adam")
        perturb([*model.variables, *model.trainer().build_optimizer()], scale=0.05)
        model.step.assign(7)
        model.save(tmp_path / f"{name}.keras")

    run_python("-c", RELOAD, tmp_path)
    for name, model in models.items():
        loaded, state = np.load(tmp_path / f"{name}.npz"), [*model.variables, *model.optimizer.variables]
        outputs = model.predict_outputs(views)
        assert len(loaded.files) == len(state) + len(outputs)
        for index, variable in enumerate(state):
            np.testing.assert_array_equal(loaded[f"arr_{index}"], variable.numpy(), strict=True)
        for key, expected in outputs.items():
            assert np.isfinite(expected).all()
            np.testing.assert_allclose(loaded[key], expected, rtol=1e-12)


def test_ties_priors_and_frozen_parameters_survive():
    first, second = (stack[0].kernel.kernel for stack in copy.deepcopy(hand_built()).view_layers.values())
    assert first is second and not first.kernels[0].kernels[0].period.trainable
    assert first.kernels[1].variance.prior.rate == 3


@pytest.mark.parametrize(
    "optimizer",
    [lambda: optimizers.Adam(optimizers.schedules.CosineDecay(0.1, 9)), lambda: optimizers.legacy.RMSprop()],
)
def test_a_loaded_model_trains_on_as_the_saved_one_does(views, labels, optimizer):
    model = tiny_model(views, labels)
    model.compile(optimizer(), metrics=["accuracy", "sparse_categorical_crossentropy"])
    model.fit(views, labels, verbose=0)
    twin = pickle.loads(pickle.dumps(model))
    histories = [each.fit(views, labels, epochs=2, verbose=0).history for each in (model, twin)]
    assert histories[0] == histories[1] and len(histories[0]) == 3


def test_what_cannot_be_stored_is_refused_by_name_and_the_old_file_stays(views, labels, tmp_path, monkeypatch):
    class Wiggly(kernels.RBF):
        pass

    path, good = tmp_path / "model.keras", tiny_model(views, labels)
    good.save(path)
    before = path.read_bytes()
    with pytest.raises(TypeError, match=r"view_layers/a\[0\]/kernel/kernel is Wiggly, which can't be saved"):
        tiny_model(views, labels, kernel=lambda width: Wiggly()).save(path)
    with pytest.raises(TypeError, match="likelihood/invlink is <lambda>"):
        tiny_model(views, labels, likelihood=gpflow.likelihoods.Bernoulli(lambda f: tf.sigmoid(f))).save(path)

    def disk_full(*args, **kwargs):
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "save", disk_full)
    with pytest.raises(OSError, match="No space"):
        good.save(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def rewritten(path, member, change):
    with zipfile.ZipFile(path) as original:
        members = {name: original.read(name) for name in original.namelist()}
    members[member] = change(members[member].decode())
    with zipfile.ZipFile(path.with_name("changed.keras"), "w") as changed:
        for name, content in members.items():
            changed.writestr(name, content)
    return path.with_name("changed.keras")


def test_newer_truncated_and_foreign_files_get_clear_errors(views, labels, tmp_path):
    path = tmp_path / "model.keras"
    tiny_model(views, labels).save(path)
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade"):
        load(rewritten(path, "metadata.json", lambda text: json.dumps(json.loads(text) | {"format_version": 99})))
    with pytest.raises(ValueError, match=r"names the class 'os\.system'"):
        load(rewritten(path, "config.json", lambda text: text.replace("kernels.SquaredExponential", "os.system")))
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(ValueError, match="truncated"):
        load(path)
    keras.Sequential([keras.layers.Dense(1, input_shape=(1,))]).save(path)
    with pytest.raises(ValueError, match="not saved by mvdgp_tf"):
        load(path)


@pytest.mark.parametrize("name", ["weights", "model.weights.h5", "model.keras"])
def test_model_checkpoint_keeps_every_variable(views, labels, tmp_path, name):
    model, fresh = tiny_model(views, labels), tiny_model(views, labels, seed=1)
    model.compile("adam")
    saver = callbacks.ModelCheckpoint(str(tmp_path / name), save_weights_only=not name.endswith("keras"))
    model.fit(views, labels, verbose=0, callbacks=[saver])
    perturb(fresh.variables)
    fresh.load_weights(tmp_path / name)
    for restored, saved in zip(fresh.get_weights(), model.get_weights(), strict=True):
        np.testing.assert_array_equal(restored, saved)


def test_backup_and_restore_ends_as_an_unbroken_fit_and_the_model_fits_again(views, labels, tmp_path):
    def fitted(*listeners):
        model = tiny_model(views, labels)
        model.compile("adam")
        model.fit(views, labels, epochs=3, verbose=0, callbacks=list(listeners))
        return model

    crash = callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: 1 / (2 - epoch))
    with pytest.raises(ZeroDivisionError):
        fitted(callbacks.BackupAndRestore(tmp_path / "backup"), crash)
    resumed = fitted(callbacks.BackupAndRestore(tmp_path / "backup"))
    assert resumed.history.epoch == [2]
    np.testing.assert_array_equal(resumed.predict(views), fitted().predict(views))
    assert resumed.fit(views, labels, verbose=0).epoch == [0]


def test_arrays_are_named_by_their_meaning(views, labels):
    model = tiny_model(views, labels, natural_gradient=True)
    model.compile("adam")
    model.fit(views, labels, verbose=0)
    arrays = model.to_archive()[1]
    assert [name for name in arrays if name.rpartition("/")[2].isdigit()] == []
    assert arrays["optimizer/m/b/layer_0/Z"].shape == (5, 2) and arrays["optimizer/v/a/layer_0/Z"].shape == (5, 3)
    assert (arrays["optimizer/v/a/layer_0/Z"] >= 0).all() and "natural_gradient/layer_2/window" in arrays


def test_keras_own_saving_is_refused_before_it_touches_the_file(views, labels, tmp_path):
    (path := tmp_path / "model.keras").write_text("precious")
    with pytest.raises(TypeError, match=r"model\.save\(path\)"):
        keras.models.save_model(tiny_model(views, labels), path)
    assert path.read_text() == "precious"
