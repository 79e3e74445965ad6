"""The scikit-learn classifier."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import column_or_1d

from mvdgp_tf.analysis.kinds import Classes, Kind, Labels
from mvdgp_tf.data.sources import Rows, Source
from mvdgp_tf.data.targets import as_targets, check_labels, in_order_of, is_one_hot, numeric_targets
from mvdgp_tf.data.views import AnyViews, count_rows
from mvdgp_tf.estimators.base import MvDGPEstimator
from mvdgp_tf.heads import ClassHead, LabelsHead, head_class


@dataclass(eq=False, repr=False)
class MvDGPClassifier(ClassifierMixin, MvDGPEstimator):
    __doc__ = f"""Predicts classes from several views. Labels may be strings or any integers; `classes_` lists them.

    A 0/1 matrix y [N, L] gives each row any number of L labels, and may hold NaN where one is not known.

    {MvDGPEstimator.__doc__}:param class_weight: "balanced", or a dict of class to weight. It multiplies the
        probabilities, which become those of a population with that mix of classes. The fit is the same.
    """

    _fitted_attributes = (*MvDGPEstimator._fitted_attributes, "classes_", "_label_dtype")

    class_weight: Mapping[Any, float] | str | None = field(default=None, kw_only=True)

    @property
    def _has_labels(self) -> bool:
        return isinstance(self.model_.head, LabelsHead)

    def _targets(self, y: Any, fitted: Mapping[str, Any]) -> Any:
        if not fitted and np.asarray(y).shape[1:] == (1,):
            column_or_1d(y, warn=True)  # only its warning, since y must keep its index
        return in_order_of(y, fitted["classes_"]) if fitted.get("_label_dtype") else y

    def _learn_targets(self, source: Source, names: Any) -> tuple[Any, dict[str, Any]]:
        y = next(source.parts(source.num_rows if isinstance(source, Rows) else source.chunk_size)).y
        return self._learn_classes(source) if y.shape[1] == 1 else self._learn_labels(y, names)

    def _kind_of_targets(self, y: np.ndarray, names: Sequence[object]) -> Kind:
        if y.shape[1] == 1:
            return Classes(_classes_of(y))
        return Labels(self._learn_labels(y, names if len(names) > 1 else None)[1]["classes_"])

    def _learn_labels(self, y: np.ndarray, names: Any) -> tuple[Any, dict[str, Any]]:
        labels = check_labels(numeric_targets(y), y.shape[1])
        if self.likelihood == "auto" and is_one_hot(labels):
            raise ValueError(
                "y is one-hot: each row has exactly one 1. Pass the classes as one column, such as y.argmax(1), "
                "or set likelihood='multilabel' if a row may have several labels."
            )
        if self.likelihood != "auto" and head_class(self.likelihood) is not LabelsHead:
            raise ValueError(f"y has {y.shape[1]} labels, which the likelihood {self.likelihood!r} does not fit.")
        if self.class_weight is not None:
            raise ValueError("class_weight is for one class per row. To favour a rare label, lower its threshold.")
        classes = np.arange(y.shape[1]) if names is None else np.asarray(names)
        dtype = y.dtype.str if y.dtype.kind in "biuf" else "<i8"
        return {"likelihood": "multilabel"}, {"classes_": classes, "_label_dtype": dtype}

    def _learn_classes(self, source: Source) -> tuple[Any, dict[str, Any]]:
        classes = _classes_of(np.concatenate([pd.unique(part.y.ravel()) for part in source.parts(source.chunk_size)]))
        likelihood = self.likelihood if self.likelihood != "auto" else "bernoulli" if len(classes) == 2 else "softmax"
        if not issubclass(head := head_class(likelihood), ClassHead):
            raise ValueError(f"A classifier's likelihood is 'bernoulli', 'softmax' or 'robustmax', not {likelihood!r}.")
        built = head.for_classes(len(classes)) if isinstance(likelihood, str) else likelihood
        if max(head.latent_width(built, 1), 2) != len(classes):
            raise ValueError(f"y has {len(classes)} classes, which the likelihood {likelihood!r} does not fit.")
        fitted = {"classes_": classes, "_label_dtype": None}
        return {"likelihood": deepcopy(likelihood), "class_weight": self._weights_of_classes(source, fitted)}, fitted

    def _weights_of_classes(self, source: Source, fitted: Mapping[str, Any]) -> np.ndarray | None:
        if self.class_weight is None:
            return None
        classes, parts = fitted["classes_"], self._encode_targets(source, fitted).parts(source.chunk_size)
        totals = sum(np.bincount(part.y[:, 0], part.weights, len(classes)) for part in parts)
        weights = compute_class_weight(self.class_weight, classes=classes, y=classes, sample_weight=totals)
        if not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
            raise ValueError(f"class_weight must be finite, not negative and not all 0, but is {self.class_weight}.")
        return weights

    def _encode_targets(self, source: Source, fitted: Mapping[str, Any]) -> Source:
        if fitted.get("_label_dtype"):
            return source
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
        """Each row's probability of each of `classes_`, [N, C]. Views may be left out."""
        views = self._fitted_views(X)
        return self.model_.predict(views)

    def predict(self, X: AnyViews) -> np.ndarray:
        """Each row's most probable class, [N]; for several labels, 1 for those likelier than not, [N, L]."""
        return self._decided(self.predict_proba(X))

    def _decided(self, probabilities: np.ndarray) -> np.ndarray:
        if self._has_labels:
            return (probabilities > 0.5).astype(self._label_dtype)
        return self.classes_[probabilities.argmax(1)]

    def predict_set(self, X: AnyViews, coverage: float = 0.9) -> np.ndarray:
        """Boolean [N, C]: for each row a set that holds its class, or all its labels, in the share `coverage` of rows.

        The share is an average over new rows that are like the training rows. A set is empty where no class fits.
        """
        probabilities = self.predict_proba(X)
        if (limit := self._conformal_limits(coverage)) is not None:
            return -probabilities <= limit
        ordered = np.sort(probabilities, 1)  # leave out the least likely, for as long as their chances allow it
        dropped = np.sum(ordered.cumsum(1) <= 1 - coverage, 1, keepdims=True)
        return probabilities >= np.take_along_axis(np.c_[ordered, np.full(len(ordered), np.inf)], dropped, 1)

    def calibrate(self, X: AnyViews, y: ArrayLike) -> "MvDGPClassifier":
        """Base `predict_set` on these rows, which the fit must not have seen. Its guarantee is then exact."""
        return self._calibrate(X, y)

    def score(self, X: AnyViews, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy; for several labels, the share of rows whose known labels are all right."""
        views, y, sample_weight, *_ = self._matched(X, y, sample_weight)
        predicted = self._decided(self.model_.predict(views))
        if not self._has_labels:
            return float(accuracy_score(y, predicted, sample_weight=sample_weight))
        labels = check_labels(numeric_targets(as_targets(y, count_rows(views))), len(self.classes_))
        wrong = np.abs(labels - predicted) == 1
        return float(np.average(~wrong.any(1), weights=sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _classes_of(labels: np.ndarray) -> np.ndarray:
    try:
        classes = np.unique(labels)
    except TypeError as error:
        raise ValueError("Unknown label type: y mixes text with other values.") from error
    if any(isinstance(label, float | np.floating) and label != round(label) for label in classes):
        raise ValueError("Unknown label type: y is continuous, not classes. Use MvDGPRegressor for it.")
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()}, so there is nothing to tell apart.")
    return classes
