import gpflow
import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from mvdgp_tf.layers.neighbour_mean import NEIGHBOURS
from mvdgp_tf.layers.stacked_mean import StackedMean
from mvdgp_tf.learners.nearest_neighbours import NeighbourGP
from mvdgp_tf.learners.targets import TargetRows

GENERATOR = np.random.default_rng(0)
X = GENERATOR.uniform(size=(5001, 2))
Y = np.sin(20 * X) + 0.1 * GENERATOR.normal(size=X.shape)


def exact_from_nearest(gp, row, allowed):
    points = X[allowed] / gp.lengthscales
    (nearest,) = NearestNeighbors().fit(points).kneighbors([row / gp.lengthscales], NEIGHBOURS, return_distance=False)
    kernel = gpflow.kernels.Constant() + gpflow.kernels.Matern32(1.0, gp.lengthscales)
    data = (X[allowed][nearest], Y[allowed][nearest])
    return gpflow.models.GPR(data, kernel, noise_variance=gp.noise).predict_f(row[None])[0].numpy()[0]


def test_a_prediction_is_gpflows_from_the_nearest_rows_of_other_groups():
    groups = (X[:, 0] * 300).astype(int)
    gp = NeighbourGP(X, TargetRows(Y, np.ones(len(X)), groups))
    expected = [exact_from_nearest(gp, X[row], groups != groups[row]) for row in range(3)]
    np.testing.assert_allclose(gp.left_out(np.arange(3)), expected, atol=1e-6)

    new, A, b = np.array([[0.3, 0.6]]), np.eye(2), np.ones(2)
    expected = new + 1 + 0.5 * exact_from_nearest(gp, new[0], slice(None))
    np.testing.assert_allclose(StackedMean(A, b, [gp.mean_function()], np.array([0.5]))(new), expected, atol=1e-6)


def test_tuning_switches_a_useless_column_off():
    gp = NeighbourGP(X, TargetRows(Y[:, :1], np.ones(len(X)), np.arange(len(X))))
    gp.tune(seed=0)
    assert gp.lengthscales[1] > 5 * gp.lengthscales[0]
    assert np.std(gp.left_out(np.arange(500)) - Y[:500, :1]) == pytest.approx(0.1, abs=0.015)
