"""What the solver needs to know about each kind of outcome."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import expit, logit

from mvdgp_tf.data.events import Intervals

_PAIRS = 8  # of antithetic draws, which differ from row to row
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(12)


class Density(NamedTuple):
    """Each row's log density, what is maximised in its place, and the latter's derivatives."""

    value: np.ndarray  # [N]
    smoothed: np.ndarray  # [N]
    by_mean: np.ndarray  # [N, Q]
    by_variance: np.ndarray  # [N]
    by_noise: np.ndarray  # [N, T]


class Outcome(Protocol):
    codes: np.ndarray
    """[N, Q]: the centred targets of about unit variance to which the views' GPs are fitted; NaN if unknown."""
    base: np.ndarray
    """[Q]: the output that is best when the views say nothing."""
    noise: np.ndarray
    """[T]: typical values of the likelihood's positive parameters, such as its noise variances."""

    def encode(self, y: np.ndarray) -> np.ndarray:
        """The codes of any rows' targets."""

    def density(self, mean: np.ndarray, variance: np.ndarray | None, noise: np.ndarray) -> Density:
        """log E p(y | f) for f ~ N(mean [N, Q], variance [N]), or at the mean if there is no variance."""


OutcomeOf = Callable[[np.ndarray, np.ndarray], Outcome]
"""From targets and the rows' weights."""


class Classes:
    """Class indices [N] under the softmax, or for two classes under the logistic link with one output."""

    noise = np.zeros(0)

    def __init__(self, y: np.ndarray, weights: np.ndarray, classes: int) -> None:
        self.one_hot = np.eye(classes)[y.ravel().astype(int)]
        # One more row of an unknown class keeps the sharpness finite when no row is predicted wrongly.
        self.targets = (len(y) * self.one_hot + 1 / classes) / (len(y) + 1)
        self.outputs = slice(1 if classes == 2 else 0, None)
        counts = weights @ self.one_hot
        codes = (np.eye(classes) - counts / counts.sum())[:, self.outputs]
        self.code_book = codes / (np.sqrt(np.mean(counts @ codes**2) / counts.sum()) or 1.0)
        self.codes = self.encode(y)
        self.base = np.log((counts + 0.5) / (counts[0] + 0.5))[self.outputs]
        draws = np.random.default_rng(0).standard_normal((_PAIRS, *self.codes.shape))
        self.draws = np.concatenate([draws, -draws])  # [S, N, Q]

    def encode(self, y: np.ndarray) -> np.ndarray:
        return self.code_book[y.ravel().astype(int)]

    def density(self, mean: np.ndarray, variance: np.ndarray | None, noise: np.ndarray) -> Density:
        std = np.ones(len(mean)) if variance is None else np.sqrt(variance) + 1e-12
        draws = np.zeros((1, *mean.shape)) if variance is None else self.draws
        p = mean + std[:, None] * draws
        if self.outputs.start:
            p = np.concatenate([np.zeros_like(p), p], 2)
        p -= p.max(2, keepdims=True)
        np.exp(p, out=p)
        p /= p.sum(2, keepdims=True)
        mixed = p.mean(0) + 1e-300
        by_p = self.targets / mixed / len(p)
        by_f = (p * (by_p - np.einsum("snc,nc->sn", p, by_p)[..., None]))[..., self.outputs]
        by_variance = np.einsum("snq,snq->n", by_f, draws) / (2 * std)
        value, smoothed = np.sum(np.log(mixed) * [self.one_hot, self.targets], 2)
        return Density(value, smoothed, by_f.sum(0), by_variance, np.zeros((len(mean), 0)))


