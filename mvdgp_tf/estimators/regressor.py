"""The scikit-learn regressor."""

import warnings
from collections.abc import Mapping, Sequence
from copy import deepcopy
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from mvdgp_tf.analysis.assessment import kind_of_model
from mvdgp_tf.analysis.kinds import Kind, kind_of
from mvdgp_tf.data.events import is_survival
from mvdgp_tf.data.sources import Source
from mvdgp_tf.data.targets import as_targets, as_weights, in_order_of, is_label_matrix, numeric_targets
from mvdgp_tf.data.views import AnyViews
from mvdgp_tf.estimators.base import MvDGPEstimator
from mvdgp_tf.heads import head_class


class MvDGPRegressor(RegressorMixin, MvDGPEstimator):
    __doc__ = f"""Predicts one quantity or several, with their standard deviations, from several views.

    One of several targets may be NaN where it is not known.

    {MvDGPEstimator.__doc__}"""

    _fitted_attributes = (*MvDGPEstimator._fitted_attributes, "_y_is_vector", "_target_names")

    def _targets(self, y: Any, fitted: Mapping[str, Any]) -> Any:
        if not fitted and is_survival(y):
            warnings.warn("y looks like times and events. For censored times, use MvDGPSurvival.", stacklevel=3)
        elif not fitted and self.likelihood == "auto" and is_label_matrix(y):
            warnings.warn("y is a 0/1 matrix. For several labels per row, use MvDGPClassifier.", stacklevel=3)
        return in_order_of(y, fitted.get("_target_names"))

    def _learn_targets(self, source: Source, names: Any) -> tuple[Any, dict[str, Any]]:
        if self.likelihood != "auto" and (outcome := head_class(self.likelihood).outcome) != "numbers":
            other = "MvDGPSurvival" if outcome == "survival" else "MvDGPClassifier"
            raise ValueError(f"The likelihood {self.likelihood!r} is for {outcome}. Use {other}.")
        return {"likelihood": "gaussian" if self.likelihood == "auto" else deepcopy(self.likelihood)}, {}

    def _kind_of_targets(self, y: np.ndarray, names: Sequence[object]) -> Kind:
        units = np.nanstd(numeric_targets(y), 0) + 1e-300 if y.shape[1] > 1 else [1.0]
        return kind_of({"outcome": "numbers", "units": units}, names)

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        return values[..., 0] if self._y_is_vector else values

    def predict(self, X: AnyViews, return_std: bool = False) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """The mean of y, in y's units and shape; with `return_std`, its standard deviation too, noise included."""
        views = self._fitted_views(X)
        outputs = self.model_.predict_outputs(views)
        mean = self._shaped(outputs["mean"])
        return (mean, self._shaped(np.sqrt(outputs["variance"]))) if return_std else mean

    def predict_interval(self, X: AnyViews, coverage: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends, in y's shape, of intervals that hold each target in the share `coverage` of rows.

        The share is an average over new rows that are like the training rows. Less certain rows get wider intervals.
        """
        mean, std = self.predict(X, return_std=True)
        limits = self._conformal_limits(coverage)
        reach = std * (ndtri(0.5 + coverage / 2) if limits is None else limits)
        return mean - reach, mean + reach

    def calibrate(self, X: AnyViews, y: ArrayLike) -> "MvDGPRegressor":
        """Base `predict_interval` on these rows, which the fit must not have seen. Its guarantee is then exact."""
        return self._calibrate(X, y)

    def score(self, X: AnyViews, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R², averaged over the targets, each on the rows that have it. Rows are matched as in `fit`."""
        views, y, weights, *_ = self._matched(X, y, sample_weight)
        mean = self.model_.predict(views)
        truth, weights = kind_of_model(self).targets(as_targets(y, len(mean))), as_weights(weights, len(mean))
        columns = zip(~np.isnan(truth.T), truth.T, mean.T, strict=True)
        return float(np.mean([r2_score(a[k], b[k], sample_weight=weights[k]) for k, a, b in columns if k.any()]))

    def export(self, path: str | PathLike[str], **notes: Any) -> None:
        """As `MvDGPEstimator.export`. The description names the `targets`, if y did."""
        names = vars(self).get("_target_names")
        super().export(path, **({"targets": names} if names else {}) | notes)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
