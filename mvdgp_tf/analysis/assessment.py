"""A model's answers for given rows, in one form for estimators and Keras models, classes and quantities."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mvdgp_tf.analysis import metrics
from mvdgp_tf.data.schema import encode
from mvdgp_tf.data.targets import as_targets, numeric_targets
from mvdgp_tf.data.views import AnyViews, count_rows, is_stream, missing_rows


def network_of(model: Any) -> Any:
    """The Keras model: the given one, or the one inside an estimator."""
    network = getattr(model, "model_", model)
    if not hasattr(network, "predict_outputs"):
        raise TypeError(f"Expected a fitted MvDGPClassifier, MvDGPRegressor or MvDGP, not this {type(model).__name__}.")
    return network


def classes_of(model: Any) -> np.ndarray | None:
    """The labels in the order of the probabilities, or None for regression."""
    count = getattr(network_of(model).head, "num_classes", None)
    return None if count is None else getattr(model, "classes_", np.arange(count))


class Assessment:
    """Everything is computed when it is first asked for.

    Attributes:
        views: Every view of the model as numbers.
        y: Class codes [N] or targets [N, T]; None if they are not known.
    """

    def __init__(self, model: Any, views: AnyViews, y: Any = None, target_names: Sequence[str] | None = None) -> None:
        self.model, self.network, self.classes = model, network_of(model), classes_of(model)
        if is_stream(views):
            raise TypeError("Pass the views as matrices, not as a tf.data.Dataset.")
        names = target_names or getattr(y, "columns", [getattr(y, "name", None) or "y"])
        if model is not self.network:
            views, y, _ = model._matched(views, y)
        self.views = encode(views, self.network.schemas)
        self.num_rows = count_rows(self.views)
        if not self.num_rows:
            raise ValueError("The views have no rows.")
        self.y: Any = None if y is None else self._targets(y) if self.classes is None else self._codes(y, self.classes)
        width = self.network.head.target_width
        self.target_names = [str(name) for name in (names if len(names) == width else range(width))]

    def _targets(self, y: Any) -> np.ndarray:
        targets, width = as_targets(y, self.num_rows), self.network.head.target_width
        if targets.shape[1] != width:
            raise ValueError(f"The target has {targets.shape[1]} column(s), but the model predicts {width}.")
        return numeric_targets(targets)

    def _codes(self, y: Any, classes: np.ndarray) -> np.ndarray:
        labels = as_targets(y, self.num_rows)
        if labels.shape[1] != 1:
            raise ValueError(f"The target must be one column of labels, but has {labels.shape[1]}.")
        # A dict, unlike an index of pandas, finds True under 1.
        known = {label: code for code, label in enumerate(classes.tolist())}
        try:
            return np.array([known[label] for label in labels[:, 0].tolist()])
        except KeyError as error:
            raise ValueError(f"The label {error} is not one of the model's classes, such as {[*known][:8]}.") from None

    @cached_property
    def outputs(self) -> dict[str, np.ndarray]:
        return self.network.predict_outputs(self.views)

    @cached_property
    def std(self) -> np.ndarray:
        return np.sqrt(self.outputs["variance"])

    @cached_property
    def uncertainty(self) -> np.ndarray:
        """[N]: the entropy, or the variance averaged over the targets in `target_units`."""
        if self.classes is not None:
            return self.outputs["aleatoric"] + self.outputs["epistemic"]
        return np.mean(self.outputs["variance"] / self.target_units**2, 1)

    @cached_property
    def errors(self) -> np.ndarray:
        """[N]: 1 for a wrong class, or the squared error averaged over the targets in `target_units`."""
        if self.classes is not None:
            return (self.outputs["label"] != self.y).astype(float)
        return np.mean(((self.y - self.outputs["mean"]) / self.target_units) ** 2, 1)

    @property
    def target_units(self) -> np.ndarray:
        """Several targets are compared in their standard deviations on the training rows."""
        scale = self.network.target_scaler.scale.numpy()
        return scale if len(scale) > 1 else np.ones(1)

    @cached_property
    def missing(self) -> dict[str, np.ndarray]:
        return {name: missing_rows(view) for name, view in self.views.items()}

    @cached_property
    def scores(self) -> dict[str, Any]:
        """By metric. With several targets, each metric but `log_density` is a dict by target."""
        if self.classes is not None:
            return metrics.classification_scores(self.y, self.outputs["probabilities"])
        columns = zip(self.target_names, self.y.T, self.outputs["mean"].T, self.std.T, strict=True)
        by_target = {name: metrics.regression_scores(*parts) for name, *parts in columns}
        scores = pd.DataFrame(by_target).to_dict("index") if len(by_target) > 1 else by_target[self.target_names[0]]
        return {**scores, "log_density": float(self.network.log_density(self.views, self.y).mean())}
