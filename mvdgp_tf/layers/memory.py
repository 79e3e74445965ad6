"""What stands in for the views that a row lacks. S counts samples, N rows, V views and W the views' joined outputs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mvdgp_tf.keras import keras

MEMORY_ROWS = 512
_RIDGE = 0.1  # on the remembered rows' correlations, which come from few rows and may be singular
_SOLVER_STEPS = 48


class Donors(NamedTuple):
    """Remembered rows that lend their outputs to missing views."""

    rows: tf.Tensor  # [S, N or 1, W]
    scale: tf.Tensor  # [W], the remembered rows' standard deviations
    correlation: tf.Tensor  # [W, W]

    def fill(self, outputs: Sequence[tf.Tensor], present: tf.Tensor) -> list[tf.Tensor]:
        """The views' outputs, [S, N, width] each, with a draw wherever `present` [N, V] is False.

        By Matheron's rule, missing = donor + C_mo (C_oo + ridge)^-1 (observed - donor's observed).
        """
        joined, widths = tf.concat(list(outputs), -1), [output.shape[-1] for output in outputs]
        observed = tf.gather(present, np.repeat(np.arange(len(widths)), widths), axis=1)  # [N, W]
        mask = tf.cast(observed, joined.dtype)
        residual = tf.stop_gradient(mask * (joined - self.rows) / self.scale)
        shift = _times(_solve_observed(self.correlation, mask, residual), self.correlation)
        return tf.split(tf.where(observed, joined, tf.stop_gradient(self.rows + self.scale * shift)), widths, -1)


class ExactDonors(NamedTuple):
    """`Donors` for prediction. Rows that lack the same views share one solve, whatever the number of samples."""

    rows: tf.Tensor  # [S, 1, W]
    precision: tf.Tensor  # [W, W], of the remembered rows, with the ridge; float64

    @classmethod
    def of(cls, donors: Donors) -> "ExactDonors":
        scale, correlation = (tf.cast(part, tf.float64) for part in (donors.scale, donors.correlation))
        inverse = tf.linalg.inv(correlation + _RIDGE * tf.eye(scale.shape[0], dtype=tf.float64))
        return cls(donors.rows, inverse / (scale * scale[:, None]))

    def fill(self, outputs: Sequence[tf.Tensor], present: tf.Tensor) -> list[tf.Tensor]:
        """As in `Donors`. With the precision P, the rule reads missing = donor - P_mm^-1 P_mo (observed - donor's)."""
        widths, (samples, _, width) = [output.shape[-1] for output in outputs], self.rows.shape
        view_of_unit, lacking = np.repeat(np.arange(len(widths)), widths), tf.cast(~present, tf.float32)
        first_rows = tf.range(samples, dtype=tf.int64)[:, None] * tf.shape(present, tf.int64)[0]

        def fill_pattern(joined: tf.Tensor, pending: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            pattern = tf.gather(lacking, tf.argmax(pending))
            differences = tf.reduce_sum(tf.abs(lacking - pattern), 1)
            places = tf.reshape(first_rows + tf.where(differences < 0.5)[:, 0], [-1])
            units = tf.where(tf.gather(pattern, view_of_unit) > 0.5)[:, 0]
            coupling = tf.gather(self.precision, units)
            # The gain on the missing units themselves is 1, which cancels whatever they held.
            gain = tf.cast(tf.linalg.solve(tf.gather(coupling, units, axis=1), coupling), joined.dtype)
            rows, count = tf.gather(joined, places), tf.size(units)
            own = tf.reshape(tf.matmul(rows, gain, transpose_b=True), [samples, -1, count])
            shift = tf.matmul(self.rows[:, 0], gain, transpose_b=True)[:, None] - own
            selection = tf.cast(tf.equal(units[:, None], np.arange(width)), joined.dtype)
            rows += tf.matmul(tf.reshape(shift, [-1, count]), selection)
            joined = tf.tensor_scatter_nd_update(joined, places[:, None], tf.ensure_shape(rows, [None, width]))
            return joined, pending * tf.minimum(differences, 1.0)

        joined = tf.concat(list(outputs), -1)
        joined = joined if joined.shape[0] == samples else tf.tile(joined, [samples, 1, 1])
        joined, _ = tf.while_loop(
            lambda _, pending: tf.reduce_sum(pending) > 0.5,
            fill_pattern,
            (tf.reshape(joined, [-1, width]), tf.reduce_sum(lacking, 1)),
            shape_invariants=(tf.TensorShape([None, width]), tf.TensorShape([None])),
        )
        return tf.split(tf.reshape(joined, [samples, -1, width]), widths, -1)


class ViewMemory(keras.layers.Layer):
    """The views' outputs for the latest training rows.

    A missing view is drawn from this memory and moved by linear regression on the views that are present, so the gap
    becomes spread between samples.
    """

    def __init__(self, width: int, dtype: str) -> None:
        super().__init__(dtype=dtype)
        # Until a row has been seen, the memory holds a standard normal's draws.
        initial = np.random.RandomState(0).standard_normal((MEMORY_ROWS, width))
        self.rows = tf.Variable(initial, dtype=dtype, trainable=False, name="rows")
        self.rows_seen = tf.Variable(0, dtype=tf.int64, trainable=False, name="rows_seen")
        self.built = True

    def remember(self, joined: tf.Tensor) -> None:
        """Take in rows [N, W] and forget the oldest. Call it in cross-replica context."""
        self.rows.assign(tf.concat([tf.cast(joined, self.dtype), self.rows], 0)[:MEMORY_ROWS])
        self.rows_seen.assign_add(tf.shape(joined, tf.int64)[0])

    def remembered(self) -> tf.Tensor:
        return self.rows[: self._count()]

    def examples_by_view(self, widths: Sequence[int]) -> tuple[list[np.ndarray], np.ndarray]:
        """Each view's outputs [K, width] for the remembered rows, and that they have them all, [K, V]."""
        rows = self.remembered().numpy()
        return np.split(rows, np.cumsum(widths)[:-1], 1), np.ones((len(rows), len(widths)), bool)

    def donors(self, quantiles: tf.Tensor, order: tf.Tensor | None = None) -> Donors:
        """The rows that lie at `quantiles` [S, N or 1], from 0 to 1, of the memory in this order; in their dtype."""
        rows, count = tf.cast(self.rows, quantiles.dtype), self._count()
        chosen = tf.minimum(tf.cast(quantiles * tf.cast(count, quantiles.dtype), tf.int32), count - 1)
        return Donors(tf.gather(rows, chosen if order is None else tf.gather(order, chosen)), *self._moments(rows)[1:])

    def mean_donor(self) -> Donors:
        """One donor for all rows, which gives a missing view its expected value."""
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
        scale = tf.sqrt(tf.reduce_sum(tf.square(centred), 0) + 1e-12)
        standard = centred / scale
        return mean, scale, tf.matmul(standard, standard, transpose_a=True)


def _times(vectors: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
    samples, _, width = vectors.shape
    return tf.reshape(tf.matmul(tf.reshape(vectors, [-1, width]), matrix), [samples, -1, width])


def _solve_observed(correlation: tf.Tensor, mask: tf.Tensor, residual: tf.Tensor) -> tf.Tensor:
    """(C_oo + ridge)^-1 residual for each row's own observed units, by Chebyshev iteration.

    Each row has its own matrix. A fixed polynomial needs only products with C, and does not let rows affect each other.
    """
    # The eigenvalues lie between the ridge and the ridge plus tr(C^4)^(1/4).
    radius = 0.5 * tf.reduce_sum(tf.square(tf.matmul(correlation, correlation))) ** 0.25 + 1e-6
    centre = radius + _RIDGE

    def step(solution: tf.Tensor, residual: tf.Tensor, direction: tf.Tensor, rho: tf.Tensor) -> tuple[tf.Tensor, ...]:
        residual -= mask * _times(direction, correlation) + _RIDGE * direction
        next_rho = 1.0 / (2.0 * centre / radius - rho)
        next_direction = (next_rho * rho) * direction + (2.0 * next_rho / radius) * residual
        return solution + direction, residual, next_direction, next_rho

    start = (tf.zeros_like(residual), residual, residual / centre, radius / centre)
    return tf.while_loop(lambda *_: True, step, start, maximum_iterations=_SOLVER_STEPS)[0]
