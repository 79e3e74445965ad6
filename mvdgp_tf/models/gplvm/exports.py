"""A model's two functions as files: from latent points to rows, and from rows to latent points.

Neither holds a training row's q(x). N counts rows and Q latent dimensions.
"""

from collections.abc import Callable, Sequence
from os import PathLike

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.models.gplvm import queries
from mvdgp_tf.models.gplvm.latents import unpack
from mvdgp_tf.models.gplvm.model import ANCHORS, LatentModel
from mvdgp_tf.persistence.export import export_function

_START_VARIANCE = 0.1  # of the q(x) at which a search starts
_SEARCHES = 2  # a draw from the prior is a worse start than a training row, so the search runs on for longer

Split = Callable[[Sequence[tf.Tensor]], tuple[list[tf.Tensor], tf.Tensor]]
"""From all views to the modelled ones and the covariates."""


def export_decoder(model: LatentModel, rotation: np.ndarray, path: str | PathLike[str]) -> None:
    """Export the function from latent points to the views' columns, side by side.

    :param model: A trained model.
    :param rotation: From its latent space to the one that users see, [Q, Q].
    :param path: A folder for a SavedModel, or a file that ends in `.onnx`.
    """
    decoders = [decoder.posterior() for decoder in model.decoders]

    def serve(inputs: list[tf.Tensor]) -> dict[str, tf.Tensor]:
        views = queries.predict(model, decoders, tf.matmul(inputs[0], tf.constant(np.linalg.inv(rotation))))
        noises = [
            decoder.likelihood.noise_variance(*view, decoder.scale, parts.noise)
            for decoder, parts, view in zip(model.decoders, decoders, views, strict=True)
        ]
        mean = tf.concat([view[0] for view in views], 1)
        variance = tf.concat([view[1] for view in views], 1)
        aleatoric = tf.concat(noises, 1)
        return {"mean": mean, "variance": variance, "aleatoric": aleatoric, "epistemic": variance - aleatoric}

    outputs = [schema.get_config() for schema in model.schemas]
    export_function(path, serve, [ViewSchema("latents", model.design.n_components)], output_views=outputs)


def export_encoder(
    model: LatentModel,
    rotation: np.ndarray,
    path: str | PathLike[str],
    schemas: Sequence[ViewSchema],
    split: Split,
    *,
    robust: bool,
) -> None:
    """Export the function from rows to their q(x). Its search starts from draws of the prior, not from training rows.

    :param model: A trained model.
    :param rotation: From its latent space to the one that users see, [Q, Q].
    :param path: A folder for a SavedModel, or a file that ends in `.onnx`.
    :param schemas: All views, with the given ones.
    :param split: Tells the two kinds apart.
    :param robust: Whether each row gets a noise level of its own.
    """
    starts = np.random.default_rng(0).standard_normal((ANCHORS, model.design.n_components))
    posterior = model.posterior_with(tf.constant(np.hstack([starts, np.full_like(starts, np.log(_START_VARIANCE))])))
    rates = np.tile(queries.SEARCH_RATES, _SEARCHES)

    def serve(inputs: list[tf.Tensor]) -> dict[str, tf.Tensor]:
        mean, variance = unpack(queries.search(model, posterior, model.cells(*split(inputs)), rates, robust=robust))
        return {"mean": mean @ tf.constant(rotation), "variance": variance @ tf.constant(rotation**2)}

    export_function(path, serve, schemas)
