"""Competing risks, effects that change with time, and what papers report of survival."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtri
from scipy.stats import qmc
from sksurv import metrics
from sksurv.util import Surv

from mvdgp_tf import MvDGPSurvival, cross_validate, load
from mvdgp_tf.analysis.report import write_report
from mvdgp_tf.data.sources import as_source
from mvdgp_tf.heads import Latent
from mvdgp_tf.metrics.survival import aalen_johansen
from mvdgp_tf.outcomes import Survival, baselines, outcome_from_description
from mvdgp_tf.outcomes.survival.hazards import Hazards, TimeVaryingHazards
from mvdgp_tf.outcomes.survival.head import SurvivalHead
from mvdgp_tf.outcomes.survival.intervals import Intervals
from mvdgp_tf.outcomes.survival.time_varying import effects_change
from mvdgp_tf.serving.exported import Exported
from tests.helpers import QUICK, normal_views

TRAIN, NEW = normal_views(250), normal_views(1000, seed=1)
ENDS = np.arange(1.0, 9.0)
TIMELINE = np.c_[np.arange(9.0), np.arange(9.0)]
CAUSES = np.array(["alive", "<b>death", "relapse"])


def competing(views, seed=0):
    """Each view speaks for one cause."""
    generator = np.random.default_rng(seed)
    first = generator.exponential(np.exp(-views["a"][:, 0]))
    second = generator.exponential(2 * np.exp(-views["b"][:, 1]))
    times = np.c_[generator.uniform(0, 4, len(first)), first, second]
    return pd.DataFrame({"time": times.min(1), "event": CAUSES[times.argmin(1)]})


def crossing(views, change=1.2, seed=0):
    """a[:, 0] raises the hazard until the time 0.5, and lowers it from then on."""
    generator = np.random.default_rng(seed)
    level, effect = views["b"][:, 1], change * views["a"][:, 0]
    early = generator.exponential(np.exp(-level - effect))
    time = np.where(early < 0.5, early, 0.5 + generator.exponential(np.exp(-level + effect)))
    end = generator.uniform(0, 6, len(time))
    return pd.DataFrame({"time": np.minimum(time, end), "event": time < end})


@pytest.fixture(scope="module")
def model():
    tf.config.run_functions_eagerly(True)
    fitted = MvDGPSurvival(epochs=1, horizons=[1.0, 0.5]).fit(TRAIN, competing(TRAIN))
    tf.config.run_functions_eagerly(False)
    return fitted


@given(st.integers(0, 2**16))
def test_the_curves_solve_the_equations_of_the_causes_hazards_and_the_density_is_their_step(seed):
    generator = np.random.default_rng(seed)
    hazards, effects = generator.uniform(0.01, 0.3, (2, 8)), generator.normal(size=(1, 4))
    likelihood = TimeVaryingHazards(ENDS, hazards.ravel(), TIMELINE)
    trend = np.repeat([-3, -1, 1, 3], 2) / np.sqrt(5)
    rates = hazards * np.exp(effects[0, :2, None] + effects[0, 2:, None] * trend)
    grid = np.linspace(0, 8, 8001)
    by_step = rates[:, grid[:-1].astype(int)]
    survival = np.exp(-np.r_[0, by_step.sum(0).cumsum()] / 1000)
    incidence = np.cumsum(by_step * (survival[1:] + survival[:-1]) / 2000, 1)

    ours = likelihood.curves(tf.constant(effects), np.array([2.0, 3.0, 5.5]))
    np.testing.assert_allclose(ours[0][0], survival[[2000, 3000, 5500]], atol=1e-9)
    np.testing.assert_allclose(ours[1][0], incidence[:, [1999, 2999, 5499]], atol=1e-4)
    densities = likelihood.log_density(
        tf.constant(np.tile(effects, (3, 1))), tf.constant([[2.5, 1], [3, 2], [5.5, 0]], "float64")
    )
    np.testing.assert_allclose(np.exp(densities), [*np.diff(ours[1][0])[:, 0], survival[5500]], atol=1e-9)


def test_the_average_over_several_effects_is_near_that_over_many_draws():
    head = SurvivalHead(Hazards(ENDS, np.repeat([0.1, 0.05, 0.02], 8), TIMELINE), 3)
    f = Latent(tf.constant([[[0.5, -0.3, 1.0]]], "float64"), tf.constant([[[0.5]]], "float64"), tf.zeros([1, 1, 0]))
    draws = f.mean[0] + 0.5**0.5 * ndtri(qmc.Sobol(3, seed=0).random(4096))
    np.testing.assert_allclose(
        head.outputs(f)["incidence"][0], np.mean(head.likelihood.curves(draws, ENDS)[1], 0), atol=0.005
    )


def test_the_working_targets_are_the_log_likelihoods_slopes():
    y = np.c_[np.linspace(0.1, 9, 30), np.arange(30) % 3]
    intervals = Intervals(ENDS, 2)
    hazards = intervals.hazards(y, np.ones(30))
    with tf.GradientTape() as tape:
        tape.watch(effects := tf.zeros([30, 2], "float64"))
        densities = Hazards(ENDS, hazards.ravel(), TIMELINE).log_density(effects, tf.constant(y))
    np.testing.assert_allclose(intervals.residuals(y, hazards), tape.gradient(densities, effects), atol=1e-10)


def test_the_causes_and_survival_add_up_and_match_aalen_and_johansen(model, eager):
    y, times = competing(NEW, seed=1), np.array([0, 0.2, 0.5, 1, 2, 1e9])
    incidence = model.predict_incidence(NEW, times)
    assert model.causes_.tolist() == ["<b>death", "relapse"] and incidence.shape == (1000, 2, 6)
    np.testing.assert_allclose(incidence.sum(1) + model.predict_survival(NEW, times), 1, atol=1e-12)
    assert (np.diff(incidence) >= -1e-12).all() and not incidence[..., 0].any()
    codes = model.outcome_.targets(competing(TRAIN).to_numpy())
    seen = [aalen_johansen(codes, times[:5], cause).value for cause in (1, 2)]
    np.testing.assert_allclose(model.predict_incidence(TRAIN, times[:5]).mean(0), seen, atol=0.025)
    assert min(model.evaluate(NEW, y)["concordance"].values()) > 0.68
    np.testing.assert_allclose(model.predict_incidence({"a": NEW["a"][3:4], "b": NEW["b"][3:4]}, times), incidence[3:4])


def test_each_cause_is_explained_by_its_own_view(model, eager):
    rows = {name: view[:50] for name, view in NEW.items()}
    explanation = model.explain(rows)
    np.testing.assert_allclose(explanation.base + sum(explanation.views.values()), model.predict(rows), atol=1e-9)
    sizes = np.abs(np.hstack(list(explanation.columns.values()))).mean(0)
    assert sizes.argmax(0).tolist() == [0, 4]
    markers = model.column_importance(NEW, competing(NEW, seed=1))[:2]
    assert set(zip(markers["view"], markers["target"], strict=True)) == {("a", "<b>death"), ("b", "relapse")}
    without = model.predict({"a": rows["a"]}, return_std=True)[1]
    assert without[:, 1].mean() > model.predict(rows, return_std=True)[1][:, 1].mean()


def test_the_groups_and_horizons_are_fixed_at_training_and_saved_and_exported(model, tmp_path, eager):
    model.save(tmp_path / "m.keras")
    loaded = load(tmp_path / "m.keras")
    groups = loaded.predict_risk_group(NEW)
    np.testing.assert_allclose(pd.Series(groups[:, 0]).value_counts(normalize=True), 1 / 3, atol=0.07)
    assert ((groups == "high") == (model.predict(NEW) > model.cut_offs_[:, 1])).all()

    rows = {"a": NEW["a"][:20], "b": np.where(np.arange(20)[:, None] % 4, NEW["b"][:20], np.nan)}
    expected = pd.DataFrame(model.outcome_.columns(model.model_.predict_outputs(rows)))
    np.testing.assert_allclose(expected["risk_by_0.5_relapse"], model.predict_incidence(rows, 0.5)[:, 1, 0])
    tf.config.run_functions_eagerly(False)
    loaded.export(tmp_path / "m.onnx")
    export = Exported(tmp_path / "m.onnx")
    columns = outcome_from_description(export.description).columns(export(rows))
    pd.testing.assert_frame_equal(pd.DataFrame(columns), expected, atol=1e-5)


def test_the_report_and_the_comparison_show_each_cause(model, tmp_path, monkeypatch, eager):
    write_report(model, TRAIN, competing(TRAIN), show_rows=True, path=tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert page.count("log-rank p &lt; 0.001") == 2 and "fixed at training" in page and "<b>death" not in page

    monkeypatch.setattr(baselines, "_TREES", 20)
    monkeypatch.setattr(baselines, "_INNER_FOLDS", 2)
    views = normal_views(90)
    y = competing(views)
    y.loc[0, "event"] = "accident"  # which one fold's model never sees
    result = cross_validate(MvDGPSurvival(epochs=0), views, y, cv=2, views_alone=False, verbose=False)
    assert result.predictions.shape == (90, 3) and result.scores.notna().all(axis=None)
    table = result.to_frame()
    assert np.corrcoef(table["risk_relapse"], views["b"][:, 1])[0, 1] > 0.3
    assert set(table["risk_group_relapse"]) == {"low", "middle", "high"}


def test_an_effect_that_changes_sides_is_found_and_scikit_survivals_scorer_takes_the_model(eager):
    y, new = (Surv.from_dataframe("event", "time", crossing(views, seed=i)) for i, views in enumerate((TRAIN, NEW)))
    new["time"] = np.minimum(new["time"], 3.0)
    times = np.linspace(0.1, 2, 8)
    scorer = metrics.as_integrated_brier_score_scorer(MvDGPSurvival(epochs=0), times).fit(TRAIN, y)
    model, proportional = scorer.estimator_, MvDGPSurvival(epochs=0, likelihood="survival").fit(TRAIN, y)
    assert model.log_density(NEW, new).mean() > proportional.log_density(NEW, new).mean() + 0.1
    theirs = metrics.integrated_brier_score(y, new, model.predict_survival(NEW, times), times)
    assert -scorer.score(NEW, new) == pytest.approx(theirs, abs=1e-4)

    pair = {"a": np.array([[1.0, 0, 0], [-1.0, 0, 0]]), "b": np.zeros((2, 2))}
    early, _, late = np.diff(
        [hazard([0, 0.3, 0.7, 1.2]) for hazard in model.predict_cumulative_hazard_function(pair)]
    ).T
    assert early[0] > 2 * early[1] and late[1] > 2 * late[0]
    assert model.predict_survival_function(pair, return_array=True).shape == (2, len(model.unique_times_))


def test_proportional_hazards_are_seldom_taken_for_changing_ones():
    def is_found(change, seed):
        views = normal_views(300, seed)
        return effects_change(as_source(views, crossing(views, change, seed + 100).to_numpy(float)))

    assert sum(is_found(0.0, seed) for seed in range(20)) <= 1
    assert all(is_found(0.6, seed) for seed in range(5))


def test_the_papers_model_takes_competing_risks_and_gets_its_horizons():
    options = QUICK | {"pretrain": False, "epochs": 1, "early_stopping": True, "risk_groups": 2, "horizons": [0.3, 1]}
    model = MvDGPSurvival(**options).fit(TRAIN, competing(TRAIN))
    outputs = model.model_.predict_outputs(TRAIN)
    np.testing.assert_allclose(outputs["horizon_risk"], model.predict_incidence(TRAIN, [0.3, 1]))
    assert set(model.predict_risk_group(TRAIN).ravel()) == {"low", "high"}


@pytest.mark.parametrize(
    ("events", "options", "causes", "codes"),
    [
        (["Censored", "death", "transplant", "alive"], {}, ["death", "transplant"], [0, 1, 2, 0]),
        (["well", "lost", "dead", "well"], {"censored": "well"}, ["dead", "lost"], [0, 2, 1, 0]),
        ([0, 10, 2, 2], {}, [2, 10], [0, 2, 1, 1]),
        ([1, 2, 2, 1], {"censored": ["1"]}, [2], [0, 1, 1, 0]),
        ([False, True, True, False], {}, [1], [0, 1, 1, 0]),
    ],
)
def test_causes_are_told_from_censoring(events, options, causes, codes):
    y = np.asarray(Survival.read(pd.DataFrame({"time": [1, 2, 3, 4], "event": events})))
    outcome = Survival.from_training([y], None, options)
    assert outcome.causes.tolist() == causes and outcome.targets(y)[:, 1].tolist() == codes
    with pytest.raises(ValueError, match="'7' at row 0, which is neither censored nor"):
        outcome.targets(np.array([[1.0, 7.0]]))


def test_doubtful_events_and_bad_options_are_named():
    y = np.array([[1.0, 1], [2, 2]])
    with pytest.warns(UserWarning, match="If 1 means censored"):
        Survival.from_training([y], None, {})
    with pytest.warns(UserWarning, match="horizon 5 is after the last event"):
        Survival.from_training([y], None, {"censored": (), "horizons": 5})
    for options in ({"horizons": [-1]}, {"horizons": "soon"}, {"risk_groups": 1}):
        with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
            Survival.from_training([y], None, {"censored": ()} | options)
