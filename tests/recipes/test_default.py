"""The pooled model in TensorFlow, against plain NumPy, and as the estimators give it."""

import pickle

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from mvdgp_tf import MvDGP, MvDGPClassifier, MvDGPRegressor, load
from mvdgp_tf.keras import callbacks
from mvdgp_tf.learners import nearest_neighbours, task
from mvdgp_tf.models.dnn import MultiViewDNN
from mvdgp_tf.recipes.running import checkpoints
from mvdgp_tf.recipes.stacking import shared_layer
from mvdgp_tf.recipes.stacking.layers import build_model
from tests.helpers import POOLED, normal_views, targets_for
from tests.recipes.stacking import reference


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize("keep_rows", [False, True])
def test_the_layers_and_their_svgps_predict_what_was_solved_for(views, keep_rows):
    y, weights = targets_for("gaussian", views), np.linspace(0.5, 2, 40)
    views = {
        "a": np.exp(views["a"]),
        "b": views["b"],
        "c": np.floor(np.exp(views["b"] @ np.ones((2, 6))) + np.eye(40, 6)),
    }
    views["b"][::5] = np.nan
    solution = reference.solve(views, y, weights, keep_rows=keep_rows, chooses_likelihood=False)
    model, svgps = build_model(*solution, solution.task.options)
    problem, stack = solution.problem, solution.stack
    sample = shared_layer.OutOfSample.of(problem.source, solution.task, stack, reference.none_held(problem))
    shared_layer.start_fusion(model, stack, sample)
    model.concatenate.swap_odds.assign(0.0)
    model.stacks.screens.clear()  # the reference knows nothing of unfamiliar rows
    new = {name: 1.1 * view[:12] for name, view in views.items()}
    new["a"][3:6] = new["c"][5] = new["c"][8, 1] = np.nan

    mean, covariance = reference.predict(solution, list(new.values()))
    residual = model.shared_layers[0].base_kernel.variance.numpy()
    outputs = model.predict_outputs(new)
    np.testing.assert_allclose(outputs["mean"], mean, atol=1e-5)
    np.testing.assert_allclose(
        outputs["epistemic"] / y.var(0), covariance.diagonal(0, 1, 2) / y.var(0) + residual, atol=1e-5
    )
    np.testing.assert_allclose(outputs["aleatoric"][0], y.var(0) * solution.stack.noise)
    x = model.scalers[0].call(new["a"][:3])
    np.testing.assert_allclose(svgps["a/layer_0"].predict_f(x), model.gp_layers[0].predict(x), atol=1e-6)


def test_a_default_fit_is_saved_exported_resumed_and_streamed_alike(views, tmp_path, monkeypatch):
    y, settings = targets_for("softmax", views), POOLED | {"epochs": 4, "early_stopping": False}
    views["b"][::6] = np.nan
    fitted = MvDGPClassifier(**settings).fit(views, y)
    expected = fitted.predict_proba(views)
    assert fitted.model_.propagation == "moments" and list(fitted.history_)[-2:] == ["svgp", "fine_tuning"]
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


@pytest.mark.usefixtures("eager")
def test_large_data_is_predicted_from_each_rows_neighbours(monkeypatch, tmp_path):
    monkeypatch.setattr(task, "sample_size", lambda source: 300)
    for module in (task, nearest_neighbours):
        monkeypatch.setattr(module, "default_inducing", lambda views: 40)
    x = np.random.default_rng(0).uniform(-1, 1, (2200, 4))
    y, views = np.sin(9 * x[:, 0]) * np.sin(9 * x[:, 1]), [x[:, :3], x[:, 3:]]
    model = MvDGPRegressor(**POOLED, dnn_epochs=0, keep_rows=True, batch_size=2000).fit(
        [view[200:] for view in views], y[200:]
    )
    stored = [name for name in model.model_.named_variables() if name.endswith("/points")]
    assert [name.partition("/")[0] for name in stored] == ["view0"]  # the useless view keeps no rows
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
@pytest.mark.parametrize(
    ("rows", "value", "options"),
    [(20, 5.0, {}), (20, 5.0, {"dnn_epochs": 2}), (100, 0.0, {"view_layers": (2,), "dnn_epochs": 2})],
)
def test_a_constant_target_is_predicted(rows, value, options):
    x = np.random.default_rng(0).normal(size=(rows, 2))
    mean, std = MvDGPRegressor(**POOLED, **options).fit(x, np.full(rows, value)).predict(x + 1, return_std=True)
    np.testing.assert_allclose(mean, value, atol=1e-6)
    assert (std < 1e-6).all()


