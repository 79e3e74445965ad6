"""The mean functions of GP layers, as plain weights that can be cast and exported."""

from typing import NamedTuple

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.mean_functions import Identity, Linear, MeanFunction, Zero

from mvdgp_tf.layers.parameters import value
from mvdgp_tf.layers.sparse import Input, as_dense, product


class NetworkMean(MeanFunction):
    """relu(x A_hidden + b_hidden) A + b: one block of the DNN."""

    def __init__(self, A_hidden: np.ndarray, b_hidden: np.ndarray, A: np.ndarray, b: np.ndarray) -> None:
        super().__init__()
        self.A_hidden, self.b_hidden = gpflow.Parameter(A_hidden), gpflow.Parameter(b_hidden)
        self.A, self.b = gpflow.Parameter(A), gpflow.Parameter(b)

    def __call__(self, X: tf.Tensor) -> tf.Tensor:
        return tf.nn.relu(X @ self.A_hidden + self.b_hidden) @ self.A + self.b


class PriorMean(NamedTuple):
    """A mean function that can be evaluated in any dtype, since a linear or network mean's weights are read out."""

    function: MeanFunction
    maps: tuple[tuple[tf.Tensor, tf.Tensor], ...]

    @classmethod
    def of(cls, function: MeanFunction) -> "PriorMean":
        pairs = [(function.A, function.b)] if type(function) in (Linear, NetworkMean) else []
        if type(function) is NetworkMean:
            pairs.insert(0, (function.A_hidden, function.b_hidden))
        return cls(function, tuple((value(A), value(b)) for A, b in pairs))

    def __call__(self, x: Input) -> tf.Tensor | None:
        """[N, Q] from x [N, D], in x's dtype; None for a mean of zero."""
        if type(self.function) in (Zero, Identity):
            return None if type(self.function) is Zero else as_dense(x)
        if not self.maps:
            own_dtype = next((variable.dtype for variable in self.function.variables), x.dtype)
            return tf.cast(self.function(tf.cast(as_dense(x), own_dtype)), x.dtype)
        for index, (A, b) in enumerate(self.maps):
            x = product(tf.nn.relu(x) if index else x, A)
            x = tf.nn.bias_add(x, b) if b.shape == A.shape[1:] else x + b
        return x
