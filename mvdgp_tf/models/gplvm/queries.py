"""What a trained model answers: the q(x) of new rows, and predictions from a q(x). No parameter changes here.

N counts rows, Q latent dimensions and D a view's columns. A row's answer does not depend on the other rows.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.sources import Batch, Rows
from mvdgp_tf.models import replicas
from mvdgp_tf.models.draws import fixed_draws
from mvdgp_tf.models.gplvm.decoder import Frozen
from mvdgp_tf.models.gplvm.latents import AdamState, latent_kl, maximise, unpack
from mvdgp_tf.models.gplvm.model import Draws, LatentModel
from mvdgp_tf.models.replicas import Result, Shard, is_chief
from mvdgp_tf.persistence.export import export_function

_BATCH_SIZE = 128  # keeps psi2 in the processor's cache
_ANCHORS = 1000
_RATES = np.geomspace(2.0, 0.3, 30)
_SEARCH_SAMPLES = 4

Moments = tuple[Any, Any]
"""A view's mean and variance, [N, D] each, in the data's units and with the noise."""


class Snapshot(NamedTuple):
    """What the queries need and the rows do not change."""

    decoders: list[Frozen]
    anchors: tf.Tensor  # [A, 2 Q], the packed q(x) of some training rows
    decoded: list[tf.Tensor]  # [A, D] per view, their standardised means


class Inferred(NamedTuple):
    mean: np.ndarray  # [N, Q]
    variance: np.ndarray  # [N, Q]
    bound: np.ndarray  # [N]
    views: list[Moments]


def infer(model: LatentModel, rows: Rows, *, robust: bool) -> Inferred:
    """Fit each row's q(x) to its observed cells, starting from the nearest of some training rows."""
    return _map_rows(model, ("infer", robust), partial(_infer, model, robust), rows)


def elbo(model: LatentModel, rows: Rows) -> float:
    """The bound of the training rows, numbered, at their stored q(x)."""

    def bounds(shard: Shard, snapshot: Snapshot) -> tf.Tensor:
        packed = model.latents.read(tf.cast(shard.y[:, 0], tf.int64)).values
        return model.row_bounds(snapshot.decoders, packed, model.standardise(shard.views), prediction_draws(model))

    return float(_map_rows(model, "elbo", bounds, rows).sum()) - sum(model.kl_by_layer().values())


def decode(model: LatentModel, latents: np.ndarray) -> list[Moments]:
    """Each view's prediction at the latent points [N, Q]."""

    def at_points(shard: Shard, snapshot: Snapshot) -> list[Moments]:
        return predict(model, snapshot.decoders, shard.y, tf.zeros_like(shard.y))

    return _map_rows(model, "decode", at_points, Rows((), (), latents, np.ones(len(latents))))


def export_decoder(model: LatentModel, path: str | PathLike[str]) -> None:
    """A SavedModel from latent points to the views' columns, side by side."""
    with model.distribute_strategy.scope():
        frozen = [decoder.freeze() for decoder in model.decoders]
    if not is_chief(model.distribute_strategy):
        return
    if isinstance(model.distribute_strategy, tf.distribute.MultiWorkerMirroredStrategy):
        # Saving distributed variables would wait for the other workers.
        return export_decoder(deepcopy(model), path)
    noise = tf.concat([decoder.noise() * tf.square(decoder.scale) for decoder in model.decoders], 0)

    def serve(inputs: list[tf.Tensor]) -> dict[str, tf.Tensor]:
        views = predict(model, frozen, inputs[0], tf.zeros_like(inputs[0]))
        mean, variance = (tf.concat(parts, 1) for parts in zip(*views, strict=True))
        aleatoric = tf.broadcast_to(noise, tf.shape(mean))
        return {"mean": mean, "variance": variance, "aleatoric": aleatoric, "epistemic": variance - aleatoric}

    outputs = [schema.get_config() for schema in model.schemas]
    return export_function(path, serve, [ViewSchema("latents", model.design.n_components)], output_views=outputs)


def predict(
    model: LatentModel, frozen: Sequence[Frozen], mean: tf.Tensor, variance: tf.Tensor, noises: Any = None
) -> list[Moments]:
    """Each view's prediction under a q(x), with the given noise variances in place of the learned ones."""
    noises = noises or [parts.noise for parts in frozen]
    predictions = []
    for decoder, parts, draws, noise in zip(model.decoders, frozen, prediction_draws(model), noises, strict=True):
        f_mean, f_variance = decoder.moments(parts, mean, variance, draws)
        predictions.append(decoder.restore(f_mean, f_variance + noise))
    return predictions


