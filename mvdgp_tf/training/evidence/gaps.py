"""The Gaussian model of the views' outputs, which fills in those that a row lacks."""

from dataclasses import dataclass

import numpy as np

_RIDGE = 1e-3


@dataclass(frozen=True)
class GapModel:
    """Each of the Q outputs is normal across views, with `mean` [V, Q] and one `covariance` [V, V] for them all."""

    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, outputs: np.ndarray, present: np.ndarray) -> "GapModel":
        """From outputs [V, N, Q] that are centred where `present` [N, V], and 0 elsewhere."""
        flat = outputs.reshape(len(outputs), -1)
        squares = np.square(outputs).sum(2) @ present + 1e-12  # [V, V]: a view's, on the rows that have the other
        pairs = present.T.astype(float) @ present
        correlation = flat @ flat.T / np.sqrt(squares * squares.T) * pairs / (pairs + 1)
        np.fill_diagonal(correlation, 1.0)
        # Correlations that come from different rows need not fit together.
        values, vectors = np.linalg.eigh(correlation)
        correlation = (vectors * np.maximum(values, max(_RIDGE, -values[0]))) @ vectors.T
        std = np.sqrt(squares.diagonal() / np.maximum(pairs.diagonal(), 1) / outputs.shape[2])
        return cls(np.zeros((len(outputs), outputs.shape[2])), correlation * np.outer(std, std))

    def reweigh(self, says: np.ndarray, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For a sum of all views weighted by `says` [V]: the present ones' weights [N, V] and the variance left [N]."""
        patterns, which = np.unique(present, axis=0, return_inverse=True)
        shared = self.covariance @ says
        weights = np.zeros(patterns.shape)
        for row, seen in zip(weights, patterns, strict=True):
            row[seen] = np.linalg.solve(self.covariance[np.ix_(seen, seen)], shared[seen])  # C_oo^-1 (C says)_o
        return weights[which.ravel()], np.maximum((says - weights) @ shared, 0.0)[which.ravel()]
