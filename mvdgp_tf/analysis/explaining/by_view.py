"""What each view says alone, how far it contradicts the others, and what a missing one would add. V counts views."""

import numpy as np
from sklearn.neighbors import NearestNeighbors

from mvdgp_tf.analysis.explaining.parts import Parts
from mvdgp_tf.data.privacy.microaggregation import CLUSTER_ROWS
from mvdgp_tf.data.views import AnyViews
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.outcomes import Outcome
from mvdgp_tf.outcomes.base import TINY

STRONG_CONFLICT = 3.0
"""A log Bayes factor of twenty to one."""

_NEIGHBOURS = 100  # training rows, over which a view's effect on the uncertainty is averaged


def predictions(network: MvDGP, views: AnyViews) -> np.ndarray:
    """Predict from each view alone.

    :param network: the fitted model.
    :param views: the rows, in any form that it takes.
    :return: [V, N, columns]. A row that lacks a view gets the answer for no view at all.
    """
    each = np.eye(len(network.schemas), dtype=bool)
    return np.concatenate([[parts.predict(one) for one in each] for parts in Parts.of(network, views)], 1)


def conflicts(network: MvDGP, outcome: Outcome, views: AnyViews) -> np.ndarray:
    """Compute the log Bayes factor for each view's coming from another sample than the row's other views.

    :param network: the fitted model.
    :param outcome: what it predicts.
    :param views: the rows, in any form that it takes.
    :return: [N, V], with NaN where there is nothing to compare.
    """
    return np.concatenate([outcome.conflicts(parts.answer, parts.present) for parts in Parts.of(network, views)])


def values(network: MvDGP, outcome: Outcome, views: AnyViews) -> np.ndarray:
    """Estimate the value of information: the expected fall in `outcome.uncertainty` from obtaining a missing view.

    It is the share that the view took away in the training rows which, given the same views, were predicted most alike.

    :param network: the fitted model.
    :param outcome: what it predicts.
    :param views: the rows, in any form that it takes.
    :return: [N, V], with NaN where the view is present.
    """
    examples = Parts.remembered(network)
    neighbours = _NEIGHBOURS if network.keep_rows else _NEIGHBOURS // CLUSTER_ROWS  # then each stands for a cluster
    batches = Parts.of(network, views)
    return np.concatenate([_values_of_batch(parts, examples, neighbours, outcome) for parts in batches])


def _values_of_batch(parts: Parts, examples: Parts, neighbours: int, outcome: Outcome) -> np.ndarray:
    outputs = parts.answer(np.ones(parts.present.shape[1], bool))
    coordinates = outcome.coordinates(outputs)
    uncertainty = outcome.uncertainty(outputs)
    falls = np.full(parts.present.shape, np.nan)
    for given in np.unique(parts.present[~parts.present.all(1)], axis=0):
        rows = (parts.present == given).all(1)
        falls[np.ix_(rows, ~given)] = uncertainty[rows, None] * _shares_removed(
            examples, neighbours, outcome, given, coordinates[rows]
        )
    return falls


def _shares_removed(
    examples: Parts, neighbours: int, outcome: Outcome, given: np.ndarray, coordinates: np.ndarray
) -> np.ndarray:
    """[rows, missing views], for rows at these `coordinates` that have only the views that are `given` [V]."""
    shares = np.zeros((len(coordinates), np.sum(~given)))
    if not len(examples.present):  # the training rows were too few for a cluster
        return shares
    before = examples.answer(given)
    for column, view in enumerate(np.flatnonzero(~given)):
        donors = np.flatnonzero(examples.present[:, view])
        if not len(donors):
            continue
        # Given no view, all rows are predicted alike.
        count = min(neighbours, len(donors)) if given.any() else len(donors)
        search = NearestNeighbors(n_neighbors=count).fit(outcome.coordinates(before)[donors])
        nearest = donors[search.kneighbors(coordinates, return_distance=False)]  # [rows, count]

        needed, places = np.unique(nearest, return_inverse=True)
        after = examples.take(needed).answer(given | (np.arange(len(given)) == view))
        # By the roots, so that one hard row among the neighbours does not decide.
        roots_before = np.sqrt(outcome.uncertainty(before))[nearest].sum(1)
        roots_after = np.sqrt(outcome.uncertainty(after))[places.reshape(nearest.shape)].sum(1)
        shares[:, column] = np.maximum(1 - (roots_after / (roots_before + TINY)) ** 2, 0.0)
    return shares
