"""The layer that joins the views, and stands in for those that a row lacks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mvdgp_tf.keras import keras

MEMORY_ROWS = 512
_RIDGE = 0.1  # on the remembered rows' correlations, which come from few rows and may be singular
_SOLVER_STEPS = 48


class Gaps(NamedTuple):
    """What it takes to fill in missing views, for S samples of N rows whose joined width is W."""

    present: tf.Tensor  # [N, V], Boolean
    donors: tf.Tensor  # [S, N or 1, W], remembered rows
    scale: tf.Tensor  # [W], the remembered rows' standard deviations
    correlation: tf.Tensor  # [W, W]


class ViewConcatenate(keras.layers.Layer):
    """Joins samples of the views' outputs along their last axis.

    The layer remembers the joined outputs of recent training rows. A missing view is drawn from that memory and
    moved by linear regression on the views that are present (Matheron's rule), so the gap becomes spread between
    samples.

    :param noise_variance: of Gaussian noise added to every joined unit. 1 gives the other reading of the paper's
        "unit variance".
    """

    def __init__(self, noise_variance: float = 0.0, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        if not noise_variance >= 0:
            raise ValueError(f"noise_variance must not be negative, but is {noise_variance}.")
        self.noise_variance = float(noise_variance)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "noise_variance": self.noise_variance}

    def build(self, input_shape: Any) -> None:
        shapes = input_shape.values() if isinstance(input_shape, dict) else input_shape
        self.widths = tuple(int(shape[-1]) for shape in shapes)
        # Until a row has been seen, the memory holds a standard normal's draws.
        initial = np.random.RandomState(0).standard_normal((MEMORY_ROWS, sum(self.widths)))
        self.memory = tf.Variable(initial, dtype=self.dtype, trainable=False, name="memory")
        self.rows_seen = tf.Variable(0, dtype=tf.int64, trainable=False, name="rows_seen")
        self.built = True

    def call(self, inputs: Any) -> tf.Tensor:
        """Join a list or dict of tensors, for use outside `MvDGP`."""
        joined = tf.concat(list(inputs.values() if isinstance(inputs, dict) else inputs), -1)
        if not self.noise_variance:
            return joined
        return self.add_noise(joined, tf.random.normal(tf.shape(joined), dtype=joined.dtype))

    def add_noise(self, joined: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        return joined + self.noise_variance**0.5 * draws

    def join(self, outputs: Sequence[tf.Tensor], gaps: Gaps | None = None) -> tf.Tensor:
        """[S, N, W] from the views' samples, each [S or 1, N, width]."""
        samples = max(output.shape[0] for output in outputs)
        tiled = [output if output.shape[0] == samples else tf.tile(output, [samples, 1, 1]) for output in outputs]
        joined = tf.concat(tiled, -1)
        if gaps is None:
            return joined
        observed = tf.gather(gaps.present, np.repeat(np.arange(len(self.widths)), self.widths), axis=1)  # [N, W]
        mask = tf.cast(observed, joined.dtype)
        residual = tf.stop_gradient(mask * (joined - gaps.donors) / gaps.scale)
        # missing = donor + C_mo (C_oo + ridge)^-1 (observed - donor's observed)
        shift = _times(_solve_observed(gaps.correlation, mask, residual), gaps.correlation)
        return tf.where(observed, joined, tf.stop_gradient(gaps.donors + gaps.scale * shift))

    def remember(self, joined: tf.Tensor) -> None:
        """Take in rows [N, W] and forget the oldest. Call it in cross-replica context."""
        self.memory.assign(tf.concat([tf.cast(joined, self.dtype), self.memory], 0)[:MEMORY_ROWS])
        self.rows_seen.assign_add(tf.shape(joined, tf.int64)[0])

    def remembered(self) -> tf.Tensor:
        return self.memory[: tf.where(self.rows_seen > 0, self.rows_seen, MEMORY_ROWS)]

    def draw_gaps(self, present: tf.Tensor, uniform: tf.Tensor) -> Gaps:
        """Gaps for training, with a donor for each of the uniform draws [S, N]."""
        rows = self.remembered()
        count = tf.shape(rows)[0]
        chosen = tf.minimum(tf.cast(uniform * tf.cast(count, uniform.dtype), tf.int32), count - 1)
        return Gaps(present, tf.gather(rows, chosen), *spread_of(rows))


def spread_of(rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The standard deviations [W] and correlations [W, W] of rows [R, W]."""
    centred = rows - tf.reduce_mean(rows, 0)
    scale = tf.sqrt(tf.reduce_mean(tf.square(centred), 0) + 1e-12)
    standard = centred / scale
    return scale, tf.matmul(standard, standard, transpose_a=True) / tf.cast(tf.shape(rows)[0], rows.dtype)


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
