"""Fixes the order, sign and rotation of the latent dimensions, which the bound leaves almost free.

The rows alone give a set of linear factors with sparse loadings, in which no seed has a part. The latent space is then
turned towards those, as in target rotation (Browne, 2001, "An overview of analytic rotation in exploratory factor
analysis"). A criterion on the model's own loadings would not do: factors of like strength swap places between seeds.

N counts rows, Q latent dimensions, K linear factors and D all views' columns.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from mvdgp_tf.models.gplvm.svd import svd_with_gaps

_MOST_STEPS = 500
_SHORTEST_STEP = 1e-6
_LEAST_CORRELATION = 0.7  # a linear factor that the latent space follows less well than this is no guide
_LEAST_LENGTH = 1e-6  # of what is left of a direction, below which it is rounding error


def linear_factors(views: Sequence[np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Rotate the principal components to sparse loadings.

    :param views: Standardised rows with gaps, [N, any] each.
    :param count: The most factors, K.
    :return: The rows' scores [N, K], of variance 1, and the loadings [D, K]. The factor that explains most of all
        cells comes first, and a factor's largest loadings are positive.
    """
    y = np.hstack(views)
    svd = svd_with_gaps(y, count, random_state=0)
    scores = svd.left * np.sqrt(len(y))
    loadings = svd.axes.T * svd.singular / np.sqrt(len(y))
    # A loading is known to about its standard error, so smaller ones count as 0.
    turn = sparse_rotation(loadings, [view.shape[1] for view in views], len(y) ** -0.5)
    turn = turn[:, np.argsort(-np.square(loadings @ turn).sum(0), kind="stable")]
    turn = turn * _signs(loadings @ turn)
    return scores @ turn, loadings @ turn


def sparse_rotation(loadings: np.ndarray, widths: Sequence[int], softness: float) -> np.ndarray:
    """Find the rotation under which the loadings are most likely, if each view and factor has a Laplace prior.

    With each prior's scale at its best, that minimises sum_vk D_v log mean_d |w_dk|. So a factor keeps to few views,
    and to few columns in them. The search is gradient projection (Jennrich, 2001, "A simple general procedure for
    orthogonal rotation").

    :param loadings: [D, K], view after view.
    :param widths: Each view's columns.
    :param softness: Rounds off the corner of |w|.
    :return: An orthogonal matrix, [K, K].
    """
    sizes = np.array(widths)[:, None]
    starts = np.cumsum(widths) - widths

    def cost_and_gradient(turn: np.ndarray) -> tuple[float, np.ndarray]:
        turned = loadings @ turn
        magnitudes = np.hypot(turned, softness)
        scales = np.add.reduceat(magnitudes, starts) / sizes  # [views, K]
        slopes = turned / magnitudes / np.repeat(scales, widths, 0)
        return float(np.sum(sizes * np.log(scales))) / len(loadings), loadings.T @ slopes / len(loadings)

    turn = np.eye(loadings.shape[1])
    cost, gradient = cost_and_gradient(turn)
    step = 1.0
    for _ in range(_MOST_STEPS):
        tangent = gradient - turn @ gradient.T @ turn
        candidate = linalg.polar(turn - step * tangent)[0]
        new_cost, new_gradient = cost_and_gradient(candidate)
        if new_cost < cost:
            turn = candidate
            cost = new_cost
            gradient = new_gradient
            step *= 1.5
        else:
            step /= 2.0
        if step < _SHORTEST_STEP:
            break
    return turn


def canonical_rotation(latents: np.ndarray, variances: np.ndarray, views: Sequence[np.ndarray]) -> np.ndarray:
    """Choose the axes of a latent space.

    The space is whitened first, since fits also differ by a shear. So the rotation is an oblique one.
    Each linear factor in turn takes the direction that covaries most with it, among those that are left. Where the
    data bend, few do. The rest of the space keeps as close to the model's own axes as it can, the widest first.

    :param latents: The means of some training rows' q(x), [N, Q].
    :param variances: Their variances, [N, Q].
    :param views: Those rows, standardised, [N, any] for each view.
    :return: An invertible matrix [Q, Q], by which to multiply the latents. Each axis keeps a prior variance of 1.
    """
    x = latents - latents.mean(0)
    spectrum, vectors = np.linalg.eigh(x.T @ x / len(x) + np.diag(variances.mean(0)))
    whitening = vectors / np.sqrt(spectrum) @ vectors.T
    x = x @ whitening
    free = np.eye(x.shape[1])  # projects on the directions that are left
    guided = []
    for scores in linear_factors(views, x.shape[1])[0].T:
        direction = free @ x.T @ scores / len(x)
        length = np.linalg.norm(direction)
        along = x @ direction
        if length > _LEAST_LENGTH and along @ scores > _LEAST_CORRELATION * np.linalg.norm(along) * len(x) ** 0.5:
            guided.append(direction / length)
            free = free - np.outer(guided[-1], guided[-1])

    # Pivoting takes the own axes of which most is left.
    others = linalg.qr(free, pivoting=True)[0][:, : x.shape[1] - len(guided)]
    covariances = np.nan_to_num(np.hstack(views)).T @ x @ others  # [D, the rest]
    others = others * _signs(covariances)
    others = others[:, np.argsort(-np.square(covariances).sum(0), kind="stable")]
    rotation = whitening @ np.column_stack([*guided, others])
    return rotation / np.linalg.norm(rotation, axis=0)


def _signs(loadings: np.ndarray) -> np.ndarray:
    """1 or -1 for each factor, so that its largest loadings are positive. No near tie of two of them decides it."""
    return np.where(np.sum(loadings**3, 0) < 0, -1.0, 1.0)
