"""The multi-view deep GP of Zhu, Zhao and Sun."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gpflow
import numpy as np
import tensorflow as tf
from gpflux.layers import GPLayer

from mvdgp_tf.data.views import Views
from mvdgp_tf.inference.natural_gradient import NaturalGradient
from mvdgp_tf.layers import gp_layer, posterior
from mvdgp_tf.layers.concatenate import Gaps, ViewConcatenate, spread_of
from mvdgp_tf.layers.heads import ClassHead, Latent
from mvdgp_tf.layers.scaler import ViewScaler
from mvdgp_tf.models.architecture import build
from mvdgp_tf.models.draws import fixed_draws
from mvdgp_tf.models.layout import Layout
from mvdgp_tf.models.replicas import Shard, row_noise
from mvdgp_tf.models.storable import StorableModel
from mvdgp_tf.models.trainable import Terms
from mvdgp_tf.persistence.codec import decode_all, encode_all

Moments = Callable[[str, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]
"""From a layer's key and its input [S, N, D] to its marginal means and variances."""


class Frozen(NamedTuple):
    layers: dict[str, Any]
    draws: dict[str, tf.Tensor]
    memory: tuple[tf.Tensor, ...]
    """The fields of `Gaps` after the first."""


class MvDGP(StorableModel):
    """A stack of GP layers per view, joined into a shared stack that ends in a likelihood.

    `from_data` builds one from widths. This constructor takes ready-made GPflux `GPLayer` objects.

    :param view_layers: each view's stack, by name or as a list. An empty stack passes its view on as it is.
    :param shared_layers: the layers after the concatenation, the output layer last.
    :param num_data: the number of rows that the KL is spread over; by default, those that `fit` trains on.
    :param num_samples: per row in a training step.
    :param prediction_samples: the number of components of the predictive mixture, the paper's K.
    :param kl_weight: tempers the training loss. `elbo` always uses 1.
    :param natural_gradient: train q(u) by natural gradients with an adaptive rate, the rest by the optimiser.
    :param prediction_dtype: what fused layers predict in; by default the layers' own dtype.
    :param scalers: one per view; by default the views are used as they come.
    """

    def __init__(
        self,
        view_layers: Mapping[str, Sequence[GPLayer]] | Sequence[Sequence[GPLayer]],
        shared_layers: Sequence[GPLayer],
        likelihood: gpflow.likelihoods.Likelihood,
        num_data: int | None = None,
        *,
        concatenate: ViewConcatenate | None = None,
        num_samples: int = 1,
        prediction_samples: int = 32,
        kl_weight: float = 1.0,
        natural_gradient: bool = False,
        prediction_dtype: str | None = None,
        scalers: Sequence[ViewScaler] | None = None,
        seed: int = 0,
        name: str = "mvdgp",
    ) -> None:
        for option, count in (
            ("num_samples", num_samples),
            ("prediction_samples", prediction_samples),
            ("num_data", num_data),
        ):
            if count is not None and (count != int(count) or count < 1):
                raise ValueError(f"{option} must be a whole number from 1, not {count!r}.")
        if not kl_weight >= 0:
            raise ValueError(f"kl_weight must not be negative, but is {kl_weight}.")
        layout = Layout(view_layers, shared_layers, scalers)
        concatenate = concatenate or ViewConcatenate()
        concatenate._set_dtype_policy(layout.dtype)
        concatenate.build([(width,) for width in layout.view_widths])
        width = gp_layer.output_width(shared_layers[-1])
        super().__init__(
            layout.scalers, concatenate, likelihood, width, seed=seed, num_data=num_data, dtype=layout.dtype, name=name
        )
        self.layout = layout
        self.gp_layers = list(layout.layers.values())
        for layer in self.gp_layers:
            layer.built = True
        self.num_samples, self.prediction_samples = int(num_samples), int(prediction_samples)
        self.kl_weight, self.prediction_dtype = float(kl_weight), prediction_dtype or layout.dtype
        self.freezes_eagerly = not all(map(gp_layer.is_fused, self.gp_layers))
        self.cells_per_sample = max(self.cells_per_sample, *map(gp_layer.cells_per_row, self.gp_layers))
        self.natural_gradient = NaturalGradient(list(layout.distinct_layers().values())) if natural_gradient else None

    @classmethod
    def from_data(cls, views: Views, y: Any = None, **options: Any) -> "MvDGP":
        """Build a model that suits the data: scalers adapted to it, inducing points placed among it.

        The options are the fields of `Architecture`, the constructor's keywords, and `likelihood`: "auto",
        "gaussian", "bernoulli", "softmax", "robustmax", "poisson", "student_t" or a GPflow likelihood.
        """
        return build(cls, views, y, **options)

    @property
    def view_layers(self) -> dict[str, list[GPLayer]]:
        return {name: [self.layout.layers[key] for key in keys] for name, keys in self.layout.view_keys.items()}

    @property
    def shared_layers(self) -> list[GPLayer]:
        return [self.layout.layers[key] for key in self.layout.shared_keys]

    def named_parameters(self) -> dict[str, Any]:
        """Every GPflow parameter, under a name such as "words/layer_0/lengthscales"."""
        named = {
            f"{key}/{name}": parameter
            for key, layer in self.layout.layers.items()
            for name, parameter in gp_layer.named_parameters(layer).items()
        }
        return named | gp_layer.module_parameters(self.likelihood, "likelihood/")

    def named_variables(self) -> dict[str, tf.Variable]:
        named = {name: getattr(part, "unconstrained_variable", part) for name, part in self.named_parameters().items()}
        named |= super().named_variables()
        known = set(map(id, named.values()))
        rest = [variable for variable in self.variables if id(variable) not in known]
        return named | {f"inference/{index}": variable for index, variable in enumerate(rest)}

    def get_config(self) -> dict[str, Any]:
        options = ("num_samples", "prediction_samples", "kl_weight", "prediction_dtype", "seed", "name")
        return encode_all(
            {
                "view_layers": self.view_layers,
                "shared_layers": self.shared_layers,
                "likelihood": self.likelihood,
                "num_data": self.given_num_data,
                "noise_variance": self.concatenate.noise_variance,
                "scalers": [scaler.get_config() for scaler in self.scalers],
                "natural_gradient": self.natural_gradient is not None,
                **{option: getattr(self, option) for option in options},
            }
        )

    @classmethod
    def from_config(cls, config: Mapping[str, Any], custom_objects: Any = None) -> "MvDGP":
        """The same structure, with placeholder values."""
        options = decode_all(config)
        options["scalers"] = [ViewScaler.from_config(scaler) for scaler in options["scalers"]]
        return cls(concatenate=ViewConcatenate(options.pop("noise_variance")), **options)

    def _noise_widths(self) -> dict[str, int]:
        widths = {key: gp_layer.output_width(layer) for key, layer in list(self.layout.layers.items())[:-1]}
        joined = sum(self.layout.view_widths) if self.concatenate.noise_variance else 0
        return widths | {"concatenate": joined, "head": self.head.noise_width, "donor": 1}

    def _split_noise(self, noise: tf.Tensor) -> dict[str, tf.Tensor]:
        widths = self._noise_widths()
        return dict(zip(widths, tf.split(noise, list(widths.values()), axis=2), strict=True))

    def draw_noise(self, shard: Shard) -> dict[str, tf.Tensor]:
        shape = [self.num_samples, sum(self._noise_widths().values())]
        noise = row_noise(tf.random.stateless_normal, self.noise_key(), shard, shape, self.dtype)
        return self._split_noise(tf.transpose(noise, [1, 0, 2]))

    def _through(self, keys: Sequence[str], x: tf.Tensor, moments: Moments, draws: Mapping[str, Any]) -> tf.Tensor:
        for key in keys:
            mean, variance = moments(key, x)
            x = mean + tf.sqrt(variance) * draws[key]  # equation 12
        return x

    def _join_views(self, scaled: Sequence[tf.Tensor], moments: Moments, draws: Any, gaps: Gaps | None) -> tf.Tensor:
        # A first layer sees the same input in every sample, so it runs once per row.
        stacks = zip(self.layout.view_keys.values(), scaled, strict=True)
        return self.concatenate.join([self._through(keys, x[None], moments, draws) for keys, x in stacks], gaps)

    def _shared_stack(self, joined: tf.Tensor, moments: Moments, draws: Mapping[str, Any]) -> Latent:
        if self.concatenate.noise_variance:
            joined = self.concatenate.add_noise(joined, draws["concatenate"])
        *hidden, output = self.layout.shared_keys
        mean, variance = moments(output, self._through(hidden, joined, moments, draws))
        if self.head.noise_width and mean.shape[0] != draws["head"].shape[0]:
            mean = tf.tile(mean, [draws["head"].shape[0], 1, 1])
        return Latent(mean, variance, draws["head"])

    def training_terms(self, shard: Shard, noise: Mapping[str, tf.Tensor], complete: bool) -> Terms:
        """Equation 15: the expected log likelihood of each row, less the KL of every layer."""
        divergences = {}

        def moments(key: str, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            layer, (samples, _, width) = self.layout.layers[key], x.shape
            # Keyed by the layer, so that one that serves two views counts once.
            mean, variance, divergences[id(layer)] = self.layer_terms(
                layer, tf.reshape(x, [-1, width]), samples * self.shard_rows
            )
            return posterior.unflatten(mean, samples), posterior.unflatten(variance, samples)

        gaps = None
        if not complete:
            uniform = 0.5 * tf.math.erfc(noise["donor"][..., 0] * 0.5**0.5)
            gaps = self.concatenate.draw_gaps(self.presence(shard.views), uniform)
        joined = self._join_views(self.scaled(shard.views, complete, self.dtype), moments, noise, gaps)
        f = self._shared_stack(joined, moments, noise)
        fit = tf.reduce_mean(self.data_term(f, shard.y), 0)
        penalty = self.kl_weight * tf.add_n(list(divergences.values()))
        for parameter in self.cached("priors", self._parameters_with_priors):
            penalty -= tf.cast(parameter.log_prior_density(), penalty.dtype)
        return Terms(fit, penalty, joined[0], self.prediction_for_metrics(f))

    def _parameters_with_priors(self) -> list[gpflow.Parameter]:
        distinct = {id(part): part for part in self.named_parameters().values()}.values()
        return [part for part in distinct if getattr(part, "prior", None) is not None and part.trainable]

    def layer_terms(self, layer: GPLayer, x: tf.Tensor, rows: int) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        return gp_layer.moments_and_kl(layer, x, rows)

    def data_term(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        return self.in_units_of_y(self.head.expected_log_density, f, y)

    def optimised_variables(self) -> list[tf.Variable]:
        natural = {id(variable) for variable in getattr(self.natural_gradient, "handled_variables", ())}
        return [variable for variable in self.free_variables() if id(variable) not in natural]

    def update_weights(self, gradients: list[tf.Tensor], variables: list[tf.Variable], num_data: tf.Tensor) -> None:
        by_variable = dict(zip(map(id, variables), gradients, strict=True))
        if self.natural_gradient is not None:
            handled = self.natural_gradient.handled_variables
            self.natural_gradient.apply([by_variable[id(variable)] for variable in handled], num_data)
        if optimised := self.optimised_variables():
            super().update_weights([by_variable[id(variable)] for variable in optimised], optimised, num_data)

    def _fixed_draws(self, dtype: Any) -> dict[str, tf.Tensor]:
        draws = fixed_draws(self.prediction_samples, sum(self._noise_widths().values()), self.seed)
        return self._split_noise(tf.constant(draws, dtype))

    def head_draws(self, dtype: Any) -> tf.Tensor:
        return self._fixed_draws(dtype)["head"]

    def freeze_layer(self, key: str) -> Any:
        first_layers = {keys[0] for keys in self.layout.view_keys.values() if keys}
        return posterior.freeze(self.layout.layers[key], self.prediction_dtype, rotate=key not in first_layers)

    def freeze(self) -> Frozen:
        layers = {key: self.freeze_layer(key) for key in self.layout.layers}
        return Frozen(layers, self._fixed_draws(self.prediction_dtype), ())

    def freeze_memory(self, frozen: Frozen) -> Frozen:
        """Add what missing views need. Donors are spread evenly over the predictions for the remembered rows."""
        rows = tf.cast(self.concatenate.remembered(), self.prediction_dtype)
        draws = {key: tf.zeros_like(part[:1]) for key, part in frozen.draws.items()}
        mean = self._shared_stack(rows[None], self._frozen_moments(frozen), draws).mean[0]
        by_class = isinstance(self.head, ClassHead) and self.head.width > 1
        order = tf.argsort(tf.cast(tf.argmax(mean, 1), mean.dtype) if by_class else mean[:, 0], stable=True)
        samples = self.prediction_samples
        chosen = tf.gather(order, (2 * np.arange(samples, dtype=np.int32) + 1) * tf.size(order) // (2 * samples))
        return frozen._replace(memory=(tf.gather(rows, chosen)[:, None], *spread_of(rows)))

    def _frozen_moments(self, frozen: Frozen) -> Moments:
        return lambda key, x: posterior.frozen_moments(self.layout.layers[key], frozen.layers[key], x)

    def latent(self, frozen: Frozen, views: Sequence[tf.Tensor], complete: bool) -> tuple[Latent, tf.Tensor]:
        moments = self._frozen_moments(frozen)
        gaps = None if complete else Gaps(self.presence(views), *frozen.memory)
        joined = self._join_views(self.scaled(views, complete, self.prediction_dtype), moments, frozen.draws, gaps)
        return self._shared_stack(joined, moments, frozen.draws), joined

    def kl_by_layer(self) -> dict[str, float]:
        """KL[q(u) || p(u)] of each layer."""
        divergences = {}
        for key, layer in self.layout.distinct_layers().items():
            with gp_layer.layer_precision(layer):
                divergences[key] = float(layer.prior_kl())
        return divergences

    def elbo(self, views: Views, y: Any = None, batch_size: int | None = None) -> float:
        """Equation 15 for these rows, with the prediction's fixed draws: their expected log likelihood less the KL."""

        def read(shard: Shard, f: Latent, joined: tf.Tensor) -> tf.Tensor:
            fit = self.in_units_of_y(self.head.expected_log_density, f, shard.y)
            return tf.cast(tf.reduce_mean(fit, 0), tf.float64)

        fits = self.map_rows("elbo", read, self.source(views, y).map(self.check_rows), batch_size)
        return float(fits.sum()) - sum(self.kl_by_layer().values())
