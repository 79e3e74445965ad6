"""Lets each output of a view speak to the other outputs: a view that says "coast" may often mean "highway"."""

import numpy as np

from mvdgp_tf.training.evidence.blend import Blend
from mvdgp_tf.training.evidence.descent import descend
from mvdgp_tf.training.evidence.holdout import Rows
from mvdgp_tf.training.evidence.outcomes import Outcome

_FOLDS = 5
_WIDTH = 0.8  # the prior's root mean square length of a row of the matrix


def crossings(joined: np.ndarray, plain: Blend, outcome: Outcome, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The matrix [V Q, Q] to add to the plain sum of the views' terms [N, V Q], and what it adds out of fold [N, Q].

    The terms are not standardised: that would blow up the faint trace of a row's own target in a useless view.
    """
    outputs = len(plain.bias)
    start, width = np.zeros((joined.shape[1], outputs)), _WIDTH / np.sqrt(outputs)
    base = joined.reshape(len(joined), -1, outputs).sum(1) + plain.bias

    def fit(weights: np.ndarray) -> np.ndarray:
        def objective(z: np.ndarray) -> tuple[float, np.ndarray]:
            density = outcome.density(base + joined @ (width * z.reshape(start.shape)), None, plain.noise)
            gradient = joined.T @ (width * weights[:, None] * density.by_mean)
            return 0.5 * z @ z - weights @ density.smoothed, z - gradient.ravel()

        return width * descend(objective, start.ravel(), evaluations=15, tolerance=0.05)[0].reshape(start.shape)

    added = np.zeros_like(base)
    if outputs == 1:
        return start, added
    for held in rows.folds(_FOLDS):
        added[held] = joined[held] @ fit(rows.weights * ~held)
    return fit(rows.weights), added
