"""The training rows, in the batches that the model learns from."""

from collections.abc import Iterator, Sequence

import numpy as np

from mvdgp_tf.data.sources import Rows

_STEPS_PER_EPOCH = 50


class NumberedRows(Rows):
    """Rows whose target is their number, which finds their q(x), and then their covariates.

    An epoch is the fewest whole passes that make 50 steps, so that a small fit is not spent on logs and checkpoints.
    """

    @classmethod
    def of(cls, rows: Rows) -> "NumberedRows":
        """Number the training rows.

        :param rows: The rows, with any covariates as their targets.
        :return: The same rows, with 0, 1, 2, ... before those.
        """
        return cls(rows.schemas, rows.views, np.c_[np.arange(rows.num_rows), rows.y], rows.weights, rows.groups)

    def subset(self, numbers: np.ndarray) -> "NumberedRows":
        """Choose rows to train on.

        :param numbers: Theirs, which they keep.
        :return: Those rows.
        """
        part = self.take(numbers)
        return NumberedRows(part.schemas, part.views, part.y, part.weights, part.groups)

    def whole_rows(self) -> list[bool]:
        """Find the views that a row has whole or not at all.

        :return: For each view, whether every row has all its cells or none.
        """
        gaps = ([np.isnan(view) for view in part.dense().views] for part in self.parts(self.chunk_size))
        return np.all([[(view == view[:, :1]).all() for view in part] for part in gaps], 0).tolist()

    def num_batches(self, batch_size: int) -> int:
        """Count the steps of an epoch.

        :param batch_size: The most rows in a step.
        :return: Their number.
        """
        per_pass = super().num_batches(batch_size)
        return per_pass * -(-_STEPS_PER_EPOCH // per_pass)

    def parts(self, batch_size: int, seed: Sequence[int] | None = None) -> Iterator[Rows]:
        """Go through the rows.

        :param batch_size: The most rows in a batch.
        :param seed: With one, the rows are shuffled for an epoch. Without, they make one pass in order.
        :return: The batches.
        """
        if seed is None:
            yield from super().parts(batch_size)
            return
        generator = np.random.default_rng(seed)
        per_pass = super().num_batches(batch_size)
        for _ in range(self.num_batches(batch_size) // per_pass):
            # Batches of even sizes: a last one of a few rows would give a wild natural gradient.
            yield from map(self.take, np.array_split(generator.permutation(self.num_rows), per_pass))
