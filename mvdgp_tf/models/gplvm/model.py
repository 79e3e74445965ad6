"""The model's bound and its training step. N counts rows, Q latent dimensions and D a view's columns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.sources import Rows
from mvdgp_tf.inference.natural_gradient import NaturalGradient
from mvdgp_tf.models.feed import DivergenceGuard
from mvdgp_tf.models.gplvm.decoder import Decoder, Frozen, expected_log_likelihood, expected_squared_errors
from mvdgp_tf.models.gplvm.latents import AdamState, LatentTable, latent_kl, maximise, unpack
from mvdgp_tf.models.replicas import Result, Shard, row_noise
from mvdgp_tf.models.trainable import BatchModel, Terms

_LOCAL_RATE = 0.05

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


class NumberedRows(Rows):
    """Training rows whose target is their number, which finds their q(x)."""

    @classmethod
    def of(cls, rows: Rows) -> "NumberedRows":
        return cls(rows.schemas, rows.views, np.arange(rows.num_rows, dtype=float)[:, None], rows.weights)

    def parts(self, batch_size: int, seed: Sequence[int] | None = None) -> Iterator[Rows]:
        # Batches of even sizes: a last one of a few rows would give a wild natural gradient.
        order = np.arange(self.num_rows) if seed is None else np.random.default_rng(seed).permutation(self.num_rows)
        return map(self.take, np.array_split(order, self.num_batches(batch_size)))


class LatentModel(BatchModel):
    """A q(x) for every training row and a `Decoder` for every view. `fit` takes the `NumberedRows` of those rows.

    `loss` is the negative bound per row, in the data's units.
    """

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
        layers = [layer for decoder in self.decoders for layer in decoder.gp_layers]
        self.natural_gradient = NaturalGradient(layers, design.rate)

    def get_config(self) -> dict[str, Any]:
        return {"schemas": [schema.get_config() for schema in self.schemas], "design": asdict(self.design)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "LatentModel":
        design = Design(**{**config["design"], "hidden_layers": tuple(config["design"]["hidden_layers"])})
        return cls([ViewSchema.from_config(schema) for schema in config["schemas"]], design)

    def named_parameters(self) -> dict[str, Any]:
        """Every GPflow parameter, under a name such as "view0/layer_0/lengthscales"."""
        return {
            f"{schema.name}/{name}": parameter
            for schema, decoder in zip(self.schemas, self.decoders, strict=True)
            for name, parameter in decoder.named_parameters().items()
        }

    def kl_by_layer(self) -> dict[str, float]:
        """KL[q(u) || p(u)] of each layer."""
        return {
            f"{schema.name}/layer_{depth}": float(layer.prior_kl())
            for schema, decoder in zip(self.schemas, self.decoders, strict=True)
            for depth, layer in enumerate(decoder.gp_layers)
        }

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
        return [variable for variable in self.trainable_variables if id(variable) not in natural]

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
        self.natural_gradient.apply(natural_gradients, num_data)
        if others:
            self.update_weights(other_gradients, others, num_data)
        return Result(loss, (rows, state))

    def after_step(self, rows: tuple[tf.Tensor, AdamState]) -> None:
        self.latents.write(*rows)

    def make_train_function(self, force: bool = False) -> Callable[[Any], dict[str, Any]]:
        # The guard's copies would make a step's cost grow with the rows, and a q(x) refuses bad steps by itself.
        local = set(map(id, self.latents.variables))
        shared = [variable for variable in self.variables if id(variable) not in local]
        self._runtime.guard = DivergenceGuard([*shared, *self.build_optimizer()])
        return super().make_train_function(force)
