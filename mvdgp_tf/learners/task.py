"""A problem in the form that learners take: a sample of its rows that fits in memory, with every view tuned.

N counts the sample's rows, V views, T the columns of y and Q the outputs.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, cast

import numpy as np
import tensorflow as tf
from scipy import sparse

from mvdgp_tf.data.one_hot import one_hot
from mvdgp_tf.data.privacy.lone_rows import without_lone_rows
from mvdgp_tf.data.privacy.microaggregation import CLUSTER_ROWS
from mvdgp_tf.data.screening.training_rows import ScreenedRows
from mvdgp_tf.data.sources import Rows, Source
from mvdgp_tf.data.views import as_dense, missing_rows
from mvdgp_tf.layers.scaler import ViewScaler
from mvdgp_tf.learners.targets import TargetRows
from mvdgp_tf.learners.tuned_view import TunedView
from mvdgp_tf.models.defaults import clip
from mvdgp_tf.outcomes.head import Head, WorkingTargets

NO_FOLD = -1
"""Marks a row that no fit leaves out."""

_MOST_FOLDS = 5
_MOST_ROWS = 10_000
_MOST_CELLS = 5e7  # the sample is held densely
_MOST_COVARIANCE_CELLS = 2.5e7  # each view's layer stores M^2 numbers, which this keeps to 200 MB in all
_MOST_INDUCING = 2048
_FEWEST = 256  # rows, or inducing points, however wide the data is
_LEAST_WEIGHT = 1e-8  # of the mean weight: a row's noise is divided by its weight


def sample_size(source: Source) -> int:
    """Limit the rows that learners fit in closed form.

    :param source: the training rows.
    :return: the most rows of a task.
    """
    columns = sum(schema.width + sum(map(len, schema.categories.values())) for schema in source.schemas)
    return clip(_MOST_CELLS / columns, _FEWEST, _MOST_ROWS)


def default_inducing(num_views: int) -> int:
    """Limit a view's inducing points.

    :param num_views: V.
    :return: the most inducing points of each.
    """
    return clip(np.sqrt(_MOST_COVARIANCE_CELLS / num_views), _FEWEST, _MOST_INDUCING)


class LearnerOptions(Protocol):
    """The user's options that learners follow, as `MvDGPEstimator` documents them."""

    @property
    def keep_rows(self) -> bool: ...
    @property
    def num_inducing(self) -> int | None: ...
    @property
    def dtype(self) -> str | None: ...
    @property
    def batch_size(self) -> int | None: ...
    @property
    def dnn_epochs(self) -> int | None: ...
    @property
    def early_stopping(self) -> bool | str: ...
    @property
    def seed(self) -> int: ...


class Runner(Protocol):
    """Trains a learner's Keras model with the fit's progress bars, logs and checkpoints, as `StageRunner` does."""

    strategy: tf.distribute.Strategy

    @property
    def fit(self) -> Callable[..., object]: ...


