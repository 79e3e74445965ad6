"""The settings of a fit that the user leaves open."""

import math

from mvdgp_tf.models.plan import clip


def components(rows: int, columns: int) -> int:
    return max(min(30, math.ceil(0.6 * columns), rows // 4), min(2, columns))


def inducing_points(rows: int, components: int) -> int:
    """A GP needs more inducing points than inputs even to be linear."""
    return max(clip(2 * math.sqrt(rows), 24, 64), min(2 * components, components + 32))


def steps(rows: int, batch_size: int) -> float:
    return max(clip(3 * rows, 500, 5000), 10 * rows / batch_size)
