"""How the views' outputs vary together, from which a missing one is inferred. N counts rows, V views and Q outputs."""

import numpy as np
import tensorflow as tf

from mvdgp_tf.layers.fusion.view_pool import marginal_precision, precision_of

_LEAST_EIGENVALUE = 1e-3  # of the correlations
_LEAST_SQUARES = 1e-12  # of a view that says nothing


def view_covariance(outputs: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Estimate one covariance for all outputs, each pair of views from the rows that have both.

    :param outputs: [N, V, Q], centred, and 0 where a view is missing.
    :param present: which views each row has, [N, V].
    :return: [V, V], positive definite.
    """
    squares = np.square(outputs).sum(2).T @ present + _LEAST_SQUARES  # a view's, on the rows that have the other
    pairs = present.T.astype(float) @ present
    products = np.tensordot(outputs, outputs, ((0, 2), (0, 2)))
    correlation = products / np.sqrt(squares * squares.T) * pairs / (pairs + 1)
    np.fill_diagonal(correlation, 1.0)
    # Correlations that come from different rows need not fit together.
    values, vectors = np.linalg.eigh(correlation)
    correlation = (vectors * np.maximum(values, max(_LEAST_EIGENVALUE, -values[0]))) @ vectors.T
    std = np.sqrt(squares.diagonal() / np.maximum(pairs.diagonal(), 1) / outputs.shape[2])
    return correlation * np.outer(std, std)


def conditional_gains(covariance: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Compute C_.o C_oo^-1 for each row's observed views o, as the model's `ViewPool` does.

    :param covariance: C, [V, V].
    :param present: which views each row has, [N, V].
    :return: [N, V, V]: from a row's centred outputs to the expected values of all its views.
    """
    patterns, pattern_of_row = np.unique(present, axis=0, return_inverse=True)
    precisions = marginal_precision(tf.constant(precision_of(covariance)), tf.constant(patterns, tf.float64))
    return (covariance @ precisions.numpy())[pattern_of_row.ravel()]
