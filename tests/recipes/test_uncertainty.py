"""The default model on data as people have it. `experiments/uncertainty.py` has the cases that need many fits."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.metrics import log_loss

import mvdgp_tf
from mvdgp_tf import MvDGPClassifier, MvDGPRegressor, UnfamiliarRowsWarning
from mvdgp_tf.estimators.study import Study
from mvdgp_tf.serving.exported import Exported

QUICK = {"epochs": 0, "dnn_epochs": 0}


def covered(model, x, y):
    lower, upper = model.predict_interval(x)
    return (lower <= y) & (y <= upper)


@pytest.fixture(scope="module")
def diabetes():
    """Fitted with the target of row 9 ten times too large."""
    x, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    views = {"body": x.iloc[:, :4], "blood": x.iloc[:, 4:]}
    slipped = y[:200] * np.where(np.arange(200) == 9, 10, 1)
    with pytest.warns(UserWarning, match=r"1 target\(s\) lie far .* 3100 in row 9"):
        model = MvDGPRegressor(**QUICK).fit({name: view[:200] for name, view in views.items()}, slipped)
    return model, {name: view[200:] for name, view in views.items()}, y[200:].to_numpy()


def with_cell(views, value):
    return views | {"body": views["body"].assign(bmi=value)}


def test_a_wild_target_does_no_harm_and_a_clean_batch_draws_no_warning(diabetes):
    model, views, y = diabetes
    with warnings.catch_warnings():
        warnings.simplefilter("error", UnfamiliarRowsWarning)
        assert model.score(views, y) > 0.45
    assert 0.85 < covered(model, views, y).mean() < 0.95
    assert model.predict(views, return_std=True)[1].mean() < 70


def test_a_wild_cell_is_a_gap_which_widens_the_answer(diabetes):
    model, views, _ = diabetes
    row = {name: view[:1] for name, view in views.items()}
    with pytest.warns(UnfamiliarRowsWarning, match="-999 in column 'bmi' of row 200"):
        wild = model.predict(with_cell(row, -999.0), return_std=True)
        assert model.novelty(with_cell(row, -999.0)).loc[200, "body"] < 1e-5
    np.testing.assert_allclose(wild, model.predict(with_cell(row, np.nan), return_std=True))
    widths = [model.predict_uncertainty(given).epistemic.mean() for given in (views, with_cell(views, np.nan))]
    assert widths[1] > 1.5 * widths[0]


@pytest.mark.filterwarnings("ignore::mvdgp_tf.UnfamiliarRowsWarning")
def test_files_and_exports_and_single_rows_give_the_same_answers(diabetes, tmp_path):
    model, views, _ = diabetes
    odd = {name: view[:6].copy() for name, view in views.items()}
    odd["body"].iloc[0, 2] = -999
    odd["blood"].iloc[1, :3] = np.nan
    odd["blood"].iloc[2] = np.nan
    odd["blood"].iloc[3] *= [2, 0.5, 1, 1, 1, 1]
    outputs = model.model_.predict_outputs(odd) | {"novelty": model.novelty(odd).fillna(1.0).to_numpy()}
    assert outputs["novelty"][3, 1] < 0.001
    np.testing.assert_allclose(model.model_.predict_outputs(odd, batch_size=1)["variance"], outputs["variance"])
    for name in ("export", "model.onnx"):
        model.export(tmp_path / name)
        exported = Exported(tmp_path / name)(odd)
        for key, expected in outputs.items():
            np.testing.assert_allclose(exported[key], expected, rtol=1e-6, atol=1e-12, err_msg=key)
    model.save(tmp_path / "model.keras")
    loaded = mvdgp_tf.load(tmp_path / "model.keras")
    np.testing.assert_allclose(loaded.predict_interval(odd), model.predict_interval(odd))
    pd.testing.assert_frame_equal(loaded.novelty(odd), model.novelty(odd))


def test_other_units_send_the_answer_back_to_the_class_frequencies():
    x, y = load_breast_cancer(return_X_y=True)
    model = MvDGPClassifier(**QUICK).fit(x[::2], y[::2])
    with pytest.warns(UnfamiliarRowsWarning, match="'view0' is shifted"):
        assert np.abs(model.predict_proba(10 * x[1::2])[:, 1] - y[::2].mean()).mean() < 0.1
        assert model.predict_uncertainty(10 * x[1::2]).epistemic.mean() > 0.3


def test_gaps_that_go_with_the_outcome_are_used():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(1200, 4))
    y = generator.integers(2, size=1200)
    x[generator.random(1200) < np.where(y, 0.8, 0.1), 3] = np.nan
    model = MvDGPClassifier(**QUICK).fit(x[:200], y[:200])
    assert log_loss(y[200:], model.predict_proba(x[200:])) < 0.47  # 0.42 is the best possible


def test_a_lognormal_target_is_warped_and_gets_positive_bounds():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(1200, 3))
    y = np.exp(x[:, 0] + 0.2 * generator.normal(size=1200))
    model = MvDGPRegressor(**QUICK).fit(x[:200], y[:200])
    assert model.score(x[200:], y[200:]) > 0.85
    assert (model.predict_interval(x[200:])[0] > 0).all()
    assert min(covered(model, x[200:], y[200:])[half].mean() for half in (x[200:, 0] < 0, x[200:, 0] > 0)) > 0.83


def test_intervals_grow_with_the_noise():
    generator = np.random.default_rng(0)
    x = generator.uniform(size=(2400, 3))
    y = np.sin(4 * x[:, 1]) + (0.05 + 0.6 * x[:, 0]) * generator.normal(size=2400)
    model = MvDGPRegressor(**QUICK).fit(x[:400], y[:400])
    assert pd.Series(covered(model, x[400:], y[400:])).groupby((5 * x[400:, 0]).astype(int)).mean().min() > 0.83


def test_a_flag_without_noise_is_fitted_exactly():
    generator = np.random.default_rng(4)
    table = pd.DataFrame({"x": generator.uniform(0, 10, 300), "flag": generator.choice(["no", "yes"], 300)})
    y = 3 * (table["flag"] == "yes") + 0.2 * table["x"]
    assert MvDGPRegressor(**QUICK).fit(table[:100], y[:100]).score(table[100:], y[100:]) > 0.9999


def test_intervals_cover_errors_that_are_too_small_for_leaving_a_row_out_to_show():
    generator = np.random.default_rng(101)
    table = pd.DataFrame({"flag": generator.choice(["no", "yes"], 400), "x": generator.normal(size=400)})
    y = 3 * (table["flag"] == "yes") + 0.2 * table["x"]
    assert covered(MvDGPRegressor(**QUICK).fit(table[:100], y[:100]), table[100:], y[100:]).mean() > 0.85


def test_cross_validation_keeps_copies_on_one_side():
    x, y = (np.concatenate([part[:60]] * 2) for part in load_diabetes(return_X_y=True))
    study = Study.of(MvDGPRegressor(), pd.DataFrame(x).assign(sample_id=np.arange(120)), y, None, None, False)
    users_own = [(np.arange(100), np.arange(100, 120))]
    for train, test in [*study.folds(3, 1, 0), *study.folds(users_own, 1, 0)]:
        assert len(train) >= 80
        assert not set(train % 60) & set(test % 60)
