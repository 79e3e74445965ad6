"""Draws of a missing view's outputs: a remembered row's, moved by regression on the views that are present.

This is Matheron's rule for a conditional Gaussian (Wilson et al., 2020). S counts samples, N rows, V views and W the
views' joined outputs, of which m are a row's missing ones and o its observed ones.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

_RIDGE = 0.1  # on the remembered rows' correlations, which come from few rows and may be singular
_SOLVER_STEPS = 48
_LEAST_RADIUS = 1e-6


class Donors(NamedTuple):
    """For training, where every row has a donor of its own and the step must compile with XLA."""

    rows: tf.Tensor  # [S, N or 1, W]
    scale: tf.Tensor  # [W], the remembered rows' standard deviations
    correlation: tf.Tensor  # [W, W]

    def fill(self, outputs: Sequence[tf.Tensor], present: tf.Tensor) -> list[tf.Tensor]:
        """Fill in by missing = donor + C_mo (C_oo + ridge)^-1 (observed - donor's observed).

        :param outputs: the views', [S, N, width] each.
        :param present: which views each row has, [N, V].
        :return: the outputs, with a draw for each missing view.
        """
        widths = [output.shape[-1] for output in outputs]
        joined = tf.concat(list(outputs), -1)
        observed = _by_unit(present, widths)  # [N, W]
        mask = tf.cast(observed, joined.dtype)
        residual = tf.stop_gradient(mask * (joined - self.rows) / self.scale)
        shift = _times(_solve_observed(self.correlation, mask, residual), self.correlation)
        drawn = tf.stop_gradient(self.rows + self.scale * shift)
        return tf.split(tf.where(observed, joined, drawn), widths, -1)


class ExactDonors(NamedTuple):
    """For prediction. Rows that lack the same views share one solve, whatever the number of samples."""

    rows: tf.Tensor  # [S, 1, W]
    precision: tf.Tensor  # [W, W], of the remembered rows, with the ridge; float64

    @classmethod
    def of(cls, donors: Donors) -> "ExactDonors":
        """Factorise once for all rows.

        :param donors: with one donor for each sample.
        :return: the same donors.
        """
        scale = tf.cast(donors.scale, tf.float64)
        correlation = tf.cast(donors.correlation, tf.float64)
        inverse = tf.linalg.inv(correlation + _RIDGE * tf.eye(scale.shape[0], dtype=tf.float64))
        return cls(donors.rows, inverse / (scale * scale[:, None]))

    def fill(self, outputs: Sequence[tf.Tensor], present: tf.Tensor) -> list[tf.Tensor]:
        """Fill in as `Donors.fill` does.

        :param outputs: the views', [S or 1, N, width] each.
        :param present: which views each row has, [N, V].
        :return: the outputs, [S, N, width] each.
        """
        return tf.split(self.fill_joined(outputs, present), [output.shape[-1] for output in outputs], -1)

    def fill_joined(self, outputs: Sequence[tf.Tensor], present: tf.Tensor) -> tf.Tensor:
        """Fill in by missing = donor - P_mm^-1 P_mo (observed - donor's observed), with the precision P.

        :param outputs: the views', [S or 1, N, width] each.
        :param present: which views each row has, [N, V].
        :return: the outputs side by side, [S, N, W].
        """
        widths = [output.shape[-1] for output in outputs]
        samples, _, width = self.rows.shape
        lacking = tf.cast(~present, tf.float64)
        joined = tf.concat(list(outputs), -1)
        if joined.shape[0] != samples:
            joined = tf.tile(joined, [samples, 1, 1])

        def filled(joined: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            gains, selections = (tf.cast(part, joined.dtype) for part in self._gains(lacking, widths))
            shifts = tf.matmul(self.rows[None, :, 0], gains, transpose_b=True)  # [N, S, K]
            shifts -= tf.matmul(_swap_leading_axes(joined), gains, transpose_b=True)
            joined += _swap_leading_axes(tf.matmul(shifts, selections))
            return tf.ensure_shape(joined, [samples, None, width]), tf.constant(False)

        # A loop of one turn or none, since a conditional does not survive the conversion to ONNX.
        has_gaps = tf.reduce_sum(lacking) > 0.5
        shapes = (tf.TensorShape([samples, None, width]), tf.TensorShape([]))
        return tf.while_loop(lambda _, go: go, filled, (joined, has_gaps), shape_invariants=shapes)[0]

    def _gains(self, lacking: tf.Tensor, widths: Sequence[int]) -> tuple[tf.Tensor, tf.Tensor]:
        """P_mm^-1 P_m, and the rows m of the identity; [N, K, W] each, padded with zeros to the most missing units K.

        The gain on the missing units themselves is 1, which cancels whatever they held.
        """
        # A pattern of missing views is told by a sum of whole numbers, which float64 holds exactly.
        tags = np.random.RandomState(0).randint(2**40, size=len(widths), dtype=np.int64).astype(float)
        distinct, pattern_of_row = tf.unique(tf.reduce_sum(lacking * tags, 1))
        blank = tf.zeros([tf.size(distinct), len(widths)], tf.float64)
        patterns = tf.tensor_scatter_nd_update(blank, pattern_of_row[:, None], lacking)
        missing = _by_unit(patterns, widths)  # [patterns, W]

        most_missing = tf.cast(tf.reduce_max(tf.reduce_sum(missing, 1)), tf.int32)
        slots = tf.cast(tf.range(most_missing), tf.float64)[:, None]  # [K, 1]
        ranks = missing * tf.cumsum(missing, 1)  # of each missing unit among them, from 1
        selection = tf.cast(tf.equal(ranks[:, None], slots + 1.0), tf.float64)
        P_m = tf.matmul(selection, self.precision[None])
        identity = tf.cast(tf.equal(slots, slots[:, 0]), tf.float64)
        padding = (1.0 - tf.reduce_sum(selection, 2, keepdims=True)) * identity
        gain = tf.linalg.solve(tf.matmul(P_m, selection, transpose_b=True) + padding, P_m)
        return tf.gather(gain, pattern_of_row), tf.gather(selection, pattern_of_row)


def _by_unit(by_view: tf.Tensor, widths: Sequence[int]) -> tf.Tensor:
    """From [N, V] to [N, W]."""
    return tf.gather(by_view, np.repeat(np.arange(len(widths)), widths), axis=1)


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
    radius = 0.5 * tf.reduce_sum(tf.square(tf.matmul(correlation, correlation))) ** 0.25 + _LEAST_RADIUS
    centre = radius + _RIDGE

    def step(solution: tf.Tensor, residual: tf.Tensor, direction: tf.Tensor, rho: tf.Tensor) -> tuple[tf.Tensor, ...]:
        residual -= mask * _times(direction, correlation) + _RIDGE * direction
        next_rho = 1.0 / (2.0 * centre / radius - rho)
        next_direction = (next_rho * rho) * direction + (2.0 * next_rho / radius) * residual
        return solution + direction, residual, next_direction, next_rho

    start = (tf.zeros_like(residual), residual, residual / centre, radius / centre)
    return tf.while_loop(lambda *_: True, step, start, maximum_iterations=_SOLVER_STEPS)[0]
