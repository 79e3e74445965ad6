"""A model's description in widths, and the model built from it for given data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow.inducing_variables import InducingPoints, SharedIndependentInducingVariables

from mvdgp_tf.data.sources import as_source, training_rows
from mvdgp_tf.data.summary import summarise
from mvdgp_tf.data.views import AnyViews
from mvdgp_tf.heads import head_class, make_likelihood
from mvdgp_tf.layers.concatenate import ViewConcatenate
from mvdgp_tf.layers.gp_layer import FusedGPLayer
from mvdgp_tf.layers.mean_functions import NetworkMean
from mvdgp_tf.layers.parameters import on_log_scale
from mvdgp_tf.layers.precision import precision
from mvdgp_tf.layers.scaler import ViewScaler
from mvdgp_tf.models import start
from mvdgp_tf.models.plan import Shape, default_architecture

KERNELS = {"rbf": gpflow.kernels.RBF, "matern32": gpflow.kernels.Matern32, "matern52": gpflow.kernels.Matern52}
MEAN_FUNCTIONS = ("zero", "linear", "network")
_NETWORK_UNITS = 64
_MOST_INDUCING_CELLS = 12_800_000
"""Inducing points are dense however sparse a view is, and a step holds about a dozen arrays of their size."""
_HIDDEN_DEVIATION = 0.1
"""Hidden layers start almost deterministic, so that the signal reaches the output."""


@dataclass(frozen=True)
class Architecture:
    """The options of `MvDGP.from_data`. Those that are left out follow from the data's shape."""

    view_layers: Mapping[str, Sequence[int]] | Sequence[int]
    """The widths of each view's layers by name, or one tuple for all views. () passes a view on as it is."""
    shared_layers: Sequence[int]
    """Hidden widths after the concatenation. The output layer is always added."""
    num_inducing: int
    """Per layer, and at most the number of rows."""
    covariance: str
    """Of q(u): "full" per output, "shared" by a layer's outputs, or "diagonal"."""
    mean_function: str
    """Of the hidden layers: "zero", "linear", or "network" for the layer's DNN block."""
    kernel: str | Callable[[int], gpflow.kernels.Kernel]
    """"rbf", "matern32", "matern52", or a function from a layer's input width to any GPflow kernel."""
    dtype: str
    num_samples: int
    prediction_samples: int

    def __post_init__(self) -> None:
        if self.mean_function not in MEAN_FUNCTIONS:
            raise ValueError(f"mean_function must be one of {MEAN_FUNCTIONS}, not {self.mean_function!r}.")
        if not callable(self.kernel) and self.kernel not in KERNELS:
            raise ValueError(f"kernel must be one of {tuple(KERNELS)} or a function of a width, not {self.kernel!r}.")
        if self.dtype not in ("float32", "float64"):
            raise ValueError(f"dtype must be 'float32' or 'float64', not {self.dtype!r}.")
        _check_widths("num_inducing", [self.num_inducing])
        _check_widths("shared_layers", self.shared_layers)

    def widths_by_view(self, names: Sequence[str]) -> dict[str, Sequence[int]]:
        given = self.view_layers if isinstance(self.view_layers, Mapping) else dict.fromkeys(names, self.view_layers)
        if set(given) != set(names):
            raise ValueError(f"view_layers names the views {sorted(given)}, but the data has {sorted(names)}.")
        return {name: _check_widths(f"view_layers[{name!r}]", given[name]) for name in names}


