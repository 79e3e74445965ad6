"""What the methods of a cross-validation answered. N counts rows, and M the times that one was tested."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from mvdgp_tf.analysis.scoring import Predicted
from mvdgp_tf.outcomes import Outcome, Outputs
from mvdgp_tf.outcomes.baselines import CHANCE

OURS = "MvDGP"


def alone(view: str, method: str = OURS) -> str:
    """Name the method that reads one view.

    :param view: its name.
    :param method: as it is called when it reads all views.
    :return: the method's.
    """
    return f"{method} on {view} alone"


class Answers(NamedTuple):
    """Each method's `outputs` for the rows `tested` [M], among which a row comes up once for each repeat."""

    outcome: Outcome
    y: np.ndarray
    groups: np.ndarray
    tested: np.ndarray
    outputs: Mapping[str, Outputs]
    overlap: float
    """The tested rows over the training rows of a fold."""

    def of(self, method: str) -> Predicted:
        """Take one method's answers.

        :param method: its name.
        :return: the M answers, beside the truth.
        """
        return Predicted(self.outcome, self.y[self.tested], self.outputs[method], self.groups[self.tested])

    def scores(self, kept: np.ndarray | slice = slice(None)) -> pd.DataFrame:
        """Score every method.

        :param kept: which of the M answers count.
        :return: methods by scores. Several targets are averaged.
        """
        by_method = {method: self.of(method).take(kept).scores(averaged=True) for method in self.outputs}
        rows = {method: {name: value for (name, _), value in own.items()} for method, own in by_method.items()}
        return pd.DataFrame(rows).T.rename_axis("method")

    def constant_score(self, name: str) -> float:
        """Score one answer for all rows. Out of fold, chance does worse: a fold has more of what training lacks.

        :param name: of the score.
        :return: its value.
        """
        constant = {key: np.broadcast_to(part.mean(0), part.shape) for key, part in self.outputs[CHANCE].items()}
        return self._replace(outputs={CHANCE: constant}).scores()[name][CHANCE]

    def by_row(self, key: str) -> np.ndarray:
        """Put one of our outputs in the rows' order.

        :param key: its name.
        :return: [N, ...], averaged over the repeats; NaN for a row that was never tested.
        """
        values = self.outputs[OURS][key]
        means = pd.DataFrame(values.reshape(len(values), -1)).groupby(self.tested).mean().reindex(range(len(self.y)))
        return means.to_numpy().reshape(-1, *values.shape[1:])
