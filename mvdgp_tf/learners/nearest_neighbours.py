"""A nearest-neighbour GP for each narrow view of large data, which uses the rows beyond the task's sample too.

Source: Vecchia (1988) and Datta et al. (2016), with lengthscales by leave-one-out as in Jankowiak and Pleiss (2021).
N counts rows, D columns, Q outputs and K neighbours. The rows are stored in B blocks of L that lie close together.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mvdgp_tf.layers.neighbour_mean import NeighbourMean, local_mean, nearest
from mvdgp_tf.learners.base import Learner, ViewFit
from mvdgp_tf.learners.optimise import minimise
from mvdgp_tf.learners.targets import TargetRows
from mvdgp_tf.learners.task import LearningTask, default_inducing, dense_view
from mvdgp_tf.learners.tuned_view import TunedView
from mvdgp_tf.metrics.significance import is_clear_gain

# The rows that are stored fall with the columns, and with their square: wide views gain little from neighbours.
_MOST_CELLS = 2e7
_MOST_CELLS_TIMES_COLUMNS = 2e8
_BLOCK_ROWS = 128
_TUNING_ROWS = 3000
_ROUNDS = 2  # of finding neighbours under the lengthscales, then lengthscales for those neighbours
_PRIOR_STD = 2.0  # of the log lengthscales and the log noise
_LEAST_NOISE = 1e-4
_IGNORED = 1e12  # a factor on the noise of a neighbour that must not count
_LEAST_SQUARES = 1e-12


class NearestNeighbours(Learner, name="nearest_neighbours"):
    """A view gets a term only if that clearly beats the view's own GP, since it stores every row."""

    def fit(self, task: LearningTask) -> list[ViewFit] | None:
        if not task.options.keep_rows:
            return None
        terms = [_view_term(task, place) for place in range(len(task.views))]
        if all(term is None for term in terms):
            return None
        return [
            term or ViewFit.of(view, np.zeros_like(view.targets.y))
            for term, view in zip(terms, task.views, strict=True)
        ]


def _view_term(task: LearningTask, place: int) -> ViewFit | None:
    view = task.views[place]
    everything = task.all_rows
    D = view.x.shape[1]
    stored = np.sort(task.priority[: round(min(_MOST_CELLS / D, _MOST_CELLS_TIMES_COLUMNS / D**2))])
    if len(stored) <= len(task.targets):
        return None
    raw = dense_view(everything, place, stored)
    is_present = ~np.isnan(raw).all(1)
    stored = stored[is_present]
    if len(stored) <= default_inducing(len(task.views)):
        return None

    targets = TargetRows(
        y=np.nan_to_num(task.working.encode(everything.y[stored])),
        weights=everything.weights[stored] / everything.weights.mean(),
        groups=stored if everything.groups is None else everything.groups[stored],
    )
    gp = NeighbourGP(view.scaling.apply(raw[is_present]), targets)
    gp.tune(task.seed)
    outputs = gp.left_out(np.searchsorted(stored, task.places[view.rows]))
    return ViewFit.of(view, outputs, make_function=gp.mean_function) if _beats_own_gp(outputs, view) else None


def _beats_own_gp(outputs: np.ndarray, view: TunedView) -> bool:
    def squared_errors(predicted: np.ndarray) -> np.ndarray:
        return view.targets.weights * np.nansum(np.square(predicted - view.targets.y), 1)

    own = squared_errors(view.regression[0])
    return is_clear_gain((own - squared_errors(outputs)) / (own.mean() + _LEAST_SQUARES))


class _Neighbours(NamedTuple):
    offsets: np.ndarray  # [n, K, D], from each row
    y: np.ndarray  # [n, K, Q]
    noise_factors: np.ndarray  # [n, K]


