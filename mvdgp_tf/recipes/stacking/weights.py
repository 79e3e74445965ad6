"""Positive stacking weights (Breiman, 1996), fitted under the outcome's own likelihood and log-normal priors.

N counts rows, Q outputs, K terms of the mean, J terms of the variance and P noise parameters.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from mvdgp_tf.learners.optimise import minimise
from mvdgp_tf.recipes.stacking.loss import StackingLoss

# The standard deviations of the normal priors.
_COMMON_LOG_WEIGHT_STD = 2.0
_OWN_LOG_WEIGHT_STD = 1.0
_INTERCEPT_STD = 0.7
_LOG_FACTOR_STD = 1.0
_LOG_NOISE_STD = 3.0
_LEAST_NOISE = 1e-8


class StackingWeights(NamedTuple):
    """f ~ N(sum_k weights_k means_k + intercept, weights_0^2 sum_j factors_j variances_j)."""

    weights: np.ndarray  # [K]
    intercept: np.ndarray  # [Q]
    factors: np.ndarray  # [J]
    noise: np.ndarray  # [P]
    log_evidence: float
    """The log marginal likelihood, by Laplace's approximation."""
    optimism: np.ndarray
    """[N]: what each row's log density gains from the row's own part in fitting these values."""


def fit_weights(loss: StackingLoss, means: np.ndarray, variances: np.ndarray | None = None) -> StackingWeights:
    """Find the most probable weights. They and the factors are expected to be about 1.

    :param loss: has the targets.
    :param means: out-of-sample terms, [K, N, Q].
    :param variances: [J, N]; None takes f to be certain.
    :return: the weights.
    """
    K, N, Q = means.shape
    variance_terms = np.zeros((0, N)) if variances is None else variances
    J = len(variance_terms)
    P = len(loss.working.noise)
    # The search is over a standard normal z, which this root of the prior's covariance turns into the parameters.
    prior_root = block_diag(
        np.c_[np.full(K, _COMMON_LOG_WEIGHT_STD), _OWN_LOG_WEIGHT_STD * np.eye(K)],
        np.diag(np.repeat([_INTERCEPT_STD, _LOG_FACTOR_STD, _LOG_NOISE_STD], [Q, J, P])),
    )

    def parameters(z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        log_weights, shift, log_factors, log_noise = np.split(prior_root @ z, np.cumsum([K, Q, J]))
        noise = loss.working.noise * np.exp(log_noise) + _LEAST_NOISE
        return np.exp(log_weights), loss.working.intercept + shift, np.exp(log_factors), noise

    def by_row(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows' log densities [N], and their gradients in z, [N, len(z)]."""
        weights, intercept, factors, noise = parameters(z)
        mean = np.tensordot(weights, means, 1) + intercept
        terms = np.sum(weights[:1] ** 2) * factors * variance_terms.T  # [N, J]
        rows = loss.gradients(mean, None if variances is None else terms.sum(1), noise)
        by_log_weights = weights * np.einsum("knq,nq->nk", means, rows.by_mean)
        by_log_factors = terms * rows.by_variance[:, None]
        by_log_weights[:, :1] += 2 * by_log_factors.sum(1, keepdims=True)
        by_log_noise = rows.by_noise * (noise - _LEAST_NOISE)
        return rows.log_density, np.hstack([by_log_weights, rows.by_mean, by_log_factors, by_log_noise]) @ prior_root

    def negative_log_posterior(z: np.ndarray) -> tuple[float, np.ndarray]:
        log_densities, gradients = by_row(z)
        return 0.5 * z @ z - loss.weights @ log_densities, z - loss.weights @ gradients

    best, least = minimise(negative_log_posterior, np.zeros(prior_root.shape[1]), evaluations=200, tolerance=0.05)
    # The outer products of the rows' gradients stand in for the curvature, as in Takeuchi's information criterion.
    _, gradients = by_row(best)
    curvature = np.eye(len(best)) + (loss.weights * gradients.T) @ gradients
    optimism = loss.weights * np.sum(gradients.T * np.linalg.solve(curvature, gradients.T), 0)
    log_evidence = -least - 0.5 * np.linalg.slogdet(curvature)[1]
    return StackingWeights(*parameters(best), log_evidence, optimism)
