import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import CoxPHFitter
from scipy import special, stats
from sklearn.linear_model import LogisticRegression, PoissonRegressor

from mvdgp_tf.metrics import regression
from mvdgp_tf.metrics.intervals import SHARE, jackknife_blocks, proportion, score_interval
from mvdgp_tf.metrics.risks import Risk
from mvdgp_tf.outcomes.grades.baselines import OrdinalLogistic

GENERATOR = np.random.default_rng(0)
Z = GENERATOR.normal(size=(150, 2))
X = Z[:, 0] + GENERATOR.normal(size=150)
SIGNAL = 0.5 * X + Z[:, 0]
BOTH = np.c_[X, Z]
DESIGN = regression.Regressors(X, Z)


@given(st.integers(1, 60), st.floats(0, 1))
def test_a_share_of_independent_rows_has_wilsons_interval_and_copies_of_them_add_nothing(rows, share):
    is_hit = np.arange(rows) < round(share * rows)
    theirs = stats.binomtest(int(is_hit.sum()), rows).proportion_ci(method="wilson")
    for times in (1, 3):
        ours = proportion(np.tile(is_hit, times), np.ones(rows * times), np.tile(np.arange(rows), times))
        np.testing.assert_allclose(ours[1:], theirs, atol=1e-9)


def test_the_jackknife_of_a_mean_is_students_interval_and_a_perfect_share_keeps_a_width():
    x = X[:20]
    replicates = np.array([x[rows].mean() for rows in jackknife_blocks(np.arange(20))])
    ours = score_interval(x.mean(), replicates, (-np.inf, np.inf), 20)
    np.testing.assert_allclose(ours[1:], stats.ttest_1samp(x, 0).confidence_interval())
    assert score_interval(1.0, np.ones(20), SHARE, 20).lower == pytest.approx(0.839, abs=1e-3)


def test_each_regression_agrees_with_another_library():
    generator = np.random.default_rng(1)
    labels = generator.random(150) < special.expit(SIGNAL)
    counts = generator.poisson(np.exp(SIGNAL / 2))
    grades = np.digitize(SIGNAL + generator.logistic(size=150), [-1, 1])
    fits = [
        (regression.logistic, labels, LogisticRegression(C=1e9, tol=1e-9)),
        (regression.poisson, counts, PoissonRegressor(alpha=0, tol=1e-9)),
        (regression.ordinal, grades, OrdinalLogistic(3, 1e-9)),
    ]
    for ours, y, theirs in fits:
        estimate = ours(DESIGN, y)
        assert estimate.value == pytest.approx(np.ravel(theirs.fit(BOTH, y).coef_)[0], abs=2e-3)
        assert estimate.lower < estimate.value < estimate.upper


@pytest.mark.parametrize("groups", [None, np.arange(150) // 3])
def test_a_hazard_ratio_and_its_interval_are_those_of_lifelines(groups):
    generator = np.random.default_rng(2)
    y = np.c_[generator.exponential(np.exp(-SIGNAL)), generator.random(150) < 0.7]
    table = pd.DataFrame(np.c_[BOTH, y], columns=[*"xab", "time", "event"])
    table = table if groups is None else table.assign(group=groups)
    cox = CoxPHFitter().fit(table, "time", "event", cluster_col=None if groups is None else "group")
    theirs = [cox.params_["x"], *cox.confidence_intervals_.loc["x"]]
    np.testing.assert_allclose(regression.cox(DESIGN._replace(groups=groups), y), theirs, atol=2e-3)


def test_copies_of_rows_do_not_narrow_an_odds_ratio_and_a_copied_covariate_has_none():
    y = SIGNAL + np.random.default_rng(3).logistic(size=150) > 0
    rows = np.tile(np.arange(150), 4)
    copied = regression.logistic(regression.Regressors(X[rows], Z[rows], rows), y[rows])
    np.testing.assert_allclose(copied, regression.logistic(DESIGN, y), atol=0.08)
    assert np.isnan(regression.linear(regression.Regressors(Z[:, 0], Z), X)).all()


def test_a_column_that_separates_gets_the_odds_ratio_of_half_a_row_more_in_each_cell():
    counts = np.array([20, 5, 0, 12])
    x, y = np.repeat([0.0, 0, 1, 1], counts), np.repeat([0, 1, 0, 1], counts)
    expected = np.log(counts + 0.5) @ [1, -1, -1, 1]
    reach = 1.96 * np.sqrt(np.sum(1 / (counts + 0.5)))
    estimate = regression.logistic(regression.Regressors(x), y)
    np.testing.assert_allclose(estimate, [expected, expected - reach, expected + reach], atol=1e-3)


def test_a_threshold_and_the_net_benefit_by_hand():
    risk = Risk("", np.array([1, 1, 1, 0, 0, 0, 0, 0], bool), np.array([9, 6, 1, 7, 4, 2, 1, 1]) / 10, np.ones(8))
    found = {name: estimate.value for name, estimate in risk.at_threshold(0.4, np.arange(8)).items()}
    assert found == pytest.approx({"sensitivity": 2 / 3, "specificity": 3 / 5, "ppv": 2 / 4, "npv": 3 / 4})
    np.testing.assert_allclose(risk.net_benefit(np.array([0, 0.4])), [3 / 8, (2 - 2 * 0.4 / 0.6) / 8])


def test_the_calibration_line_finds_risks_that_are_too_extreme_or_too_high():
    generator = np.random.default_rng(4)
    log_odds = generator.normal(size=4000)
    happened = generator.random(4000) < special.expit(log_odds)
    slope, _ = Risk("", happened, special.expit(2 * log_odds), np.ones(4000)).calibration(np.arange(4000))
    _, intercept = Risk("", happened, special.expit(log_odds + 1), np.ones(4000)).calibration(np.arange(4000))
    assert slope.lower < 0.5 < slope.upper < 0.6 and -1.2 < intercept.lower < -1 < intercept.upper
