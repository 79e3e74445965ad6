"""From training rows to the values of a two-layer deep GP."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mvdgp_tf.data.scaling import Scaling
from mvdgp_tf.training.evidence.gaps import GapModel
from mvdgp_tf.training.evidence.holdout import Rows
from mvdgp_tf.training.evidence.joining import join
from mvdgp_tf.training.evidence.kernel import Kernel
from mvdgp_tf.training.evidence.logistic import logistic
from mvdgp_tf.training.evidence.members import Member, View, alone, few_columns, if_better, summed
from mvdgp_tf.training.evidence.outcomes import Classes, OutcomeOf

Rival = Callable[[int, Scaling, Callable[[np.ndarray], np.ndarray]], np.ndarray | None]
"""From a view's place, its scaling and the outcome's `encode` to another fit's out-of-sample codes [N, Q], if any."""


@dataclass(frozen=True)
class ViewSolution:
    """A view's layer. With x = scaling.apply(raw) and Z = x[inducing], its mean is kernel(x, Z) alpha + x A + b.

    Its variance is that of GP regression on the rows that have the view, with `noise` over each row's weight.
    """

    scaling: Scaling
    inducing: np.ndarray  # [M], row numbers
    kernel: Kernel
    noise: float
    alpha: np.ndarray  # [M, Q]
    A: np.ndarray  # [D, Q]
    b: np.ndarray  # [Q]
    means: np.ndarray  # [N, Q], out of sample; NaN where the view is missing
    variances: np.ndarray  # [N], likewise
    rival_weight: float
    """`means` hold this much of the rival fit, which the caller must add to the layer's mean."""


@dataclass(frozen=True)
class Solution:
    """The likelihood reads f = joined A + b, where `joined` [V Q] holds the views' outputs, with `gaps` filled in."""

    views: tuple[ViewSolution, ...]
    gaps: GapModel
    says: np.ndarray  # [V], the weights by which the views' variances reach f
    A: np.ndarray  # [V Q, Q]
    b: np.ndarray  # [Q]
    noise: np.ndarray  # [T], the likelihood's positive parameters: noise variances or hazards; empty for classes
    log_density: np.ndarray  # [N], out of sample
    leak: np.ndarray  # [N, Q], what a training row's f gains from its own part in fitting A


def solve(
    views: Sequence[np.ndarray],
    y: np.ndarray,
    outcome_of: OutcomeOf,
    *,
    weights: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    max_inducing: int = 2048,
    seed: int = 0,
    rival: Rival = lambda *_: None,
) -> Solution:
    """Fit views [N, D], in which a row of NaN is missing, to targets.

    :param outcome_of: says what the targets are, as `Numbers` does.
    :param weights: [N]; a row's noise is divided by its weight.
    :param groups: [N]; rows of one group are left out together.
    :param max_inducing: the most inducing points of a view, which are a random subset of its rows.
    :param rival: offers another fit of each view, which is blended in if it predicts better than the view's own GP.
    """
    generator = np.random.default_rng(seed)
    order = generator.permutation(len(y))  # so that the first rows are a fair sample
    groups = np.arange(len(y)) if groups is None else np.unique(groups, return_inverse=True)[1]
    groups = generator.permutation(groups.max() + 1)[groups]
    unit = 1.0 if weights is None else float(np.mean(weights))
    weights = np.ones(len(y)) if weights is None else np.maximum(weights[order] / unit, 1e-8)
    outcome = outcome_of(y[order], weights)
    rows = Rows(outcome.codes, weights, groups[order])
    present = np.stack([~np.isnan(view).all(1)[order] for view in views], 1)  # [N, V]
    if not present.any(0).all():
        raise ValueError(f"View {present.any(0).argmin()} is NaN in every row, so nothing can be learned from it.")
    tuned = [
        View.tuned(np.asarray(view[order[seen]], float), seen, rows, len(views), max_inducing)
        for view, seen in zip(views, map(np.flatnonzero, present.T), strict=True)
    ]
    own, variances, scales = zip(*(alone(view, rows) for view in tuned), strict=True)
    two_classes = isinstance(outcome, Classes) and len(outcome.base) == 1
    first = [logistic(view, rows, outcome.base[0]) for view in tuned] if two_classes else own
    members = [first, few_columns(tuned, rows), *([summed(tuned, rows, max_inducing)] if len(tuned) > 1 else [])]
    offers = [rival(v, view.scaling, outcome.encode) for v, view in enumerate(tuned)]
    rivals = [
        if_better(None if offer is None else offer[order[view.seen]], member, view, rows)
        for offer, member, view in zip(offers, own, tuned, strict=True)
    ]
    members += [rivals] if any(member.outputs.any() for member in rivals) else []
    outputs, spreads = np.zeros((len(members), len(tuned), *rows.codes.shape)), np.zeros(present.shape)
    for v, view in enumerate(tuned):
        outputs[:, v, view.seen] = [member[v].outputs + member[v].b for member in members]
        spreads[view.seen, v] = scales[v] * variances[v]
    shared = join(outputs, spreads, present, outcome, rows)

    def layer(v: int, view: View) -> ViewSolution:
        mixed = Member.mixed([member[v] for member in members], shared.mix[:, v])
        factor = shared.variance_factor * scales[v]  # on kernel and noise alike, it changes only the variance
        means, variance = np.full(rows.codes.shape, np.nan), np.full(len(rows), np.nan)
        means[order[view.seen]], variance[order[view.seen]] = mixed.outputs + mixed.b, factor * variances[v]
        inducing, kernel, noise = order[view.seen[:max_inducing]], view.kernel.times(factor), view.noise * factor * unit
        weight = float(shared.mix[-1, v]) if rivals[v].outputs.any() else 0.0
        return ViewSolution(
            view.scaling, inducing, kernel, noise, mixed.alpha / factor, mixed.A, mixed.b, means, variance, weight
        )

    layers = tuple(layer(v, view) for v, view in enumerate(tuned))
    by_row = (part[np.argsort(order)] for part in (shared.log_density, shared.leak))
    return Solution(layers, shared.gaps, shared.says, shared.A, shared.b, shared.noise, *by_row)
