"""A view's kernel in the default model: constant + linear + Matern 3/2 (Rasmussen and Williams, 2006, section 4.2).

The formulas take `xp`, which is NumPy for the learners and TensorFlow for the layers.
N counts rows, M inducing points and D columns.
"""

from dataclasses import dataclass, replace
from types import ModuleType

import gpflow
import numpy as np
import tensorflow as tf

from mvdgp_tf.data.arrays import Array
from mvdgp_tf.layers.parameters import on_log_scale, value

_CELLS_IN_CACHE = 2**13  # the formula's temporary arrays are then reused, which makes it several times faster
LEAST_SQUARE = 1e-30  # rounding can take a squared distance below zero, and its root must have a gradient


def matern_distances(products: Array, x_squares: Array, z_squares: Array, xp: ModuleType = np) -> Array:
    """Compute r = sqrt(3) |x - z| from inner products.

    :param products: <x, z>, [..., N, M].
    :param x_squares: |x|^2, [..., N].
    :param z_squares: |z|^2, [..., M].
    :param xp: NumPy or TensorFlow.
    :return: [..., N, M].
    """
    # Not by slicing: tf2onnx can't convert an ellipsis that stands for no axis.
    squares = -6.0 * products + 3.0 * xp.expand_dims(x_squares, -1) + 3.0 * xp.expand_dims(z_squares, -2)
    return xp.sqrt(xp.maximum(squares, LEAST_SQUARE))


def matern32(r: Array, xp: ModuleType = np) -> tuple[Array, Array]:
    """Evaluate the Matern 3/2 kernel of unit variance.

    :param r: sqrt(3) times the distances.
    :param xp: NumPy or TensorFlow.
    :return: (1 + r) exp(-r); and exp(-r), which is its derivative by -r^2 / 2.
    """
    decay = xp.exp(-r)
    return (1.0 + r) * decay, decay


@dataclass(frozen=True)
class ViewKernel:
    """k(x, z) = constant + linear_variance <x / l, z / l> + variance Matern32(|x / l - z / l|), with l [D].

    The linear part serves wide and collinear views, and the Matern part what is local. One product gives both.
    """

    constant: float
    linear_variance: float
    variance: float
    lengthscales: np.ndarray

    def __call__(self, x: np.ndarray, z: np.ndarray | None = None) -> np.ndarray:
        """Evaluate the kernel in NumPy.

        :param x: [N, D].
        :param z: [M, D]; by default x itself.
        :return: [N, M].
        """
        x = x / self.lengthscales
        z = x if z is None else z / self.lengthscales
        x_squares = np.square(x).sum(1)
        z_squares = np.square(z).sum(1)
        kernel = x @ z.T
        rows_at_once = max(_CELLS_IN_CACHE // max(len(z), 1), 1)
        for start in range(0, len(x), rows_at_once):
            rows = slice(start, start + rows_at_once)
            kernel[rows] = self.from_products(kernel[rows], x_squares[rows], z_squares, np)
        return kernel

    def diagonal(self, x: np.ndarray) -> np.ndarray:
        """Evaluate k(x, x) in NumPy.

        :param x: [N, D].
        :return: [N].
        """
        return self.from_squares(np.square(x / self.lengthscales).sum(1))

    def from_products(self, products: Array, x_squares: Array, z_squares: Array, xp: ModuleType) -> Array:
        """Evaluate the kernel from the inner products of inputs that are divided by the lengthscales.

        :param products: [N, M].
        :param x_squares: [N].
        :param z_squares: [M].
        :param xp: NumPy or TensorFlow.
        :return: [N, M].
        """
        matern, _ = matern32(matern_distances(products, x_squares, z_squares, xp), xp)
        return self.variance * matern + self.linear_variance * products + self.constant

    def from_squares(self, squares: Array) -> Array:
        """Evaluate k(x, x) likewise.

        :param squares: |x / l|^2, [N].
        :return: [N].
        """
        return self.constant + self.linear_variance * squares + self.variance

    def times(self, factor: float) -> "ViewKernel":
        """Scale the kernel.

        :param factor: on every term.
        :return: the scaled kernel.
        """
        return replace(
            self,
            constant=factor * self.constant,
            linear_variance=factor * self.linear_variance,
            variance=factor * self.variance,
        )


class LinearPlusMatern(gpflow.kernels.Matern32):
    """A `ViewKernel` as a GPflow kernel, whose values are parameters.

    :param constant: the variance of the constant term.
    :param linear_variance: that of the linear term.
    :param variance: that of the Matern term.
    :param lengthscales: [D].
    """

    def __init__(
        self, constant: float, linear_variance: float, variance: float, lengthscales: np.ndarray, **kwargs: object
    ) -> None:
        super().__init__(**kwargs)
        self.constant = on_log_scale(constant)
        self.linear_variance = on_log_scale(linear_variance)
        self.variance = on_log_scale(variance)
        self.lengthscales = on_log_scale(lengthscales)

    def K(self, X: tf.Tensor, X2: tf.Tensor | None = None) -> tf.Tensor:
        kernel = self._values()
        x = X / kernel.lengthscales
        z = x if X2 is None else X2 / kernel.lengthscales
        return kernel.from_products(tf.matmul(x, z, transpose_b=True), _squares(x), _squares(z), tf)

    def K_diag(self, X: tf.Tensor) -> tf.Tensor:
        kernel = self._values()
        return kernel.from_squares(_squares(X / kernel.lengthscales))

    def __call__(self, X: tf.Tensor, X2: tf.Tensor | None = None, *, full_cov: bool = True, **_: object) -> tf.Tensor:
        # GPflow's own checks of shapes take longer to trace than the kernel.
        return self.K(X, X2) if full_cov else self.K_diag(X)

    def _values(self) -> ViewKernel:
        return ViewKernel(*map(value, (self.constant, self.linear_variance, self.variance, self.lengthscales)))


def _squares(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.square(x), -1)
