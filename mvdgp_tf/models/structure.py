"""What an `MvDGP`'s graphs depend on: the description that a saved file has, less what no graph reads."""

import json
from typing import TYPE_CHECKING, Any

from mvdgp_tf.engine.reuse import Structure
from mvdgp_tf.layers.concatenate import ViewConcatenate
from mvdgp_tf.layers.gp_layer import FusedGPLayer, has_many_rows, is_fused, overrides
from mvdgp_tf.persistence.codec import Encoder

if TYPE_CHECKING:
    from mvdgp_tf.models.mvdgp import MvDGP


def structure_of(model: "MvDGP", training: bool) -> Structure | None:
    """None if any part of the model is the user's own code, of which nothing is known."""
    if type(model.concatenate) is not ViewConcatenate or not all(map(_is_plain, model.gp_layers)):
        return None
    try:
        likelihood = _described(model.likelihood)
        layers = {f"{key}/": _layer(layer, training) for key, layer in model.layout.layers.items()}
    except TypeError:
        return None
    scalers = {
        f"{scaler.schema.name}/scaler/": (scaler.form, scaler.sources.tobytes(), *scaler.schema.categories)
        for scaler in model.scalers
    }
    parts = layers | scalers
    settings = (type(model.inference), type(model.head), model.propagation, model.concatenate.noise_variance)
    of_prediction = (model.prediction_samples, *(model.class_weight or ()))
    numbers = (model.seed, model.num_samples, model.kl_weight) if training else of_prediction
    # A prediction is given a layer's values as arguments, so its use of a part can't be told from the variables.
    whole = tuple(model.layout.view_widths) if training else tuple(parts.values())
    variables = model.standard_variables(model.cached("parameters", model.named_parameters))
    return Structure((*settings, *numbers, likelihood, tuple(parts), whole), variables, parts)


def _is_plain(layer: object) -> bool:
    return type(layer) is FusedGPLayer and is_fused(layer) and not overrides(layer, "prior_kl")


def _layer(layer: Any, training: bool) -> tuple[Any, ...]:
    described = _described([layer.kernel, layer.inducing_variable, layer.mean_function, layer.q_mu, layer.q_sqrt])
    return (described, layer.jitter, has_many_rows(layer, layer.expected_rows)) if training else (described,)


def _described(item: object) -> str:
    return json.dumps(Encoder().encode(item, "the model"))
