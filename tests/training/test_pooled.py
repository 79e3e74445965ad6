"""The pooled model in TensorFlow, against plain NumPy, and the choice between it and the guided model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from mvdgp_tf import MvDGP, MvDGPClassifier, MvDGPRegressor, load
from mvdgp_tf.data.sources import as_source
from mvdgp_tf.keras import callbacks
from mvdgp_tf.models import plan
from mvdgp_tf.training import checkpoints, solving
from mvdgp_tf.training.holdout import choose_held, is_clear_gain
from mvdgp_tf.training.pooled import Pooled
from tests.helpers import POOLED, targets_for
from tests.training.evidence import reference


@pytest.mark.usefixtures("eager")
def test_the_layers_and_their_svgps_predict_what_was_solved_for(views):
    y, weights = targets_for("gaussian", views), np.linspace(0.5, 2, 40)
    views = {
        "a": np.exp(views["a"]),
        "b": views["b"],
        "c": np.floor(np.exp(views["b"] @ np.ones((2, 6))) + np.eye(40, 6)),
    }
    views["b"][::5] = np.nan
    guided = MvDGP.from_data(views, y)
    solved = solving.solve(guided, as_source(views, y, weights), np.zeros(40, bool), None)
    built, solution = Pooled.built(solved, guided), solved.solution
    built.model.gaps.doubt.assign(0.0)
    new = {name: 1.1 * view[:12] for name, view in views.items()}
    new["a"][3:6] = new["c"][5] = new["c"][8, 1] = np.nan

    mean, covariance = reference.predict(solution, list(views.values()), list(new.values()), weights)
    residual = built.model.shared_layers[0].base_kernel.variance.numpy()
    outputs = built.model.predict_outputs(new)
    np.testing.assert_allclose(outputs["mean"], y.mean(0) + y.std(0) * mean, atol=1e-5)
    np.testing.assert_allclose(outputs["epistemic"] / y.var(0), covariance[:, 0, :1] + [residual] * 2, atol=1e-5)
    np.testing.assert_allclose(outputs["aleatoric"][0], y.var(0) * solution.noise)
    x = built.model.scalers[0].call(new["a"][:3])
    np.testing.assert_allclose(built.svgps["a/layer_0"].predict_f(x), built.model.gp_layers[0].predict(x), atol=1e-6)


def test_a_default_fit_is_saved_exported_resumed_and_streamed_alike(views, tmp_path, monkeypatch):
    y, settings = targets_for("softmax", views), POOLED | {"epochs": 4, "early_stopping": False}
    views["b"][::6] = np.nan
    fitted = MvDGPClassifier(**settings).fit(views, y)
    expected = fitted.predict_proba(views)
    assert fitted.model_.propagation == "moments" and list(fitted.history_) == ["dnn", "svgp", "fine_tuning"]
    assert fitted.score(views, y) > 0.7 and fitted.model_.shared_layers[0].q_mu.numpy().any()
    assert [max(shares, key=shares.get) for shares in fitted.column_relevance().values()] == ["0", "1"]

    fitted.export(tmp_path / "1")
    exported = tf.saved_model.load(tmp_path / "1")
    served = exported.signatures["serving_default"](**{name: tf.constant(view) for name, view in views.items()})
    np.testing.assert_allclose(served["probabilities"], expected, atol=1e-9)

    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN", 0.0)
    stream = tf.data.Dataset.from_tensor_slices((views, y)).batch(7)
    crash = callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: 1 / (2 - epoch))
    with pytest.raises(ZeroDivisionError):
        MvDGPClassifier(**settings, checkpoint_dir=tmp_path / "run").fit(stream, callbacks=[crash])
    resumed = MvDGPClassifier(**settings, checkpoint_dir=tmp_path / "run").fit(stream)
    resumed.save(tmp_path / "model.keras")
    loaded = load(tmp_path / "model.keras")
    np.testing.assert_allclose(loaded.predict_proba(views), expected, atol=1e-9)
    assert np.isfinite(loaded.model_.fit(views, y, verbose=0).history["loss"]).all()


def test_views_that_matter_only_together_are_left_to_the_guided_model():
    x = np.random.default_rng(0).normal(size=(500, 2))
    y = x[:, 0] * x[:, 1] > 0
    model = MvDGPClassifier(dnn_epochs=40, epochs=10, num_inducing=32).fit([x[:300, :1], x[:300, 1:]], y[:300])
    assert model.model_.propagation == "samples" and model.score([x[300:, :1], x[300:, 1:]], y[300:]) > 0.9


@pytest.mark.usefixtures("eager")
def test_large_data_is_predicted_from_each_rows_neighbours(monkeypatch, tmp_path):
    monkeypatch.setattr(plan, "pooled_rows", lambda source: 300)
    monkeypatch.setattr(plan, "pooled_inducing", lambda views: 40)
    x = np.random.default_rng(0).uniform(-1, 1, (2200, 4))
    y, views = np.sin(9 * x[:, 0]) * np.sin(9 * x[:, 1]), [x[:, :3], x[:, 3:]]
    model = MvDGPRegressor(**POOLED, batch_size=2000).fit([view[200:] for view in views], y[200:])
    assert [type(layer.mean_function).__name__ for layer in model.model_.gp_layers[:2]] == ["NeighbourMean", "Linear"]
    model.save(tmp_path / "model.keras")
    assert load(tmp_path / "model.keras").score([view[:200] for view in views], y[:200]) > 0.95


@pytest.mark.usefixtures("eager")
def test_groups_keep_near_copies_from_earning_confidence_and_validation_rows_are_scored():
    generator, groups = np.random.default_rng(0), np.repeat(np.arange(30), 3)
    frame = pd.DataFrame(generator.normal(size=(30, 8))[groups] + 0.05 * generator.normal(size=(90, 8)))
    new, y = generator.normal(size=(50, 8)), np.arange(50) % 2
    model = MvDGPClassifier(**POOLED).fit(frame, groups % 2, groups=groups, validation_data=(new, y))
    assert np.abs(model.predict_proba(new) - 0.5).max() < 0.15
    assert model.history_["fine_tuning"]["val_loss"][-1] == pytest.approx(-model.log_density(new, y).mean(), abs=2e-3)


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize(("rows", "value", "options"), [(20, 5.0, {}), (100, 0.0, {"view_layers": (2,)})])
def test_a_constant_target_is_predicted(rows, value, options):
    x = np.random.default_rng(0).normal(size=(rows, 2))
    mean, std = MvDGPRegressor(**POOLED, **options).fit(x, np.full(rows, value)).predict(x + 1, return_std=True)
    np.testing.assert_allclose(mean, value, atol=1e-6)
    assert (std < 1e-6).all()


@pytest.mark.usefixtures("eager")
def test_a_constant_target_and_a_rare_view_do_the_rest_no_harm(monkeypatch):
    monkeypatch.setattr(plan, "pooled_rows", lambda source: 60)
    x, rare = np.random.default_rng(0).normal(size=(100, 2)), np.full((100, 1), np.nan)
    rare[77], y = 1.0, np.column_stack([np.sin(x[:, 0]), np.full(100, 3.0)])
    model = MvDGPRegressor(**POOLED, pretrain="pooled", validation_fraction=0.9).fit({"x": x, "rare": rare}, y)
    assert np.abs(model.predict({"x": x}) - y).mean(0) == pytest.approx([0, 0], abs=0.05)


@pytest.mark.usefixtures("eager")
def test_a_softmax_of_two_classes_and_a_callback_that_stops_are_honoured(views, labels):
    stopper = callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: setattr(stopper.model, "stop_training", epoch > 0)
    )
    model = MvDGPClassifier(likelihood="softmax", dnn_epochs=1, epochs=5, learning_rate=0.1, num_inducing=4)
    model.fit(views, labels, validation_data=(views, 1 - labels), callbacks=[stopper])
    assert len(model.history_["fine_tuning"]["loss"]) == 2 and model.predict_proba(views).shape == (40, 2)


def test_options_that_the_pooled_model_cannot_honour_are_named(views, labels):
    with pytest.raises(ValueError, match="can't be combined with kernel"):
        MvDGPClassifier(pretrain="pooled", kernel="rbf").fit(views, labels)


@given(seed=st.integers(0, 99), size=st.integers(0, 30))
def test_held_rows_split_no_group_and_leave_every_class_in_training(seed, size):
    generator = np.random.default_rng(seed)
    groups = generator.integers(25, size=60)
    rows = as_source(np.zeros((60, 1)), groups % 7)
    held = choose_held(replace(rows, groups=groups), size, seed, stratify=True)
    assert held.any() == (size > 0) and not set(groups[held]) & set(groups[~held])
    assert set(groups[~held] % 7) == set(groups % 7)
    assert choose_held(rows, size, seed, stratify=True).sum() == size


def test_a_gain_is_clear_only_with_enough_rows_that_agree():
    assert is_clear_gain(np.full(20, 0.3)) and not is_clear_gain(np.full(4, 100.0))
    assert not is_clear_gain(np.r_[50.0, np.zeros(99)])
