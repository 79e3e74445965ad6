"""Laplace's approximation of a GP under the logistic link (Rasmussen and Williams, 2006, section 3.4).

Each Newton step is a GP regression on working responses, so the last one's closed forms say what leaving a group out
would do (Vehtari et al., 2016). N counts rows.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from mvdgp_tf.learners.gp.regression import FeatureRegression, LeaveOneOut, fitc_noises
from mvdgp_tf.learners.targets import TargetRows

_LEAST_CURVATURE = 1e-4  # of the loss, which keeps the working response of a sure row finite
_MOST_STEPS = 20


def laplace(
    regression: FeatureRegression,
    unexplained: np.ndarray,
    noise: float,
    targets: TargetRows,
    intercept: float,
    tolerance: float = 0.1,
) -> LeaveOneOut:
    """Fit the log odds intercept + f, where the prior of f is the kernel over `noise`.

    :param regression: has the kernel's features.
    :param unexplained: the prior variance that they leave, [N]. It is each row's own part of f.
    :param noise: divides the kernel.
    :param targets: one output, which is positive for a yes.
    :param intercept: the log odds of a yes on average.
    :param tolerance: the change in f at which Newton's method stops.
    :return: the fit of f.
    """
    f = np.zeros((len(targets), 1))
    for _ in range(_MOST_STEPS):
        working = _working_responses(targets, f, intercept)
        noises = fitc_noises(unexplained, noise, working.weights)
        from_features = regression.fitted(working.y, noises)
        previous = f
        f = from_features + (unexplained / noises)[:, None] * (working.y - from_features)
        if np.abs(f - previous).max() < tolerance:
            break
    working = _working_responses(targets, f, intercept)
    return regression.leave_one_out(working, fitc_noises(unexplained, noise, working.weights))


def _working_responses(targets: TargetRows, f: np.ndarray, intercept: float) -> TargetRows:
    """The targets whose squared error has the logistic loss's slope and curvature at f [N, 1]."""
    p = expit(f + intercept)
    curvature = np.maximum(p * (1 - p), _LEAST_CURVATURE)
    return replace(targets, y=f + ((targets.y > 0) - p) / curvature, weights=targets.weights * curvature[:, 0])
