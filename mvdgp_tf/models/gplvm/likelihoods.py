"""How a view's cells follow from its decoder's output f: as measurements, as 0s and 1s, or as counts.

Each has *working* values, which are roughly Gaussian. The start, the regressions and the variance explained use them,
and a cell's *baseline* is the working value that its column and the given views alone would predict.
N counts rows and D a view's columns.
"""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mvdgp_tf.layers.equations import Moments

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(9)
_RAREST = 1e-3  # a baseline of exactly 0 or 1 would put the link at infinity


class Cells(NamedTuple):
    """Some rows of a view, in the forms that its likelihood needs."""

    raw: tf.Tensor  # [N, D], in the data's units, with gaps
    y: tf.Tensor  # [N, D], (working value - baseline) / scale
    baseline: tf.Tensor  # [N or 1, D]
    scale: tf.Tensor  # [D]


class GaussianCells:
    """Measurements: y ~ N(f, noise). The other likelihoods override its methods."""

    support = "numbers"
    is_gaussian = True
    has_intervals = True

    def accepts(self, values: np.ndarray) -> np.ndarray:
        """Check cells.

        :param values: Observed ones.
        :return: Whether each is within `support`.
        """
        return np.ones(values.shape, bool)

    def working(self, raw: tf.Tensor) -> tf.Tensor:
        """Turn cells into working values.

        :param raw: In the data's units, [N, D].
        :return: [N, D].
        """
        return raw

    def unit(self, cells: Cells) -> tf.Tensor:
        """Measure a standardised step in the data's units.

        :param cells: The rows, of which only the baseline and the scale are read.
        :return: Its size at the baseline, which broadcasts to [N, D].
        """
        return cells.scale

    def from_working(self, mean: tf.Tensor, variance: tf.Tensor) -> Moments:
        """Bring a Gaussian prediction of working values to the data's units.

        :param mean: [N, D].
        :param variance: [N, D].
        :return: The cells' mean and variance, [N, D] each.
        """
        return mean, variance

    def expected_log_density(self, cells: Cells, f: Moments, noise: tf.Tensor) -> tf.Tensor:
        """Compute E log p(cell | f), in the data's units.

        :param cells: The rows.
        :param f: The decoder's mean [N, D] and variance [N, D or 1].
        :param noise: Its noise, [] or [N, 1].
        :return: The sum over each row's observed cells, [N].
        """
        errors, observed = expected_squared_errors(cells.y, *f)
        normaliser = tf.math.log(2.0 * math.pi * noise * tf.square(cells.scale))
        return -0.5 * tf.reduce_sum(errors / noise + observed * normaliser, 1)

    def predict(self, cells: Cells, f: Moments, noise: tf.Tensor) -> Moments:
        """Predict cells in the data's units.

        :param cells: The rows, of which only the baseline and the scale are read.
        :param f: The decoder's mean [N, D] and variance [N, D or 1].
        :param noise: Its noise, [].
        :return: The mean and the variance, [N, D] each.
        """
        return cells.baseline + cells.scale * f[0], tf.square(cells.scale) * (f[1] + noise)

    def standardised(self, cells: Cells, f: tf.Tensor) -> tf.Tensor:
        """Put the decoder's output on the scale of `cells.y`.

        :param cells: The rows, of which only the baseline and the scale are read.
        :param f: [N, D].
        :return: [N, D].
        """
        return f

    def noise_variance(self, mean: tf.Tensor, variance: tf.Tensor, scale: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        """Find the part of a predicted variance that no knowledge of f would remove.

        :param mean: From `predict`, [N, D].
        :param variance: From `predict`, [N, D].
        :param scale: The columns', [D].
        :param noise: The decoder's, [].
        :return: [N, D].
        """
        return tf.broadcast_to(noise * tf.square(scale), tf.shape(mean))

    def draw(self, mean: np.ndarray, variance: np.ndarray, generator: np.random.RandomState) -> np.ndarray:
        """Draw cells.

        :param mean: From `predict`, [N, D].
        :param variance: From `predict`, [N, D].
        :param generator: Of the draws.
        :return: [N, D].
        """
        return generator.normal(mean, np.sqrt(variance))


class BinaryCells(GaussianCells):
    """0s and 1s: Bernoulli, with the log odds of the baseline plus f."""

    support = "0 and 1"
    is_gaussian = False
    has_intervals = False

    def accepts(self, values: np.ndarray) -> np.ndarray:
        return (values == 0) | (values == 1)

    def from_working(self, mean: tf.Tensor, variance: tf.Tensor) -> Moments:
        p = _as_probability(mean)
        return p, p * (1.0 - p)

    def expected_log_density(self, cells: Cells, f: Moments, noise: tf.Tensor) -> tf.Tensor:
        raw, observed = _without_gaps(cells.raw)
        logits = self._logits(cells, f[0])
        return tf.reduce_sum(observed * (raw * logits - _average(tf.nn.softplus(_at_nodes(logits, f[1])))), 1)

    def predict(self, cells: Cells, f: Moments, noise: tf.Tensor) -> Moments:
        p = _average(tf.sigmoid(_at_nodes(self._logits(cells, f[0]), f[1])))
        return p, p * (1.0 - p)

    def standardised(self, cells: Cells, f: tf.Tensor) -> tf.Tensor:
        return (tf.sigmoid(self._logits(cells, f)) - cells.baseline) / cells.scale

    def noise_variance(self, mean: tf.Tensor, variance: tf.Tensor, scale: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        return variance

    def draw(self, mean: np.ndarray, variance: np.ndarray, generator: np.random.RandomState) -> np.ndarray:
        return generator.binomial(1, mean).astype(float)

    def _logits(self, cells: Cells, f: tf.Tensor) -> tf.Tensor:
        p = _as_probability(cells.baseline)
        return tf.math.log(p / (1.0 - p)) + f


class CountCells(GaussianCells):
    """Counts: negative binomial with a log link, and the variance mean + noise * mean^2."""

    support = "whole numbers from 0"
    is_gaussian = False

    def accepts(self, values: np.ndarray) -> np.ndarray:
        return (values >= 0) & (values == np.round(values))

    def working(self, raw: tf.Tensor) -> tf.Tensor:
        return tf.math.log(1.0 + tf.convert_to_tensor(raw))  # ONNX has no log1p

    def unit(self, cells: Cells) -> tf.Tensor:
        return cells.scale * tf.exp(cells.baseline)

    def from_working(self, mean: tf.Tensor, variance: tf.Tensor) -> Moments:
        one_more, spread = _log_normal(mean, variance)
        return tf.nn.relu(one_more - 1.0), spread

    def expected_log_density(self, cells: Cells, f: Moments, noise: tf.Tensor) -> tf.Tensor:
        raw, observed = _without_gaps(cells.raw)
        size = 1.0 / noise
        logits = self._log_rates(cells, f[0]) + tf.math.log(noise)
        softplus = _average(tf.nn.softplus(_at_nodes(logits, tf.square(cells.scale) * f[1])))
        normaliser = tf.math.lgamma(raw + size) - tf.math.lgamma(size) - tf.math.lgamma(raw + 1.0)
        return tf.reduce_sum(observed * (normaliser + raw * logits - (raw + size) * softplus), 1)

    def predict(self, cells: Cells, f: Moments, noise: tf.Tensor) -> Moments:
        mean, spread = _log_normal(self._log_rates(cells, f[0]), tf.square(cells.scale) * f[1])
        return mean, mean + noise * (tf.square(mean) + spread) + spread

    def standardised(self, cells: Cells, f: tf.Tensor) -> tf.Tensor:
        return (tf.nn.softplus(self._log_rates(cells, f)) - cells.baseline) / cells.scale

    def noise_variance(self, mean: tf.Tensor, variance: tf.Tensor, scale: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        spread = (variance - mean - noise * tf.square(mean)) / (1.0 + noise)
        return variance - spread

    def draw(self, mean: np.ndarray, variance: np.ndarray, generator: np.random.RandomState) -> np.ndarray:
        return generator.negative_binomial(mean**2 / (variance - mean), mean / variance).astype(float)

    def _log_rates(self, cells: Cells, f: tf.Tensor) -> tf.Tensor:
        return tf.math.log(tf.maximum(tf.exp(cells.baseline) - 1.0, _RAREST)) + cells.scale * f


LIKELIHOODS = {"gaussian": GaussianCells(), "bernoulli": BinaryCells(), "negative_binomial": CountCells()}


def expected_squared_errors(y: tf.Tensor, mean: tf.Tensor, variance: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Compute E (y - f)^2 for each cell.

    :param y: Standardised rows with gaps, [N, D].
    :param mean: E f, [N, D].
    :param variance: Var f, [N, D or 1].
    :return: The errors, which are 0 in the gaps, and a mask that is 1 in the observed cells; both [N, D].
    """
    y, observed = _without_gaps(y)
    return observed * (tf.square(y - mean) + variance), observed


def _without_gaps(y: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The cells with 0 in the gaps, and a mask that is 1 elsewhere."""
    missing = tf.math.is_nan(y)
    return tf.where(missing, tf.zeros_like(y), y), 1.0 - tf.cast(missing, y.dtype)


def _as_probability(working: tf.Tensor) -> tf.Tensor:
    return tf.clip_by_value(working, _RAREST, 1.0 - _RAREST)


def _log_normal(mean: tf.Tensor, variance: tf.Tensor) -> Moments:
    """The moments of exp of a Gaussian."""
    first = tf.exp(mean + 0.5 * variance)
    return first, tf.square(first) * (tf.exp(variance) - 1.0)


def _at_nodes(mean: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
    """The points of Gauss-Hermite quadrature, [nodes, N, D]."""
    return mean + tf.sqrt(variance) * _NODES[:, None, None]


def _average(values: tf.Tensor) -> tf.Tensor:
    """The expectation of what was computed `_at_nodes`, [N, D]."""
    return tf.reduce_sum(values * (_WEIGHTS / _WEIGHTS.sum())[:, None, None], 0)
