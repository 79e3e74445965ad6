"""The part of a view's mean that lies on further inducing points than its layer's own.

A mean costs in proportion to its points, and a variance to their square, so the mean gets more of them: the decoupled
bases of Cheng and Boots (2017). N counts rows, D columns, M points and Q outputs.
"""

import numpy as np
import tensorflow as tf
from gpflow.mean_functions import MeanFunction

from mvdgp_tf.layers.kernels import LEAST_SQUARE, matern32
from mvdgp_tf.layers.parameters import fixed, value


class MaternExpansion(MeanFunction):
    """The sum over m of Matern32(|x / lengthscales - points_m|) coefficients_m.

    :param lengthscales: [D].
    :param points: for each point z, over the lengthscales already, (z, 1, |z|^2); [M, D + 2].
    :param coefficients: [M, Q].
    """

    def __init__(self, lengthscales: np.ndarray, points: np.ndarray, coefficients: np.ndarray) -> None:
        super().__init__()
        self.lengthscales = fixed(lengthscales)
        self.points = fixed(points)
        self.coefficients = fixed(coefficients)

    @classmethod
    def on(cls, points: np.ndarray, lengthscales: np.ndarray, coefficients: np.ndarray) -> "MaternExpansion":
        """Make the expansion on some points.

        :param points: over the lengthscales already, [M, D].
        :param lengthscales: [D].
        :param coefficients: [M, Q].
        :return: the function.
        """
        return cls(lengthscales, np.c_[points, np.ones(len(points)), np.square(points).sum(1)], coefficients)

    @property
    def cells_per_row(self) -> int:
        """The size of its largest intermediate result for one row."""
        return self.points.shape[0]

    def __call__(self, X: tf.Tensor) -> tf.Tensor:
        x = X / value(self.lengthscales)
        x_squares = tf.reduce_sum(tf.square(x), -1, keepdims=True)
        # One product gives r^2 = 3 (|x|^2 - 2 x.z + |z|^2), which saves three passes over [N, M].
        rows = 3.0 * tf.concat([-2.0 * x, x_squares, tf.ones_like(x_squares)], -1)
        r_squared = tf.matmul(rows, value(self.points), transpose_b=True)
        kernel, _ = matern32(tf.sqrt(tf.maximum(r_squared, LEAST_SQUARE)), tf)
        return tf.matmul(kernel, value(self.coefficients))
