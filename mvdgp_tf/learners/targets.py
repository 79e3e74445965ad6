"""The working targets that a learner fits, with the groups that are left out together. N counts rows, Q outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

_WEIGHT_IF_UNKNOWN = 1e-9  # a row stays in the matrices, with so much noise that it says nothing


class _Blocks(NamedTuple):
    """Where the cells of a matrix with one block per group lie in a compressed sparse matrix."""

    groups_by_size: list[np.ndarray]  # the rows [G, S] of the G groups of each size S
    order: np.ndarray
    columns: np.ndarray
    row_starts: np.ndarray


@dataclass(frozen=True)
class TargetRows:
    """Indexing it gives some of the rows."""

    y: np.ndarray  # [N, Q], NaN where unknown
    weights: np.ndarray  # [N]
    groups: np.ndarray  # [N], whole numbers from 0
    are_separate: bool = False
    """Whether each output is a quantity of its own, which may be pure noise while another is not."""

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: np.ndarray | slice) -> "TargetRows":
        return TargetRows(self.y[rows], self.weights[rows], self.groups[rows], self.are_separate)

    def by_known_rows(self) -> list[tuple[np.ndarray, "TargetRows"]]:
        """Split the outputs into sets that are known in the same rows.

        :return: for each set, best known first: the outputs' places, and their targets without gaps, in which the rows
            that lack them weigh next to nothing.
        """
        is_known = ~np.isnan(self.y)
        patterns, pattern_of_output = np.unique(is_known, axis=1, return_inverse=True)
        sets = []
        for pattern in np.argsort(-patterns.sum(0), kind="stable"):
            outputs = np.flatnonzero(pattern_of_output.ravel() == pattern)
            weights = self.weights * np.where(patterns[:, pattern], 1.0, _WEIGHT_IF_UNKNOWN)
            sets.append(
                (outputs, TargetRows(np.nan_to_num(self.y[:, outputs]), weights, self.groups, self.are_separate))
            )
        return sets

    def effective_share(self, x: np.ndarray) -> float:
        """Say how many independent rows each row is worth: 1 over the groups' design effect (Moulton, 1986).

        A hundred recordings of one patient say little more about new patients than one does, if both the target and
        the predictors hardly vary within a patient.

        :param x: the predictors, [N, D].
        :return: from 1 over the typical size of a group to 1.
        """
        _, groups, sizes = np.unique(self.groups, return_inverse=True, return_counts=True)
        if not 1 < len(sizes) < len(self):
            return 1.0
        membership = sparse.csr_array((np.ones(len(self)), (groups, np.arange(len(self)))))  # [groups, N]

        def intraclass_correlation(values: np.ndarray) -> float:
            """By the analysis of variance, averaged over the columns that vary."""
            centred = values - values.mean(0)
            total = np.einsum("nd,nd->d", centred, centred)
            within = total - np.sum(np.square(membership @ centred) / sizes[:, None], 0)
            shares_within = within[total > 0] / total[total > 0] * (len(self) - 1) / (len(self) - len(sizes))
            return max(1 - shares_within.mean(), 0.0) if len(shares_within) else 0.0

        typical_size = sizes @ sizes / len(self)
        return 1 / (1 + (typical_size - 1) * intraclass_correlation(x) * intraclass_correlation(np.nan_to_num(self.y)))

    def folds(self, count: int) -> np.ndarray:
        """Deal the groups into folds for cross-fitting.

        :param count: the most folds.
        :return: which rows each fold holds, [folds, N].
        """
        fold_of_row = self.groups % count
        return np.unique(fold_of_row)[:, None] == fold_of_row

    def block_diagonal(self, blocks: Callable[[np.ndarray], np.ndarray]) -> sparse.csr_array:
        """Build a matrix with a block for each group.

        :param blocks: from the rows [G, S] of the G groups of size S to their blocks, [G, S, S].
        :return: [N, N].
        """
        layout = self._blocks
        cells = np.concatenate([blocks(rows).ravel() for rows in layout.groups_by_size])
        return sparse.csr_array((cells[layout.order], layout.columns, layout.row_starts), shape=(len(self), len(self)))

    def group_products(self, a: np.ndarray, b: np.ndarray) -> sparse.csr_array:
        """Compute a b^T within each group.

        :param a: [N, K].
        :param b: [N, K].
        :return: [N, N], which is 0 between groups.
        """
        return self.block_diagonal(lambda rows: a[rows] @ b[rows].swapaxes(1, 2))

    @cached_property
    def _blocks(self) -> _Blocks:
        sizes = np.bincount(self.groups)[self.groups]  # of each row's group
        ranked = np.argsort(self.groups, kind="stable")
        by_size = [ranked[sizes[ranked] == size].reshape(-1, size) for size in np.unique(sizes)]
        rows = np.concatenate([np.repeat(groups, groups.shape[1]) for groups in by_size])
        columns = np.concatenate([np.tile(groups, groups.shape[1]).ravel() for groups in by_size])
        order = np.argsort(rows, kind="stable")
        return _Blocks(by_size, order, columns[order], np.r_[0, sizes.cumsum()])
