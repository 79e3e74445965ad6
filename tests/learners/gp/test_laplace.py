"""Laplace's approximation, beside scikit-learn's and beside refits without the rows that are left out."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.gaussian_process import GaussianProcessClassifier, kernels

from mvdgp_tf.learners.gp.laplace import laplace
from mvdgp_tf.learners.targets import TargetRows

COUNT, NOISE = 80, 0.25
GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal(size=(COUNT, 2))
Y = GENERATOR.random(COUNT) < expit(2 * X[:, 0] + X[:, 1] ** 2 - 1)
KERNEL = kernels.Matern(1.5, nu=1.5)


def fit(x, y, weights=None, groups=None, inducing=None, base=0.0):
    weights = np.ones(len(y)) if weights is None else weights
    rows = TargetRows(2.0 * y[:, None] - 1, weights, np.arange(len(y)) if groups is None else groups)
    return laplace(KERNEL(x, x[:inducing]), np.ones(len(y)), NOISE, rows, base, tolerance=1e-8)


def test_the_mode_is_that_of_scikit_learn():
    theirs = GaussianProcessClassifier(1 / NOISE * KERNEL, optimizer=None).fit(X, Y).base_estimator_
    np.testing.assert_allclose(expit(KERNEL(X) @ fit(X, Y).alpha[:, 0]), theirs.pi_, atol=1e-6)


def test_the_weighted_loss_is_flat_at_the_mode():
    weights = np.linspace(0.5, 2, COUNT)
    alpha = fit(X, Y, weights, base=-1.0).alpha[:, 0]
    np.testing.assert_allclose(NOISE * alpha, weights * (Y - expit(KERNEL(X) @ alpha - 1)), atol=1e-8)


@pytest.mark.parametrize("groups", [np.arange(COUNT), np.arange(COUNT) // 4])
def test_what_is_left_out_is_near_a_refit(groups):
    refits = np.zeros((COUNT, 1))
    for held in np.unique(groups)[:, None] == groups:
        refits[held] = KERNEL(X[held], X[~held]) @ fit(X[~held], Y[~held]).alpha
    posterior = fit(X, Y, groups=groups)
    assert np.abs(posterior.mean - refits).mean() < 0.1 * np.abs(KERNEL(X) @ posterior.alpha - refits).mean()


def test_rows_that_are_not_inducing_points_count():
    whole, cross = KERNEL(X) @ fit(X, Y).alpha, KERNEL(X, X[:50])
    projected, cut = cross @ fit(X, Y, inducing=50).alpha, cross @ fit(X[:50], Y[:50]).alpha
    assert np.abs(projected - whole).mean() < 0.3 * np.abs(cut - whole).mean()


def test_a_further_row_that_is_a_surprise_does_not_pull_too_far():
    y = X[:, 0] > 0
    y[50 + np.abs(X[50:, 0]).argmax()] ^= True
    rows, gram = TargetRows(2.0 * y[:, None] - 1, np.ones(COUNT), np.arange(COUNT)), KERNEL(X)
    whole, projected = (cross @ laplace(cross, np.ones(COUNT), 0.01, rows, 0.0).alpha for cross in (gram, gram[:, :50]))
    assert np.abs(expit(projected) - expit(whole)).mean() < 0.03
