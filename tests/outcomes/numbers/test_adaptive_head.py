import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, strategies
from scipy import integrate, stats

from mvdgp_tf.outcomes.head import Latent
from mvdgp_tf.outcomes.numbers.adaptive_head import AdaptiveGaussian, AdaptiveHead
from mvdgp_tf.outcomes.numbers.noise import Residuals, choose_noise
from mvdgp_tf.outcomes.numbers.warp import Warp

WARP = np.array([[-1.0], [0.1], [2.5], [0.6]])


@given(strategies.floats(-30, 30))
def test_a_warp_is_undone_and_has_its_slope(y):
    warp = Warp(*WARP)
    assert warp.undo(warp.apply(y)) == pytest.approx(y, abs=1e-9)
    slope = (warp.apply(y + 1e-6) - warp.apply(y - 1e-6)) / 2e-6
    assert np.exp(warp.log_slope(y)) == pytest.approx(slope, rel=1e-5)


@pytest.fixture(scope="module")
def predictive():
    """A head with every choice made, and one row's f."""
    slopes = np.array([[0.3], [0.1], [-0.5]])
    likelihood = AdaptiveGaussian(0.2, WARP, None, np.array([[0.1], [4.0]]), slopes, np.array([[-3.0], [3.0]]))
    head = AdaptiveHead(likelihood, 1)
    head.targets.offset.assign([50.0])
    head.targets.scale.assign([7.0])
    mean, variance, descriptor = (tf.constant([[[value]]], tf.float64) for value in (0.4, 0.1, 0.8))
    return head, Latent(mean, variance, tf.zeros([1, 1, 0], tf.float64), descriptor)


def test_the_density_is_scipys_mixture_of_johnsons_distributions(predictive):
    head, f = predictive
    noise = 0.2 * np.exp(0.3 * 0.4 + 0.1 * 0.16 - 0.5 * 0.8)
    stds = 0.6 * np.sqrt(0.1 + noise * np.array([1, 4]))
    components = stats.johnsonsu(-(2.5 + 0.6 * 0.4) / stds, 1 / stds, 50 - 7, 7 * 0.1)
    for y in (45.0, 50.0, 80.0):
        assert np.exp(head.mixture_log_density(f, np.array([[y]]))[0]) == pytest.approx(components.pdf(y) @ [0.9, 0.1])


def test_the_moments_and_the_samples_are_those_of_the_density(predictive):
    head, f = predictive
    y = np.linspace(0, 600, 60_001)
    many = Latent(*(tf.tile(part, [1, len(y), 1]) for part in f))
    density = np.exp(head.mixture_log_density(many, y[:, None]))
    mean = integrate.trapezoid(y * density, y)
    outputs = head.outputs(f)
    assert float(outputs["mean"][0, 0]) == pytest.approx(mean)
    assert float(outputs["variance"][0, 0]) == pytest.approx(
        integrate.trapezoid((y - mean) ** 2 * density, y), rel=1e-4
    )
    draws = head.distribution(f).sample(4000, seed=(0, 1)).numpy().ravel()
    cumulative = integrate.cumulative_trapezoid(density, y, initial=0)
    assert stats.kstest(draws, lambda points: np.interp(points, y, cumulative)).pvalue > 0.01


@pytest.mark.parametrize(("has_tails", "slope"), [(False, 0.0), (True, 0.0), (False, 1.0), (True, 1.0)])
def test_the_noise_gets_the_form_that_it_has(has_tails, slope):
    generator = np.random.default_rng(0)
    features = generator.normal(size=(1000, 10))
    variances = 0.3 * np.exp(slope * features[:, 4]) * np.where(generator.random(1000) < 0.1 * has_tails, 25, 1)
    errors = generator.normal(0, np.sqrt(variances + 0.05))
    noise = choose_noise(Residuals(errors, np.full(1000, 0.05), features, np.ones(1000), np.arange(1000)))
    assert noise.variance == pytest.approx(0.3, rel=0.2)
    assert noise.tail_share == pytest.approx(0.1 * has_tails, abs=0.04)
    np.testing.assert_allclose(noise.slopes, slope * np.eye(10)[4], atol=0.2)
