"""Positive weights for out-of-sample outputs, fitted under the outcome's own likelihood."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from mvdgp_tf.training.evidence.descent import descend
from mvdgp_tf.training.evidence.outcomes import Outcome

# The widths of normal priors: on the log weights together and apart, on biases, on log factors and on log noises.
_LEVEL, _APART, _BIAS, _FACTOR, _NOISE = 2.0, 1.0, 0.7, 1.0, 3.0
_LEAST_NOISE = 1e-8


@dataclass(frozen=True)
class Blend:
    """f ~ N(sum_k weights_k means_k + bias, weights_0^2 sum_j factors_j variances_j), and the noise [T]."""

    weights: np.ndarray
    bias: np.ndarray
    factors: np.ndarray
    noise: np.ndarray
    log_evidence: float
    optimism: np.ndarray
    """[N]: what each row's log density gains from the row's own part in fitting these values."""


def blend(means: np.ndarray, variances: np.ndarray | None, outcome: Outcome, row_weights: np.ndarray) -> Blend:
    """Fit means [K, N, Q] and variances [J, N], whose weights and factors are expected to be about 1."""
    spreads = np.zeros((0, len(row_weights))) if variances is None else variances
    sizes = [len(means), means.shape[2], len(spreads), len(outcome.noise)]
    root = block_diag(  # of the prior's covariance, so that z below is standard normal
        np.c_[np.full(len(means), _LEVEL), _APART * np.eye(len(means))],
        np.diag(np.repeat([_BIAS, _FACTOR, _NOISE], sizes[1:])),
    )

    def values(z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        log_weights, bias, log_factors, log_noise = np.split(root @ z, np.cumsum(sizes[:-1]))
        noise = outcome.noise * np.exp(log_noise) + _LEAST_NOISE
        return np.exp(log_weights), outcome.base + bias, np.exp(log_factors), noise

    def by_row(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows' log likelihoods [N] and their gradients [N, len(z)]."""
        weights, bias, factors, noise = values(z)
        mean, terms = np.tensordot(weights, means, 1) + bias, np.sum(weights[:1] ** 2) * factors * spreads.T
        density = outcome.density(mean, None if variances is None else terms.sum(1), noise)
        by_weights = weights * np.einsum("knq,nq->nk", means, density.by_mean)
        by_factors = terms * density.by_variance[:, None]
        by_weights[:, :1] += 2 * by_factors.sum(1, keepdims=True)
        scores = [by_weights, density.by_mean, by_factors, density.by_noise * (noise - _LEAST_NOISE)]
        return density.smoothed, np.hstack(scores) @ root

    def objective(z: np.ndarray) -> tuple[float, np.ndarray]:
        likelihoods, scores = by_row(z)
        return 0.5 * z @ z - row_weights @ likelihoods, z - row_weights @ scores

    best, least = descend(objective, np.zeros(root.shape[1]), evaluations=200, tolerance=0.05)
    # Laplace's approximation, with the outer products of the rows' gradients for the curvature.
    scores = by_row(best)[1]
    curvature = np.eye(len(best)) + (row_weights * scores.T) @ scores
    optimism = row_weights * np.sum(scores.T * np.linalg.solve(curvature, scores.T), 0)
    return Blend(*values(best), -least - 0.5 * np.linalg.slogdet(curvature)[1], optimism)
