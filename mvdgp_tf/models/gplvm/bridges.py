"""Predicts a view that a row lacks altogether, by GP regression from the views that it has.

Under q(x) alone, all that two views have in common must pass through their shared dimensions. Training gives those the
values that suit both views, so they promise more than one view can tell, and it drops weak links altogether. Here each
view is reduced to the directions in which its decoder varies, and leave-one-out errors decide how far to trust a link.
Those errors have a closed form: Rasmussen and Williams (2006), Gaussian Processes for Machine Learning, section 5.4.2.
Rows of one group are left out together, since a row's near copy would flatter every link.

N counts rows, A the training rows that are kept, D a view's columns and K its directions. Views are standardised.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypedDict

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances

KEPT_ROWS = 1000
_FEWEST_ROWS = 5
_FEWEST_GROUPS = 3
_BASIS_ROWS = 200
_WIDTHS = (0.25, 1.0, 4.0)  # of the RBF kernel, in units of the inputs' total variance
_PENALTIES = np.geomspace(1e-4, 1e3, 22)
_LEAST_VARIANCE = 1e-12  # inputs that are all equal must not be divided by 0
_LEAST_EIGENVALUE = 1e-8  # of a kernel matrix; below it lie rounding errors, which may be negative
_CONSTANT = 10.0  # a feature so large that the intercept is hardly penalised


class ViewScores(TypedDict):
    """A view's part in the regressions, in a form that a file can hold."""

    axes: np.ndarray  # [K, D], orthonormal
    scores: np.ndarray  # [A, K]; NaN in the rows that lack the view
    remainder: np.ndarray  # [D], the variance off the axes


def bridgehead(y: np.ndarray, decoded: np.ndarray, noise: float, count: int) -> ViewScores:
    """Reduce a view to its principal components under the decoder.

    :param y: Training rows with gaps, [A, D].
    :param decoded: The decoder's means at their q(x), [A, D].
    :param noise: The decoder's noise variance.
    :param count: K, the most directions to keep.
    :return: The directions, the rows' scores along them, and the variance that is left.
    """
    present = ~np.isnan(y).all(1)
    axes = np.linalg.svd(decoded, full_matrices=False)[2][:count]
    filled = np.where(np.isnan(y), decoded, y)
    scores = filled @ axes.T
    remainder = np.square(filled - scores @ axes)[present].sum(0) / max(present.sum() - len(axes), 1)
    # These rows chose the axes, so a new row is granted at least the noise that lies off them.
    floor = noise * np.maximum(1.0 - np.square(axes).sum(0), 0.0)
    return ViewScores(
        axes=axes, scores=np.where(present[:, None], scores, np.nan), remainder=np.maximum(remainder, floor)
    )


def cross(
    reduced: Sequence[ViewScores], filled: Sequence[np.ndarray], present: np.ndarray, groups: np.ndarray | None = None
) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
    """Predict each absent view from the present ones, wherever enough training rows link them.

    :param reduced: Each view's scores of the training rows.
    :param filled: The new rows without gaps, [N, D] for each view.
    :param present: Which views they have, [N, views].
    :param groups: Of the training rows, [A]; by default each is its own.
    :return: For each absent view and each set of present ones: the view, the rows, and their means and variances.
    """
    for pattern in np.unique(present[present.any(1) & ~present.all(1)], axis=0):
        rows = np.flatnonzero((present == pattern).all(1))
        given = np.flatnonzero(pattern)
        weights = {view: reduced[view]["axes"].shape[1] ** -0.5 for view in given}
        known = np.hstack([weights[view] * reduced[view]["scores"] for view in given])
        new = np.hstack([weights[view] * filled[view][rows] @ reduced[view]["axes"].T for view in given])
        for view in np.flatnonzero(~pattern):
            target = reduced[view]
            linked = ~np.isnan(target["scores"][:, 0]) & ~np.isnan(known).all(1)
            if linked.sum() >= _FEWEST_ROWS:
                own_groups = None if groups is None else groups[linked]
                fit = regress(np.nan_to_num(known[linked]), target["scores"][linked], new, own_groups)
                variance = np.sum((fit.errors.T @ fit.errors @ target["axes"]) * target["axes"], 0) / linked.sum()
                mean = fit.mean @ target["axes"]
                yield view, rows, mean, fit.relative_variance[:, None] * variance + target["remainder"]


