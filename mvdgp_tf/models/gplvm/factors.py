"""What each latent dimension does to each view. N counts rows, Q latent dimensions and D a view's columns."""

from collections.abc import Callable
from typing import TypedDict

import numpy as np
import pandas as pd
import tensorflow as tf

from mvdgp_tf.data.sources import Rows
from mvdgp_tf.models.gplvm.latents import unpack
from mvdgp_tf.models.gplvm.model import SEARCH_SAMPLES, LatentModel
from mvdgp_tf.models.gplvm.rotation import canonical_rotation

_SAMPLE_ROWS = 500
_ROTATION_ROWS = 2000

Decode = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From the means and variances of q(x), [N, Q], to a view's standardised means, [N, D]."""


class Factors(TypedDict):
    """An array for each view, in a form that a file can hold."""

    explained: list[np.ndarray]  # [Q], shares of the view's variance
    loadings: list[np.ndarray]  # [D, Q], in the units of the working values
    spreads: list[np.ndarray]  # [D], the working values' standard deviations


def find_rotation(model: LatentModel, rows: Rows) -> np.ndarray:
    """Choose the axes in which a model's latent space is reported.

    :param model: A trained model.
    :param rows: Its training rows, of which evenly spaced ones are read: no seed has a say.
    :return: An invertible matrix [Q, Q], by which to multiply the latents.
    """
    chosen = np.linspace(0, rows.num_rows - 1, min(rows.num_rows, _ROTATION_ROWS)).round().astype(int)
    mean, variance = map(np.asarray, unpack(model.latents.values.numpy()[chosen]))
    return canonical_rotation(mean, variance, model.standardised(rows.take(chosen)))


def turn(mean: np.ndarray, variance: np.ndarray, rotation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Describe q(x) in other axes.

    :param mean: [N, Q].
    :param variance: [N, Q].
    :param rotation: By which the latents are multiplied, [Q, Q].
    :return: The means and the variances along those axes.
    """
    return mean @ rotation, variance @ rotation**2


def read_factors(model: LatentModel, rows: Rows, rotation: np.ndarray) -> Factors:
    """Measure what each dimension does to each view.

    :param model: A trained model.
    :param rows: Its training rows. Each view is read on a sample of those that have it.
    :param rotation: What `find_rotation` gave.
    :return: The variance explained, the loadings and the columns' spreads.
    """
    mean, variance = map(np.asarray, unpack(model.latents.values))
    mean, variance = turn(mean, variance, rotation)
    order = np.random.default_rng(model.seed).permutation(rows.num_rows)
    factors = Factors(explained=[], loadings=[], spreads=[])
    for index, decoder in enumerate(model.decoders):
        chosen, view = _sample_of_view(rows, index, order)
        given = model.covariates(rows.y[chosen])
        decode = _decoding(model, index, given, rotation)
        y = decoder.cells(view, given).y.numpy()
        working = pd.DataFrame(np.asarray(decoder.likelihood.working(view)))
        factors["spreads"].append(working.std(ddof=0).where(working.max() > working.min(), 0.0).to_numpy())
        factors["explained"].append(variance_explained(decode, mean[chosen], variance[chosen], y))
        factors["loadings"].append(decoder.scale.numpy()[:, None] * slopes(decode, mean[chosen], variance[chosen]))
    return factors


def variance_explained(decode: Decode, mean: np.ndarray, variance: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Split the R² of a view between the dimensions.

    The decoder is told the dimensions one by one, and averages over the others. A dimension earns the fall in the
    squared error, averaged over that order and its reverse: its Shapley value, if dimensions interact only in pairs.

    :param decode: The view's decoder.
    :param mean: The means of the rows' q(x), [N, Q].
    :param variance: Their variances, [N, Q].
    :param y: The standardised rows, [N, D].
    :return: Each dimension's part, [Q].
    """
    count = mean.shape[1]
    total = np.nansum(y**2)
    if total == 0:
        return np.zeros(count)
    centre = mean.mean(0)
    spread = mean.var(0) + variance.mean(0)

    def gains(masks: np.ndarray) -> np.ndarray:
        decoded = (decode(np.where(told, mean, centre), np.where(told, variance, spread)) for told in masks)
        return -np.diff([np.nansum((y - f) ** 2) for f in decoded])

    first_ones = np.tri(count + 1, count, -1, dtype=bool)
    return np.maximum(gains(first_ones) - gains(~first_ones), 0.0) / (2.0 * total)


def slopes(decode: Decode, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Find the linear map that is closest to the decoder, E[x x']^-1 E[x] f'.

    :param decode: The view's decoder.
    :param mean: The means of the rows' q(x), [N, Q].
    :param variance: Their variances, [N, Q].
    :return: Its weights, [D, Q].
    """
    x = mean - mean.mean(0)
    return np.linalg.solve(x.T @ x + np.diag(variance.sum(0)), x.T @ decode(mean, variance)).T


def _sample_of_view(rows: Rows, index: int, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The numbers and the values of the first rows in `order` that have the view."""
    numbers = []
    values = []
    for start in range(0, len(order), _SAMPLE_ROWS):
        chunk = order[start : start + _SAMPLE_ROWS]
        view = rows.take(chunk).dense().views[index]
        present = ~np.isnan(view).all(1)
        numbers.append(chunk[present])
        values.append(view[present])
        if sum(map(len, numbers)) >= _SAMPLE_ROWS:
            break
    return np.concatenate(numbers), np.concatenate(values)


def _decoding(model: LatentModel, index: int, given: np.ndarray, rotation: np.ndarray) -> Decode:
    decoder = model.decoders[index]
    draws = model.prediction_draws(SEARCH_SAMPLES)[index]
    posterior = decoder.posterior(pooled=True)
    inverse = np.linalg.inv(rotation)

    def decode(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        mean, variance = turn(mean, variance, inverse)
        return decoder.mean(posterior, tf.constant(mean), tf.constant(variance), draws, given).numpy()

    return decode
