import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats

from mvdgp_tf.models.gplvm import defaults
from mvdgp_tf.models.gplvm.likelihoods import LIKELIHOODS, Cells

NOISE, SCALE, BASELINE, MEAN, VARIANCE = 0.3, 0.7, 0.4, 0.5, 0.6
F = stats.norm(MEAN, np.sqrt(VARIANCE)).ppf((np.arange(100_000) + 0.5) / 100_000)
RATES = np.expm1(BASELINE) * np.exp(SCALE * F)
GIVEN_F = {
    "gaussian": stats.norm(BASELINE + SCALE * F, SCALE * np.sqrt(NOISE)),
    "bernoulli": stats.bernoulli(special.expit(special.logit(BASELINE) + F)),
    "negative_binomial": stats.nbinom(1 / NOISE, 1 / (1 + NOISE * RATES)),
}


@pytest.mark.parametrize(("name", "value"), [("gaussian", 1.5), ("bernoulli", 1), ("negative_binomial", 4)])
def test_the_density_and_the_moments_are_scipys_averaged_over_f(name, value):
    likelihood, reference = LIKELIHOODS[name], GIVEN_F[name]
    raw = tf.constant([[value, np.nan]], tf.float64)
    baseline, scale, *f = (tf.constant(part, tf.float64, [1, 2]) for part in (BASELINE, SCALE, MEAN, VARIANCE))
    cells, noise = Cells(raw, (raw - baseline) / scale, baseline, scale[0]), tf.constant(NOISE, tf.float64)
    log_density = reference.logpdf if name == "gaussian" else reference.logpmf

    mean, variance = likelihood.predict(cells, f, noise)

    np.testing.assert_allclose(likelihood.expected_log_density(cells, f, noise), log_density(value).mean(), 1e-3)
    np.testing.assert_allclose(mean, reference.mean().mean(), 1e-3)
    np.testing.assert_allclose(variance, reference.var().mean() + reference.mean().var(), 1e-3)
    drawn = likelihood.draw(*(np.full(50_000, part[0, 0]) for part in (mean, variance)), np.random.RandomState(0))
    np.testing.assert_allclose([drawn.mean(), drawn.var()], [mean[0, 0], variance[0, 0]], 0.05)
    assert likelihood.accepts(drawn).all()


def test_only_whole_numbers_that_look_like_counts_are_taken_for_them():
    generator, shape = np.random.default_rng(0), (300, 5)
    for view, expected in [
        (generator.random(shape) < 0.1, "bernoulli"),
        (generator.poisson(1.0, shape), "negative_binomial"),
        (generator.negative_binomial(2, 0.01, shape), "negative_binomial"),
        (generator.integers(20, 90, shape), "gaussian"),
        (generator.integers(1, 6, shape), "gaussian"),
        (generator.exponential(size=shape), "gaussian"),
    ]:
        assert defaults.likelihood(view.ravel() * 1.0, view * 1.0) == expected
