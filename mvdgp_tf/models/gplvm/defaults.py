"""The settings of a fit that the user leaves open."""

import math

from mvdgp_tf.models.defaults import clip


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


def steps(rows: int, batch_size: int) -> float:
    """Choose the length of a fit: at least ten passes.

    :param rows: N.
    :param batch_size: The rows in a step.
    :return: The number of steps, yet to be rounded up to whole epochs.
    """
    return max(clip(3 * rows, 500, 5000), 10 * rows / batch_size)