class Numbers:
    """Standardised targets [N, T] with Gaussian noise."""

    def __init__(self, y: np.ndarray, weights: np.ndarray) -> None:
        self.y, self.known, self.noise = np.nan_to_num(y), ~np.isnan(y), np.ones(y.shape[1])
        self.base = weights @ self.y / (weights @ self.known + 1e-12)
        self.codes = self.encode(y)

    def encode(self, y: np.ndarray) -> np.ndarray:
        return y - self.base

    def density(self, mean: np.ndarray, variance: np.ndarray | None, noise: np.ndarray) -> Density:
        error, total = self.known * (self.y - mean), noise + (0.0 if variance is None else variance[:, None])
        value = -0.5 * (self.known * np.log(2 * np.pi * total) + error**2 / total).sum(1)
        by_total = 0.5 * (error**2 / total - self.known) / total
        return Density(value, value, error / total, by_total.sum(1), by_total)


class Labels:
    """Labels [N, L] of 0 or 1, each under the logistic link."""

    noise = np.zeros(0)

    def __init__(self, y: np.ndarray, weights: np.ndarray) -> None:
        self.y, self.known = np.nan_to_num(y), ~np.isnan(y)
        self.share = (weights @ self.y + 0.5) / (weights @ self.known + 1)
        self.base, self.codes = logit(self.share), self.encode(y)

    def encode(self, y: np.ndarray) -> np.ndarray:
        return (y - self.share) / np.sqrt(self.share * (1 - self.share))

    def density(self, mean: np.ndarray, variance: np.ndarray | None, noise: np.ndarray) -> Density:
        f, weights, by_variance = _at_nodes(mean, variance)
        p, doubt = expit(f), 0.5 / (len(mean) + 1)  # as for classes
        yes, no, slopes = (
            np.sum(weights * p, 0) + 1e-300,
            np.sum(weights * expit(-f), 0) + 1e-300,
            weights * p * (1 - p),
        )
        targets = np.clip(self.y, doubt, 1 - doubt)
        value, smoothed = (np.sum(self.known * (y * np.log(yes) + (1 - y) * np.log(no)), 1) for y in (self.y, targets))
        by_f = slopes * self.known * (targets / yes - (1 - targets) / no)
        return Density(value, smoothed, by_f.sum(0), np.sum(by_f * by_variance, (0, 2)), np.zeros((len(mean), 0)))


class Events:
    """Times and events [N, 2] under proportional hazards. `noise` is each interval's hazard at the risk 0."""

    base = np.zeros(1)

    def __init__(self, y: np.ndarray, weights: np.ndarray, intervals: Intervals) -> None:
        self.intervals, self.noise = intervals, intervals.hazards(y, weights)
        self.survived, self.struck = intervals.exposure(y)
        self.scale = np.sqrt(np.average(intervals.residuals(y, self.noise) ** 2, 0, weights)) + 1e-12
        self.codes = self.encode(y)

    def encode(self, y: np.ndarray) -> np.ndarray:
        return self.intervals.residuals(y, self.noise) / self.scale

    def density(self, mean: np.ndarray, variance: np.ndarray | None, noise: np.ndarray) -> Density:
        f, weights, by_variance = _at_nodes(mean, variance)
        factor, event = np.exp(np.clip(f, -30, 30)), self.struck.sum(1, keepdims=True)
        before, during = self.survived @ noise[:, None], self.struck @ noise[:, None] + (1 - event)
        chance = -np.expm1(-during * factor)
        logs = np.log(weights) + event * np.log(chance) - before * factor
        value = np.logaddexp.reduce(logs, 0)
        by_before = -np.exp(logs - value) * factor
        by_during = -by_before * event * (1 - chance) / chance
        by_f = by_before * before + by_during * during
        by_noise = by_before.sum(0) * self.survived + by_during.sum(0) * self.struck
        return Density(value[:, 0], value[:, 0], by_f.sum(0), np.sum(by_f * by_variance, (0, 2)), by_noise)


def _at_nodes(mean: np.ndarray, variance: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """f at G quadrature nodes [G, N, Q], their weights [G, 1, 1], and f's derivative by its variance [G, N, 1]."""
    if variance is None:
        return mean[None], np.ones((1, 1, 1)), np.zeros((1, 1, 1))
    nodes, std = _NODES[:, None, None], np.sqrt(variance[:, None]) + 1e-12
    return mean + nodes * std, _WEIGHTS[:, None, None] / _WEIGHTS.sum(), nodes / (2 * std)
