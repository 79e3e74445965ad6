"""A batch of rows as a model takes it, and a worker's share of one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mvdgp_tf.data.views import Matrix


class Share(NamedTuple):
    """The replicas from `first` up to `stop` among all `replicas`. Each takes an even run of a global batch's rows."""

    first: Any = 0
    stop: Any = 1
    replicas: int = 1

    def bounds(self, rows: Any) -> tuple[Any, Any]:
        """Find these replicas' rows in a global batch.

        :param rows: The batch's size, as a number, an array or a tensor.
        :return: Where their rows start and where they stop, in the same type.
        """
        start = (rows * self.first + self.replicas - 1) // self.replicas
        stop = (rows * self.stop + self.replicas - 1) // self.replicas
        return start, stop


class Whole(NamedTuple):
    """What a worker's share must know of the global batch."""

    start: int
    rows: int
    complete: bool


class Batch(NamedTuple):
    """Float64 rows: a global batch, or one worker's share of it."""

    views: tuple[Any, ...]  # [N, D] each, raw; dense, unless a sparse view was asked to stay so
    y: Any  # [N, T]; T is 0 without targets
    weights: Any  # [N]
    whole: Whole | None = None

    @property
    def complete(self) -> bool:
        """Whether no cell is NaN. All workers must agree on it, since it picks the graph."""
        if self.whole is not None:
            return self.whole.complete
        return not any(np.isnan(np.sum(view.data if sparse.issparse(view) else view)) for view in self.views)

    def placed(self) -> Whole:
        """Locate these rows in their global batch.

        :return: `whole`, or what it would be if these rows are all of the batch.
        """
        return self.whole or Whole(0, len(self.weights), self.complete)

    @classmethod
    def joined(cls, batches: Sequence["Batch"]) -> "Batch":
        """Put batches end to end.

        :param batches: Batches of one size.
        :return: One batch of all their rows. Its `whole` is that of each.
        """
        views = tuple(map(stacked, zip(*(batch.views for batch in batches), strict=True)))
        y = np.concatenate([batch.y for batch in batches])
        weights = np.concatenate([batch.weights for batch in batches])
        whole = batches[0].placed()._replace(complete=all(batch.complete for batch in batches))
        return cls(views, y, weights, whole)


def stacked(parts: Sequence[Matrix]) -> Matrix:
    """Put matrices end to end.

    :param parts: Matrices of one width.
    :return: All their rows; sparse if any part is.
    """
    if any(map(sparse.issparse, parts)):
        return sparse.vstack([sparse.csr_matrix(part) for part in parts], format="csr")
    return np.concatenate(parts)
