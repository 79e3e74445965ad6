"""What is optimised: values against other libraries, and gradients against finite differences."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from mvdgp_tf.layers.kernels import ViewKernel
from mvdgp_tf.learners.gp.leave_one_out import ExactGP
from mvdgp_tf.learners.gp.objective import selection_loss, sum_loss, view_kernel, view_loss
from mvdgp_tf.learners.targets import TargetRows

GENERATOR = np.random.default_rng(0)
X, Y, WEIGHTS = GENERATOR.normal(size=(12, 3)), GENERATOR.normal(size=(12, 2)), GENERATOR.uniform(0.5, 2, 12)
GROUPINGS = pytest.mark.parametrize("groups", [np.arange(12), np.arange(12) % 5], ids=["rows", "groups"])


def assert_gradient(loss, size):
    point = np.random.default_rng(1).normal(0, 0.3, size)
    np.testing.assert_allclose(loss(point)[1], approx_fprime(point, lambda p: loss(p)[0], 1e-6), rtol=1e-3, atol=1e-4)


def test_the_evidence_is_scikit_learns():
    theirs = 2.0 + 0.5 / 1.7**2 * kernels.DotProduct(0.0) + 1.5 * kernels.Matern(1.7, nu=1.5)
    with np.errstate(divide="ignore"):
        reference = GaussianProcessRegressor(theirs, alpha=0.3 / WEIGHTS, optimizer=None).fit(X, Y)
    gp = ExactGP(ViewKernel(2.0, 0.5, 1.5, np.full(3, 1.7))(X), 0.3, TargetRows(Y, WEIGHTS, np.arange(12)))
    evidence = -0.5 * (np.sum(gp.alpha * Y) + 2 * gp.log_determinant + Y.size * np.log(2 * np.pi))
    assert evidence == pytest.approx(reference.log_marginal_likelihood_value_)


@GROUPINGS
@pytest.mark.parametrize("size", [3, 6], ids=["one lengthscale", "one per column"])
def test_a_views_loss(groups, size):
    rows, logs = TargetRows(Y, WEIGHTS, groups), np.linspace(-1, 1, size)
    assert_gradient(view_loss(X, rows), size)
    assert view_loss(X, rows)(logs)[0] == pytest.approx(
        selection_loss(ExactGP(view_kernel(logs, 3)(X), np.exp(-1), rows))
    )


@GROUPINGS
def test_the_loss_of_a_sum_of_kernels(groups):
    assert_gradient(sum_loss([X @ X.T, view_kernel(np.zeros(3), 3)(X)], TargetRows(Y, WEIGHTS, groups)), 3)
