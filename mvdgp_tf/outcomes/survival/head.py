"""The head for right-censored times: proportional hazards in discrete time (Prentice and Gloeckler, 1978).

A row with the risk f survives to the time t with the probability exp(-H(t) exp(f)), where H adds up the intervals'
hazards. An event counts by its interval, so the likelihood is a sum over rows, and ties need no rule.
N counts rows, K intervals and G quadrature nodes.
"""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow import likelihoods

from mvdgp_tf.data.summary import TargetSummary
from mvdgp_tf.layers.parameters import on_log_scale, value
from mvdgp_tf.outcomes.base import Outcome
from mvdgp_tf.outcomes.expectations import LEAST_DENSITY, at_nodes, average, entropy, log_expectation
from mvdgp_tf.outcomes.head import Head, Latent, WorkingTargets
from mvdgp_tf.outcomes.survival.events import check_events
from mvdgp_tf.outcomes.survival.intervals import Intervals
from mvdgp_tf.outcomes.survival.outcome import Survival

_MOST_RISK = 30.0  # its exponential is finite in float32
_LEAST_RESIDUAL_STD = 1e-12


class Hazards(likelihoods.QuadratureLikelihood):
    """The baseline hazard, as a GPflow likelihood of times and events.

    :param ends: of the intervals, [K].
    :param hazards: what each interval adds for a row whose risk is 0, [K].
    :param timeline: as `Intervals.timeline` gives it, for the curves between the intervals' ends.
    """

    def __init__(self, ends: np.ndarray, hazards: np.ndarray, timeline: np.ndarray) -> None:
        super().__init__(input_dim=None, latent_dim=1, observation_dim=2)
        self.ends = np.atleast_1d(ends)
        self.hazards = on_log_scale(tf.convert_to_tensor(hazards))
        self.timeline = np.asarray(timeline)

    def log_density(self, f: tf.Tensor, y: tf.Tensor, hazards: tf.Tensor | None = None) -> tf.Tensor:
        """Compute log p(y | f).

        :param f: risks, [..., N, G].
        :param y: times and events, [N, 2], in float64.
        :param hazards: to use in place of its own, [K] or [N, K].
        :return: [..., N, G].
        """
        hazards = tf.cast(value(self.hazards) if hazards is None else hazards, f.dtype)
        survived, events = (tf.cast(part, f.dtype) for part in Intervals(self.ends).exposure(y, tf))
        before = tf.reduce_sum(survived * hazards, 1, keepdims=True)  # [N, 1]
        during = tf.reduce_sum(events * hazards, 1, keepdims=True)
        has_event = tf.reduce_sum(events, 1, keepdims=True)
        ratio = _hazard_ratio(f)
        # A censored row takes the logarithm of a stand-in, since that of zero would spoil the gradient.
        log_chance_of_event = tf.math.log(-tf.math.expm1(-(during + (1.0 - has_event)) * ratio))
        return -before * ratio + has_event * log_chance_of_event

    def cumulative_hazard(self, times: np.ndarray) -> tf.Tensor:
        """Compute H(t).

        :param times: [T].
        :return: [T], in float64.
        """
        due = np.interp(times, *self.timeline.T)
        shares = np.clip(due[:, None] - np.arange(len(self.ends)), 0.0, 1.0)  # [T, K]
        return tf.reduce_sum(tf.cast(value(self.hazards), tf.float64) * shares, 1)

    def _log_prob(self, X: tf.Tensor, F: tf.Tensor, Y: tf.Tensor) -> tf.Tensor:
        return self.log_density(F, tf.reshape(tf.cast(Y, tf.float64), [-1, 2]))[..., 0]