@pytest.mark.usefixtures("eager")
def test_a_constant_target_and_a_rare_view_do_the_rest_no_harm(monkeypatch):
    monkeypatch.setattr(task, "sample_size", lambda source: 60)
    x, rare = np.random.default_rng(0).normal(size=(100, 2)), np.full((100, 1), np.nan)
    rare[77], y = 1.0, np.column_stack([np.sin(x[:, 0]), np.full(100, 3.0)])
    model = MvDGPRegressor(**POOLED, pretrain="pooled", validation_fraction=0.9).fit({"x": x, "rare": rare}, y)
    assert np.abs(model.predict({"x": x}) - y).mean(0) == pytest.approx([0, 0], abs=0.05)


@pytest.mark.usefixtures("eager")
def test_a_softmax_of_two_classes_and_a_callback_that_stops_are_honoured(views, labels):
    stopper = callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: setattr(stopper.model, "stop_training", epoch > 0)
    )
    model = MvDGPClassifier(likelihood="softmax", epochs=5, learning_rate=0.1, num_inducing=4)
    model.fit(views, labels, validation_data=(views, 1 - labels), callbacks=[stopper])
    assert len(model.history_["fine_tuning"]["loss"]) == 2 and model.predict_proba(views).shape == (40, 2)


def test_options_that_the_pooled_model_cannot_honour_are_named(views, labels):
    with pytest.raises(ValueError, match="can't be combined with kernel"):
        MvDGPClassifier(pretrain="pooled", kernel="rbf").fit(views, labels)


def test_a_view_that_no_row_has_is_refused():
    with pytest.raises(ValueError, match=r"'b'.* every row"):
        MvDGPClassifier().fit({"a": np.eye(3, 2), "b": np.full((3, 2), np.nan)}, np.arange(3))


@pytest.mark.usefixtures("eager")
def test_a_likelihoods_name_gives_the_pooled_model_in_any_case(views):
    y = targets_for("student_t", views)
    named = MvDGPRegressor(**POOLED, likelihood="Gaussian").fit(views, y)
    assert named.model_.propagation == "moments"
    np.testing.assert_array_equal(named.predict(views), MvDGPRegressor(**POOLED).fit(views, y).predict(views))


@pytest.mark.usefixtures("eager")
def test_a_softmax_of_two_classes_can_be_pooled(views, labels):
    model = MvDGPClassifier(**POOLED, pretrain="pooled", likelihood="softmax").fit(views, labels)
    assert model.model_.propagation == "moments" and type(model.model_.likelihood).__name__ == "Softmax"
    new = normal_views(200, seed=1)
    assert model.score(new, targets_for("bernoulli", new)) > 0.85


@pytest.mark.usefixtures("eager")
def test_asking_for_the_pooled_model_builds_no_other(views, labels, monkeypatch):
    def refuse(*arguments, **options):
        raise AssertionError("A part of the paper's model was built.")

    monkeypatch.setattr(MvDGP, "from_data", refuse)
    monkeypatch.setattr(MultiViewDNN, "__init__", refuse)
    assert MvDGPClassifier(pretrain="pooled", epochs=2).fit(views, labels).model_.propagation == "moments"


@pytest.mark.usefixtures("eager")
def test_further_training_is_refused_with_the_reason_and_changes_nothing(views, labels, tmp_path):
    fitted = MvDGPClassifier(**POOLED).fit(views, labels)
    expected = fitted.predict_proba(views)
    fitted.save(tmp_path / "estimator.keras")
    fitted.model_.save(tmp_path / "model.keras")
    copies = [load(tmp_path / "estimator.keras").model_, load(tmp_path / "model.keras")]
    for model in (fitted.model_, *copies, pickle.loads(pickle.dumps(fitted)).model_):
        before = model.get_weights()
        for train in (model.fit, model.train_on_batch):
            with pytest.raises(ValueError, match=r"can't be trained further.*Fit the estimator again"):
                train(views, labels)
        for now, then in zip(model.get_weights(), before, strict=True):
            np.testing.assert_array_equal(now, then)
        np.testing.assert_allclose(model.predict(views), expected, atol=1e-12)
