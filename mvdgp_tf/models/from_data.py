"""The layers of the paper's model, built for given data. N counts rows and D a layer's input columns.

Hidden layers start as projections on their input's principal components (Salimbeni and Deisenroth, 2017).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import gpflow
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow.inducing_variables import InducingPoints, SharedIndependentInducingVariables

from mvdgp_tf.data.sources import Rows
from mvdgp_tf.layers.fusion.concatenate import ViewConcatenate
from mvdgp_tf.layers.gp_layer import FusedGPLayer
from mvdgp_tf.layers.mean_functions import NetworkMean
from mvdgp_tf.layers.parameters import on_log_scale
from mvdgp_tf.layers.precision import precision
from mvdgp_tf.layers.scaler import ViewScaler
from mvdgp_tf.models import initial_values
from mvdgp_tf.models.defaults import KERNELS, Architecture, DataShape
from mvdgp_tf.models.initial_values import Placement, Projection

ARCHITECTURE_OPTIONS = tuple(field.name for field in fields(Architecture))

_NETWORK_UNITS = 64
_HIDDEN_STD = 0.1  # hidden layers start almost deterministic, so that the signal reaches the output
_VARIANCE_BESIDE_A_MEAN = 0.1  # of a kernel whose layer has a mean function to carry the signal
_RIDGE = 0.01
_JITTER = 1e-4


class BuiltLayers(NamedTuple):
    """What `MvDGP` is constructed from."""

    view_layers: dict[str, list[FusedGPLayer]]
    shared_layers: list[FusedGPLayer]
    joined: np.ndarray
    """The views' starting outputs for the sample, side by side."""


def choose_architecture(shape: DataShape, choices: Mapping[str, Any]) -> Architecture:
    """Complete a user's options.

    :param shape: of the training data.
    :param choices: fields of `Architecture`; None leaves the default.
    :return: the architecture.
    """
    chosen = {name: choice for name, choice in choices.items() if choice is not None}
    if "dtype" in chosen:
        chosen["dtype"] = tf.as_dtype(chosen["dtype"]).name
    elif callable(chosen.get("kernel")):  # GPflow's own conditional would factorise Kuu in float32, which often fails
        chosen["dtype"] = "float64"
    architecture = replace(Architecture.default(shape), **chosen)
    return replace(architecture, num_inducing=min(architecture.num_inducing, shape.rows))


@dataclass(frozen=True)
class LayerBuilder:
    """Builds layers whose inducing points lie among a sample of their inputs."""

    architecture: Architecture
    shape: DataShape
    placement: Placement

    def build(self, sample: Rows, scalers: Sequence[ViewScaler], concatenate: ViewConcatenate) -> BuiltLayers:
        """Build all stacks, each from the outputs of those below it.

        :param sample: some training rows.
        :param scalers: one per view.
        :param concatenate: joins the views.
        :return: the layers.
        """
        widths = self.architecture.widths_by_view([scaler.schema.name for scaler in scalers])
        view_layers = {}
        outputs = []
        with initial_values.one_blas_thread():
            for scaler, raw in zip(scalers, sample.dense().views, strict=True):
                name = scaler.schema.name
                is_present = ~np.isnan(raw).all(1)
                view_layers[name], output = self._hidden_stack(widths[name], scaler.call(raw).numpy(), is_present)
                outputs.append(output)
            x = concatenate.join_samples([tf.constant(output[None]) for output in outputs])[0].numpy()
            shared_layers, x = self._hidden_stack(self.architecture.shared_layers, x, np.ones(len(x), bool))
            shared_layers.append(self._layer(x, self.shape.outputs))
        return BuiltLayers(view_layers, shared_layers, np.hstack(outputs))

    def _hidden_stack(
        self, widths: Sequence[int], x: np.ndarray, is_present: np.ndarray
    ) -> tuple[list[FusedGPLayer], np.ndarray]:
        """The layers, and their starting output for all rows x [N, D]."""
        counted = is_present if is_present.any() else ~is_present
        builder = replace(self, placement=self.placement.of_rows(counted))
        layers = []
        for width in widths:
            projection = initial_values.principal_projection(x[counted], width, self.placement.seed)
            layers.append(builder._hidden_layer(x[counted], width, projection))
            x = projection(x)
        return layers, x

    def _hidden_layer(self, x: np.ndarray, width: int, projection: Projection) -> FusedGPLayer:
        has_mean = self.architecture.mean_function != "zero"
        layer = self._layer(x, width, projection if has_mean else None)
        with precision(self.architecture.dtype):
            layer.q_sqrt.assign(_HIDDEN_STD * layer.q_sqrt)
            if not has_mean:
                # q(u) itself then starts at the projection: a ridge fit of L q_mu to its values at Z.
                identity = np.eye(layer.Z.shape[0])
                Kuu = layer.base_kernel(layer.Z).numpy().astype(float) + layer.jitter * identity
                alpha = np.linalg.solve(Kuu + _RIDGE * identity, projection(layer.Z.numpy()))
                layer.q_mu.assign(np.linalg.cholesky(Kuu + _JITTER * identity).T @ alpha)
        return layer

    def _layer(self, x: np.ndarray, width: int, mean: Projection | None = None) -> FusedGPLayer:
        Z = self.placement.inducing_points(x, self.architecture.num_inducing)
        with precision(self.architecture.dtype):
            kernel = self._kernel(x, 1.0 if mean is None else _VARIANCE_BESIDE_A_MEAN)
            return FusedGPLayer(
                gpflow.kernels.SharedIndependent(kernel, width),
                SharedIndependentInducingVariables(InducingPoints(Z)),
                self.shape.rows,
                gpflow.mean_functions.Zero(width) if mean is None else self._mean_function(x, mean),
                covariance=self.architecture.covariance,
            )

    def _kernel(self, x: np.ndarray, variance: float) -> gpflow.kernels.Kernel:
        choice = self.architecture.kernel
        if callable(choice):
            return choice(x.shape[1])
        kernel = KERNELS[choice]()
        kernel.variance = on_log_scale(variance)
        kernel.lengthscales = on_log_scale(np.full(x.shape[1], initial_values.spread(x)))
        return kernel

    def _mean_function(self, x: np.ndarray, projection: Projection) -> gpflow.mean_functions.MeanFunction:
        A, b = projection
        spread = initial_values.spread(x)
        if self.architecture.mean_function == "linear":
            mean = gpflow.mean_functions.Linear(A, b)
            # Adam moves every weight alike, so a wide view's weights must take smaller steps.
            step = tfp.bijectors.Scale(gpflow.default_float()(1.0 / max(spread, 1.0)))
            mean.A = gpflow.Parameter(A, transform=step)
            return mean
        # relu(h) - relu(-h) = h, so the network too starts as the projection.
        width = A.shape[1]
        spare_units = max(_NETWORK_UNITS - 2 * width, 0)
        random = np.random.default_rng(self.placement.seed).standard_normal((len(A), spare_units)) / spread
        return NetworkMean(
            A_hidden=np.hstack([A, -A, random]),
            b_hidden=np.concatenate([b, -b, np.zeros(spare_units)]),
            A=np.vstack([np.eye(width), -np.eye(width), np.zeros((spare_units, width))]),
            b=np.zeros(width),
        )
