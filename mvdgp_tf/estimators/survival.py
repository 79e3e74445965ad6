"""The scikit-learn estimator for right-censored times. N counts rows and C causes."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from mvdgp_tf.data.views import AnyViews, PerRow
from mvdgp_tf.estimators.base import MvDGPEstimator
from mvdgp_tf.outcomes import Survival
from mvdgp_tf.outcomes.base import TINY
from mvdgp_tf.problem import Problem
from mvdgp_tf.recipes.base import Fitted
from mvdgp_tf.recipes.holdout import MOST_HELD


@dataclass(eq=False, repr=False)
class MvDGPSurvival(MvDGPEstimator):
    __doc__ = f"""Predicts the time to an event from several views, where some rows were not followed until theirs.

    y is a DataFrame or a structured array with the fields "time" and "event", or scikit-survival's array. An event of 0
    or False says that there was none until that time. Any other is its cause: 1, 2, ... or a word. A `tf.data.Dataset`
    yields y as [N, 2]: the time, then the event.

    {MvDGPEstimator.__doc__}:param censored: the events' values, beside 0, that stand for none. By default they are
        words such as "censored" and "alive".
    :param horizons: the times by which the scores, the report and the exports give a risk. By default there is one, the
        median time of an event.
    :param risk_groups: how many groups of equal size the training rows' risks are cut into, from 2 to 5.
    """

    _task = "survival"

    _: KW_ONLY
    censored: object = None
    horizons: Sequence[float] | float | None = None
    risk_groups: int = 3

    def _finish(self, problem: Problem, fitted: Fitted) -> None:
        model = fitted.model
        if fitted.calibration is None:
            sample = problem.source.sample(MOST_HELD, model.seed)
            views = zip(sample.schemas, sample.views, strict=True)
            outputs = model.predict_outputs({s.name: view for s, view in views if s.name in model.view_names})
        else:  # a model is surer of its own rows than of new ones, which would then all fall in the middle group
            outputs = dict(fitted.calibration.outputs)
        cast(Survival, problem.outcome).settle(model.head, outputs)
        model.runtime.cache.clear()  # a prediction that was traced by now lacks the horizons and the groups

    @property
    def _survival(self) -> Survival:
        return cast(Survival, self.outcome_)

    @property
    def causes_(self) -> np.ndarray:
        """The causes that the training rows had, in order."""
        return self._survival.causes

    @property
    def horizons_(self) -> np.ndarray:
        """The times by which a risk is reported."""
        return self._survival.horizons

    @property
    def cut_offs_(self) -> np.ndarray | None:
        """The risks that part the risk groups, [groups - 1]; with several causes, [C, groups - 1]."""
        cut_offs = self._survival.cut_offs
        return None if cut_offs is None else self._shaped(cut_offs.T).T

    @property
    def unique_times_(self) -> np.ndarray:
        """The times of the arrays that `predict_survival_function` and `predict_cumulative_hazard_function` give."""
        return self._survival.function_times(self.model_.head)

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        return values[..., 0] if values.shape[-1] == 1 else values

    def predict(self, X: AnyViews, return_std: bool = False) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Predict each row's risk: the log of its hazard ratio, on average over time. Higher is sooner.

        :param X: the views, of which some may be left out.
        :param return_std: also give the risk's standard deviation.
        :return: the risks, [N], or [N, C] with several causes; or those and their standard deviations.
        """
        outputs = self._outputs(X)
        return (outputs["risk"], outputs["risk_std"]) if return_std else outputs["risk"]

    def predict_risk_group(self, X: AnyViews) -> np.ndarray:
        """Place each row in a risk group, by `cut_offs_`.

        :param X: the views, of which some may be left out.
        :return: names such as "low", "middle" and "high", in the shape of `predict`.
        """
        return self._survival.named_groups(self._outputs(X))

    def predict_survival(
        self, X: AnyViews, times: ArrayLike, return_std: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Predict each row's chance of no event, of any cause, until some times.

        Like Kaplan and Meier's, the curves are flat before the first event in training, in long stretches without one,
        and after the last.

        :param X: the views, of which some may be left out.
        :param times: from 0, in the units of the training times.
        :param return_std: also say how unsure each chance is.
        :return: the chances, [N, len(times)]; or those and their standard deviations.
        """
        curves = self._survival.curves(self.model_.head, self._outputs(X), times)
        return (curves.survival, curves.survival_std) if return_std else curves.survival

    def predict_incidence(self, X: AnyViews, times: ArrayLike) -> np.ndarray:
        """Predict each row's chance of an event of each cause by some times. With the survival, they add up to 1.

        :param X: the views, of which some may be left out.
        :param times: from 0, in the units of the training times.
        :return: [N, C, len(times)], in the order of `causes_`.
        """
        return self._survival.curves(self.model_.head, self._outputs(X), times).incidence

    def predict_survival_function(self, X: AnyViews, return_array: bool = False) -> np.ndarray:
        """Predict survival curves in scikit-survival's form.

        :param X: the views, of which some may be left out.
        :param return_array: give the values at `unique_times_` instead.
        :return: a function of time for each row, with the attributes `x` and `y`; or [N, len(unique_times_)].
        """
        survival = np.asarray(self.predict_survival(X, self.unique_times_))
        return survival if return_array else self._survival.functions(self.unique_times_, survival)

    def predict_cumulative_hazard_function(self, X: AnyViews, return_array: bool = False) -> np.ndarray:
        """Predict cumulative hazards, minus the logarithm of the survival, in scikit-survival's form.

        :param X: the views, of which some may be left out.
        :param return_array: give the values at `unique_times_` instead.
        :return: as `predict_survival_function` does.
        """
        hazard = -np.log(self.predict_survival_function(X, return_array=True) + TINY)
        return hazard if return_array else self._survival.functions(self.unique_times_, hazard)

    def score(self, X: AnyViews, y: PerRow, sample_weight: ArrayLike | None = None) -> float:
        """Score some rows, which are matched as in `fit`.

        :param X: their views.
        :param y: their times and events.
        :param sample_weight: how many rows each counts as.
        :return: Harrell's concordance: 0.5 is chance, and 1 puts all events in the right order. With several causes it
            is their mean.
        """
        return self._score(X, y, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
