"""The columns of one error stratum, and their tests. N counts rows, G groups, D columns and Q outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from mvdgp_tf.analysis.explaining.markers.grouped import deviations, group_sums
from mvdgp_tf.analysis.explaining.markers.score_test import (
    ROUNDING,
    ColumnTest,
    product_tests,
    residuals_of,
    score_test,
    winsorised,
)
from mvdgp_tf.data.views import Matrix
from mvdgp_tf.outcomes.base import TINY

DENSE_CELLS = 4_000_000
"""Of a matrix that a test builds: 32 MB, of which it holds a few at once."""

_PAIR_PRODUCTS = 4e9  # multiplications for the pairs, which allows every pair of 1,500 columns on 300 rows
_LEAST_LEFT = 1e-4  # of a column's variance beside the strong ones; with less it is a copy of them


@dataclass(frozen=True)
class IndependentColumns:
    """Columns [N, D] of independent rows. Sparse ones stay sparse, since their centre is subtracted from the results.

    :param x: the columns, with their gaps filled.
    :param gaps: a sparse mask of the cells that were filled.
    :param groups: [N], the rows that are centred together. Here that is all of them.
    """

    x: Matrix
    gaps: sparse.csc_matrix
    groups: np.ndarray

    @property
    def clusters(self) -> np.ndarray | None:
        """[N]: the rows that depend on each other, if any do."""
        return None

    @cached_property
    def _squares(self) -> Matrix:
        return _squared(self.x)

    @cached_property
    def _centre(self) -> np.ndarray:
        return np.ravel(self.x.mean(0))

    def sizes(self, known: np.ndarray) -> np.ndarray:
        """The centred columns' sums of squares.

        :param known: [N, Q], 1 for the rows that count.
        :return: [D, Q].
        """
        centre = self._centre[:, None]
        return np.maximum(self._squares.T @ known - 2 * centre * (self.x.T @ known) + centre**2 * known.sum(0), 0)

    def sandwich(self, residuals: np.ndarray) -> np.ndarray:
        """The variance of the sums of x r, whatever the variance of each row.

        :param residuals: [N, Q].
        :return: [D, Q].
        """
        return self.sizes(residuals**2)

    def standardised(self) -> "IndependentColumns":
        """Scale the columns.

        :return: the columns with a variance of 1, or as 0 where they do not vary.
        """
        variance = self.sizes(np.ones((len(self.groups), 1)))[:, 0] / len(self.groups)
        varies = variance > ROUNDING * np.ravel(self._squares.mean(0))
        scale = np.divide(1.0, np.sqrt(variance), out=np.zeros_like(variance), where=varies)
        return replace(self, x=self.x @ sparse.diags(scale) if sparse.issparse(self.x) else self.x * scale)

    def take(self, columns: Sequence[int] | np.ndarray) -> "IndependentColumns":
        """Choose columns.

        :param columns: their positions.
        :return: those columns, as an array.
        """
        chosen = self.x[:, columns]
        return replace(self, x=chosen.toarray() if sparse.issparse(chosen) else chosen, gaps=self.gaps[:, columns])

    def centred(self, columns: Sequence[int] | np.ndarray) -> np.ndarray:
        """Choose columns, and subtract their means.

        :param columns: their K positions.
        :return: [N, K].
        """
        return deviations(self.take(columns).x, self.groups)

    def test(self, codes: np.ndarray, strong: Sequence[int] = ()) -> ColumnTest:
        """The score test of a straight line.

        :param codes: [N, Q], which may be NaN.
        :param strong: the columns that first explain what they can.
        :return: each column's test.
        """
        basis = np.linalg.qr(self.centred(list(strong)))[0]
        known = (~np.isnan(codes)).astype(float)
        # The basis and the residuals are centred, so their products with x need no centring of x.
        residuals = residuals_of(codes, basis, self.groups)
        left = 1 - np.square(self.x.T @ basis).sum(1, keepdims=True) / len(codes)
        sizes = self.sizes(known) * np.where(left > _LEAST_LEFT, left, 0.0)
        freedom = known.sum(0) - np.count_nonzero(group_sums(known, self.groups), 0) - len(strong)
        return score_test(self.x.T @ residuals, sizes, self.sandwich(residuals) * left, residuals, freedom)

    def affordable(self, outputs: int) -> int:
        """Bound the cost of `products`.

        :param outputs: Q.
        :return: the number of columns whose pairs can all be tested.
        """
        return int(np.sqrt(_PAIR_PRODUCTS / (6 * outputs * max(len(self.groups), 300))))

    def products(
        self, codes: np.ndarray, tried: np.ndarray, strong: list[int]
    ) -> tuple[ColumnTest, ColumnTest, np.ndarray]:
        """Test the columns' squares and products.

        :param codes: [N, Q].
        :param tried: [K], the columns to test.
        :param strong: the columns that first explain what they can.
        :return: the test of each one's square, that of its best product, and its partner's place in `tried`.
        """
        return product_tests(self.centred(tried), codes, self.centred(strong))


class ColumnsWithinGroups(IndependentColumns):
    """Columns as deviations from the means of their `groups`, with the cluster sandwich of Liang and Zeger (1986)."""

    @property
    def clusters(self) -> np.ndarray:
        return self.groups

    def sizes(self, known: np.ndarray) -> np.ndarray:
        counts = np.maximum(group_sums(known, self.groups), 1)  # [G, Q]
        between = self.sandwich(known / np.sqrt(counts[self.groups]))
        return np.maximum(self._squares.T @ known - between, 0)

    def sandwich(self, residuals: np.ndarray) -> np.ndarray:
        totals = (group_sums(self.x, self.groups, weights) for weights in residuals.T)  # each [G, D]
        return np.stack([np.ravel(_squared(total).sum(0)) for total in totals], 1)

    def affordable(self, outputs: int) -> int:
        return max(int(np.sqrt(DENSE_CELLS / len(self.groups))), 2)

    def products(
        self, codes: np.ndarray, tried: np.ndarray, strong: list[int]
    ) -> tuple[ColumnTest, ColumnTest, np.ndarray]:
        x = self.take(tried).x
        x = winsorised((x - x.mean(0)) / (x.std(0) + TINY))
        count = len(tried)
        # A product's deviations are not the product of deviations, so every product is written out.
        written = (x[:, :, None] * x[:, None, :]).reshape(len(x), count**2)
        unexplained = residuals_of(codes, np.linalg.qr(self.centred(strong))[0], self.groups)
        columns = replace(self, x=written, gaps=sparse.csc_matrix(written.shape, dtype=bool))
        every = columns.test(np.where(np.isnan(codes), np.nan, unexplained))
        log_p = np.where(np.eye(count), np.inf, every.log_p.reshape(count, count) + np.log(max(count - 1, 1)))
        partners = log_p.argmin(1)
        best = np.arange(count) * count + partners
        squares = ColumnTest(*(part[:: count + 1] for part in every))
        return squares, ColumnTest(log_p.min(1), *(part[best] for part in every[1:])), partners


def _squared(x: Matrix) -> Matrix:
    return x.power(2) if sparse.issparse(x) else np.square(x)
