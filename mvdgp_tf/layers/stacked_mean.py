"""The mean function of a view's layer to which learners have brought functions of their own."""

from collections.abc import Sequence

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.mean_functions import MeanFunction

from mvdgp_tf.layers.parameters import value


class StackedMean(gpflow.mean_functions.Linear):
    """x A + b, plus a weighted sum of K other mean functions, from D columns to Q outputs.

    :param A: [D, Q].
    :param b: [Q].
    :param functions: the others.
    :param stacking_weights: [K].
    """

    def __init__(
        self, A: np.ndarray, b: np.ndarray, functions: Sequence[MeanFunction], stacking_weights: np.ndarray
    ) -> None:
        super().__init__(A, b)
        self.functions = list(functions)
        self.stacking_weights = gpflow.Parameter(stacking_weights)

    def __call__(self, X: tf.Tensor) -> tf.Tensor:
        weights = tf.unstack(value(self.stacking_weights))
        terms = [weight * function(X) for weight, function in zip(weights, self.functions, strict=True)]
        return tf.matmul(X, value(self.A)) + value(self.b) + tf.add_n(terms)
