"""The settings of a fit that the user leaves open."""

import math

import numpy as np
import pandas as pd

from mvdgp_tf.models.defaults import clip
from mvdgp_tf.models.gplvm.likelihoods import LIKELIHOODS

_LEAST_DISPERSION = 0.8  # the variance over the mean, which for Poisson counts is about 1
_LEAST_SKEW = 0.5
_NEW_FEATURES = 15


def likelihood(values: np.ndarray, sample: np.ndarray) -> str:
    """Choose a view's likelihood. Whole numbers such as ages, grades and pixels are no counts.

    :param values: All its observed cells, in any shape. Zeros may be left out.
    :param sample: Some of its rows, [N, D].
    :return: A name in `LIKELIHOODS`.
    """
    if LIKELIHOODS["bernoulli"].accepts(values).all():
        return "bernoulli"
    if not LIKELIHOODS["negative_binomial"].accepts(values).all():
        return "gaussian"
    table = pd.DataFrame(sample)
    table = table.loc[:, table.max() > 0]
    like_counts = (table.var() >= _LEAST_DISPERSION * table.mean()) & (table.skew() > _LEAST_SKEW)
    return "negative_binomial" if like_counts.mean() > 0.5 else "gaussian"


def components(rows: int, columns: int) -> int:
    """Choose the number of latent dimensions. It errs on the high side, since those not needed go unused.

    :param rows: N.
    :param columns: All views' columns.
    :return: Q.
    """
    return max(min(30, math.ceil(0.6 * columns), rows // 4), min(2, columns))


def inducing_points(rows: int, components: int) -> int:
    """Choose the number of inducing points. A GP needs more of them than inputs even to be linear.

    :param rows: N.
    :param components: Q.
    :return: The number for each layer.
    """
    return max(clip(2 * math.sqrt(rows), 24, 64), min(2 * components, components + 32))


def hidden_width(components: int) -> int:
    """Choose the width of a hidden layer. One no wider than Q gains nothing, since q(x) can move as it would.

    :param components: Q.
    :return: The width.
    """
    return components + _NEW_FEATURES


def steps(rows: int, batch_size: int) -> float:
    """Choose the length of a fit: at least ten passes.

    :param rows: N.
    :param batch_size: The rows in a step.
    :return: The number of steps, yet to be rounded up to whole epochs.
    """
    return max(clip(3 * rows, 500, 5000), 10 * rows / batch_size)
