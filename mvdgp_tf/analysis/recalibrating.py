"""Fits a `Recalibration` to rows that a model has not seen, by its own likelihood.

For two classes this is logistic recalibration (Cox, 1958), and for survival that of van Houwelingen (2000). Priors keep
it near doing nothing while the rows are few. S counts samples, N rows and Q outputs.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy import optimize

from mvdgp_tf.analysis.explaining.parts import Parts
from mvdgp_tf.data.views import AnyViews
from mvdgp_tf.layers.adjustments import Recalibration
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.outcomes import Outputs
from mvdgp_tf.outcomes.head import Head, Latent

# The priors' standard deviations. f is log odds, a log hazard or rate, or a standardised target.
_SLOPE_STD = 0.5
_SHIFT_STD = 1.0
_NOISE_STD = 0.5
_SLOPES = (0.01, 3.0)
_STARTING_NOISE = 0.2  # at 0 its gradient vanishes
_MOST_STEPS = 40
_TOLERANCE = 1e-5
_WEIGHT_OF_A_SHARE = 1e4  # on the squared error of its log odds, which must outweigh the prior
_LEAST_SHARE = 1e-12


class Unseen(NamedTuple):
    """A model's last layer for some rows that it has not seen."""

    head: Head
    f: Latent
    centre: np.ndarray
    """[Q]: the mean of f for a row with no view, towards which a slope below 1 shrinks."""
    y: np.ndarray
    """[N, T], as the head takes it."""
    weights: np.ndarray  # [N]

    @classmethod
    def of(cls, network: MvDGP, views: AnyViews, y: np.ndarray, weights: np.ndarray) -> "Unseen":
        """Run a model up to its head.

        :param network: the fitted model.
        :param views: the rows, in any form that it takes.
        :param y: their targets as numbers, [N] or [N, T].
        :param weights: [N].
        :return: the rows.
        """
        batches = []
        for parts in Parts.of(network, views):
            f = parts.forward.join(parts.outputs, tf.constant(parts.present))
            batches.append(f._replace(variance=f.variance + tf.zeros_like(f.mean)))
        one = parts.take(np.zeros(1, int))
        centre = one.forward.join(one.outputs, tf.zeros_like(one.present)).mean.numpy().mean((0, 1))

        def joined(field: str) -> tf.Tensor | None:
            pieces = [getattr(batch, field) for batch in batches]
            return None if pieces[0] is None else tf.concat(pieces, 1)

        f = Latent(joined("mean"), joined("variance"), f.draws, joined("descriptors"))
        return cls(network.head, f, centre.astype(float), np.asarray(y, float).reshape(len(weights), -1), weights)

    def latent(self, step: Recalibration) -> Latent:
        """Apply a step.

        :param step: the recalibration.
        :return: the rows' f after it.
        """
        mean, variance = step((self.f.mean, self.f.variance))
        return self.f._replace(mean=mean, variance=variance)

    def outputs(self, step: Recalibration) -> Outputs:
        """Predict with a step.

        :param step: the recalibration.
        :return: the head's outputs.
        """
        return {name: part.numpy() for name, part in self.head.outputs(self.latent(step)).items()}


class Correction(NamedTuple):
    """A recalibration about a model's own centre, which therefore suits several models."""

    slope: float
    shift: np.ndarray  # [Q], or [1] for all
    noise: float
    """Its standard deviation."""
    loss: float = 0.0
    """Minus the log posterior of the rows that it was fitted to."""

    def about(self, centre: np.ndarray) -> Recalibration:
        """Make the step for one model.

        :param centre: that model's, [Q].
        :return: the step.
        """
        return Recalibration(self.slope, (1 - self.slope) * centre + self.shift, self.noise**2)


NO_CORRECTION = Correction(1.0, np.zeros(1), 0.0)


def fit_correction(parts: Sequence[Unseen], *, shifts: bool) -> Correction:
    """Find the most probable correction.

    :param parts: rows, each set with the model that predicts it.
    :param shifts: whether f may also move, as it must for another cohort. Then the models must have one width.
    :return: the correction.
    """
    Q = len(parts[0].centre) if shifts else 0

    def unpacked(values: tf.Tensor) -> Correction:
        return Correction(values[0], values[2:] if shifts else np.zeros(1), values[1])

    def loss(values: tf.Tensor) -> tf.Tensor:
        correction = unpacked(values)
        standardised = [(values[:1] - 1) / _SLOPE_STD, values[1:2] / _NOISE_STD, values[2:] / _SHIFT_STD]
        total = 0.5 * tf.reduce_sum(tf.square(tf.concat(standardised, 0)))
        for part in parts:
            f = part.latent(correction.about(part.centre))
            total -= tf.reduce_sum(part.weights * part.head.mixture_log_density(f, tf.constant(part.y)))
        return total

    start = np.r_[1.0, _STARTING_NOISE, np.zeros(Q)]
    best = _minimise(loss, start, [_SLOPES, *[(None, None)] * (1 + Q)])
    return unpacked(best.x)._replace(loss=float(best.fun))


def match_shares(rows: Unseen, correction: Correction, shares: np.ndarray) -> Correction:
    """Move f until the rows' mean prediction is a known prevalence.

    :param rows: which stand for the population, by their weights. Their targets are not read.
    :param correction: to start from.
    :param shares: for each column of the prediction; NaN for those that may be anything.
    :return: the correction with another shift.
    """
    known = np.flatnonzero(~np.isnan(shares))

    def log_odds(share: tf.Tensor) -> tf.Tensor:
        return tf.math.log(share + _LEAST_SHARE) - tf.math.log(1 - share + _LEAST_SHARE)

    def loss(move: tf.Tensor) -> tf.Tensor:
        f = rows.latent(correction._replace(shift=correction.shift + move).about(rows.centre))
        mean = tf.linalg.matvec(tf.cast(rows.head.predict(f), tf.float64), rows.weights, transpose_a=True)
        misses = log_odds(tf.gather(mean, known) / rows.weights.sum()) - log_odds(tf.constant(shares[known]))
        return _WEIGHT_OF_A_SHARE * tf.reduce_sum(tf.square(misses)) + 0.5 * tf.reduce_sum(tf.square(move / _SHIFT_STD))

    return correction._replace(shift=correction.shift + _minimise(loss, np.zeros(len(rows.centre)), None).x)


def _minimise(
    loss: Callable[[tf.Tensor], tf.Tensor], start: np.ndarray, bounds: Sequence[tuple[float | None, ...]] | None
) -> optimize.OptimizeResult:
    """Eagerly, since the steps are too few to repay a trace."""

    def with_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        values = tf.constant(point)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(values)
            total = loss(values)
        return float(total), tape.gradient(total, values).numpy()

    options = {"maxiter": _MOST_STEPS, "ftol": _TOLERANCE}
    return optimize.minimize(with_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
