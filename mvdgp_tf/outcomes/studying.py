"""What a study asks of an outcome. N counts rows, and y is as `Outcome.targets` returns it."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from mvdgp_tf.data.text import as_text, listed
from mvdgp_tf.metrics import regression
from mvdgp_tf.metrics.intervals import Estimate
from mvdgp_tf.metrics.risks import Risk
from mvdgp_tf.outcomes.outputs import Outputs

Prevalence = float | Mapping[Any, float]
"""The share of the second of two classes, or shares by class or label."""


class Studying:
    """The part of `Outcome` behind effect sizes, a paper's tables and `adapt`. Everything has a default."""

    name: ClassVar[str]
    effect_name: ClassVar[str] = "difference"
    """What `effect` gives, as a column of `column_importance`."""
    headline_score: ClassVar[str | None] = None
    """The score by which sites and subgroups are drawn, if the main one depends too much on their mix of cases."""

    names: np.ndarray
    marker_targets: Callable[..., tuple[np.ndarray, np.ndarray]]

    def as_scored(self, y: np.ndarray) -> np.ndarray:
        """Bring a problem's targets back into the form that `targets` gives.

        :param y: as numbers, [N, T].
        :return: the targets.
        """
        return y

    def effect(self, design: regression.Regressors, y: np.ndarray, target: object) -> Estimate:
        """Measure a column's effect by the regression that the field uses for this outcome.

        :param design: the column, and what to adjust for.
        :param y: the targets.
        :param target: one of the names that `marker_targets` gives.
        :return: the effect of one unit of the column.
        """
        return regression.linear(design, self._marker_target(y, target))

    def _marker_target(self, y: np.ndarray, target: object) -> np.ndarray:
        codes, names = self.marker_targets(y)
        return codes[:, names.tolist().index(target)]

    def _place_of(self, name: object, argument: str) -> int:
        """Names are matched as text, since a command line has nothing else."""
        spelled = [as_text(own).lower() if isinstance(own, bool) else as_text(own) for own in self.names.tolist()]
        wanted = as_text(name).lower() if as_text(name) not in spelled else as_text(name)
        if wanted not in spelled:
            raise ValueError(f"{argument} names {name!r}, but the model has {listed(self.names)}.")
        return spelled.index(wanted)

    def _given_shares(self, prevalence: Mapping[Any, float]) -> np.ndarray:
        shares = np.full(len(self.names), np.nan)
        for name, share in prevalence.items():
            if not isinstance(share, Real) or not 0 < float(share) < 1:
                raise ValueError(f"A prevalence must lie between 0 and 1, such as 0.05, not {share!r}.")
            shares[self._place_of(name, "prevalence")] = share
        return shares

    def risks(self, y: np.ndarray, outputs: Outputs, positive: object = None) -> list[Risk]:
        """Express the predictions as chances of things that happen or do not.

        :param y: the targets.
        :param outputs: for the same rows.
        :param positive: the class, label or cause that the user cares about, if there is one.
        :return: the risks; none for an outcome that has no such reading.
        """
        if positive is not None:
            raise ValueError(f"positive names a class, a label or a cause, but the outcome is {self.name}.")
        return []

    def quantities(self, y: np.ndarray, outputs: Outputs) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Express the predictions as expected values.

        :param y: the targets.
        :param outputs: for the same rows.
        :return: by name, what was observed and what was predicted, [N] each; none if there are `risks` instead.
        """
        return {}

    def characteristics(self, y: np.ndarray) -> dict[str, np.ndarray]:
        """Lay the outcome out for the table of the cohort.

        :param y: the targets.
        :return: columns [N] by name: numbers, or objects for categories. NaN is unknown.
        """
        return dict(zip(map(str, self.names), y.reshape(len(y), -1).T, strict=False))

    def arms(self, y: np.ndarray) -> np.ndarray | None:
        """Divide the rows as the columns of that table do.

        :param y: the targets.
        :return: a name for each row, [N]; or None to leave them together.
        """
        return None

    def shares(self, prevalence: Prevalence) -> np.ndarray:
        """Check a known prevalence.

        :param prevalence: as the user gave it.
        :return: what the mean prediction should be, by `names`; NaN where the user has not said.
        """
        raise ValueError(f"prevalence is for classes and labels, but the outcome is {self.name}. Pass some y instead.")

    def population_weights(self, y: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Weigh rows that may have been chosen by their outcome, as cases and controls are, to stand for a population.

        :param y: the targets.
        :param shares: the population's, as `shares` gives them.
        :return: [N], with a mean of 1.
        """
        return np.ones(len(y))
