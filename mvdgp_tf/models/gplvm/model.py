"""The model's bound and its training step. N counts rows, Q latent dimensions and D a view's columns.

The method is that of Hensman, Damianou and Lawrence, "Deep Gaussian Processes for Large Datasets".
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.sources import Rows
from mvdgp_tf.engine.draws import fixed_draws
from mvdgp_tf.engine.model import ViewModel
from mvdgp_tf.engine.replicas import Shard, row_noise
from mvdgp_tf.engine.reuse import GraphKey
from mvdgp_tf.engine.trainer import Terms
from mvdgp_tf.inference.natural_gradient import NaturalGradient
from mvdgp_tf.layers.equations import Moments
from mvdgp_tf.layers.gp_layer import FusedGPLayer
from mvdgp_tf.layers.parameters import named_parameters, own_variables
from mvdgp_tf.models.gplvm.decoder import Decoder, DecoderPosterior
from mvdgp_tf.models.gplvm.latents import AdamState, LatentTable, latent_kl, maximise, unpack
from mvdgp_tf.models.gplvm.likelihoods import Cells
from mvdgp_tf.persistence import archive, models

SEARCH_SAMPLES = 4
"""The draws through sampled layers where a rough answer will do, as in the search for a row's q(x)."""

ANCHORS = 1000
"""The places from which the search for a new row's q(x) may start."""

_LOCAL_RATE = 0.7  # a step on q(x) moves its mean by about so many standard deviations
_STALE_PASSES = 0.5  # by then most rows have a new q(x)
_STALE_DRIFT = 1e-3  # Adam's rate times the passes, by which the kernels and the inducing points have moved on

Draws = Sequence[Sequence[tf.Tensor]]
"""For each view, standard normal draws [S, N or 1, width] for each sampled layer."""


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
    likelihoods: tuple[str, ...] = ()
    """By view; none for Gaussian ones."""
    given_width: int = 0
    """The number of covariates. They are the last columns of a batch's target."""
    residual: bool = False
    """As for a `Decoder`."""


