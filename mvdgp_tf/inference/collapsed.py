"""The best q(u) of a sparse GP with a Gaussian likelihood, and the bound there. Both are in closed form.

Everything is whitened: with A = Kfu L^-T, the rows enter only through sums, which add up over batches and replicas.
"""

from typing import NamedTuple

import numpy as np
from gpflow.models import SVGP
from gpflux.layers import GPLayer
from scipy import linalg

from mvdgp_tf.layers.parameters import stored_q_sqrt


class Statistics(NamedTuple):
    """Sums over rows, with R the targets less the mean function."""

    gram: np.ndarray  # A' A, [M, M]
    moment: np.ndarray  # A' R, [M, Q]
    squares: float  # |R|^2
    rows: float

    @classmethod
    def of(cls, A: np.ndarray, residual: np.ndarray) -> "Statistics":
        return cls(A.T @ A, A.T @ residual, float(np.sum(residual**2)), len(A))


def collapsed_bound(
    sums: Statistics, variance: float, noise: np.ndarray | float, gain: np.ndarray | float = 1.0
) -> np.ndarray:
    """The ELBO at the best q(u) (Titsias, 2009). `gain` multiplies the kernel, and broadcasts with `noise`."""
    eigenvalues, vectors = np.linalg.eigh(sums.gram)
    energy, outputs = np.square(vectors.T @ sums.moment).sum(1), sums.moment.shape[1]
    ratio = np.asarray(gain / noise)[..., None]
    growth = 1.0 + ratio * np.maximum(eigenvalues, 0.0)
    residual = sums.squares - (ratio * energy / growth).sum(-1)
    unexplained = gain * (sums.rows * variance - eigenvalues.sum())
    volume = sums.rows * np.log(2 * np.pi * noise) + np.log(growth).sum(-1)
    return -0.5 * (outputs * (volume + unexplained / noise) + residual / noise)


def assign_best_q(layer: GPLayer | SVGP, sums: Statistics, noise: float) -> None:
    """Set q(u) to its optimum, which has the precision I + A' A / noise: one natural-gradient step of size 1."""
    precision, stored = np.eye(len(sums.gram)) + sums.gram / noise, stored_q_sqrt(layer)
    # With the precision as U U' for an upper triangle U, the covariance's factor is U^-T.
    upper = linalg.cholesky(precision[::-1, ::-1], lower=True)[::-1, ::-1]
    factor = linalg.lapack.dtrtri(upper)[0].T
    layer.q_mu.assign(factor @ (factor.T @ sums.moment) / noise)
    q_sqrt = np.diag(precision)[:, None] ** -0.5 if stored.shape.rank == 2 else factor
    stored.assign(np.broadcast_to(q_sqrt, stored.shape))
