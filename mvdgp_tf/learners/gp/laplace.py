"""Laplace's approximation of a GP under the logistic link (Rasmussen and Williams, 2006, section 3.4).

Each Newton step is a GP regression on working responses, so the last one's closed forms say what leaving a group out
would do (Vehtari et al., 2016). N counts rows and M inducing points.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import cho_solve
from scipy.special import expit

from mvdgp_tf.learners.gp.leave_one_out import LeaveOneOut, cholesky, leave_one_out
from mvdgp_tf.learners.targets import TargetRows

_LEAST_CURVATURE = 1e-4  # of the loss, which keeps the working response of a sure row finite
_MOST_STEPS = 20


def laplace(
    Kfu: np.ndarray,
    Kff_diagonal: np.ndarray,
    noise: float,
    targets: TargetRows,
    intercept: float,
    tolerance: float = 0.1,
) -> LeaveOneOut:
    """Fit the log odds intercept + f, where the prior of f is the kernel over `noise`.

    :param Kfu: the kernel between all rows and the first M, [N, M].
    :param Kff_diagonal: the rows' prior variances, [N].
    :param noise: divides the kernel.
    :param targets: one output, which is positive for a yes.
    :param intercept: the log odds of a yes on average.
    :param tolerance: the change in f at which Newton's method stops.
    :return: the fit of f.
    """
    M = Kfu.shape[1]
    Kuu = Kfu[:M]
    f = np.zeros((M, 1))
    for _ in range(_MOST_STEPS):
        working = _working_responses(targets[:M], f, intercept)
        alpha = cho_solve((cholesky(Kuu, noise / working.weights), True), working.y, check_finite=False)
        previous = f
        f = Kuu @ alpha
        if np.abs(f - previous).max() < tolerance:
            break

    # Steps on all rows are dear, so there is only one, from the inducing rows' mode. A further row that this gets wrong
    # starts at the border: where it is, the loss is nearly straight, and the step would overshoot.
    further = Kfu[M:] @ alpha
    is_wrong = (further + intercept > 0) != (targets.y[M:] > 0)
    further[is_wrong] = -intercept
    return leave_one_out(Kfu, Kff_diagonal, noise, _working_responses(targets, np.r_[f, further], intercept))


def _working_responses(targets: TargetRows, f: np.ndarray, intercept: float) -> TargetRows:
    """The targets whose squared error has the logistic loss's slope and curvature at f [N, 1]."""
    p = expit(f + intercept)
    curvature = np.maximum(p * (1 - p), _LEAST_CURVATURE)
    return replace(targets, y=f + ((targets.y > 0) - p) / curvature, weights=targets.weights * curvature[:, 0])
