"""The fits of one fold of a cross-validation. Each can run in another process."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from mvdgp_tf.analysis.assessment import Assessment
from mvdgp_tf.analysis.comparing.added_value import REFERENCE_BASELINES, Split
from mvdgp_tf.analysis.comparing.answers import OURS
from mvdgp_tf.analysis.comparing.baseline_inputs import side_by_side
from mvdgp_tf.analysis.comparing.panels import Selected
from mvdgp_tf.data.panel import Budget, choose_columns, narrowed
from mvdgp_tf.data.sources import Rows
from mvdgp_tf.data.sources.batches import stacked
from mvdgp_tf.data.views import Matrix
from mvdgp_tf.estimators.base import MvDGPEstimator
from mvdgp_tf.outcomes import Outcome, Outputs
from mvdgp_tf.outcomes.baselines import BASELINES, LINEAR, Baseline


class Side(NamedTuple):
    """A fold's training rows, or its test rows."""

    views: dict[str, Matrix]
    y: pd.Series | pd.DataFrame
    targets: np.ndarray
    groups: np.ndarray


@dataclass
class Replies:
    """What some methods answered for a fold's test rows."""

    outputs: dict[str, Outputs]
    by_size: dict[str, Outputs] = field(default_factory=dict)
    """Those of a linear model on panels of other sizes."""
    selected: Selected | None = None


class Trial(NamedTuple):
    """One fold."""

    estimator: MvDGPEstimator
    outcome: Outcome
    train: Side
    test: Side

    def on_all_views(self, budgets: Mapping[int, Budget]) -> Replies:
        """Fit our model and the baselines, which read the same numbers, from encoders that this fold has fitted.

        :param budgets: by size, the other panels to try.
        :return: the answers.
        """
        model = self._fitted(self.estimator, list(self.train.views))
        rows = self._as_numbers(model)
        replies = Replies({OURS: self._outputs(model)} | self._baselines(model, rows, BASELINES))
        if budgets:
            replies.selected = model.selected_columns_
            training = rows.take(slice(len(self.train.y)))
            codes = self.outcome.marker_targets(self.train.targets)[0]
            for size, budget in budgets.items():
                panel = narrowed(rows, choose_columns(training, codes, budget, model.model_.seed))
                replies.by_size[str(size)] = self._baselines(model, panel, [LINEAR])[LINEAR]
        return replies

    def on_known_views(self, split: Split) -> Replies:
        """Fit every reference to the known views. They are at hand already, so none of their columns is left out.

        :param split: of the views.
        :return: the answers.
        """
        model = self._fitted(clone(self.estimator).set_params(max_columns=None), split.known)
        outputs = {OURS: self._outputs(model)} | self._baselines(model, self._as_numbers(model), REFERENCE_BASELINES)
        return Replies({split.reference(method): own for method, own in outputs.items()})

    def on_some_views(self, method: str, names: Sequence[str]) -> Replies:
        """Fit our model to fewer views.

        :param method: what to call it.
        :param names: of those views.
        :return: the answers.
        """
        return Replies({method: self._outputs(self._fitted(self.estimator, names))})

    def _fitted(self, estimator: MvDGPEstimator, names: Sequence[str]) -> MvDGPEstimator:
        model = clone(estimator)
        others = set(self.train.views) - set(names)
        for option in ("view_layers", "encoders", "max_columns"):
            by_view = getattr(model, option)
            if isinstance(by_view, Mapping):
                model.set_params(**{option: {name: part for name, part in by_view.items() if name not in others}})
        if model.max_columns == {}:
            model.set_params(max_columns=None)
        is_grouped = len(np.unique(self.train.groups)) < len(self.train.groups)
        views = {name: self.train.views[name] for name in names}
        return model.fit(views, self.train.y, groups=self.train.groups if is_grouped else None)

    def _outputs(self, model: MvDGPEstimator) -> Outputs:
        views = {name: self.test.views[name] for name in model.model_.view_names}
        # Only the log density needs the targets, and a model would refuse a class that its fold lacks.
        y = self.test.y if "log_density" in self.outcome.score_table else None
        rows = Assessment(model, views, y, warn=False)  # of unfamiliar rows: the scores say what those cost
        outputs = rows.outputs
        nonconformity = None if y is None else rows.outcome.nonconformity(rows.y, outputs)
        if nonconformity is not None:  # only this fold's model knows the scale on which that is measured
            outputs = outputs | {"nonconformity": nonconformity}
        return self.outcome.fold_outputs(outputs, model.model_.head, self.train.targets)

    def _as_numbers(self, model: MvDGPEstimator) -> Rows:
        """The training rows and then the test rows, with all the columns that the model was offered."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of categories that are rare in training
            names = [schema.name for schema in model._offered or model.model_.schemas]
            sides = ({name: side.views[name] for name in names} for side in (self.train, self.test))
            train, test = (Assessment(model, views, warn=False).offered for views in sides)
        views = tuple(stacked([train[name].cells, test[name].cells]) for name in train)
        count = views[0].shape[0]
        return Rows(tuple(view.schema for view in train.values()), views, np.zeros((count, 0)), np.ones(count))

    def _baselines(self, model: MvDGPEstimator, rows: Rows, names: Sequence[str]) -> dict[str, Outputs]:
        count = len(self.train.y)
        x = side_by_side(rows.views, rows.schemas, np.arange(count))
        outputs = {}
        for name in names:
            baseline = Baseline(name, x[:count], self.train.groups, x[count:], getattr(model, "class_weight", None))
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the least penalties need not converge, and folds may lack a class
                outputs[name] = self.outcome.baseline_outputs(baseline, self.train.targets, self.test.targets)
        return outputs
