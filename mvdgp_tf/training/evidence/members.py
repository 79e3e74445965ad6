"""Three ways to fit the views' layers, each of which gives every view an output that is out of sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mvdgp_tf.data.scaling import Scaling
from mvdgp_tf.training.evidence.columns import spike_and_slab
from mvdgp_tf.training.evidence.holdout import Exact, Rows, exact_posterior, projected_posterior
from mvdgp_tf.training.evidence.kernel import Kernel
from mvdgp_tf.training.evidence.tuning import tune_sum, tune_view
from mvdgp_tf.training.holdout import is_clear_gain

_FOLDS = 10
_TUNING_ROWS = 650  # for one view of 1,000 rows


@dataclass(frozen=True)
class View:
    """A view's tuned prior, and the n rows that have it, of which the first M are its inducing points."""

    scaling: Scaling
    kernel: Kernel
    noise: float
    seen: np.ndarray  # [n], ascending row numbers
    x: np.ndarray  # [n, D], scaled
    gram: np.ndarray  # [M, M]

    @classmethod
    def tuned(cls, raw: np.ndarray, seen: np.ndarray, rows: Rows, views: int, max_inducing: int) -> "View":
        scaling, kernel, noise = tune_view(raw, rows[seen[: _affordable(len(rows), views)]])
        x = scaling.apply(raw)
        return cls(scaling, kernel, noise, seen, x, kernel(x[:max_inducing]))

    def cross(self) -> np.ndarray:
        """[n, M]: the kernel between the rows and the inducing points."""
        count = len(self.gram)
        return self.gram if count == len(self.x) else np.r_[self.gram, self.kernel(self.x[count:], self.x[:count])]

    def padded_gram(self, count: int) -> np.ndarray:
        """The kernel between the first `count` of all rows, and 0 for those that lack the view."""
        seen = self.seen[self.seen < count]
        if len(seen) == count:
            return self.gram[:count, :count]
        padded = np.zeros((count, count))
        padded[np.ix_(seen, seen)] = self.gram[: len(seen), : len(seen)]
        return padded


@dataclass(frozen=True)
class Member:
    """One fit of a view: the function k(x, Z) alpha + x A, and its out-of-sample outputs."""

    outputs: np.ndarray  # [n, Q]
    alpha: np.ndarray  # [M, Q]
    A: np.ndarray  # [D, Q]

    @classmethod
    def zero(cls, view: View, rows: Rows) -> "Member":
        return cls(*(np.zeros((size, rows.codes.shape[1])) for size in (len(view.x), len(view.gram), view.x.shape[1])))

    @classmethod
    def mixed(cls, members: Sequence["Member"], weights: np.ndarray) -> "Member":
        fields = zip(*((member.outputs, member.alpha, member.A) for member in members), strict=True)
        return cls(*(np.tensordot(weights, arrays, 1) for arrays in fields))

    @property
    def b(self) -> np.ndarray:
        """[Q]: centres the outputs, so that 0 stands for a view that says nothing."""
        return -self.outputs.mean(0)


def alone(view: View, rows: Rows) -> tuple[Member, np.ndarray, float]:
    """The view's own GP, its out-of-sample variances [n], and the factor on kernel and noise that fits its errors."""
    rows, cross, variances = rows[view.seen], view.cross(), []

    def fit(part: Rows) -> list[Member]:
        if len(part) == len(view.gram):
            posterior = exact_posterior(view.gram, view.noise, part)
        else:
            posterior = projected_posterior(cross, view.kernel.diagonal(view.x), view.noise, part)
        variances.append(np.maximum(posterior.variance, 0.0))
        return [replace(Member.zero(view, part), outputs=posterior.mean, alpha=posterior.alpha)]

    (member,) = _on_known(fit, rows)
    if np.isnan(rows.codes).any():  # the layer's outputs share one variance: that given all the rows
        fit(replace(rows, codes=member.outputs[:, :1]))
    squares = np.square(rows.codes - member.outputs) / (variances[-1] + view.noise / rows.weights)[:, None]
    return member, variances[-1], np.nanmean(squares) + 1e-8


