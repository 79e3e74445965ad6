"""Laplace's approximation, beside scikit-learn's and beside refits without the rows that are left out."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.gaussian_process import GaussianProcessClassifier, kernels
from sklearn.linear_model import LogisticRegression

from mvdgp_tf.learners.gp.laplace import laplace
from mvdgp_tf.learners.gp.regression import FeatureRegression
from mvdgp_tf.learners.targets import TargetRows

COUNT, NOISE = 80, 0.25
GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal(size=(COUNT, 2))
Y = GENERATOR.random(COUNT) < expit(2 * X[:, 0] + X[:, 1] ** 2 - 1)
KERNEL = kernels.Matern(1.5, nu=1.5)


def features(inducing=COUNT):
    """Those of the Nystrom kernel, which is the kernel itself if every row is an inducing point."""
    return np.linalg.solve(np.linalg.cholesky(KERNEL(X[:inducing])), KERNEL(X[:inducing], X)).T


def fit(phi, y, weights=None, groups=None, base=0.0, noise=NOISE, tolerance=1e-8):
    weights = np.ones(len(y)) if weights is None else weights
    rows = TargetRows(2.0 * y[:, None] - 1, weights, np.arange(len(y)) if groups is None else groups)
    unexplained = np.maximum(1 - np.square(phi).sum(1), 0.0)
    return laplace(FeatureRegression(phi), unexplained, noise, rows, base, tolerance)


def test_the_mode_is_that_of_scikit_learn():
    theirs = GaussianProcessClassifier(1 / NOISE * KERNEL, optimizer=None).fit(X, Y).base_estimator_
    np.testing.assert_allclose(expit(features() @ fit(features(), Y).w[:, 0]), theirs.pi_, atol=1e-6)


def test_with_few_features_the_mode_is_that_of_logistic_regression():
    phi, weights = X / np.linalg.norm(X, axis=1, keepdims=True), np.linspace(0.5, 2, COUNT)
    theirs = LogisticRegression(C=1 / NOISE, fit_intercept=False, tol=1e-10).fit(phi, Y, weights)
    np.testing.assert_allclose(fit(phi, Y, weights).w.T, theirs.coef_, atol=1e-6)


def test_the_weighted_loss_is_flat_at_the_mode():
    phi, weights = features(), np.linspace(0.5, 2, COUNT)
    w = fit(phi, Y, weights, base=-1.0).w[:, 0]
    np.testing.assert_allclose(NOISE * w, phi.T @ (weights * (Y - expit(phi @ w - 1))), atol=1e-8)


@pytest.mark.parametrize("inducing", [COUNT, 30])
@pytest.mark.parametrize("groups", [np.arange(COUNT), np.arange(COUNT) // 4])
def test_what_is_left_out_is_near_a_refit(groups, inducing):
    phi, refits = features(inducing), np.zeros((COUNT, 1))
    for held in np.unique(groups)[:, None] == groups:
        refits[held] = phi[held] @ fit(phi[~held], Y[~held]).w
    posterior = fit(phi, Y, groups=groups)
    assert np.abs(posterior.mean - refits).mean() < 0.1 * np.abs(phi @ posterior.w - refits).mean()


def test_rows_that_are_not_inducing_points_count():
    whole, phi = features() @ fit(features(), Y).w, features(50)
    projected, cut = phi @ fit(phi, Y).w, phi @ fit(phi[:50], Y[:50]).w
    assert np.abs(projected - whole).mean() < 0.3 * np.abs(cut - whole).mean()


def test_a_further_row_that_is_a_surprise_does_not_pull_too_far():
    y = X[:, 0] > 0
    y[50 + np.abs(X[50:, 0]).argmax()] ^= True
    whole, projected = (phi @ fit(phi, y, noise=0.01, tolerance=0.1).w for phi in (features(), features(50)))
    assert np.abs(expit(projected) - expit(whole)).mean() < 0.03
