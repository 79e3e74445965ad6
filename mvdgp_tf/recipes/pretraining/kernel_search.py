"""An SVGP's kernel, noise and linear mean, from a sample of the activations that it is to copy.

N counts rows, M inducing points, D input columns and Q outputs.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import euclidean_distances

from mvdgp_tf.inference.collapsed import Statistics, collapsed_bound
from mvdgp_tf.layers.features import Profile
from mvdgp_tf.models import initial_values

_STRETCHES = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0)
_VARIANCES = np.geomspace(0.02, 10.0, 16)
_NOISES = np.geomspace(1e-3, 1.0, 16)
_JITTER = 1e-5
_RIDGE = 0.01  # of the rows' mean squared distance from their mean


class KernelChoice(NamedTuple):
    """One point of the grid, with its collapsed bound."""

    bound: float
    lengthscales: np.ndarray
    variance: float
    noise: float


def search_kernel(
    profile: Profile,
    x: np.ndarray,
    residual: np.ndarray,
    Z: np.ndarray,
    relevance: np.ndarray,
    unit: float,
    least_noise: float,
) -> KernelChoice:
    """Try a grid of lengthscales, variances and noises.

    :param profile: the kind of kernel.
    :param x: the inputs, [N, D].
    :param residual: the targets less the mean function, [N, Q].
    :param Z: the inducing points, [M, D].
    :param relevance: to which the lengthscales are in inverse proportion, [D].
    :param unit: the variances and the noises are tried in multiples of it.
    :param least_noise: in that unit.
    :return: the choice with the highest collapsed bound.
    """
    relevance = relevance / initial_values.spread(x * relevance)
    centre = Z.mean(0)
    rows = (x - centre) * relevance
    points = (Z - centre) * relevance
    half_squares_fu = 0.5 * euclidean_distances(rows, points, squared=True)
    half_squares_uu = 0.5 * euclidean_distances(points, squared=True)
    variances, noises = np.meshgrid(unit * _VARIANCES, unit * np.maximum(_NOISES, least_noise))
    choices = []
    for stretch in _STRETCHES:
        Kuu = profile(-half_squares_uu / stretch**2)[0].numpy()
        Kfu = profile(-half_squares_fu / stretch**2)[0].numpy()
        L = np.linalg.cholesky(Kuu + _JITTER * np.eye(len(Z)))
        A = linalg.solve_triangular(L, Kfu.T, lower=True).T
        bounds = collapsed_bound(Statistics.of(A, residual), 1.0, noises, variances)
        best = bounds.argmax()
        choices.append(KernelChoice(bounds.flat[best], stretch / relevance, variances.flat[best], noises.flat[best]))
    return max(choices, key=lambda choice: choice.bound)


def ridge(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit y = x A + b by ridge regression.

    :param x: [N, D].
    :param y: [N, Q].
    :return: A [D, Q] and b [Q].
    """
    fit = Ridge(alpha=_RIDGE * initial_values.spread(x) ** 2, solver="cholesky").fit(x, y)
    return fit.coef_.reshape(y.shape[1], -1).T, np.ravel(fit.intercept_)
