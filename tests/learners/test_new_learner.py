"""A learner that is written in one module takes part in the default recipe."""

from unittest import mock

import numpy as np
import pytest
from sklearn.metrics import r2_score

from mvdgp_tf import load
from mvdgp_tf.data.sources import as_source
from mvdgp_tf.layers.mean_functions import NetworkMean
from mvdgp_tf.learners import DEFAULT_LEARNERS, LEARNERS, Learner, ViewFit
from mvdgp_tf.outcomes import Numbers
from mvdgp_tf.problem import Problem
from mvdgp_tf.recipes.default import DefaultRecipe
from mvdgp_tf.recipes.options import FitOptions


def view_fit(view):
    """Least squares on the columns' absolute values, cross-fitted."""
    D = view.x.shape[1]
    features = np.c_[np.abs(view.x), np.ones(len(view.x))]

    def coefficients(rows):
        return np.linalg.lstsq(features[rows], view.targets.y[rows], rcond=None)[0]

    outputs = np.zeros_like(view.targets.y)
    for held in view.targets.folds(10):
        outputs[held] = features[held] @ coefficients(~held)
    fitted = coefficients(slice(None))

    def make_function():  # |x| = relu(x) + relu(-x)
        A = np.tile(fitted[:-1], (2, 1))
        return NetworkMean(A_hidden=np.c_[np.eye(D), -np.eye(D)], b_hidden=np.zeros(2 * D), A=A, b=fitted[-1])

    return ViewFit.of(view, outputs, make_function=make_function)


@pytest.fixture
def learner_name():
    with mock.patch.dict(LEARNERS):

        class AbsoluteValues(Learner, name="absolute_values"):
            views_are_independent = True

            def fit(self, task):
                return [view_fit(view) for view in task.views]

        yield AbsoluteValues.name


def data(rows, seed):
    generator = np.random.default_rng(seed)
    views = {"wide": generator.normal(size=(rows, 30)), "noise": generator.normal(size=(rows, 2))}
    return views, np.abs(views["wide"]) @ np.resize([1.0, -1.0], 30)


@pytest.mark.usefixtures("eager")
def test_it_is_trusted_where_it_alone_fits_and_the_model_is_saved_with_it(learner_name, tmp_path):
    problem = Problem.of(as_source(*data(150, seed=0)), Numbers)
    new, y = data(300, seed=1)
    options = FitOptions(epochs=2)
    without = DefaultRecipe(options, learners=DEFAULT_LEARNERS).fit(problem).model
    model = DefaultRecipe(options, learners=(*DEFAULT_LEARNERS, learner_name)).fit(problem).model
    assert r2_score(y, without.predict(new)) < 0.4 and r2_score(y, model.predict(new)) > 0.8

    model.save(tmp_path / "model.keras")
    del LEARNERS[learner_name]  # a file holds layers, and needs no learner
    outputs = load(tmp_path / "model.keras").predict_outputs(new)
    for name, expected in model.predict_outputs(new).items():
        np.testing.assert_allclose(outputs[name], expected, atol=1e-12)
