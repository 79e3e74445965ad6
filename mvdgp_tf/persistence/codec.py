"""Settings, GPflow objects and GP layers as JSON. Only their structure is described; values are stored as arrays.

Decoding builds nothing but the classes and functions that are listed here.
"""

import inspect
from collections.abc import Mapping
from os import PathLike, fspath
from typing import Any, NoReturn, TypeVar

import gpflow
import numpy as np
import pandas as pd
import tensorflow as tf
import tensorflow_probability as tfp
from gpflux.layers import GPLayer

from mvdgp_tf.layers.adjustments import ViewAlignment
from mvdgp_tf.layers.fusion.joint_term import JointTerm
from mvdgp_tf.layers.gp_layer import FusedGPLayer
from mvdgp_tf.layers.kernel_expansion import MaternExpansion
from mvdgp_tf.layers.kernels import LinearPlusMatern
from mvdgp_tf.layers.mean_functions import NetworkMean
from mvdgp_tf.layers.neighbour_mean import NeighbourMean
from mvdgp_tf.layers.network import Components, Network, NormalScores
from mvdgp_tf.layers.parameters import TransposedTriangle
from mvdgp_tf.layers.precision import precision
from mvdgp_tf.layers.screen import ViewScreen
from mvdgp_tf.layers.stacked_mean import StackedMean
from mvdgp_tf.outcomes.likelihoods import HEADS
from mvdgp_tf.private import replace_part

Module = TypeVar("Module", bound=tf.Module)

_FUNCTIONS = {
    "exp": tf.exp,
    "sigmoid": tf.sigmoid,
    "softplus": tf.nn.softplus,
    "square": tf.square,
    "inv_probit": gpflow.likelihoods.utils.inv_probit,
}
_NAMESPACES = {
    "kernels": (gpflow.kernels, gpflow.kernels.Kernel),
    "likelihoods": (gpflow.likelihoods, tf.Module),
    "functions": (gpflow.functions, gpflow.functions.Function),
    "inducing_variables": (gpflow.inducing_variables, tf.Module),
    "quadrature": (gpflow.quadrature, gpflow.quadrature.NDiagGHQuadrature),
    "bijectors": (tfp.bijectors, tfp.bijectors.Bijector),
    "distributions": (tfp.distributions, tfp.distributions.Distribution),
}
_OWN = {
    kind.__name__: kind
    for kind in (
        *(GPLayer, FusedGPLayer, LinearPlusMatern, NeighbourMean, NetworkMean, StackedMean, TransposedTriangle),
        *(Network, NormalScores, Components, JointTerm, ViewScreen, MaternExpansion, ViewAlignment),
    )
}
_LAYER_ARGUMENTS = (
    *("kernel", "inducing_variable", "num_data", "mean_function", "num_latent_gps", "whiten"),
    *("num_samples", "full_cov", "full_output_cov", "verbose", "name", "covariance", "jitter"),
)


def _find_class(name: str) -> type | None:
    space, _, short = name.partition(".")
    if space == "heads":
        return HEADS[short].likelihood_class if short in HEADS else None
    if space not in _NAMESPACES:
        return _OWN.get(name)
    found = getattr(_NAMESPACES[space][0], short, None)
    return found if inspect.isclass(found) and issubclass(found, _NAMESPACES[space][1]) else None


def _class_name(kind: type) -> str | None:
    names = [
        kind.__name__,
        *(f"{space}.{kind.__name__}" for space in _NAMESPACES),
        *(f"heads.{name}" for name in HEADS),
    ]
    return next((name for name in names if _find_class(name) is kind), None)


def refuse_to_store(where: str, item: object) -> NoReturn:
    """Raise the error for what a file can't hold.

    :param where: names the item's place in the model.
    :param item: a class, function or object of the user's own.
    """
    raise TypeError(
        f"{where} is {getattr(item, '__name__', type(item).__name__)}, which can't be saved: a file holds no "
        "code, only GPflow's and GPflux's standard classes. `save_weights` and `export` still work."
    )