class NeighbourGP:
    """A GP that predicts each row from its nearest.

    :param x: scaled rows, [N, D].
    :param targets: theirs, without gaps.
    """

    def __init__(self, x: np.ndarray, targets: TargetRows) -> None:
        self.x = x
        self.targets = targets
        std = x.std(0)
        self._prior_lengthscales = np.where(std > 0, std, 1.0)
        self._set(np.r_[np.zeros(x.shape[1]), -1.0])

    def tune(self, seed: int) -> None:
        """Choose the lengthscales and the noise with the least leave-one-out error.

        :param seed: picks the rows whose error counts.
        """
        rows = np.random.default_rng(seed).permutation(len(self.x))[:_TUNING_ROWS]
        for _ in range(_ROUNDS):
            self._set(self._most_probable(rows, self._neighbours(rows)))

    def left_out(self, rows: np.ndarray) -> np.ndarray:
        """Predict some of the stored rows from the other groups.

        :param rows: their numbers, [n].
        :return: [n, Q].
        """
        near = self._neighbours(rows)
        return local_mean(near.offsets / self.lengthscales, near.y, self.noise * near.noise_factors).numpy()

    def mean_function(self) -> NeighbourMean:
        """Build the function that predicts new rows.

        :return: a GPflow mean function from [N, D] to [N, Q].
        """
        D = self.x.shape[1]
        Q = self.targets.y.shape[1]
        return NeighbourMean(
            A=np.zeros((D, Q)),
            b=np.zeros(Q),
            lengthscales=self.lengthscales,
            centres=self._points.mean(1),
            points=self._points,
            targets=self.targets.y[self._blocks],
            noises=self.noise * np.where(self._is_padding, _IGNORED, 1 / self.targets.weights[self._blocks]),
        )

    def _set(self, z: np.ndarray) -> None:
        """z holds the log lengthscales and the log noise, in standard deviations of their prior."""
        self._z = z
        lengthscales, noise = self._values(z)
        self.lengthscales = lengthscales.numpy()
        self.noise = float(noise)
        self._blocks, self._is_padding = _blocks(self.x / self.lengthscales)
        self._points = self.x[self._blocks] / self.lengthscales

    def _values(self, z: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        values = tf.exp(_PRIOR_STD * z)
        return self._prior_lengthscales * values[:-1], _LEAST_NOISE + values[-1]

    def _neighbours(self, rows: np.ndarray) -> _Neighbours:
        """These rows' neighbours in other groups."""
        groups = self.targets.groups
        x = tf.constant(self.x[rows] / self.lengthscales)
        places = nearest(x, self._points.mean(1), tf.constant(self._points), (groups[rows], groups[self._blocks]))
        block, place = np.moveaxis(places.numpy(), 2, 0)
        found = self._blocks[block, place]  # [n, K]
        is_ignored = self._is_padding[block, place] | (groups[found] == groups[rows, None])
        noise_factors = np.where(is_ignored, _IGNORED, 1 / self.targets.weights[found])
        return _Neighbours(self.x[found] - self.x[rows, None], self.targets.y[found], noise_factors)

    def _most_probable(self, rows: np.ndarray, near: _Neighbours) -> np.ndarray:
        targets = self.targets[rows]

        def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
            z = tf.constant(point)
            with tf.GradientTape() as tape:
                tape.watch(z)
                lengthscales, noise = self._values(z)
                errors = local_mean(near.offsets / lengthscales, near.y, noise * near.noise_factors) - targets.y
                squares = tf.reduce_sum(targets.weights[:, None] * tf.square(errors))
                total = 0.5 * len(rows) * tf.math.log(squares + _LEAST_SQUARES) + tf.nn.l2_loss(z)
            return float(total), tape.gradient(total, z).numpy()

        best, _ = minimise(loss, self._z, evaluations=12, tolerance=1.0)
        return best


def _blocks(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The leaves of a k-d tree, as row numbers [B, L]; and which of those only fill a block up."""

    def halves(rows: np.ndarray) -> list[np.ndarray]:
        block = points[rows]
        widest = block.var(0).argmax()
        return np.array_split(rows[np.argsort(block[:, widest])], 2)

    blocks = [np.arange(len(points))]
    while len(blocks[0]) > _BLOCK_ROWS:
        blocks = [half for rows in blocks for half in halves(rows)]
    size = len(blocks[0])
    lengths = np.array([len(rows) for rows in blocks])
    return np.stack([np.resize(rows, size) for rows in blocks]), np.arange(size) >= lengths[:, None]
