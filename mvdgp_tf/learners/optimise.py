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
    loss: Loss, start: np.ndarray, *, evaluations: int, tolerance: float, first_bounds: np.ndarray | None = None
) -> tuple[np.ndarray, float]:
    """Search for the least loss.

    :param loss: what to minimise.
    :param start: the first point.
    :param evaluations: about the most calls of the loss.
    :param tolerance: the search ends when no element of the gradient is larger.
    :param first_bounds: the lowest and the highest value of the first variable.
    :return: the best point found, and its loss.
    """
    low = np.full(len(start), -_REACH)
    high = np.full(len(start), _REACH)
    if first_bounds is not None:
        low[0], high[0] = first_bounds
    low[-1] = -np.inf  # inside a closed box, L-BFGS-B's first step is the whole gradient, however long that is
    options = {"maxfun": evaluations, "gtol": tolerance, "ftol": _LEAST_RELATIVE_GAIN}
    bounds = optimize.Bounds(low, high)
    result = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return result.x, result.fun
