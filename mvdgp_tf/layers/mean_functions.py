"""The mean functions of GP layers, as plain weights that can be cast and exported.

N counts rows, D input columns, H hidden units and Q outputs.
"""

from typing import NamedTuple

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.mean_functions import Identity, Linear, MeanFunction, Zero

from mvdgp_tf.layers.parameters import value
from mvdgp_tf.layers.sparse import Input, as_dense, product


class NetworkMean(MeanFunction):
    """relu(x A_hidden + b_hidden) A + b: one block of the DNN.

    :param A_hidden: [D, H].
    :param b_hidden: [H].
    :param A: [H, Q].
    :param b: [Q].
    """

    def __init__(self, A_hidden: np.ndarray, b_hidden: np.ndarray, A: np.ndarray, b: np.ndarray) -> None:
        super().__init__()
        self.A_hidden = gpflow.Parameter(A_hidden)
        self.b_hidden = gpflow.Parameter(b_hidden)
        self.A = gpflow.Parameter(A)
        self.b = gpflow.Parameter(b)

    def __call__(self, X: tf.Tensor) -> tf.Tensor:
        """Evaluate the mean.

        :param X: the inputs, [..., N, D].
        :return: the means, [..., N, Q].
        """
        hidden = tf.nn.relu(X @ self.A_hidden + self.b_hidden)
        return hidden @ self.A + self.b


class PriorMean(NamedTuple):
    """A mean function that can be evaluated in any dtype, since a linear or network mean's weights are read out."""

    function: MeanFunction
    maps: tuple[tuple[tf.Tensor, tf.Tensor], ...]
    """The matrix and bias of each affine map, with a ReLU between them. Empty for any other kind of function."""

    @classmethod
    def of(cls, function: MeanFunction) -> "PriorMean":
        """Read out a mean function's weights.

        :param function: any of GPflow's or a user's. A subclass of a known one is called as it is.
        :return: the same mean, at the weights' present values.
        """
        pairs = []
        if type(function) is NetworkMean:
            pairs.append((function.A_hidden, function.b_hidden))
        if type(function) in (Linear, NetworkMean):
            pairs.append((function.A, function.b))
        return cls(function, tuple((value(A), value(b)) for A, b in pairs))

    def __call__(self, x: Input) -> tf.Tensor | None:
        """Evaluate the mean.

        :param x: the inputs, [N, D].
        :return: the means, [N, Q], in the dtype of x; or None for a mean of zero.
        """
        if type(self.function) is Zero:
            return None
        if type(self.function) is Identity:
            return as_dense(x)
        if not self.maps:
            variables = self.function.variables
            own_dtype = variables[0].dtype if variables else x.dtype
            mean = self.function(tf.cast(as_dense(x), own_dtype))
            return tf.cast(mean, x.dtype)
        for index, (A, b) in enumerate(self.maps):
            if index:
                x = tf.nn.relu(x)
            x = product(x, A)
            x = tf.nn.bias_add(x, b) if b.shape == A.shape[1:] else x + b
        return x
