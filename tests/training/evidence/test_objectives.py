"""What is optimised: values against other libraries, and gradients against finite differences."""

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import approx_fprime
from scipy.special import expit
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from mvdgp_tf.data.events import Intervals
from mvdgp_tf.training.evidence import Kernel, blend
from mvdgp_tf.training.evidence.holdout import Exact, Rows
from mvdgp_tf.training.evidence.outcomes import Classes, Events, Labels, Numbers
from mvdgp_tf.training.evidence.tuning import misfit, sum_loss, view_kernel, view_loss

GENERATOR = np.random.default_rng(0)
X, Y, WEIGHTS = GENERATOR.normal(size=(12, 3)), GENERATOR.normal(size=(12, 2)), GENERATOR.uniform(0.5, 2, 12)
GAPS = np.where(np.arange(24).reshape(12, 2) % 5, 0.0, np.nan)
EVENTS = np.c_[np.arange(12) // 2, np.arange(12) % 4 > 0]
OUTCOMES = {
    "numbers": Numbers(Y + GAPS, WEIGHTS),
    "two classes": Classes(np.arange(12) % 2, WEIGHTS, 2),
    "three classes": Classes(np.arange(12) % 3, WEIGHTS, 3),
    "labels": Labels((Y > 0) + GAPS, WEIGHTS),
    "events": Events(EVENTS, WEIGHTS, Intervals.of(EVENTS)),
}
GROUPINGS = pytest.mark.parametrize("groups", [np.arange(12), np.arange(12) % 5], ids=["rows", "groups"])


def assert_gradient(loss, size):
    point = np.random.default_rng(1).normal(0, 0.3, size)
    np.testing.assert_allclose(loss(point)[1], approx_fprime(point, lambda p: loss(p)[0], 1e-6), rtol=1e-3, atol=1e-4)


def test_the_evidence_is_scikit_learns():
    theirs = 2.0 + 0.5 / 1.7**2 * kernels.DotProduct(0.0) + 1.5 * kernels.Matern(1.7, nu=1.5)
    with np.errstate(divide="ignore"):
        reference = GaussianProcessRegressor(theirs, alpha=0.3 / WEIGHTS, optimizer=None).fit(X, Y)
    gp = Exact(Kernel(2.0, 0.5, 1.5, np.full(3, 1.7))(X), 0.3, Rows(Y, WEIGHTS, np.arange(12)))
    evidence = -0.5 * (np.sum(gp.alpha * Y) + 2 * gp.log_determinant + Y.size * np.log(2 * np.pi))
    assert evidence == pytest.approx(reference.log_marginal_likelihood_value_)


@GROUPINGS
@pytest.mark.parametrize("size", [3, 6], ids=["one lengthscale", "one per column"])
def test_a_views_loss(groups, size):
    rows, logs = Rows(Y, WEIGHTS, groups), np.linspace(-1, 1, size)
    assert_gradient(view_loss(X, rows), size)
    assert view_loss(X, rows)(logs)[0] == pytest.approx(misfit(Exact(view_kernel(logs, 3)(X), np.exp(-1), rows)))


@GROUPINGS
def test_the_loss_of_a_sum_of_kernels(groups):
    assert_gradient(sum_loss([X @ X.T, view_kernel(np.zeros(3), 3)(X)], Rows(Y, WEIGHTS, groups)), 3)


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize("name", OUTCOMES)
def test_the_blends_gradient(monkeypatch, name, sampled):
    generator, outcome = np.random.default_rng(2), OUTCOMES[name]

    def check(loss, start, **_):
        assert_gradient(loss, len(start))
        return start, 0.0

    monkeypatch.setattr(blend, "descend", check)
    variances = generator.random((2, 12)) if sampled else None
    blend.blend(generator.normal(size=(2, *outcome.codes.shape)), variances, outcome, WEIGHTS)


def test_densities_are_the_likelihoods_averages():
    normal = Numbers(Y, WEIGHTS).density(X[:, :2], WEIGHTS, np.array([0.1, 0.2])).value
    np.testing.assert_allclose(normal, stats.norm.logpdf(Y, X[:, :2], np.sqrt(WEIGHTS[:, None] + [0.1, 0.2])).sum(1))
    ones = np.ones(2000)
    logistic = Classes(ones, ones, 2).density(ones[:, None], 4 * ones, ones[:0])
    assert np.exp(logistic.value).mean() == pytest.approx(stats.norm(1, 2).expect(expit), abs=0.003)
