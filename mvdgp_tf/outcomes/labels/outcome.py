"""Any number of labels per row. y is [N, L] of 0, 1 or NaN for unknown."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.metrics import confusion_matrix, log_loss

from mvdgp_tf.analysis import metrics
from mvdgp_tf.data.targets import check_labels, is_label_matrix, is_one_hot, numeric_targets
from mvdgp_tf.data.views import PerRow
from mvdgp_tf.outcomes.base import Outcome, Outputs
from mvdgp_tf.outcomes.conflict import discrete_conflict


class Labels(Outcome, name="labels"):
    """Each label has a probability of its own."""

    task = "classification"
    main_score = "log_loss"
    prediction = "probabilities"
    default_likelihood = "multilabel"

    @classmethod
    def recognises(cls, y: PerRow) -> bool:
        shape = np.asarray(y).shape
        return len(shape) == 2 and shape[1] > 1

    @classmethod
    def check_choice(cls, y: PerRow, is_chosen: bool) -> None:
        if not is_chosen and is_label_matrix(y) and is_one_hot(np.asarray(y)):
            raise ValueError(
                "y is one-hot: each row has exactly one 1. Pass the classes as one column, such as y.argmax(1), "
                "or set likelihood='multilabel' if a row may have several labels."
            )

    @classmethod
    def from_targets(cls, y: np.ndarray, column_names: Sequence[object] | None) -> "Labels":
        if y.shape[1] < 2:
            raise ValueError("Several labels need a column each, but y has one. For classes, leave likelihood out.")
        return cls(np.arange(y.shape[1]) if column_names is None else np.asarray(column_names))

    def targets(self, y: np.ndarray) -> np.ndarray:
        return check_labels(numeric_targets(y), len(self.names))

    @property
    def words(self) -> str:
        return f"classification with {len(self.names):,} labels"

    def decide(self, prediction: np.ndarray, dtype: str) -> np.ndarray:
        return (prediction > 0.5).astype(dtype)

    def score(self, y: np.ndarray, prediction: np.ndarray, weights: np.ndarray) -> float:
        """The share of rows whose known labels are all right."""
        return float(np.average(~_is_wrong(y, prediction).any(1), weights=weights))

    def scores(self, y: np.ndarray, outputs: Outputs) -> dict[str, Any]:
        probabilities = outputs["probabilities"]
        is_known = ~np.isnan(y)
        confusion = np.array([_confusion(*label) for label in zip(y.T, probabilities.T, strict=True)])  # [L, 2, 2]
        recalls = np.ma.masked_equal(confusion.sum(2), 0) ** -1.0 * confusion.diagonal(0, 1, 2)
        return {
            "accuracy": self.score(y, probabilities, np.ones(len(y))),
            "log_loss": float(log_loss(y[is_known], probabilities[is_known], labels=[0, 1])),
            "hamming_loss": float(_is_wrong(y, probabilities)[is_known].mean()),
            "balanced_accuracy": float(recalls.mean(1).mean()),
            **metrics.ranking_scores(y, outputs.get("ranking", probabilities)),
            "confusion_matrix": confusion.tolist(),
        }

    def errors(self, y: np.ndarray, outputs: Outputs) -> np.ndarray:
        """Measure the mistakes.

        :param y: the targets.
        :param outputs: for the same rows.
        :return: the share of each row's known labels that are wrong, [N].
        """
        return np.ma.masked_invalid(np.abs(y - (outputs["probabilities"] > 0.5))).mean(1).filled(0.0)

    def columns(self, outputs: Outputs) -> dict[str, np.ndarray]:
        parts = {"prediction": (outputs["probabilities"] > 0.5).astype(int), "probability": outputs["probabilities"]}
        by_label = {f"{key}_{name}": part[:, i] for key, part in parts.items() for i, name in enumerate(self.names)}
        return by_label | self.uncertainty_columns(outputs)

    def nonconformity(self, y: np.ndarray, outputs: Outputs) -> np.ndarray:
        """A set must hold all of a row's labels, so the least likely of them counts."""
        return -np.min(outputs["probabilities"], 1, keepdims=True, where=y == 1, initial=1.0)

    def conflict(self, one: Outputs, others: Outputs, nothing: Outputs) -> np.ndarray:
        no_and_yes = [np.dstack([1 - part["probabilities"], part["probabilities"]]) for part in (one, others, nothing)]
        return discrete_conflict(*no_and_yes).sum(1)


def _is_wrong(y: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    return ~np.isnan(y) & (y != (probabilities > 0.5))


def _confusion(y: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """[2, 2], for one label."""
    is_known = ~np.isnan(y)
    if not is_known.any():
        return np.zeros((2, 2), int)
    return confusion_matrix(y[is_known], probabilities[is_known] > 0.5, labels=[0, 1])
