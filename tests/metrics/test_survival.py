import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import AalenJohansenFitter, KaplanMeierFitter
from sklearn.linear_model import PoissonRegressor
from sksurv import metrics
from sksurv.compare import compare_survival
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.nonparametric import cumulative_incidence_competing_risks
from sksurv.util import Surv

from mvdgp_tf.metrics.survival import (
    aalen_johansen,
    brier_scores,
    concordance,
    hazard_ratios,
    integrated_brier_score,
    log_rank,
    time_dependent_auc,
)
from mvdgp_tf.outcomes.survival.baselines import ProportionalHazards


@given(st.integers(0, 2**16))
def test_the_concordance_with_ties_is_scikit_survivals(seed):
    generator = np.random.default_rng(seed)
    time, event, risk = generator.integers(0, 8, 40), generator.random(40) < 0.6, generator.integers(0, 9, 40)
    assert concordance(np.c_[time, event], risk) == pytest.approx(
        metrics.concordance_index_censored(event, time, risk)[0]
    )


@given(st.integers(0, 2**16))
def test_the_integrated_brier_score_is_scikit_survivals(seed):
    generator = np.random.default_rng(seed)
    time, event, times = generator.uniform(0, 9, 60), generator.random(60) < 0.6, np.array([2.0, 3.0, 6.0])
    curves, y = np.exp(-np.outer(generator.random(60), times)), Surv.from_arrays(event, time)
    theirs = metrics.integrated_brier_score(y, y, curves, times)
    assert integrated_brier_score(np.c_[time, event], curves, times) == pytest.approx(theirs)


def test_the_linear_baseline_for_survival_is_coxs_model():
    generator = np.random.default_rng(0)
    x, event = generator.normal(size=(200, 3)), generator.random(200) < 0.7
    time = generator.exponential(np.exp(-x @ [0.8, -0.5, 0]))
    ours = ProportionalHazards(PoissonRegressor(alpha=0), rounds=4).fit(x, np.c_[time, event])
    cox = CoxPHSurvivalAnalysis().fit(x, Surv.from_arrays(event, time))
    np.testing.assert_allclose(ours.regressor_.coef_, cox.coef_, atol=0.02)


def tied_times(seed, causes=1, rows=80):
    generator = np.random.default_rng(seed)
    return np.c_[generator.integers(1, 12, rows), generator.integers(0, causes + 1, rows)].astype(float)


@given(st.integers(0, 2**16))
def test_the_scores_at_a_horizon_are_scikit_survivals(seed):
    y, times = tied_times(seed), np.array([4.0, 6.5, 8.0])
    y[0] = 20, 1  # they refuse an event after the last censoring has ended all follow-up
    risks, theirs = np.random.default_rng(seed).random((80, 3)).round(1), Surv.from_arrays(y[:, 1], y[:, 0])
    auc, _ = metrics.cumulative_dynamic_auc(theirs, theirs, risks, times)
    np.testing.assert_allclose(time_dependent_auc(y, risks, times), auc)
    np.testing.assert_allclose(brier_scores(y, risks, times), metrics.brier_score(theirs, theirs, 1 - risks, times)[1])


def test_without_censoring_another_cause_counts_as_no_event():
    y, risks = tied_times(0) + np.array([0, 1]), np.random.default_rng(0).random((80, 1))
    is_case = (y[:, 0] <= 6) & (y[:, 1] == 2)
    assert brier_scores(y, risks, np.array([6]), 2) == pytest.approx(np.mean((is_case - risks[:, 0]) ** 2))
    assert time_dependent_auc(y, risks, np.array([6]), 2) == pytest.approx(np.mean(risks[is_case] > risks[~is_case].T))


@given(st.integers(0, 2**16))
def test_the_incidence_is_scikit_survivals(seed):
    y = tied_times(seed, causes=2)
    times, incidence = cumulative_incidence_competing_risks(y[:, 1].astype(int), y[:, 0])
    np.testing.assert_allclose([aalen_johansen(y, times, cause).value for cause in (1, 2)], incidence[1:])


def test_the_bands_are_those_of_lifelines():
    y = tied_times(0)
    theirs = KaplanMeierFitter().fit(*y.T).confidence_interval_
    _, lower, upper = aalen_johansen(y, theirs.index.to_numpy())
    np.testing.assert_allclose(np.c_[1 - upper, 1 - lower], theirs)

    y = np.c_[np.arange(1.0, 41), tied_times(0, causes=2, rows=40)[:, 1]]
    variance = AalenJohansenFitter().fit(*y.T, event_of_interest=2).variance_.to_numpy()[10:30]
    value, _, upper = aalen_johansen(y, np.arange(10, 30), 2)
    std = np.log(np.log(1 - upper) / np.log(1 - value)) * (1 - value) * -np.log(1 - value) / 1.959964
    np.testing.assert_allclose(std**2, variance, rtol=1e-5)


def test_the_log_rank_test_and_the_hazard_ratios_are_scikit_survivals():
    y, groups = tied_times(0, rows=120), np.arange(120) % 3
    y[:, 0] /= 1 + groups / 2
    theirs = Surv.from_arrays(y[:, 1], y[:, 0])
    assert log_rank(y, groups) == pytest.approx(compare_survival(theirs, groups)[1])
    ratios = hazard_ratios(y, groups, 4)
    cox = CoxPHSurvivalAnalysis(ties="efron").fit(np.eye(3)[groups, 1:], theirs)
    np.testing.assert_allclose(ratios.value, [*np.exp(cox.coef_), np.nan], rtol=1e-3)
    assert (ratios.lower[:2] < ratios.value[:2]).all() and (ratios.value[:2] < ratios.upper[:2]).all()
    y[groups == 0, 1] = 0
    assert np.isnan(hazard_ratios(y, groups, 3)).all() and np.isnan(log_rank(y, 0 * groups))
