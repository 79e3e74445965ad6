"""The mean functions of GP layers, as plain weights that can be cast and exported."""

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.mean_functions import Identity, Linear, MeanFunction, Zero

Affine = tuple[tf.Tensor, tf.Tensor]


class NetworkMean(MeanFunction):
    """relu(x A_hidden + b_hidden) A + b: one block of the DNN."""

    def __init__(self, A_hidden: np.ndarray, b_hidden: np.ndarray, A: np.ndarray, b: np.ndarray) -> None:
        super().__init__()
        self.A_hidden, self.b_hidden = gpflow.Parameter(A_hidden), gpflow.Parameter(b_hidden)
        self.A, self.b = gpflow.Parameter(A), gpflow.Parameter(b)

    def __call__(self, X: tf.Tensor) -> tf.Tensor:
        return tf.nn.relu(X @ self.A_hidden + self.b_hidden) @ self.A + self.b


def affine_maps(function: MeanFunction) -> tuple[Affine, ...]:
    """The weights of a linear or network mean; none for any other."""
    if isinstance(function, NetworkMean):
        pairs = [(function.A_hidden, function.b_hidden), (function.A, function.b)]
    else:
        pairs = [(function.A, function.b)] if type(function) is Linear else []
    return tuple((tf.convert_to_tensor(A), tf.convert_to_tensor(b)) for A, b in pairs)


def add_mean(values: tf.Tensor, function: MeanFunction, maps: tuple[Affine, ...], x: tf.Tensor) -> tf.Tensor:
    """`values` [N, Q] plus the mean at x [N, D], in x's dtype."""
    if type(function) is Zero:
        return values
    if type(function) is Identity:
        return values + x
    if not maps:
        own_dtype = next((variable.dtype for variable in function.variables), x.dtype)
        return values + tf.cast(function(tf.cast(x, own_dtype)), x.dtype)
    for index, (A, b) in enumerate(maps):
        x = tf.matmul(tf.nn.relu(x) if index else x, A)
        x = tf.nn.bias_add(x, b) if b.shape == A.shape[1:] else x + b
    return values + x
