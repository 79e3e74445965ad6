"""Cross-validation of an estimator beside simpler methods, on the same folds."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold
from tqdm.auto import tqdm

from mvdgp_tf.analysis.assessment import Assessment, names_of_targets
from mvdgp_tf.analysis.comparison import CHANCE, OURS, Answers, Comparison, alone
from mvdgp_tf.data.container import Views
from mvdgp_tf.data.encoders import encoded, fit_encoders, parse, with_cells
from mvdgp_tf.data.intake import only_matrix, useful_rows
from mvdgp_tf.data.targets import as_groups, as_targets, target_names
from mvdgp_tf.data.views import AnyViews, PerRow, has_names, is_stream, matched, split_columns
from mvdgp_tf.estimators import baselines
from mvdgp_tf.estimators.base import MvDGPEstimator
from mvdgp_tf.outcomes import Classes, Outcome, Outputs, Survival
from mvdgp_tf.problem import choose_outcome

Fold = tuple[np.ndarray, np.ndarray]


def cross_validate(
    estimator: MvDGPEstimator,
    X: AnyViews,
    y: PerRow,
    *,
    cv: Any = 5,
    repeats: int = 1,
    groups: PerRow = None,
    views_alone: bool = True,
    random_state: int = 0,
    verbose: bool = True,
) -> Comparison:
    """Score an estimator on rows that it has not seen, beside chance, a tuned linear model, a forest and each view.

    Print the result for the finding. The estimator itself is left as it is.

    :param cv: the number of folds, which get even shares of the classes or events; or a scikit-learn splitter, or a
        list of (training rows, test rows).
    :param repeats: of the whole cross-validation, each with other folds.
    :param groups: a label per row, such as its patient. No group is split, in the folds or inside a fit.
    :param views_alone: also fit the estimator to each view alone, which costs a fit per view and fold.
    :param verbose: show a progress bar.
    """
    if not isinstance(estimator, MvDGPEstimator):
        raise TypeError(f"Expected an MvDGPClassifier, MvDGPRegressor or MvDGPSurvival, not {estimator!r}.")
    study = _Study.of(estimator, X, y, groups)
    folds = study.folds(cv, repeats, random_state)
    # Pretrained encoders are frozen and remember their answers, so all rows are encoded now, and only now.
    frozen = {view: choice for view, choice in (estimator.encoders or {}).items() if parse(choice)[1]}
    encoded(views := dict(study.views.items()), fit_encoders(frozen, views), verbose)
    singles = list(study.views.keys()) if views_alone and len(study.views.keys()) > 1 else []
    answers: dict[str, list[Outputs]] = defaultdict(list)
    steps = len(folds) * (1 + len(baselines.NAMES) + len(singles))
    with tqdm(total=steps, desc="Cross-validation", unit="fit", disable=not verbose) as progress:
        for number, (train, test) in enumerate(folds, 1):
            progress.set_postfix_str(f"fold {number} of {len(folds)}")
            for name, outputs in study.answers(train, test, singles):
                answers[name].append(outputs)
                progress.update()
    joined = {name: _joined(parts, answers[CHANCE]) for name, parts in answers.items()}
    tested = np.concatenate([test for _, test in folds])
    overlap = len(np.unique(tested)) * len(folds) / sum(len(train) for train, _ in folds)
    outcome, is_weighted = study.outcome, getattr(estimator, "class_weight", None) is not None
    found = Answers(outcome, study.targets, study.groups, tested, joined, overlap)
    return Comparison.of(
        found, "auc" if is_weighted else outcome.main_score, len(folds), np.ndim(study.y) == 1, study.ids
    )


@dataclass(frozen=True)
class _Study:
    """The matched rows. `y` is as the estimator takes it, and `targets` as its `outcome` scores it."""

    estimator: Any
    views: Views
    y: pd.Series | pd.DataFrame
    groups: np.ndarray
    ids: pd.Index
    outcome: Outcome
    targets: np.ndarray

    @classmethod
    def of(cls, estimator: Any, X: AnyViews, y: PerRow, groups: PerRow) -> "_Study":
        """Match the rows by their names, once, so that the folds can take them by position.

        :param estimator: which is copied.
        :param X: the views.
        :param y: the targets. Rows without one are left out.
        :param groups: a label per row, or None.
        :return: the study.
        """
        if is_stream(X) or y is None:
            raise ValueError("Cross-validation needs the views as matrices, and their targets y.")
        outcome_class = choose_outcome(estimator._task, estimator.likelihood, y)
        views, given = matched(
            with_cells(X, estimator.encoders), y=outcome_class.read(y), groups=groups, sample_weight=None
        )
        ids = Views(views).index[np.asarray(pd.notna(given["y"])).reshape(len(given["y"]), -1).any(1)]
        views, given = useful_rows(views, given)
        if estimator.view_columns is not None and not has_names(X):
            views = split_columns(only_matrix(views), estimator.view_columns)
        own = clone(estimator).set_params(view_columns=None, log_dir=None, checkpoint_dir=None, verbose=False)
        names = target_names(given["y"]) or target_names(y) or names_of_targets(given["y"])
        y = given["y"]
        numbers = np.arange(len(ids))
        targets = as_targets(y, len(ids))
        outcome = outcome_class.from_targets(targets, names)
        if outcome.name == "labels":
            own.set_params(likelihood="multilabel")  # even if a fold's rows have one label each
        columns = ["time", "event"] if isinstance(outcome, Survival) else None
        y = pd.Series(targets[:, 0]) if np.ndim(y) == 1 else pd.DataFrame(targets, columns=columns)
        views = {name: x.reset_index(drop=True) if isinstance(x, pd.DataFrame) else x for name, x in views.items()}
        codes = as_groups(given["groups"])
        return cls(own, Views(views), y, numbers if codes is None else codes, ids, outcome, outcome.targets(targets))

    @property
    def is_grouped(self) -> bool:
        return self.groups.max() + 1 < len(self.groups)

    def folds(self, cv: Any, repeats: int, seed: int) -> list[Fold]:
        strata, count = self.outcome.strata(self.targets), self.groups.max() + 1
        arguments = self.groups, self.targets if strata is None else strata, self.groups if self.is_grouped else None
        if not isinstance(cv, int | np.integer):
            folds = [(np.asarray(a), np.asarray(b)) for a, b in (cv.split(*arguments) if hasattr(cv, "split") else cv)]
            if any(np.isin(self.groups[test], self.groups[train]).any() for train, test in folds):
                raise ValueError("cv puts a row, or rows of one group, on both sides of a split. Pass a number.")
            return folds
        if not 2 <= cv <= count or repeats < 1:
            raise ValueError(
                f"cv must be from 2 to the {count:,} {'groups' if self.is_grouped else 'rows'}, and repeats at least "
                f"1, not {cv} and {repeats}."
            )
        is_plain = strata is None or np.bincount(strata).max() < cv

        def split(seed: int) -> Iterator[Fold]:
            if is_plain or not self.is_grouped:
                splitter = (GroupKFold if self.is_grouped else KFold) if is_plain else StratifiedKFold
                return splitter(cv, shuffle=True, random_state=seed).split(*arguments)
            # The groups are renamed, because this splitter's own shuffling spoils its stratification.
            renamed = np.random.default_rng(seed).permutation(count)[self.groups]
            return StratifiedGroupKFold(cv).split(self.groups, strata, renamed)

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")
            return [fold for turn in range(repeats) for fold in split(seed + turn) if len(fold[1])]

    def answers(self, train: np.ndarray, test: np.ndarray, singles: list[str]) -> Iterator[tuple[str, Outputs]]:
        """Each method's outputs for the test rows."""
        model = self._fitted(list(self.views.keys()), train)
        yield OURS, self._outputs(model, train, test)
        # The baselines read the same numbers, from encoders that this fold's training rows have fitted.
        x = baselines.side_by_side(list(Assessment(model, self.views).views.values()), model.model_.schemas, train)
        weights = getattr(model, "class_weight", None)
        if isinstance(weights, Mapping):
            weights = {code: weights.get(self.outcome.names[code], 1.0) for code in np.unique(self.targets[train])}
        for name in baselines.NAMES:
            baseline = baselines.Baseline(name, x[train], self.groups[train], x[test], weights)
            yield (
                name,
                baselines.with_log_density(baseline.outputs(self.outcome, self.targets[train]), self.targets[test]),
            )
        for view in singles:
            yield alone(view), self._outputs(self._fitted([view], train), train, test)

    def _fitted(self, names: list[str], rows: np.ndarray) -> Any:
        model = clone(self.estimator)
        for option in ("view_layers", "encoders"):
            if isinstance(by_view := getattr(model, option, None), Mapping):
                others = self.views.keys() - set(names)
                model.set_params(**{option: {name: part for name, part in by_view.items() if name not in others}})
        groups = self.groups[rows] if self.is_grouped else None
        return model.fit(self._views(names, rows), self.y.iloc[rows], groups=groups)

    def _views(self, names: list[str], rows: np.ndarray) -> Views:
        return Views({name: self.views[name] for name in names})[rows]

    def _outputs(self, model: Any, train: np.ndarray, test: np.ndarray) -> Outputs:
        views = self._views(model.model_.view_names, test)
        if isinstance(self.outcome, Survival):
            risk, std = model.predict(views, return_std=True)
            return {"risk": risk, "risk_std": std, "survival": model.predict_survival(views, self.outcome.times)}
        outputs = Assessment(model, views, self.y.iloc[test] if self.outcome.name == "numbers" else None).outputs
        if isinstance(self.outcome, Classes) and len(model.classes_) < len(self.outcome.names):
            seen, count = np.unique(self.targets[train]), len(self.outcome.names)
            outputs["probabilities"] = baselines.over_all_classes(outputs["probabilities"], seen, count, len(train))
        return outputs


def _joined(parts: list[Outputs], chance: list[Outputs]) -> Outputs:
    """The folds' outputs, end to end."""
    outputs = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    if "probabilities" in outputs:
        # The folds differ in their training rows' frequencies, by which no row must be ranked.
        base = np.concatenate([part["probabilities"] for part in chance])
        outputs["ranking"] = logit(outputs["probabilities"].clip(1e-15, 1 - 1e-15)) - logit(base)
    return outputs
