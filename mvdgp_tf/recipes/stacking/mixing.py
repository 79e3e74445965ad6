"""Lets each output of a view count towards the other outputs: a view that says "coast" may often mean "highway".

This is stacking by multi-response regression (Ting and Witten, 1999). N counts rows, V views and Q outputs.
"""

import numpy as np

from mvdgp_tf.learners.optimise import minimise
from mvdgp_tf.learners.targets import TargetRows
from mvdgp_tf.recipes.stacking.loss import StackingLoss

_FOLDS = 5
_PRIOR_ROW_LENGTH = 0.8  # the root mean square length of a row of the matrix


def fit_mixing(
    loss: StackingLoss, terms: np.ndarray, plain: np.ndarray, noise: np.ndarray, targets: TargetRows
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a matrix whose product with the views' terms corrects their plain sum.

    The terms are not standardised: that would blow up the faint trace of a row's own target in a useless view.

    :param loss: has the targets.
    :param terms: the views' weighted outputs side by side, [N, V Q].
    :param plain: the mean of f that is corrected, [N, Q].
    :param noise: the likelihood's, which is kept.
    :param targets: has the groups, for cross-fitting.
    :return: the matrix, [V Q, Q]; and its correction for each row, out of fold, [N, Q].
    """
    Q = plain.shape[1]
    shape = (terms.shape[1], Q)
    prior_std = _PRIOR_ROW_LENGTH / np.sqrt(Q)
    corrections = np.zeros_like(plain)
    if Q == 1:
        return np.zeros(shape), corrections

    def fit(weights: np.ndarray) -> np.ndarray:
        def negative_log_posterior(z: np.ndarray) -> tuple[float, np.ndarray]:
            rows = loss.gradients(plain + terms @ (prior_std * z.reshape(shape)), None, noise)
            gradient = terms.T @ (prior_std * weights[:, None] * rows.by_mean)
            return 0.5 * z @ z - weights @ rows.log_density, z - gradient.ravel()

        best, _ = minimise(negative_log_posterior, np.zeros(np.prod(shape)), evaluations=15, tolerance=0.05)
        return prior_std * best.reshape(shape)

    for held in targets.folds(_FOLDS):
        corrections[held] = terms[held] @ fit(loss.weights * ~held)
    return fit(loss.weights), corrections