class SurvivalHead(Head, name="survival", likelihood=Hazards, pooled=True):
    """y is [N, 2]: the time, and 1 if the event was seen then. Uncertainty is the entropy of the event's interval."""

    outcome_class = Survival

    @classmethod
    def default_likelihood(cls, y: TargetSummary) -> Hazards:
        rows = check_events(y.sample)
        intervals = Intervals.of(rows)
        return Hazards(intervals.ends, intervals.hazards(rows, np.ones(len(rows))), intervals.timeline(rows))

    def check_targets(self, y: np.ndarray) -> np.ndarray:
        unknown = np.nonzero(np.isnan(check_events(y)))[0]
        if len(unknown):
            raise ValueError(f"The time or the event is NaN at row {unknown[0]}. Leave that row out.")
        return y

    def outcome(self, names: Sequence[object] | None = None) -> Outcome:
        return Survival.of(self.likelihood.ends)

    def expected_log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        return average(self._at_nodes(f, y))

    def log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        return tf.math.log(average(tf.exp(self._at_nodes(f, y))) + LEAST_DENSITY)

    def point_log_density(self, f: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return self.likelihood.log_density(f, tf.cast(y, tf.float64))[:, 0]

    def predict(self, f: Latent) -> tf.Tensor:
        return tf.reduce_mean(tf.cast(f.mean[..., 0], tf.float64), 0)

    def outputs(self, f: Latent) -> dict[str, tf.Tensor]:
        """The curves come from the mean and the variance of the risk, so that those two give them at any time."""
        risk = self.predict(f)
        means = tf.cast(f.mean[..., 0], tf.float64)
        variances = tf.cast(f.variance[..., 0], tf.float64)
        risk_std = tf.sqrt(tf.reduce_mean(variances + tf.square(means - risk), 0))
        given_f = self._survival_at_nodes(risk, risk_std, self.likelihood.ends)
        survival, survival_std = _mean_and_std(given_f)
        total = entropy(_by_interval(survival))
        aleatoric = tf.minimum(average(entropy(_by_interval(tf.transpose(given_f, [0, 2, 1])))), total)
        curves = {"risk": risk, "risk_std": risk_std, "survival": survival, "survival_std": survival_std}
        return curves | {"aleatoric": aleatoric, "epistemic": total - aleatoric}

    def curves(self, risk: tf.Tensor, risk_std: tf.Tensor, times: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
        """Compute survival curves.

        :param risk: each row's mean of f, [N].
        :param risk_std: its standard deviation, [N].
        :param times: [T].
        :return: the chance of no event until each time, and its standard deviation; [N, T] each.
        """
        return _mean_and_std(self._survival_at_nodes(risk, risk_std, times))

    def distribution(self, f: Latent) -> NoReturn:
        raise TypeError("Censored times have no distribution beyond the last event. Use the survival curves.")

    def start_from(self, y: np.ndarray, weights: np.ndarray) -> None:
        self.likelihood.hazards.assign(Intervals(self.likelihood.ends).hazards(y, weights / weights.mean()))

    def working_targets(self, y: np.ndarray, weights: np.ndarray) -> WorkingTargets:
        """The martingale residuals: each row's event, less what the average hazard would lead one to expect."""
        intervals = Intervals(self.likelihood.ends)
        hazards = intervals.hazards(y, weights)
        std = np.sqrt(np.average(intervals.residuals(y, hazards) ** 2, 0, weights)) + _LEAST_RESIDUAL_STD
        return WorkingTargets(lambda y: intervals.residuals(y, hazards) / std, intercept=np.zeros(1), noise=hazards)

    def stacking_log_density(
        self, mean: tf.Tensor, std: tf.Tensor | None, noise: tf.Tensor, y: np.ndarray, smoothing: float
    ) -> tf.Tensor:
        events = tf.constant(y, tf.float64)

        def log_density(f: tf.Tensor) -> tf.Tensor:
            # A search that has overshot needs a slope to find its way back.
            risk = tfp.math.clip_by_value_preserve_gradient(f, -_MOST_RISK, _MOST_RISK)
            return self.likelihood.log_density(risk, events, hazards=noise)

        return log_expectation(log_density, mean, std)[:, 0]

    def _at_nodes(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        return self.likelihood.log_density(at_nodes(f.mean[..., 0], f.variance[..., 0]), tf.cast(y, tf.float64))

    def _survival_at_nodes(self, risk: tf.Tensor, risk_std: tf.Tensor, times: np.ndarray) -> tf.Tensor:
        ratios = _hazard_ratio(at_nodes(risk, tf.square(risk_std)))  # [N, G]
        return tf.exp(-self.likelihood.cumulative_hazard(times)[:, None] * ratios[:, None])  # [N, T, G]


def _hazard_ratio(f: tf.Tensor) -> tf.Tensor:
    return tf.exp(tf.clip_by_value(f, -_MOST_RISK, _MOST_RISK))


def _mean_and_std(at_nodes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    mean = tf.minimum(average(at_nodes), 1.0)
    return mean, tf.sqrt(average(tf.square(at_nodes - mean[..., None])))


def _by_interval(survival: tf.Tensor) -> tf.Tensor:
    """From [..., K] to the chances of an event in each interval or after the last, [..., K + 1]."""
    falls = tf.concat([1.0 - survival[..., :1], survival[..., :-1] - survival[..., 1:], survival[..., -1:]], -1)
    return tf.nn.relu(falls)
