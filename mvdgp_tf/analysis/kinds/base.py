"""What every kind of outcome provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

Outputs = Mapping[str, np.ndarray]
"""Arrays [N, ...] under the names that an export gives them."""


@dataclass(frozen=True, eq=False)
class Kind(ABC):
    """y is as `targets` returns it."""

    outcome: ClassVar[str]
    main_score: ClassVar[str]
    """The score by which methods are compared."""
    prediction: ClassVar[str]
    """The output that `predict_proba`, or else `predict`, returns."""

    names: np.ndarray
    """Of the prediction's columns: classes, labels or targets."""

    @property
    @abstractmethod
    def task(self) -> str:
        """In words, such as "classification into 3 classes"."""

    @abstractmethod
    def targets(self, y: np.ndarray) -> np.ndarray:
        """Users' y [N, T], checked: class codes [N], or numbers [N, T]."""

    @abstractmethod
    def scores(self, y: np.ndarray, outputs: Outputs) -> dict[str, Any]:
        """By metric. One that is measured for each of several targets is a dict by target."""

    @abstractmethod
    def columns(self, outputs: Outputs) -> dict[str, np.ndarray]:
        """Those of a predictions file."""

    @abstractmethod
    def codes(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The outcome as numbers [N, Q] on which a column's slope means something, and their names [Q]."""

    @abstractmethod
    def conflict(self, one: Outputs, others: Outputs, nothing: Outputs) -> np.ndarray:
        """[N]: the log Bayes factor for two different samples, -log sum_y p(y | one) p(y | others) / p(y)."""

    def conflicts(self, answer: Callable[[np.ndarray], Outputs], present: np.ndarray) -> np.ndarray:
        """[N, V]: each view's conflict with the others, or NaN, from the `answer` for chosen views [V]."""
        each, scores = np.eye(present.shape[1], dtype=bool), np.full(present.shape, np.nan)
        comparable = present & (present.sum(1, keepdims=True) > 1)
        nothing = answer(np.zeros(len(each), bool))
        for view in np.flatnonzero(comparable.any(0)):
            scores[:, view] = self.conflict(answer(each[view]), answer(~each[view]), nothing)
        return np.where(comparable, scores, np.nan)

    def uncertainty(self, outputs: Outputs) -> np.ndarray:
        """[N], to rank the rows by."""
        total = outputs["aleatoric"] + outputs["epistemic"]
        return total.reshape(len(total), -1).mean(1)

    def strata(self, y: np.ndarray) -> np.ndarray | None:
        """[N]: what folds should hold even shares of."""
        return None

    def misfits(self, y: np.ndarray, outputs: Outputs) -> np.ndarray | None:
        """[N, T]: how far each true answer lies from the prediction, for conformal prediction."""
        return None

    def _uncertainty_columns(self, outputs: Outputs) -> dict[str, np.ndarray]:
        parts = {name: outputs[name].reshape(len(outputs[name]), -1).mean(1) for name in ("aleatoric", "epistemic")}
        return {"uncertainty": self.uncertainty(outputs), **parts}


def discrete_conflict(one: np.ndarray, others: np.ndarray, nothing: np.ndarray) -> np.ndarray:
    """`Kind.conflict` for probabilities on the last axis."""
    return -np.log(np.sum(one * others / (nothing + 1e-300), -1) + 1e-300)


def normal_conflict(means: Sequence[np.ndarray], variances: Sequence[np.ndarray]) -> np.ndarray:
    """`Kind.conflict` for the three normal distributions, in that order."""
    a, b = ((mean - means[2]) / np.sqrt(variances[2]) for mean in means[:2])
    u, v = (np.minimum(variance / variances[2], 1.0) for variance in variances[:2])
    shared = u + v - u * v
    return 0.5 * (np.log(shared) + (np.square(a - b) - a**2 * v - b**2 * u) / shared)
