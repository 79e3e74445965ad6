"""What gaps in a view's cells cost its output, measured by hiding cells of training rows.

A gap costs little while the other columns can stand in for it, and more as those go too. So the share of the output's
variance that is lost is (gaps alone) + (gaps together)^2, with a weight for each column in each sum.
N counts rows, R raw columns, D scaled columns and Q outputs.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from mvdgp_tf.data.one_hot import one_hot, source_columns
from mvdgp_tf.data.views import as_dense
from mvdgp_tf.layers.kernels import matern32, matern_distances
from mvdgp_tf.learners import LearningTask
from mvdgp_tf.learners.gp.prior import Coefficients
from mvdgp_tf.learners.tuned_view import TunedView

_ROWS = 256
_MOST_CELLS = 500_000
_FEWEST_ROWS = 32
_EVEN_SHARE = 0.1  # of the columns' weight is spread evenly, since the DNN may read what the view's GP does not
_TINY = 1e-30


class CellGapCosts(NamedTuple):
    """As `ViewScreen` takes them."""

    costs: np.ndarray  # [2, R]
    usual_loss: float


def measure_gap_costs(task: LearningTask, place: int, function: Coefficients) -> CellGapCosts:
    """Hide cells at random, and fit the squared change in a view's output.

    :param task: has the view and its screen.
    :param place: of the view.
    :param function: the view's output.
    :return: the costs.
    """
    view = task.views[place]
    schema = task.all_rows.schemas[place]
    screen = task.screening.screens[place]
    if not len(view.rows):
        return CellGapCosts(np.zeros((2, schema.width)), 0.0)
    generator = np.random.default_rng(task.seed)
    count = int(np.clip(_MOST_CELLS / schema.width, _FEWEST_ROWS, _ROWS))
    chosen = np.resize(np.arange(len(view.rows)), count)
    places = task.places[view.rows[chosen]]
    x = view.x[chosen]

    # A column matters by the slope along it, and alone only as far as the others can't foresee it.
    importance = np.mean(_random_slopes(view, function, x, generator) ** 2, 0) * view.x.var(0)
    foreseen = 1 - np.square(screen.basis).sum(1)  # the precision's diagonal, up to a factor
    sources = source_columns(schema)
    together = _as_shares(np.bincount(sources, importance), screen.typical_share > 0)
    alone = np.bincount(sources, importance / (foreseen * screen.spread**2 + _TINY) * (screen.spread > 0))
    alone = _as_shares(alone, screen.typical_share > 0)

    is_hidden = generator.random((count, schema.width)) < generator.random((count, 1))
    raw = np.where(is_hidden, np.nan, as_dense(task.all_rows.views[place][places]))
    hidden = view.scaling.apply(one_hot(schema, screen.read(schema, raw).filled))
    whole = _evaluate(view, function, x)
    lost = np.mean(np.square(_evaluate(view, function, hidden) - whole), 1) / (whole.var(0).mean() + _TINY)
    (first, second), _ = nnls(np.c_[is_hidden @ alone, (is_hidden @ together) ** 2], lost)
    # A row with nothing but gaps has lost all.
    costs = np.array([first * alone, np.sqrt(max(second, 1 - first)) * together])

    sums = task.gaps(place, places) @ costs.T
    return CellGapCosts(costs, np.minimum(sums[:, 0] + sums[:, 1] ** 2, 1.0).mean())


def _as_shares(weights: np.ndarray, is_read: np.ndarray) -> np.ndarray:
    return (1 - _EVEN_SHARE) * weights / (weights.sum() + _TINY) + _EVEN_SHARE * is_read / max(is_read.sum(), 1)


def _evaluate(view: TunedView, function: Coefficients, x: np.ndarray) -> np.ndarray:
    return view.kernel(x, view.Z) @ function.alpha + x @ function.A


def _random_slopes(
    view: TunedView, function: Coefficients, x: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """[N, D]: the gradient of the outputs, summed with random signs, whose mean square is theirs in all."""
    kernel = view.kernel
    signs = generator.choice([-1.0, 1.0], (len(x), function.A.shape[1]))
    alpha = signs @ function.alpha.T  # [N, M]
    u = x / kernel.lengthscales
    z = view.Z / kernel.lengthscales
    _, decay = matern32(matern_distances(u @ z.T, np.square(u).sum(1), np.square(z).sum(1)))
    pulls = 3 * kernel.variance * decay * alpha
    by_u = (pulls + kernel.linear_variance * alpha) @ z - pulls.sum(1, keepdims=True) * u
    return by_u / kernel.lengthscales + signs @ function.A.T
