"""Reading, naming and describing the parameters of GP layers. They serve GPflux's layers and GPflow's SVGPs alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import gpflow
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow.models import SVGP
from gpflux.layers import GPLayer

Parameters = dict[str, gpflow.Parameter]

_factors: ContextVar[dict[int, tf.Tensor] | None] = ContextVar("covariance_factors", default=None)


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
    """A parameter's value. The usual transforms are applied directly, since tracing a bijector is slow."""
    transform = getattr(parameter, "transform", None)
    if type(transform) is tfp.bijectors.Identity:
        return tf.convert_to_tensor(parameter.unconstrained_variable)
    if type(transform) is tfp.bijectors.Exp:
        return tf.exp(parameter.unconstrained_variable)
    return tf.convert_to_tensor(parameter)


def on_log_scale(initial: object) -> gpflow.Parameter:
    """A positive parameter that a step of Adam changes by the same share, however large it is."""
    return gpflow.Parameter(initial, transform=tfp.bijectors.Exp())


def hold_fixed(*parts: tf.Module) -> None:
    """`gpflow.set_trainable(parts, False)`, which does not reach a distributed variable's copies."""
    for variable in (variable for part in parts for variable in part.variables):
        for copy in (variable, getattr(variable, "_v", variable), *getattr(variable, "values", ())):
            copy._trainable = False


def stored_q_sqrt(layer: GPLayer | SVGP) -> gpflow.Parameter:
    """`q_sqrt`; or, for an SVGP whose outputs share one factor, that factor."""
    return getattr(layer, "shared_q_sqrt", layer.q_sqrt)


def covariance_factors(q_sqrt: gpflow.Parameter) -> tf.Tensor:
    """`q_sqrt` as the equations read it: transposed if it is triangular."""
    if not isinstance(getattr(q_sqrt, "transform", None), TransposedTriangle):
        return value(q_sqrt) if len(q_sqrt.shape) == 2 else tf.linalg.matrix_transpose(q_sqrt)
    known = {} if (shared := _factors.get()) is None else shared
    if id(q_sqrt) not in known:
        known[id(q_sqrt)] = tf.linalg.band_part(q_sqrt.unconstrained_variable, 0, -1)
    return known[id(q_sqrt)]


@contextmanager
def factors_read_once() -> Iterator[None]:
    """Within the block, the marginals and the KL share a layer's triangles, which are most of its parameters."""
    token = _factors.set({})
    try:
        yield
    finally:
        _factors.reset(token)


def input_width(layer: GPLayer) -> int:
    return layer.inducing_variable.inducing_variables[0].Z.shape[-1]


def output_width(layer: GPLayer) -> int:
    """Q, which a mixing kernel makes differ from the number of latent GPs."""
    return layer.kernel.W.shape[0] if hasattr(layer.kernel, "W") else layer.num_latent_gps


def named_parameters(layers: dict[str, GPLayer] | dict[str, SVGP]) -> Parameters:
    """Every parameter under its layer's key and a short name, such as "words/layer_0/Z" or ".../mean/A"."""
    named: Parameters = {}
    for key, layer in layers.items():
        named |= {f"{key}/q_mu": layer.q_mu, f"{key}/q_sqrt": stored_q_sqrt(layer)}
        named |= module_parameters(layer.kernel, f"{key}/", ".kernel.")
        named |= module_parameters(layer.inducing_variable, f"{key}/", ".inducing_variable.")
        named |= module_parameters(layer.mean_function, f"{key}/mean/")
    return named


def module_parameters(module: tf.Module, prefix: str, wrapper: str = ".") -> Parameters:
    """A module's parameters by their paths, with `prefix` in the place of `wrapper`."""
    paths = gpflow.utilities.parameter_dict(module)
    slashes = str.maketrans({".": "/", "[": "_", "]": None})
    return {prefix + path.removeprefix(wrapper).lstrip(".").translate(slashes): part for path, part in paths.items()}


def own_variables(layer: object, prefix: str) -> dict[str, tf.Variable]:
    """The variables that are a layer's own attributes, by their attributes' names."""
    return {f"{prefix}/{key}": part for key, part in vars(layer).items() if isinstance(part, tf.Variable)}
