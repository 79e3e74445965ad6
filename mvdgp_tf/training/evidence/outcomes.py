"""What the solver needs to know about each kind of outcome."""

from typing import NamedTuple, Protocol

import numpy as np

_PAIRS = 8  # of antithetic draws, which differ from row to row


class Density(NamedTuple):
    """Each row's log density, what is maximised in its place, and the latter's derivatives."""

    value: np.ndarray  # [N]
    smoothed: np.ndarray  # [N]
    by_mean: np.ndarray  # [N, Q]
    by_variance: np.ndarray  # [N]
    by_noise: np.ndarray  # [N, T]


class Outcome(Protocol):
    codes: np.ndarray
    """[N, Q]: the centred targets of about unit variance to which the views' GPs are fitted."""
    base: np.ndarray
    """[Q]: the output that is best when the views say nothing."""
    noises: int
    """T, the number of the likelihood's noise variances."""

    def encode(self, y: np.ndarray) -> np.ndarray:
        """The codes of any rows' targets."""

    def density(self, mean: np.ndarray, variance: np.ndarray | None, noise: np.ndarray) -> Density:
        """log E p(y | f) for f ~ N(mean [N, Q], variance [N]), or at the mean if there is no variance."""


class Classes:
    """Class indices [N] under the softmax, or for two classes under the logistic link with one output."""

    noises = 0

    def __init__(self, y: np.ndarray, classes: int, weights: np.ndarray, generator: np.random.Generator) -> None:
        self.one_hot = np.eye(classes)[y]
        # One more row of an unknown class keeps the sharpness finite when no row is predicted wrongly.
        self.targets = (len(y) * self.one_hot + 1 / classes) / (len(y) + 1)
        self.outputs = slice(1 if classes == 2 else 0, None)
        counts = weights @ self.one_hot
        codes = (np.eye(classes) - counts / counts.sum())[:, self.outputs]
        self.code_book = codes / (np.sqrt(np.mean(counts @ codes**2) / counts.sum()) or 1.0)
        self.codes = self.encode(y)
        self.base = np.log((counts + 0.5) / (counts[0] + 0.5))[self.outputs]
        draws = generator.standard_normal((_PAIRS, *self.codes.shape))
        self.draws = np.concatenate([draws, -draws])  # [S, N, Q]

    def encode(self, y: np.ndarray) -> np.ndarray:
        return self.code_book[y]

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
        self.y, self.noises = y, y.shape[1]
        self.base = np.average(y, 0, weights)
        self.codes = self.encode(y)

    def encode(self, y: np.ndarray) -> np.ndarray:
        return y - self.base

    def density(self, mean: np.ndarray, variance: np.ndarray | None, noise: np.ndarray) -> Density:
        error, total = self.y - mean, noise + (0.0 if variance is None else variance[:, None])
        value = -0.5 * (np.log(2 * np.pi * total) + error**2 / total).sum(1)
        by_total = 0.5 * (error**2 / total - 1) / total
        return Density(value, value, error / total, by_total.sum(1), by_total)
