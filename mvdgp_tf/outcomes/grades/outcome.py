"""One grade per row. y is each row's code [N]: the place of its grade among `names`, which run from the lowest up."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mvdgp_tf.data.frames import to_native
from mvdgp_tf.data.text import as_text, listed
from mvdgp_tf.data.views import PerRow
from mvdgp_tf.metrics import regression
from mvdgp_tf.metrics.conformal import LimitTable
from mvdgp_tf.metrics.intervals import Estimate
from mvdgp_tf.metrics.risks import Risk
from mvdgp_tf.metrics.scores import NOT_NEGATIVE, Score
from mvdgp_tf.outcomes.base import Outcome, Outputs
from mvdgp_tf.outcomes.classes.outcome import Classes
from mvdgp_tf.outcomes.reading import TargetTable
from mvdgp_tf.pages.content import Quality, percent

if TYPE_CHECKING:
    from mvdgp_tf.outcomes.baselines import Baseline

_SCORES = {
    "mae": Score("mean absolute error", "by how many grades a prediction is off", False, NOT_NEGATIVE),
    "weighted_kappa": Score("weighted kappa", "agreement, with quadratic weights; 0 is chance", True, (-1.0, 1.0)),
}


class Grades(Classes, name="grades"):
    """Its grades are those that the training rows have."""

    score_table = Classes.score_table | _SCORES
    default_likelihood = "ordinal"
    likelihood_names = ("ordinal",)
    option_names = ("ordered",)

    @classmethod
    def recognises(cls, y: PerRow) -> bool:
        return _order_of_dtype(y) is not None

    @classmethod
    def options(cls, y: PerRow, params: Mapping[str, Any]) -> dict[str, Any]:
        """An ordered Categorical stands for the option."""
        order = _order_of_dtype(y) if params.get("ordered") is None else params["ordered"]
        return {} if order is None else {"ordered": order}

    @classmethod
    def from_training(
        cls, batches: Iterable[np.ndarray], column_names: Sequence[object] | None, options: Mapping[str, Any]
    ) -> Outcome:
        if "ordered" in options:  # then they may be any values, such as 1.5
            seen = pd.unique(np.concatenate([pd.unique(batch.ravel()) for batch in batches]))
            if len(seen) < 2:
                raise ValueError(f"y has only one grade, {listed(seen)}, so there is nothing to tell apart.")
            return cls(seen[np.argsort(_places(seen, options["ordered"]))])
        seen = cls.from_batches(batches, column_names).names
        if not all(isinstance(grade, Real) for grade in seen.tolist()):
            raise ValueError(
                f"The grades {listed(seen)} are text, so their order is not known. List them from the lowest up, with "
                "ordered=[...] or --ordered A,B,C."
            )
        return cls(seen)

    @property
    def words(self) -> str:
        return f"classification into {len(self.names):,} ordered grades"

    def scores(self, y: np.ndarray, outputs: Outputs) -> dict[str, Any]:
        from sklearn.metrics import cohen_kappa_score

        predicted = outputs["probabilities"].argmax(1)
        kappa = np.nan
        if np.ptp(np.r_[y, predicted]):
            kappa = cohen_kappa_score(y, predicted, labels=np.arange(len(self.names)), weights="quadratic")
        by_distance = {"mae": float(np.abs(predicted - y).mean()), "weighted_kappa": float(kappa)}
        return super().scores(y, outputs) | by_distance

    def marker_targets(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The grade's place, so that an effect counts in grades."""
        return y[:, None].astype(float), np.array(["grade"])

    def effect(self, design: regression.Regressors, y: np.ndarray, target: object) -> Estimate:
        """The odds ratio of a higher grade."""
        return regression.ordinal(design, y).exp()

    def risks(self, y: np.ndarray, outputs: Outputs, positive: object = None) -> list[Risk]:
        """Those of reaching each grade."""
        codes = range(1, len(self.names)) if positive is None else [self._place_of(positive, "positive")]
        probabilities = outputs["probabilities"]
        return [Risk(f"{self.names[c]} or higher", y >= c, probabilities[:, c:].sum(1), np.ones(len(y))) for c in codes]

    # Sets, which are runs of neighbouring grades.

    def nonconformity(self, y: np.ndarray, outputs: Outputs) -> np.ndarray:
        """A grade joins a run no later than the likeliest grades on both sides of it have."""
        return super().nonconformity(y, {"probabilities": _without_dips(outputs["probabilities"])})

    def limit_table(self, y: np.ndarray, outputs: Outputs) -> LimitTable:
        """One limit for all grades: a rare grade at the far end would stretch every run to reach it."""
        return LimitTable.of(self.nonconformity(y, outputs))

    def sets(self, outputs: Outputs, coverage: float, limits: np.ndarray | None) -> np.ndarray:
        probabilities = outputs["probabilities"]
        is_likeliest = probabilities == probabilities.max(1, keepdims=True)
        return _without_dips(Outcome.sets(self, outputs, coverage, limits) | is_likeliest)

    # In a report, a cross-validation and the command.

    def report_section(self, y: np.ndarray, outputs: Outputs, scores: Mapping[str, Any]) -> Quality:
        section = super().report_section(y, outputs, scores)
        is_near = np.abs(outputs["probabilities"].argmax(1) - y) <= 1
        section.finding += f" It is at most one grade off in {percent(is_near.mean())} of them."
        return section

    def baseline_outputs(self, baseline: "Baseline", y: np.ndarray, y_new: np.ndarray) -> Outputs:
        from mvdgp_tf.outcomes.baselines import LINEAR, PLAIN
        from mvdgp_tf.outcomes.grades.baselines import ordinal_regression

        if baseline.name not in (LINEAR, PLAIN):
            return super().baseline_outputs(baseline, y, y_new)
        return {"probabilities": ordinal_regression(baseline, y, len(self.names))}

    @classmethod
    def task_words(cls, y: TargetTable, options: Mapping[str, Any]) -> str:
        table = pd.DataFrame(y)
        grades = cls.from_training([table.to_numpy()], None, options)
        return f"{grades.words} of {listed(list(table.columns))}, from the lowest up: {listed(grades.names)}"


def _order_of_dtype(y: PerRow) -> list[Any] | None:
    """The categories of an ordered Categorical, or of a table that has nothing else."""
    y = to_native(y)
    dtype = y.dtypes.iloc[0] if isinstance(y, pd.DataFrame) and y.shape[1] == 1 else getattr(y, "dtype", None)
    return dtype.categories.tolist() if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered else None


def _places(grades: np.ndarray, order: Any) -> list[int]:
    """Each grade's place in the user's order. They are matched as text, since a command line has nothing else."""
    if not pd.api.types.is_list_like(order, allow_sets=False):
        raise ValueError(f"ordered must list the grades from the lowest up, such as ['mild', 'severe'], not {order!r}.")
    spelled = [as_text(grade) for grade in order]
    if len(set(spelled)) < len(spelled):
        raise ValueError(f"ordered names a grade twice: {listed(spelled)}.")
    seen = [as_text(grade) for grade in grades.tolist()]
    unlisted = [grade for grade in seen if grade not in spelled]
    if unlisted:
        raise ValueError(f"y has {listed(unlisted)}, but the ordered grades are {listed(spelled)}.")
    return [spelled.index(grade) for grade in seen]


def _without_dips(values: np.ndarray) -> np.ndarray:
    """The least values [N, C] that are no lower than these, and that rise to one peak and then fall."""
    from_below = np.maximum.accumulate(values, 1)
    from_above = np.maximum.accumulate(values[:, ::-1], 1)[:, ::-1]
    return np.minimum(from_below, from_above)
