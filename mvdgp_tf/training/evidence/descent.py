"""L-BFGS for variables that are measured in standard deviations of their priors."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.optimize import Bounds, minimize

Loss: TypeAlias = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""Gives a value in nats and its gradient."""

_REACH = 8.0


def descend(
    loss: Loss, start: np.ndarray, *, evaluations: int, tolerance: float, first: np.ndarray | None = None
) -> tuple[np.ndarray, float]:
    """The best point found, and its loss. `tolerance` is for the gradient; `first` [2] bounds the first variable."""
    low, high = np.full(len(start), -_REACH), np.full(len(start), _REACH)
    if first is not None:
        low[0], high[0] = first
    low[-1] = -np.inf  # inside a closed box, L-BFGS-B's first step is the whole gradient, however long that is
    options = {"maxfun": evaluations, "gtol": tolerance, "ftol": 1e-7}
    result = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=Bounds(low, high), options=options)
    return result.x, result.fun
