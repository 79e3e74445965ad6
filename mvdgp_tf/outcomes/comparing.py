"""What a cross-validation asks of an outcome. N counts rows, and y is as `Outcome.targets` returns it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from mvdgp_tf.outcomes.outputs import Outputs

if TYPE_CHECKING:
    from mvdgp_tf.outcomes.baselines import Baseline


class Comparing:
    """The part of `Outcome` that `cross_validate` uses. An outcome with no `baseline_outputs` can't be compared."""

    name: ClassVar[str]
    fold_likelihood: ClassVar[str | None] = None
    """The likelihood that every fold must use, if a part of the rows could be taken for another outcome."""

    def strata(self, y: np.ndarray) -> np.ndarray | None:
        """Label the rows with what the folds should hold even shares of.

        :param y: the targets.
        :return: whole numbers [N], or None.
        """
        return None

    def baseline_outputs(self, baseline: "Baseline", y: np.ndarray, y_new: np.ndarray) -> Outputs:
        """Fit a simpler method, and predict with it. Import its library here, since nothing else needs it.

        :param baseline: which method, with its training rows and the new ones.
        :param y: the training rows' targets.
        :param y_new: the new rows' targets, for nothing but the output "log_density".
        :return: the outputs that `scores` reads, for the new rows.
        """
        raise TypeError(f"The outcome {self.name!r} has no baselines to compare with. Give it `baseline_outputs`.")

    def fold_outputs(self, outputs: Outputs, head: object, y: np.ndarray) -> Outputs:
        """Express the outputs of one fold's model in the terms of all the rows, such as their classes or times.

        :param outputs: for the fold's test rows.
        :param head: of that model.
        :param y: the fold's training targets.
        :return: outputs that can be joined to those of the other folds.
        """
        return outputs

    def join_folds(self, folds: Sequence[Outputs], chance: Sequence[Outputs]) -> Outputs:
        """Join one method's outputs.

        :param folds: its outputs in each fold.
        :param chance: those of the baseline that has no inputs.
        :return: the outputs, end to end.
        """
        return {key: np.concatenate([fold[key] for fold in folds]) for key in folds[0]}