class _TrackingGradient(NaturalGradient):
    """Natural gradients that follow a moving optimum. The faster Adam moves it, the sooner a gradient is stale.

    A long memory would take that movement for noise, and the adaptive rate would fall too early.
    """

    def __init__(self, layers: Sequence[FusedGPLayer], rate: str | float, adam_rate: Callable[[], tf.Tensor]) -> None:
        super().__init__(layers, rate)
        self._adam_rate = adam_rate

    def update(
        self, gradients: Sequence[tf.Tensor | None], num_data: tf.Tensor | float, batch_rows: tf.Tensor | int
    ) -> None:
        self.stale_passes = tf.minimum(_STALE_DRIFT / tf.cast(self._adam_rate(), tf.float64), _STALE_PASSES)
        super().update(gradients, num_data, batch_rows)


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
        self.given_num_data = None  # a stage may train on some of the rows, so `fit` counts them
        self.trained_rows = np.arange(design.num_data)
        """The numbers of the rows whose q(x) is up to date."""
        self.whole_rows = tuple(whole_rows) or (False,) * len(schemas)
        self.decoders = [
            Decoder(
                (design.n_components, *design.hidden_layers, schema.width),
                design.num_inducing,
                design.num_data,
                design.covariance,
                likelihood,
                design.given_width,
                design.residual,
            )
            for schema, likelihood in zip(schemas, self.likelihoods, strict=True)
        ]
        self.latents = LatentTable(design.num_data, design.n_components)
        self.inference: NaturalGradient = _TrackingGradient(
            self.gp_layers, design.rate, lambda: self.optimizer.learning_rate
        )

    @property
    def likelihoods(self) -> tuple[str, ...]:
        """The name of each view's."""
        return self.design.likelihoods or ("gaussian",) * len(self.schemas)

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
            named |= {f"{schema.name}/layer_{depth}/skip": skip for depth, skip in enumerate(decoder.skips)}
        named |= {f"latents/{name}": part for name, part in zip(AdamState._fields, self.latents.columns, strict=True)}
        return named | self.inference.named_state() | {"step": self.step}

    def graph_key(self, training: bool) -> GraphKey:
        """Let the stages of a fit share their graphs.

        :param training: Whether the graphs of training are meant, or those of prediction.
        :return: What they depend on, beside the variables' shapes.
        """
        design = replace(self.design, num_data=0, seed=self.seed if self.draws_per_sample else 0)
        return GraphKey((design, self.view_names, training and self.whole_rows), self.named_variables(), {})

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
        stored = config["design"]
        fields: dict[str, Any] = {key: tuple(part) if isinstance(part, list) else part for key, part in stored.items()}
        design = Design(**fields)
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
        """The standard normal numbers that one sample of all sampled layers takes."""
        return 0 if self.design.residual else len(self.decoders) * sum(self.design.hidden_layers)

    def split_draws(self, draws: tf.Tensor) -> Draws:
        """Deal draws out to the hidden layers.

        :param draws: Standard normal, [S, N or 1, `draws_per_sample`].
        :return: Those of each view's layers.
        """
        widths = list(self.design.hidden_layers)
        if not self.draws_per_sample:
            return [()] * len(self.decoders)
        return [tf.split(part, widths, axis=2) for part in tf.split(draws, len(self.decoders), axis=2)]

    def covariates(self, targets: tf.Tensor) -> tf.Tensor:
        """Find some rows' covariates.

        :param targets: Those of a batch or of `Rows`, [N, any].
        :return: [N, G].
        """
        return targets[:, targets.shape[1] - self.design.given_width :]

    def cells(self, views: Sequence[tf.Tensor], targets: tf.Tensor) -> list[Cells]:
        """Prepare rows for the decoders.

        :param views: The rows in the data's units, [N, D] for each view.
        :param targets: Theirs, which end in the covariates.
        :return: Each view's cells.
        """
        given = self.covariates(targets)
        return [decoder.cells(view, given) for decoder, view in zip(self.decoders, views, strict=True)]

    def standardised(self, rows: Rows) -> list[np.ndarray]:
        """Scale rows as the decoders do.

        :param rows: With their covariates.
        :return: The standardised working values, [N, D] for each view.
        """
        return [cells.y.numpy() for cells in self.cells(rows.dense().views, rows.y)]

    def moments(self, decoders: Sequence[DecoderPosterior], packed: tf.Tensor, draws: Draws) -> list[Moments]:
        """Decode some rows' q(x).

        :param decoders: Each decoder's `posterior`.
        :param packed: The rows' q(x), [N, 2 Q].
        :param draws: For any sampled layers.
        :return: Each view's E f and Var f.
        """
        mean, variance = unpack(packed)
        views = zip(self.decoders, decoders, draws, strict=True)
        return [decoder.moments(parts, mean, variance, own_draws) for decoder, parts, own_draws in views]

    def row_bounds(
        self, decoders: Sequence[DecoderPosterior], packed: tf.Tensor, cells: Sequence[Cells], draws: Draws
    ) -> tf.Tensor:
        """Compute E log p(y | f) - KL[q(x) || p(x)].

        :param decoders: Each decoder's `posterior`.
        :param packed: The rows' q(x), [N, 2 Q].
        :param cells: The rows, by view.
        :param draws: For any sampled layers.
        :return: Each row's part of the bound, in the data's units, [N].
        """
        bound = -latent_kl(packed)
        views = zip(self.decoders, decoders, cells, self.moments(decoders, packed, draws), strict=True)
        for decoder, parts, view, f in views:
            bound += decoder.likelihood.expected_log_density(view, f, parts.noise)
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

        :param shard: This replica's rows, whose target is their number and their covariates.
        :param noise: What `draw_noise` gave.
        :return: The rows' bounds, the layers' KL, and the new q(x) for `after_step`.
        """
        rows = tf.cast(shard.y[:, 0], tf.int64)
        cells = self.cells(shard.views, shard.y)
        rates = tf.fill([self.design.local_steps], tf.constant(_LOCAL_RATE, tf.float64))
        views = zip(self.decoders, self.whole_rows, strict=True)
        decoders = [part.posterior(pooled=whole and part.likelihood.is_gaussian) for part, whole in views]
        fixed = tf.nest.map_structure(lambda x: tf.stop_gradient(x) if isinstance(x, tf.Tensor) else x, decoders)
        state = maximise(lambda q: self.row_bounds(fixed, q, cells, noise[0]), self.latents.read(rows), rates)
        divergence = tf.add_n([decoder.prior_kl() for decoder in self.decoders])
        return Terms(self.row_bounds(decoders, state.values, cells, noise[1]), divergence, (rows, state))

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
        count = len(self.trained_rows)
        chosen = self.trained_rows[np.linspace(0, count - 1, min(count, ANCHORS)).round().astype(int)]
        return self.posterior_with(self.latents.read(chosen).values)

    def posterior_with(self, anchors: tf.Tensor) -> LatentPosterior:
        """Give `posterior` other starts for the search.

        :param anchors: Packed q(x), [A, 2 Q].
        :return: The decoders' parameters, and those starts.
        """
        decoders = [decoder.posterior() for decoder in self.decoders]
        views = zip(self.decoders, decoders, self.prediction_draws(SEARCH_SAMPLES), strict=True)
        decoded = [decoder.mean(parts, *unpack(anchors), draws) for decoder, parts, draws in views]
        return LatentPosterior(decoders, anchors, decoded)
