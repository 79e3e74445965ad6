"""The default model's likelihood for numbers: normal noise, unless the training rows ask for more.

They may ask for a warp (`warp_search.py`), for heavy tails (`outliers.py` and `noise.py`), or for noise that depends on
the inputs (`noise.py`). S counts samples, N rows, T targets and F the views' descriptors.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf
from gpflow import likelihoods
from scipy.special import ndtri
from tensorflow_probability import distributions as tfd

from mvdgp_tf.data.summary import TargetSummary
from mvdgp_tf.layers.parameters import fixed, on_log_scale, value
from mvdgp_tf.layers.screen import IN_TENSORFLOW
from mvdgp_tf.outcomes.base import TINY, Outcome
from mvdgp_tf.outcomes.choosing import Judge, RowTrust
from mvdgp_tf.outcomes.expectations import sum_known
from mvdgp_tf.outcomes.head import Latent
from mvdgp_tf.outcomes.numbers.heads import GaussianHead
from mvdgp_tf.outcomes.numbers.noise import Residuals, choose_noise
from mvdgp_tf.outcomes.numbers.outcome import Numbers
from mvdgp_tf.outcomes.numbers.outliers import weigh_rows
from mvdgp_tf.outcomes.numbers.regression_head import LikelihoodMixture
from mvdgp_tf.outcomes.numbers.warp import TargetScale, Warp
from mvdgp_tf.outcomes.numbers.warp_search import choose_warp

_REACH_OF_95 = ndtri(0.975)
_FEWEST_ROWS = 20  # from which a target that was never negative is taken to be unable to be
_NO_FLOOR = -1e100
_ROOM_BEYOND_SEEN = 0.5  # by which the log noise may leave the range that it had in training
_LEAST_START_NOISE = 1e-3


class AdaptiveGaussian(likelihoods.Gaussian):
    """Its `variance` is that of the usual noise, on the scale of the warped, standardised targets.

    :param variance: [T], or one number for one target.
    :param warp: the fields of a `Warp`, [4, T].
    :param floor: [T], the least that is predicted, in the targets' own units.
    :param tails: the share of rows with a larger variance, and their factor on it; [2, T].
    :param slopes: of the log variance, on the mean of f, its square and the views' descriptors; [2 + F, T].
    :param log_range: the lowest and the highest value of that sum, [2, T].
    """

    def __init__(
        self,
        variance: np.ndarray | float = 1.0,
        warp: np.ndarray | None = None,
        floor: np.ndarray | None = None,
        tails: np.ndarray | None = None,
        slopes: np.ndarray | None = None,
        log_range: np.ndarray | None = None,
    ) -> None:
        super().__init__(variance)
        T = math.prod(self.variance.shape)
        self.warp = fixed(np.array(Warp.none(T)) if warp is None else warp)
        self.floor = fixed(np.full(T, _NO_FLOOR) if floor is None else floor)
        self.tails = fixed(np.array([np.zeros(T), np.ones(T)]) if tails is None else tails)
        self.slopes = fixed(np.zeros((2, T)) if slopes is None else slopes)
        self.log_range = fixed(np.zeros((2, T)) if log_range is None else log_range)


class AdaptiveHead(GaussianHead, name="adaptive", likelihood=AdaptiveGaussian, pooled=True):
    """The learners and fine-tuning see normal noise on the warped scale. The rest is fitted to their residuals."""

    stands_in_for = "gaussian"

    @classmethod
    def default_likelihood(cls, y: TargetSummary) -> likelihoods.Likelihood:
        return AdaptiveGaussian(super().default_likelihood(y).variance.numpy())

    @property
    def reads_descriptors(self) -> bool:  # type: ignore[override]
        return self.likelihood.slopes.shape[0] > 2

    def outcome(self, names: Sequence[object] | None = None) -> Outcome:
        warp = Warp(*self.likelihood.warp.numpy())
        scale = self.targets.scale.numpy()
        offset = self.targets.offset.numpy()
        to_targets = TargetScale(offset, scale, warp, self.likelihood.floor.numpy())
        return replace(Numbers.of(scale, names), target_scale=to_targets)

    # What the training rows choose.

    def choose_scale(self, y: np.ndarray, judge: Judge, descriptors: int) -> RowTrust:
        standardised = self.targets.standardise(y).numpy()
        zero = self.targets.standardise(np.zeros(y.shape[1])).numpy()
        warp, smoother = choose_warp(standardised, zero, judge)
        z = warp.apply(standardised)
        trust = weigh_rows(z, judge, smoother)

        lowest = np.nanmin(np.where(trust.is_wild, np.nan, y), 0)
        is_bounded = (lowest >= 0) & (np.sum(~np.isnan(y), 0) >= _FEWEST_ROWS)
        below_lowest = (lowest > 0) * 10 ** (np.floor(np.log10(np.maximum(lowest, TINY))) - 1)
        # The DNN's loss weighs each target by this noise, so that one that can't be predicted does not drown the rest.
        errors = np.nanmedian(np.square(z - smoother(z, judge.weights * trust.factors)), 0)
        noise = self.likelihood.variance.numpy() * (errors + _LEAST_START_NOISE) / (errors.min() + _LEAST_START_NOISE)
        self.likelihood.variance.assign(noise.squeeze())
        self.likelihood.warp.assign(np.array(warp))
        self.likelihood.floor.assign(np.where(is_bounded, below_lowest, _NO_FLOOR))
        self.likelihood.slopes = fixed(np.zeros((2 + descriptors, y.shape[1])))
        return trust

    def hand_choices_to(self, likelihood: likelihoods.Likelihood) -> None:
        for name in ("warp", "floor", "slopes"):
            setattr(likelihood, name, fixed(getattr(self.likelihood, name).numpy()))

    @classmethod
    def set_noise(cls, likelihood: likelihoods.Likelihood, noise: np.ndarray) -> None:
        likelihood.variance = on_log_scale(noise.reshape(likelihood.variance.shape))

    def choose_noise(self, f: Latent, y: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> None:
        errors = self.standardise(y).numpy() - f.mean[0]
        variances = np.broadcast_to(f.variance[0], errors.shape)
        noises = []
        ranges = []
        for target, is_known in enumerate(~np.isnan(errors.T)):
            mean = f.mean[0, :, target]
            features = np.c_[mean, mean**2, np.asarray(f.descriptors)[0]]
            residuals = Residuals(errors[:, target], variances[:, target], features, weights, groups).take(is_known)
            noises.append(choose_noise(residuals))
            log_factors = residuals.features @ noises[-1].slopes
            ranges.append([log_factors.min() - _ROOM_BEYOND_SEEN, log_factors.max() + _ROOM_BEYOND_SEEN])
        likelihood = self.likelihood
        likelihood.variance.assign(np.reshape([noise.variance for noise in noises], likelihood.variance.shape))
        likelihood.tails.assign(np.transpose([(noise.tail_share, noise.tail_ratio) for noise in noises]))
        likelihood.slopes.assign(np.transpose([noise.slopes for noise in noises]))
        likelihood.log_range.assign(np.transpose(ranges))

    # Densities, which take the warped targets.

    def standardise(self, y: tf.Tensor) -> tf.Tensor:
        return self._warp.apply(self.targets.standardise(y), IN_TENSORFLOW)

    def log_jacobian(self, y: tf.Tensor) -> tf.Tensor:
        def by_cell(y: tf.Tensor) -> tf.Tensor:
            return self._warp.log_slope(self.targets.standardise(y), IN_TENSORFLOW)

        return super().log_jacobian(y) + sum_known(by_cell, y, tf.float64)

    def log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        shares, noises = self._components(f)
        variances = noises + tf.cast(f.variance, tf.float64)

        def by_cell(z: tf.Tensor) -> tf.Tensor:
            squares = tf.square(z - tf.cast(f.mean, tf.float64)) / variances
            logs = tf.math.log(shares + TINY) - 0.5 * (tf.math.log(2 * math.pi * variances) + squares)
            # A tail of share 0 is as wide as the rest, so it never leads, however far out z lies.
            return tf.reduce_logsumexp(logs, 0)

        return tf.cast(sum_known(by_cell, y, tf.float64), f.mean.dtype)

    # Predictions.

    def moments(self, f: Latent) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        shares, noises = self._components(f)
        location = tf.cast(f.mean, tf.float64)
        variance = tf.cast(f.variance, tf.float64)
        means, variances = self._warp.moments(location + tf.zeros_like(noises), noises + variance, IN_TENSORFLOW)
        mean = tf.reduce_sum(shares * means, 0)
        total = tf.reduce_sum(shares * (variances + tf.square(means - mean)), 0)
        # Under a warp the two parts do not add up, so they keep the shares that they have on its scale.
        noise = tf.reduce_sum(shares * noises, 0)
        return mean, total * noise / (noise + variance), total * variance / (noise + variance)

    def outputs(self, f: Latent) -> dict[str, tf.Tensor]:
        outputs = super().outputs(f)
        shares, noises = self._components(f)
        means = tf.cast(f.mean, tf.float64)
        location = tf.reduce_mean(means, 0)
        variances = tf.reduce_sum(shares * noises, 0) + tf.cast(f.variance, tf.float64) + tf.square(means - location)
        spread = tf.sqrt(tf.reduce_mean(variances, 0))
        floor = value(self.likelihood.floor)
        return outputs | {
            "mean": tf.maximum(outputs["mean"], floor),
            "lower": tf.maximum(self._restore(location - _REACH_OF_95 * spread), floor),
            "upper": tf.maximum(self._restore(location + _REACH_OF_95 * spread), floor),
            "location": location,
            "spread": spread,
        }

    def distribution(self, f: Latent) -> tfd.Distribution:
        return LikelihoodMixture(self, f)

    def sample(self, f: Latent, count: int, seed: int | tf.Tensor | None) -> tf.Tensor:
        shares, noises = self._components(f)
        zeros = tf.zeros_like(noises)

        def by_cell(part: tf.Tensor) -> tf.Tensor:
            """From [2, S, N, T] to [N, T, 2 S]."""
            return tf.reshape(tf.transpose(part + zeros, [2, 3, 0, 1]), [*noises.shape[2:], -1])

        components = tfd.Normal(by_cell(f.mean), tf.sqrt(by_cell(noises + f.variance)))
        mixture = tfd.MixtureSameFamily(tfd.Categorical(logits=tf.math.log(by_cell(shares) + TINY)), components)
        return self._restore(mixture.sample(count, seed))

    def mean_slopes(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        middle = self.targets.standardise((start + end) / 2).numpy()
        return super().mean_slopes(start, end) * np.exp(-Warp(*self.likelihood.warp.numpy()).log_slope(middle))

    @property
    def _warp(self) -> Warp:
        return Warp(*tf.unstack(value(self.likelihood.warp)))

    def _restore(self, z: tf.Tensor) -> tf.Tensor:
        return self.targets.restore(self._warp.undo(z, IN_TENSORFLOW))

    def _components(self, f: Latent) -> tuple[tf.Tensor, tf.Tensor]:
        """The shares [2, 1, 1, T] and the noise variances [2, S, N, T] of the usual rows and of the tail."""
        likelihood = self.likelihood
        slopes = value(likelihood.slopes)
        mean = tf.cast(f.mean, tf.float64)
        log_factor = mean * slopes[0] + tf.square(mean) * slopes[1]
        if f.descriptors is not None:
            log_factor += tf.matmul(f.descriptors[0], slopes[2:])
        lowest, highest = tf.unstack(value(likelihood.log_range))
        noise = self._noise(tf.float64) * tf.exp(tf.minimum(tf.maximum(log_factor, lowest), highest))
        share, ratio = tf.unstack(value(likelihood.tails))
        return tf.stack([1.0 - share, share])[:, None, None], tf.stack([noise, ratio * noise])
