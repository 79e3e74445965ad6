"""Moves the decoder's answer for a novel row towards the training rows that are most like it.

Far from the training rows the decoder extrapolates, and their average is often the safer guess. N counts rows, A the
training rows that are compared, and D all views' columns. Everything is in units of the learned noise.
"""

import numpy as np

_SHARPEST = 8.0  # chosen on clips held out of the motion capture training set


def lean_on_neighbours(anchors: np.ndarray, y: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The average of the decoder's and the neighbours' answers, each weighted by its precision beyond the noise.

    :param y: rows with gaps, [N, D]; `mean` and `variance` are the decoder's for them.
    :param anchors: the decoded training rows, [A, D].
    """
    observed, known = ~np.isnan(y), np.nan_to_num(y)
    cells, trust = observed.sum(1, keepdims=True), observed / variance  # a view that fits badly counts for less
    trust /= np.where(cells, trust.sum(1, keepdims=True), 1.0)
    squares = (trust * known**2).sum(1, keepdims=True) - 2.0 * (trust * known) @ anchors.T + trust @ (anchors**2).T
    misfit = np.maximum(squares, 1.0)  # [N, A]; the noise hides anything closer
    least = misfit.min(1, keepdims=True)
    weights = (least / misfit) ** np.minimum(cells, _SHARPEST)
    weights /= weights.sum(1, keepdims=True)
    theirs = weights @ anchors
    their_doubt = np.maximum(weights @ np.square(anchors) - np.square(theirs), 0.0) + least
    doubt = np.maximum(variance - 1.0, 0.0)
    return mean + doubt / (doubt + their_doubt) * (theirs - mean)