class JSONWriter:
    """An object that is met twice is described once, so tied layers and parameters stay tied."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[int, Any]] = {}

    def encode(self, item: Any, where: str) -> Any:
        """Describe an item.

        :param item: plain data, or an object of one of the classes that are listed here.
        :param where: names it in the error for one that can't be stored.
        :return: JSON.
        """
        if isinstance(item, np.floating):
            item = np.asarray(item)  # TFP takes a bijector's or a prior's dtype from such a number
        elif isinstance(item, np.generic):
            item = item.item()
        if item is None or isinstance(item, bool | int | float | str):
            return item
        if isinstance(item, PathLike):
            return fspath(item)
        if isinstance(item, list):
            return [self.encode(part, f"{where}[{index}]") for index, part in enumerate(item)]
        if isinstance(item, tuple):
            return {"tuple": self.encode(list(item), where)}
        if isinstance(item, Mapping):
            return {"dict": [[self.encode(k, where), self.encode(v, f"{where}/{k}")] for k, v in item.items()]}
        if isinstance(item, slice | range):
            return {type(item).__name__: self.encode([item.start, item.stop, item.step], where)}
        if isinstance(item, np.ndarray | tf.Tensor | pd.Index) and np.asarray(item).dtype.kind in "biufUO":
            array = np.asarray(item)
            return {"array": self.encode(array.tolist(), where), "dtype": array.dtype.str}
        for name, function in _FUNCTIONS.items():
            if function is item:
                return {"function": name}
        if id(item) in self._seen:
            return {"same_as": self._seen[id(item)][0]}
        number = len(self._seen)
        self._seen[id(item)] = (number, item)  # the item is kept, so that no other takes its id
        described = self._parameter(item, where) if isinstance(item, gpflow.Parameter) else self._object(item, where)
        return {"id": number, **described}

    def _parameter(self, parameter: gpflow.Parameter, where: str) -> dict[str, Any]:
        return {
            "parameter": list(parameter.unconstrained_variable.shape),
            "dtype": parameter.dtype.name,
            "trainable": parameter.trainable,
            "transform": self.encode(parameter.transform, f"the transform of {where}"),
            "prior": self.encode(parameter.prior, f"the prior of {where}"),
            "prior_on": parameter.prior_on.value,
        }

    def _object(self, item: Any, where: str) -> dict[str, Any]:
        name = _class_name(type(item))
        arguments = None if name is None else _constructor_arguments(item)
        if arguments is None:
            refuse_to_store(where, item)
        # Constructors make parameters of their own, which these then replace with their transforms and priors.
        extras = {key: part for key, part in vars(item).items() if isinstance(part, gpflow.Parameter)}
        extras |= {key: getattr(item, key) for key in ("quadrature",) if hasattr(item, key)}
        described: dict[str, Any] = {"class": name}
        for group, parts in (("arguments", arguments), ("attributes", extras)):
            described[group] = {key: self.encode(part, f"{where}/{key}") for key, part in parts.items()}
        return described


def _constructor_arguments(item: Any) -> dict[str, Any] | None:
    if isinstance(item, tfp.bijectors.Bijector | tfp.distributions.Distribution):
        given = {} if type(item) is TransposedTriangle else item.parameters
        return {key: part for key, part in given.items() if key not in ("name", "parameters")}
    if isinstance(item, GPLayer):
        return {key: getattr(item, key) for key in _LAYER_ARGUMENTS if hasattr(item, key)}
    signature = inspect.signature(type(item)).parameters.values()
    names = [part.name for part in signature if part.kind is not part.VAR_KEYWORD and part.name != "name"]
    if isinstance(item, gpflow.kernels.Stationary):
        names.append("active_dims")
    return {name: getattr(item, name) for name in names} if all(hasattr(item, name) for name in names) else None


class JSONReader:
    """Parameters come back with placeholder values."""

    def __init__(self) -> None:
        self._built: dict[int, Any] = {}

    def decode(self, item: Any) -> Any:
        """Build what was described.

        :param item: JSON from `JSONWriter.encode`.
        :return: the data or the object.
        """
        match item:
            case list():
                return [self.decode(part) for part in item]
            case {"tuple": parts}:
                return tuple(self.decode(parts))
            case {"dict": pairs}:
                return {self.decode(key): self.decode(part) for key, part in pairs}
            case {"slice": bounds}:
                return slice(*bounds)
            case {"range": bounds}:
                return range(*bounds)
            case {"array": values, "dtype": dtype}:
                return np.array(self.decode(values), dtype)[()]
            case {"function": name}:
                return _FUNCTIONS[name]
            case {"same_as": number}:
                return self._built[number]
            case {"id": number}:
                self._built[number] = self._parameter(item) if "parameter" in item else self._object(item)
                return self._built[number]
        return item

    def _parameter(self, item: dict[str, Any]) -> gpflow.Parameter:
        transform = self.decode(item["transform"])
        dtype = tf.as_dtype(item["dtype"])
        options = {"prior": self.decode(item["prior"]), "prior_on": item["prior_on"], "trainable": item["trainable"]}
        with precision(dtype):
            placeholder = transform.forward(tf.fill(item["parameter"], tf.constant(0.5, dtype))).numpy()
            return gpflow.Parameter(placeholder, transform=transform, dtype=dtype, **options)

    def _object(self, item: dict[str, Any]) -> Any:
        kind = _find_class(item["class"])
        if kind is None:
            raise ValueError(
                f"The file names the class {item['class']!r}, which is not one that mvdgp_tf stores. "
                "If it is a head of your own, import its module first."
            )
        arguments = {key: self.decode(part) for key, part in item["arguments"].items()}
        attributes = {key: self.decode(part) for key, part in item["attributes"].items()}
        dtypes = [part.dtype for part in attributes.values() if isinstance(part, gpflow.Parameter)]
        with precision(dtypes[0] if dtypes else tf.float64):
            built = kind(**arguments)
        for key, part in attributes.items():
            if isinstance(built, GPLayer):
                replace_part(built, key, part)
            else:
                setattr(built, key, part)
        return built


def encode_all(parts: Mapping[str, Any]) -> dict[str, Any]:
    """Describe several items, which may share objects.

    :param parts: by name.
    :return: JSON by name.
    """
    writer = JSONWriter()
    return {name: writer.encode(part, name) for name, part in parts.items()}


def decode_all(parts: Mapping[str, Any]) -> dict[str, Any]:
    """Build several items.

    :param parts: as `encode_all` gives them.
    :return: the items by name.
    """
    reader = JSONReader()
    return {name: reader.decode(part) for name, part in parts.items()}


def copy_of(module: Module) -> Module:
    """Build a module again, so that its variables belong to the current strategy.

    :param module: of the classes that are listed here.
    :return: a copy with the same values.
    """
    copied = JSONReader().decode(JSONWriter().encode(module, "the module"))
    gpflow.utilities.multiple_assign(copied, gpflow.utilities.read_values(module))
    return copied
