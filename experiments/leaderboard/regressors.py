"""The linear and kernel baselines for real targets. Each output gets its own scaling and settings."""

import warnings
from collections.abc import Callable

import numpy as np
from scipy.optimize import nnls
from sklearn.cross_decomposition import PLSRegression
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lars_path

from experiments.leaderboard.features import dense, scaled, squared_distances
from experiments.leaderboard.sets import Data, Fold, Views
from experiments.leaderboard.tuning import out_of_fold

Sweep = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From centred training rows, standardised targets and new rows, predictions [N', outputs, settings]."""

PENALTIES = np.logspace(-9, 4, 40)


def ridge(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    return _dual_ridge(x @ x.T, y, new @ x.T)


def kernel_ridge(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    among, across = squared_distances(x, new)
    gammas = 4.0 ** np.arange(-5, 2)
    return np.dstack([_dual_ridge(np.exp(-gamma * among), y, np.exp(-gamma * across)) for gamma in gammas])


def lasso(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    """By LARS, which is exact on collinear spectra, where coordinate descent crawls."""
    strengths = np.logspace(0, -6, 60)
    outputs = []
    for target in y.T:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            knots, _, weights = lars_path(x, target, method="lasso", max_iter=200)
        outputs.append([np.interp(-strengths, -knots, row) for row in new @ weights])
    return np.stack(outputs, axis=1)


def pls(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    """With 1 to 25 components, all read from one fit."""
    outputs = []
    for target in y.T:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "y residual is constant")
            model = PLSRegression(min(25, len(x) - 1, x.shape[1]), scale=False).fit(x, target)
        sums = np.cumsum(new @ model.x_rotations_ * model.y_loadings_, axis=1)
        outputs.append(np.pad(sums, [(0, 0), (0, 25 - sums.shape[1])], mode="edge"))
    return np.stack(outputs, axis=1)


def tuned(sweep: Sweep, train: Data, new: Views) -> np.ndarray:
    return crossed_and_new(sweep, train, new)[1]


def late_fusion(train: Data, new: Views) -> np.ndarray:
    """A ridge model per view, summed with non-negative weights that are fitted to their inner predictions."""
    mean = train.y.mean(0)
    pairs = [crossed_and_new(ridge, Data({name: x}, train.y, train.groups), new) for name, x in train.views.items()]
    crossed, answers = (np.dstack(side) - mean[:, None] for side in zip(*pairs, strict=True))  # [N, outputs, views]
    weights = [nnls(crossed[:, output], target)[0] for output, target in enumerate((train.y - mean).T)]
    return mean + (answers * weights).sum(2)


def crossed_and_new(
    sweep: Sweep, train: Data, new: Views, folds: list[Fold] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Predictions out of the inner folds and for the new rows, at the settings of least inner squared error."""
    folds = folds or train.inner_folds()
    spread = train.y.std(0).clip(1e-12)

    def run(x: np.ndarray, y: np.ndarray, others: np.ndarray) -> np.ndarray:
        centre = x.mean(0)
        mean = y.mean(0)
        return mean[:, None] + spread[:, None] * sweep(x - centre, (y - mean) / spread, others - centre)

    inner = []
    outer = []
    for pair in scaled(train.views, new):
        x, x_new = map(dense, pair)
        inner.append(out_of_fold([run(x[rows], train.y[rows], x[others]) for rows, others in folds], folds))
        outer.append(run(x, train.y, x_new))
    crossed = np.dstack(inner)
    outputs = np.arange(train.y.shape[1])
    best = np.square(crossed - train.y[..., None]).sum(0).argmin(1)
    return crossed[:, outputs, best], np.dstack(outer)[:, outputs, best]


def _dual_ridge(gram: np.ndarray, y: np.ndarray, cross: np.ndarray) -> np.ndarray:
    # Centring the kernel leaves the intercept unpenalised.
    gram, cross = (side - side.mean(1, keepdims=True) - gram.mean(0) + gram.mean() for side in (gram, cross))
    values, vectors = np.linalg.eigh(gram)
    return np.tensordot(cross @ vectors, (vectors.T @ y)[..., None] / (values.clip(0)[:, None, None] + PENALTIES), 1)
