import gpflow
import numpy as np
import pytest
import tensorflow as tf
from gpflow.inducing_variables import InducingPoints, SharedIndependentInducingVariables
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

from mvdgp_tf import FusedGPLayer
from mvdgp_tf.inference.adaptive_rate import AdaptiveRate
from mvdgp_tf.inference.natural_gradient import NaturalGradient

M, Q, BATCHES = 3, 2, 5


class Problem:
    """A q(u), and the natural gradients (g1, G2) of a few equally likely batches, of a given size."""

    def __init__(self, family, size):
        generator = np.random.default_rng(0)
        self.family, self.mean = family, generator.normal(size=(Q, M, 1))
        distinct, kept = 1 if family == "shared" else Q, np.eye(M) if family == "diagonal" else 1.0
        self.factors = kept * (np.tril(generator.uniform(0.1, 0.6, (distinct, M, M))) + np.diag([2.0, 0.5, 0.1]))
        self.g1 = size * (generator.normal(size=(BATCHES, Q, M, 1)) + generator.normal(size=(Q, M, 1)))
        G2 = generator.normal(size=(BATCHES, distinct, M, M)) + generator.normal(size=(distinct, M, M))
        self.G2 = size * kept * np.broadcast_to(G2 + G2.swapaxes(2, 3), (BATCHES, Q, M, M)) / 8

    def after(self, g1, G2):
        precision = np.linalg.inv(self.factors @ self.factors.swapaxes(1, 2))
        covariance = np.linalg.inv(precision - 2 * G2)
        return covariance @ (precision @ self.mean + g1), covariance

    def expected_kl(self, rate):
        """From a batch's step of this size to the full-batch step of size 1, with no approximation."""
        mean, covariance = self.after(rate * self.g1, rate * self.G2)
        target_mean, target_covariance = self.after(self.g1.mean(0), self.G2.mean(0))
        ratio, shift = np.linalg.solve(target_covariance[None], covariance), mean - target_mean
        distance = (shift * np.linalg.solve(target_covariance[None], shift)).sum((2, 3))
        return 0.5 * np.sum(np.trace(ratio, axis1=2, axis2=3) - M - np.linalg.slogdet(ratio)[1] + distance) / BATCHES

    def expected_distance(self, rate):
        return sum(np.sum((rate * part - part.mean(0)) ** 2) for part in (self.g1, self.G2))

    def adaptive_rate(self, kind):
        """What `NaturalGradient` chooses when its running means are exact expectations over the batches."""
        kernel = gpflow.kernels.SharedIndependent(gpflow.kernels.SquaredExponential(), Q)
        points = SharedIndependentInducingVariables(InducingPoints(np.zeros((M, 1))))
        zero = gpflow.mean_functions.Zero()
        layer = FusedGPLayer(kernel, points, 1, zero, covariance=self.family, num_latent_gps=Q, verbose=False)
        natural = NaturalGradient([layer], kind)
        for batch in range(BATCHES):
            layer.q_mu.assign(self.mean[..., 0].T)
            layer.q_sqrt.assign(np.diagonal(self.factors, 0, 1, 2).T if self.family == "diagonal" else self.factors)
            natural.adaptive_rates[0].window.assign(batch + 1.0)
            with tf.GradientTape() as tape:
                # A bound that is linear in the expectation parameters has its coefficients as its natural gradient.
                mean, factors = tf.transpose(layer.q_mu)[..., None], layer.full_q_sqrt()
                second = tf.matmul(factors, factors, transpose_b=True) + tf.matmul(mean, mean, transpose_b=True)
                loss = -tf.reduce_sum(self.g1[batch] * mean) - tf.reduce_sum(self.G2[batch] * second)
            natural.update(tape.gradient(loss, natural.handled_variables), num_data=1, batch_rows=1)
        return float(natural.last_rates[0])


def minimiser(function):
    return minimize_scalar(function, bounds=(0, 1), options={"xatol": 1e-9}).x


@pytest.mark.parametrize("family", ["full", "shared", "diagonal"])
def test_the_rate_approaches_the_minimiser_of_the_expected_kl_as_gradients_shrink(family):
    problems = [Problem(family, size) for size in (1e-2, 1e-3, 1e-4)]
    gaps = [abs(problem.adaptive_rate("kl") - minimiser(problem.expected_kl)) for problem in problems]
    assert gaps[2] < gaps[1] / 3 < gaps[0] / 9
    assert gaps[2] < 2e-4
    assert abs(problems[2].adaptive_rate("euclidean") - minimiser(problems[2].expected_kl)) > 5e-3


@pytest.mark.parametrize("family", ["full", "shared", "diagonal"])
def test_the_euclidean_rate_minimises_the_expected_distance_in_natural_parameters(family):
    problem = Problem(family, 1e-3)
    assert problem.adaptive_rate("euclidean") == pytest.approx(minimiser(problem.expected_distance), abs=1e-6)


def rates_for(gradients, **options):
    averages, rates = AdaptiveRate(gradients.shape[1]).averages(), []
    for gradient in gradients:
        averages = averages.including(tf.constant(gradient))
        rates.append(float(averages.rate))
        averages = averages.after_step(averages.rate, **options)
    return np.array(rates)


def test_the_rate_rises_on_a_steady_gradient_falls_on_noise_and_recovers():
    noise = np.random.default_rng(0).normal(size=(200, 50))
    rates = rates_for(np.concatenate([np.ones((30, 50)), noise, 3 * np.ones((40, 50))]))
    assert rates[29] > 0.99 and rates[229] < 0.01 and rates[-1] > 0.99


def test_a_longest_window_keeps_the_rate_on_noise_at_what_that_window_implies():
    rates = rates_for(np.random.default_rng(0).normal(size=(200, 50)), longest_window=5.0)
    assert rates[100:].mean() == pytest.approx(1 / (2 * 5 - 1), rel=0.15)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(exponents=st.lists(st.integers(-200, 100), min_size=1, max_size=10))
def test_the_rate_stays_between_0_and_1_whatever_the_sizes_of_the_gradients(exponents):
    gradients = np.random.default_rng(0).normal(size=(len(exponents), 3)) * 10.0 ** np.array(exponents)[:, None]
    rates = rates_for(gradients)
    assert ((rates >= 0) & (rates <= 1)).all()
