"""The scikit-learn estimator for right-censored times."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from mvdgp_tf.analysis.kinds import Kind, kind_of
from mvdgp_tf.analysis.survival_metrics import concordance
from mvdgp_tf.data.events import Intervals, as_events
from mvdgp_tf.data.sources import Source
from mvdgp_tf.data.targets import as_weights
from mvdgp_tf.data.views import AnyViews
from mvdgp_tf.estimators.base import MvDGPEstimator


class MvDGPSurvival(MvDGPEstimator):
    __doc__ = f"""Predicts the time to an event from several views, where some rows were not followed until theirs.

    y is a DataFrame or a structured array with the fields "time" and "event", or scikit-survival's array. An event of 0
    or False says that there was none until that time. A `tf.data.Dataset` yields y as [N, 2]: the time, then the event.

    {MvDGPEstimator.__doc__}"""

    def _targets(self, y: Any, fitted: Mapping[str, Any]) -> Any:
        return None if y is None else as_events(y)

    def _learn_targets(self, source: Source, names: Any) -> tuple[Any, dict[str, Any]]:
        if self.likelihood not in ("auto", "survival"):
            raise ValueError(f"MvDGPSurvival has one likelihood, 'survival', and can't use {self.likelihood!r}.")
        return {"likelihood": "survival"}, {}

    def _kind_of_targets(self, y: np.ndarray, names: Sequence[object]) -> Kind:
        return kind_of({"outcome": "survival", "times": Intervals.of(y).ends})

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        return values[..., 0]

    def predict(self, X: AnyViews, return_std: bool = False) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Each row's risk, [N]: the log of its hazard ratio, so higher is sooner. `return_std` adds its uncertainty."""
        views = self._fitted_views(X)
        outputs = self.model_.predict_outputs(views)
        return (outputs["risk"], outputs["risk_std"]) if return_std else outputs["risk"]

    def predict_survival(
        self, X: AnyViews, times: ArrayLike, return_std: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Each row's chance of no event until each time, [N, len(times)]. `return_std` adds how unsure that is.

        The curves are flat after the last event in training.
        """
        points = np.atleast_1d(np.asarray(times, float))
        if points.ndim != 1 or not (points >= 0).all():
            raise ValueError(f"times must be a list of numbers from 0, not {times!r}.")
        risk, std = self.predict(X, return_std=True)
        parts = np.array_split(np.arange(len(risk)), len(risk) * len(points) // 2**18 + 1)
        curves = np.concatenate([self.model_.head.curves(risk[rows], std[rows], points) for rows in parts], 1)
        return (curves[0], curves[1]) if return_std else curves[0]

    def score(self, X: AnyViews, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Harrell's concordance: 0.5 is chance, and 1 puts all events in the right order."""
        views, y, weights, *_ = self._matched(X, y, sample_weight)
        return concordance(np.asarray(y), self.model_.predict(views), as_weights(weights, len(y)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
