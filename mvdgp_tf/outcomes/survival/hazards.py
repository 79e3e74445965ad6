"""The likelihood of right-censored times: cause-specific hazards in discrete time (Prentice and Gloeckler, 1978).

In each interval, a cause's baseline hazard is multiplied by the exponential of a row's effect for it. An event counts
by its interval and its cause, so the likelihood is a sum over rows, and ties need no rule.
N counts rows, C causes, K intervals, P periods of whole intervals, T times, and Q effects: C levels, then any C trends.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow import likelihoods

from mvdgp_tf.layers.parameters import on_log_scale, value
from mvdgp_tf.outcomes.survival.intervals import Intervals

_MOST_EFFECT = 30.0  # its exponential is finite in float32
_PERIODS = np.arange(4)  # over which an effect may change, each with a quarter of the events


class Hazards(likelihoods.QuadratureLikelihood):
    """Proportional hazards, as a GPflow likelihood of times and events.

    The arguments from `causes` on have no part in the density. They are here to be saved and exported with the model.

    :param ends: of the intervals, [K].
    :param hazards: what each interval adds for a row whose effects are 0, cause after cause; [C K].
    :param timeline: as `Intervals.timeline` gives it, for the curves between the intervals' ends.
    :param scales: from the last layer's outputs to the effects, [Q].
    :param causes: their names; by default 1 to C.
    :param censored: the user's marks for no event.
    :param horizons: the times at which risks are reported; by default the outcome chooses one.
    :param cut_offs: between the risk groups, [C, groups - 1]; by default there are no groups.
    """

    basis: ClassVar[np.ndarray] = np.ones((1, 1))
    """[P, Q / C]: what a cause's level, and any trend, add to its effect in each period."""

    def __init__(
        self,
        ends: np.ndarray,
        hazards: np.ndarray,
        timeline: np.ndarray,
        scales: np.ndarray | None = None,
        causes: np.ndarray | None = None,
        censored: Sequence[str] = (),
        horizons: Sequence[float] = (),
        cut_offs: np.ndarray | None = None,
    ) -> None:
        ends = np.atleast_1d(ends)
        count = hazards.shape[0] // len(ends)
        super().__init__(input_dim=None, latent_dim=count * self.basis.shape[1], observation_dim=2)
        self.ends = ends
        self.hazards = on_log_scale(tf.convert_to_tensor(hazards))
        self.timeline = np.asarray(timeline)
        self.scales = np.ones(self.latent_dim) if scales is None else scales
        self.causes = np.arange(1, count + 1) if causes is None else causes
        self.censored = np.array(censored, str)
        self.horizons = np.array(horizons, float)
        self.cut_offs = cut_offs

    @property
    def intervals(self) -> Intervals:
        """Those in which the hazards are given."""
        return Intervals(self.ends, len(self.causes))

    @property
    def periods(self) -> np.ndarray:
        """[K]: that of each interval."""
        return np.arange(len(self.ends)) * len(self.basis) // len(self.ends)

    def log_density(self, effects: tf.Tensor, y: tf.Tensor, hazards: tf.Tensor | None = None) -> tf.Tensor:
        """Compute log p(y | effects).

        :param effects: [..., N, Q].
        :param y: times and events, [N, 2], in float64.
        :param hazards: to use in place of its own, [N, C K].
        :return: [..., N].
        """
        dtype = effects.dtype
        hazards = tf.cast(value(self.hazards) if hazards is None else hazards, dtype)
        survived, events = (tf.cast(part, dtype) for part in self.intervals.exposure(y, tf))  # [N, K]

        def by_period(shares: tf.Tensor) -> tf.Tensor:
            return tf.matmul(tf.tile(shares, [1, len(self.causes)]) * hazards, self._grouping(dtype))  # [N, P C]

        ratios = self._ratios(effects)  # [..., N, P C]
        before = tf.reduce_sum(by_period(survived) * ratios, -1)
        during = by_period(events) * ratios
        is_own = tf.cast(tf.equal(y[:, 1:], np.tile(np.arange(1.0, len(self.causes) + 1), len(self.basis))), dtype)
        # A censored row takes the logarithm of a stand-in, since that of zero would spoil the gradient.
        has_event = tf.reduce_sum(events, 1)
        total = tf.reduce_sum(during, -1) + (1.0 - has_event)
        own = tf.reduce_sum(is_own * during, -1) + (1.0 - has_event)
        return -before + has_event * (tf.math.log(-tf.math.expm1(-total)) + tf.math.log(own) - tf.math.log(total))

    def curves(self, effects: tf.Tensor, times: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
        """Follow rows through the intervals. What leaves in each is shared among the causes by their hazards.

        :param effects: [..., N, Q], in float64.
        :param times: [T].
        :return: the chance of no event until each time, [..., N, T]; and that of each cause, [..., N, C, T].
        """
        ratios = tf.matmul(self._ratios(effects), tf.transpose(self._grouping(tf.float64)))
        by_cause = tf.stack(tf.split(ratios * tf.cast(value(self.hazards), tf.float64), len(self.causes), -1), -2)
        total = tf.reduce_sum(by_cause, -2, keepdims=True)  # [..., N, 1, K]
        shares = by_cause / total
        entering = tf.exp(total - tf.cumsum(total, -1))

        due = np.interp(times, *self.timeline.T)
        places = np.arange(len(self.ends))[:, None]
        current = np.minimum(due.astype(int), len(self.ends) - 1)  # [T], the interval of each time
        survival = tf.exp(-tf.matmul(total, np.clip(due - places, 0.0, 1.0)))
        earlier = tf.matmul(shares * entering * -tf.math.expm1(-total), (places < current).astype(float))
        in_current = tf.gather(shares, current, axis=-1) * tf.nn.relu(tf.gather(entering, current, axis=-1) - survival)
        return survival[..., 0, :], earlier + in_current

    def _ratios(self, effects: tf.Tensor) -> tf.Tensor:
        """The hazard ratios [..., P C]."""
        logs = tf.matmul(effects, tf.constant(np.kron(self.basis.T, np.eye(len(self.causes))), effects.dtype))
        # A search that has overshot needs a slope to find its way back.
        return tf.exp(tfp.math.clip_by_value_preserve_gradient(logs, -_MOST_EFFECT, _MOST_EFFECT))

    def _grouping(self, dtype: tf.DType) -> tf.Tensor:
        """[C K, P C]: 1 where a cause's interval lies in that cause's period."""
        C = len(self.causes)
        cells = C * self.periods + np.arange(C)[:, None]
        return tf.constant(np.eye(len(self.basis) * C)[cells.ravel()], dtype)

    def _log_prob(self, X: tf.Tensor, F: tf.Tensor, Y: tf.Tensor) -> tf.Tensor:
        return self.log_density(F * self.scales, tf.reshape(tf.cast(Y, tf.float64), [-1, 2]))


class TimeVaryingHazards(Hazards):
    """Each cause's effect has a level and a trend, so that it may fade, grow or change sides."""

    basis = np.column_stack([np.ones(len(_PERIODS)), (_PERIODS - _PERIODS.mean()) / _PERIODS.std()])
