"""Ordered classes, from the user's order to sets, scores and files."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from gpflow import likelihoods
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from scipy.special import softmax
from sklearn.metrics import cohen_kappa_score

from mvdgp_tf import MvDGPClassifier, cross_validate, load
from mvdgp_tf.analysis.report import write_report
from mvdgp_tf.heads import Latent
from mvdgp_tf.outcomes import Grades, baselines
from mvdgp_tf.outcomes.grades.baselines import OrdinalLogistic
from mvdgp_tf.outcomes.grades.heads import ContrastsHead, OrdinalContrasts, ProbitHead
from mvdgp_tf.serving.exported import Exported
from tests.helpers import QUICK, normal_views

TRAIN, NEW = normal_views(200), normal_views(600, seed=1)
ORDER = ["none", "mild", "moderate", "severe"]


def codes(views, seed=0):
    noise = np.random.default_rng(seed).logistic(size=len(views["a"]))
    return np.digitize(2 * views["a"][:, 0] + views["b"][:, 1] + noise, [-1.5, 0.5, 2.5])


def grades(views, seed=0):
    return pd.Series(pd.Categorical.from_codes(codes(views, seed), ORDER, ordered=True))


def latent(mean, variance):
    return Latent(tf.constant([[mean]], "float64"), tf.constant([[[variance]]], "float64"), tf.zeros([1, 1, 0]))


@pytest.fixture(scope="module")
def model():
    tf.config.run_functions_eagerly(True)
    fitted = MvDGPClassifier(epochs=1).fit(TRAIN, grades(TRAIN))
    tf.config.run_functions_eagerly(False)
    return fitted


def test_the_probabilities_are_the_integrals_over_both_outputs():
    base, contrasts = np.array([0.5, 0.3, 0.2]), np.array([[-1, 0.5], [0.3, -1], [1.5, 1]])
    head, f = ContrastsHead(OrdinalContrasts(base, contrasts), 2), latent([0.7, -0.2], 0.3)
    z, weights = np.polynomial.hermite_e.hermegauss(30)
    grid = np.array([0.7, -0.2]) + 0.3**0.5 * np.dstack(np.meshgrid(z, z))
    given_f, weights = softmax(np.log(base) + grid @ contrasts.T, -1), np.outer(weights, weights) / (2 * np.pi)
    np.testing.assert_allclose(head.predict(f)[0], np.tensordot(weights, given_f), atol=0.005)
    expected = np.tensordot(weights, np.log(given_f))[2]
    assert float(head.expected_log_density(f, tf.constant([[2.0]], "float64"))) == pytest.approx(expected, abs=0.01)


def test_gpflows_likelihood_has_its_closed_form_and_trains(eager):
    edges = np.array([-1.0, 0.0, 1.5])
    predicted = ProbitHead(likelihoods.Ordinal(edges), 1).predict(latent([0.4], 0.44))
    np.testing.assert_allclose(predicted[0], np.diff(stats.norm.cdf(edges, 0.4, 1.2), prepend=0, append=1), atol=1e-6)
    model = MvDGPClassifier(**QUICK, likelihood=likelihoods.Ordinal(edges)).fit(TRAIN, grades(TRAIN))
    assert model.evaluate(NEW, grades(NEW, 1))["weighted_kappa"] > 0.5
    with pytest.raises(ValueError, match="4 grades, so the likelihood needs 3 bin edges"):
        MvDGPClassifier(likelihood=likelihoods.Ordinal(edges[:2])).fit(TRAIN, grades(TRAIN))


def test_the_baseline_is_ordinal_logistic_regression():
    x, y = np.hstack(list(TRAIN.values())), codes(TRAIN)

    def loss(values):
        below = stats.logistic.cdf(np.sort(values[5:]), (x @ values[:5])[:, None])
        return values[:5] @ values[:5] - np.log(np.diff(below, prepend=0, append=1)[np.arange(200), y]).sum()

    ours = OrdinalLogistic(4, penalty=2.0).fit(x, y)
    best = optimize.minimize(loss, np.r_[np.zeros(5), -1, 0, 1]).x
    np.testing.assert_allclose(np.r_[ours.coef_, ours.cuts_], best, atol=1e-3)


@given(st.integers(0, 2**16))
def test_a_set_is_a_run_and_holds_the_grades_within_the_limit(seed):
    generator, outcome = np.random.default_rng(seed), Grades(np.arange(6))
    outputs, y = {"probabilities": generator.dirichlet(np.ones(6) / 2, 50)}, generator.integers(0, 6, 50)
    limits = outcome.limit_table(y, outputs).at(0.7)
    for sets in (outcome.sets(outputs, 0.7, None), outcome.sets(outputs, 0.7, limits)):
        assert (np.diff(sets, prepend=False, append=False).sum(1) == 2).all()
    assert sets[np.arange(50), y].sum() == 36


def test_the_order_is_kept_and_the_scores_count_in_grades(model, eager):
    y, new = codes(NEW, 1), grades(NEW, 1)
    predicted, scores = model.predict_proba(NEW).argmax(1), model.evaluate(NEW, new)
    assert model.classes_.tolist() == ORDER and model.model_.propagation == "moments"
    assert scores["mae"] == pytest.approx(np.abs(predicted - y).mean()) and scores["mae"] < 0.6
    assert scores["weighted_kappa"] == pytest.approx(cohen_kappa_score(y, predicted, weights="quadratic"))
    assert 0.85 < model.predict_set(NEW)[np.arange(600), y].mean() < 0.96
    nothing = model.predict_proba({"a": np.full((1, 3), np.nan)})[0]
    np.testing.assert_allclose(nothing, np.bincount(codes(TRAIN)) / 200, atol=0.03)


def test_grades_are_explained_reported_saved_and_exported(model, tmp_path, eager):
    rows = {name: view[:40] for name, view in NEW.items()}
    explanation = model.explain(rows)
    np.testing.assert_allclose(explanation.columns["a"].sum(1), explanation.views["a"], atol=1e-9)
    assert np.corrcoef(explanation.columns["a"][:, 0, 3], rows["a"][:, 0])[0, 1] > 0.8
    assert np.abs(explanation.columns["a"]).mean((0, 2)).argmax() == 0
    write_report(model, rows, grades(rows), path=tmp_path / "r.html")
    assert "Weighted kappa" in (tmp_path / "r.html").read_text(encoding="utf-8")

    model.save(tmp_path / "m.keras")
    tf.config.run_functions_eagerly(False)
    load(tmp_path / "m.keras").export(tmp_path / "m.onnx")
    tf.config.run_functions_eagerly(True)
    outputs = Exported(tmp_path / "m.onnx")({"a": rows["a"]})
    np.testing.assert_allclose(outputs["probabilities"], model.predict_proba({"a": rows["a"]}), atol=1e-6)
    assert outputs["label"].tolist() == model.predict({"a": rows["a"]}).tolist()


def test_a_comparison_keeps_the_order_in_every_fold(monkeypatch, eager):
    monkeypatch.setattr(baselines, "_TREES", 20)
    monkeypatch.setattr(baselines, "_INNER_FOLDS", 2)
    views = normal_views(80)
    result = cross_validate(MvDGPClassifier(epochs=0), views, grades(views), cv=2, views_alone=False, verbose=False)
    assert (result.scores["weighted_kappa"].drop(baselines.CHANCE) > 0.4).all()
    assert list(result.to_frame())[1:5] == [f"probability_{name}" for name in ORDER]


def test_the_order_may_list_fractions_and_grades_that_no_row_has():
    outcome = Grades.from_training([np.array([[1.0], [2.5]]), np.array([[2.0]])], None, {"ordered": [3, 2.5, 2, 1]})
    assert outcome.names.tolist() == [2.5, 2, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ordered": ORDER[:3]}, "y has 'severe', but the ordered grades are"),
        ({"ordered": [*ORDER, "mild"]}, "names a grade twice"),
        ({"ordered": "none,mild"}, "must list the grades"),
        ({"likelihood": "ordinal"}, "their order is not known"),
    ],
)
def test_a_bad_order_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        MvDGPClassifier(**options).fit(TRAIN, grades(TRAIN).to_numpy())
