"""The kernel of a view in the pooled model."""

import gpflow
import numpy as np
import tensorflow as tf

from mvdgp_tf.layers.parameters import on_log_scale, value


class LinearPlusMatern(gpflow.kernels.Matern32):
    """constant + linear_variance <x / l, z / l> + variance Matern32(|x / l - z / l|), with lengthscales l [D].

    The linear part serves wide and collinear views, and the Matern part what is local. One product gives both.
    """

    def __init__(
        self, constant: float, linear_variance: float, variance: float, lengthscales: np.ndarray, **kwargs: object
    ) -> None:
        super().__init__(**kwargs)
        self.constant, self.linear_variance = on_log_scale(constant), on_log_scale(linear_variance)
        self.variance, self.lengthscales = on_log_scale(variance), on_log_scale(lengthscales)

    def K(self, X: tf.Tensor, X2: tf.Tensor | None = None) -> tf.Tensor:
        x = X / value(self.lengthscales)
        z = x if X2 is None else X2 / value(self.lengthscales)
        # Factors go on the rows, and the variance in the exponent, to spare passes over [N, M].
        products = tf.matmul(-6.0 * x, z, transpose_b=True)
        squares = products + 3.0 * tf.reduce_sum(tf.square(x), -1)[..., None] + 3.0 * tf.reduce_sum(tf.square(z), -1)
        r = tf.sqrt(tf.maximum(squares, 1e-30))
        matern = (1.0 + r) * tf.exp(tf.math.log(value(self.variance)) - r)
        return matern + (value(self.linear_variance) / -6.0) * products + value(self.constant)

    def K_diag(self, X: tf.Tensor) -> tf.Tensor:
        squares = tf.reduce_sum(tf.square(X / value(self.lengthscales)), -1)
        return value(self.constant) + value(self.linear_variance) * squares + value(self.variance)

    def __call__(self, X: tf.Tensor, X2: tf.Tensor | None = None, *, full_cov: bool = True, **_: object) -> tf.Tensor:
        # GPflow's own checks of shapes take longer to trace than the kernel.
        return self.K(X, X2) if full_cov else self.K_diag(X)
