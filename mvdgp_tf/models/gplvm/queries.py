"""What a trained model answers: the q(x) of new rows, and predictions from a q(x). No parameter changes here.

N counts rows, Q latent dimensions and D a view's columns. A row's answer does not depend on the other rows.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.sources import Rows
from mvdgp_tf.engine.prediction import join_rows, map_batches, map_rows
from mvdgp_tf.engine.replicas import Result, Shard
from mvdgp_tf.models.gplvm.decoder import DecoderPosterior
from mvdgp_tf.models.gplvm.latents import AdamState, latent_kl, maximise, unpack
from mvdgp_tf.models.gplvm.likelihoods import Cells, expected_squared_errors
from mvdgp_tf.models.gplvm.model import SEARCH_SAMPLES, LatentModel, LatentPosterior

SEARCH_RATES = np.geomspace(2.0, 0.3, 30)
"""The steps of the search for a row's q(x)."""

Moments = tuple[np.ndarray, np.ndarray]
"""A view's mean and variance, [N, D] each, in the data's units and with the noise."""


class Inferred(NamedTuple):
    """Some rows' q(x), their bounds, and each view's prediction under that q(x)."""

    mean: np.ndarray  # [N, Q]
    variance: np.ndarray  # [N, Q]
    bound: np.ndarray  # [N]
    views: list[Moments]
    noise_ratios: list[np.ndarray]  # [N, 1] per view: a row's own noise variance over the learned one, from 1

    @property
    def packed(self) -> np.ndarray:
        """The q(x) as a `LatentTable` holds them, [N, 2 Q]."""
        return np.hstack([self.mean, np.log(self.variance)])


def infer(model: LatentModel, rows: Rows, *, robust: bool) -> Inferred:
    """Fit each row's q(x) to its observed cells, starting from the nearest of some training rows.

    :param model: A trained model.
    :param rows: New rows, which may have gaps. Their targets end in their covariates.
    :param robust: Whether each row gets a noise level of its own.
    :return: The q(x), and what follows from them.
    """
    if rows.num_rows == 0:
        raise ValueError("Found 0 sample(s) while a minimum of 1 is required.")
    rows = Rows(rows.schemas, rows.views, model.covariates(rows.y), rows.weights)
    batches = map_batches(model, ("infer", robust), partial(_infer, model, robust), rows, None, standard=True)
    return join_rows([batch.rows for batch in batches])


def elbo(model: LatentModel, rows: Rows) -> float:
    """Compute the evidence lower bound at the stored q(x).

    :param model: A model.
    :param rows: Its training rows, numbered.
    :return: The whole bound, in the data's units.
    """

    def bounds(posterior: LatentPosterior, shard: Shard) -> tf.Tensor:
        packed = model.latents.read(tf.cast(shard.y[:, 0], tf.int64)).values
        return model.row_bounds(posterior.decoders, packed, model.cells(shard.views, shard.y), model.prediction_draws())

    return float(map_rows(model, "elbo", bounds, rows).sum()) - sum(model.kl_by_layer().values())


def decode(model: LatentModel, latents: np.ndarray) -> list[Moments]:
    """Predict at latent points, for average covariates.

    :param model: A trained model.
    :param latents: The points, [N, Q].
    :return: Each view's mean and variance.
    """

    def at_points(posterior: LatentPosterior, shard: Shard) -> list[Moments]:
        return predict(model, posterior.decoders, shard.y)

    return map_rows(
        model,
        "decode",
        at_points,
        Rows((ViewSchema("latents", latents.shape[1]),), (latents,), latents, np.ones(len(latents))),
    )


