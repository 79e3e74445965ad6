"""L-BFGS for variables that are measured in standard deviations of their priors."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.optimize import minimize

Loss: TypeAlias = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""Gives a value in nats and its gradient."""

_REACH = 8.0


def descend(
    loss: Loss, start: np.ndarray, *, evaluations: int, tolerance: float, first: tuple[float, float] = (-_REACH, _REACH)
) -> tuple[np.ndarray, float]:
    """The best point found, and its loss. `tolerance` is for the gradient, and `first` bounds the first variable."""
    # One bound is left open: with none, L-BFGS-B's first step is the whole gradient, however long that is.
    bounds = [first, *[(-_REACH, _REACH)] * (len(start) - 1)]
    bounds[-1] = (-np.inf, bounds[-1][1])
    options = {"maxfun": evaluations, "gtol": tolerance, "ftol": 1e-7}
    result = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return result.x, result.fun
