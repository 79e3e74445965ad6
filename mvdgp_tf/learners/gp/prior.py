"""A GP layer's prior over its training inputs, as features for the learners and as a variance for the layer.

n counts rows, M inducing points, D columns, P features and Q outputs.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from mvdgp_tf.data.privacy.microaggregation import CLUSTER_ROWS
from mvdgp_tf.layers.kernels import ViewKernel, matern32
from mvdgp_tf.learners.gp.leave_one_out import cholesky
from mvdgp_tf.learners.gp.regression import FeatureRegression, fitc_noises
from mvdgp_tf.learners.targets import TargetRows

JITTER = 1e-9
"""On the diagonal of Kuu, as a share of it. Collinear views need their directions of small variance."""

_MOST_VARIANCE_POINTS = 256
_MOST_KEPT_CELLS = 5_000_000


class Coefficients(NamedTuple):
    """The function k(x, Z) alpha + x A + b."""

    alpha: np.ndarray  # [M, Q]
    A: np.ndarray  # [D, Q]
    b: np.ndarray  # [Q]


class Features(NamedTuple):
    """The kernel is about `matrix` times its transpose, with `unexplained` on the diagonal.

    The constant and the linear part are exact, as a weight for each column, and so need no inducing point. The Matern
    part goes through the first m of them (Williams and Seeger, 2001).
    """

    matrix: np.ndarray  # [n, 1 + D + m]
    unexplained: np.ndarray  # [n]
    linear_std: np.ndarray  # [D], of the columns' weights
    L: np.ndarray  # [m, m], the Cholesky factor of the Matern part between those points


@dataclass(frozen=True)
class LayerPrior:
    """A kernel with its inducing points, and the rows that it is fitted to."""

    x: np.ndarray  # [n, D]
    targets: TargetRows
    kernel: ViewKernel
    noise: float
    Z: np.ndarray  # [M, D], in an order in which the first are a fair sample
    keeps_rows: bool
    """Whether Z are rows. If not, they come from averages of rows."""

    @property
    def variance_points(self) -> np.ndarray:
        """Those of Z that the layer's variance rests on. The others serve only its mean."""
        return self.Z if self.keeps_rows else self.Z[:_MOST_VARIANCE_POINTS]

    def features(self, points: int | None = None) -> Features:
        """Compute the features. They are kept only if they are small, since they can take 200 MB.

        :param points: how many of the inducing points to use; by default all.
        :return: the features of the rows.
        """
        is_small = len(self.x) * (len(self.Z) + self.x.shape[1]) <= _MOST_KEPT_CELLS
        return self._all_features if is_small and points is None else self._features(points)

    @cached_property
    def _all_features(self) -> Features:
        return self._features(None)

    def _features(self, points: int | None) -> Features:
        kernel = self.kernel
        matern = ViewKernel(0.0, 0.0, 1.0, kernel.lengthscales)
        Z = self.Z[:points]
        L = cholesky(matern(Z), np.full(len(Z), JITTER))
        local = solve_triangular(L, matern(self.x, Z).T, lower=True, check_finite=False).T  # [n, m]
        unexplained = np.maximum(1 - np.einsum("nm,nm->n", local, local), 0.0)

        # Between rows that lie far apart the Matern part is nearly linear, so the columns' weights can take over
        # what the inducing points miss, up to its slope at the usual distance. There r = sqrt(3 |x - z|^2), with
        # |x - z|^2 = 2 mean_square, and the slope in <x, z> is 3 exp(-r).
        mean_square = np.einsum("nd,nd->d", self.x, self.x) @ kernel.lengthscales**-2 / len(self.x)
        _, decay = matern32(np.sqrt(6 * mean_square))
        taken_over = min(3 * decay * mean_square, unexplained.mean())
        linear_variance = kernel.linear_variance
        if taken_over > 0:
            linear_variance += kernel.variance * taken_over / mean_square
            unexplained *= max(1 - taken_over / unexplained.mean(), 0.0)

        linear_std = np.sqrt(linear_variance) / kernel.lengthscales
        constant = np.full((len(self.x), 1), np.sqrt(kernel.constant))
        matrix = np.hstack([constant, self.x * linear_std, np.sqrt(kernel.variance) * local])
        return Features(matrix, kernel.variance * unexplained, linear_std, L)

    def coefficients(self, features: Features, w: np.ndarray) -> Coefficients:
        """Write a weighted sum of the features as the layer computes it.

        :param features: as `features` gave them.
        :param w: their weights, [P, Q].
        :return: the same function.
        """
        kernel = self.kernel
        constant, linear, local = np.split(w, [1, 1 + self.x.shape[1]])
        alpha = np.zeros((len(self.Z), w.shape[1]))
        alpha[: len(local)] = solve_triangular(features.L, local, lower=True, trans="T") / np.sqrt(kernel.variance)
        # The layer's kernel brings a constant and a linear part with alpha, which are taken off again.
        through_kernel = (kernel.linear_variance / kernel.lengthscales**2)[:, None] * (self.Z.T @ alpha)
        A = features.linear_std[:, None] * linear - through_kernel
        b = np.sqrt(kernel.constant) * constant[0] - kernel.constant * alpha.sum(0)
        return Coefficients(alpha, A, b)

    @property
    def row_noises(self) -> np.ndarray:
        """[n]: the noise variances under which the layer's covariance is fitted."""
        return self._layer_fit[0]

    @property
    def variance(self) -> np.ndarray:
        """[n]: the layer's variance at each row, had it not seen the row's group. All outputs share it."""
        return self._layer_fit[1]

    @cached_property
    def _layer_fit(self) -> tuple[np.ndarray, np.ndarray]:
        """The layer sends the whole kernel through Z, since a covariance between all columns would show the rows."""
        Z = self.variance_points
        Kuu = self.kernel(Z)
        L = cholesky(Kuu, np.full(len(Kuu), JITTER * Kuu.diagonal().mean()))
        A = solve_triangular(L, self.kernel(self.x, Z).T, lower=True, check_finite=False).T  # [n, M]
        unexplained = np.maximum(self.kernel.diagonal(self.x) - np.einsum("nm,nm->n", A, A), 0.0)
        noises = fitc_noises(unexplained, self.noise, self.targets.weights)
        fit = FeatureRegression(A).leave_one_out(replace(self.targets, y=np.zeros((len(A), 1))), noises)
        # A training row is nearer to an average that includes it than a new row would be.
        for_new_rows = 1.0 if self.keeps_rows else CLUSTER_ROWS / (CLUSTER_ROWS - 1)
        return noises, np.maximum(fit.variance, 0.0) + for_new_rows * unexplained
