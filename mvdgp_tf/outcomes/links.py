"""What the heads share whose prediction is a curved function of f, such as a probability or a count."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from mvdgp_tf.outcomes.head import Latent

_LEAST_VALUE = 1e-12  # keeps the logarithm and the log odds of a prediction finite
_SAME_LOGARITHM = 1e-9
_MATCHING_STEPS = 15


def logarithmic_mean(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Compute (a - b) / (log a - log b), the mean slope of the exponential between log a and log b.

    :param a: positive numbers.
    :param b: positive numbers, in the same shape.
    :return: the mean of each pair.
    """
    a = np.maximum(a, _LEAST_VALUE)
    b = np.maximum(b, _LEAST_VALUE)
    gap = np.log(a / b)
    return np.divide(a - b, gap, out=a.copy(), where=np.abs(gap) > _SAME_LOGARITHM)


def match_frequencies(
    predict: Callable[[Latent], tf.Tensor],
    link: Callable[[np.ndarray], np.ndarray],
    f: Latent,
    frequencies: np.ndarray,
    step: float,
) -> np.ndarray:
    """Move the mean of f until the predicted probabilities are the frequencies. Its variance alone evens them out.

    :param predict: from f to probabilities [1, C].
    :param link: from probabilities to the scale of f.
    :param f: of one row, with Q outputs that stand for the last Q probabilities.
    :param frequencies: [C].
    :param step: the factor on each correction.
    :return: the mean, [Q].
    """
    mean = f.mean.numpy()[0, 0]
    for _ in range(_MATCHING_STEPS):
        predicted = predict(f._replace(mean=tf.constant(mean[None, None]))).numpy()[0]
        gap = link(frequencies) - link(np.clip(predicted, _LEAST_VALUE, 1 - _LEAST_VALUE))
        mean = mean + gap[-len(mean) :] * step
    return mean


def relative_scales(scales: tf.Tensor | np.ndarray) -> tf.Tensor:
    """Normalise the factors by which stacking lets a head's outputs differ, so that it can turn a useless one down.

    Their common size is left to the stacking weights. A large one would also blow up the shared layer's variance.

    :param scales: positive, [..., Q].
    :return: in the same proportions, with a mean square of 1.
    """
    return scales * tf.math.rsqrt(tf.reduce_mean(tf.square(scales), -1, keepdims=True))
