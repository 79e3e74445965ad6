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
        """As in `Donors`."""
        return tf.split(self.fill_joined(outputs, present), [output.shape[-1] for output in outputs], -1)

    def fill_joined(self, outputs: Sequence[tf.Tensor], present: tf.Tensor) -> tf.Tensor:
        """[S, N, W]. With the precision P, the rule reads missing = donor - P_mm^-1 P_mo (observed - donor's)."""
        widths, (samples, _, width) = [output.shape[-1] for output in outputs], self.rows.shape
        joined, lacking = tf.concat(list(outputs), -1), tf.cast(~present, tf.float64)
        joined = joined if joined.shape[0] == samples else tf.tile(joined, [samples, 1, 1])

        def filled(joined: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            gains, selections = (tf.cast(part, joined.dtype) for part in self._gains(lacking, widths))
            gaps = tf.matmul(self.rows[None, :, 0], gains, transpose_b=True)  # [N, S, K]
            gaps -= tf.matmul(_swap_leading_axes(joined), gains, transpose_b=True)
            joined += _swap_leading_axes(tf.matmul(gaps, selections))
            return tf.ensure_shape(joined, [samples, None, width]), tf.constant(False)

        # A loop of one turn or none, since a conditional does not survive the conversion to ONNX.
        start, shapes = (
            (joined, tf.reduce_sum(lacking) > 0.5),
            (tf.TensorShape([samples, None, width]), tf.TensorShape([])),
        )
        return tf.while_loop(lambda _, go: go, filled, start, shape_invariants=shapes)[0]

    def _gains(self, lacking: tf.Tensor, widths: Sequence[int]) -> tuple[tf.Tensor, tf.Tensor]:
        """P_mm^-1 P_m, and the rows m of the identity; [N, K, W] each, padded with zeros to the most missing units K.

        The gain on the missing units themselves is 1, which cancels whatever they held.
        """
        tags = np.random.RandomState(0).randint(2**40, size=len(widths), dtype=np.int64).astype(float)  # sums are exact
        distinct, pattern_of_row = tf.unique(tf.reduce_sum(lacking * tags, 1))
        blank = tf.zeros([tf.size(distinct), len(widths)], tf.float64)
        patterns = tf.tensor_scatter_nd_update(blank, pattern_of_row[:, None], lacking)
        by_unit = tf.gather(patterns, np.repeat(np.arange(len(widths)), widths), axis=1)  # [patterns, W]
        slots = tf.cast(tf.range(tf.cast(tf.reduce_max(tf.reduce_sum(by_unit, 1)), tf.int32)), tf.float64)[:, None]
        selection = tf.cast(tf.equal((by_unit * tf.cumsum(by_unit, 1))[:, None], slots + 1.0), tf.float64)
        coupling = tf.matmul(selection, self.precision[None])
        unused = (1.0 - tf.reduce_sum(selection, 2, keepdims=True)) * tf.cast(tf.equal(slots, slots[:, 0]), tf.float64)
        gain = tf.linalg.solve(tf.matmul(coupling, selection, transpose_b=True) + unused, coupling)
        return tf.gather(gain, pattern_of_row), tf.gather(selection, pattern_of_row)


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


def _swap_leading_axes(x: tf.Tensor) -> tf.Tensor:
    """[A, B, W] to [B, A, W]. A gather copies whole rows, several times as fast as a transpose moves cells."""
    places = tf.reshape(tf.range(tf.shape(x)[0] * tf.shape(x)[1]), tf.shape(x)[:2])
    return tf.gather(tf.reshape(x, [-1, x.shape[2]]), tf.transpose(places, [1, 0]))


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
