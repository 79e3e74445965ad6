"""The scikit-learn regressor."""

from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from mvdgp_tf.data.sources import Source
from mvdgp_tf.data.views import AnyViews
from mvdgp_tf.estimators.base import MvDGPEstimator
from mvdgp_tf.heads import ClassHead, head_class


class MvDGPRegressor(RegressorMixin, MvDGPEstimator):
    __doc__ = f"""Predicts one quantity or several, with their standard deviations, from several views.

    {MvDGPEstimator.__doc__}"""

    _fitted_attributes = (*MvDGPEstimator._fitted_attributes, "_y_is_vector")

    def _learn_targets(self, source: Source) -> tuple[Any, dict[str, Any]]:
        if self.likelihood != "auto" and issubclass(head_class(self.likelihood), ClassHead):
            raise ValueError(f"The likelihood {self.likelihood!r} is for classes. Use MvDGPClassifier.")
        return "gaussian" if self.likelihood == "auto" else deepcopy(self.likelihood), {}

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        return values[:, 0] if self._y_is_vector else values

    def predict(self, X: AnyViews, return_std: bool = False) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """The mean of y, in y's units and shape; with `return_std`, its standard deviation too, noise included."""
        views = self._fitted_views(X)
        outputs = self.model_.predict_outputs(views)
        mean = self._shaped(outputs["mean"])
        return (mean, self._shaped(np.sqrt(outputs["variance"]))) if return_std else mean

    def score(self, X: AnyViews, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R². Rows are matched as in `fit`."""
        return super().score(*self._matched(X, y, sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
