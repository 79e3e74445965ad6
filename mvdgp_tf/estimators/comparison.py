"""Cross-validation of an estimator beside simpler methods, on the same folds."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.base import clone
from tqdm.auto import tqdm

from mvdgp_tf.analysis.assessment import Assessment, names_of_targets
from mvdgp_tf.analysis.comparing.answers import OURS, Answers, alone
from mvdgp_tf.analysis.comparing.baseline_inputs import side_by_side
from mvdgp_tf.analysis.comparing.comparison import Comparison
from mvdgp_tf.analysis.comparing.folds import Fold, Splitter, given_folds, is_grouped, random_folds
from mvdgp_tf.data.container import Views
from mvdgp_tf.data.copies import groups_of_copies
from mvdgp_tf.data.encoders import encoded, fit_encoders, parse, with_cells
from mvdgp_tf.data.frames import take_columns
from mvdgp_tf.data.intake import only_matrix, useful_rows
from mvdgp_tf.data.schema import describe
from mvdgp_tf.data.screening.alerts import UnfamiliarRowsWarning
from mvdgp_tf.data.targets import as_groups, as_targets, target_names
from mvdgp_tf.data.views import AnyViews, Matrix, PerRow, has_names, is_stream, matched, split_columns
from mvdgp_tf.estimators.base import MvDGPEstimator
from mvdgp_tf.outcomes import Outcome, Outputs
from mvdgp_tf.outcomes.baselines import BASELINES, CHANCE, Baseline
from mvdgp_tf.problem import choose_outcome


def cross_validate(
    estimator: MvDGPEstimator,
    X: AnyViews,
    y: PerRow,
    *,
    cv: int | Splitter = 5,
    repeats: int = 1,
    groups: PerRow = None,
    views_alone: bool = True,
    random_state: int = 0,
    verbose: bool = True,
) -> Comparison:
    """Score an estimator on rows that it has not seen, beside chance, a tuned linear model, a forest and each view.

    Print the result for the finding.

    :param estimator: a classifier, regressor or survival model, which is left as it is.
    :param X: the views, as matrices.
    :param y: the targets. Rows without one are left out.
    :param cv: the number of folds, which get even shares of the classes or events; or a scikit-learn splitter, or a
        list of (training rows, test rows).
    :param repeats: of the whole cross-validation, each with other folds.
    :param groups: a label per row, such as its patient. No group is split, in the folds or inside a fit, and nor are
        copies of a row.
    :param views_alone: also fit the estimator to each view alone, which costs a fit per view and fold.
    :param random_state: the seed of the folds.
    :param verbose: show a progress bar.
    :return: the scores, their intervals, the findings, and each row's prediction out of fold.
    """
    if not isinstance(estimator, MvDGPEstimator):
        raise TypeError(f"Expected an MvDGPClassifier, MvDGPRegressor or MvDGPSurvival, not {estimator!r}.")
    study = _Study.of(estimator, X, y, groups)
    folds = study.folds(cv, repeats, random_state)
    study.encode_once(verbose)
    single_views = study.view_names if views_alone and len(study.view_names) > 1 else []

    by_method: dict[str, list[Outputs]] = defaultdict(list)
    fits = len(folds) * (1 + len(BASELINES) + len(single_views))
    with tqdm(total=fits, desc="Cross-validation", unit="fit", disable=not verbose) as progress:
        for number, (train, test) in enumerate(folds, 1):
            progress.set_postfix_str(f"fold {number} of {len(folds)}")
            for method, outputs in study.answers(train, test, single_views):
                by_method[method].append(outputs)
                progress.update()

    outcome = study.outcome
    joined = {method: outcome.join_folds(parts, by_method[CHANCE]) for method, parts in by_method.items()}
    tested = np.concatenate([test for _, test in folds])
    overlap = len(np.unique(tested)) * len(folds) / sum(len(train) for train, _ in folds)
    answers = Answers(outcome, study.targets, study.groups, tested, joined, overlap)
    # Weighted probabilities are those of another population, so only their ranking can be judged on this one.
    is_weighted = getattr(estimator, "class_weight", None) is not None
    main_score = "auc" if is_weighted else outcome.main_score
    return Comparison.of(answers, main_score, len(folds), study.y.ndim == 1, study.ids)


@dataclass(frozen=True)
class _Study:
    """The matched rows. `y` is as the estimator takes it, and `targets` as its `outcome` scores it."""

    estimator: MvDGPEstimator
    views: Views
    y: pd.Series | pd.DataFrame
    groups: np.ndarray
    """With copies of a row in one."""
    given_groups: np.ndarray
    ids: pd.Index
    outcome: Outcome
    targets: np.ndarray

    @classmethod
    def of(cls, estimator: MvDGPEstimator, X: AnyViews, y: PerRow, groups: PerRow) -> "_Study":
        """Match the rows by their names, once, so that the folds can take them by position."""
        if is_stream(X) or y is None:
            raise ValueError("Cross-validation needs the views as matrices, and their targets y.")
        params = estimator.get_params(deep=False)
        outcome_class = choose_outcome(estimator._task, estimator.likelihood, y, params)
        options = outcome_class.options(y, params)
        cells = with_cells(X, estimator.encoders)
        views, given = matched(cells, y=outcome_class.read(y), groups=groups, sample_weight=None)
        has_target = np.asarray(pd.notna(given["y"])).reshape(len(given["y"]), -1).any(1)
        ids = Views(views).index[has_target]
        views, given = useful_rows(views, given)
        if estimator.view_columns is not None and not has_names(X):
            views = split_columns(only_matrix(views), estimator.view_columns)
        views = {name: x.reset_index(drop=True) if isinstance(x, pd.DataFrame) else x for name, x in views.items()}

        names = target_names(given["y"]) or target_names(y) or names_of_targets(given["y"])
        targets = as_targets(given["y"], len(ids))
        outcome = outcome_class.from_training([targets], names if len(names) == targets.shape[1] else None, options)
        is_vector = np.ndim(given["y"]) == 1
        codes = as_groups(given["groups"])
        codes = np.arange(len(ids)) if codes is None else codes
        numbers = outcome.targets(targets)
        copies = groups_of_copies(_without_ids(views, estimator), targets, codes, outcome.strata(numbers))

        own = clone(estimator).set_params(view_columns=None, log_dir=None, checkpoint_dir=None, verbose=False)
        own.set_params(likelihood=outcome.fold_likelihood or own.likelihood, **options)
        return cls(
            estimator=own,
            views=Views(views),
            y=pd.Series(targets[:, 0]) if is_vector else pd.DataFrame(targets, columns=outcome.field_names),
            groups=codes if copies is None else copies,
            given_groups=codes,
            ids=ids,
            outcome=outcome,
            targets=numbers,
        )

    @property
    def view_names(self) -> list[str]:
        return list(self.views.keys())

    def folds(self, cv: int | Splitter, repeats: int, seed: int) -> list[Fold]:
        strata = self.outcome.strata(self.targets)
        if isinstance(cv, int | np.integer):
            return random_folds(int(cv), repeats, strata, self.groups, seed)
        folds = given_folds(cv, self.targets if strata is None else strata, self.given_groups)
        return [(train[~np.isin(self.groups[train], self.groups[test])], test) for train, test in folds]

    def encode_once(self, verbose: bool) -> None:
        """Pretrained encoders are frozen and remember their answers, so all rows are encoded now, and only now."""
        frozen = {view: choice for view, choice in (self.estimator.encoders or {}).items() if parse(choice)[1]}
        views = dict(self.views.items())
        encoded(views, fit_encoders(frozen, views), verbose)

    def answers(self, train: np.ndarray, test: np.ndarray, single_views: list[str]) -> Iterator[tuple[str, Outputs]]:
        """Each method's outputs for the test rows."""
        model = self._fitted(self.view_names, train)
        yield OURS, self._outputs(model, train, test)

        # The baselines read the same numbers, from encoders that this fold's training rows have fitted.
        numbers = _quietly_assessed(model, self.views).views
        x = side_by_side(list(numbers.values()), model.model_.schemas, train)
        for name in BASELINES:
            baseline = Baseline(name, x[train], self.groups[train], x[test], getattr(model, "class_weight", None))
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the least penalties need not converge, and folds may lack a class
                outputs = self.outcome.baseline_outputs(baseline, self.targets[train], self.targets[test])
            yield name, outputs

        for view in single_views:
            yield alone(view), self._outputs(self._fitted([view], train), train, test)

    def _fitted(self, names: list[str], rows: np.ndarray) -> MvDGPEstimator:
        model = clone(self.estimator)
        others = set(self.view_names) - set(names)
        for option in ("view_layers", "encoders"):
            by_view = getattr(model, option)
            if isinstance(by_view, Mapping):
                model.set_params(**{option: {name: part for name, part in by_view.items() if name not in others}})
        groups = self.groups[rows] if is_grouped(self.groups) else None
        return model.fit(self._views(names, rows), self.y.iloc[rows], groups=groups)

    def _views(self, names: Sequence[str], rows: np.ndarray) -> Views:
        return Views({name: self.views[name] for name in names})[rows]

    def _outputs(self, model: MvDGPEstimator, train: np.ndarray, test: np.ndarray) -> Outputs:
        views = self._views(model.model_.view_names, test)
        # Only the log density needs the targets, and a model would refuse a class that its fold lacks.
        y = self.y.iloc[test] if "log_density" in self.outcome.score_table else None
        rows = _quietly_assessed(model, views, y)
        outputs = rows.outputs
        nonconformity = None if y is None else rows.outcome.nonconformity(rows.y, outputs)
        if nonconformity is not None:  # only this fold's model knows the scale on which that is measured
            outputs = outputs | {"nonconformity": nonconformity}
        return self.outcome.fold_outputs(outputs, model.model_.head, self.targets[train])


def _quietly_assessed(model: MvDGPEstimator, views: Views, y: PerRow = None) -> Assessment:
    """Without a warning of unfamiliar rows for every fold: the scores say what those cost."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UnfamiliarRowsWarning)
        return Assessment(model, views, y)


def _without_ids(views: Mapping[str, Matrix], estimator: MvDGPEstimator) -> dict[str, Matrix]:
    """The columns that a fit would read. Copies of a row may well have ids of their own."""
    tables = {name: view for name, view in views.items() if name not in (estimator.encoders or {})}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # each fit says it
        schemas = describe(tables, keep_columns=estimator.keep_columns) if tables else ()
    kept = {schema.name: np.delete(np.arange(schema.width), schema.ignored) for schema in schemas if schema.ignored}
    return {**views, **{name: take_columns(views[name], columns) for name, columns in kept.items()}}
