"""What a GP would have predicted for a row if it had not seen that row's group, without refitting it.

The closed forms are those of Rasmussen and Williams (2006, section 5.4.2), with a group g in the place of one row.
N counts rows, M inducing points and Q outputs.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from mvdgp_tf.learners.targets import TargetRows

_JITTERS = (0.0, 1e-12, 1e-9, 1e-6)  # as shares of the diagonal, tried in turn
_INDUCING_JITTER = 1e-9
_LEAST_UNEXPLAINED = 1e-4  # of the largest: it keeps the inducing rows' weights finite


class LeaveOneOut(NamedTuple):
    """A fitted GP, whose mean at new rows x is k(x, Z) alpha."""

    alpha: np.ndarray  # [M, Q]
    mean: np.ndarray  # [N, Q], of each training row given the other groups
    variance: np.ndarray  # [N], likewise, without the noise


class ExactGP:
    """GP regression with the covariance C = K + noise / weights.

    :param K: the kernel between the rows, [N, N].
    :param noise: the variance of a row of weight 1.
    :param targets: without gaps.
    """

    def __init__(self, K: np.ndarray, noise: float, targets: TargetRows) -> None:
        self.targets = targets
        L = cholesky(K, noise / targets.weights)
        self.log_determinant = 2 * np.log(L.diagonal()).sum()
        lower = lapack.dpotri(L, lower=True, overwrite_c=True)[0]
        self.precision = lower + lower.T  # C^-1
        np.fill_diagonal(self.precision, lower.diagonal())
        self.alpha = self.precision @ targets.y
        # Given the other groups, y_g has the covariance (C^-1)_gg^-1, and misses its mean by that times alpha_g.
        self.group_covariance = targets.block_diagonal(
            lambda g: np.linalg.inv(self.precision[g[:, :, None], g[:, None]])
        )
        self.residuals = self.group_covariance @ self.alpha

    def term_left_out(self, K: np.ndarray) -> np.ndarray:
        """Compute the out-of-sample mean of one term of a sum of kernels: K alpha - (K C^-1)_gg residuals_g.

        :param K: that term, [N, N].
        :return: [N, Q].
        """
        return K @ self.alpha - self.targets.group_products(K, self.precision) @ self.residuals

    def alpha_without(self, group: int) -> np.ndarray:
        """Compute the coefficients had a group not been seen: alpha - (C^-1)_.g residuals_g.

        :param group: its number.
        :return: [N, Q].
        """
        g = self.targets.groups == group
        return self.alpha - self.precision[:, g] @ self.residuals[g]

    def covariance_gradient(self, residual_gradient: np.ndarray) -> np.ndarray:
        """Apply the chain rule from the leave-one-out residuals back to C.

        :param residual_gradient: a loss's derivative by the residuals, [N, Q].
        :return: its derivative by C, [N, N].
        """
        u = self.group_covariance @ residual_gradient
        return self.precision @ (self.targets.group_products(u, self.residuals) @ self.precision - u @ self.alpha.T)


def leave_one_out(Kfu: np.ndarray, Kff_diagonal: np.ndarray, noise: float, targets: TargetRows) -> LeaveOneOut:
    """Fit a GP whose inducing points are its first M rows: exactly if that is all of them, and otherwise by FITC.

    :param Kfu: the kernel between all rows and the first M, [N, M].
    :param Kff_diagonal: the rows' prior variances, [N].
    :param noise: the variance of a row of weight 1.
    :param targets: without gaps.
    :return: the fit.
    """
    if Kfu.shape[1] < len(targets):
        return _fitc(Kfu, Kff_diagonal, noise, targets)
    gp = ExactGP(Kfu, noise, targets)
    return LeaveOneOut(gp.alpha, targets.y - gp.residuals, gp.group_covariance.diagonal() - noise / targets.weights)


def fitc_noises(A: np.ndarray, Kff_diagonal: np.ndarray, noise: float, weights: np.ndarray) -> np.ndarray:
    """Add to each row's noise the prior variance that the inducing points leave unexplained.

    Without that, rows that are not inducing points would be fitted as if they were, and leave-one-out would go wild.

    :param A: the whitened features Kfu L^-T, [N, M].
    :param Kff_diagonal: the rows' prior variances, [N].
    :param noise: the variance of a row of weight 1.
    :param weights: [N].
    :return: [N].
    """
    unexplained = np.maximum(Kff_diagonal - np.einsum("nm,nm->n", A, A), 0.0)
    return noise / weights + unexplained + _LEAST_UNEXPLAINED * unexplained.max()


def cholesky(matrix: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """Factorise matrix + diag(diagonal), with as much jitter as rounding errors call for.

    :param matrix: [N, N].
    :param diagonal: [N].
    :return: the lower factor.
    """
    for jitter in _JITTERS:
        total = matrix.copy().T  # in LAPACK's order
        np.fill_diagonal(total, (1 + jitter) * matrix.diagonal() + diagonal)
        factor, failed = lapack.dpotrf(total, lower=True, overwrite_a=True)
        if not failed:
            return factor
    raise np.linalg.LinAlgError("A kernel matrix is not positive definite. Do the views hold infinite values?")


def _fitc(Kfu: np.ndarray, Kff_diagonal: np.ndarray, noise: float, targets: TargetRows) -> LeaveOneOut:
    """The fully independent training conditional (Snelson and Ghahramani, 2006), as ridge regression on features."""
    M = Kfu.shape[1]
    L_inverse = _inverse_cholesky(Kfu[:M], np.full(M, _INDUCING_JITTER))
    A = Kfu @ L_inverse.T
    noises = fitc_noises(A, Kff_diagonal, noise, targets.weights)
    root_precision = noises[:, None] ** -0.5
    A *= root_precision
    y = root_precision * targets.y

    B_inverse = _inverse_cholesky(A.T @ A, np.ones(M))
    A = A @ B_inverse.T  # the hat matrix H is now A A^T
    coefficients = A.T @ y
    inflation = targets.block_diagonal(  # (I - H_gg)^-1
        lambda g: np.linalg.inv(np.eye(g.shape[1]) - A[g] @ A[g].swapaxes(1, 2))
    )
    residuals = inflation @ (y - A @ coefficients) / root_precision
    variance = inflation.diagonal() * noises - noise / targets.weights
    return LeaveOneOut(L_inverse.T @ (B_inverse.T @ coefficients), targets.y - residuals, variance)


def _inverse_cholesky(matrix: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    return lapack.dtrtri(cholesky(matrix, diagonal), lower=True, overwrite_c=True)[0]
