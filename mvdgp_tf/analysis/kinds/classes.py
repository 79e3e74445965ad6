"""One class per row."""

from typing import Any

import numpy as np
from sklearn.metrics import confusion_matrix

from mvdgp_tf.analysis import metrics
from mvdgp_tf.analysis.kinds.base import Kind, Outputs, discrete_conflict


class Classes(Kind):
    outcome, main_score, prediction = "classes", "log_loss", "probabilities"

    @property
    def task(self) -> str:
        return f"classification into {len(self.names):,} classes"

    def targets(self, y: np.ndarray) -> np.ndarray:
        if y.shape[1] != 1:
            raise ValueError(f"The target must be one column of labels, but has {y.shape[1]}.")
        # A dict, unlike an index of pandas, finds True under 1.
        known = {label: code for code, label in enumerate(self.names.tolist())}
        try:
            return np.array([known[label] for label in y[:, 0].tolist()])
        except KeyError as error:
            raise ValueError(f"The label {error} is not one of the model's classes, such as {[*known][:8]}.") from None

    def scores(self, y: np.ndarray, outputs: Outputs) -> dict[str, Any]:
        probabilities, codes = outputs["probabilities"], np.arange(len(self.names))
        confusion = confusion_matrix(y, probabilities.argmax(1), labels=codes)
        present = confusion.any(1)
        # With two classes the rarer one is what users look for.
        sought = codes if len(codes) > 2 else [int(y.mean() <= 0.5)]
        return {
            **metrics.classification_scores(y, probabilities),
            "balanced_accuracy": float(np.mean(confusion.diagonal()[present] / confusion.sum(1)[present])),
            **metrics.ranking_scores(
                (y[:, None] == codes)[:, sought], outputs.get("ranking", probabilities)[:, sought]
            ),
            "confusion_matrix": confusion.tolist(),
        }

    def errors(self, y: np.ndarray, outputs: Outputs) -> np.ndarray:
        return (outputs["probabilities"].argmax(1) != y).astype(float)

    def columns(self, outputs: Outputs) -> dict[str, np.ndarray]:
        probabilities = outputs["probabilities"]
        by_class = {f"probability_{name}": column for name, column in zip(self.names, probabilities.T, strict=True)}
        return {"prediction": self.names[probabilities.argmax(1)], **by_class, **self._uncertainty_columns(outputs)}

    def codes(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shown = slice(int(len(self.names) == 2), None)  # of two classes, the second
        return np.eye(len(self.names))[y][:, shown], self.names[shown]

    def conflict(self, one: Outputs, others: Outputs, nothing: Outputs) -> np.ndarray:
        return discrete_conflict(*(part["probabilities"] for part in (one, others, nothing)))

    def strata(self, y: np.ndarray) -> np.ndarray:
        return y

    def misfits(self, y: np.ndarray, outputs: Outputs) -> np.ndarray:
        return -np.take_along_axis(outputs["probabilities"], y.reshape(-1, 1).astype(int), 1)