@dataclass(frozen=True)
class LearningTask:
    """The sample is in random order, so that its first rows are a fair sample too."""

    views: tuple[TunedView, ...]
    targets: TargetRows
    """The working targets to fit, with weights that average 1."""
    working: WorkingTargets
    """How they were made."""
    places: np.ndarray
    """[N]: the sample's places among `all_rows`."""
    all_rows: Rows
    """The problem's rows, with their targets as the likelihood sees them, for a learner that can use more."""
    priority: np.ndarray
    """The places of all rows, in the order in which to take more of them. The sample comes first."""
    head: Head
    options: LearnerOptions
    runner: Runner
    screening: ScreenedRows
    """Has the views as they were before their gaps were inferred."""

    @classmethod
    def of(
        cls, screening: ScreenedRows, head: Head, wanted: np.ndarray, options: LearnerOptions, runner: Runner
    ) -> "LearningTask":
        """Sample the rows, and tune each view.

        :param screening: has the training rows, with targets that the head has checked.
        :param head: turns the targets into working targets.
        :param wanted: marks rows that the sample should have, up to half of it.
        :param options: the user's.
        :param runner: of this fit's stages.
        :return: the task.
        """
        rows = screening.rows
        seed = options.seed
        size = sample_size(rows)
        priority = _priority(rows, head, wanted, size, seed)
        all_rows = replace(rows, y=_as_the_likelihood_sees(head, rows.y))
        generator = np.random.default_rng(seed)
        chosen = np.sort(priority[:size])
        places = chosen[generator.permutation(len(chosen))]
        sample = all_rows.take(places)
        if sample.num_rows < rows.num_rows and not options.keep_rows:  # a row stands out more among fewer
            sample = cast(Rows, without_lone_rows(sample))

        # The groups are renumbered at random, since folds are dealt by their numbers.
        _, groups = np.unique(places if sample.groups is None else sample.groups, return_inverse=True)
        if sample.groups is not None and not groups.any():
            raise ValueError("groups has the same value in every row, so no row can be left out. Do without groups.")
        groups = generator.permutation(groups.max() + 1)[groups]
        weights = np.maximum(sample.weights / sample.weights.mean(), _LEAST_WEIGHT)
        working = head.working_targets(sample.y, weights)
        targets = TargetRows(working.encode(sample.y), weights, groups, are_separate=head.scales_targets)

        num_views = len(rows.views)
        max_inducing = options.num_inducing or default_inducing(num_views)
        views = [
            TunedView.of(dense_view(sample, view), targets, num_views, max_inducing, options.keep_rows, seed)
            for view in range(num_views)
        ]
        return cls(tuple(views), targets, working, places, all_rows, priority, head, options, runner, screening)

    @property
    def seed(self) -> int:
        """The user's."""
        return self.options.seed

    def gaps(self, place: int, chosen: np.ndarray | slice) -> np.ndarray:
        """Find the cells of a view that were missing or wild.

        :param place: of the view.
        :param chosen: some of `all_rows`.
        :return: a mask, [rows, raw columns].
        """
        raw = as_dense(self.screening.given[place][chosen])
        return np.isnan(raw) | self.screening.screens[place].wild_cells(raw)

    def all_rows_scaled(self, place: int) -> tuple[np.ndarray | sparse.csr_array, np.ndarray]:
        """Scale a view of all rows, without making a sparse one dense.

        :param place: of the view.
        :return: the scaled rows less an offset, [rows, D] in float32; and that offset, [D].
        """
        rows = self.all_rows
        raw = rows.views[place]
        schema = rows.schemas[place]
        scaling = self.views[place].scaling
        if sparse.issparse(raw) and not schema.categories:
            cells = sparse.csr_array(raw).tocoo()
            cells.sum_duplicates()
            tensor = tf.SparseTensor(
                np.c_[cells.row, cells.col].astype(np.int64), cells.data.astype(float), cells.shape
            )
            scaled = ViewScaler.of(schema, scaling).of_sparse(tensor, has_gaps=True)
            matrix = sparse.csr_array((scaled.values.numpy(), (cells.row, cells.col)), cells.shape, np.float32)
            return matrix, scaled.offset.numpy()
        chunks = (slice(start, start + rows.chunk_size) for start in range(0, rows.num_rows, rows.chunk_size))
        parts = [scaling.apply(dense_view(rows, place, chunk)).astype(np.float32) for chunk in chunks]
        return np.concatenate(parts), np.zeros(len(scaling.fill))

    def folds_of_all_rows(self) -> np.ndarray:
        """Deal the sample's groups into folds, for a learner that is fitted to all rows once without each fold.

        No fold is much over a fifth of all rows, so a sample of large data needs only one.

        :return: for each of all rows, its fold from 0; or `NO_FOLD` if its group has no row in the sample.
        """
        groups = self.all_rows.group_numbers()
        is_sampled = np.isin(groups, groups[self.places])
        count = math.ceil(_MOST_FOLDS * is_sampled.mean())
        fold_of_group = np.full(groups.max() + 1, NO_FOLD)
        fold_of_group[groups[self.places]] = self.targets.groups % count
        return fold_of_group[groups]

    @property
    def y(self) -> np.ndarray:
        """The sample's targets as the likelihood sees them, [N, T]."""
        return self.all_rows.y[self.places]

    @property
    def present(self) -> np.ndarray:
        """Which views each of the sample's rows has, [N, V]."""
        present = np.zeros((len(self.targets), len(self.views)), bool)
        for place, view in enumerate(self.views):
            present[view.rows, place] = True
        return present


def dense_view(rows: Rows, view: int, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Read a view as the numbers that a scaling takes.

    :param rows: that have it.
    :param view: its place.
    :param chosen: which rows to read.
    :return: its raw columns, with a column per value in the place of each category.
    """
    only_this = replace(rows, schemas=(rows.schemas[view],), views=(rows.views[view],))
    (raw,) = only_this.take(chosen).dense().views
    return one_hot(rows.schemas[view], raw)


def _priority(rows: Rows, head: Head, wanted: np.ndarray, size: int, seed: int) -> np.ndarray:
    """The rows' places in random order, but for those that a sample of this size must have, which come first."""
    is_needed = wanted & (wanted.cumsum() <= size // 2)
    groups = rows.group_numbers()
    for view in rows.views:  # however rare a view is, with enough rows to hide each other
        having = np.flatnonzero(~missing_rows(view))
        is_needed[having[np.unique(groups[having], return_index=True)[1][:CLUSTER_ROWS]]] = True
    is_needed[np.unique(head.holdout_strata(rows.y), return_index=True)[1]] = True  # or a class
    is_needed[np.nan_to_num(rows.y, nan=-np.inf).argmax(0)] = True  # or a target, a label or an event
    return np.lexsort([np.random.default_rng(seed).random(rows.num_rows), ~is_needed])


def _as_the_likelihood_sees(head: Head, y: np.ndarray) -> np.ndarray:
    if not head.scales_targets:
        return y
    standardised = head.standardise(y).numpy()
    # A constant target would draw the shared noise to zero. Its scaler predicts it anyway, so another stands in.
    varies = np.fmax.reduce(standardised) > np.fmin.reduce(standardised)
    return np.where(varies, standardised, standardised[:, [varies.argmax()]])
