"""The heads for right-censored times. S counts samples, N rows, C causes, Q effects, T times and G quadrature nodes."""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.summary import TargetSummary
from mvdgp_tf.outcomes.expectations import Cubature, entropy, log_expectation
from mvdgp_tf.outcomes.head import Head, Latent, WorkingTargets
from mvdgp_tf.outcomes.links import relative_scales
from mvdgp_tf.outcomes.outputs import Outputs
from mvdgp_tf.outcomes.survival.curves import Curves
from mvdgp_tf.outcomes.survival.events import check_events
from mvdgp_tf.outcomes.survival.hazards import Hazards, TimeVaryingHazards
from mvdgp_tf.outcomes.survival.intervals import Intervals
from mvdgp_tf.outcomes.survival.outcome import TIME_VARYING, Survival

_EFFECTS = ("risk", "trend")  # the names of the outputs for a cause's level and its trend
_LEAST_RESIDUAL_STD = 1e-3  # of a cause that no row of the sample has
_POINTS_AT_ONCE = 2**17  # of the curves, each of which takes a quadrature


class SurvivalHead(Head, name="survival", likelihood=Hazards, pooled=True):
    """y is [N, 2]: the time, and the cause from 1, or 0. Uncertainty is the entropy of the event's interval and cause.

    Its positive parameters in stacking are the baseline hazards, and then a scale for each effect.
    """

    outcome_class = Survival

    @classmethod
    def default_likelihood(cls, y: TargetSummary) -> Hazards:
        rows = check_events(y.sample)
        weights = np.ones(len(rows))
        intervals = Intervals(Intervals.of(rows).ends, int(y.high[1]))
        likelihood = cls.likelihood_class(
            intervals.ends, intervals.hazards(rows, weights).ravel(), intervals.timeline(rows)
        )
        cls.set_noise(likelihood, cls(likelihood, likelihood.latent_dim).working_targets(rows, weights).noise)
        return likelihood

    def check_targets(self, y: np.ndarray) -> np.ndarray:
        unknown = np.nonzero(np.isnan(check_events(y, self._num_causes)))[0]
        if len(unknown):
            raise ValueError(f"The time or the event is NaN at row {unknown[0]}. Leave that row out.")
        return y

    def outcome(self, names: Sequence[object] | None = None) -> Survival:
        hazards = self.likelihood
        return Survival.of(hazards.ends, hazards.causes, hazards.censored, hazards.horizons, hazards.cut_offs)

    def adopt(self, outcome: Survival) -> None:
        """Keep, for `outcome` to give back, what a fit has settled beside the hazards.

        :param outcome: has the names of the causes, the horizons and the cut-offs.
        """
        self.likelihood.causes = outcome.causes
        self.likelihood.censored = np.array(outcome.censored, str)
        self.likelihood.horizons = outcome.horizons
        self.likelihood.cut_offs = outcome.cut_offs

    def expected_log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        return self._rule.average(self.point_log_density(self._rule.place(f.mean, tf.sqrt(f.variance)), y))

    def log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        return self._rule.log_average(self.point_log_density(self._rule.place(f.mean, tf.sqrt(f.variance)), y))

    def point_log_density(self, f: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return self.likelihood.log_density(f * self.likelihood.scales, tf.cast(y, tf.float64))

    def predict(self, f: Latent) -> tf.Tensor:
        mean, _ = self._effects(f)
        return self._by_cause(mean[:, : self._num_causes])

    def outputs(self, f: Latent) -> dict[str, tf.Tensor]:
        """The curves come from the effects' means and standard deviations, so that those give them at any time."""
        outcome = self.outcome()
        K = len(outcome.times)
        mean, std = self._effects(f)
        outputs = {}
        for name, start in zip(_EFFECTS, range(0, self.width, self._num_causes), strict=False):
            outputs[name] = self._by_cause(mean[:, start : start + self._num_causes])
            outputs[f"{name}_std"] = self._by_cause(std[:, start : start + self._num_causes])
        if outcome.cut_offs is not None:
            is_above = mean[:, : self._num_causes, None] > outcome.cut_offs
            outputs["risk_group"] = self._by_cause(tf.reduce_sum(tf.cast(is_above, tf.int64), 2))

        times = np.r_[outcome.times, outcome.horizons]
        survival, incidence = self.likelihood.curves(self._rule.place(mean, std), times)  # at the nodes
        curves = self._averaged(survival, incidence)
        outputs["survival"] = curves.survival[:, :K]
        outputs["survival_std"] = curves.survival_std[:, :K]
        outputs["horizon_risk"] = self._by_cause(curves.incidence[..., K:])
        if self._num_causes > 1:
            outputs["incidence"] = curves.incidence[..., :K]

        total = _entropy(curves.survival, curves.incidence, K)
        aleatoric = tf.minimum(self._rule.average(_entropy(survival, incidence, K)), total)
        return outputs | {"aleatoric": aleatoric, "epistemic": total - aleatoric}

    def curves(self, outputs: Outputs, times: np.ndarray) -> Curves:
        """Compute some rows' curves at any times.

        :param outputs: for those rows.
        :param times: [T].
        :return: the curves, as arrays.
        """
        names = [name for name in _EFFECTS if name in outputs]
        mean = np.column_stack([outputs[name] for name in names])
        std = np.column_stack([outputs[f"{name}_std"] for name in names])
        points = len(mean) * self._num_causes * max(len(times), len(self.likelihood.ends))
        parts = []
        for rows in np.array_split(np.arange(len(mean)), points // _POINTS_AT_ONCE + 1):
            effects = self._rule.place(tf.constant(mean[rows]), tf.constant(std[rows]))
            parts.append(self._averaged(*self.likelihood.curves(effects, times)))
        return Curves(*map(np.concatenate, zip(*parts, strict=True)))

    def distribution(self, f: Latent) -> NoReturn:
        raise TypeError("Censored times have no distribution beyond the last event. Use the survival curves.")

    def mean_slopes(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        return np.ones_like(end) * self.likelihood.scales[: self._num_causes]

    def start_from(self, y: np.ndarray, weights: np.ndarray) -> None:
        self.likelihood.hazards.assign(self.likelihood.intervals.hazards(y, weights / weights.mean()).ravel())

    def working_targets(self, y: np.ndarray, weights: np.ndarray) -> WorkingTargets:
        """The martingale residuals: each row's event, less what the average hazard would lead one to expect."""
        intervals = self.likelihood.intervals
        hazards = intervals.hazards(y, weights)
        by_interval = self.likelihood.basis[self.likelihood.periods]

        def residuals(y: np.ndarray) -> np.ndarray:
            return np.hstack([intervals.residuals(y, hazards, emphasis) for emphasis in by_interval.T])

        # A residual's mean is about its variance times the effect, so the effect of a rare cause needs a larger scale.
        std = np.maximum(np.sqrt(np.average(residuals(y) ** 2, 0, weights)), _LEAST_RESIDUAL_STD)
        return WorkingTargets(lambda y: residuals(y) / std, np.zeros(self.width), np.r_[hazards.ravel(), 1 / std])

    def stacking_log_density(
        self, mean: tf.Tensor, std: tf.Tensor | None, noise: tf.Tensor, y: np.ndarray, smoothing: float
    ) -> tf.Tensor:
        events = tf.constant(y, tf.float64)
        hazards = noise[:, : -self.width]
        scales = relative_scales(noise[:, -self.width :])
        return log_expectation(
            lambda f: self.likelihood.log_density(scales * f, events, hazards), mean, std, is_joint=True
        )

    @classmethod
    def set_noise(cls, likelihood: Hazards, noise: np.ndarray) -> None:
        super().set_noise(likelihood, noise[: -likelihood.latent_dim])
        likelihood.scales = relative_scales(noise[-likelihood.latent_dim :]).numpy()

    @property
    def _num_causes(self) -> int:
        return len(self.likelihood.causes)

    @property
    def _rule(self) -> Cubature:
        return Cubature.of(self.width)

    def _by_cause(self, values: tf.Tensor) -> tf.Tensor:
        """[N, C, ...], without the second axis if there is one cause."""
        return values if self._num_causes > 1 else values[:, 0]

    def _effects(self, f: Latent) -> tuple[tf.Tensor, tf.Tensor]:
        """Their means and standard deviations over all samples, [N, Q] each, in float64."""
        means = tf.cast(f.mean, tf.float64)
        mean = tf.reduce_mean(means, 0)
        std = tf.sqrt(tf.reduce_mean(tf.cast(f.variance, tf.float64) + tf.square(means - mean), 0))
        return mean * self.likelihood.scales, std * self.likelihood.scales

    def _averaged(self, survival: tf.Tensor, incidence: tf.Tensor) -> Curves:
        """From the curves at the nodes, [G, N, T] and [G, N, C, T]."""
        mean = tf.minimum(self._rule.average(survival), 1.0)
        return Curves(mean, tf.sqrt(self._rule.average(tf.square(survival - mean))), self._rule.average(incidence))


class TimeVaryingHead(SurvivalHead, name=TIME_VARYING, likelihood=TimeVaryingHazards, pooled=True):
    """The risk is a cause's effect on average over the events, and the trend says how it changes with their times."""


def _entropy(survival: tf.Tensor, incidence: tf.Tensor, count: int) -> tf.Tensor:
    """Of an event of each cause in each interval, or of none; from curves whose first `count` times are their ends."""
    rises = tf.concat([incidence[..., :1], incidence[..., 1:count] - incidence[..., : count - 1]], -1)
    return tf.reduce_sum(entropy(tf.nn.relu(rises)), -1) + entropy(survival[..., count - 1 : count])
