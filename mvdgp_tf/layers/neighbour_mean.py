"""The mean of a GP that has every training row as an inducing point, of which a new row reads only its nearest.

N counts rows, D columns, Q outputs and K neighbours. The stored rows lie in B blocks of L that are close together.
"""

import gpflow
import numpy as np
import tensorflow as tf

from mvdgp_tf.layers.kernels import matern32, matern_distances
from mvdgp_tf.layers.parameters import value

NEIGHBOURS = 16
_SEARCHED_BLOCKS = 16
_LEAST_SQUARE = 1e-12  # a neighbour may be a copy of the row, and the distance must still have a gradient


class NeighbourMean(gpflow.mean_functions.Linear):
    """x A + b, plus the mean of a nearest-neighbour GP.

    :param A: [D, Q].
    :param b: [Q].
    :param lengthscales: [D].
    :param centres: of the blocks, [B, D].
    :param points: the stored rows over the lengthscales, [B, L, D].
    :param targets: theirs, [B, L, Q].
    :param noises: their noise variances, [B, L].
    """

    def __init__(
        self,
        A: np.ndarray,
        b: np.ndarray,
        lengthscales: np.ndarray,
        centres: np.ndarray,
        points: np.ndarray,
        targets: np.ndarray,
        noises: np.ndarray,
    ) -> None:
        super().__init__(A, b)
        self.lengthscales = gpflow.Parameter(lengthscales, trainable=False)
        self.centres = gpflow.Parameter(centres, trainable=False)
        self.points = gpflow.Parameter(points, trainable=False)
        self.targets = gpflow.Parameter(targets, trainable=False)
        self.noises = gpflow.Parameter(noises, trainable=False)

    def __call__(self, X: tf.Tensor) -> tf.Tensor:
        x = X / value(self.lengthscales)
        places = nearest(x, value(self.centres), value(self.points))
        offsets = tf.gather_nd(value(self.points), places) - x[:, None]
        targets = tf.gather_nd(value(self.targets), places)
        noises = tf.gather_nd(value(self.noises), places)
        return super().__call__(X) + local_mean(offsets, targets, noises)


def nearest(
    x: tf.Tensor, centres: tf.Tensor, points: tf.Tensor, groups: tuple[np.ndarray, np.ndarray] | None = None
) -> tf.Tensor:
    """Find each row's nearest points, among those of the blocks that are nearest to it.

    :param x: [N, D].
    :param centres: of the blocks, [B, D].
    :param points: [B, L, D].
    :param groups: of the rows [N] and of the points [B, L]. Points of a row's own group come last.
    :return: each neighbour's block and its place in it, [N, K, 2].
    """
    searched = min(_SEARCHED_BLOCKS, centres.shape[0])
    block_size = points.shape[1]
    closeness = tf.matmul(x, centres, transpose_b=True) - 0.5 * tf.reduce_sum(tf.square(centres), 1)
    blocks = tf.math.top_k(closeness, searched).indices  # [N, searched]

    def squared_distances(block: tf.Tensor) -> tf.Tensor:
        squares = tf.reduce_sum(tf.math.squared_difference(tf.gather(points, block), x[:, None]), 2)  # [N, L]
        if groups is None:
            return squares
        return tf.where(tf.gather(groups[1], block) == groups[0][:, None], np.inf, squares)

    # A block at a time, which bounds the memory.
    by_block = tf.map_fn(squared_distances, tf.transpose(blocks), fn_output_signature=x.dtype, parallel_iterations=1)
    squares = tf.reshape(tf.transpose(by_block, [1, 0, 2]), [-1, searched * block_size])
    best = tf.math.top_k(-squares, NEIGHBOURS).indices
    return tf.stack([tf.gather(blocks, best // block_size, batch_dims=1), best % block_size], 2)


def local_mean(offsets: tf.Tensor, targets: tf.Tensor, noises: tf.Tensor) -> tf.Tensor:
    """Predict each row from its neighbours, by GP regression with the kernel 1 + Matern 3/2.

    :param offsets: of the neighbours from each row, [N, K, D].
    :param targets: theirs, [N, K, Q].
    :param noises: their noise variances, [N, K].
    :return: [N, Q].
    """
    squares = tf.reduce_sum(tf.square(offsets), 2)  # [N, K]
    to_row = tf.sqrt(3.0 * tf.maximum(squares, _LEAST_SQUARE))
    between = matern_distances(tf.matmul(offsets, offsets, transpose_b=True), squares, squares, tf)  # [N, K, K]
    Kuf = 1.0 + matern32(to_row, tf)[0]
    Kuu = 1.0 + matern32(between, tf)[0]
    weights = tf.linalg.solve(Kuu + tf.linalg.diag(noises), Kuf[..., None])
    return tf.reduce_sum(weights * targets, 1)
