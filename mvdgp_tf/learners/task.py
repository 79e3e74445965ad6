"""A problem in the form that learners take: a sample of its rows that fits in memory, with every view tuned.

N counts the sample's rows, V views, T the columns of y and Q the outputs.
"""

from dataclasses import dataclass, replace

import numpy as np

from mvdgp_tf.data.sources import Rows, Source
from mvdgp_tf.data.views import missing_rows
from mvdgp_tf.layers.scaler import one_hot
from mvdgp_tf.learners.targets import TargetRows
from mvdgp_tf.learners.tuned_view import TunedView
from mvdgp_tf.models.defaults import clip
from mvdgp_tf.outcomes.head import Head, WorkingTargets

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
    max_inducing: int
    seed: int

    @classmethod
    def of(cls, rows: Rows, head: Head, wanted: np.ndarray, max_inducing: int | None, seed: int) -> "LearningTask":
        """Sample the rows, and tune each view.

        :param rows: the training rows, with targets that the head has checked.
        :param head: turns the targets into working targets.
        :param wanted: marks rows that the sample should have, up to half of it.
        :param max_inducing: the most inducing points of a view; None chooses them by the number of views.
        :param seed: of the sample and its order.
        :return: the task.
        """
        size = sample_size(rows)
        priority = _priority(rows, wanted, size, seed)
        all_rows = replace(rows, y=_as_the_likelihood_sees(head, rows.y))
        generator = np.random.default_rng(seed)
        chosen = np.sort(priority[:size])
        places = chosen[generator.permutation(len(chosen))]
        sample = all_rows.take(places)

        # The groups are renumbered at random, since folds are dealt by their numbers.
        _, groups = np.unique(places if sample.groups is None else sample.groups, return_inverse=True)
        groups = generator.permutation(groups.max() + 1)[groups]
        weights = np.maximum(sample.weights / sample.weights.mean(), _LEAST_WEIGHT)
        working = head.working_targets(sample.y, weights)
        targets = TargetRows(working.encode(sample.y), weights, groups)

        num_views = len(rows.views)
        max_inducing = max_inducing or default_inducing(num_views)
        views = [TunedView.of(dense_view(sample, view), targets, num_views, max_inducing) for view in range(num_views)]
        return cls(tuple(views), targets, working, places, all_rows, priority, max_inducing, seed)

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
    return np.asarray(one_hot(rows.schemas[view], raw))


def _priority(rows: Rows, wanted: np.ndarray, size: int, seed: int) -> np.ndarray:
    """The rows' places in random order, but for those that a sample of this size must have, which come first."""
    is_needed = wanted & (wanted.cumsum() <= size // 2)
    is_needed[[missing_rows(view).argmin() for view in rows.views]] = True  # however rare a view is
    is_needed[np.nan_to_num(rows.y, nan=-np.inf).argmax(0)] = True  # or a target, a label or an event
    return np.lexsort([np.random.default_rng(seed).random(rows.num_rows), ~is_needed])


def _as_the_likelihood_sees(head: Head, y: np.ndarray) -> np.ndarray:
    if not head.scales_targets:
        return y
    standardised = head.targets.standardise(y).numpy()
    # A constant target would draw the shared noise to zero. Its scaler predicts it anyway, so another stands in.
    varies = np.fmax.reduce(standardised) > np.fmin.reduce(standardised)
    return np.where(varies, standardised, standardised[:, [varies.argmax()]])
