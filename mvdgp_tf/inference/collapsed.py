"""The best q(u) of a sparse GP with a Gaussian likelihood, and the bound there, in closed form (Titsias, 2009).

Everything is whitened: with A = Kfu L^-T, the rows enter only through sums, which add up over batches and replicas.
N counts rows, M inducing points and Q outputs.
"""

from typing import NamedTuple

import numpy as np
from gpflow.models import SVGP
from gpflux.layers import GPLayer
from scipy import linalg

from mvdgp_tf.layers.parameters import stored_q_sqrt
from mvdgp_tf.layers.posterior import upper_cholesky


class Statistics(NamedTuple):
    """Sums over rows, with R the targets less the mean function."""

    gram: np.ndarray  # A' A, [M, M]
    moment: np.ndarray  # A' R, [M, Q]
    squares: float  # |R|^2
    rows: float  # N

    @classmethod
    def of(cls, A: np.ndarray, residual: np.ndarray) -> "Statistics":
        """Sum over some rows.

        :param A: their features, [N, M].
        :param residual: R, [N, Q].
        :return: the sums.
        """
        return cls(gram=A.T @ A, moment=A.T @ residual, squares=float(np.sum(residual**2)), rows=len(A))


def collapsed_bound(
    sums: Statistics, variance: float, noise: np.ndarray | float, gain: np.ndarray | float = 1.0
) -> np.ndarray:
    """The ELBO at the best q(u): log N(R | 0, A A' + noise I) - tr(Kff - A A') / (2 noise), summed over the outputs.

    One eigendecomposition serves any number of noises and gains.

    :param sums: over all the rows.
    :param variance: k(x, x), of the kernel that gave A.
    :param noise: the likelihood's variance.
    :param gain: multiplies the kernel, and broadcasts with `noise`.
    :return: the bound, in the shape that `noise` and `gain` broadcast to.
    """
    outputs = sums.moment.shape[1]
    eigenvalues, vectors = np.linalg.eigh(sums.gram)
    projected_squares = np.square(vectors.T @ sums.moment).sum(1)  # [M]
    signal_to_noise = np.asarray(gain / noise)[..., None]
    precisions = 1.0 + signal_to_noise * np.maximum(eigenvalues, 0.0)  # the eigenvalues of q(u)'s, [..., M]

    residual = sums.squares - (signal_to_noise * projected_squares / precisions).sum(-1)
    trace = gain * (sums.rows * variance - eigenvalues.sum())
    log_determinant = sums.rows * np.log(2 * np.pi * noise) + np.log(precisions).sum(-1)
    return -0.5 * (outputs * (log_determinant + trace / noise) + residual / noise)


def assign_best_q(layer: GPLayer | SVGP, sums: Statistics, noise: float) -> None:
    """Set q(u) to its optimum, which has the precision I + A' A / noise: one natural-gradient step of size 1.

    :param layer: a whitened layer or SVGP. A diagonal covariance gets the best diagonal one.
    :param sums: over all the rows.
    :param noise: the likelihood's variance.
    """
    precision = np.eye(len(sums.gram)) + sums.gram / noise  # [M, M]
    # With the precision as U U' for an upper triangle U, the covariance's factor is U^-T.
    inverse, _ = linalg.lapack.dtrtri(upper_cholesky(precision))
    factor = inverse.T
    layer.q_mu.assign(factor @ (factor.T @ sums.moment) / noise)

    stored = stored_q_sqrt(layer)
    is_diagonal = stored.shape.rank == 2
    q_sqrt = np.diag(precision)[:, None] ** -0.5 if is_diagonal else factor
    stored.assign(np.broadcast_to(q_sqrt, stored.shape))
