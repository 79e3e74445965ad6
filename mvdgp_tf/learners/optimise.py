"""L-BFGS for variables that are measured in standard deviations of their priors."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy import optimize

Loss: TypeAlias = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""Gives a value in nats and its gradient."""

_REACH = 8.0  # standard deviations
_LEAST_RELATIVE_GAIN = 1e-7


def minimise(
    loss: Loss, start: np.ndarray, *, evaluations: int, tolerance: float, bounds: np.ndarray | None = None
) -> tuple[np.ndarray, float]:
    """Search for the least loss.

    :param loss: what to minimise.
    :param start: the first point.
    :param evaluations: about the most calls of the loss.
    :param tolerance: the search ends when no element of the gradient is larger.
    :param bounds: the lowest and the highest value of each variable, [2, variables]; infinite for the usual reach.
    :return: the best point found, and its loss.
    """
    low = np.full(len(start), -_REACH)
    high = np.full(len(start), _REACH)
    if bounds is not None:
        low, high = np.where(np.isfinite(bounds), bounds, [low, high])
    # Inside a closed box, L-BFGS-B's first step is the whole gradient, however long that is.
    if bounds is None:
        low[-1] = -np.inf
    else:
        high[-1] = bounds[1, -1]
    options = {"maxfun": evaluations, "gtol": tolerance, "ftol": _LEAST_RELATIVE_GAIN}
    result = optimize.minimize(
        loss, start, jac=True, method="L-BFGS-B", bounds=optimize.Bounds(low, high), options=options
    )
    return result.x, result.fun
