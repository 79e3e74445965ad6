"""The rows of a cross-validation, and its folds."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from mvdgp_tf.analysis.assessment import names_of_targets
from mvdgp_tf.analysis.comparing.folds import Fold, Splitter, given_folds, random_folds, site_folds
from mvdgp_tf.data.container import Views
from mvdgp_tf.data.copies import groups_of_copies
from mvdgp_tf.data.encoders import encoded, fit_encoders, parse, with_cells
from mvdgp_tf.data.frames import take_columns
from mvdgp_tf.data.intake import only_matrix, useful_rows
from mvdgp_tf.data.paired import within_groups
from mvdgp_tf.data.schema import describe
from mvdgp_tf.data.targets import as_groups, as_targets, target_names
from mvdgp_tf.data.views import AnyViews, Matrix, PerRow, has_names, is_stream, matched, split_columns
from mvdgp_tf.estimators.base import MvDGPEstimator
from mvdgp_tf.estimators.trial import Side, Trial
from mvdgp_tf.outcomes import Outcome
from mvdgp_tf.problem import choose_outcome


@dataclass(frozen=True)
class Study:
    """The matched rows. `y` is as the estimator takes it, and `targets` as its `outcome` scores it."""

    estimator: MvDGPEstimator
    steps: Pipeline | None
    """What a pipeline does before the estimator."""
    views: Views
    is_named: bool
    """Whether the user named the views."""
    y: pd.Series | pd.DataFrame
    groups: np.ndarray
    """With copies of a row in one."""
    given_groups: np.ndarray
    sites: np.ndarray | None
    ids: pd.Index
    outcome: Outcome
    targets: np.ndarray

    @classmethod
    def of(
        cls, model: MvDGPEstimator | Pipeline, X: AnyViews, y: PerRow, groups: PerRow, sites: PerRow, paired: bool
    ) -> "Study":
        """Match the rows by their names, once, so that the folds can take them by position.

        :param model: as `cross_validate` takes it, like the other arguments.
        :param X: the views.
        :param y: the targets.
        :param groups: a label per row, or None.
        :param sites: likewise.
        :param paired: whether to keep only the differences within groups.
        :return: the study.
        """
        estimator = model[-1] if isinstance(model, Pipeline) else model
        if not isinstance(estimator, MvDGPEstimator):
            raise TypeError(
                "Expected an MvDGPClassifier, MvDGPRegressor or MvDGPSurvival, or a Pipeline that ends in one, not "
                f"{estimator!r}."
            )
        if is_stream(X) or y is None:
            raise ValueError("Cross-validation needs the views as matrices, and their targets y.")
        steps = model[:-1] if isinstance(model, Pipeline) and len(model) > 1 else None
        params = estimator.get_params(deep=False)
        outcome_class = choose_outcome(estimator._task, estimator.likelihood, y, params)
        options = outcome_class.options(y, params)
        cells = with_cells(X, estimator.encoders)
        views, given = matched(cells, y=outcome_class.read(y), groups=groups, sites=sites, sample_weight=None)
        has_target = np.asarray(pd.notna(given["y"])).reshape(len(given["y"]), -1).any(1)
        ids = Views(views).index[has_target]
        views, given = useful_rows(views, given)
        views = _without_labels(views)
        codes = as_groups(given["groups"])
        if paired:
            views = within_groups(views, codes)

        names = target_names(given["y"]) or target_names(y) or names_of_targets(given["y"])
        targets = as_targets(given["y"], len(ids))
        outcome = outcome_class.from_training([targets], names if len(names) == targets.shape[1] else None, options)
        is_vector = np.ndim(given["y"]) == 1
        codes = np.arange(len(ids)) if codes is None else codes
        numbers = outcome.targets(targets)
        as_read = views if steps is not None else _as_views(views, estimator, has_names(X))
        copies = groups_of_copies(_without_ids(as_read, estimator), targets, codes, outcome.strata(numbers))

        own = clone(estimator).set_params(log_dir=None, checkpoint_dir=None, verbose=False)
        own.set_params(likelihood=outcome.fold_likelihood or own.likelihood, **options)
        return cls(
            estimator=own,
            steps=steps,
            views=Views(as_read),
            is_named=has_names(X),
            y=pd.Series(targets[:, 0]) if is_vector else pd.DataFrame(targets, columns=outcome.field_names),
            groups=codes if copies is None else copies,
            given_groups=codes,
            sites=None if sites is None else np.ravel(given["sites"]),
            ids=ids,
            outcome=outcome,
            targets=numbers,
        )

    def folds(self, cv: int | Splitter, repeats: int, seed: int) -> list[Fold]:
        """Deal the rows.

        :param cv: as `cross_validate` takes it.
        :param repeats: likewise.
        :param seed: of random folds.
        :return: the folds, in which no group is on both sides.
        """
        strata = self.outcome.strata(self.targets)
        if self.sites is not None:
            if repeats != 1 or not isinstance(cv, int | np.integer):
                raise ValueError("With sites, each site is one fold, so leave cv and repeats out.")
            folds = site_folds(self.sites)
        elif isinstance(cv, int | np.integer):
            return random_folds(int(cv), repeats, strata, self.groups, seed)
        else:
            folds = given_folds(cv, self.targets if strata is None else strata, self.given_groups)
        folds = [(train[~np.isin(self.groups[train], self.groups[test])], test) for train, test in folds]
        if not all(len(train) for train, _ in folds):
            raise ValueError("A fold has no training rows left, since every group also has rows in its test set.")
        return folds

    def encode_once(self, verbose: bool) -> None:
        """Encode all rows now, and only now. Pretrained encoders are frozen, and remember their answers.

        :param verbose: show their progress.
        """
        frozen = {view: choice for view, choice in (self.estimator.encoders or {}).items() if parse(choice)[1]}
        views = dict(self.views.items())
        if self.steps is None:
            encoded(views, fit_encoders(frozen, views), verbose)

    def trial(self, fold: Fold) -> Trial:
        """Get a fold ready. A pipeline's steps are fitted here, to its training rows.

        :param fold: one of `folds`.
        :return: all that its fits need.
        """
        views = [_without_labels(self.views[rows]) for rows in fold]
        y = [self.y.iloc[rows].reset_index(drop=True) for rows in fold]
        if self.steps is not None:
            steps = clone(self.steps)
            training = steps.fit_transform(self._as_given(views[0]), y[0])
            views = [self._from_steps(training), self._from_steps(steps.transform(self._as_given(views[1])))]
        sides = [Side(views[side], y[side], self.targets[rows], self.groups[rows]) for side, rows in enumerate(fold)]
        return Trial(clone(self.estimator).set_params(view_columns=None), self.outcome, *sides)

    def _as_given(self, views: dict[str, Matrix]) -> AnyViews:
        if self.is_named:
            return views
        return list(views.values()) if len(views) > 1 else only_matrix(views)

    def _from_steps(self, X: AnyViews) -> dict[str, Matrix]:
        views = _without_labels(matched(with_cells(X, self.estimator.encoders))[0])
        return _as_views(views, self.estimator, has_names(X))


def _as_views(views: dict[str, Matrix], estimator: MvDGPEstimator, is_named: bool) -> dict[str, Matrix]:
    is_one_matrix = estimator.view_columns is not None and not is_named
    return split_columns(only_matrix(views), estimator.view_columns or {}) if is_one_matrix else views


def _without_labels(views: Mapping[str, Matrix] | Views) -> dict[str, Matrix]:
    return {name: x.reset_index(drop=True) if isinstance(x, pd.DataFrame) else x for name, x in views.items()}


def _without_ids(views: Mapping[str, Matrix], estimator: MvDGPEstimator) -> dict[str, Matrix]:
    """The columns that a fit would read. Copies of a row may well have ids of their own."""
    tables = {name: view for name, view in views.items() if name not in (estimator.encoders or {})}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # each fit says it
        schemas = describe(tables, keep_columns=estimator.keep_columns) if tables else ()
    kept = {schema.name: np.delete(np.arange(schema.width), schema.ignored) for schema in schemas if schema.ignored}
    return {**views, **{name: take_columns(views[name], columns) for name, columns in kept.items()}}
