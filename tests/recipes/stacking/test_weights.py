"""The loss by which learners are weighed, against other libraries, and its gradient against finite differences."""

import numpy as np
import pytest
from gpflow import likelihoods
from scipy import stats
from scipy.optimize import approx_fprime
from scipy.special import expit

from mvdgp_tf.data.sources import as_source
from mvdgp_tf.data.summary import summarise
from mvdgp_tf.learners.targets import TargetRows
from mvdgp_tf.outcomes.likelihoods import head_class, make_likelihood
from mvdgp_tf.recipes.stacking import weights as weights_module
from mvdgp_tf.recipes.stacking.loss import StackingLoss
from mvdgp_tf.recipes.stacking.mixing import fit_mixing
from mvdgp_tf.recipes.stacking.weights import fit_weights

GENERATOR = np.random.default_rng(0)
Y = GENERATOR.normal(size=(12, 2))
WEIGHTS = GENERATOR.uniform(0.5, 2, 12)
GAPS = np.where(np.arange(24).reshape(12, 2) % 5, 0.0, np.nan)
TARGETS = {
    "gaussian": Y + GAPS,
    "bernoulli": np.arange(12.0)[:, None] % 2,
    "softmax": np.arange(12.0)[:, None] % 3,
    "multilabel": (Y > 0) + GAPS,
    "survival": np.c_[np.arange(12.0) // 2, np.arange(12) % 4 > 0],
}


def loss_of(likelihood, y, weights):
    if isinstance(likelihood, str):
        likelihood = make_likelihood(likelihood, summarise(as_source(np.zeros((len(y), 1)), y)).y)
    kind = head_class(likelihood)
    head = kind(likelihood, kind.latent_width(likelihood, y.shape[1]))
    return StackingLoss(head, head.working_targets(y, weights), y, weights)


@pytest.mark.parametrize("is_uncertain", [False, True])
@pytest.mark.parametrize("likelihood", TARGETS)
def test_the_search_follows_the_true_gradient(monkeypatch, likelihood, is_uncertain):
    generator = np.random.default_rng(2)
    loss = loss_of(likelihood, TARGETS[likelihood], WEIGHTS)
    checked = []

    def check(objective, start, **_):
        point = np.random.default_rng(1).normal(0, 0.3, len(start))
        by_differences = approx_fprime(point, lambda z: objective(z)[0], 1e-6)
        np.testing.assert_allclose(objective(point)[1], by_differences, rtol=1e-3, atol=1e-4)
        checked.append(point)
        return start, 0.0

    monkeypatch.setattr(weights_module, "minimise", check)
    variances = generator.random((2, 12)) if is_uncertain else None
    fit_weights(loss, generator.normal(size=(2, 12, loss.head.width)), variances)
    assert checked


def test_densities_are_the_likelihoods_averages():
    mean = Y[::-1].copy()
    normal = loss_of("gaussian", Y, WEIGHTS).log_density(mean, WEIGHTS, np.array([0.1, 0.2]))
    std = np.sqrt(WEIGHTS[:, None] + [0.1, 0.2])
    np.testing.assert_allclose(normal, stats.norm.logpdf(Y, mean, std).sum(1))

    ones = np.ones(2000)
    loss = loss_of(head_class("bernoulli").for_classes(2), ones[:, None], ones)
    logistic = loss.log_density(ones[:, None], 4 * ones, ones[:0])
    assert np.exp(logistic).mean() == pytest.approx(stats.norm(1, 2).expect(expit), abs=0.003)


def test_mixing_learns_an_output_that_speaks_for_another_class():
    generator = np.random.default_rng(0)
    y = generator.integers(0, 3, 200)
    loss = loss_of(likelihoods.Softmax(3), y[:, None], np.ones(200))
    encoded = loss.working.encode(loss.y)
    terms = np.roll(encoded, 1, axis=1) + generator.normal(size=(200, 3))
    plain = fit_weights(loss, terms[None])
    targets = TargetRows(encoded, loss.weights, np.arange(200))
    matrix, corrections = fit_mixing(loss, terms, terms + plain.intercept, plain.noise, targets)
    np.testing.assert_array_equal(matrix.argmax(1), [2, 0, 1])
    assert np.mean((terms + corrections).argmax(1) == y) > 0.8