def prediction_draws(model: LatentModel, samples: int | None = None) -> Draws:
    samples = samples or model.prediction_samples
    return model.split_draws(tf.constant(fixed_draws(samples, model.draws_per_sample, model.seed)))


def _take_snapshot(model: LatentModel) -> Snapshot:
    frozen, count = [decoder.freeze() for decoder in model.decoders], model.design.num_data
    anchors = model.latents.read(np.linspace(0, count - 1, min(count, _ANCHORS)).round().astype(int)).values
    views = zip(model.decoders, frozen, prediction_draws(model, _SEARCH_SAMPLES), strict=True)
    return Snapshot(
        frozen, anchors, [decoder.moments(parts, *unpack(anchors), draws)[0] for decoder, parts, draws in views]
    )


def _map_rows(model: LatentModel, key: Any, function: Callable[[Shard, Snapshot], Any], rows: Rows) -> Any:
    def on_replicas(batch: Batch, snapshot: Snapshot) -> Any:
        return replicas.run(
            model.distribute_strategy, lambda *given: Result(rows=function(*given)), batch, snapshot
        ).rows

    if rows.num_rows == 0:
        raise ValueError("Found 0 sample(s) while a minimum of 1 is required.")
    with model.distribute_strategy.scope():
        snapshot = model.cached("snapshot", lambda: tf.function(partial(_take_snapshot, model), autograph=False))()
        run = model.batch_function(key, on_replicas)
        parts = [run(batch, snapshot) for batch in rows.batches(_BATCH_SIZE)]
    return tf.nest.map_structure(lambda *pieces: np.concatenate(pieces), *parts)


def _infer(model: LatentModel, robust: bool, shard: Shard, snapshot: Snapshot) -> Inferred:
    frozen, ys, draws = snapshot.decoders, model.standardise(shard.views), prediction_draws(model, _SEARCH_SAMPLES)

    def objective(packed: tf.Tensor) -> tf.Tensor:
        if not robust:
            return model.row_bounds(frozen, packed, ys, draws)
        views = zip(model.errors(frozen, packed, ys, draws), frozen, strict=True)
        return tf.add_n([_robust_fit(*view, parts.noise) for view, parts in views]) - latent_kl(packed)

    packed = maximise(objective, AdamState.at(_nearest_anchors(snapshot, ys)), tf.constant(_RATES)).values
    empty = tf.reduce_all(tf.math.is_nan(tf.concat(ys, 1)), 1, keepdims=True)
    packed = tf.where(empty, tf.zeros_like(packed), packed)  # the prior, exactly

    draws, noises = prediction_draws(model), None
    if robust:
        views = zip(model.errors(frozen, packed, ys, draws), frozen, strict=True)
        noises = [_row_noise(*view, parts.noise) for view, parts in views]
    mean, variance = unpack(packed)
    bound = model.row_bounds(frozen, packed, ys, draws)
    return Inferred(mean, variance, bound, predict(model, frozen, mean, variance, noises))


def _nearest_anchors(snapshot: Snapshot, ys: Sequence[tf.Tensor]) -> tf.Tensor:
    distances = []  # [N, A] each, up to a constant per row
    for y, decoded, parts in zip(ys, snapshot.decoded, snapshot.decoders, strict=True):
        missing = tf.math.is_nan(y)
        norms = tf.matmul(tf.cast(~missing, y.dtype), tf.square(decoded), transpose_b=True)
        products = tf.matmul(tf.where(missing, tf.zeros_like(y), y), decoded, transpose_b=True)
        distances.append((norms - 2.0 * products) / parts.noise)
    return tf.gather(snapshot.anchors, tf.argmin(tf.add_n(distances), 1))


def _row_noise(errors: tf.Tensor, observed: tf.Tensor, learned: tf.Tensor) -> tf.Tensor:
    """The noise variance that suits each row best, but no less than the learned one: [N, 1]."""
    cells = tf.maximum(tf.reduce_sum(observed, 1, keepdims=True), 1.0)
    return tf.maximum(tf.reduce_sum(errors, 1, keepdims=True) / cells, learned)


def _robust_fit(errors: tf.Tensor, observed: tf.Tensor, learned: tf.Tensor) -> tf.Tensor:
    """The expected log likelihood at the row's own noise, up to what q(x) does not change: [N].

    The learned noise suits rows like the training rows. Held to it, q(x) bends far to explain a novel row.
    """
    return -0.5 * tf.reduce_sum(errors / tf.stop_gradient(_row_noise(errors, observed, learned)), 1)
