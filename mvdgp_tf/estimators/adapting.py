"""A fitted estimator for another cohort: with its columns aligned, its predictions recalibrated, or both."""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from mvdgp_tf.analysis.assessment import Assessment
from mvdgp_tf.analysis.recalibrating import NO_CORRECTION, Correction, Unseen, fit_correction, match_shares
from mvdgp_tf.data.alignment import FEWEST_GROUPS, Alignment, aligned
from mvdgp_tf.data.text import listed
from mvdgp_tf.data.views import AnyViews, PerRow
from mvdgp_tf.layers.adjustments import ViewAlignment
from mvdgp_tf.metrics.conformal import LimitTable
from mvdgp_tf.outcomes.studying import Prevalence
from mvdgp_tf.recipes.holdout import MOST_HELD

Adapted = TypeVar("Adapted", bound="Adapting")
Alignments = dict[str, Alignment]

_CLEAR_GAIN = 3.0  # in nats, or twenty to one: a few rows could not settle every view on its own
_FEWEST_FOR_LIMITS = 100  # labelled groups, which give a limit for every coverage up to 99%


class Adapting:
    """A part of `MvDGPEstimator`, which provides what is declared here."""

    model_: Any
    adaptation_: dict[str, Any] | None
    _quantiles: dict[str, np.ndarray] | None
    _set_limits: Callable[[LimitTable | None], None]

    def adapt(
        self: Adapted,
        X: AnyViews,
        y: PerRow = None,
        *,
        groups: PerRow = None,
        prevalence: Prevalence | None = None,
        align: bool | str | Sequence[str] = True,
    ) -> Adapted:
        """Make an estimator for another cohort, such as another site, batch or instrument. This one is left as it is.

        Each numeric column is mapped onto the training cohort's by their quantiles. That undoes a change of units or
        of instrument, but it assumes a like mix of cases, and it does harm where the cohorts truly differ.

        :param X: the new cohort's views, the more rows the better.
        :param y: the targets of some or all of them, with NaN for the others or with an index of its own. These
            recalibrate the predictions, and the alignment is kept only if it predicts them better.
        :param groups: a label per row, such as its patient.
        :param prevalence: the known share of the second of two classes, or a dict of class or label to share. The mean
            prediction is brought to it.
        :param align: whether to align the views, or the names of those to align.
        :return: a new estimator, whose `adaptation_` says what was done.
        """
        check_is_fitted(self)
        if self.adaptation_ is not None:
            raise ValueError("This estimator has been adapted already. Adapt the one that was fitted.")
        cohort = Assessment(self, X, groups=groups, warn=False)
        shares = None if prevalence is None else cohort.outcome.shares(prevalence)
        alignments = self._alignments(cohort, align)
        if not alignments and y is None and shares is None:
            raise ValueError(
                f"There is nothing to adapt by. Aligning a view takes {FEWEST_GROUPS} rows or groups in both cohorts, "
                "and dense columns of measurements. Otherwise pass y or a prevalence."
            )

        correction = NO_CORRECTION
        labelled = None if y is None else _labelled(self, X, y, groups)
        weights = np.ones(cohort.num_rows)
        if labelled is not None:
            own_weights = np.ones(labelled.num_rows)
            if shares is not None:
                own_weights = cohort.outcome.population_weights(labelled.y, shares)
                weights = own_weights if labelled.num_rows == cohort.num_rows else weights
            alignments, correction = _best_alignments(labelled, own_weights, alignments)
        rows = _unseen(cohort, weights, alignments)
        if shares is not None:
            correction = match_shares(rows, correction, shares)

        local = copy.copy(self)
        local.model_ = copy.deepcopy(self.model_)
        step = None if correction is NO_CORRECTION else correction.about(rows.centre)
        layers = {name: ViewAlignment(alignment) for name, alignment in alignments.items()}
        local.model_.adjust([layers.get(name) for name in cohort.views] if layers else (), step)
        local.adaptation_ = {
            "rows": cohort.num_rows,
            "labelled_rows": 0 if labelled is None else labelled.num_rows,
            "aligned_views": list(alignments),
            "prevalence": dict(prevalence) if isinstance(prevalence, Mapping) else prevalence,
            "slope": float(correction.slope),
            "shift": np.asarray(correction.shift).tolist(),
        }
        local._set_limits(None if labelled is None else _limits(local, labelled))
        return local

    def _alignments(self, cohort: Assessment, align: bool | str | Sequence[str]) -> Alignments:
        names = [align] if isinstance(align, str) else list(cohort.views) if align is True else list(align or ())
        unknown = [name for name in names if name not in cohort.views]
        if unknown:
            raise ValueError(f"align names the view {listed(unknown)}, but the model reads {listed(cohort.views)}.")
        if names and self._quantiles is None:
            raise ValueError(
                "This model is from a release that kept no quantiles of its columns, so it can't align them. Fit it "
                "again, or pass align=False (--no-align)."
            )
        training = self._quantiles or {}
        found = {
            name: Alignment.between(cohort.views[name], cohort.groups, training[name])
            for name in names
            if name in training
        }
        return {name: alignment for name, alignment in found.items() if alignment is not None}


def _labelled(estimator: Adapting, X: AnyViews, y: PerRow, groups: PerRow) -> Assessment:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the other rows have no target, and what was said of all rows
        return Assessment(estimator, X, y, groups=groups, warn=False)


def _unseen(rows: Assessment, weights: np.ndarray, alignments: Mapping[str, Alignment]) -> Unseen:
    chosen = np.sort(np.random.default_rng(0).permutation(rows.num_rows)[:MOST_HELD])
    views = aligned(list(rows.take(chosen).values()), [alignments.get(name) for name in rows.views])
    y = np.zeros(len(chosen)) if rows.y is None else rows.y[chosen]
    return Unseen.of(rows.network, dict(zip(rows.views, views, strict=True)), y, weights[chosen])


def _best_alignments(rows: Assessment, weights: np.ndarray, alignments: Alignments) -> tuple[Alignments, Correction]:
    """Align all views or none, and then make any clear exceptions. Each candidate has the same few values to fit."""
    corrections: dict[tuple[str, ...], Correction] = {}

    def loss(names: tuple[str, ...]) -> float:
        if names not in corrections:
            unseen = _unseen(rows, weights, {name: alignments[name] for name in names})
            corrections[names] = fit_correction([unseen], shifts=True)
        return corrections[names].loss

    kept = min((), tuple(alignments), key=loss)
    for view in alignments:
        other = tuple(name for name in alignments if (name in kept) != (name == view))
        kept = other if loss(other) < loss(kept) - _CLEAR_GAIN else kept
    return {name: alignments[name] for name in kept}, corrections[kept]


def _limits(local: Adapting, labelled: Assessment) -> LimitTable | None:
    """Those of the training rows do not hold for another cohort, and a few rows would rule nothing out."""
    independent = labelled.num_rows if labelled.groups is None else labelled.groups.max() + 1
    if independent < _FEWEST_FOR_LIMITS:
        return None
    table = labelled.outcome.limit_table(labelled.y, local.model_.predict_outputs(labelled.views))
    return table and table.allowing_for_tuning(independent)
