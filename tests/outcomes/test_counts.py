"""Counts: their densities against SciPy's, their whole bounds, and a program's own head of the same name."""

import numpy as np
import pytest
import tensorflow as tf
from gpflow import likelihoods
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from scipy.special import logsumexp

from mvdgp_tf import MvDGPRegressor, cross_validate, load
from mvdgp_tf.analysis.report import write_report
from mvdgp_tf.heads import Latent
from mvdgp_tf.outcomes import Counts, baselines
from mvdgp_tf.outcomes.counts.baselines import NegativeBinomialRegression
from mvdgp_tf.outcomes.counts.heads import NegativeBinomial, NegativeBinomialHead, PoissonHead
from mvdgp_tf.serving.exported import Exported
from tests.helpers import normal_views, run_python

TRAIN, NEW = normal_views(250), normal_views(1000, seed=1)

# As the manual of the first release has it, which is imported before anything else of the package.
OWN_HEAD = """
import gpflow, numpy as np, tensorflow as tf
from tensorflow_probability import distributions
from mvdgp_tf.heads.regression import RegressionHead, Support

class NegativeBinomial(gpflow.likelihoods.ScalarLikelihood):
    def __init__(self, total=5.0):
        super().__init__()
        self.total = gpflow.Parameter(total, transform=gpflow.utilities.positive())
    def given(self, F):
        return distributions.NegativeBinomial(self.total, logits=F - tf.math.log(self.total))
    def _scalar_log_prob(self, X, F, Y):
        return self.given(F).log_prob(Y)
    def _conditional_mean(self, X, F):
        return tf.exp(F)
    def _conditional_variance(self, X, F):
        return tf.exp(F) + tf.exp(2 * F) / self.total

class NegativeBinomialHead(RegressionHead, name="negative_binomial", likelihood=NegativeBinomial):
    support = Support("whole numbers from 0", lambda y: (y >= 0) & (y == np.round(y)))
    def given(self, f):
        return self.likelihood.given(f)

from mvdgp_tf import MvDGPRegressor, load

tf.config.run_functions_eagerly(True)
x = np.random.default_rng(0).normal(size=(30, 2))
options = {"likelihood": "negative_binomial", "num_inducing": 3, "dnn_epochs": 2, "epochs": 1}
MvDGPRegressor(**options).fit(x, np.arange(30) % 4).save("own.keras")
print(type(load("own.keras").model_.head).__module__, load("ours.keras").outcome_.name)
"""


def counts(views, seed=0):
    mean = np.exp(1 + np.sin(2 * views["a"][:, 0]) + 0.5 * views["b"][:, 1])
    return np.random.default_rng(seed).negative_binomial(3, 3 / (3 + mean))


@pytest.fixture(scope="module")
def model():
    tf.config.run_functions_eagerly(True)
    fitted = MvDGPRegressor(likelihood="negative_binomial", epochs=1).fit(TRAIN, counts(TRAIN))
    tf.config.run_functions_eagerly(False)
    return fitted


@pytest.mark.parametrize("dispersion", [None, 0.001, 0.5])
def test_the_density_is_the_integral_for_small_counts_and_for_large_ones(dispersion):
    y, mean, variance = np.array([[0, -3, 1], [0, 3, 0.5], [4, 1, 0.3], [60, 0, 0.5], [5000, 8.3, 0.2]]).T[..., None]
    f = np.linspace(-12, 12, 240_001)
    if dispersion is None:
        head, given_f = PoissonHead(likelihoods.Poisson(), 1), stats.poisson(np.exp(f))
    else:
        head = NegativeBinomialHead(NegativeBinomial(np.array([dispersion])), 1)
        given_f = stats.nbinom(1 / dispersion, 1 / (1 + dispersion * np.exp(f)))
    expected = logsumexp(given_f.logpmf(y) + stats.norm.logpdf(f, mean, variance**0.5), 1) + np.log(1e-4)
    latent = Latent(tf.constant(mean[None]), tf.constant(variance[None]), tf.zeros([1, 1, 0]))
    np.testing.assert_allclose(head.log_density(latent, tf.constant(y))[0], expected, atol=1e-3)


