"""One class per row. y is each row's code [N]: the place of its class among `names`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, confusion_matrix
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import column_or_1d

from mvdgp_tf.analysis import metrics
from mvdgp_tf.data.sources import Source
from mvdgp_tf.data.views import PerRow
from mvdgp_tf.outcomes.base import Outcome, Outputs
from mvdgp_tf.outcomes.conflict import discrete_conflict


class Classes(Outcome, name="classes"):
    """The classes may be text or any whole numbers."""

    task = "classification"
    main_score = "log_loss"
    prediction = "probabilities"

    @classmethod
    def check_choice(cls, y: PerRow, is_chosen: bool) -> None:
        if np.asarray(y).shape[1:] == (1,):
            column_or_1d(y, warn=True)  # only its warning, since y must keep its index

    @classmethod
    def from_targets(cls, y: np.ndarray, column_names: Sequence[object] | None) -> "Classes":
        try:
            classes = np.unique(_one_column(y))
        except TypeError as error:
            raise ValueError("Unknown label type: y mixes text with other values.") from error
        if any(isinstance(label, float | np.floating) and label != round(label) for label in classes):
            raise ValueError("Unknown label type: y is continuous, not classes. Use MvDGPRegressor for it.")
        if len(classes) < 2:
            raise ValueError(f"y has only one class, {classes.tolist()}, so there is nothing to tell apart.")
        return cls(classes)

    @classmethod
    def from_batches(cls, batches: Iterable[np.ndarray], column_names: Sequence[object] | None) -> Outcome:
        """It reads them all, since a class may first come up in the last."""
        distinct = [pd.unique(_one_column(batch)) for batch in batches]
        return cls.from_targets(np.concatenate(distinct)[:, None], column_names)

    def targets(self, y: np.ndarray) -> np.ndarray:
        places, labels = pd.factorize(_one_column(y))
        # A dict, unlike an index of pandas, finds True under 1.
        known = {label: code for code, label in enumerate(self.names.tolist())}
        codes = np.array([known.get(label, -1) for label in labels.tolist()], int)[places]
        if (codes < 0).any():
            row = codes.argmin()
            raise ValueError(
                f"The label {str(y[row, 0])!r} at row {row} was not seen in training: it is not one of the model's "
                f"classes, such as {[*known][:8]}."
            )
        return codes

    @property
    def default_likelihood(self) -> str:
        return "bernoulli" if len(self.names) == 2 else "softmax"

    def class_weights(self, choice: Mapping[Any, float] | str, source: Source) -> np.ndarray:
        parts = source.parts(source.chunk_size)
        totals = sum(np.bincount(part.y[:, 0], part.weights, len(self.names)) for part in parts)
        weights = compute_class_weight(choice, classes=self.names, y=self.names, sample_weight=totals)
        if not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
            raise ValueError(f"class_weight must be finite, not negative and not all 0, but is {choice}.")
        return weights

    @property
    def words(self) -> str:
        return f"classification into {len(self.names):,} classes"

    def decide(self, prediction: np.ndarray, dtype: str) -> np.ndarray:
        return self.names[prediction.argmax(1)]

    def score(self, y: np.ndarray, prediction: np.ndarray, weights: np.ndarray) -> float:
        """The accuracy."""
        return float(accuracy_score(y, prediction.argmax(1), sample_weight=weights))

    def scores(self, y: np.ndarray, outputs: Outputs) -> dict[str, Any]:
        probabilities = outputs["probabilities"]
        codes = np.arange(len(self.names))
        confusion = confusion_matrix(y, probabilities.argmax(1), labels=codes)
        is_present = confusion.any(1)
        recalls = confusion.diagonal()[is_present] / confusion.sum(1)[is_present]
        # With two classes the rarer one is what users look for.
        sought = codes if len(codes) > 2 else [int(y.mean() <= 0.5)]
        ranking = outputs.get("ranking", probabilities)
        return {
            **metrics.classification_scores(y, probabilities),
            "balanced_accuracy": float(recalls.mean()),
            **metrics.ranking_scores((y[:, None] == codes)[:, sought], ranking[:, sought]),
            "confusion_matrix": confusion.tolist(),
        }

    def errors(self, y: np.ndarray, outputs: Outputs) -> np.ndarray:
        """Mark the mistakes.

        :param y: the targets.
        :param outputs: for the same rows.
        :return: 1 for a wrong class and 0 for a right one, [N].
        """
        return (outputs["probabilities"].argmax(1) != y).astype(float)

    def columns(self, outputs: Outputs) -> dict[str, np.ndarray]:
        probabilities = outputs["probabilities"]
        by_class = {f"probability_{name}": column for name, column in zip(self.names, probabilities.T, strict=True)}
        return {"prediction": self.names[probabilities.argmax(1)], **by_class, **self.uncertainty_columns(outputs)}

    def nonconformity(self, y: np.ndarray, outputs: Outputs) -> np.ndarray:
        return -np.take_along_axis(outputs["probabilities"], y.reshape(-1, 1).astype(int), 1)

    def strata(self, y: np.ndarray) -> np.ndarray:
        return y

    def marker_targets(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An indicator of each class; of two classes, only the second's."""
        shown = slice(int(len(self.names) == 2), None)
        return np.eye(len(self.names))[y][:, shown], self.names[shown]

    def conflict(self, one: Outputs, others: Outputs, nothing: Outputs) -> np.ndarray:
        return discrete_conflict(one["probabilities"], others["probabilities"], nothing["probabilities"])


def _one_column(y: np.ndarray) -> np.ndarray:
    if y.shape[1] != 1:
        raise ValueError(f"y must be one column of labels, but has {y.shape[1]}.")
    return y[:, 0]
