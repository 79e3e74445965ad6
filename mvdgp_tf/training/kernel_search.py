"""An SVGP's kernel, noise and linear mean, from a sample of the activations that it is to copy."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from mvdgp_tf.inference.collapsed import Statistics, collapsed_bound
from mvdgp_tf.layers.features import Profile
from mvdgp_tf.models import start

_STRETCHES = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0)
_VARIANCES = np.geomspace(0.02, 10.0, 16)
_NOISES = np.geomspace(1e-3, 1.0, 16)


class KernelChoice(NamedTuple):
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
    floor: float,
) -> KernelChoice:
    """The best of a grid of lengthscales, variances and noises, by the collapsed bound on these rows.

    The lengthscales are in inverse proportion to `relevance` [D]. Variances are tried in multiples of `unit`, and
    noises from `floor` times that.
    """
    relevance = relevance / start.spread(x * relevance)
    centre = Z.mean(0)
    rows, points = (x - centre) * relevance, (Z - centre) * relevance
    cross, inducing = (_half_squared_distances(part, points) for part in (rows, points))
    gains, noises = np.meshgrid(unit * _VARIANCES, unit * np.maximum(_NOISES, floor))
    choices = []
    for stretch in _STRETCHES:
        Kuu, Kfu = (profile(-distances / stretch**2)[0].numpy() for distances in (inducing, cross))
        A = linalg.solve_triangular(np.linalg.cholesky(Kuu + 1e-5 * np.eye(len(Z))), Kfu.T, lower=True).T
        bounds = collapsed_bound(Statistics.of(A, residual), 1.0, noises, gains)
        best = bounds.argmax()
        choices.append(KernelChoice(bounds.flat[best], stretch / relevance, gains.flat[best], noises.flat[best]))
    return max(choices, key=lambda choice: choice.bound)


def ridge(x: np.ndarray, y: np.ndarray, strength: float = 0.01) -> tuple[np.ndarray, np.ndarray]:
    """A and b of y = x A + b. The penalty is `strength` times the rows' mean squared distance from their mean."""
    centred, targets, penalty = x - x.mean(0), y - y.mean(0), strength * start.spread(x) ** 2
    if x.shape[1] <= len(x):
        A = linalg.solve(centred.T @ centred + penalty * np.eye(x.shape[1]), centred.T @ targets, assume_a="pos")
    else:
        A = centred.T @ linalg.solve(centred @ centred.T + penalty * np.eye(len(x)), targets, assume_a="pos")
    return A, y.mean(0) - x.mean(0) @ A


def _half_squared_distances(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.maximum(0.5 * np.square(rows).sum(1)[:, None] + 0.5 * np.square(points).sum(1) - rows @ points.T, 0.0)
