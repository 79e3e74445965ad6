"""A linear model under a spike-and-slab prior, for signal that sits in a few of many columns."""

import numpy as np
from scipy.special import expit

_CANDIDATES = 100
_SCREENINGS, _SWEEPS = 3, 4
_SLAB = 0.05  # the variance of a standardised column's coefficient, if it has one


def spike_and_slab(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Approximate posterior mean coefficients [D, Q] of standardised columns x [N, D] for y [N, Q]."""
    coefficients, total = np.zeros((x.shape[1], y.shape[1])), weights.sum()
    if total == 0:
        return coefficients
    y = y - weights @ y / total
    residual, noise, odds = y, 1.0, 1 / x.shape[1]
    chosen, variances = np.zeros(0, int), np.zeros(0)
    for _ in range(_SCREENINGS):
        # The columns that best explain what is left take the place of the weaker half.
        shift = ((weights * residual.T / noise).astype(x.dtype) @ x).T
        kept = np.argsort(-variances)[: _CANDIDATES // 2]
        ranked = np.argsort(-np.square(shift).sum(1))
        new = ranked[~np.isin(ranked, chosen[kept])][: _CANDIDATES - len(kept)]
        chosen = np.r_[chosen[kept], new]
        variances = np.r_[variances[kept], _matching_prior(shift[new], np.full(len(new), total / noise), odds)[0]]
        columns = x[:, chosen] - weights @ x[:, chosen] / total
        gram, moments = (weights * columns.T) @ columns, (weights * columns.T) @ y
        for _ in range(_SWEEPS):
            covariance = np.linalg.inv(gram / noise + np.diag(1 / variances))
            mean, marginal = covariance @ moments / noise, covariance.diagonal()
            # Each column is judged by its cavity: the posterior with that column's own prior divided out.
            matching, chances = _matching_prior(mean / marginal[:, None], 1 / marginal - 1 / variances, odds)
            residual, freedom = y - columns @ mean, total - np.sum(1 - marginal / variances)
            noise = (np.mean(weights @ residual**2) + 1) / max(freedom, 1.0)
            variances, odds = np.sqrt(variances * matching), (1 + chances.sum()) / x.shape[1]
    coefficients[chosen] = mean
    return coefficients


def _matching_prior(shift: np.ndarray, precision: np.ndarray, odds: float) -> tuple[np.ndarray, np.ndarray]:
    """The variances [D] of normal priors that give the same posterior means, and each column's chance of mattering.

    A coefficient b has the likelihood exp(shift b - precision b^2 / 2), with shift [D, Q] and precision [D].
    """
    gain = _SLAB * np.maximum(precision, 0.0)
    log_factors = 0.5 * ((_SLAB / (1 + gain))[:, None] * shift**2 - np.log1p(gain)[:, None])
    share = (1 + shift.shape[1]) ** -0.5  # of the outputs on which a column acts, if on any
    chances = expit(np.log(odds) + np.logaddexp(np.log(share) + log_factors, np.log1p(-share)).sum(1))
    return _SLAB * chances / (1 + gain * (1 - chances)) + 1e-10, chances