def build(model_class: Any, views: AnyViews, y: Any, *, likelihood: Any = "auto", seed: int = 0, **options: Any) -> Any:
    """See `MvDGP.from_data`."""
    source = as_source(views, y, num_data=options.get("num_data"))
    rows = training_rows(source)
    summary = summarise(source)
    scalers = [ViewScaler.adapted(*pair) for pair in zip(source.schemas, summary.views, strict=True)]
    likelihood = make_likelihood(likelihood, summary)
    outputs = head_class(likelihood).latent_width(likelihood, len(summary.y.mean))

    chosen = {item.name: options.pop(item.name, None) for item in fields(Architecture)}
    chosen["dtype"] = chosen["dtype"] and tf.as_dtype(chosen["dtype"]).name
    defaults = default_architecture(Shape.of(rows, scalers, likelihood, outputs))
    widest = max(scaler.width for scaler in scalers)
    defaults["num_inducing"] = min(defaults["num_inducing"], max(_MOST_INDUCING_CELLS // widest, 32))
    if callable(chosen["kernel"]):  # GPflow's own conditional would factorise Kuu in float32, which often fails
        defaults["dtype"] = "float64"
    design = Architecture(**defaults | {name: choice for name, choice in chosen.items() if choice is not None})
    design = replace(design, num_inducing=min(design.num_inducing, rows))

    sample = source.sample(start.sample_size(sum(scaler.width for scaler in scalers), design.num_inducing), seed)
    builder = _Builder(design, rows, seed)
    view_layers, joined = {}, []
    widths = design.widths_by_view([schema.name for schema in source.schemas])
    with start.one_blas_thread():
        for scaler, raw in zip(scalers, sample.dense().views, strict=True):
            x, present = scaler.call(raw).numpy(), ~np.isnan(raw).all(1)
            view_layers[scaler.schema.name], x = builder.hidden_stack(widths[scaler.schema.name], x, present)
            joined.append(x)
        concatenate = options.get("concatenate") or ViewConcatenate()
        x = concatenate.join_samples([tf.constant(part[None]) for part in joined])[0].numpy()
        shared_layers, x = builder.hidden_stack(design.shared_layers, x, np.ones(sample.num_rows, bool))
        shared_layers.append(builder.layer(x, outputs, None))

    samples = {"num_samples": design.num_samples, "prediction_samples": design.prediction_samples}
    model = model_class(view_layers, shared_layers, likelihood, scalers=scalers, seed=seed, **samples, **options)
    sample.map(model.check_rows)
    model.gaps.remember(np.hstack(joined))
    if model.head.scales_targets:
        model.target_scaler.adapt(summary.y)
    return model


@dataclass(frozen=True)
class _Builder:
    design: Architecture
    rows: int
    seed: int

    def hidden_stack(
        self, widths: Sequence[int], x: np.ndarray, present: np.ndarray
    ) -> tuple[list[FusedGPLayer], np.ndarray]:
        """Layers that each start as a projection on their input's principal components, and the stack's output."""
        layers = []
        for width in widths:
            seen = x if present.all() or not present.any() else x[present]
            A, b = start.principal_map(seen, width, self.seed)
            layers.append(self.layer(seen, width, (A, b)))
            x = x @ A + b
        return layers, x

    def layer(self, x: np.ndarray, width: int, projection: tuple[np.ndarray, np.ndarray] | None) -> FusedGPLayer:
        design = self.design
        Z = start.inducing_points(x, design.num_inducing, self.seed)
        has_mean = projection is not None and design.mean_function != "zero"
        with precision(design.dtype):
            layer = FusedGPLayer(
                gpflow.kernels.SharedIndependent(self._kernel(x, 0.1 if has_mean else 1.0), width),
                SharedIndependentInducingVariables(InducingPoints(Z)),
                self.rows,
                self._mean(x, *projection) if projection and has_mean else gpflow.mean_functions.Zero(width),
                covariance=design.covariance,
            )
            if projection is not None:
                layer.q_sqrt.assign(_HIDDEN_DEVIATION * layer.q_sqrt)
            if projection is not None and not has_mean:
                # Without a mean, q(u) itself starts at the projection: a ridge fit of L q_mu to its values at Z.
                gram = layer.base_kernel(layer.Z).numpy().astype(float) + layer.jitter * np.eye(len(Z))
                weights = np.linalg.solve(gram + 0.01 * np.eye(len(Z)), Z @ projection[0] + projection[1])
                layer.q_mu.assign(np.linalg.cholesky(gram + 1e-4 * np.eye(len(Z))).T @ weights)
        return layer

    def _kernel(self, x: np.ndarray, variance: float) -> gpflow.kernels.Kernel:
        if callable(self.design.kernel):
            return self.design.kernel(x.shape[1])
        kernel = KERNELS[self.design.kernel]()
        kernel.variance = on_log_scale(variance)
        kernel.lengthscales = on_log_scale(np.full(x.shape[1], start.spread(x)))
        return kernel

    def _mean(self, x: np.ndarray, A: np.ndarray, b: np.ndarray) -> gpflow.mean_functions.MeanFunction:
        if self.design.mean_function == "linear":
            mean = gpflow.mean_functions.Linear(A, b)
            # Adam moves every weight alike, so a wide view's weights must take smaller steps.
            step = tfp.bijectors.Scale(gpflow.default_float()(1.0 / max(start.spread(x), 1.0)))
            mean.A = gpflow.Parameter(A, transform=step)
            return mean
        # relu(h) - relu(-h) = h, so the network too starts as the projection.
        width = A.shape[1]
        spare = max(_NETWORK_UNITS - 2 * width, 0)
        random = np.random.default_rng(self.seed).standard_normal((len(A), spare)) / start.spread(x)
        readout = np.vstack([np.eye(width), -np.eye(width), np.zeros((spare, width))])
        return NetworkMean(
            np.hstack([A, -A, random]), np.concatenate([b, -b, np.zeros(spare)]), readout, np.zeros(width)
        )


def _check_widths(option: str, widths: object) -> Sequence[int]:
    if not isinstance(widths, list | tuple) or not all(isinstance(w, int | np.integer) and w > 0 for w in widths):
        raise ValueError(f"{option} takes positive whole numbers, as a tuple for widths, not {widths!r}.")
    return [int(width) for width in widths]
