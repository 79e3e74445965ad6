"""What each view says alone, how far it contradicts the others, and what a missing one would add. V counts views."""

from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors

from mvdgp_tf.analysis.parts import Parts
from mvdgp_tf.data.views import AnyViews
from mvdgp_tf.outcomes import Outcome, Outputs

STRONG_CONFLICT = 3.0
"""Twenty to one."""
_NEIGHBOURS = 100


def predictions(network: Any, views: AnyViews) -> np.ndarray:
    """[V, N, columns]. A row that lacks a view gets the answer for no view at all."""
    each = np.eye(len(network.schemas), dtype=bool)
    return np.concatenate([[parts.predict(one) for one in each] for parts in Parts.of(network, views)], 1)


def conflicts(network: Any, outcome: Outcome, views: AnyViews) -> np.ndarray:
    """[N, V]: the log Bayes factor for the view's coming from another sample. NaN where there is nothing to compare."""
    return np.concatenate([outcome.conflicts(parts.answer, parts.present) for parts in Parts.of(network, views)])


def values(network: Any, outcome: Outcome, views: AnyViews) -> np.ndarray:
    """[N, V]: the expected fall in `outcome.uncertainty` from obtaining each missing view; NaN where it is present.

    It is the share that the view took away in the training rows which, given the same views, were predicted most alike.
    """
    examples, batches = Parts.remembered(network), []
    each = np.eye(len(network.schemas), dtype=bool)
    for parts in Parts.of(network, views):
        falls, now = np.full(parts.present.shape, np.nan), parts.answer(each.any(0))
        places, uncertainty = _places(outcome, now), outcome.uncertainty(now)
        for given in np.unique(parts.present[~parts.present.all(1)], axis=0):
            rows, before = (parts.present == given).all(1), examples.answer(given)
            for view in np.flatnonzero(~given):
                donors = np.flatnonzero(examples.present[:, view])
                if not len(donors):
                    falls[rows, view] = 0.0
                    continue
                # Given no view, all rows are predicted alike.
                count = min(_NEIGHBOURS, len(donors)) if given.any() else len(donors)
                search = NearestNeighbors(n_neighbors=count).fit(_places(outcome, before)[donors])
                nearest = donors[search.kneighbors(places[rows], return_distance=False)]
                needed, which = np.unique(nearest, return_inverse=True)
                after = outcome.uncertainty(examples.take(needed).answer(given | each[view]))[
                    which.reshape(nearest.shape)
                ]
                # By the roots, so that one hard row among the neighbours does not decide.
                left = (np.sqrt(after).sum(1) / (np.sqrt(outcome.uncertainty(before))[nearest].sum(1) + 1e-300)) ** 2
                falls[rows, view] = uncertainty[rows] * np.maximum(1 - left, 0.0)
        batches.append(falls)
    return np.concatenate(batches)


def _places(outcome: Outcome, outputs: Outputs) -> np.ndarray:
    """Coordinates in which like predictions lie close together."""
    prediction = outputs[outcome.prediction].reshape(len(outputs[outcome.prediction]), -1)
    return np.sqrt(prediction) if outcome.prediction == "probabilities" else prediction / getattr(outcome, "units", 1.0)
