"""A support vector machine with an RBF kernel, on precomputed Gram matrices."""

from functools import cache

import numpy as np
from sklearn.svm import SVC

from experiments.leaderboard.features import scaled, squared_distances
from experiments.leaderboard.sets import Data, Views
from experiments.leaderboard.tuning import calibrate, out_of_fold

# The mean squared distance between rows is 2, and gamma = 1 is scikit-learn's "scale".
GAMMAS = (1 / 64, 1 / 16, 1 / 4, 1 / 2, 1, 2, 4, 8)
COSTS = (1 / 4, 1, 4, 16, 64, 256, 1024)


def svm(train: Data, new: Views) -> np.ndarray:
    """Chooses the scaling, then walks downhill over gamma and C, by the inner log loss of the calibrated margins."""
    folds = train.inner_folds()
    y = train.y
    distances = [[part.astype(np.float32) for part in squared_distances(*x)] for x in scaled(train.views, new)]

    @cache
    def crossed(scaling: int, gamma: int, cost: int) -> tuple[float, np.ndarray]:
        gram = np.exp(-GAMMAS[gamma] * distances[scaling][0])
        parts = [_margins(gram[a][:, a], y[a], gram[b][:, a], COSTS[cost], train.classes) for a, b in folds]
        scores = out_of_fold(parts, folds)
        return calibrate([scores], y)[0], scores

    here = min(((scaling, 3, 2) for scaling in range(len(distances))), key=lambda point: crossed(*point)[0])
    while True:
        scaling, gamma, cost = here
        # A wider kernel needs a larger C for the same fit, hence the diagonal moves.
        moves = [(gamma - 1, cost + 1), (gamma + 1, cost - 1), (gamma + 1, cost), (gamma, cost - 1), (gamma, cost + 1)]
        points = [(scaling, g, c) for g, c in moves if 0 <= g < len(GAMMAS) and 0 <= c < len(COSTS)]
        better = next((point for point in points if crossed(*point)[0] < 0.998 * crossed(*here)[0]), None)
        if better is None:
            break
        here = better
    gram, cross = (np.exp(-GAMMAS[gamma] * part) for part in distances[scaling])
    return calibrate([crossed(*here)[1]], y)[1]([_margins(gram, y, cross, COSTS[cost], train.classes)])


def _margins(gram: np.ndarray, y: np.ndarray, cross: np.ndarray, cost: float, classes: int) -> np.ndarray:
    """A score per class [N', C]: the soft minimum of its margins against each other class."""
    model = SVC(C=cost, kernel="precomputed", decision_function_shape="ovo").fit(gram, y)
    pairs = model.decision_function(cross)
    seen = len(model.classes_)
    pairs = -pairs[:, None] if seen == 2 else pairs  # scikit-learn flips the sign for two classes
    first, second = np.triu_indices(seen, 1)
    # A slope of 3 is typical of Platt's sigmoids. The calibration sets the final sharpness.
    odds = np.exp(-3 * pairs.clip(-25, 25)).astype(np.float32)
    against = np.zeros((len(cross), seen, seen), np.float32)
    against[:, first, second] = odds
    against[:, second, first] = 1 / odds
    scores = np.full((len(cross), classes), -10.0)
    scores[:, model.classes_] = -np.log1p(against.sum(2))
    return scores
