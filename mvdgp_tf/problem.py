"""The problem: all that a fit is to learn from, checked once, and free of any model."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from gpflow.likelihoods import Likelihood

from mvdgp_tf.data.privacy.microaggregation import CLUSTER_ROWS
from mvdgp_tf.data.sources import Rows, Source, training_rows
from mvdgp_tf.data.sources.batches import stacked
from mvdgp_tf.data.views import PerRow, missing_rows
from mvdgp_tf.outcomes import Outcome, outcome_asked_for, outcome_for
from mvdgp_tf.outcomes.head import Head
from mvdgp_tf.outcomes.likelihoods import head_class, is_auto

_MOST_STREAM_CELLS = 5e7  # 400 MB
_ESTIMATORS = {"classification": "MvDGPClassifier", "regression": "MvDGPRegressor", "survival": "MvDGPSurvival"}


@dataclass(frozen=True)
class Problem:
    """What a recipe turns into a fitted model."""

    source: Source
    """The training rows, in memory or as a stream: their views, weights and groups, and their targets as numbers."""
    outcome: Outcome
    likelihood: str | Likelihood
    """A head's name, or a copy of the user's own likelihood."""
    class_weight: np.ndarray | None = None
    validation: Source | None = None
    """Rows that the user gave to stop early on, in the same form."""

    @classmethod
    def of(
        cls,
        source: Source,
        outcome_class: type[Outcome],
        *,
        likelihood: str | Likelihood = "auto",
        target_names: Sequence[object] | None = None,
        class_weight: Mapping[Any, float] | str | None = None,
        validation: Source | None = None,
        options: Mapping[str, Any] = {},
    ) -> "Problem":
        """Learn what the targets are, and turn them into numbers.

        :param source: the training rows, with the targets as the user gave them.
        :param outcome_class: their kind, as `choose_outcome` gives it.
        :param likelihood: the user's choice.
        :param target_names: of y's columns, if it has any.
        :param class_weight: the classifier's option.
        :param validation: further rows like `source`.
        :param options: the outcome's own, as `Outcome.options` gives them.
        :return: the problem.
        """
        batches = (part.y for part in source.parts(source.chunk_size))
        outcome = outcome_class.from_training(batches, target_names, options)
        source = with_numeric_targets(source, outcome)
        likelihood = outcome.likelihood_for(source) if is_auto(likelihood) else deepcopy(likelihood)
        head_class(likelihood).check_likelihood(likelihood, outcome)
        return cls(
            source=source,
            outcome=outcome,
            likelihood=likelihood,
            class_weight=None if class_weight is None else outcome.class_weights(class_weight, source),
            validation=validation and with_numeric_targets(validation, outcome),
        )

    @property
    def head_class(self) -> type[Head]:
        """The head that serves the likelihood."""
        return head_class(self.likelihood)

    @property
    def num_rows(self) -> int:
        """Of the training rows."""
        return training_rows(self.source)

    def in_memory(self, seed: int) -> "Problem":
        """Read a stream of training rows: whole if it fits in memory, and otherwise a uniform sample that does.

        :param seed: of that sample.
        :return: the problem, with `Rows` as its source.
        """
        source = self.source
        if isinstance(source, Rows):
            return self
        generator = np.random.default_rng(seed)
        parts = []
        share = None
        rare = _RareRows(len(source.schemas))
        for part in source.parts(source.chunk_size):
            if share is None:  # the first part tells how many cells a row stores, if the views are sparse
                share = (
                    _MOST_STREAM_CELLS / max(sum(view.size for view in part.views), 1) * part.num_rows / self.num_rows
                )
            is_taken = generator.random(part.num_rows) < share
            is_taken[rare.first_seen_in(part, self.head_class.holdout_strata(part.y))] = True
            parts.append(part.take(np.flatnonzero(is_taken)))
        views = tuple(map(stacked, zip(*(part.views for part in parts), strict=True)))
        y = np.concatenate([part.y for part in parts])
        weights = np.concatenate([part.weights for part in parts])
        return replace(self, source=Rows(source.schemas, views, y, weights))


class _RareRows:
    """Finds the rows of a stream that a sample must have, however rare a view, a class, a label or an event is."""

    def __init__(self, num_views: int) -> None:
        self._lacking = np.full(num_views, CLUSTER_ROWS)  # by view: with fewer rows it would have no effect
        self._strata = np.zeros(0)
        self._highest: np.ndarray | float = -np.inf  # by column of y

    def first_seen_in(self, part: Rows, strata: np.ndarray) -> np.ndarray:
        """The places of the first rows with each view and stratum, and of those with the highest target so far."""
        found, first = np.unique(strata, return_index=True)
        places = [first[~np.isin(found, self._strata)]]
        self._strata = np.union1d(self._strata, found)
        for place, view in enumerate(part.views):
            places.append(np.flatnonzero(~missing_rows(view))[: self._lacking[place]])
            self._lacking[place] -= len(places[-1])
        y = np.where(np.isnan(part.y), -np.inf, part.y)
        highest = y.max(0, initial=-np.inf)
        places += [y[:, [column]].argmax(0) for column in np.flatnonzero(highest > self._highest)]
        self._highest = np.maximum(self._highest, highest)
        return np.concatenate(places)


def choose_outcome(task: str, likelihood: str | Likelihood, y: PerRow, params: Mapping[str, Any] = {}) -> type[Outcome]:
    """Tell what kind of outcome a fit has.

    :param task: the estimator's: "classification", "regression" or "survival".
    :param likelihood: the user's choice, which decides unless it is "auto".
    :param y: the training targets as the user gave them, or a stream's first batch of them.
    :param params: the estimator's, of which some may name an outcome.
    :return: the kind.
    """
    if is_auto(likelihood):
        outcome_class = outcome_asked_for(params) or outcome_for(task, y)
    else:
        outcome_class = head_class(likelihood).outcome_class
    if outcome_class.task != task:
        raise ValueError(
            f"The likelihood {likelihood!r} is for {outcome_class.name}, which {_ESTIMATORS[task]} does not predict. "
            f"Use {_ESTIMATORS[outcome_class.task]}."
        )
    outcome_class.check_choice(y, is_chosen=not is_auto(likelihood))
    return outcome_class


def with_numeric_targets(source: Source, outcome: Outcome) -> Source:
    """Check the targets of some rows, and turn them into the numbers that a head takes.

    :param source: rows with the targets as the user gave them.
    :param outcome: what those are.
    :return: the rows, with y as [N, T].
    """
    return source.map(partial(_encoded, outcome))


def _encoded(outcome: Outcome, rows: Rows) -> Rows:
    y = outcome.targets(rows.y)
    return replace(rows, y=y[:, None] if y.ndim == 1 else y)
