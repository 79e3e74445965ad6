"""The heads for survival, several labels and targets with gaps, against quadrature and other libraries."""

import numpy as np
import pytest
import tensorflow as tf
from gpflow import likelihoods
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit

from mvdgp_tf.heads import Latent
from mvdgp_tf.metrics.survival import kaplan_meier
from mvdgp_tf.outcomes.labels.head import LabelsHead, MultiLabel
from mvdgp_tf.outcomes.likelihoods import head_class
from mvdgp_tf.outcomes.survival.head import Hazards, SurvivalHead
from mvdgp_tf.outcomes.survival.intervals import Intervals


def latent(mean, variance):
    mean = np.array(mean, float)
    return Latent(
        tf.constant(mean[None]), tf.constant(np.broadcast_to(variance, mean.shape)[None]), tf.zeros([1, 1, 0])
    )


def survival_head(ends, hazards):
    """With each interval's hazard spread evenly over it."""
    timeline = np.c_[np.r_[min(0, ends[0] - 1e-9), ends], np.arange(len(ends) + 1)]
    return SurvivalHead(Hazards(np.array(ends), np.array(hazards), timeline), 1)


def test_the_survival_densities_are_the_integrals_over_the_risk():
    head = survival_head([0.0, 2.0, 6.0], [0.1, 0.3, 0.8])
    y = np.array([[0, 1], [0, 0], [2, 1], [3, 0], [5, 1], [9, 1]], float)
    # The hazard that each row is known to survive, and that of the interval of its event.
    parts = [(0, 0.1), (0.1, None), (0.1, 0.3), (0.6, None), (0.4, 0.8), (1.2, None)]
    f, risk = latent([[0.3]] * 6, 0.5), stats.norm(0.3, 0.5**0.5)

    def density(f, before, during):
        return np.exp(-before * np.exp(f)) * (1 if during is None else -np.expm1(-during * np.exp(f)))

    def expect(change):
        return [risk.expect(lambda f, p=p: change(density(f, *p)), lb=-6, ub=6) for p in parts]

    np.testing.assert_allclose(head.log_density(f, y)[0], np.log(expect(float)), atol=1e-4)
    np.testing.assert_allclose(head.expected_log_density(f, y)[0], expect(np.log), atol=1e-4)
    std = tf.fill((6, 1), np.sqrt(0.5))
    hazards = tf.constant(np.tile([*head.likelihood.hazards.numpy(), 1.0], (6, 1)))
    in_stacking = head.stacking_log_density(f.mean[0], std, hazards, y, smoothing=0.0)
    np.testing.assert_allclose(in_stacking, np.log(expect(float)), atol=1e-3)
    assert head.outputs(f)["survival"].numpy()[0, -1] == pytest.approx(expect(float)[-1], abs=1e-4)


@given(st.integers(0, 2**16))
def test_with_one_risk_for_all_and_tied_times_the_curve_is_kaplan_and_meiers(seed):
    generator = np.random.default_rng(seed)
    y = np.c_[generator.integers(0, 6, 3000), generator.random(3000) < 0.6].astype(float)
    intervals = Intervals.of(y)
    curve = np.exp(-intervals.hazards(y, np.ones(len(y))).cumsum())
    np.testing.assert_allclose(curve, kaplan_meier(y, intervals.ends), atol=2e-3)


def test_a_batch_with_no_event_has_a_finite_gradient():
    head = survival_head([1.0, 2.0], [0.1, 0.3])
    with tf.GradientTape() as tape:
        tape.watch(f := tf.constant([[-80.0], [0.0], [80.0]]))
        density = head.point_log_density(f, tf.constant([[0.0, 0], [1.5, 0], [7, 0]], tf.float64))
    assert all(np.isfinite(part).all() for part in tape.gradient(density, [f, *head.likelihood.trainable_variables]))
    assert float(density[1]) == pytest.approx(-0.25)


def test_each_label_has_its_own_logistic_integral():
    head, f, y = LabelsHead(MultiLabel(), 3), latent([[1.0, -2.0, 0.5]], 2.0), np.array([[1, 0, np.nan]])
    chances = [stats.norm(mean, 2**0.5).expect(expit) for mean in (1.0, -2.0, 0.5)]
    np.testing.assert_allclose(head.predict(f)[0], chances, atol=1e-5)
    assert float(head.log_density(f, y)) == pytest.approx(np.log(chances[0] * (1 - chances[1])), abs=1e-4)
    np.testing.assert_allclose(head.distribution(f).log_prob([1.0, 0, 1]), head.log_density(f, [[1.0, 0, 1]])[0])


@pytest.mark.parametrize("make", [MultiLabel, likelihoods.Gaussian, likelihoods.StudentT, likelihoods.Poisson])
def test_a_gap_is_left_out_of_every_density_and_of_its_gradient(make):
    head, y, mean = head_class(make())(make(), 2), np.array([[1, np.nan], [np.nan, 0], [np.nan] * 2]), np.eye(3, 2) / 2
    single, X = make(), np.zeros((2, 1))
    known = (X, np.array([[0.5], [0.5]]), np.full((2, 1), 0.3), np.array([[1.0], [0.0]]))
    for ours, theirs in (
        (head.expected_log_density, single.variational_expectations(*known)),
        (head.log_density, single.predict_log_density(*known)),
        (lambda f, y: head.point_log_density(f.mean[0], y)[None], single.log_prob(X, known[1], known[3])),
    ):
        with tf.GradientTape() as tape:
            tape.watch((f := latent(mean, 0.3)).mean)
            density = ours(f, tf.constant(head.check_targets(y)))
        np.testing.assert_allclose(density[0], [*theirs, 0], atol=1e-5)
        np.testing.assert_array_equal(tape.gradient(density, f.mean)[0] != 0, ~np.isnan(y))