def predict(model: LatentModel, decoders: Sequence[DecoderPosterior], latents: tf.Tensor) -> list[Moments]:
    """`decode` within a graph.

    :param model: A trained model.
    :param decoders: Each decoder's `posterior`.
    :param latents: The points, [N, Q].
    :return: Each view's mean and variance.
    """
    predictions = []
    for decoder, parts, draws in zip(model.decoders, decoders, model.prediction_draws(), strict=True):
        f = decoder.moments(parts, latents, tf.zeros_like(latents), draws)
        predictions.append(decoder.likelihood.predict(decoder.cells(), f, parts.noise))
    return predictions


def search(
    model: LatentModel, posterior: LatentPosterior, cells: Sequence[Cells], rates: np.ndarray, *, robust: bool
) -> tf.Tensor:
    """Find each row's q(x), within a graph.

    :param model: A trained model.
    :param posterior: Its decoders, and the places to start from.
    :param cells: The rows, by view.
    :param rates: The size of each step.
    :param robust: Whether each row gets a noise level of its own.
    :return: The packed q(x), [N, 2 Q].
    """
    draws = model.prediction_draws(SEARCH_SAMPLES)

    def objective(packed: tf.Tensor) -> tf.Tensor:
        total = -latent_kl(packed)
        fs = model.moments(posterior.decoders, packed, draws)
        for decoder, parts, view, f in zip(model.decoders, posterior.decoders, cells, fs, strict=True):
            noise = parts.noise
            # The learned noise suits rows like the training rows. Held to it, q(x) bends far to explain a novel row.
            if robust and decoder.likelihood.is_gaussian:
                noise = tf.stop_gradient(_row_noise(view, f, noise))
            total += decoder.likelihood.expected_log_density(view, f, noise)
        return total

    ys = [view.y for view in cells]
    packed = maximise(objective, AdamState.at(_nearest_anchors(posterior, ys)), tf.constant(rates)).values
    empty = tf.reduce_all(tf.math.is_nan(tf.concat(ys, 1)), 1, keepdims=True)
    return tf.where(empty, tf.zeros_like(packed), packed)  # the prior, exactly


def _infer(model: LatentModel, robust: bool, posterior: LatentPosterior, shard: Shard) -> Result:
    cells = model.cells(shard.views, shard.y)
    packed = search(model, posterior, cells, SEARCH_RATES, robust=robust)
    bound = -latent_kl(packed)
    predictions = []
    ratios = []
    fs = model.moments(posterior.decoders, packed, model.prediction_draws())
    for decoder, parts, view, f in zip(model.decoders, posterior.decoders, cells, fs, strict=True):
        likelihood = decoder.likelihood
        bound += likelihood.expected_log_density(view, f, parts.noise)
        predictions.append(likelihood.predict(view, f, parts.noise))
        ratio = _row_noise(view, f, parts.noise) / parts.noise
        ratios.append(ratio if likelihood.is_gaussian else tf.ones_like(ratio))
    return Result(rows=Inferred(*unpack(packed), bound, predictions, ratios))


def _nearest_anchors(posterior: LatentPosterior, ys: Sequence[tf.Tensor]) -> tf.Tensor:
    distances = []  # [N, A] each, up to a constant per row
    for y, decoded, parts in zip(ys, posterior.decoded, posterior.decoders, strict=True):
        missing = tf.math.is_nan(y)
        norms = tf.matmul(tf.cast(~missing, y.dtype), tf.square(decoded), transpose_b=True)
        products = tf.matmul(tf.where(missing, tf.zeros_like(y), y), decoded, transpose_b=True)
        distances.append((norms - 2.0 * products) / parts.noise)
    return tf.gather(posterior.anchors, tf.argmin(tf.add_n(distances), 1))


def _row_noise(cells: Cells, f: Moments, learned: tf.Tensor) -> tf.Tensor:
    """The noise variance that suits each row best, but no less than the learned one: [N, 1]."""
    errors, observed = expected_squared_errors(cells.y, *f)
    count = tf.maximum(tf.reduce_sum(observed, 1, keepdims=True), 1.0)
    return tf.maximum(tf.reduce_sum(errors, 1, keepdims=True) / count, learned)
