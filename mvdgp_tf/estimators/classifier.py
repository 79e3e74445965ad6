"""The scikit-learn classifier."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import column_or_1d

from mvdgp_tf.data.sources import Rows, Source
from mvdgp_tf.data.views import AnyViews
from mvdgp_tf.estimators.base import MvDGPEstimator
from mvdgp_tf.heads import ClassHead, head_class


class MvDGPClassifier(ClassifierMixin, MvDGPEstimator):
    __doc__ = f"""Predicts classes from several views. Labels may be strings or any integers; `classes_` lists them.

    {MvDGPEstimator.__doc__}"""

    _is_classifier = True
    _fitted_attributes = (*MvDGPEstimator._fitted_attributes, "classes_")

    def _targets(self, y: Any) -> Any:
        if np.asarray(y).ndim == 2:
            column_or_1d(y, warn=True)  # only its check, since y must keep its index
        return y

    def _learn_targets(self, source: Source) -> tuple[Any, dict[str, Any]]:
        seen = [pd.unique(part.y.ravel()) for part in source.parts(source.chunk_size)]
        try:
            classes = np.unique(np.concatenate(seen))
        except TypeError as error:
            raise ValueError("Unknown label type: y mixes text with other values.") from error
        if any(isinstance(label, float | np.floating) and label != round(label) for label in classes):
            raise ValueError("Unknown label type: y is continuous, not classes. Use MvDGPRegressor for it.")
        if len(classes) < 2:
            raise ValueError(f"y has only one class, {classes.tolist()}, so there is nothing to tell apart.")

        likelihood = self.likelihood if self.likelihood != "auto" else "bernoulli" if len(classes) == 2 else "softmax"
        if not issubclass(head := head_class(likelihood), ClassHead):
            raise ValueError(f"A classifier's likelihood is 'bernoulli', 'softmax' or 'robustmax', not {likelihood!r}.")
        built = head.for_classes(len(classes)) if isinstance(likelihood, str) else likelihood
        if max(head.latent_width(built, 1), 2) != len(classes):
            raise ValueError(f"y has {len(classes)} classes, which the likelihood {likelihood!r} does not fit.")
        return deepcopy(likelihood), {"classes_": classes}

    def _encode_targets(self, source: Source, fitted: Mapping[str, Any]) -> Source:
        index = pd.Index(fitted["classes_"])

        def to_codes(rows: Rows) -> Rows:
            if rows.y.shape[1] != 1:
                raise ValueError(f"y must be one column of labels, but has {rows.y.shape[1]}.")
            codes = index.get_indexer(rows.y[:, 0])
            if len(unknown := np.flatnonzero(codes < 0)):
                raise ValueError(
                    f"The label {str(rows.y[unknown[0], 0])!r} at row {unknown[0]} was not seen in training."
                )
            return replace(rows, y=codes[:, None])

        return source.map(to_codes)

    def predict_proba(self, X: AnyViews) -> np.ndarray:
        """Each row's class probabilities, [N, C], in the order of `classes_`. Views may be left out."""
        views = self._fitted_views(X)
        return self.model_.predict(views)

    def predict(self, X: AnyViews) -> np.ndarray:
        """Each row's most probable label, [N]."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def score(self, X: AnyViews, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy. Rows are matched as in `fit`."""
        return super().score(*self._matched(X, y, sample_weight))
