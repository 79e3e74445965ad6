"""The model's bound and its training step. N counts rows, Q latent dimensions and D a view's columns.

The method is that of Hensman, Damianou and Lawrence, "Deep Gaussian Processes for Large Datasets".
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.engine.draws import fixed_draws
from mvdgp_tf.engine.model import ViewModel
from mvdgp_tf.engine.replicas import Shard, row_noise
from mvdgp_tf.engine.trainer import Terms
from mvdgp_tf.inference.natural_gradient import NaturalGradient
from mvdgp_tf.layers.gp_layer import FusedGPLayer
from mvdgp_tf.layers.parameters import named_parameters, own_variables
from mvdgp_tf.models.gplvm.decoder import Decoder, DecoderPosterior, expected_log_likelihood, expected_squared_errors
from mvdgp_tf.models.gplvm.latents import AdamState, LatentTable, latent_kl, maximise, unpack
from mvdgp_tf.persistence import archive, models

SEARCH_SAMPLES = 4
"""The draws through the hidden layers where a rough answer will do, as in the search for a row's q(x)."""

_ANCHORS = 1000  # training rows from whose q(x) the search for a new row's may start
_LOCAL_RATE = 0.7  # a step on q(x) moves its mean by about so many standard deviations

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


class LatentPosterior(NamedTuple):
    """What the queries need and the rows do not change."""

    decoders: list[DecoderPosterior]
    anchors: tf.Tensor  # [A, 2 Q], the packed q(x) of some training rows
    decoded: list[tf.Tensor]  # [A, D] per view, their standardised means


