"""A GP with every training row as an inducing point, of which a new row reads only its nearest.

N counts rows, D columns, Q outputs and K neighbours. The stored rows lie in B blocks of L that are close together.
"""

import gpflow
import numpy as np
import tensorflow as tf

from mvdgp_tf.layers.parameters import value

NEIGHBOURS = 16
_SEARCHED_BLOCKS = 16


class NeighbourMean(gpflow.mean_functions.Linear):
    """x A + b, plus the mean of a nearest-neighbour GP. It is the mean function of a view's layer on large data.

    :param points: the rows over the `lengthscales` [D], [B, L, D], with their `targets` [B, L, Q] and `noises` [B, L].
    :param centres: of the blocks, [B, D].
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
        self.lengthscales, self.centres, self.points, self.targets, self.noises = (
            gpflow.Parameter(part, trainable=False) for part in (lengthscales, centres, points, targets, noises)
        )

    def __call__(self, X: tf.Tensor) -> tf.Tensor:
        x = X / value(self.lengthscales)
        places = nearest(x, value(self.centres), value(self.points))
        points, targets, noises = (
            tf.gather_nd(value(part), places) for part in (self.points, self.targets, self.noises)
        )
        return super().__call__(X) + local_mean(points - x[:, None], targets, noises)


def nearest(
    x: tf.Tensor, centres: tf.Tensor, points: tf.Tensor, groups: tuple[np.ndarray, np.ndarray] | None = None
) -> tf.Tensor:
    """The places [N, K, 2] of the points that are nearest to x [N, D], among those of the blocks that are nearest.

    :param groups: of the rows [N] and of the points [B, L]. Points of a row's own group come last.
    """
    closeness = tf.matmul(x, centres, transpose_b=True) - 0.5 * tf.reduce_sum(tf.square(centres), 1)
    count, size = min(_SEARCHED_BLOCKS, centres.shape[0]), points.shape[1]
    blocks = tf.math.top_k(closeness, count).indices

    def distances(block: tf.Tensor) -> tf.Tensor:
        squares = tf.reduce_sum(tf.math.squared_difference(tf.gather(points, block), x[:, None]), 2)  # [N, L]
        return (
            squares if groups is None else tf.where(tf.gather(groups[1], block) == groups[0][:, None], np.inf, squares)
        )

    # A block at a time, which bounds the memory.
    found = tf.map_fn(distances, tf.transpose(blocks), fn_output_signature=x.dtype, parallel_iterations=1)
    best = tf.math.top_k(-tf.reshape(tf.transpose(found, [1, 0, 2]), [-1, count * size]), NEIGHBOURS).indices
    return tf.stack([tf.gather(blocks, best // size, batch_dims=1), best % size], 2)


def local_mean(offsets: tf.Tensor, targets: tf.Tensor, noises: tf.Tensor) -> tf.Tensor:
    """GP regression with the kernel 1 + Matern 3/2, [N, Q], from the neighbours' offsets [N, K, D] from each row."""

    def kernel(squares: tf.Tensor) -> tf.Tensor:
        r = tf.sqrt(3.0 * tf.maximum(squares, 1e-12))
        return 1.0 + (1.0 + r) * tf.exp(-r)

    squares = tf.reduce_sum(tf.square(offsets), 2)  # [N, K]
    between = squares[:, :, None] + squares[:, None] - 2.0 * tf.matmul(offsets, offsets, transpose_b=True)
    weights = tf.linalg.solve(kernel(between) + tf.linalg.diag(noises), kernel(squares)[..., None])
    return tf.reduce_sum(weights * targets, 1)
