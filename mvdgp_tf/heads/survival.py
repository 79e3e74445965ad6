"""The head for right-censored times: proportional hazards in discrete time. G counts quadrature nodes.

A row with the risk f survives to the time t with the probability exp(-H(t) exp(f)), where H adds up the intervals'
hazards. An event counts by its interval, so the likelihood is a sum over rows, and ties need no rule.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf
from gpflow import likelihoods

from mvdgp_tf.data.events import Intervals, check_events
from mvdgp_tf.data.summary import TargetSummary
from mvdgp_tf.heads.base import Head, Latent
from mvdgp_tf.heads.expectations import at_nodes, average, entropy
from mvdgp_tf.layers.parameters import on_log_scale, value

_MOST_RISK = 30.0  # its exponential is finite in float32


class Hazards(likelihoods.QuadratureLikelihood):
    """The `ends` [K] of the intervals, and the `hazards` [K] that each adds for a row whose risk is 0."""

    def __init__(self, ends: np.ndarray, hazards: np.ndarray) -> None:
        super().__init__(input_dim=None, latent_dim=1, observation_dim=2)
        self.ends, self.hazards = np.atleast_1d(ends), on_log_scale(tf.convert_to_tensor(hazards))

    def log_density(self, f: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        """log p(y | f) for risks [..., N, G] and y [N, 2]."""
        hazards = tf.cast(value(self.hazards), f.dtype)
        survived, struck = (tf.cast(part, f.dtype) for part in Intervals(self.ends).exposure(y, tf))
        before, during = (tf.reduce_sum(part * hazards, 1, keepdims=True) for part in (survived, struck))
        event, factor = tf.reduce_sum(struck, 1, keepdims=True), _factor(f)
        return -before * factor + event * tf.math.log(-tf.math.expm1(-(during + (1.0 - event)) * factor))

    def _log_prob(self, X: tf.Tensor, F: tf.Tensor, Y: tf.Tensor) -> tf.Tensor:
        return self.log_density(F, tf.reshape(tf.cast(Y, tf.float64), [-1, 2]))[..., 0]


class SurvivalHead(Head, name="survival", likelihood=Hazards):
    """y is [N, 2]: the time, and 1 if the event was seen then. Uncertainty is the entropy of the event's interval."""

    outcome = "survival"

    @classmethod
    def default_likelihood(cls, y: TargetSummary) -> Hazards:
        intervals = Intervals.of(rows := check_events(y.sample))
        return Hazards(intervals.ends, intervals.hazards(rows, np.ones(len(rows))))

    def start_from(self, y: np.ndarray, weights: np.ndarray) -> None:
        self.likelihood.hazards.assign(Intervals(self.likelihood.ends).hazards(y, weights / weights.mean()))

    def check_targets(self, y: np.ndarray) -> np.ndarray:
        if len(rows := np.nonzero(np.isnan(check_events(y)))[0]):
            raise ValueError(f"The time or the event is NaN at row {rows[0]}. Leave that row out.")
        return y

    def _at_nodes(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        return self.likelihood.log_density(at_nodes(f.mean[..., 0], f.variance[..., 0]), tf.cast(y, tf.float64))

    def expected_log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        return average(self._at_nodes(f, y))

    def log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        return tf.math.log(average(tf.exp(self._at_nodes(f, y))) + 1e-30)

    def point_log_density(self, f: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return self.likelihood.log_density(f, tf.cast(y, tf.float64))[:, 0]

    def predict(self, f: Latent) -> tf.Tensor:
        return tf.reduce_mean(tf.cast(f.mean[..., 0], tf.float64), 0)

    def outputs(self, f: Latent) -> dict[str, tf.Tensor]:
        """The curves come from the mean and the variance of the risk, so that those two give them at any time."""
        risk, (means, variances) = self.predict(f), (tf.cast(part[..., 0], tf.float64) for part in f[:2])
        std = tf.sqrt(tf.reduce_mean(variances + tf.square(means - risk), 0))
        given_f = self._given_f(risk, std, self.likelihood.ends)
        survival, spread = _moments(given_f)
        total = entropy(_by_interval(survival))
        aleatoric = tf.minimum(average(entropy(_by_interval(tf.transpose(given_f, [0, 2, 1])))), total)
        curves = {"risk": risk, "risk_std": std, "survival": survival, "survival_std": spread}
        return curves | {"aleatoric": aleatoric, "epistemic": total - aleatoric}

    def curves(self, risk: tf.Tensor, std: tf.Tensor, times: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
        """The chance of no event until each time, and its standard deviation; [N, T] each."""
        return _moments(self._given_f(risk, std, times))

    def _given_f(self, risk: tf.Tensor, std: tf.Tensor, times: np.ndarray) -> tf.Tensor:
        shares = Intervals(self.likelihood.ends).shares(times[:, None])
        cumulative = tf.reduce_sum(tf.cast(value(self.likelihood.hazards), tf.float64) * shares, 1, keepdims=True)
        return tf.exp(-cumulative * _factor(at_nodes(risk, tf.square(std)))[:, None])  # [N, T, G]

    def distribution(self, f: Latent) -> NoReturn:
        raise TypeError("Censored times have no distribution beyond the last event. Use the survival curves.")

    def description(self, classes: Sequence[object] | None) -> dict[str, Any]:
        return super().description(classes) | {"times": self.likelihood.ends.tolist()}


def _factor(f: tf.Tensor) -> tf.Tensor:
    return tf.exp(tf.clip_by_value(f, -_MOST_RISK, _MOST_RISK))


def _moments(given_f: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    mean = tf.minimum(average(given_f), 1.0)
    return mean, tf.sqrt(average(tf.square(given_f - mean[..., None])))


def _by_interval(survival: tf.Tensor) -> tf.Tensor:
    """From [..., K] to the chances of an event in each interval or after the last, [..., K + 1]."""
    falls = tf.concat([1.0 - survival[..., :1], survival[..., :-1] - survival[..., 1:], survival[..., -1:]], -1)
    return tf.nn.relu(falls)
