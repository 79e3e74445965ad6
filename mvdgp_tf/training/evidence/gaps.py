"""The Gaussian model of the views' outputs, which fills in those that a row lacks."""

from dataclasses import dataclass

import numpy as np

_RIDGE = 1e-3


@dataclass(frozen=True)
class GapModel:
    """Each of the Q outputs is normal across views, with mean zero and one `covariance` [V, V] for them all."""

    covariance: np.ndarray

    @classmethod
    def of(cls, outputs: np.ndarray, present: np.ndarray) -> "GapModel":
        """From outputs [N, V, Q] that are centred where `present` [N, V], and 0 elsewhere."""
        squares = np.square(outputs).sum(2).T @ present + 1e-12  # [V, V]: a view's, on the rows that have the other
        pairs = present.T.astype(float) @ present
        correlation = (
            np.tensordot(outputs, outputs, ((0, 2), (0, 2))) / np.sqrt(squares * squares.T) * pairs / (pairs + 1)
        )
        np.fill_diagonal(correlation, 1.0)
        # Correlations that come from different rows need not fit together.
        values, vectors = np.linalg.eigh(correlation)
        correlation = (vectors * np.maximum(values, max(_RIDGE, -values[0]))) @ vectors.T
        std = np.sqrt(squares.diagonal() / np.maximum(pairs.diagonal(), 1) / outputs.shape[2])
        return cls(correlation * np.outer(std, std))

    def gains(self, present: np.ndarray) -> np.ndarray:
        """[N, V, V]: from a row's centred outputs to the expected values of all its views, C_.o C_oo^-1."""
        patterns, which = np.unique(present, axis=0, return_inverse=True)
        gains = np.zeros((len(patterns), *self.covariance.shape))
        for gain, seen in zip(gains, patterns, strict=True):
            gain[:, seen] = np.linalg.solve(self.covariance[np.ix_(seen, seen)], self.covariance[seen]).T
        return gains[which.ravel()]