class Regression(NamedTuple):
    """A fitted regression's answers for new rows, with its leave-one-out residuals."""

    mean: np.ndarray  # [N, K]
    errors: np.ndarray  # [A, K], leaving one group out
    relative_variance: np.ndarray  # [N], a row's predictive variance over that of a typical training row


def regress(x: np.ndarray, y: np.ndarray, new: np.ndarray, groups: np.ndarray | None = None) -> Regression:
    """Fit with the kernel whose leave-one-out error is least: a linear one, or one of some RBF kernels.

    :param x: The training inputs, [A, any].
    :param y: Their targets, [A, K].
    :param new: The inputs to predict for, [N, any].
    :param groups: Of the training rows, [A].
    :return: The best fit.
    """
    both = np.vstack([x, new]) / np.sqrt(max(x.var(0).sum(), _LEAST_VARIANCE))
    basis = np.linspace(0, len(x) - 1, min(len(x), _BASIS_ROWS)).astype(int)
    distances = euclidean_distances(both, both[basis], squared=True)
    candidates = [both, *(_rbf_features(np.exp(-0.5 * distances / width), basis) for width in _WIDTHS)]
    fits = (ridge(features[: len(x)], y, features[len(x) :], groups) for features in candidates)
    return min(fits, key=lambda fit: np.square(fit.errors).sum())


def ridge(x: np.ndarray, y: np.ndarray, new: np.ndarray, groups: np.ndarray | None = None) -> Regression:
    """Fit a ridge regression with an intercept, at the penalty whose leave-one-out error is least.

    `RidgeCV` would give no variances.

    :param x: The training features, [A, any].
    :param y: Their targets, [A, K].
    :param new: The features to predict for, [N, any].
    :param groups: Of the training rows, [A].
    :return: The best fit.
    """
    x = np.pad(x, [(0, 0), (0, 1)], constant_values=_CONSTANT)
    new = np.pad(new, [(0, 0), (0, 1)], constant_values=_CONSTANT)
    spectrum, rotation = np.linalg.eigh(x.T @ x)
    x = x @ rotation
    new = new @ rotation
    moment = x.T @ y
    blocks = _by_size(np.arange(len(x)) if groups is None or len(np.unique(groups)) < _FEWEST_GROUPS else groups)

    def at(penalty: float) -> Regression:
        inverse = 1.0 / (spectrum + penalty)
        weights = inverse[:, None] * moment
        errors = y - x @ weights
        inflation = 0.0
        for rows in blocks:
            # Without its own rows, a group's residuals grow by (I - H)^-1, for its block H of the hat matrix.
            growth = np.linalg.inv(np.eye(rows.shape[1]) - (x[rows] * inverse) @ x[rows].swapaxes(1, 2))
            errors[rows] = growth @ errors[rows]
            inflation += np.trace(growth, axis1=1, axis2=2).sum() / len(x)
        return Regression(new @ weights, errors, (1.0 + np.square(new) @ inverse) / inflation)

    return min(map(at, _PENALTIES), key=lambda fit: np.square(fit.errors).sum())


def _by_size(groups: np.ndarray) -> list[np.ndarray]:
    """For each size of group, the rows of all groups of that size: [groups, size]."""
    _, codes, counts = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.argsort(codes, kind="stable")
    return [order[counts[codes[order]] == size].reshape(-1, size) for size in np.unique(counts)]


def _rbf_features(kernel: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Features whose products are the Nyström approximation, from the kernel between all rows and those in `basis`."""
    spectrum, vectors = np.linalg.eigh(kernel[basis])
    return kernel @ (vectors / np.sqrt(np.maximum(spectrum, _LEAST_EIGENVALUE)))
