"""Survival, several labels, gaps, class weights and guarantees, through the estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sksurv.metrics import concordance_index_censored
from sksurv.util import Surv

from mvdgp_tf import MvDGP, MvDGPClassifier, MvDGPRegressor, MvDGPSurvival, load
from mvdgp_tf.analysis.report import write_report
from mvdgp_tf.keras import callbacks
from mvdgp_tf.recipes.running import checkpoints
from tests.helpers import POOLED, QUICK, censored_times, normal_views, several_labels

pytestmark = pytest.mark.usefixtures("eager")
TRAIN, NEW = normal_views(150), normal_views(400, seed=1)


@pytest.mark.parametrize("options", [POOLED, QUICK | {"dnn_epochs": 30}], ids=["pooled", "guided"])
def test_survival_finds_the_risk_and_its_curves_fall_and_widen_without_a_view(options):
    frame, new = censored_times(TRAIN), censored_times(NEW, seed=1)
    model = MvDGPSurvival(**options).fit(TRAIN, Surv.from_arrays(frame["event"], frame["time"], "died", "days"))
    theirs = concordance_index_censored(new["event"], new["time"], model.predict(NEW))[0]
    assert model.score(NEW, new) == pytest.approx(theirs) and theirs > 0.8
    curves, std = model.predict_survival(NEW, [0, 3, 10, 1e6, np.inf], return_std=True)
    assert (np.diff(curves) <= 1e-12).all() and (curves[:, 0] < 1).all() and (curves[:, 3] == curves[:, 4]).all()
    assert model.predict_survival({"a": NEW["a"]}, 3, return_std=True)[1].mean() > std[:, 1].mean()


def test_times_that_are_noise_give_every_row_the_same_curve():
    model = MvDGPSurvival(**POOLED).fit(views := normal_views(300), censored_times(normal_views(300, seed=5)))
    assert model.model_.propagation == "moments" and model.predict_survival(views, 10).std() < 0.03


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (pd.DataFrame({"time": np.arange(40) - 1.0, "event": 1}), "time at row 0 is -1"),
        (pd.DataFrame({"time": np.arange(40), "event": 0}), "no event"),
        (pd.DataFrame({"time": np.arange(40), "event": np.arange(40) % 2 / 2}), "but is 0.5"),
        (pd.DataFrame({"time": np.arange(40), "event": "dead"}), "none is known to mean censored"),
        (pd.DataFrame({"time": np.arange(40) % 2, "event": np.arange(40)}), "39 different values"),
        (pd.DataFrame({"time": "soon", "event": np.arange(40) % 2}), "'time' of y must hold numbers"),
        (np.ones((40, 2)), 'the fields "time" and "event"'),
    ],
)
def test_bad_survival_outcomes_are_named(views, y, message):
    with pytest.raises(ValueError, match=message):
        MvDGPSurvival().fit(views, y)


def test_an_outcome_of_another_kind_is_sent_to_its_estimator(views, labels):
    times, quick = censored_times(views), {"pretrain": False, "epochs": 0, "num_inducing": 2}
    with pytest.raises(ValueError, match="use MvDGPSurvival"), pytest.warns(UserWarning):
        MvDGPRegressor().fit(views, Surv.from_dataframe("event", "time", times))
    with pytest.warns(UserWarning, match="use MvDGPSurvival"):
        MvDGPRegressor(**quick).fit(views, times)
    with pytest.warns(UserWarning, match="use MvDGPClassifier"):
        MvDGPRegressor(**quick).fit(views, several_labels(views))
    with pytest.raises(ValueError, match="one-hot"):
        MvDGPClassifier().fit(views, np.eye(2)[labels])
    assert MvDGP.from_data(views, several_labels(views), num_inducing=2).head.outcome().name == "labels"


@pytest.mark.parametrize(
    ("make", "outcome", "output"),
    [(MvDGPSurvival, censored_times, "risk"), (MvDGPClassifier, several_labels, "probabilities")],
)
def test_a_new_outcome_is_resumed_logged_saved_and_reported(views, tmp_path, monkeypatch, make, outcome, output):
    y, options = outcome(views), POOLED | {"early_stopping": False, "checkpoint_dir": tmp_path / "run"}
    views["b"][::6] = np.nan
    expected = make(**options | {"checkpoint_dir": None}).fit(views, y).model_.predict_outputs(views)
    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN", 0.0)
    with pytest.raises(ZeroDivisionError):
        make(**options).fit(views, y, callbacks=[callbacks.LambdaCallback(on_epoch_begin=lambda e, _: 1 / (1 - e))])
    make(**options, log_dir=tmp_path / "logs").fit(views, y).save(tmp_path / "model.keras")
    assert list((tmp_path / "logs" / "fine_tuning").rglob("events.*"))

    model = pickle.loads(pickle.dumps(load(tmp_path / "model.keras")))
    write_report(model, views, y, path=tmp_path / "report.html")
    assert ("Concordance" if output == "risk" else "Hamming loss") in (tmp_path / "report.html").read_text("utf-8")
    np.testing.assert_allclose(model.model_.predict(views), expected[output], atol=1e-8)


def test_labels_are_learned_around_their_gaps_and_keep_their_names():
    y = pd.DataFrame(several_labels(TRAIN), columns=["x", "y", "z"])
    y.iloc[:4] = np.nan
    with pytest.warns(UserWarning, match=r"4 row\(s\) have no target"):
        model = MvDGPClassifier(**POOLED).fit(TRAIN, y)
    new = pd.DataFrame(several_labels(NEW), columns=y.columns)
    assert model.classes_.tolist() == ["x", "y", "z"] and model.predict(NEW).shape == (400, 3)
    assert model.evaluate(NEW, new[["z", "x", "y"]])["hamming_loss"] < 0.05 and model.score(NEW, new) > 0.85
    nothing = model.predict_proba({"a": np.full((1, 3), np.nan)})
    np.testing.assert_allclose(nothing[0], y.mean(), atol=0.02)
    assert 0.85 < (model.predict_set(NEW) >= new.fillna(0)).all(axis=1).mean() < 0.97


def test_a_target_that_is_mostly_unknown_is_not_shrunk_and_the_intervals_cover():
    def targets(views, seed):
        noise = 0.2 * np.random.default_rng(seed).normal(size=(len(views["a"]), 2))
        return np.c_[views["a"][:, 0], 100 + 10 * views["b"][:, 1]] + noise * [1, 10]

    y, new = targets(TRAIN, 2), targets(NEW, 3)
    y[40:, 1] = np.nan
    model = MvDGPRegressor(**POOLED).fit(TRAIN, y)
    assert min(model.evaluate(NEW, new)["r2"].values()) > 0.93 and model.score(TRAIN, y) > 0.93
    lower, upper = model.predict_interval(NEW, coverage=0.8)
    np.testing.assert_allclose(((lower <= new) & (new <= upper)).mean(0), 0.8, atol=0.12)
    lower, upper = model.calibrate(NEW, new).predict_interval(NEW, coverage=0.8)
    assert ((lower - 1e-9 <= new) & (new <= upper + 1e-9)).sum(0).tolist() == [321, 321]


def test_balanced_weights_find_more_of_the_rare_class_and_sets_still_cover(tmp_path):
    def classes(views, seed):
        rare = views["a"][:, 0] + 0.7 * np.random.default_rng(seed).normal(size=len(views["a"])) > 1.3
        return np.where(rare, "ill", "well")

    y, new = classes(TRAIN, 2), classes(NEW, 3)
    plain, weighted = (MvDGPClassifier(**POOLED, class_weight=weight).fit(TRAIN, y) for weight in (None, "balanced"))
    before, after = plain.evaluate(NEW, new), weighted.evaluate(NEW, new)
    assert after["balanced_accuracy"] > before["balanced_accuracy"] + 0.05 and after["auc"] > 0.85
    assert np.sum(after["confusion_matrix"], 1).tolist() == [(new == "ill").sum(), (new == "well").sum()]
    weighted.save(tmp_path / "model.keras")
    sets = load(tmp_path / "model.keras").predict_set(NEW)
    assert 0.84 < sets[np.arange(400), (new == "well").astype(int)].mean() < 0.96
    with pytest.raises(ValueError, match="between 0 and 1"):
        plain.predict_set(NEW, coverage=90)


def test_without_held_out_rows_a_set_rests_on_the_probabilities_and_says_so(views, labels):
    model = MvDGPClassifier(**QUICK, pretrain=False).fit(views, labels)
    with pytest.warns(UserWarning, match="no guarantee"):
        sets = model.predict_set(views, coverage=0.7)
    assert (np.sum(sets * model.predict_proba(views), 1) >= 0.7).all()


@pytest.mark.parametrize("options", [POOLED, QUICK], ids=["pooled", "guided"])
def test_curves_are_flat_until_the_first_event_and_through_a_lull_as_kaplan_and_meiers(options, tmp_path):
    time = np.r_[np.linspace(10.2, 20, 73), np.linspace(60, 70, 77)]  # the lull lies inside an interval
    time = np.random.default_rng(0).permutation(time)
    MvDGPSurvival(**options).fit(TRAIN, pd.DataFrame({"time": time, "event": True})).save(tmp_path / "model.keras")
    times = [0, 9.9, 15, 20, 40, 59.9, 65]
    curves = load(tmp_path / "model.keras").predict_survival(NEW, times)
    np.testing.assert_allclose(curves[:, :2], 1, atol=1e-9)
    np.testing.assert_allclose(curves[:, [4, 5]], curves[:, [3, 3]], atol=1e-9)
    if options is POOLED:  # three epochs do not fit the other's baseline
        np.testing.assert_allclose(curves.mean(0), (time[:, None] > times).mean(0), atol=0.03)
