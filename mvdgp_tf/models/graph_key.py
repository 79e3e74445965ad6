"""What of an `MvDGP`'s layers can end up in a traced graph, so that models that are alike in it share their graphs."""

import json

from gpflow.likelihoods import Likelihood
from gpflux.layers import GPLayer

from mvdgp_tf.layers.fused_marginals import has_many_rows
from mvdgp_tf.layers.gp_layer import FusedGPLayer, is_fused, overrides
from mvdgp_tf.models.forward import FUSIONS
from mvdgp_tf.models.stacks import LayerStacks
from mvdgp_tf.persistence.codec import JSONWriter


def describe_parts(stacks: LayerStacks, training: bool) -> dict[str, object] | None:
    """Describe the layers and the scalers as a saved file does, less what no graph reads.

    :param stacks: of a model.
    :param training: whether the graph is a training step's.
    :return: each part's description, under the prefix of its variables' names; or None if any part is the user's own
        code, of which nothing is known.
    """
    if type(stacks.concatenate) not in FUSIONS.values():
        return None
    parts: dict[str, object] = {}
    for key, layer in stacks.layers.items():
        described = _describe_layer(layer)
        if described is None:
            return None
        route = (layer.jitter, has_many_rows(layer, layer.expected_rows)) if training else ()
        parts[f"{key}/"] = (described, *route)
    if stacks.joint is not None:
        parts[f"{stacks.joint_name}/network/"] = _as_json(stacks.joint.network)
    for scaler, screen in zip(stacks.scalers, stacks.screens, strict=False):
        parts[f"{scaler.schema.name}/screen/"] = screen.telling
    for scaler in stacks.scalers:
        parts[f"{scaler.schema.name}/scaler/"] = (scaler.form, scaler.sources.tobytes(), *scaler.schema.categories)
    return parts


def describe_likelihood(likelihood: Likelihood) -> str | None:
    """Describe a likelihood as a saved file does.

    :param likelihood: of a model.
    :return: its description, or None if it is the user's own code.
    """
    return _as_json(likelihood)


def _describe_layer(layer: GPLayer) -> str | None:
    if type(layer) is not FusedGPLayer or not is_fused(layer) or overrides(layer, "prior_kl"):
        return None
    return _as_json([layer.kernel, layer.inducing_variable, layer.mean_function, layer.q_mu, layer.q_sqrt])


def _as_json(item: object) -> str | None:
    try:
        return json.dumps(JSONWriter().encode(item, "the model"))
    except TypeError:
        return None
