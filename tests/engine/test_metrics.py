"""Keras's metrics skip targets that are unknown."""

import numpy as np
import pytest
import tensorflow as tf
from sklearn.metrics import roc_auc_score

from mvdgp_tf.keras import metrics
from tests.helpers import perturb, several_labels, targets_for, tiny_model

pytestmark = pytest.mark.usefixtures("eager")


def test_errors_are_averaged_over_the_known_targets(views):
    y = targets_for("gaussian", views)
    y[::3, 0] = y[1::7, 1] = np.nan
    weights = np.linspace(0.5, 2, 40)
    model = tiny_model(views, y)

    def worst(y, prediction):
        return tf.reduce_max(tf.abs(y - prediction), 1)

    model.compile("adam", metrics=["mae", metrics.RootMeanSquaredError(name="rmse"), worst], weighted_metrics=["mse"])
    assert np.isfinite(list(model.fit(views, y, verbose=0).history.values())).all()
    scores = model.evaluate(views, y, batch_size=16, sample_weight=weights, verbose=0, return_dict=True)
    errors = np.abs(model.predict(views) - y)
    assert scores["mae"] == pytest.approx(np.nanmean(errors))
    assert scores["rmse"] == pytest.approx(np.sqrt(np.nanmean(errors**2)), rel=1e-5)
    assert scores["weighted_mse"] == pytest.approx(np.nansum(weights * errors.T**2) / np.sum(weights @ ~np.isnan(y)))
    assert scores["worst"] == pytest.approx(np.nanmean(errors.max(1)))  # a function of whole rows gets no gaps


def test_labels_that_are_unknown_count_as_neither_right_nor_wrong(views):
    y = several_labels(views)
    model = tiny_model(views, y, likelihood="multilabel")
    perturb(model.trainable_variables, scale=0.5)
    model.compile("adam", metrics=["binary_accuracy", metrics.AUC(2000, name="auc")])
    scores = model.evaluate(views, y, verbose=0, return_dict=True)
    is_known = ~np.isnan(y)
    probabilities = model.predict(views)[is_known]
    assert scores["binary_accuracy"] == pytest.approx(np.mean((probabilities > 0.5) == y[is_known]))
    assert scores["auc"] == pytest.approx(roc_auc_score(y[is_known], probabilities), abs=0.01)
