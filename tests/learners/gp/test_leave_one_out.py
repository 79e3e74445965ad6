"""The closed forms for rows that are left out equal refits without those rows."""

import numpy as np
import pytest

from mvdgp_tf.layers.kernels import ViewKernel
from mvdgp_tf.learners.gp.leave_one_out import ExactGP
from mvdgp_tf.learners.gp.regression import FeatureRegression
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
    gp, (means, variances) = ExactGP(KERNEL(X), NOISE, rows), refits(KERNEL(X), rows)
    np.testing.assert_allclose(rows.y - gp.residuals, means)
    np.testing.assert_allclose(gp.group_covariance.diagonal() - NOISE / rows.weights, variances)


def test_one_term_of_a_sum_of_kernels(rows):
    gram = KERNEL(X) + KERNEL(X**2)
    np.testing.assert_allclose(ExactGP(gram, NOISE, rows).term_left_out(KERNEL(X)), refits(gram, rows, KERNEL(X))[0])


@pytest.mark.parametrize("width", [6, COUNT, 20], ids=["among features", "square", "among rows"])
def test_regression_on_features_and_on_spans_of_them(rows, width):
    features = np.random.default_rng(2).normal(size=(COUNT, width))
    gram, noises, spans = features @ features.T, NOISE / rows.weights, [slice(0, 2), slice(2, width)]
    regression = FeatureRegression(features)
    fit, (means, variances) = regression.leave_one_out(rows, noises, spans), refits(gram, rows)
    np.testing.assert_allclose(fit.mean, means)
    np.testing.assert_allclose(fit.variance, variances)
    for span, term in zip(spans, fit.terms, strict=True):
        np.testing.assert_allclose(term, refits(gram, rows, features[:, span] @ features[:, span].T)[0])

    w = features.T @ np.linalg.solve(gram + np.diag(noises), rows.y)
    np.testing.assert_allclose(fit.w, w)
    np.testing.assert_allclose(regression.fitted(rows.y, noises), features @ w)