class LatentModel(ViewModel):
    """A q(x) for every training row and a `Decoder` for every view. `fit` takes the `NumberedRows` of those rows.

    `loss` is the negative bound per row, in the data's units.

    :param schemas: The views.
    :param design: The model's shape, and how it steps.
    :param whole_rows: For each view, whether a training row has all its cells or none. Then steps cost far less.
    """

    likelihood = "gaussian"
    kl_weight = 1.0
    num_samples = 1
    prediction_samples = 32
    prediction_rows = 128  # keeps psi2 in the processor's cache

    def __init__(self, schemas: Sequence[ViewSchema], design: Design, whole_rows: Sequence[bool] = ()) -> None:
        super().__init__(schemas, design.seed, design.num_data, dtype="float64", name="deep_gplvm")
        self.design = design
        self.whole_rows = tuple(whole_rows) or (False,) * len(schemas)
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
        self.inference: NaturalGradient = NaturalGradient(self.gp_layers, design.rate)
        # After half a pass most rows have a new q(x), and older gradients point to an optimum that has moved on.
        self.inference.stale_passes = 0.5

    @property
    def natural_gradient(self) -> NaturalGradient:
        """The optimiser of every layer's q(u)."""
        return self.inference

    @property
    def gp_layers(self) -> list[FusedGPLayer]:
        """All layers, view by view."""
        return [layer for decoder in self.decoders for layer in decoder.gp_layers]

    def get_config(self) -> dict[str, Any]:
        """Describe the model's structure.

        :return: Its views and its design, as JSON holds them.
        """
        return {"schemas": [schema.get_config() for schema in self.schemas], "design": asdict(self.design)}

    def named_variables(self) -> dict[str, tf.Variable]:
        """List every variable.

        :return: The variables, under the names that a file gives them.
        """
        named = {name: part.unconstrained_variable for name, part in named_parameters(self._layers_by_key()).items()}
        for schema, decoder in zip(self.schemas, self.decoders, strict=True):
            named |= own_variables(decoder, schema.name)
            named[f"{schema.name}/excess_noise"] = decoder.excess_noise.unconstrained_variable
        named |= {f"latents/{name}": part for name, part in zip(AdamState._fields, self.latents.columns, strict=True)}
        return named | self.inference.named_state() | {"step": self.step}

    def to_archive(self, include_optimizer: bool = True) -> tuple[dict[str, Any], archive.Arrays]:
        """Describe the model for a file.

        :param include_optimizer: Whether to keep Adam's settings and state.
        :return: The settings as JSON, and the arrays by name.
        """
        settings = (include_optimizer and models.describe_compile(self)) or {}
        return {**self.get_config(), "optimizer": settings.get("optimizer")}, models.stored_arrays(self, bool(settings))

    @classmethod
    def from_archive(cls, config: Mapping[str, Any], arrays: archive.Arrays) -> "LatentModel":
        """Rebuild a model from a file.

        :param config: The settings that `to_archive` gave.
        :param arrays: Its arrays.
        :return: The model, with its values.
        """
        design = Design(**{**config["design"], "hidden_layers": tuple(config["design"]["hidden_layers"])})
        model = cls([ViewSchema.from_config(schema) for schema in config["schemas"]], design)
        models.restore(model, config["optimizer"] and config, arrays)
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_archive, self.to_archive()

    def __deepcopy__(self, memo: dict[int, Any]) -> "LatentModel":
        return self.from_archive(*self.to_archive())

    def _layers_by_key(self) -> dict[str, FusedGPLayer]:
        views = zip(self.view_names, self.decoders, strict=True)
        return {f"{name}/layer_{depth}": layer for name, part in views for depth, layer in enumerate(part.gp_layers)}

    def named_parameters(self) -> dict[str, Any]:
        """List the values worth watching.

        :return: The values, under names such as "view0/layer_0/lengthscales" and "view0/noise".
        """
        rates = zip(self._layers_by_key(), self.natural_gradient.last_rates.numpy(), strict=False)
        noises = {
            f"{schema.name}/noise": part.noise() for schema, part in zip(self.schemas, self.decoders, strict=True)
        }
        return named_parameters(self._layers_by_key()) | {f"{key}/rate": rate for key, rate in rates} | noises

    def kl_by_layer(self) -> dict[str, float]:
        """Compute KL[q(u) || p(u)] of each layer.

        :return: The divergences, under names such as "view0/layer_0".
        """
        return {key: float(layer.prior_kl()) for key, layer in self._layers_by_key().items()}

    @property
    def draws_per_sample(self) -> int:
        """The standard normal numbers that one sample of all hidden layers takes."""
        return len(self.decoders) * sum(self.design.hidden_layers)

    def split_draws(self, draws: tf.Tensor) -> Draws:
        """Deal draws out to the hidden layers.

        :param draws: Standard normal, [S, N or 1, `draws_per_sample`].
        :return: Those of each view's layers.
        """
        widths = list(self.design.hidden_layers)
        if not widths:
            return [()] * len(self.decoders)
        return [tf.split(part, widths, axis=2) for part in tf.split(draws, len(self.decoders), axis=2)]

    def standardise(self, views: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Scale rows for the decoders.

        :param views: The rows in the data's units, [N, D] for each view.
        :return: The standardised rows, in the same shapes.
        """
        return [decoder.standardise(view) for decoder, view in zip(self.decoders, views, strict=True)]

    def errors(
        self, decoders: Sequence[DecoderPosterior], packed: tf.Tensor, ys: Sequence[tf.Tensor], draws: Draws
    ) -> list[tuple[tf.Tensor, tf.Tensor]]:
        """Compare rows with what the decoders make of their q(x).

        :param decoders: Each decoder's `posterior`.
        :param packed: The rows' q(x), [N, 2 Q].
        :param ys: The standardised rows, [N, D] for each view.
        :param draws: For the hidden layers.
        :return: Each view's `expected_squared_errors`.
        """
        mean, variance = unpack(packed)
        return [
            expected_squared_errors(y, *decoder.moments(parts, mean, variance, own_draws))
            for decoder, parts, y, own_draws in zip(self.decoders, decoders, ys, draws, strict=True)
        ]

    def row_bounds(
        self, decoders: Sequence[DecoderPosterior], packed: tf.Tensor, ys: Sequence[tf.Tensor], draws: Draws
    ) -> tf.Tensor:
        """Compute E log p(y | f) - KL[q(x) || p(x)].

        :param decoders: Each decoder's `posterior`.
        :param packed: The rows' q(x), [N, 2 Q].
        :param ys: The standardised rows, [N, D] for each view.
        :param draws: For the hidden layers.
        :return: Each row's part of the bound, in the data's units, [N].
        """
        bound = -latent_kl(packed)
        for decoder, parts, view in zip(self.decoders, decoders, self.errors(decoders, packed, ys, draws), strict=True):
            errors, observed = view
            bound += expected_log_likelihood(errors, observed, parts.noise)
            bound -= tf.linalg.matvec(observed, tf.math.log(decoder.scale))
        return bound

    def draw_noise(self, shard: Shard) -> tuple[Draws, Draws]:
        """Draw a training step's noise.

        :param shard: This replica's rows.
        :return: Draws for the local steps, and others for the global one: q(x) fitted to a draw would flatter it.
        """
        shape = [2, self.draws_per_sample]
        noise = row_noise(tf.random.stateless_normal, self.noise_key(), shard, shape, tf.float64)
        return self.split_draws(noise[None, :, 0]), self.split_draws(noise[None, :, 1])

    def training_terms(self, shard: Shard, noise: tuple[Draws, Draws]) -> Terms:
        """Run the paper's loop: fit the batch's q(x), then give the bound in which q(u) and the kernels take a step.

        :param shard: This replica's rows, whose target is their number.
        :param noise: What `draw_noise` gave.
        :return: The rows' bounds, the layers' KL, and the new q(x) for `after_step`.
        """
        rows = tf.cast(shard.y[:, 0], tf.int64)
        ys = self.standardise(shard.views)
        rates = tf.fill([self.design.local_steps], tf.constant(_LOCAL_RATE, tf.float64))
        decoders = [part.posterior(pooled=whole) for part, whole in zip(self.decoders, self.whole_rows, strict=True)]
        fixed = tf.nest.map_structure(lambda x: tf.stop_gradient(x) if isinstance(x, tf.Tensor) else x, decoders)
        state = maximise(lambda q: self.row_bounds(fixed, q, ys, noise[0]), self.latents.read(rows), rates)
        divergence = tf.add_n([decoder.prior_kl() for decoder in self.decoders])
        return Terms(self.row_bounds(decoders, state.values, ys, noise[1]), divergence, (rows, state))

    def after_step(self, rows: tuple[tf.Tensor, AdamState]) -> None:
        """Keep a batch's new q(x).

        :param rows: The rows' numbers and their state.
        """
        self.latents.write(*rows)

    def unguarded_variables(self) -> list[tf.Variable]:
        """List what is not copied for going back after a step that was not finite.

        :return: The rows' q(x) and their optimiser's state.
        """
        # Copies of every q(x) would make a step's cost grow with the rows, and a q(x) refuses bad steps by itself.
        return self.latents.variables

    def prediction_draws(self, samples: int | None = None) -> Draws:
        """Give the fixed draws that make predictions repeatable, and the same for every row.

        :param samples: S; by default `prediction_samples`.
        :return: Those of each view's hidden layers.
        """
        draws = fixed_draws(samples or self.prediction_samples, self.draws_per_sample, self.seed)
        return self.split_draws(tf.constant(draws))

    def posterior(self) -> LatentPosterior:
        """Compute once what the queries need and the rows do not change.

        :return: The decoders' parameters, and the training rows from which a search may start.
        """
        decoders = [decoder.posterior() for decoder in self.decoders]
        count = self.design.num_data
        anchors = self.latents.read(np.linspace(0, count - 1, min(count, _ANCHORS)).round().astype(int)).values
        views = zip(self.decoders, decoders, self.prediction_draws(SEARCH_SAMPLES), strict=True)
        decoded = [decoder.mean(parts, *unpack(anchors), draws) for decoder, parts, draws in views]
        return LatentPosterior(decoders, anchors, decoded)