@given(st.integers(0, 2**16))
def test_bounds_are_whole_and_hold_every_count_within_the_limit(seed):
    generator, outcome = np.random.default_rng(seed), Counts.of([1.0], None)
    mean = np.exp(generator.uniform(-8, 8, (60, 1)))
    outputs, y = {"mean": mean, "variance": mean + generator.random() * mean**2}, generator.poisson(mean) * 1.0
    limits = outcome.limit_table(y, outputs).at(0.8)
    lower, upper = outcome.intervals(outputs, 0.8, limits)
    assert (lower >= 0).all() and (lower <= upper).all() and not (np.c_[lower, upper] % 1).any()
    assert ((lower <= y) & (y <= upper))[outcome.nonconformity(y, outputs) <= limits].all()
    lower, upper = outcome.intervals(outputs, 0.999, np.array([np.inf]))
    assert not lower.any() and np.isinf(upper).all()


def test_the_baseline_is_negative_binomial_regression():
    x, y = np.hstack(list(TRAIN.values())), counts(TRAIN)

    def loss(values):
        total, mean = np.exp(-values[6]), np.exp(x @ values[:5] + values[5])
        return -stats.nbinom.logpmf(y, total, total / (total + mean)).sum()

    ours = NegativeBinomialRegression(penalty=0.0).fit(x, y)
    values = np.r_[ours.regressor_.coef_, ours.regressor_.intercept_, np.log(ours.dispersion_)]
    np.testing.assert_allclose(values, optimize.minimize(loss, np.zeros(7)).x, atol=0.01)


def test_the_default_model_beats_the_linear_one_and_its_intervals_cover(model, eager):
    y, x, new = counts(NEW, 1), np.hstack(list(TRAIN.values())), np.hstack(list(NEW.values()))
    linear = NegativeBinomialRegression(penalty=0.0).fit(x, counts(TRAIN)).score(new, y)
    assert model.model_.propagation == "moments" and model.evaluate(NEW, y)["log_density"] > linear + 0.08
    for views in (NEW, {"b": NEW["b"]}):
        lower, upper = model.predict_interval(views)
        assert 0.88 <= np.mean((lower <= y) & (y <= upper)) < 0.98 and lower.min() == 0
    assert model.predict({"a": np.full((1, 3), np.nan)})[0] == pytest.approx(counts(TRAIN).mean(), rel=0.1)
    with pytest.raises(ValueError, match="whole numbers from 0"):
        MvDGPRegressor(likelihood="negative_binomial").fit(TRAIN, counts(TRAIN) / 2)


def test_counts_are_explained_reported_saved_and_exported(model, tmp_path, eager):
    rows = {name: view[:40] for name, view in NEW.items()}
    assert np.corrcoef(model.explain(rows).columns["b"][:, 1], rows["b"][:, 1])[0, 1] > 0.8
    write_report(model, rows, counts(rows), show_rows=True, path=tmp_path / "r.html")
    assert "regression on 1 count" in (tmp_path / "r.html").read_text(encoding="utf-8")
    model.save(tmp_path / "m.keras")
    tf.config.run_functions_eagerly(False)
    load(tmp_path / "m.keras").export(tmp_path / "m.onnx")
    tf.config.run_functions_eagerly(True)
    outputs = Exported(tmp_path / "m.onnx")(rows)
    expected = model.predict(rows, return_std=True)
    np.testing.assert_allclose([outputs["mean"][:, 0], outputs["variance"][:, 0] ** 0.5], expected, rtol=1e-5)


def test_poisson_counts_with_gaps_are_compared_by_their_log_density(monkeypatch, eager):
    monkeypatch.setattr(baselines, "_TREES", 20)
    monkeypatch.setattr(baselines, "_INNER_FOLDS", 2)
    views = normal_views(80)
    y = np.random.default_rng(0).poisson(np.exp([1, 4] + views["a"][:, :2])).astype(float)
    y[::7, 0] = np.nan
    options = {"cv": 2, "views_alone": False, "verbose": False}
    result = cross_validate(MvDGPRegressor(likelihood="poisson", epochs=0), views, y, **options)
    assert result.main_score == "log_density" and result.beats_chance and (result.scores["coverage"] > 0.85).all()


def test_a_program_keeps_its_own_head_of_that_name_and_still_opens_a_file_with_ours(model, tmp_path):
    model.save(tmp_path / "ours.keras")
    assert run_python("-c", OWN_HEAD, cwd=tmp_path).split() == ["__main__", "counts"]
    with pytest.raises(ValueError, match="import its module first"):
        load(tmp_path / "own.keras")