def _on_known(fit: Callable[[Rows], list[Member]], rows: Rows) -> list[Member]:
    """Fit each output to the rows in which it is known."""
    outputs, parts = zip(*rows.by_outputs(), strict=True)
    order = np.argsort(np.concatenate(outputs))
    return [
        Member(*(np.hstack(arrays)[:, order] for arrays in zip(*(vars(one).values() for one in fits), strict=True)))
        for fits in zip(*map(fit, parts), strict=True)
    ]


def summed(views: Sequence[View], rows: Rows, max_inducing: int) -> list[Member]:
    """The views' parts of one GP with the sum of their kernels, fitted to the rows that can be inducing points."""
    count = min(len(rows), max_inducing)
    few = min(count, _affordable(len(rows), 4))
    shares, noise = tune_sum([view.padded_gram(few) for view in views], [view.noise for view in views], rows[:few])
    total = np.zeros((count, count))
    for view, share in zip(views, shares, strict=True):
        total += share * view.padded_gram(count)
    return _on_known(lambda part: _terms(Exact(total, noise, part[:count]), views, shares, part), rows)


def _terms(gp: Exact, views: Sequence[View], shares: np.ndarray, rows: Rows) -> list[Member]:
    count = len(gp.rows)
    members = [Member.zero(view, rows) for view in views]
    for view, share, member in zip(views, shares, members, strict=True):
        seen = view.seen[view.seen < count]
        member.alpha[: len(seen)] = share * gp.alpha[seen]
        member.outputs[: len(seen)] = share * gp.part(view.padded_gram(count))[seen]
        cross, rest = view.cross()[len(seen) :, : len(seen)], member.outputs[len(seen) :]
        rest[:] = cross @ member.alpha[: len(seen)]
        groups = rows.groups[view.seen[len(seen) :]]
        for group in np.intersect1d(groups, gp.rows.groups):
            rest[groups == group] = share * cross[groups == group] @ gp.alpha_without(group)[seen]
    return members


def few_columns(views: Sequence[View], rows: Rows) -> list[Member]:
    """The views' parts of one linear mean that uses few of all their columns."""
    edges = np.cumsum([0, *(view.x.shape[1] for view in views)])
    blocks = list(map(slice, edges, edges[1:]))
    x = np.zeros((len(rows), edges[-1]), np.float32)
    for view, block in zip(views, blocks, strict=True):
        x[view.seen, block] = view.x
    scale = np.sqrt(len(x) / (np.einsum("nd,nd->d", x, x) + 1e-20))
    x *= scale

    def fit(rows: Rows) -> list[Member]:
        # The columns are chosen by the targets, which leave-one-out would not undo, so every fold chooses anew.
        outputs = np.zeros((len(views), *rows.codes.shape))
        for held in rows.folds(_FOLDS):
            coefficients = spike_and_slab(x, rows.codes, rows.weights * ~held)
            outputs[:, held] = [x[held, block] @ coefficients[block] for block in blocks]
        coefficients = scale[:, None] * spike_and_slab(x, rows.codes, rows.weights)
        return [
            replace(Member.zero(view, rows), outputs=part[view.seen], A=coefficients[block])
            for view, block, part in zip(views, blocks, outputs, strict=True)
        ]

    return _on_known(fit, rows)


def if_better(outputs: np.ndarray | None, own: Member, view: View, rows: Rows) -> Member:
    """A fit that was made elsewhere, if its out-of-sample outputs [n, Q] clearly beat those of the view's own GP."""
    rows, nothing = rows[view.seen], Member.zero(view, rows)
    if outputs is None:
        return nothing
    theirs, ours = (rows.weights * np.nansum(np.square(part - rows.codes), 1) for part in (outputs, own.outputs))
    return replace(nothing, outputs=outputs) if is_clear_gain((ours - theirs) / (ours.mean() + 1e-12)) else nothing


def _affordable(rows: int, searches: int) -> int:
    """How many rows a search may use, so that all the searches' cubic costs add up to one that is linear in `rows`."""
    return round(_TUNING_ROWS * (max(rows / 1000, 1) / searches) ** (1 / 3))
