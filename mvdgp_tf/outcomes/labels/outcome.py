"""Any number of labels per row. y is [N, L] of 0, 1 or NaN for unknown."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mvdgp_tf.data.targets import check_labels, is_label_matrix, is_one_hot, numeric_targets
from mvdgp_tf.data.text import listed
from mvdgp_tf.data.views import PerRow
from mvdgp_tf.metrics import predictions as metrics
from mvdgp_tf.metrics import regression
from mvdgp_tf.metrics.intervals import Estimate
from mvdgp_tf.metrics.risks import Risk
from mvdgp_tf.metrics.scores import Score
from mvdgp_tf.outcomes.base import Outcome, Outputs
from mvdgp_tf.outcomes.classes.probabilities import PROBABILITY_SCORES, with_ranking
from mvdgp_tf.outcomes.conflict import discrete_conflict
from mvdgp_tf.outcomes.reading import TargetTable
from mvdgp_tf.outcomes.studying import Prevalence
from mvdgp_tf.pages.content import Columns, Quality, percent

if TYPE_CHECKING:
    from mvdgp_tf.outcomes.baselines import Baseline

_HAMMING_LOSS = Score("Hamming loss", "the single labels that are wrong", False, is_percent=True)


class Labels(Outcome, name="labels"):
    """Each label has a probability of its own."""

    task = "classification"
    main_score = "log_loss"
    prediction = "probabilities"
    default_likelihood = "multilabel"
    score_table = PROBABILITY_SCORES | {"hamming_loss": _HAMMING_LOSS}
    effect_name = "odds_ratio"
    headline_score = "auc"
    fold_likelihood = "multilabel"  # a fold's rows may have one label each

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
        from sklearn.metrics import log_loss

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

    def coordinates(self, outputs: Outputs) -> np.ndarray:
        """Those of the Hellinger distance."""
        return np.sqrt(outputs["probabilities"])

    # In a report.

    def report_section(self, y: np.ndarray, outputs: Outputs, scores: Mapping[str, Any]) -> Quality:
        from mvdgp_tf.outcomes.labels.report import section

        return section(self.names, y, outputs["probabilities"], self.uncertainty(outputs), scores)

    def row_table(self, y: np.ndarray | None, outputs: Outputs) -> tuple[Columns, np.ndarray]:
        probabilities = outputs["probabilities"]
        closest = np.abs(probabilities - 0.5).argmin(1)
        table: Columns = {} if y is None else {"Actual": self._listed(y == 1)}
        table["Predicted"] = self._listed(probabilities > 0.5)
        table["Least certain label"] = list(self.names[closest])
        table["Its probability"] = list(map(percent, probabilities[np.arange(len(closest)), closest]))
        return table, closest

    def _listed(self, marks: np.ndarray) -> list[str]:
        return [", ".join(map(str, self.names[row])) or "none" for row in marks]

    # In a study.

    def effect(self, design: regression.Regressors, y: np.ndarray, target: object) -> Estimate:
        return regression.logistic(design, self._marker_target(y, target)).exp()

    def risks(self, y: np.ndarray, outputs: Outputs, positive: object = None) -> list[Risk]:
        places = range(len(self.names)) if positive is None else [self._place_of(positive, "positive")]
        weights = 1.0 - np.isnan(y)
        return [Risk(str(self.names[i]), y[:, i] == 1, outputs["probabilities"][:, i], weights[:, i]) for i in places]

    def shares(self, prevalence: Prevalence) -> np.ndarray:
        if not isinstance(prevalence, Mapping):
            raise ValueError("With several labels, give prevalence as a dict of label to share.")
        return self._given_shares(prevalence)

    # In a cross-validation.

    def baseline_outputs(self, baseline: "Baseline", y: np.ndarray, y_new: np.ndarray) -> Outputs:
        from mvdgp_tf.outcomes.classes.baselines import classify

        probabilities = np.empty(y_new.shape)
        for place, label in enumerate(y.T):
            is_known = ~np.isnan(label)
            probabilities[:, place] = classify(baseline.on(is_known), label[is_known].astype(int), 2)[:, 1]
        return {"probabilities": probabilities}

    def join_folds(self, folds: Sequence[Outputs], chance: Sequence[Outputs]) -> Outputs:
        return with_ranking(super().join_folds(folds, chance), chance)

    # In the command.

    @classmethod
    def table_words(cls, y: TargetTable) -> str:
        return f"classification with the labels {listed(list(y.columns), 4)}, of which a row may have several"


def _is_wrong(y: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    return ~np.isnan(y) & (y != (probabilities > 0.5))


def _confusion(y: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """[2, 2], for one label."""
    from sklearn.metrics import confusion_matrix

    is_known = ~np.isnan(y)
    if not is_known.any():
        return np.zeros((2, 2), int)
    return confusion_matrix(y[is_known], probabilities[is_known] > 0.5, labels=[0, 1])
