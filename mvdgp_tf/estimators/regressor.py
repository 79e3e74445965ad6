"""The scikit-learn regressor."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from mvdgp_tf.data.views import AnyViews
from mvdgp_tf.estimators.base import MvDGPEstimator


class MvDGPRegressor(RegressorMixin, MvDGPEstimator):
    __doc__ = f"""Predicts one quantity or several, with their standard deviations, from several views.

    One of several targets may be NaN where it is not known. For counts, set `likelihood="negative_binomial"`.

    {MvDGPEstimator.__doc__}"""

    _task = "regression"

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        return values[..., 0] if self._y_is_vector else values

    def predict(self, X: AnyViews, return_std: bool = False) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Predict the targets.

        :param X: the views, of which some may be left out.
        :param return_std: also give the standard deviation of y, noise included.
        :return: the mean of y, in y's units and shape; or that and the standard deviation.
        """
        outputs = self._outputs(X)
        mean = self._shaped(outputs["mean"])
        return (mean, self._shaped(np.sqrt(outputs["variance"]))) if return_std else mean

    def predict_interval(self, X: AnyViews, coverage: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """Predict an interval for each target, by conformal prediction. Less certain rows get wider ones.

        :param X: the views, of which some may be left out.
        :param coverage: the share of targets inside, on average over new rows that are like the training rows.
        :return: the lower ends and the upper ends, each in y's shape. Those of counts are whole numbers from 0.
        """
        outputs = self._outputs(X)
        lower, upper = self.outcome_.intervals(outputs, coverage, self._conformal_limits(coverage))
        return self._shaped(lower), self._shaped(upper)

    def calibrate(self, X: AnyViews, y: ArrayLike) -> "MvDGPRegressor":
        """Base `predict_interval` on rows that the fit has not seen. Its guarantee is then exact.

        :param X: their views.
        :param y: their targets.
        :return: the estimator itself.
        """
        return self._calibrate(X, y)

    def score(self, X: AnyViews, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Score some rows, which are matched as in `fit`.

        :param X: their views.
        :param y: their targets.
        :param sample_weight: how many rows each counts as.
        :return: R², averaged over the targets, each on the rows that have it.
        """
        return self._score(X, y, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
