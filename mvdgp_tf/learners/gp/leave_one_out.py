"""What a GP would have predicted for a row if it had not seen that row's group, without refitting it.

The closed forms are those of Rasmussen and Williams (2006, section 5.4.2), with a group g in the place of one row.
N counts rows and Q outputs.
"""

import numpy as np
from scipy.linalg import lapack

from mvdgp_tf.learners.targets import TargetRows

_JITTERS = (0.0, 1e-12, 1e-9, 1e-6)  # as shares of the diagonal, tried in turn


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

    def covariance_gradient(self, residual_gradient: np.ndarray) -> np.ndarray:
        """Apply the chain rule from the leave-one-out residuals back to C.

        :param residual_gradient: a loss's derivative by the residuals, [N, Q].
        :return: its derivative by C, [N, N].
        """
        u = self.group_covariance @ residual_gradient
        return self.precision @ (self.targets.group_products(u, self.residuals) @ self.precision - u @ self.alpha.T)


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
