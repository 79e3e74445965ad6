"""The pooled model's values for rows of any number: from a sample in closed form, and from all by their neighbours."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mvdgp_tf.data.events import Intervals
from mvdgp_tf.data.scaling import Scaling
from mvdgp_tf.data.sources import Rows
from mvdgp_tf.data.views import missing_rows
from mvdgp_tf.heads import ClassHead, Head, LabelsHead, SurvivalHead
from mvdgp_tf.models import plan
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.training import evidence
from mvdgp_tf.training.neighbours import NeighbourGP


class Solved(NamedTuple):
    solution: evidence.Solution
    rows: Rows
    """The sample that it was solved for."""
    held: np.ndarray
    """Which of those the DNN has not seen."""
    neighbours: dict[int, NeighbourGP]
    """By the view's place."""
    log_density: np.ndarray
    """Of those rows' raw targets, out of sample."""


def solve(guided: MvDGP, whole: Rows, held: np.ndarray, num_inducing: int | None) -> Solved:
    """For the views and likelihood of `guided`. Of large data it takes a sample, which has the `held` rows in it."""
    head, neighbours = guided.head, {}
    size = plan.pooled_rows(whole)
    first = held & (held.cumsum() <= size // 2)
    first[[missing_rows(view).argmin() for view in whole.views]] = True  # however rare a view is
    first[np.nan_to_num(whole.y, nan=-np.inf).argmax(0)] = True  # or a target, a label or an event
    order = np.lexsort([np.random.default_rng(guided.seed).random(whole.num_rows), ~first])
    chosen = np.sort(order[:size])
    y = _without_constants(head.targets.standardise(whole.y).numpy()) if head.scales_targets else whole.y

    def columns(view: int, rows: np.ndarray) -> np.ndarray:
        (raw,) = replace(whole, views=(whole.views[view],)).take(rows).dense().views
        return np.asarray(guided.scalers[view].one_hot(raw))

    def from_neighbours(view: int, scaling: Scaling, encode: Callable[[np.ndarray], np.ndarray]) -> np.ndarray | None:
        rows = np.sort(order[: plan.neighbour_rows(guided.scalers[view].width)])
        if len(rows) <= len(chosen):
            return None
        seen = ~np.isnan(raw := columns(view, rows)).all(1)
        rows, groups = rows[seen], np.arange(whole.num_rows) if whole.groups is None else whole.groups
        if len(rows) <= plan.pooled_inducing(len(whole.views)):
            return None
        weights = whole.weights[rows] / whole.weights.mean()
        codes = np.nan_to_num(encode(y[rows]))
        gp = neighbours[view] = NeighbourGP(scaling.apply(raw[seen]), codes, weights, groups[rows])
        gp.tune(guided.seed)
        outputs = np.zeros((len(chosen), gp.codes.shape[1]))
        outputs[np.isin(chosen, rows)] = gp.left_out(np.flatnonzero(np.isin(rows, chosen)))
        return outputs

    rows = whole.take(chosen)
    solution = evidence.solve(
        [columns(view, chosen) for view in range(len(whole.views))],
        y[chosen],
        _outcome_of(head),
        weights=rows.weights,
        groups=rows.groups,
        max_inducing=num_inducing or plan.pooled_inducing(len(whole.views)),
        seed=guided.seed,
        rival=from_neighbours,
    )
    return Solved(solution, rows, held[chosen], neighbours, solution.log_density + head.log_jacobian(rows.y).numpy())


def _outcome_of(head: Head) -> evidence.OutcomeOf:
    if isinstance(head, ClassHead):
        return partial(evidence.Classes, classes=head.num_classes)
    if isinstance(head, SurvivalHead):
        return partial(evidence.Events, intervals=Intervals(head.likelihood.ends))
    return evidence.Labels if isinstance(head, LabelsHead) else evidence.Numbers


def _without_constants(y: np.ndarray) -> np.ndarray:
    """A constant target would draw the shared noise to zero. Its scaler predicts it anyway, so another stands in."""
    varies = np.fmax.reduce(y) > np.fmin.reduce(y)
    return np.where(varies, y, y[:, [varies.argmax()]])
