"""What the outcomes' baselines share: the simpler methods, all from scikit-learn, that `cross_validate` runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.model_selection import GridSearchCV, GroupKFold

from mvdgp_tf.data.views import Matrix

CHANCE = "no inputs"
LINEAR = "tuned linear model"
FOREST = "random forest"
PLAIN = "plain regression"
"""The linear model with its least penalty, as a statistician would fit it to a few known factors."""
BASELINES = (CHANCE, LINEAR, FOREST)

_TREES = 300
_INNER_FOLDS = 5
_MANY_ROWS = 500  # from which fewer inner folds tune as well
_INNER_FOLDS_OF_MANY = 3


@dataclass(frozen=True)
class Baseline:
    """One of `BASELINES`, or `PLAIN`, with the rows of one fold."""

    name: str
    x: Matrix
    """The training rows, [N, D]."""
    groups: np.ndarray
    """Theirs, [N]."""
    new: Matrix
    """The rows to predict."""
    class_weight: Mapping[Any, float] | str | None = None
    """The estimator's option."""

    @property
    def trees(self) -> int:
        """In a forest."""
        return _TREES

    @property
    def inner_folds(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Of the training rows, with no group split unless there is only one."""
        wanted = _INNER_FOLDS if len(self.groups) < _MANY_ROWS else _INNER_FOLDS_OF_MANY
        count = min(wanted, len(np.unique(self.groups)))
        groups = self.groups if count > 1 else np.arange(len(self.groups))
        return list(GroupKFold(max(count, 2), shuffle=True, random_state=0).split(groups, groups=groups))

    def on(self, rows: np.ndarray) -> "Baseline":
        """Leave training rows out.

        :param rows: a mask of those to keep, [N].
        :return: the same method with only those.
        """
        return replace(self, x=self.x[rows], groups=self.groups[rows])

    def tuned(
        self,
        model: BaseEstimator,
        option: str,
        values: np.ndarray,
        y: np.ndarray,
        scoring: str | Callable[..., float] | None = None,
    ) -> GridSearchCV:
        """Choose one option on the inner folds, and fit with it.

        :param model: not yet fitted.
        :param option: its name.
        :param values: to try, from the strongest penalty to the weakest.
        :param y: the training targets.
        :param scoring: as scikit-learn takes it; by default the model's `score`.
        :return: the fitted search.
        """
        values = values[-1:] if self.name == PLAIN else values
        # An inner fold that can't be fitted, for want of a second class or an event, says nothing for any setting.
        search = GridSearchCV(model, {option: values}, scoring=scoring, cv=self.inner_folds, error_score=0.0)
        return search.fit(self.x, y)
