"""The loss by which a GP's kernel and noise are chosen, with its gradients. N counts rows, D columns and Q outputs.

It is minus the mean of two log likelihoods, each at its best overall scale: the marginal likelihood, which is the
harder to fit by chance, and that of the leave-one-out residuals, which is the safer when the model is wrong
(Rasmussen and Williams, 2006, section 5.4).
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from mvdgp_tf.layers.kernels import ViewKernel, matern32, matern_distances
from mvdgp_tf.learners.gp.leave_one_out import ExactGP
from mvdgp_tf.learners.optimise import Loss
from mvdgp_tf.learners.targets import TargetRows

_CONSTANT = 10.0  # without a large constant term, centring would leak a left-out row's target if columns outnumber rows
_LEAST_SQUARES = 1e-12  # for targets that never vary


def selection_loss(gp: ExactGP) -> float:
    """Compute the loss.

    :param gp: with the kernel and the noise to judge.
    :return: in nats, up to a constant.
    """
    N, Q = gp.alpha.shape
    share = _marginal_share(gp.targets)
    quadratic_form, squared_residuals = _sums_of_squares(gp)
    marginal = N * np.log(quadratic_form) + gp.log_determinant
    leave_one_out = N * np.log(squared_residuals)
    return 0.5 * Q * (share * marginal + (1 - share) * leave_one_out)


def view_kernel(logs: np.ndarray, columns: int) -> ViewKernel:
    """Make the kernel that a point of the search stands for.

    :param logs: the log noise; the log odds of the linear part against the Matern part; the log lengthscale; and
        perhaps each column's log factor on it.
    :param columns: D.
    :return: the kernel.
    """
    linear_share = expit(logs[1])
    lengthscale = np.exp(logs[2])
    factors = np.exp(logs[3:]) if len(logs) > 3 else np.ones(columns)
    return ViewKernel(_CONSTANT, linear_share * lengthscale**2, 1 - linear_share, lengthscale * factors)


def view_loss(x: np.ndarray, targets: TargetRows) -> Loss:
    """Make the loss of one view's GP.

    :param x: the scaled view, [N, D].
    :param targets: without gaps.
    :return: the loss and its gradient, as a function of the `logs` of `view_kernel`.
    """
    unscaled = _products_and_distances(x)

    def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
        noise = np.exp(logs[0])
        linear_share = expit(logs[1])
        lengthscale = np.exp(logs[2])
        is_by_column = len(logs) > 3
        u = x * np.exp(-logs[3:]) if is_by_column else x
        products, distances = _products_and_distances(u) if is_by_column else unscaled
        r = distances / lengthscale
        matern, decay = matern32(r)
        gp = ExactGP(_CONSTANT + linear_share * products + (1 - linear_share) * matern, noise, targets)

        dK = _covariance_gradient(gp)
        slope = (1 - linear_share) * dK * decay  # the derivative by -r^2 / 2
        d_noise = noise * dK.diagonal() @ (1 / targets.weights)
        d_share = linear_share * (1 - linear_share) * np.einsum("ij,ij->", dK, products - matern)
        d_lengthscale = np.einsum("ij,ij,ij->", slope, r, r)
        gradient = np.array([d_noise, d_share, d_lengthscale])
        if is_by_column:
            slope *= 3 / lengthscale**2
            through_lengths = (slope.sum(0) + slope.sum(1)) @ u**2
            through_products = 2 * np.sum(u * ((slope + linear_share * dK) @ u), 0)
            gradient = np.r_[gradient, through_lengths - through_products]
        return selection_loss(gp), gradient

    return loss


def sum_loss(kernels: Sequence[np.ndarray], targets: TargetRows) -> Loss:
    """Make the loss of a GP with a weighted sum of fixed kernels.

    :param kernels: their matrices, [N, N] each.
    :param targets: without gaps.
    :return: the loss and its gradient, as a function of the log noise and then the log weights.
    """
    stacked = np.array(kernels)

    def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
        values = np.exp(logs)
        gp = ExactGP(np.tensordot(values[1:], stacked, 1), values[0], targets)
        dK = _covariance_gradient(gp)
        d_noise = dK.diagonal() @ (1 / targets.weights)
        return selection_loss(gp), values * np.r_[d_noise, np.tensordot(stacked, dK, 2)]

    return loss


def _covariance_gradient(gp: ExactGP) -> np.ndarray:
    """[N, N]: the derivative of `selection_loss` by the covariance."""
    N, Q = gp.alpha.shape
    share = _marginal_share(gp.targets)
    quadratic_form, squared_residuals = _sums_of_squares(gp)
    d_residuals = (1 - share) * N * Q / squared_residuals * gp.targets.weights[:, None] * gp.residuals
    gradient = gp.covariance_gradient(d_residuals)
    gradient += 0.5 * share * Q * gp.precision
    gradient -= (0.5 * share * Q * N / quadratic_form * gp.alpha) @ gp.alpha.T
    return gradient


def _products_and_distances(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    products = x @ x.T
    return products, matern_distances(products, products.diagonal(), products.diagonal())


def _marginal_share(targets: TargetRows) -> float:
    """The marginal likelihood takes the rows' noise to be independent, which it is not within a group."""
    return 0.5 if len(np.unique(targets.groups)) == len(targets) else 0.0


def _sums_of_squares(gp: ExactGP) -> tuple[float, float]:
    """y^T C^-1 y, and the weighted sum of the squared leave-one-out residuals."""
    quadratic_form = np.sum(gp.alpha * gp.targets.y)
    squared_residuals = np.sum(gp.targets.weights @ gp.residuals**2)
    return quadratic_form + _LEAST_SQUARES, squared_residuals + _LEAST_SQUARES
