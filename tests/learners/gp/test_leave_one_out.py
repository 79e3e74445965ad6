"""The closed forms for rows that are left out equal refits without those rows."""

import numpy as np
import pytest

from mvdgp_tf.layers.kernels import ViewKernel
from mvdgp_tf.learners.gp.leave_one_out import ExactGP, leave_one_out
from mvdgp_tf.learners.targets import TargetRows

COUNT, NOISE = 14, 0.3
KERNEL = ViewKernel(2.0, 0.5, 1.5, np.array([1.0, 2.0, 0.7]))
X = np.random.default_rng(0).normal(size=(COUNT, 3))


@pytest.fixture(params=["rows", "groups"])
def rows(request):
    generator = np.random.default_rng(1)
    groups = np.arange(COUNT) if request.param == "rows" else generator.integers(0, 7, COUNT)
    return TargetRows(generator.normal(size=(COUNT, 2)), generator.uniform(0.5, 2, COUNT), groups)


def refits(gram, rows, part=None):
    """Means, of a `part` of the kernel if one is given, and variances."""
    means, variances = np.zeros_like(rows.y), np.zeros(COUNT)
    for i, group in enumerate(rows.groups):
        rest = rows.groups != group
        inverse = np.linalg.inv(gram[np.ix_(rest, rest)] + np.diag(NOISE / rows.weights[rest]))
        means[i] = (gram if part is None else part)[i, rest] @ inverse @ rows.y[rest]
        variances[i] = gram[i, i] - gram[i, rest] @ inverse @ gram[i, rest]
    return means, variances


def test_exact_posterior(rows):
    posterior, (means, variances) = leave_one_out(KERNEL(X), KERNEL.diagonal(X), NOISE, rows), refits(KERNEL(X), rows)
    np.testing.assert_allclose(posterior.mean, means)
    np.testing.assert_allclose(posterior.variance, variances)


def test_one_term_of_a_sum_of_kernels(rows):
    gram = KERNEL(X) + KERNEL(X**2)
    np.testing.assert_allclose(ExactGP(gram, NOISE, rows).term_left_out(KERNEL(X)), refits(gram, rows, KERNEL(X))[0])


def test_coefficients_without_a_group(rows):
    rest = rows.groups != rows.groups[0]
    alpha = ExactGP(KERNEL(X), NOISE, rows).alpha_without(rows.groups[0])
    np.testing.assert_allclose(alpha[rest], ExactGP(KERNEL(X[rest]), NOISE, rows[rest]).alpha)
    np.testing.assert_allclose(alpha[~rest], 0, atol=1e-12)


def test_projected_posterior_is_that_of_the_nystrom_kernel_with_the_exact_diagonal(rows):
    cross = KERNEL(X, X[:6])
    nystrom = cross @ np.linalg.solve(cross[:6], cross.T)
    unexplained = np.diag(KERNEL(X) - nystrom)
    gram = nystrom + np.diag(unexplained + 1e-4 * unexplained.max())
    posterior, (means, variances) = leave_one_out(cross, KERNEL.diagonal(X), NOISE, rows), refits(gram, rows)
    np.testing.assert_allclose(posterior.mean, means, atol=1e-6)
    np.testing.assert_allclose(posterior.variance, variances, atol=1e-6)
    np.testing.assert_allclose(cross @ posterior.alpha, nystrom @ ExactGP(gram, NOISE, rows).alpha, atol=1e-6)


def test_a_few_more_rows_than_inducing_points_hardly_change_what_is_left_out_without_noise():
    x = np.random.default_rng(0).normal(size=(100, 50))
    kernel, rows = (
        ViewKernel(10.0, 0.01, 1.0, np.full(50, 5.0)),
        TargetRows(np.sign(x[:, :1]), np.ones(100), np.arange(100)),
    )
    projected = leave_one_out(kernel(x, x[:95]), kernel.diagonal(x), 1e-8, rows)
    assert np.abs(projected.mean - leave_one_out(kernel(x), kernel.diagonal(x), 1e-8, rows).mean).mean() < 0.05
