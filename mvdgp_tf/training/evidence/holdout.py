"""What a GP would have predicted for a row if it had not seen that row's group, without refitting it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

_UNKNOWN = 1e-9


@dataclass(frozen=True)
class Rows:
    """Target codes [N, Q], which are NaN where unknown, weights [N] and group numbers [N]."""

    codes: np.ndarray
    weights: np.ndarray
    groups: np.ndarray

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: np.ndarray | slice) -> "Rows":
        return Rows(self.codes[rows], self.weights[rows], self.groups[rows])

    def by_outputs(self) -> list[tuple[np.ndarray, "Rows"]]:
        """The outputs that are known in the same rows, each set with rows in which the others weigh next to nothing."""
        known = ~np.isnan(self.codes)
        patterns, which = np.unique(known, axis=1, return_inverse=True)
        sets = [np.flatnonzero(which.ravel() == index) for index in np.argsort(-patterns.sum(0), kind="stable")]
        weights = [self.weights * np.where(known[:, outputs[0]], 1.0, _UNKNOWN) for outputs in sets]
        return [
            (outputs, Rows(np.nan_to_num(self.codes[:, outputs]), part, self.groups))
            for outputs, part in zip(sets, weights, strict=True)
        ]

    def folds(self, count: int) -> np.ndarray:
        """[count or fewer, N], Boolean: which rows each fold holds. No group is split."""
        return np.unique(self.groups % count)[:, None] == self.groups % count

    def block_diagonal(self, blocks: Callable[[np.ndarray], np.ndarray]) -> sparse.csr_array:
        """[N, N] with a block per group. `blocks` maps the rows [G, S] of the groups of size S to [G, S, S]."""
        by_size, order, columns, starts = self._layout
        cells = np.concatenate([blocks(rows).ravel() for rows in by_size])
        return sparse.csr_array((cells[order], columns, starts), shape=(len(self), len(self)))

    @cached_property
    def _layout(self) -> tuple[list[np.ndarray], np.ndarray, np.ndarray, np.ndarray]:
        """The groups by size, and where their blocks' cells go in a compressed sparse matrix."""
        sizes = np.bincount(self.groups)[self.groups]
        ranked = np.argsort(self.groups, kind="stable")
        by_size = [ranked[sizes[ranked] == size].reshape(-1, size) for size in np.unique(sizes)]
        rows = np.concatenate([np.repeat(group, group.shape[1]) for group in by_size])
        columns = np.concatenate([np.tile(group, group.shape[1]).ravel() for group in by_size])
        order = np.argsort(rows, kind="stable")
        return by_size, order, columns[order], np.r_[0, sizes.cumsum()]

    def products(self, a: np.ndarray, b: np.ndarray) -> sparse.csr_array:
        """The groups' blocks of a b^T, for a and b [N, K]."""
        return self.block_diagonal(lambda rows: a[rows] @ b[rows].swapaxes(1, 2))


class Exact:
    """GP regression with the covariance C = gram + noise / weights."""

    def __init__(self, gram: np.ndarray, noise: float, rows: Rows) -> None:
        self.rows = rows
        factor = cholesky(gram, noise / rows.weights)
        self.log_determinant = 2 * np.log(factor.diagonal()).sum()
        lower = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
        self.precision = lower + lower.T
        np.fill_diagonal(self.precision, lower.diagonal())
        self.alpha = self.precision @ rows.codes
        # Given the other groups, y_g has the covariance (C^-1)_gg^-1, and misses its mean by that times alpha_g.
        self.covariance = rows.block_diagonal(lambda g: np.linalg.inv(self.precision[g[:, :, None], g[:, None]]))
        self.errors = self.covariance @ self.alpha

    def part(self, gram: np.ndarray) -> np.ndarray:
        """[N, Q]: the out-of-sample mean of one term of the kernel, K alpha - (K C^-1)_gg errors_g."""
        return gram @ self.alpha - self.rows.products(gram, self.precision) @ self.errors

    def alpha_without(self, group: int) -> np.ndarray:
        """[N, Q]: the coefficients had that group not been seen, alpha - (C^-1)_.g errors_g."""
        held = self.rows.groups == group
        return self.alpha - self.precision[:, held] @ self.errors[held]

    def by_covariance(self, by_errors: np.ndarray) -> np.ndarray:
        """A loss's derivative by C [N, N], from that by the errors [N, Q]."""
        u = self.covariance @ by_errors
        return self.precision @ (self.rows.products(u, self.errors) @ self.precision - u @ self.alpha.T)


@dataclass(frozen=True)
class Posterior:
    """The mean's coefficients [M, Q], and each row's out-of-sample mean [N, Q] and variance [N]."""

    alpha: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


def exact_posterior(gram: np.ndarray, noise: float, rows: Rows) -> Posterior:
    gp = Exact(gram, noise, rows)
    return Posterior(gp.alpha, rows.codes - gp.errors, gp.covariance.diagonal() - noise / rows.weights)


def row_noises(features: np.ndarray, prior_variance: np.ndarray, noise: float, weights: np.ndarray) -> np.ndarray:
    """[N]: each row's noise plus the prior variance that its whitened features [N, M] leave unexplained.

    Without that, rows that are not inducing points would be fitted as if they were, and leave-one-out would go wild.
    """
    unexplained = np.maximum(prior_variance - np.einsum("nm,nm->n", features, features), 0.0)
    return noise / weights + unexplained + 1e-4 * unexplained.max()  # which keeps the inducing rows' weights finite


def projected_posterior(cross: np.ndarray, prior_variance: np.ndarray, noise: float, rows: Rows) -> Posterior:
    """The fully independent training conditional, from the kernel [N, M] between all rows and the first M."""
    count = cross.shape[1]
    whiten = _inverse_factor(cross[:count], np.full(count, 1e-9))
    features = cross @ whiten.T
    noises = row_noises(features, prior_variance, noise, rows.weights)
    root = noises[:, None] ** -0.5
    features *= root
    decorrelate = _inverse_factor(features.T @ features, np.ones(count))
    features = features @ decorrelate.T  # the hat matrix H is now features features^T
    coefficients = features.T @ (root * rows.codes)
    inflation = rows.block_diagonal(  # (I - H_gg)^-1
        lambda g: np.linalg.inv(np.eye(g.shape[1]) - features[g] @ features[g].swapaxes(1, 2))
    )
    errors = inflation @ (root * rows.codes - features @ coefficients) / root
    variance = inflation.diagonal() * noises - noise / rows.weights
    return Posterior(whiten.T @ (decorrelate.T @ coefficients), rows.codes - errors, variance)


def cholesky(matrix: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """The lower factor of matrix + diag(diagonal), with as much jitter as rounding errors call for."""
    for jitter in (0.0, 1e-12, 1e-9, 1e-6):
        total = matrix.copy().T  # in LAPACK's order
        np.fill_diagonal(total, (1 + jitter) * matrix.diagonal() + diagonal)
        factor, failed = lapack.dpotrf(total, lower=True, overwrite_a=True)
        if not failed:
            return factor
    raise np.linalg.LinAlgError("A kernel matrix is not positive definite. Do the views hold infinite values?")


def _inverse_factor(matrix: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    return lapack.dtrtri(cholesky(matrix, diagonal), lower=True, overwrite_c=True)[0]
