"""Chooses what the DNN takes from each view. n counts the rows that have it, D its scaled columns and B knots."""

import numpy as np
import tensorflow as tf
from scipy.special import ndtri
from sklearn.utils.extmath import randomized_svd

from mvdgp_tf.data.one_hot import source_columns
from mvdgp_tf.data.privacy.microaggregation import CLUSTER_ROWS
from mvdgp_tf.data.views import missing_rows
from mvdgp_tf.layers.network import Components, NormalScores, ViewFeatures
from mvdgp_tf.learners.task import LearningTask, dense_view
from mvdgp_tf.learners.tuned_view import TunedView

MOST_COLUMNS = 150
"""A view with more goes in as components, and no more features than this get ramps."""

_COMPONENTS = 64
_ROWS_AT_ONCE = 1024
_KNOTS = 32
_LEAST_STD = 1e-9  # of the largest: a component beyond the view's rank is left at zero


def choose_features(task: LearningTask, place: int) -> tuple[ViewFeatures, np.ndarray]:
    """Fit a view's features. The targets play no part, so every member may use them.

    :param task: has the view.
    :param place: of the view.
    :return: the features; and which of them are continuous, [F].
    """
    view = task.views[place]
    if view.x.shape[1] > MOST_COLUMNS:
        components = _components(view, task.seed)
        return components, np.zeros(components.width, bool)
    raw = dense_view(task.all_rows, place, task.places[view.rows])
    varies = view.scaling.multiplier != 0
    flagged = np.flatnonzero((_gaps(task, place, task.places[view.rows]).sum(0) >= CLUSTER_ROWS) & varies)
    columns = [column[~np.isnan(column)] for column in np.where(varies & ~np.isnan(raw).all(0), raw, 0.0).T]
    knots, scores = map(np.array, zip(*map(_knots, columns), strict=True))  # [D, B] each
    # A column of two values gets a step of 1, since a score would blow up a rare category.
    is_continuous = np.array([len(np.unique(column)) > 2 for column in columns])
    ranges = np.ptp(scores, axis=1)
    scores /= np.where(is_continuous | (ranges == 0), 1.0, ranges)[:, None]
    rises = np.diff(scores)
    slopes = np.divide(rises, np.diff(knots), out=np.zeros_like(rises), where=np.diff(knots) > 0)
    features = NormalScores(knots, slopes, scores[:, 0], flagged.tolist())
    return features, np.r_[is_continuous, np.zeros(len(flagged), bool)]


def features_of_all_rows(task: LearningTask, place: int, features: ViewFeatures) -> tuple[np.ndarray, np.ndarray]:
    """Compute a view's features for the whole problem.

    :param task: has the view.
    :param place: of the view.
    :param features: as `choose_features` gave them.
    :return: the features, [rows, F] in float32; and which rows have the view.
    """
    rows = task.all_rows
    is_present = ~missing_rows(rows.views[place])
    if isinstance(features, Components):
        x, offset = task.all_rows_scaled(place)
        directions = features.directions.numpy()
        return (x @ directions + offset @ directions).astype(np.float32), is_present
    parts = []
    for start in range(0, rows.num_rows, _ROWS_AT_ONCE):
        span = slice(start, start + _ROWS_AT_ONCE)
        columns = features.columns(tf.constant(dense_view(rows, place, span)), None)
        gaps = tf.constant(_gaps(task, place, span), tf.float64)
        parts.append(features.features(columns, gaps).numpy().astype(np.float32))
    return np.concatenate(parts), is_present


def _gaps(task: LearningTask, place: int, chosen: np.ndarray | slice) -> np.ndarray:
    """[rows, D]: by scaled column."""
    return task.gaps(place, chosen)[:, source_columns(task.all_rows.schemas[place])]


def _knots(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The means of equal runs of the sorted values, and the normal scores of their ranks; [B] each."""
    count = int(np.clip(len(column) // CLUSTER_ROWS, 1, _KNOTS))
    # Equal values must give equal knots, whatever the rounding of their mean.
    knots = np.array([np.clip(run.mean(), run[0], run[-1]) for run in np.array_split(np.sort(column), count)])
    _, ties = np.unique(knots, return_inverse=True)
    scores = (np.bincount(ties, ndtri((np.arange(count) + 0.5) / count)) / np.bincount(ties))[ties]
    repeated = np.arange(_KNOTS) * count // _KNOTS  # so that a column of few rows has as many as the others
    return knots[repeated], scores[repeated]


def _components(view: TunedView, seed: int) -> Components:
    """The principal components of the view's inducing points, which tell no more than those do."""
    centres = view.Z[: max(len(view.x) // CLUSTER_ROWS, 1)] if not view.keeps_rows else view.Z
    directions = randomized_svd(centres, min(_COMPONENTS, *centres.shape), random_state=seed % 2**32)[2].T
    std = (view.x @ directions).std(0)
    # Half way to equal variances: the weak components count, but less.
    divisor = np.sqrt(std * np.sqrt(np.mean(std**2)))
    return Components(directions / np.where(std > _LEAST_STD * std.max(), divisor, np.inf))
