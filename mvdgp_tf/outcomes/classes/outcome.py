"""One class per row. y is each row's code [N]: the place of its class among `names`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mvdgp_tf.data.sources import Source
from mvdgp_tf.data.text import as_text, listed
from mvdgp_tf.data.views import PerRow
from mvdgp_tf.metrics import predictions as metrics
from mvdgp_tf.metrics import regression
from mvdgp_tf.metrics.conformal import LimitTable
from mvdgp_tf.metrics.intervals import Estimate
from mvdgp_tf.metrics.risks import Risk
from mvdgp_tf.metrics.scores import Score
from mvdgp_tf.outcomes.base import Outcome, Outputs
from mvdgp_tf.outcomes.classes.probabilities import PROBABILITY_SCORES, over_all_classes, with_ranking
from mvdgp_tf.outcomes.conflict import discrete_conflict
from mvdgp_tf.outcomes.reading import CellType, TargetTable
from mvdgp_tf.outcomes.reporting import Colouring
from mvdgp_tf.outcomes.studying import Prevalence
from mvdgp_tf.pages.content import Columns, Quality, percent

if TYPE_CHECKING:
    from mvdgp_tf.outcomes.baselines import Baseline

_CALIBRATION = Score("calibration error", "the gap between confidence and accuracy", False, is_percent=True)
_CASES = ("1", "yes", "true", "positive")
_ROUNDED_SHARES = 0.02
_FEW_CLASSES = 20  # so many are believed, however few rows each has


class Classes(Outcome, name="classes"):
    """The classes may be text or any whole numbers."""

    task = "classification"
    main_score = "log_loss"
    prediction = "probabilities"
    score_table = PROBABILITY_SCORES | {"calibration_error": _CALIBRATION}
    cell_type = "text"
    effect_name = "odds_ratio"
    headline_score = "auc"

    @classmethod
    def check_choice(cls, y: PerRow, is_chosen: bool) -> None:
        from sklearn.utils.validation import column_or_1d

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
        from sklearn.utils.class_weight import compute_class_weight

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
        from sklearn.metrics import accuracy_score

        return float(accuracy_score(y, prediction.argmax(1), sample_weight=weights))

    def scores(self, y: np.ndarray, outputs: Outputs) -> dict[str, Any]:
        from sklearn.metrics import confusion_matrix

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

    def columns(self, outputs: Outputs) -> dict[str, np.ndarray]:
        probabilities = outputs["probabilities"]
        by_class = {f"probability_{name}": column for name, column in zip(self.names, probabilities.T, strict=True)}
        return {"prediction": self.names[probabilities.argmax(1)], **by_class, **self.uncertainty_columns(outputs)}

    def nonconformity(self, y: np.ndarray, outputs: Outputs) -> np.ndarray:
        return -np.take_along_axis(outputs["probabilities"], y.reshape(-1, 1).astype(int), 1)

    def limit_table(self, y: np.ndarray, outputs: Outputs) -> LimitTable:
        return LimitTable.by_class(self.nonconformity(y, outputs), y.ravel().astype(int), len(self.names))

    def strata(self, y: np.ndarray) -> np.ndarray:
        return y

    def marker_targets(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An indicator of each class; of two classes, only the second's."""
        shown = slice(int(len(self.names) == 2), None)
        return np.eye(len(self.names))[y][:, shown], self.names[shown]

    def conflict(self, one: Outputs, others: Outputs, nothing: Outputs) -> np.ndarray:
        return discrete_conflict(one["probabilities"], others["probabilities"], nothing["probabilities"])

    def coordinates(self, outputs: Outputs) -> np.ndarray:
        """Those of the Hellinger distance."""
        return np.sqrt(outputs["probabilities"])

    # In a report.

    def report_section(self, y: np.ndarray, outputs: Outputs, scores: Mapping[str, Any]) -> Quality:
        from mvdgp_tf.outcomes.classes.report import section

        return section(self.names, y, outputs["probabilities"], self.uncertainty(outputs), scores)

    def row_table(self, y: np.ndarray | None, outputs: Outputs) -> tuple[Columns, np.ndarray]:
        ranking = np.argsort(-outputs["probabilities"], axis=1, kind="stable")
        table: Columns = {} if y is None else {"Actual": list(self.names[y])}
        table["Predicted"] = list(self.names[ranking[:, 0]])
        table["Probability"] = list(map(percent, outputs["probabilities"].max(1)))
        table["Runner-up"] = list(self.names[ranking[:, 1]])
        return table, ranking[:, 0]

    def colouring(self, y: np.ndarray | None, outputs: Outputs) -> Colouring:
        codes = outputs["probabilities"].argmax(1) if y is None else y
        return Colouring(is_actual=y is not None, labels=self.names[codes])

    # In a study.

    def as_scored(self, y: np.ndarray) -> np.ndarray:
        return y[:, 0].astype(int)

    def effect(self, design: regression.Regressors, y: np.ndarray, target: object) -> Estimate:
        """The odds ratio of that class against all others."""
        return regression.logistic(design, self._marker_target(y, target)).exp()

    def risks(self, y: np.ndarray, outputs: Outputs, positive: object = None) -> list[Risk]:
        """Each class against the rest. Of two, the second if they are numbers or no and yes, and else the rarer."""
        codes = list(range(len(self.names)))
        if positive is not None:
            codes = [self._place_of(positive, "positive")]
        elif len(codes) == 2:
            has_order = not isinstance(self.names[1], str) or self.names[1].lower() in _CASES
            codes = [1 if has_order else int(y.mean() <= 0.5)]
        return [Risk(str(self.names[c]), y == c, outputs["probabilities"][:, c], np.ones(len(y))) for c in codes]

    def characteristics(self, y: np.ndarray) -> dict[str, np.ndarray]:
        return {"Outcome": self.arms(y)}

    def arms(self, y: np.ndarray) -> np.ndarray:
        return self.names[y].astype(object)

    def shares(self, prevalence: Prevalence) -> np.ndarray:
        if not isinstance(prevalence, Mapping) and len(self.names) > 2:
            raise ValueError(f"With {len(self.names)} classes, give prevalence as a dict of class to share.")
        shares = self._given_shares(prevalence if isinstance(prevalence, Mapping) else {self.names[1]: prevalence})
        rest = 1 - np.nansum(shares)
        if not (rest > 0 if np.isnan(shares).any() else abs(rest) < _ROUNDED_SHARES):
            raise ValueError(f"The classes' shares must add up to 1, but prevalence gives {1 - rest:g}.")
        return shares

    def population_weights(self, y: np.ndarray, shares: np.ndarray) -> np.ndarray:
        seen = np.bincount(y, minlength=len(shares)) / len(y)
        is_free = np.isnan(shares[y])
        weights = np.where(is_free, (1 - np.nansum(shares)) / (is_free.mean() or 1.0), shares[y] / seen[y])
        return weights / weights.mean()

    # In a cross-validation.

    def baseline_outputs(self, baseline: "Baseline", y: np.ndarray, y_new: np.ndarray) -> Outputs:
        from mvdgp_tf.outcomes.classes.baselines import classify

        if isinstance(baseline.class_weight, Mapping):
            by_code = {code: baseline.class_weight.get(self.names[code], 1.0) for code in np.unique(y)}
            baseline = replace(baseline, class_weight=by_code)
        return {"probabilities": classify(baseline, y, len(self.names))}

    def fold_outputs(self, outputs: Outputs, head: object, y: np.ndarray) -> Outputs:
        seen = np.unique(y)
        if len(seen) == len(self.names):
            return outputs
        return {**outputs, "probabilities": over_all_classes(outputs["probabilities"], seen, len(self.names), len(y))}

    def join_folds(self, folds: Sequence[Outputs], chance: Sequence[Outputs]) -> Outputs:
        return with_ranking(super().join_folds(folds, chance), chance)

    # In the command.

    @classmethod
    def from_training_table(cls, y: TargetTable, source: str, is_chosen: bool) -> TargetTable:
        if is_chosen:  # whole numbers stay numbers, unless their spelling would be lost
            numbers = pd.to_numeric(y, errors="coerce")
            if (numbers % 1 == 0).all() and not y.str.match(r"0\d").any():
                y = numbers.astype(np.int64)
        count = y.nunique()
        if count < 2:
            raise ValueError(f"{source} has only one class, {listed(y.unique())}, so there is nothing to tell apart.")
        if count > max(_FEW_CLASSES, len(y) / 2):
            raise ValueError(
                f"{source}: {y.name!r} has {count:,} different values in {len(y):,} rows, too many to be classes. "
                "Choose another column with --target-column, or --task regression."
            )
        return y

    @classmethod
    def table_strata(cls, y: TargetTable) -> np.ndarray:
        return pd.factorize(y)[0]

    @classmethod
    def table_words(cls, y: TargetTable) -> str:
        name = listed(list(pd.DataFrame(y).columns))
        return f"classification of {name} into {y.nunique():,} classes: {listed(sorted(y.unique()), 6)}"

    @property
    def fitted_cell_type(self) -> CellType | None:
        return "text" if isinstance(self.names[0], str) else None

    def from_table(self, y: TargetTable, names: Sequence[str] | None, source: str, is_chosen: bool) -> TargetTable:
        """TRUE, or a 1 that its file marks as a category, is read as text, but the model may know it as a value."""
        if y.ndim > 1 or y.dtype != object or isinstance(self.names[0], str):
            return y
        known = {as_text(label).lower(): label for label in self.names.tolist()}
        return y.map(lambda label: known.get(label.lower(), label))


def _one_column(y: np.ndarray) -> np.ndarray:
    if y.shape[1] != 1:
        raise ValueError(f"y must be one column of labels, but has {y.shape[1]}.")
    return y[:, 0]
