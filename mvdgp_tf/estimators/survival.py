"""The scikit-learn estimator for right-censored times. N counts rows."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from mvdgp_tf.data.views import AnyViews, PerRow
from mvdgp_tf.estimators.base import MvDGPEstimator

_POINTS_AT_ONCE = 2**18  # of the curves, each of which takes a quadrature


class MvDGPSurvival(MvDGPEstimator):
    __doc__ = f"""Predicts the time to an event from several views, where some rows were not followed until theirs.

    y is a DataFrame or a structured array with the fields "time" and "event", or scikit-survival's array. An event of 0
    or False says that there was none until that time. A `tf.data.Dataset` yields y as [N, 2]: the time, then the event.

    {MvDGPEstimator.__doc__}"""

    _task = "survival"

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        return values[..., 0]

    def predict(self, X: AnyViews, return_std: bool = False) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Predict each row's risk: the log of its hazard ratio, so higher is sooner.

        :param X: the views, of which some may be left out.
        :param return_std: also give the risk's standard deviation.
        :return: the risks, [N]; or those and their standard deviations.
        """
        outputs = self._outputs(X)
        return (outputs["risk"], outputs["risk_std"]) if return_std else outputs["risk"]

    def predict_survival(
        self, X: AnyViews, times: ArrayLike, return_std: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Predict each row's chance of no event until some times.

        Like Kaplan and Meier's, the curves are flat before the first event in training, in long stretches without one,
        and after the last.

        :param X: the views, of which some may be left out.
        :param times: from 0, in the units of the training times.
        :param return_std: also say how unsure each chance is.
        :return: the chances, [N, len(times)]; or those and their standard deviations.
        """
        points = np.atleast_1d(np.asarray(times, float))
        if points.ndim != 1 or not (points >= 0).all():
            raise ValueError(f"times must be a list of numbers from 0, not {times!r}.")
        risk, std = self.predict(X, return_std=True)
        parts = np.array_split(np.arange(len(risk)), len(risk) * len(points) // _POINTS_AT_ONCE + 1)
        curves, curves_std = np.concatenate(
            [self.model_.head.curves(risk[rows], std[rows], points) for rows in parts], 1
        )
        return (curves, curves_std) if return_std else curves

    def score(self, X: AnyViews, y: PerRow, sample_weight: ArrayLike | None = None) -> float:
        """Score some rows, which are matched as in `fit`.

        :param X: their views.
        :param y: their times and events.
        :param sample_weight: how many rows each counts as.
        :return: Harrell's concordance: 0.5 is chance, and 1 puts all events in the right order.
        """
        return self._score(X, y, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
