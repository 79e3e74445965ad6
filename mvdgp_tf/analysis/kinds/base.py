"""What every kind of outcome provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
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
