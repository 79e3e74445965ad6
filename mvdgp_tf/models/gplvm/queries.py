"""What a trained model answers: the q(x) of new rows, and predictions from a q(x). No parameter changes here.

N counts rows, Q latent dimensions and D a view's columns. A row's answer does not depend on the other rows.
"""

from collections.abc import Sequence
from functools import partial
from os import PathLike
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.sources import Rows
from mvdgp_tf.engine.prediction import map_rows
from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.models.gplvm.decoder import DecoderPosterior
from mvdgp_tf.models.gplvm.latents import AdamState, latent_kl, maximise, unpack
from mvdgp_tf.models.gplvm.model import SEARCH_SAMPLES, LatentModel, LatentPosterior
from mvdgp_tf.persistence.export import export_function

_RATES = np.geomspace(2.0, 0.3, 30)
_GAP_ERROR_FACTOR = 5.0
"""A novel row's q(x) absorbs most of its squared error in the observed cells, and none in the gaps. The factor between
them was chosen on clips held out of the motion capture training set."""

Moments = tuple[np.ndarray, np.ndarray]
"""A view's mean and variance, [N, D] each, in the data's units and with the noise."""


class Inferred(NamedTuple):
    """Some rows' q(x), their bounds, and each view's prediction under that q(x)."""

    mean: np.ndarray  # [N, Q]
    variance: np.ndarray  # [N, Q]
    bound: np.ndarray  # [N]
    views: list[Moments]


def infer(model: LatentModel, rows: Rows, *, robust: bool) -> Inferred:
    """Fit each row's q(x) to its observed cells, starting from the nearest of some training rows.

    :param model: A trained model.
    :param rows: New rows, which may have gaps.
    :param robust: Whether each row gets a noise level of its own.
    :return: The q(x), and what follows from them.
    """
    if rows.num_rows == 0:
        raise ValueError("Found 0 sample(s) while a minimum of 1 is required.")
    return map_rows(model, ("infer", robust), partial(_infer, model, robust), rows)


def elbo(model: LatentModel, rows: Rows) -> float:
    """Compute the evidence lower bound at the stored q(x).

    :param model: A model.
    :param rows: Its training rows, numbered.
    :return: The whole bound, in the data's units.
    """

    def bounds(posterior: LatentPosterior, shard: Shard) -> tf.Tensor:
        packed = model.latents.read(tf.cast(shard.y[:, 0], tf.int64)).values
        return model.row_bounds(posterior.decoders, packed, model.standardise(shard.views), model.prediction_draws())

    return float(map_rows(model, "elbo", bounds, rows).sum()) - sum(model.kl_by_layer().values())


def decode(model: LatentModel, latents: np.ndarray) -> list[Moments]:
    """Predict at latent points.

    :param model: A trained model.
    :param latents: The points, [N, Q].
    :return: Each view's mean and variance.
    """

    def at_points(posterior: LatentPosterior, shard: Shard) -> list[Moments]:
        return predict(model, posterior.decoders, shard.y, tf.zeros_like(shard.y))

    return map_rows(
        model,
        "decode",
        at_points,
        Rows((ViewSchema("latents", latents.shape[1]),), (latents,), latents, np.ones(len(latents))),
    )


def export_decoder(model: LatentModel, path: str | PathLike[str]) -> None:
    """Export the function from latent points to the views' columns, side by side.

    :param model: A trained model.
    :param path: A folder for a SavedModel, or a file that ends in `.onnx`.
    """
    decoders = [decoder.posterior() for decoder in model.decoders]
    noise = tf.concat([decoder.noise() * tf.square(decoder.scale) for decoder in model.decoders], 0)

    def serve(inputs: list[tf.Tensor]) -> dict[str, tf.Tensor]:
        views = predict(model, decoders, inputs[0], tf.zeros_like(inputs[0]))
        mean = tf.concat([view[0] for view in views], 1)
        variance = tf.concat([view[1] for view in views], 1)
        aleatoric = tf.broadcast_to(noise, tf.shape(mean))
        return {"mean": mean, "variance": variance, "aleatoric": aleatoric, "epistemic": variance - aleatoric}

    outputs = [schema.get_config() for schema in model.schemas]
    export_function(path, serve, [ViewSchema("latents", model.design.n_components)], output_views=outputs)


