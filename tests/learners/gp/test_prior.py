"""From a fit on features to a GP layer, which must be the same function, and with all rows the exact GP."""

import gpflow
import numpy as np
import pytest
import tensorflow as tf

from mvdgp_tf.data.privacy.microaggregation import anonymous_points
from mvdgp_tf.layers.kernels import ViewKernel
from mvdgp_tf.learners.gp.prior import LayerPrior
from mvdgp_tf.learners.gp.regression import FeatureRegression, fitc_noises
from mvdgp_tf.learners.targets import TargetRows
from mvdgp_tf.recipes.stacking.svgps import fitted_layer

pytestmark = pytest.mark.usefixtures("eager")

COUNT, NOISE = 40, 0.3
KERNEL = ViewKernel(2.0, 0.5, 1.5, np.array([1.0, 2.0, 0.7]))
X, NEW, Y = np.random.default_rng(0).normal(size=(3, COUNT, 3))
TARGETS = TargetRows(Y, np.ones(COUNT), np.arange(COUNT))


def fit(prior, points=None, factor=1.0):
    features = prior.features(points)
    noises = fitc_noises(features.unexplained, NOISE, TARGETS.weights)
    w = FeatureRegression(features.matrix).leave_one_out(TARGETS, noises).w
    alpha, A, b = prior.coefficients(features, w)
    layer, svgp = fitted_layer(prior, factor, alpha, gpflow.mean_functions.Linear(A, b), tf.distribute.get_strategy())
    np.testing.assert_allclose(KERNEL(X, prior.Z) @ alpha + X @ A + b, features.matrix @ w, atol=1e-8)
    return features.matrix @ w, layer, svgp


@pytest.mark.parametrize("points", [None, 4])
def test_the_layer_and_its_svgp_give_the_features_own_prediction(points):
    prior = LayerPrior(X, TARGETS, KERNEL, NOISE, anonymous_points(X, None, 12, 0), keeps_rows=False)
    expected, layer, svgp = fit(prior, points, factor=3.0)
    np.testing.assert_allclose(layer.predict(X)[0], expected, atol=1e-6)
    np.testing.assert_allclose(layer.predict(NEW), svgp.predict_f(NEW), atol=1e-4)


def test_with_every_row_kept_the_layer_is_gpflows_exact_gp():
    kernels = gpflow.kernels
    linear = kernels.Linear(KERNEL.linear_variance / KERNEL.lengthscales**2)
    kernel = kernels.Constant(KERNEL.constant) + linear + kernels.Matern32(KERNEL.variance, KERNEL.lengthscales)
    prior = LayerPrior(X, TARGETS, KERNEL, NOISE, X, keeps_rows=True)
    _, layer, _ = fit(prior)
    exact = gpflow.models.GPR((X, Y), kernel, noise_variance=NOISE)
    np.testing.assert_allclose(layer.predict(NEW), exact.predict_f(NEW), atol=1e-5)
    without_first = gpflow.models.GPR((X[1:], Y[1:]), kernel, noise_variance=NOISE)
    assert prior.variance[0] == pytest.approx(float(without_first.predict_f(X[:1])[1][0, 0]), abs=1e-5)


def test_the_features_keep_the_kernels_variance_when_the_columns_take_over_from_the_points():
    x = np.random.default_rng(1).normal(size=(COUNT, 200))
    kernel = ViewKernel(2.0, 0.5, 1.5, np.full(200, 20.0))
    features = LayerPrior(x, TARGETS, kernel, NOISE, anonymous_points(x, None, 8, 0), keeps_rows=False).features()
    total = np.square(features.matrix).sum(1) + features.unexplained
    assert total.mean() == pytest.approx(kernel.diagonal(x).mean())
