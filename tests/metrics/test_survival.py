import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import PoissonRegressor
from sksurv import metrics
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

from mvdgp_tf.metrics.survival import concordance, integrated_brier_score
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
