"""A model's answers for given rows, in one form for estimators and Keras models, and for every kind of outcome."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from mvdgp_tf.analysis.explaining import by_view
from mvdgp_tf.analysis.explaining.contributions import Explanation, explain
from mvdgp_tf.analysis.explaining.markers.covariates import Covariates
from mvdgp_tf.analysis.explaining.markers.table import EFFECTS, MarkerSearch, find_markers
from mvdgp_tf.analysis.scoring import Predicted
from mvdgp_tf.data.alignment import aligned
from mvdgp_tf.data.encoders.ngrams import NGrams
from mvdgp_tf.data.frames import take_rows
from mvdgp_tf.data.intake import Given
from mvdgp_tf.data.matching import is_counter
from mvdgp_tf.data.schema import ViewSchema, encode
from mvdgp_tf.data.screening import alerts
from mvdgp_tf.data.targets import as_groups, as_targets
from mvdgp_tf.data.targets import target_names as names_in
from mvdgp_tf.data.text import listed
from mvdgp_tf.data.views import AnyViews, Matrix, PerRow, count_rows, has_names, is_stream, matched, missing_rows
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.outcomes import Outcome

FittedModel: TypeAlias = BaseEstimator | MvDGP
"""A fitted classifier, regressor or survival model, or the Keras model inside one."""


def network_of(model: FittedModel) -> MvDGP:
    """Find the Keras model.

    :param model: a fitted estimator or an `MvDGP`.
    :return: the given one, or the one inside the estimator.
    """
    network = getattr(model, "model_", model)
    if not isinstance(network, MvDGP):
        raise TypeError(
            f"Expected a fitted classifier, regressor, survival model or MvDGP, not {type(model).__name__}."
        )
    return network


def outcome_of_model(model: FittedModel, target_names: Sequence[object] | None = None) -> Outcome:
    """Find how a model's answers are scored.

    :param model: a fitted estimator or an `MvDGP`.
    :param target_names: by default, those that the estimator was fitted with.
    :return: its kind of outcome.
    """
    network = network_of(model)
    outcome = network.head.outcome() if isinstance(model, MvDGP) else model.outcome_
    return outcome.with_target_names(target_names) if target_names else outcome


def novelty_of(network: MvDGP, views: AnyViews) -> np.ndarray:
    """Say how familiar each view of each row is.

    :param network: a fitted model that has screens.
    :param views: the rows, in any form that it takes.
    :return: p-values [N, views], with NaN for a missing view.
    """
    screens = [screen.arrays for screen in network.screens]
    source = network.inputs_only(views)
    alignments = network.alignments
    batches = (aligned(part.views, alignments) for part in source.parts(source.chunk_size))
    parts = [alerts.novelty(screens, network.schemas, batch) for batch in batches]
    return np.concatenate([np.zeros((0, len(screens))), *parts])


def names_of_targets(y: PerRow) -> Sequence[object]:
    """Name the targets.

    :param y: as the user gave it.
    :return: its own names, or else the numbers of its columns, or "y".
    """
    return names_in(y) or list(getattr(y, "columns", ["y"]))


def as_names(given: str | Sequence[str] | None) -> tuple[str, ...]:
    """Read an argument that names views.

    :param given: one name, several or None.
    :return: the names, each once.
    """
    return (given,) if isinstance(given, str) else tuple(dict.fromkeys(given or ()))


class NumericView(NamedTuple):
    """A view as numbers, [N, D], with what its columns are."""

    schema: ViewSchema
    cells: Matrix


class Assessment:
    """Everything is computed when it is first asked for.

    Attributes:
        views: Every view of the model as numbers.
        y: As `outcome.targets` gives it; None if it is not known.
    """

    def __init__(
        self,
        model: FittedModel,
        views: AnyViews,
        y: PerRow = None,
        target_names: Sequence[str] | None = None,
        groups: PerRow = None,
        *,
        known: str | Sequence[str] | None = None,
        subgroups: PerRow = None,
        warn: bool = True,
    ) -> None:
        """Match and check the rows.

        :param model: a fitted estimator or an `MvDGP`.
        :param views: in any form that it takes, but a stream.
        :param y: the targets, if they are known.
        :param target_names: by default y's, or else those that the estimator was fitted with.
        :param groups: a label per row, such as its patient.
        :param known: the views that markers are adjusted for. They need not be the model's.
        :param subgroups: a label per row, or a table of them.
        :param warn: of rows that are unlike the training rows.
        """
        self.known = as_names(known)
        self._offered_schemas: Sequence[ViewSchema] = getattr(model, "_offered", ())
        self.network = network_of(model)
        self.encoders = getattr(model, "encoders_", {})
        if is_stream(views):
            raise TypeError("Pass the views as matrices, not as a tf.data.Dataset.")
        if isinstance(model, MvDGP):
            names = as_names([*self.network.view_names, *(self.known if has_names(views) else ())])
            named, per_row = matched(views, names, y=y, groups=groups, subgroups=subgroups)
            read = {name: view for name, view in named.items() if name in self.network.view_names}
            given = Given(read, sample_weight=None, raw=named, **per_row)
        else:
            given = model._matched(views, y, None, groups, subgroups=subgroups, other_views=self.known, warn=warn)
        # Only now are y's columns in the model's order.
        own_names = names_in(given.y) or names_in(y) or getattr(model, "_target_names", None)
        self.outcome = outcome_of_model(model, target_names or own_names or names_of_targets(y))
        self.groups = as_groups(given.groups)
        self.subgroups = given.subgroups
        self._raw = given.raw
        unknown = [name for name in self.known if name not in self._raw]
        if unknown:
            raise ValueError(f"given names the view {listed(unknown)}, but the views here are {listed(self._raw)}.")
        views = given.views
        y = given.y
        self.views = encode(views, self.network.schemas)
        self.num_rows = count_rows(self.views)
        if not self.num_rows:
            raise ValueError("The views have no rows.")
        self.y: Any = None if y is None else self.outcome.targets(as_targets(y, self.num_rows))

    @property
    def labels(self) -> Sequence[object]:
        """The rows' labels if a view has any, and else their numbers from 1."""
        indexes = (view.index for view in (self._raw or {}).values() if isinstance(view, pd.DataFrame))
        return next((list(index) for index in indexes if not is_counter(index)), range(1, self.num_rows + 1))

    @cached_property
    def outputs(self) -> dict[str, np.ndarray]:
        """The head's, with each row's log density if the outcome is scored by it."""
        outputs = self.network.predict_outputs(self.views)
        if "log_density" in self.outcome.score_table and self.y is not None:
            outputs["log_density"] = self.network.log_density(self.views, self.y)
        return outputs

    @cached_property
    def missing(self) -> dict[str, np.ndarray]:
        """By view, a mask of the rows that lack it."""
        return {name: missing_rows(view) for name, view in self.views.items()}

    def take(self, rows: np.ndarray) -> dict[str, Matrix]:
        """Choose rows.

        :param rows: their positions.
        :return: their views, as numbers.
        """
        return {name: view[rows] for name, view in self.views.items()}

    def explain(self, rows: np.ndarray) -> Explanation:
        """Explain some rows' predictions.

        :param rows: their positions.
        :return: the contributions of their views, columns and words.
        """
        raw = {name: take_rows(view, rows) for name, view in (self._raw or {}).items()}
        return explain(self.network, self.outcome, self.take(rows)).with_words(self.encoders, raw)

    @cached_property
    def offered(self) -> dict[str, NumericView]:
        """The model's views. For a panel, the whole views that it was chosen from, as far as these rows have them."""
        views = {schema.name: NumericView(schema, self.views[schema.name]) for schema in self.network.schemas}
        for schema in self._offered_schemas:
            if schema.name in self._raw and schema.name not in self.encoders:
                with suppress(ValueError):  # then they have only the panel's columns
                    cells = encode({schema.name: self._raw[schema.name]}, [schema], report=None)[schema.name]
                    views[schema.name] = NumericView(schema, cells)
        order = [schema.name for schema in self._offered_schemas or self.network.schemas]
        return {name: views[name] for name in order if name in views}

    def markers(self, false_discovery_rate: float = 0.05, effects: tuple[int, int] = EFFECTS) -> pd.DataFrame:
        """Test every column against the outcome, beside any `known` views.

        :param false_discovery_rate: the share of the selected columns that may be expected to be false.
        :param effects: the fewest and the most columns that get a regression of their own.
        :return: the table of `column_importance`.
        """
        tested = [self._whole_words(view) for name, view in self.offered.items() if name not in self.known]
        if not tested:
            raise ValueError("given names every view, so no column is left to test.")
        if set(self.known) & set(self.encoders):
            raise ValueError("given must name tables of known factors, not views of texts or pictures.")
        covariates = Covariates.of({name: self._raw[name] for name in self.known}) if self.known else None
        schemas, views = zip(*tested, strict=True)
        search = MarkerSearch(views, schemas, self.outcome, self.y, self.groups, covariates)
        return find_markers(search, false_discovery_rate, effects)

    def _whole_words(self, view: NumericView) -> NumericView:
        """A view of n-grams without the pieces of words, which would list each word many times."""
        ngrams = getattr(self.encoders.get(view.schema.name), "model", None)
        if not isinstance(ngrams, NGrams):
            return view
        words = tuple(ngrams.vocabularies[0])
        return NumericView(ViewSchema(view.schema.name, len(words), words), view.cells[:, : len(words)])

    @cached_property
    def conflicts(self) -> np.ndarray:
        """[N, views], as `view_conflict` gives them."""
        return by_view.conflicts(self.network, self.outcome, self.views)

    @cached_property
    def novelty(self) -> np.ndarray | None:
        """[N, views], as the estimators' `novelty` gives it; None if the model has no screens."""
        return novelty_of(self.network, self.views) if self.network.screens else None

    @cached_property
    def scores(self) -> dict[str, Any]:
        """By name."""
        return self.outcome.scores(self.y, self.outputs)

    @property
    def predicted(self) -> Predicted:
        """The predictions beside the truth."""
        groups = np.arange(self.num_rows) if self.groups is None else self.groups
        return Predicted(self.outcome, self.y, self.outputs, groups)

    def evaluation(self) -> dict[str, Any]:
        """Score the rows as `evaluate` does.

        :return: the `scores`, and their "intervals".
        """
        return self.scores | {"intervals": self.predicted.intervals()}
