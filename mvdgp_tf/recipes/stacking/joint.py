"""The joint term's part in stacking. N counts the task's rows, V views and Q outputs."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mvdgp_tf.layers.fusion.joint_term import GapCosts
from mvdgp_tf.learners import JointFit, LearningTask

_LAYER_VARIANCE = 0.02  # what the layer's variance is expected to be, as a share of that of its output
_LEAST_SQUARES = 1e-12  # of a term that says nothing


class StackedJoint(NamedTuple):
    """The joint term's layer gives `scale` times (the learner's function - `centre`)."""

    fit: JointFit
    scale: float
    centre: np.ndarray  # [Q]
    variance_factor: float
    """On its kernel and noise alike."""
    mean: np.ndarray  # [N, Q], the layer's output out of sample
    variance: np.ndarray  # [N], likewise
    weight: float
    """Of that output in f."""
    slope: float
    """Of that output on the views' weighted sum."""
    gap_costs: GapCosts


@dataclass(frozen=True)
class JointCandidate:
    """A joint term, centred and brought into the units of the working targets, which the views' terms have."""

    task: LearningTask
    fit: JointFit
    expected_weight: float

    @cached_property
    def scale(self) -> float:
        """The factor from the learner's outputs to `mean`. It is not positive if they are of no use."""
        y = self.task.targets.y
        outputs = self._centred * ~np.isnan(y)
        slope = np.sum(outputs * np.nan_to_num(y)) / (np.sum(outputs**2) + _LEAST_SQUARES)
        return self.expected_weight * slope

    @property
    def mean(self) -> np.ndarray:
        """[N, Q]: the term at its expected weight."""
        return self.scale * self._centred

    @property
    def variance_of_layer(self) -> np.ndarray:
        """[N]: at its expected size."""
        return self._variance_scale * self.fit.prior.variance

    @property
    def variance_from_gaps(self) -> np.ndarray:
        """[N]: what each row's missing views leave unknown of `mean`."""
        return self._gap_costs.variance(tf.constant(self.task.present, tf.float64)).numpy()[:, 0]

    def stacked(
        self, weight: float, signal: float, layer_factor: float, gap_factor: float, views_sum: np.ndarray
    ) -> StackedJoint:
        """Apply what stacking has found.

        :param weight: of `mean` in f.
        :param signal: the probability that there is any, by which all means are shrunk.
        :param layer_factor: on `variance_of_layer`.
        :param gap_factor: on `variance_from_gaps`.
        :param views_sum: the views' weighted sum, [N, Q].
        :return: the values of the model's joint branch.
        """
        return StackedJoint(
            fit=self.fit,
            scale=signal * self.scale,
            centre=self._centre,
            variance_factor=layer_factor * self._variance_scale,
            mean=signal * self.mean,
            variance=layer_factor * self.variance_of_layer,
            weight=weight,
            slope=np.sum(self.mean * views_sum) / (np.sum(views_sum**2) + _LEAST_SQUARES),
            gap_costs=self._gap_costs.times(gap_factor),
        )

    @property
    def _centre(self) -> np.ndarray:
        return self.fit.outputs[self.task.present.any(1)].mean(0)

    @property
    def _centred(self) -> np.ndarray:
        """0 for a row with no view."""
        return self.task.present.any(1, keepdims=True) * (self.fit.outputs - self._centre)

    @property
    def _variance_scale(self) -> float:
        return _LAYER_VARIANCE * self.mean.var() / self.fit.prior.variance.mean()

    @property
    def _gap_costs(self) -> GapCosts:
        return self.fit.gap_costs.times(self.scale**2)
