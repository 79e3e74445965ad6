"""The part of a view's mean that lies on further inducing points than its layer's own.

A mean costs in proportion to its points, and a variance to their square, so the mean gets more of them: the decoupled
bases of Cheng and Boots (2017). N counts rows, D columns, M points and Q outputs.
"""

import numpy as np
import tensorflow as tf
from gpflow.mean_functions import MeanFunction

from mvdgp_tf.layers.kernels import matern32, matern_distances
from mvdgp_tf.layers.parameters import fixed, value


class MaternExpansion(MeanFunction):
    """The sum over m of Matern32(|x / lengthscales - points_m|) coefficients_m.

    :param lengthscales: [D].
    :param points: divided by the lengthscales already, [M, D].
    :param squares: their squared lengths, [M].
    :param coefficients: [M, Q].
    """

    def __init__(
        self, lengthscales: np.ndarray, points: np.ndarray, squares: np.ndarray, coefficients: np.ndarray
    ) -> None:
        super().__init__()
        self.lengthscales = fixed(lengthscales)
        self.points = fixed(points)
        self.squares = fixed(squares)
        self.coefficients = fixed(coefficients)

    @property
    def cells_per_row(self) -> int:
        """The size of its largest intermediate result for one row."""
        return self.points.shape[0]

    def __call__(self, X: tf.Tensor) -> tf.Tensor:
        x = X / value(self.lengthscales)
        products = tf.matmul(x, value(self.points), transpose_b=True)
        kernel, _ = matern32(matern_distances(products, tf.reduce_sum(tf.square(x), -1), value(self.squares), tf), tf)
        return tf.matmul(kernel, value(self.coefficients))
