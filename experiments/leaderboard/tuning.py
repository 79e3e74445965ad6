"""What the baselines share: predictions out of the inner folds, and probabilities fitted to them."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from experiments.leaderboard.sets import Fold

CALIBRATION_FOLDS = 10
"""For conformal prediction. Fewer would leave the inner models weak, and so make the sets too large."""


def out_of_fold(parts: Sequence[np.ndarray], folds: Sequence[Fold]) -> np.ndarray:
    """Each fold's predictions for its test rows, put back in the rows' order."""
    return np.concatenate(parts)[np.argsort(np.concatenate([test for _, test in folds]))]


def held_out(folds: Sequence[Fold]) -> np.ndarray:
    """The rows that `out_of_fold` has predictions for."""
    return np.sort(np.concatenate([test for _, test in folds]))


def cross_entropy(logits: np.ndarray, y: np.ndarray) -> float:
    return -float(log_softmax(logits, axis=1)[np.arange(len(y)), y].mean())


def frequencies(y: np.ndarray) -> np.ndarray:
    return np.bincount(y) / len(y)


def calibrate(
    scores: Sequence[np.ndarray], y: np.ndarray
) -> tuple[float, Callable[[Sequence[np.ndarray]], np.ndarray]]:
    """Fit softmax(a log frequencies + sum of w_k scores_k), with w >= 0, to out-of-sample scores, each [N, C].

    With one member this is Platt or temperature scaling. Returns the log loss, and the function for new scores.
    """
    log_prior = np.log(frequencies(y).clip(1e-12))

    def with_prior(members: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack([*members, np.broadcast_to(log_prior, members[0].shape)])

    stacked = with_prior(scores)
    rows = np.arange(len(y))
    observed = stacked[:, rows, y].sum(1)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = log_softmax(np.tensordot(weights, stacked, 1), axis=1)
        gradient = np.tensordot(stacked, np.exp(log_p), 2) - observed
        # A N(0, 4) prior keeps the weights finite when every inner prediction is right.
        return weights @ weights / 8 - log_p[rows, y].sum(), gradient + weights / 4

    bounds = [*[(0, None)] * len(scores), (None, None)]
    start = np.append(np.full(len(scores), 1 / len(scores)), 0)
    fit = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-6})
    return fit.fun / len(y), lambda new: np.exp(log_softmax(np.tensordot(fit.x, with_prior(new), 1), axis=1))
