"""The model's bound and its training step. N counts rows, Q latent dimensions and D a view's columns."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import tensorflow as tf

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.inference.natural_gradient import NaturalGradient
from mvdgp_tf.layers.gp_layer import FusedGPLayer, named_parameters
from mvdgp_tf.models.gplvm.decoder import Decoder, Frozen, expected_log_likelihood, expected_squared_errors
from mvdgp_tf.models.gplvm.latents import AdamState, LatentTable, latent_kl, maximise, unpack
from mvdgp_tf.models.replicas import Result, Shard, row_noise
from mvdgp_tf.models.trainable import BatchModel, Terms
from mvdgp_tf.persistence import archive, compiled

_LOCAL_RATE = 0.7

Draws = Sequence[Sequence[tf.Tensor]]
"""For each view, standard normal draws [S, N or 1, width] for each hidden layer."""


@dataclass(frozen=True)
class Design:
    """All that shapes the model, besides its views. `DeepGPLVM` documents the fields."""

    num_data: int
    n_components: int
    hidden_layers: tuple[int, ...]
    num_inducing: int
    covariance: str
    rate: str | float
    local_steps: int
    seed: int


class LatentModel(BatchModel):
    """A q(x) for every training row and a `Decoder` for every view. `fit` takes the `NumberedRows` of those rows.

    `loss` is the negative bound per row, in the data's units.
    """

    likelihood, kl_weight = "gaussian", 1.0
    num_samples, prediction_samples = 1, 32

    def __init__(self, schemas: Sequence[ViewSchema], design: Design) -> None:
        super().__init__(schemas, design.seed, design.num_data, dtype="float64", name="deep_gplvm")
        self.design = design
        self.decoders = [
            Decoder(
                (design.n_components, *design.hidden_layers, schema.width),
                design.num_inducing,
                design.num_data,
                design.covariance,
            )
            for schema in schemas
        ]
        self.latents = LatentTable(design.num_data, design.n_components)
        self.natural_gradient = NaturalGradient(self.gp_layers, design.rate)

    @property
    def gp_layers(self) -> list[FusedGPLayer]:
        return [layer for decoder in self.decoders for layer in decoder.gp_layers]

    def get_config(self) -> dict[str, Any]:
        return {"schemas": [schema.get_config() for schema in self.schemas], "design": asdict(self.design)}

    def named_variables(self) -> dict[str, tf.Variable]:
        """Every variable, under the name that a file gives it."""
        named = {name: parameter.unconstrained_variable for name, parameter in self._layer_parameters().items()}
        for schema, decoder in zip(self.schemas, self.decoders, strict=True):
            named |= {f"{schema.name}/centre": decoder.centre, f"{schema.name}/scale": decoder.scale}
            named[f"{schema.name}/excess_noise"] = decoder.excess_noise.unconstrained_variable
        named |= {f"latents/{name}": part for name, part in zip(AdamState._fields, self.latents.columns, strict=True)}
        named |= {f"natural_gradient/{index}": part for index, part in enumerate(self.natural_gradient.variables)}
        if self.optimizer is not None:
            named |= {f"optimizer/{index}": part for index, part in enumerate(self.build_optimizer())}
        return named | {"step": self.step}

    def to_archive(self) -> tuple[dict[str, Any], archive.Arrays]:
        config = {**self.get_config(), "optimizer": self.optimizer and compiled.describe_optimizer(self.optimizer)}
        return config, {name: variable.numpy() for name, variable in self.named_variables().items()}

    @classmethod
    def from_archive(cls, config: Mapping[str, Any], arrays: archive.Arrays) -> "LatentModel":
        design = Design(**{**config["design"], "hidden_layers": tuple(config["design"]["hidden_layers"])})
        model = cls([ViewSchema.from_config(schema) for schema in config["schemas"]], design)
        if config["optimizer"]:
            model.compile(compiled.build_optimizer(config["optimizer"]))
        archive.restore(model.named_variables(), arrays)
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_archive, self.to_archive()

    def __deepcopy__(self, memo: dict[int, Any]) -> "LatentModel":
        return self.from_archive(*self.to_archive())

    def _layer_keys(self) -> list[str]:
        depths = range(len(self.design.hidden_layers) + 1)
        return [f"{schema.name}/layer_{depth}" for schema in self.schemas for depth in depths]

    def _layer_parameters(self) -> dict[str, Any]:
        layers = zip(self._layer_keys(), self.gp_layers, strict=True)
        return {f"{key}/{name}": part for key, layer in layers for name, part in named_parameters(layer).items()}

    def named_parameters(self) -> dict[str, Any]:
        """The values worth watching, under names such as "view0/layer_0/lengthscales" and "view0/noise"."""
        rates = zip(self._layer_keys(), self.natural_gradient.last_rates.numpy(), strict=False)
        noises = {
            f"{schema.name}/noise": part.noise() for schema, part in zip(self.schemas, self.decoders, strict=True)
        }
        return self._layer_parameters() | {f"{key}/rate": rate for key, rate in rates} | noises

    def kl_by_layer(self) -> dict[str, float]:
        """KL[q(u) || p(u)] of each layer."""
        return {key: float(layer.prior_kl()) for key, layer in zip(self._layer_keys(), self.gp_layers, strict=True)}

    @property
    def draws_per_sample(self) -> int:
        return len(self.decoders) * sum(self.design.hidden_layers)

    def split_draws(self, draws: tf.Tensor) -> Draws:
        """From [S, N or 1, `draws_per_sample`]."""
        widths = list(self.design.hidden_layers)
        if not widths:
            return [()] * len(self.decoders)
        return [tf.split(part, widths, axis=2) for part in tf.split(draws, len(self.decoders), axis=2)]

    def standardise(self, views: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return [decoder.standardise(view) for decoder, view in zip(self.decoders, views, strict=True)]

    def errors(
        self, frozen: Sequence[Frozen], packed: tf.Tensor, ys: Sequence[tf.Tensor], draws: Draws
    ) -> list[tuple[tf.Tensor, tf.Tensor]]:
        """Each view's `expected_squared_errors`, for standardised rows and their packed q(x)."""
        mean, variance = unpack(packed)
        return [
            expected_squared_errors(y, *decoder.moments(parts, mean, variance, own_draws))
            for decoder, parts, y, own_draws in zip(self.decoders, frozen, ys, draws, strict=True)
        ]

    def row_bounds(self, frozen: Sequence[Frozen], packed: tf.Tensor, ys: Sequence[tf.Tensor], draws: Draws) -> Any:
        """E log p(y | f) - KL[q(x) || p(x)] of each row, [N], in the data's units."""
        bound = -latent_kl(packed)
        for decoder, parts, view in zip(self.decoders, frozen, self.errors(frozen, packed, ys, draws), strict=True):
            errors, observed = view
            bound += expected_log_likelihood(errors, observed, parts.noise)
            bound -= tf.linalg.matvec(observed, tf.math.log(decoder.scale))
        return bound

    def optimised_variables(self) -> list[tf.Variable]:
        natural = set(map(id, self.natural_gradient.handled_variables))
        return [variable for variable in self.free_variables() if id(variable) not in natural]

    def draw_noise(self, shard: Shard) -> tuple[Draws, Draws]:
        """Draws for the local steps, and others for the global one: q(x) fitted to a draw would flatter it."""
        shape = [2, self.draws_per_sample]
        noise = row_noise(tf.random.stateless_normal, self.noise_key(), shard, shape, tf.float64)
        return self.split_draws(noise[None, :, 0]), self.split_draws(noise[None, :, 1])

    def train_step(self, shard: Shard, num_data: tf.Tensor, complete: bool) -> Result:
        """The paper's loop: fit the batch's q(x), then step in q(u) and in the kernels' parameters."""
        rows, ys = tf.cast(shard.y[:, 0], tf.int64), self.standardise(shard.views)
        local_draws, global_draws = self.draw_noise(shard)
        rates = tf.fill([self.design.local_steps], tf.constant(_LOCAL_RATE, tf.float64))
        with tf.GradientTape() as tape:
            frozen = [decoder.freeze(pooled=complete) for decoder in self.decoders]
            with tape.stop_recording():
                state = maximise(lambda q: self.row_bounds(frozen, q, ys, local_draws), self.latents.read(rows), rates)
            divergence = tf.add_n([decoder.prior_kl() for decoder in self.decoders])
            terms = Terms(self.row_bounds(frozen, state.values, ys, global_draws), divergence)
            loss = self.shard_loss(shard, terms, num_data)
        natural, others = self.natural_gradient.handled_variables, self.optimised_variables()
        natural_gradients, other_gradients = tape.gradient(loss, (natural, others))
        # After half a pass most rows have a new q(x), and older gradients point to an optimum that has moved on.
        half_pass = 0.5 * num_data / tf.cast(shard.global_rows, tf.float64)
        self.natural_gradient.apply(natural_gradients, num_data, half_pass)
        if others:
            self.update_weights(other_gradients, others, num_data)
        return Result((loss, tf.reduce_sum(terms.fit)), (rows, state))

    def after_step(self, rows: tuple[tf.Tensor, AdamState]) -> None:
        self.latents.write(*rows)

    def guarded_variables(self) -> list[tf.Variable]:
        # Copies of every q(x) would make a step's cost grow with the rows, and a q(x) refuses bad steps by itself.
        local = set(map(id, self.latents.variables))
        return [variable for variable in self.all_variables() if id(variable) not in local]
