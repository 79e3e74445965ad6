"""The loss by which a GP's kernel and noise are chosen, with its gradients. N counts rows, D columns and Q outputs.

It is minus the mean of two log likelihoods, each at its best overall scale: the marginal likelihood, which is the
harder to fit by chance, and that of the leave-one-out residuals, which is the safer when the model is wrong
(Rasmussen and Williams, 2006, section 5.4).
"""

from collections.abc import Sequence
from typing import NamedTuple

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
    return _selection(gp).loss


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


class _Selection(NamedTuple):
    """The loss, with its derivatives by the three things that it is made of."""

    loss: float
    by_log_determinant: float
    by_quadratic_forms: np.ndarray  # [Q], by each output's y^T C^-1 y
    by_squared_residuals: np.ndarray  # [Q], by each output's weighted sum of them


def _selection(gp: ExactGP) -> _Selection:
    targets = gp.targets
    N, Q = gp.alpha.shape
    share = _marginal_share(targets)
    sums = np.array([np.sum(gp.alpha * targets.y, 0), targets.weights @ gp.residuals**2])  # [2, Q]
    is_separate = targets.are_separate and Q > 1
    if not is_separate:  # the outputs share one overall scale
        sums = np.repeat(sums.mean(1, keepdims=True), Q, 1)
    quadratic_forms, squared_residuals = sums + _LEAST_SQUARES
    losses = 0.5 * (
        share * (N * np.log(quadratic_forms) + gp.log_determinant) + (1 - share) * N * np.log(squared_residuals)
    )

    says = np.ones(Q)
    if is_separate:  # each output either follows this kernel or is pure noise, which must not blunt it for the others
        squares = targets.weights @ targets.y**2 + _LEAST_SQUARES
        as_noise = 0.5 * (N * np.log(squares) - share * np.log(targets.weights).sum())
        says = expit(as_noise - losses)
        losses = -np.logaddexp(-losses, -as_noise)
    return _Selection(
        loss=losses.sum(),
        by_log_determinant=0.5 * share * says.sum(),
        by_quadratic_forms=0.5 * share * N * says / quadratic_forms,
        by_squared_residuals=0.5 * (1 - share) * N * says / squared_residuals,
    )


def _covariance_gradient(gp: ExactGP) -> np.ndarray:
    """[N, N]: the derivative of `selection_loss` by the covariance."""
    selection = _selection(gp)
    d_residuals = 2 * selection.by_squared_residuals * gp.targets.weights[:, None] * gp.residuals
    gradient = gp.covariance_gradient(d_residuals)
    gradient += selection.by_log_determinant * gp.precision
    gradient -= (selection.by_quadratic_forms * gp.alpha) @ gp.alpha.T
    return gradient


def _products_and_distances(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    products = x @ x.T
    return products, matern_distances(products, products.diagonal(), products.diagonal())


def _marginal_share(targets: TargetRows) -> float:
    """The marginal likelihood takes the rows' noise to be independent, which it is not within a group."""
    return 0.5 if len(np.unique(targets.groups)) == len(targets) else 0.0
