"""The out-of-sample loss by which learners and views are weighed. N counts rows, Q outputs and P noise parameters."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mvdgp_tf.outcomes.head import Head, WorkingTargets

_LEAST_STD = 1e-12  # the gradient in the variance divides by it


class RowGradients(NamedTuple):
    """Each row's log density, and its derivatives."""

    log_density: np.ndarray  # [N]
    by_mean: np.ndarray  # [N, Q]
    by_variance: np.ndarray  # [N]
    by_noise: np.ndarray  # [N, P]


@dataclass(frozen=True)
class StackingLoss:
    """log E[p(y | f)] for a normal f, under the head's own likelihood."""

    head: Head
    working: WorkingTargets
    y: np.ndarray  # [N, T], as the likelihood sees them
    weights: np.ndarray  # [N]

    def log_density(self, mean: np.ndarray, variance: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Score predictions.

        :param mean: of f, [N, Q].
        :param variance: of f, [N].
        :param noise: [P].
        :return: [N].
        """
        with tf.device("CPU:0"):
            return self.head.stacking_log_density(*self._tensors(mean, variance, noise), self.y, 0.0).numpy()

    def gradients(self, mean: np.ndarray, variance: np.ndarray | None, noise: np.ndarray) -> RowGradients:
        """Differentiate the log density, with discrete targets smoothed as if one more row had an unknown one.

        :param mean: of f, [N, Q].
        :param variance: of f, [N]; None if f is certain.
        :param noise: [P].
        :return: the values and the derivatives, by row.
        """
        with tf.device("CPU:0"), tf.GradientTape(watch_accessed_variables=False) as tape:
            mean_tensor, std, noise_by_row = self._tensors(mean, variance, noise)
            watched = [mean_tensor, noise_by_row] if std is None else [mean_tensor, noise_by_row, std]
            tape.watch(watched)
            values = self.head.stacking_log_density(mean_tensor, std, noise_by_row, self.y, 1 / (len(self.y) + 1))
        # Each row has its own copy of every input, so the gradient of the sum holds every row's.
        by_mean, by_noise, *by_std = (
            part.numpy() for part in tape.gradient(values, watched, unconnected_gradients="zero")
        )
        by_variance = np.zeros(len(mean)) if std is None else (by_std[0] / (2 * std.numpy()))[:, 0]
        return RowGradients(values.numpy(), by_mean, by_variance, by_noise)

    def _tensors(
        self, mean: np.ndarray, variance: np.ndarray | None, noise: np.ndarray
    ) -> tuple[tf.Tensor, tf.Tensor | None, tf.Tensor]:
        std = None if variance is None else tf.constant(np.sqrt(variance[:, None]) + _LEAST_STD)
        return tf.constant(mean), std, tf.constant(np.tile(noise, (len(mean), 1)))
