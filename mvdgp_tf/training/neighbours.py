"""Fits a view's nearest-neighbour GP to all the rows of large data, by leave-one-out."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from mvdgp_tf.layers.neighbours import NeighbourMean, local_mean, nearest
from mvdgp_tf.training.evidence.descent import descend

_BLOCK_ROWS = 128
_TUNING_ROWS = 3000
_ROUNDS = 2  # of finding neighbours under the lengthscales, then lengthscales for those neighbours
_PRIOR_WIDTH = 2.0
_LEAST_NOISE, _IGNORED = 1e-4, 1e12


@dataclass
class NeighbourGP:
    """For scaled rows x [N, D] with target codes [N, Q], weights [N] and groups [N]."""

    x: np.ndarray
    codes: np.ndarray
    weights: np.ndarray
    groups: np.ndarray

    def __post_init__(self) -> None:
        self.spread = np.where((std := self.x.std(0)) > 0, std, 1.0)
        self._set(np.r_[np.zeros(self.x.shape[1]), -1.0])

    def _set(self, z: np.ndarray) -> None:
        """The log lengthscales and log noise, in units of their prior's width."""
        self.z, (lengthscales, noise) = z, self._values(z)
        self.lengthscales, self.noise = lengthscales.numpy(), float(noise)
        self.blocks, self.is_padding = _blocks(self.x / self.lengthscales)
        self.points = self.x[self.blocks] / self.lengthscales

    def _values(self, z: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        values = tf.exp(_PRIOR_WIDTH * z)
        return self.spread * values[:-1], _LEAST_NOISE + values[-1]

    def _neighbours(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The offsets, codes and noise factors of these rows' neighbours in other groups."""
        groups = (self.groups[rows], self.groups[self.blocks])
        places = nearest(
            tf.constant(self.x[rows] / self.lengthscales), self.points.mean(1), tf.constant(self.points), groups
        )
        found = self.blocks[place := tuple(np.moveaxis(places.numpy(), 2, 0))]
        is_ignored = self.is_padding[place] | (self.groups[found] == self.groups[rows, None])
        return (
            self.x[found] - self.x[rows, None],
            self.codes[found],
            np.where(is_ignored, _IGNORED, 1 / self.weights[found]),
        )

    def tune(self, seed: int) -> None:
        rows = np.random.default_rng(seed).permutation(len(self.x))[:_TUNING_ROWS]
        for _ in range(_ROUNDS):
            self._set(self._best_for(rows, *self._neighbours(rows)))

    def _best_for(self, rows: np.ndarray, offsets: np.ndarray, codes: np.ndarray, factors: np.ndarray) -> np.ndarray:
        def loss(z: np.ndarray) -> tuple[float, np.ndarray]:
            with tf.GradientTape() as tape:
                tape.watch(given := tf.constant(z))
                lengthscales, noise = self._values(given)
                errors = local_mean(offsets / lengthscales, codes, noise * factors) - self.codes[rows]
                squares = tf.reduce_sum(self.weights[rows, None] * tf.square(errors))
                total = 0.5 * len(rows) * tf.math.log(squares + 1e-12) + tf.nn.l2_loss(given)
            return float(total), tape.gradient(total, given).numpy()

        return descend(loss, self.z, evaluations=12, tolerance=1.0)[0]

    def left_out(self, rows: np.ndarray) -> np.ndarray:
        """These rows' predictions from the other groups, [n, Q]."""
        offsets, codes, factors = self._neighbours(rows)
        return local_mean(offsets / self.lengthscales, codes, self.noise * factors).numpy()

    def mean_function(self, A: np.ndarray, b: np.ndarray, weight: float) -> NeighbourMean:
        """x A + b, plus `weight` times this GP's mean."""
        noises = self.noise * np.where(self.is_padding, _IGNORED, 1 / self.weights[self.blocks])
        targets = weight * self.codes[self.blocks]
        return NeighbourMean(A, b, self.lengthscales, self.points.mean(1), self.points, targets, noises)


def _blocks(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers [B, L], by halving each block along its widest column; and which of them only fill a block up."""
    blocks = [np.arange(len(points))]
    while len(blocks[0]) > _BLOCK_ROWS:
        ordered = (rows[np.argsort((part := points[rows])[:, part.var(0).argmax()])] for rows in blocks)
        blocks = [half for rows in ordered for half in np.array_split(rows, 2)]
    size, lengths = len(blocks[0]), np.array([len(rows) for rows in blocks])
    return np.stack([np.resize(rows, size) for rows in blocks]), np.arange(size) >= lengths[:, None]
