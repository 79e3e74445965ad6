"""How an outcome's predictions become sets or intervals that hold the truth. N counts rows and C classes or labels."""

from typing import ClassVar

import numpy as np

from mvdgp_tf.metrics.conformal import LimitTable
from mvdgp_tf.outcomes.outputs import Outputs


class Covering:
    """The part of `Outcome` behind `predict_set` and `predict_interval`, by conformal prediction."""

    name: ClassVar[str]
    prediction: ClassVar[str]

    def nonconformity(self, y: np.ndarray, outputs: Outputs) -> np.ndarray | None:
        """Say how far each true answer lies from its prediction.

        :param y: the targets.
        :param outputs: for the same rows, out of sample.
        :return: [N, T]; or None if this outcome has no sets or intervals.
        """
        return None

    def limit_table(self, y: np.ndarray, outputs: Outputs) -> LimitTable | None:
        """Find the limits on `nonconformity` for each coverage.

        :param y: the targets.
        :param outputs: for the same rows, out of sample. Those of several models bring their own "nonconformity".
        :return: the table; or None if this outcome has no sets or intervals.
        """
        nonconformity = outputs["nonconformity"] if "nonconformity" in outputs else self.nonconformity(y, outputs)
        return None if nonconformity is None else LimitTable.of(nonconformity)

    def sets(self, outputs: Outputs, coverage: float, limits: np.ndarray | None) -> np.ndarray:
        """Choose the answers that can't be ruled out. By default `nonconformity` is minus the true one's probability.

        :param outputs: for some rows.
        :param coverage: between 0 and 1.
        :param limits: the table's for that coverage; None to take the model's probabilities on trust.
        :return: Boolean, [N, C].
        """
        probabilities = outputs[self.prediction]
        if limits is not None:
            return -probabilities <= limits
        # Leave out the least likely classes, for as long as their chances allow it.
        ordered = np.sort(probabilities, 1)
        left_out = np.sum(ordered.cumsum(1) <= 1 - coverage, 1, keepdims=True)
        least_kept = np.take_along_axis(np.c_[ordered, np.full(len(ordered), np.inf)], left_out, 1)
        return probabilities >= least_kept

    def intervals(self, outputs: Outputs, coverage: float, limits: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Bound each target.

        :param outputs: for some rows.
        :param coverage: between 0 and 1.
        :param limits: the table's for that coverage, [T]; None to take the model's distribution on trust.
        :return: the lower ends and the upper ends, [N, T] each.
        """
        raise TypeError(f"The outcome {self.name!r} has no intervals.")
