"""Reading, naming and describing the parameters of GP layers. They serve GPflux's layers and GPflow's SVGPs alike.

M counts inducing points, Q outputs, and P distinct covariances: Q, or 1 if the outputs share one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import gpflow
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow.models import SVGP
from gpflux.layers import GPLayer

from mvdgp_tf import private

Parameters = dict[str, gpflow.Parameter]

_factors: ContextVar[dict[int, tf.Tensor] | None] = ContextVar("covariance_factors", default=None)
"""Within `factors_read_once`, the triangles that have been read, by the id of their parameter."""
_AS_SLASHES = str.maketrans({".": "/", "[": "_", "]": None})


class TransposedTriangle(tfp.bijectors.Bijector):
    """Stores lower-triangular factors as upper triangles of full matrices: the layout that one product can use."""

    def __init__(self) -> None:
        super().__init__(forward_min_event_ndims=2, is_constant_jacobian=True, name="transposed_triangle")

    def _forward(self, x: tf.Tensor) -> tf.Tensor:
        return tf.linalg.matrix_transpose(tf.linalg.band_part(x, 0, -1))

    def _inverse(self, y: tf.Tensor) -> tf.Tensor:
        return tf.linalg.matrix_transpose(tf.linalg.band_part(y, -1, 0))

    def _forward_log_det_jacobian(self, x: tf.Tensor) -> tf.Tensor:
        return tf.zeros([], x.dtype)


def value(parameter: gpflow.Parameter | tf.Tensor) -> tf.Tensor:
    """Read a parameter. The usual transforms are applied directly, since tracing a bijector is slow.

    :param parameter: a parameter, or a tensor that stands for one.
    :return: its constrained value.
    """
    transform = getattr(parameter, "transform", None)
    if type(transform) is tfp.bijectors.Identity:
        return tf.convert_to_tensor(parameter.unconstrained_variable)
    if type(transform) is tfp.bijectors.Exp:
        return tf.exp(parameter.unconstrained_variable)
    return tf.convert_to_tensor(parameter)


def on_log_scale(initial: object) -> gpflow.Parameter:
    """Make a positive parameter that a step of Adam changes by the same share, however large it is.

    :param initial: its value, a positive number or an array of them.
    :return: the parameter.
    """
    return gpflow.Parameter(initial, transform=tfp.bijectors.Exp())


def fixed(values: np.ndarray | float) -> gpflow.Parameter:
    """Make a parameter that no later stage trains.

    :param values: its values.
    :return: the parameter, in float64.
    """
    return gpflow.Parameter(values, trainable=False, dtype=tf.float64)


def hold_fixed(*parts: tf.Module) -> None:
    """Keep parameters from training. `gpflow.set_trainable` does not reach a distributed variable's copies.

    :param parts: parameters, or modules that hold some.
    """
    for part in parts:
        for variable in part.variables:
            private.make_untrainable(variable)


def stored_q_sqrt(layer: GPLayer | SVGP) -> gpflow.Parameter:
    """Find the parameter that holds q(u)'s covariance.

    :param layer: a layer or an SVGP.
    :return: `q_sqrt`; or, for an SVGP whose outputs share one factor, that factor. It is [P, M, M] or [M, Q].
    """
    return getattr(layer, "shared_q_sqrt", layer.q_sqrt)


def covariance_factors(q_sqrt: gpflow.Parameter) -> tf.Tensor:
    """Read `q_sqrt` as the equations take it.

    :param q_sqrt: lower triangles [P, M, M], or standard deviations [M, Q].
    :return: the triangles transposed, or the standard deviations.
    """
    if not isinstance(getattr(q_sqrt, "transform", None), TransposedTriangle):
        return value(q_sqrt) if len(q_sqrt.shape) == 2 else tf.linalg.matrix_transpose(q_sqrt)
    known = _factors.get()
    if known is None:
        known = {}
    if id(q_sqrt) not in known:
        known[id(q_sqrt)] = tf.linalg.band_part(q_sqrt.unconstrained_variable, 0, -1)
    return known[id(q_sqrt)]


@contextmanager
def factors_read_once() -> Iterator[None]:
    """Within the block, the marginals and the KL share a layer's triangles, which are most of its parameters.

    :return: the context manager.
    """
    token = _factors.set({})
    try:
        yield
    finally:
        _factors.reset(token)


def input_width(layer: GPLayer) -> int:
    """Count the columns that a layer takes.

    :param layer: any GP layer.
    :return: D, the width of its inducing points.
    """
    return layer.inducing_variable.inducing_variables[0].Z.shape[-1]


def output_width(layer: GPLayer) -> int:
    """Count the columns that a layer gives.

    :param layer: any GP layer.
    :return: Q, which a mixing kernel makes differ from the number of latent GPs.
    """
    return layer.kernel.W.shape[0] if hasattr(layer.kernel, "W") else layer.num_latent_gps


def named_parameters(layers: dict[str, GPLayer] | dict[str, SVGP]) -> Parameters:
    """Name the parameters of layers.

    :param layers: by keys such as "words/layer_0".
    :return: every parameter under its layer's key and a short name, such as "words/layer_0/Z" or ".../mean/A".
    """
    named: Parameters = {}
    for key, layer in layers.items():
        named[f"{key}/q_mu"] = layer.q_mu
        named[f"{key}/q_sqrt"] = stored_q_sqrt(layer)
        named |= module_parameters(layer.kernel, f"{key}/", ".kernel.")
        named |= module_parameters(layer.inducing_variable, f"{key}/", ".inducing_variable.")
        named |= module_parameters(layer.mean_function, f"{key}/mean/")
    return named


def module_parameters(module: tf.Module, prefix: str, wrapper: str = ".") -> Parameters:
    """Name the parameters of a module by their paths, so that ".kernels[0].variance" becomes "kernels_0/variance".

    :param module: a kernel, likelihood or the like.
    :param prefix: goes before every name.
    :param wrapper: a start of GPflow's paths that says nothing, and is dropped.
    :return: the parameters by name.
    """
    named = {}
    for path, parameter in gpflow.utilities.parameter_dict(module).items():
        short_path = path.removeprefix(wrapper).lstrip(".")
        named[prefix + short_path.translate(_AS_SLASHES)] = parameter
    return named


def own_variables(layer: object, prefix: str) -> dict[str, tf.Variable]:
    """Name the variables that are a layer's own attributes.

    :param layer: any object.
    :param prefix: goes before every name, with a slash.
    :return: the variables, by their attributes' names.
    """
    return {f"{prefix}/{key}": part for key, part in vars(layer).items() if isinstance(part, tf.Variable)}
