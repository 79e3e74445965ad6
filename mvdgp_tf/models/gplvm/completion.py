"""Predicts a row's gaps from its observed cells, by GP regression among the decoder's versions of training rows.

One q(x) commits to one place, and a row that is unlike the training rows may put it far from them all. The regression
weighs many rows instead, and its variance knows how well these observed cells can tell each of these gaps. Far from
all those rows it follows trends that need not go on, while a kernel smoother stays among the values that they have.

N counts rows, A the decoded training rows and D all views' columns, standardised.
"""

import numpy as np
from scipy import linalg, special

_MOST_ROWS = 400  # each pattern of gaps takes a Cholesky factorisation of this size
_LENGTHSCALE = 2.0  # of the Laplace kernel, as a root mean square over the observed cells
_LINEAR_VARIANCE = 0.1  # beside the Laplace kernel's 1
_BANDWIDTH = 0.15  # of the squared distance to the nearest row, so that a row far from all of them averages many
_LEAST_DISTANCE = 1e-9  # a row may equal a decoded one, or have no observed cell
_ROWS_AT_ONCE = 1024


def complete(decoded: np.ndarray, y: np.ndarray, penalty: float) -> tuple[np.ndarray, np.ndarray]:
    """Fill gaps by a GP whose kernel is a constant, a linear and a Laplace one.

    :param decoded: The decoders' means at some training rows' q(x), [A, D].
    :param y: Rows with gaps, [N, D].
    :param penalty: The GP's noise variance, as a share of the Laplace kernel's.
    :return: The means and the variances, [N, D] each, which are 0 in the observed cells.
    """
    decoded = decoded[:: -(-len(decoded) // _MOST_ROWS)]
    all_products = decoded @ decoded.T
    mean = np.zeros_like(y)
    variance = np.zeros_like(y)
    rows_by_pattern: dict[bytes, list[int]] = {}
    for row, gaps in enumerate(np.isnan(y)):
        rows_by_pattern.setdefault(gaps.tobytes(), []).append(row)

    for rows in rows_by_pattern.values():
        gaps = np.isnan(y[rows[0]])
        count = max(np.sum(~gaps), 1)
        targets = decoded[:, gaps]
        new = np.nan_to_num(y[rows])
        products = (all_products - targets @ targets.T) / count  # [A, A], over the observed columns
        norms = np.diag(products)
        new_norms = np.square(new).sum(1) / count
        K = _kernel(products, norms[:, None] + norms) + penalty * np.eye(len(decoded))
        L = linalg.cholesky(K, lower=True, check_finite=False)
        cross = _kernel(decoded @ new.T / count, norms[:, None] + new_norms)  # [A, rows]
        cross = linalg.solve_triangular(L, cross, lower=True, check_finite=False)
        targets = linalg.solve_triangular(L, targets, lower=True, check_finite=False)

        left = _kernel(new_norms, 2.0 * new_norms) + penalty - np.square(cross).sum(0)
        amplitudes = np.square(targets).mean(0)  # of each column's kernel, by maximum likelihood
        mean[np.ix_(rows, gaps)] = cross.T @ targets
        variance[np.ix_(rows, gaps)] = np.outer(left, amplitudes)
    return mean, variance


def smooth(decoded: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Average the decoded rows that are near in a row's observed cells, by the Nadaraya-Watson estimator.

    :param decoded: The decoders' means at some training rows' q(x), [A, D].
    :param y: Rows with gaps, [N, D].
    :return: The weighted means and variances of the decoded rows, [N, D] each.
    """
    squares = np.square(decoded)
    mean = np.zeros_like(y)
    second_moment = np.zeros_like(y)
    for first in range(0, len(y), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        new = np.nan_to_num(y[rows])
        distances = ~np.isnan(y[rows]) @ squares.T - 2.0 * new @ decoded.T + np.square(new).sum(1, keepdims=True)
        nearest = np.maximum(distances.min(1, keepdims=True), _LEAST_DISTANCE)
        weights = special.softmax(-distances / (_BANDWIDTH * nearest), 1)  # [rows, A]
        mean[rows] = weights @ decoded
        second_moment[rows] = weights @ squares
    return mean, np.maximum(second_moment - np.square(mean), 0.0)


def _kernel(products: np.ndarray, summed_norms: np.ndarray) -> np.ndarray:
    distances = np.sqrt(np.maximum(summed_norms - 2.0 * products, 0.0))
    return 1.0 + _LINEAR_VARIANCE * products + np.exp(-distances / _LENGTHSCALE)
