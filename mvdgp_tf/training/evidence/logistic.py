"""A view's GP under the logistic link, for two classes.

Least squares pays for a row that is far on the right side of the border, and the logistic loss does not. That matters
where many rare columns, such as words, each settle a few rows.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import cho_solve
from scipy.special import expit

from mvdgp_tf.training.evidence.holdout import Posterior, Rows, cholesky, exact_posterior, projected_posterior
from mvdgp_tf.training.evidence.members import Member, View

_LOGITS_PER_CODE = 3.0  # carries the prior that was tuned by least squares over to logits, and the outputs back
_LEAST_CURVATURE = 1e-4
_MOST_STEPS = 20


def logistic(view: View, rows: Rows, base: float) -> Member:
    """The fit to the two classes that the codes' signs stand for, whose log odds are `base` on average."""
    rows, noise = rows[view.seen], view.noise / _LOGITS_PER_CODE**2
    posterior = laplace(view.cross(), view.kernel.diagonal(view.x), noise, rows, base)
    outputs, alpha = posterior.mean / _LOGITS_PER_CODE, posterior.alpha / _LOGITS_PER_CODE
    return replace(Member.zero(view, rows), outputs=outputs, alpha=alpha)


def laplace(
    cross: np.ndarray, prior_variance: np.ndarray, noise: float, rows: Rows, base: float, tolerance: float = 0.1
) -> Posterior:
    """Laplace's approximation for the logits base + f, where f's prior is the kernel [N, M] over `noise`.

    Each Newton step is a GP regression, so the last one's closed forms say what leaving a group out would do.
    """
    count = cross.shape[1]
    gram, f = cross[:count], np.zeros((count, 1))
    for _ in range(_MOST_STEPS):
        working = _working(rows[:count], f, base)
        alpha = cho_solve((cholesky(gram, noise / working.weights), True), working.codes, check_finite=False)
        f, before = gram @ alpha, f
        if np.abs(f - before).max() < tolerance:
            break
    if count == len(rows):
        return exact_posterior(gram, noise, _working(rows, f, base))
    # Steps on all rows are dear, so there is only one, from the inducing rows' mode. A further row that this gets wrong
    # starts at the border: where it is, the loss is nearly straight, and the step would overshoot.
    further = cross[count:] @ alpha
    further[(further + base > 0) != (rows.codes[count:] > 0)] = -base
    return projected_posterior(cross, prior_variance, noise, _working(rows, np.r_[f, further], base))


def _working(rows: Rows, f: np.ndarray, base: float) -> Rows:
    """The rows whose squared error has the logistic loss's slope and curvature at f [N, 1]."""
    p = expit(f + base)
    curvature = np.maximum(p * (1 - p), _LEAST_CURVATURE)
    return replace(rows, codes=f + ((rows.codes > 0) - p) / curvature, weights=rows.weights * curvature[:, 0])
