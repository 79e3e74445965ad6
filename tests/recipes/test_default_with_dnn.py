"""The default model when its DNN takes part."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import sparse

from experiments.paper.ablation import product
from mvdgp_tf import MvDGPClassifier, MvDGPRegressor, MvDGPSurvival, load
from mvdgp_tf.keras import callbacks
from mvdgp_tf.learners.dnn.training import CrossFittedDNN
from mvdgp_tf.recipes.running import checkpoints, runner
from mvdgp_tf.serving.exported import Exported
from tests.helpers import censored_times, force_the_dnn_in, normal_views, several_labels, targets_for

SHORT = {"epochs": 2, "dnn_epochs": 30}
OUTCOMES = {
    "classes": (MvDGPClassifier, lambda views: targets_for("softmax", views)),
    "numbers": (MvDGPRegressor, lambda views: targets_for("gaussian", views)),
    "labels": (MvDGPClassifier, several_labels),
    "survival": (MvDGPSurvival, censored_times),
}


def take(views, rows):
    return {name: view.iloc[rows] if isinstance(view, pd.DataFrame) else view[rows] for name, view in views.items()}


def untidy(views):
    """With missing views, gaps, a category, and a view that is sparse and wide. Row 0 has no view."""
    rows = len(views["a"])
    a, b = views["a"].copy(), views["b"].copy()
    a[::9] = b[::7] = a[1::6, 2] = np.nan
    ward = np.where(np.isnan(b[:, 0]), None, np.resize(list("ABC"), rows))
    counts = np.random.default_rng(rows).poisson(0.05, (rows, 200)).astype(float)
    counts[::11] = np.nan
    return {"a": a, "b": pd.DataFrame(b, columns=["salt", "iron"]).assign(ward=ward), "c": sparse.csr_matrix(counts)}


def test_the_product_of_two_views_is_learned():
    data = product(1500)
    model = MvDGPClassifier().fit(take(data.views, slice(500)), data.y[:500])
    assert model.score(take(data.views, slice(500, None)), data.y[500:]) > 0.95
    assert isinstance(model.dnn_, CrossFittedDNN)


@pytest.mark.usefixtures("eager")
def test_a_useless_dnn_gets_no_layer_and_changes_nothing():
    views = normal_views(100)
    y = targets_for("student_t", views) + np.random.default_rng(1).normal(size=100)
    tried, without = (MvDGPRegressor(epochs=0, dnn_epochs=epochs).fit(views, y) for epochs in (1, 0))
    assert "dnn" in tried.history_ and "dnn" not in without.history_ and without.dnn_ is None
    assert tried.model_.stacks.joint is None
    np.testing.assert_allclose(tried.predict(views, return_std=True), without.predict(views, return_std=True))


def test_intervals_cover_a_product_when_one_of_its_views_is_missing():
    views = normal_views(1400)
    y = views["a"][:, 0] * views["b"][:, 0] + 0.1 * np.random.default_rng(1).normal(size=1400)
    model = MvDGPRegressor(dnn_epochs=100).fit(take(views, slice(400)), y[:400])
    new, widths = take(views, slice(400, None)), []
    for given in (new, {"a": new["a"]}, {"b": new["b"]}):
        lower, upper = model.predict_interval(given, 0.9)
        assert 0.85 < np.mean((lower < y[400:]) & (y[400:] < upper)) < 0.97
        widths.append(np.mean(upper - lower))
    assert 3 * widths[0] < min(widths[1:])


@pytest.fixture(scope="module", params=OUTCOMES)
def fitted(request):
    estimator, outcome = OUTCOMES[request.param]
    views = normal_views(90)
    tf.config.run_functions_eagerly(True)
    try:
        with pytest.MonkeyPatch.context() as patch:
            force_the_dnn_in(patch)
            model = estimator(**SHORT).fit(untidy(views), outcome(views), groups=np.arange(90) // 2)
    finally:
        tf.config.run_functions_eagerly(False)
    assert model.model_.stacks.joint is not None
    new = normal_views(60, seed=1)
    return model, untidy(new), outcome(new)


def answer(model, views):
    return getattr(model, "predict_proba", model.predict)(views)


@pytest.mark.usefixtures("eager")
def test_untidy_views_are_learned_from(fitted):
    model, new, y = fitted
    blank = {"a": np.full((60, 3), np.nan)}
    assert model.log_density(new, y).mean() > model.log_density(blank, y).mean() + 0.1
    assert np.isfinite(model.predict_uncertainty(new)).all()


def test_the_exports_equal_the_estimator(fitted, tmp_path):
    model, new, _ = fitted
    tf.config.run_functions_eagerly(True)
    try:
        expected = model.model_.predict_outputs(new)
    finally:
        tf.config.run_functions_eagerly(False)
    # Both formats come from one trace, and it is the conversion to ONNX that an outcome's operations can break.
    for name in ("model.onnx", "export") if isinstance(model, MvDGPSurvival) else ("model.onnx",):
        model.export(tmp_path / name)
        outputs = Exported(tmp_path / name)(new)
        for key in set(expected) - {"label"}:
            np.testing.assert_allclose(outputs[key], expected[key], atol=1e-6, rtol=1e-6, err_msg=f"{name}: {key}")


@pytest.mark.usefixtures("eager")
def test_a_rows_answer_depends_on_neither_its_batch_nor_a_file(fitted, tmp_path):
    model, new, _ = fitted
    expected = answer(model, new)
    for rows in ([0], [7], [9, 1, 30, 11]):
        np.testing.assert_allclose(answer(model, take(new, rows)), expected[rows], atol=1e-9)
    model.save(tmp_path / "model.keras")
    np.testing.assert_allclose(answer(load(tmp_path / "model.keras"), new), expected, atol=1e-12)


@pytest.mark.usefixtures("eager")
def test_explanations_add_up(fitted):
    model, new, _ = fitted
    rows = take(new, [0, 1, 2, 7, 9])
    explanation = model.explain(rows)
    np.testing.assert_allclose(explanation.base + sum(explanation.views.values()), answer(model, rows), atol=1e-8)
    for name, alone in model.predict_by_view(rows).items():
        np.testing.assert_allclose(explanation.columns[name].sum(1), explanation.views[name], atol=1e-8)
        np.testing.assert_allclose(alone, answer(model, {name: rows[name]}), atol=1e-8)
    assert not explanation.columns["b"][3].any()
    assert model.view_value(rows).notna().sum().tolist() == [2, 2, 1]
    assert np.isfinite(model.view_conflict(rows).iloc[1:3].to_numpy()).all()


@pytest.mark.usefixtures("eager")
def test_a_stream_and_a_fit_that_resumes_in_each_stage_give_the_same_model(views, labels, tmp_path, monkeypatch):
    force_the_dnn_in(monkeypatch)
    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN", 0.0)
    settings = {"epochs": 4, "dnn_epochs": 6}
    whole = MvDGPClassifier(**settings, log_dir=tmp_path / "logs").fit(views, labels)
    assert list(whole.history_) == ["dnn", "svgp", "fine_tuning"]
    assert {path.relative_to(tmp_path).parts[1] for path in tmp_path.glob("logs/**/events.*")} == set(whole.history_)

    epochs = []

    class Interrupted(runner.CosineRate):
        def on_epoch_begin(self, epoch, logs=None):
            epochs.append(epoch)
            if len(epochs) == 4:
                raise ZeroDivisionError
            super().on_epoch_begin(epoch, logs)

    monkeypatch.setattr(runner, "CosineRate", Interrupted)
    stream = tf.data.Dataset.from_tensor_slices((views, labels)).batch(7)
    model = MvDGPClassifier(**settings, checkpoint_dir=tmp_path / "run")
    crash = callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: 1 / (2 - epoch))
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            model.fit(stream, callbacks=[crash])
    model.fit(stream)
    assert epochs == [0, 1, 2, 3, 3, 4, 5, 0, 1, 2, 2, 3]
    np.testing.assert_allclose(model.predict_proba(views), whole.predict_proba(views), atol=1e-9)
