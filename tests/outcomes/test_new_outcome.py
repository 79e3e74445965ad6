"""A new kind of outcome takes one module. This one is a share between 0 and 1, as in fractional regression."""

from unittest.mock import patch

import gpflow
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit, logit

from mvdgp_tf import MvDGPRegressor, cross_validate, load
from mvdgp_tf.analysis.report import write_report
from mvdgp_tf.outcomes import OUTCOMES, Outcome, outcome_from_description
from mvdgp_tf.outcomes.expectations import at_nodes, average
from mvdgp_tf.outcomes.head import HEADS, HEADS_BY_LIKELIHOOD, Head, WorkingTargets
from mvdgp_tf.serving.exported import Exported
from tests.helpers import normal_views

OPTIONS = {"likelihood": "fractional", "pretrain": "pooled", "epochs": 2}


def define_shares():
    """In a package these three would be the module. Here they must not be registered by collecting the tests."""

    class Shares(Outcome, name="shares"):
        task = "regression"
        prediction = "mean"
        default_likelihood = "fractional"
        words = "the prediction of a share"

        @classmethod
        def from_targets(cls, y, column_names):
            return cls(np.array(["share"]))

        def targets(self, y):
            return y.astype(float)

        def columns(self, outputs):
            return {"share": outputs["mean"][:, 0], **self.uncertainty_columns(outputs)}

        def score(self, y, prediction, weights):
            return -np.average(np.abs(y - prediction)[:, 0], weights=weights)

    class Fractional(gpflow.likelihoods.ScalarLikelihood):
        def _scalar_log_prob(self, X, F, Y):
            return Y * F - tf.nn.softplus(F)

    class SharesHead(Head, name="fractional", likelihood=Fractional, pooled=True):
        outcome_class = Shares

        def check_targets(self, y):
            if not ((y >= 0) & (y <= 1)).all():
                raise ValueError("A share lies between 0 and 1.")
            return y

        def outcome(self, names=None):
            return Shares(np.array(["share"]))

        def predict(self, f):
            return tf.reduce_mean(average(tf.sigmoid(at_nodes(f.mean, f.variance))), 0)

        def outputs(self, f):
            mean = self.predict(f)
            shares = tf.sigmoid(at_nodes(f.mean, f.variance))
            aleatoric = tf.reduce_mean(average(shares * (1 - shares)), 0)
            variance = mean * (1 - mean)
            return {"mean": mean, "variance": variance, "aleatoric": aleatoric, "epistemic": variance - aleatoric}

        def working_targets(self, y, weights):
            mean = np.average(y, 0, weights)
            std = y.std(0)
            return WorkingTargets(lambda y: (y - mean) / std, logit(mean))


@pytest.fixture(scope="module", autouse=True)
def shares():
    with patch.dict(OUTCOMES), patch.dict(HEADS), patch.dict(HEADS_BY_LIKELIHOOD):
        define_shares()
        yield


@pytest.fixture(scope="module")
def data():
    views = normal_views(120)
    return views, expit(2 * views["a"][:, 0] + views["b"][:, 1])


@pytest.fixture(scope="module")
def model(shares, data):
    return MvDGPRegressor(**OPTIONS).fit(*data)


def test_the_default_recipe_fits_it_and_it_is_scored_in_its_own_way(model, data):
    views, y = data
    assert model.outcome_.name == "shares"
    assert model.score(views, y) == pytest.approx(-np.abs(y - model.predict(views)).mean())
    assert model.score(views, y) > -0.08
    scores = model.evaluate(views, y)
    lower, upper = scores.pop("intervals")["log_density"]
    assert scores == {"log_density": pytest.approx(model.log_density(views, y).mean())}
    assert lower < scores["log_density"] < upper
    with pytest.raises(ValueError, match="between 0 and 1"):
        MvDGPRegressor(**OPTIONS).fit(views, 2 * y)


def test_loaded_equals_saved_and_a_program_without_its_module_is_told_so(model, data, tmp_path):
    model.save(tmp_path / "m.keras")
    np.testing.assert_allclose(load(tmp_path / "m.keras").predict(data[0]), model.predict(data[0]))
    with patch.dict(HEADS), pytest.raises(ValueError, match="import its module first"):
        del HEADS["fractional"]
        load(tmp_path / "m.keras")


def test_its_export_gives_the_same_answers_and_names_the_outcome(model, data, tmp_path):
    model.export(tmp_path / "export")
    export = Exported(tmp_path / "export")
    columns = outcome_from_description(export.description).columns(export(data[0]))
    np.testing.assert_allclose(columns["share"], model.predict(data[0]), atol=1e-6)
    with patch.dict(OUTCOMES), pytest.raises(ValueError, match="outcome is 'shares'"):
        del OUTCOMES["shares"]
        outcome_from_description(export.description)


def test_the_report_shows_it_with_the_defaults(model, data, tmp_path, eager):
    views, y = data
    write_report(model, views, y, show_rows=True, path=tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "for the prediction of a share" in page and "log density on these rows" in page
    assert "Least certain rows" in page and ">share</th>" in page
    assert "contradicts" not in page  # it has no measure of conflict, so the page claims nothing


def test_it_is_not_compared_with_another_outcomes_baselines(data, eager):
    with pytest.raises(TypeError, match="'shares' has no baselines"):
        cross_validate(MvDGPRegressor(**OPTIONS | {"epochs": 0}), *data, cv=2, verbose=False)
