"""The views' outputs for recent training rows. S counts samples, N rows and W the views' joined outputs."""

import numpy as np
import tensorflow as tf

from mvdgp_tf.keras import keras
from mvdgp_tf.layers.fusion.donors import Donors

MEMORY_ROWS = 512
_LEAST_VARIANCE = 1e-12  # of a unit that never varied


class ViewMemory(keras.layers.Layer):
    """Lends the outputs of remembered rows to missing views, so that a gap becomes spread between samples.

    :param width: W.
    :param dtype: of the model's layers.
    """

    def __init__(self, width: int, dtype: str) -> None:
        super().__init__(dtype=dtype)
        # Until a row has been seen, the memory holds a standard normal's draws.
        initial = np.random.RandomState(0).standard_normal((MEMORY_ROWS, width))
        self.rows = tf.Variable(initial, dtype=dtype, trainable=False, name="rows")
        self.rows_seen = tf.Variable(0, dtype=tf.int64, trainable=False, name="rows_seen")
        self.built = True

    def remember(self, joined: tf.Tensor) -> None:
        """Take in rows and forget the oldest. Call it in cross-replica context.

        :param joined: [N, W].
        """
        self.rows.assign(tf.concat([tf.cast(joined, self.dtype), self.rows], 0)[:MEMORY_ROWS])
        self.rows_seen.assign_add(tf.shape(joined, tf.int64)[0])

    def replace_with(self, points: np.ndarray) -> None:
        """Forget every row, and hold these points in their place.

        :param points: [at most `MEMORY_ROWS`, W].
        """
        self.rows.assign(np.resize(points, self.rows.shape).astype(self.dtype))
        self.rows_seen.assign(len(points))

    def remembered(self) -> tf.Tensor:
        """Read the memory.

        :return: the rows in use, [K, W].
        """
        return self.rows[: self._count()]

    def donors(self, quantiles: tf.Tensor, order: tf.Tensor | None = None) -> Donors:
        """Pick rows by their place in the memory.

        :param quantiles: from 0 to 1, [S, N or 1].
        :param order: of the rows in use; by default the latest first.
        :return: the rows at those quantiles, in the quantiles' dtype.
        """
        rows = tf.cast(self.rows, quantiles.dtype)
        count = self._count()
        chosen = tf.minimum(tf.cast(quantiles * tf.cast(count, quantiles.dtype), tf.int32), count - 1)
        donors = tf.gather(rows, chosen if order is None else tf.gather(order, chosen))
        _, scale, correlation = self._moments(rows)
        return Donors(donors, scale, correlation)

    def mean_donor(self) -> Donors:
        """Give a missing view its expected value.

        :return: the mean row, as the one donor for all.
        """
        mean, scale, correlation = self._moments(tf.convert_to_tensor(self.rows))
        return Donors(mean[None, None], scale, correlation)

    def _count(self) -> tf.Tensor:
        return tf.cast(tf.where(self.rows_seen > 0, tf.minimum(self.rows_seen, MEMORY_ROWS), MEMORY_ROWS), tf.int32)

    def _moments(self, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The means [W], standard deviations [W] and correlations [W, W] of the rows in use."""
        # By weights, since XLA would compile a slice anew for every count.
        used = tf.cast(tf.range(MEMORY_ROWS)[:, None] < self._count(), rows.dtype)
        shares = used / tf.reduce_sum(used)
        mean = tf.reduce_sum(shares * rows, 0)
        centred = (rows - mean) * tf.sqrt(shares)
        scale = tf.sqrt(tf.reduce_sum(tf.square(centred), 0) + _LEAST_VARIANCE)
        standard = centred / scale
        return mean, scale, tf.matmul(standard, standard, transpose_a=True)