def predict(
    model: LatentModel,
    decoders: Sequence[DecoderPosterior],
    mean: tf.Tensor,
    variance: tf.Tensor,
    noises: Sequence[tf.Tensor] | None = None,
) -> list[Moments]:
    """Predict under a q(x).

    :param model: A trained model.
    :param decoders: Each decoder's `posterior`.
    :param mean: The means of q(x), [N, Q].
    :param variance: Its variances, [N, Q].
    :param noises: For each view, noise variances in place of the learned one, [N, 1].
    :return: Each view's mean and variance.
    """
    noises = noises or [parts.noise for parts in decoders]
    predictions = []
    for decoder, parts, draws, noise in zip(model.decoders, decoders, model.prediction_draws(), noises, strict=True):
        f_mean, f_variance = decoder.moments(parts, mean, variance, draws)
        predictions.append(decoder.restore(f_mean, f_variance + noise))
    return predictions


def _infer(model: LatentModel, robust: bool, posterior: LatentPosterior, shard: Shard) -> Inferred:
    decoders = posterior.decoders
    ys = model.standardise(shard.views)
    draws = model.prediction_draws(SEARCH_SAMPLES)

    def objective(packed: tf.Tensor) -> tf.Tensor:
        if not robust:
            return model.row_bounds(decoders, packed, ys, draws)
        views = zip(model.errors(decoders, packed, ys, draws), decoders, strict=True)
        return tf.add_n([_robust_fit(*view, parts.noise) for view, parts in views]) - latent_kl(packed)

    packed = maximise(objective, AdamState.at(_nearest_anchors(posterior, ys)), tf.constant(_RATES)).values
    empty = tf.reduce_all(tf.math.is_nan(tf.concat(ys, 1)), 1, keepdims=True)
    packed = tf.where(empty, tf.zeros_like(packed), packed)  # the prior, exactly

    draws = model.prediction_draws()
    noises = None
    if robust:
        views = zip(model.errors(decoders, packed, ys, draws), decoders, strict=True)
        noises = [
            parts.noise + _GAP_ERROR_FACTOR * (_row_noise(*view, parts.noise) - parts.noise) for view, parts in views
        ]
    mean, variance = unpack(packed)
    bound = model.row_bounds(decoders, packed, ys, draws)
    return Inferred(mean, variance, bound, predict(model, decoders, mean, variance, noises))


def _nearest_anchors(posterior: LatentPosterior, ys: Sequence[tf.Tensor]) -> tf.Tensor:
    distances = []  # [N, A] each, up to a constant per row
    for y, decoded, parts in zip(ys, posterior.decoded, posterior.decoders, strict=True):
        missing = tf.math.is_nan(y)
        norms = tf.matmul(tf.cast(~missing, y.dtype), tf.square(decoded), transpose_b=True)
        products = tf.matmul(tf.where(missing, tf.zeros_like(y), y), decoded, transpose_b=True)
        distances.append((norms - 2.0 * products) / parts.noise)
    return tf.gather(posterior.anchors, tf.argmin(tf.add_n(distances), 1))


def _row_noise(errors: tf.Tensor, observed: tf.Tensor, learned: tf.Tensor) -> tf.Tensor:
    """The noise variance that suits each row best, but no less than the learned one: [N, 1]."""
    cells = tf.maximum(tf.reduce_sum(observed, 1, keepdims=True), 1.0)
    return tf.maximum(tf.reduce_sum(errors, 1, keepdims=True) / cells, learned)


def _robust_fit(errors: tf.Tensor, observed: tf.Tensor, learned: tf.Tensor) -> tf.Tensor:
    """The expected log likelihood at the row's own noise, up to what q(x) does not change: [N].

    The learned noise suits rows like the training rows. Held to it, q(x) bends far to explain a novel row.
    """
    return -0.5 * tf.reduce_sum(errors / tf.stop_gradient(_row_noise(errors, observed, learned)), 1)
