"""Any number of labels per row, each 0, 1 or NaN for unknown."""

from typing import Any

import numpy as np
from sklearn.metrics import confusion_matrix, log_loss

from mvdgp_tf.analysis import metrics
from mvdgp_tf.analysis.kinds.base import Kind, Outputs, discrete_conflict
from mvdgp_tf.data.targets import check_labels, numeric_targets


class Labels(Kind):
    outcome, main_score, prediction = "labels", "log_loss", "probabilities"

    @property
    def task(self) -> str:
        return f"classification with {len(self.names):,} labels"

    def targets(self, y: np.ndarray) -> np.ndarray:
        return check_labels(numeric_targets(y), len(self.names))

    def scores(self, y: np.ndarray, outputs: Outputs) -> dict[str, Any]:
        probabilities, known = outputs["probabilities"], ~np.isnan(y)
        wrong = known & (y != (probabilities > 0.5))
        confusion = np.array(
            [
                confusion_matrix(truth[seen], p[seen] > 0.5, labels=[0, 1]) if seen.any() else np.zeros((2, 2), int)
                for truth, p, seen in zip(y.T, probabilities.T, known.T, strict=True)
            ]
        )
        recalls = np.ma.masked_equal(confusion.sum(2), 0) ** -1.0 * confusion.diagonal(0, 1, 2)
        return {
            "accuracy": float(1 - wrong.any(1).mean()),
            "log_loss": float(log_loss(y[known], probabilities[known], labels=[0, 1])),
            "hamming_loss": float(wrong[known].mean()),
            "balanced_accuracy": float(recalls.mean(1).mean()),
            **metrics.ranking_scores(y, outputs.get("ranking", probabilities)),
            "confusion_matrix": confusion.tolist(),
        }

    def errors(self, y: np.ndarray, outputs: Outputs) -> np.ndarray:
        return np.ma.masked_invalid(np.abs(y - (outputs["probabilities"] > 0.5))).mean(1).filled(0.0)

    def columns(self, outputs: Outputs) -> dict[str, np.ndarray]:
        parts = {"prediction": (outputs["probabilities"] > 0.5).astype(int), "probability": outputs["probabilities"]}
        by_label = {f"{key}_{name}": part[:, i] for key, part in parts.items() for i, name in enumerate(self.names)}
        return by_label | self._uncertainty_columns(outputs)

    def codes(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return y, self.names

    def conflict(self, one: Outputs, others: Outputs, nothing: Outputs) -> np.ndarray:
        yes = [part["probabilities"] for part in (one, others, nothing)]
        return discrete_conflict(*(np.dstack([1 - p, p]) for p in yes)).sum(1)

    def misfits(self, y: np.ndarray, outputs: Outputs) -> np.ndarray:
        """A set must hold all of a row's labels, so the least likely of them counts."""
        return -np.min(outputs["probabilities"], 1, keepdims=True, where=y == 1, initial=1.0)
