"""The multi-view deep GP of Zhu, Zhao and Sun (2020). S counts samples, N rows and W the joined views' width."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from os import PathLike
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow.likelihoods import Likelihood
from gpflux.layers import GPLayer
from numpy.typing import ArrayLike

from mvdgp_tf.data.alignment import Alignment
from mvdgp_tf.data.sources import SPARSE_WIDTH, Source, as_source, training_rows
from mvdgp_tf.data.summary import summarise
from mvdgp_tf.data.views import AnyViews
from mvdgp_tf.engine.draws import fixed_draws
from mvdgp_tf.engine.model import ViewModel
from mvdgp_tf.engine.objective import Terms
from mvdgp_tf.engine.prediction import current_posterior, join_rows, map_batches, map_rows
from mvdgp_tf.engine.replicas import Result, Shard, row_noise
from mvdgp_tf.engine.reuse import GraphKey
from mvdgp_tf.inference.natural_gradient import NaturalGradient
from mvdgp_tf.inference.sghmc import SGHMC, Sampler
from mvdgp_tf.inference.stacking import Stacking
from mvdgp_tf.inference.variational import Variational
from mvdgp_tf.layers import parameters
from mvdgp_tf.layers.adjustments import Recalibration, ViewAlignment
from mvdgp_tf.layers.fusion.concatenate import ViewConcatenate
from mvdgp_tf.layers.gp_layer import cells_per_row, is_stationary
from mvdgp_tf.layers.scaler import ViewScaler
from mvdgp_tf.layers.screen import ViewScreen
from mvdgp_tf.models import forgetting, graph_key, initial_values
from mvdgp_tf.models.defaults import DataShape
from mvdgp_tf.models.forward import FUSIONS, PASSES, ForwardPass, check_passes_moments
from mvdgp_tf.models.from_data import ARCHITECTURE_OPTIONS, LayerBuilder, choose_architecture
from mvdgp_tf.models.moment_pass import reading_widths
from mvdgp_tf.models.stacks import Draws, JointBranch, LayerStacks
from mvdgp_tf.outcomes.head import HEADS, Latent
from mvdgp_tf.outcomes.likelihoods import head_class, make_likelihood
from mvdgp_tf.persistence import migrations
from mvdgp_tf.persistence.codec import decode_all, encode_all, refuse_to_store
from mvdgp_tf.persistence.keras_files import KerasFiles
from mvdgp_tf.persistence.models import export_predictions, on_chief

_CELLS_PER_BATCH = 2**21  # of a prediction's largest intermediate result, which then stays in a CPU's cache
_FEWEST_ROWS_PER_BATCH = 16
_PLAIN_OPTIONS = ("num_samples", "prediction_samples", "kl_weight", "propagation", "prediction_dtype", "seed", "name")


class MvDGP(KerasFiles, ViewModel):
    """A Keras model: a stack of GP layers per view, joined into a shared stack that ends in a likelihood.

    `from_data` builds one that suits your data. Start it with `pretrain`, then `compile`, `fit` and `predict` as in
    Keras. This constructor takes ready-made GPflux `GPLayer` objects, of any subclass.

    :param view_layers: each view's stack, by name or as a list. An empty stack passes its view on as it is.
    :param shared_layers: the layers after the concatenation, the output layer last.
    :param likelihood: any GPflow likelihood.
    :param num_data: the number of rows that the KL is spread over; by default, those that `fit` trains on.
    :param concatenate: the layer that joins the views; by default a plain `ViewConcatenate`.
    :param joint: the default model's DNN with its layer, which only an estimator can make.
    :param num_samples: per row in a training step.
    :param prediction_samples: the number of components of the predictive mixture, the paper's K.
    :param kl_weight: tempers the training loss. `elbo` always uses 1.
    :param natural_gradient: train q(u) by natural gradients with an adaptive rate, the rest by the optimiser.
    :param sampler: the settings of SGHMC, which then takes the place of q(u).
    :param propagation: what the views pass on: "samples"; or their "moments", as in the estimators' default model,
        which only an estimator can train.
    :param prediction_dtype: what the layers predict in; by default their own dtype.
    :param scalers: one per view; by default the views are used as they come.
    :param screens: one per view, for `novelty`; only an estimator can make them. The default model's predictions
        use them too.
    :param column_spreads: each view's scaled columns' standard deviations, for their relevance; by default those of the
        inducing points.
    :param keep_rows: False keeps training rows out of the model, as the estimators do: `from_data` and `pretrain` place
        inducing points at averages of rows, and each `fit` ends with `forget_rows`.
    :param class_weight: a factor on each class's predicted probability. Training and `log_density` ignore it.
    :param seed: of all noise, in training and in prediction.
    :param name: as in Keras.
    """

    def __init__(
        self,
        view_layers: Mapping[str, Sequence[GPLayer]] | Sequence[Sequence[GPLayer]],
        shared_layers: Sequence[GPLayer],
        likelihood: Likelihood,
        num_data: int | None = None,
        *,
        concatenate: ViewConcatenate | None = None,
        joint: Sequence[Any] | None = None,
        num_samples: int = 1,
        prediction_samples: int = 32,
        kl_weight: float = 1.0,
        natural_gradient: bool = False,
        sampler: Sampler | Mapping[str, Any] | None = None,
        propagation: str = "samples",
        prediction_dtype: str | None = None,
        scalers: Sequence[ViewScaler] | None = None,
        screens: Sequence[ViewScreen] = (),
        column_spreads: Sequence[np.ndarray] | None = None,
        keep_rows: bool = True,
        class_weight: Sequence[float] | np.ndarray | None = None,
        seed: int = 0,
        name: str = "mvdgp",
    ) -> None:
        _check_counts(num_samples=num_samples, prediction_samples=prediction_samples, num_data=num_data)
        if not kl_weight >= 0:
            raise ValueError(f"kl_weight must not be negative, but is {kl_weight}.")
        if joint is not None and propagation != "moments":
            raise ValueError("Only a model that passes moments on can have a joint branch.")
        branch = None if joint is None else JointBranch(*joint)
        fusion = _fusion_for(propagation, concatenate)
        stacks = LayerStacks(view_layers, shared_layers, scalers, fusion, branch, screens)
        super().__init__([scaler.schema for scaler in stacks.scalers], seed, num_data, dtype=stacks.dtype, name=name)
        self.stacks = stacks
        self.num_data = num_data or shared_layers[-1].num_data
        self.num_samples = int(num_samples)
        self.prediction_samples = int(prediction_samples)
        self.kl_weight = float(kl_weight)
        self.propagation = propagation
        self.prediction_dtype = prediction_dtype or stacks.dtype
        self.keep_rows = bool(keep_rows)
        self.column_spreads = column_spreads and [np.atleast_1d(part) for part in column_spreads]

        self.head = head_class(likelihood)(likelihood, parameters.output_width(shared_layers[-1]))
        self.class_weight = None if class_weight is None else tuple(map(float, class_weight))
        if self.class_weight is not None:
            self.head.weigh_classes(self.class_weight)
        stacks.concatenate = stacks.concatenate.for_model(stacks.view_widths, stacks.dtype, self.head.outputs_compete)
        stacks.gives_descriptors = self.head.reads_descriptors

        # Keras finds variables only in a model's own attributes.
        self.scalers = stacks.scalers
        self.concatenate = stacks.concatenate
        self.likelihood = likelihood
        self.target_scaler = self.head.targets
        self.gp_layers = list(stacks.layers.values())
        self.joint_parts = [] if branch is None else [branch.network, branch.term]
        self.screens = stacks.screens
        self.inference: Variational = self._inference_for(natural_gradient, sampler)

    def _inference_for(self, natural_gradient: bool, sampler: Sampler | Mapping[str, Any] | None) -> Variational:
        layers = list(self.stacks.distinct_layers().values())
        if natural_gradient and sampler is not None:
            raise ValueError("SGHMC has no q(u), so it takes no natural gradients.")
        if self.propagation == "moments":
            check_passes_moments(self.stacks)
        if sampler is not None:
            settings = sampler if isinstance(sampler, Sampler) else Sampler(**sampler)
            return SGHMC(layers, self.prediction_samples, settings)
        if natural_gradient:
            return NaturalGradient(layers)
        return Stacking() if self.propagation == "moments" else Variational()

    @classmethod
    def from_data(cls, views: AnyViews, y: ArrayLike | None = None, **options: Any) -> "MvDGP":
        """Build the paper's model for some data, with scalers adapted to it and inducing points placed among it.

        :param views: in any form that `fit` takes.
        :param y: the targets, unless `views` is a dataset that has them.
        :param options: `view_layers` and `shared_layers` as widths, `num_inducing`, `covariance`, `mean_function`,
            `kernel` and `dtype`, as in `MvDGPClassifier`; the constructor's keywords; and `likelihood`, as "auto", a
            head's name or a GPflow likelihood. Those that are left out follow from the data.
        :return: a model that is yet to be trained.
        """
        seed = options.pop("seed", 0)
        source = as_source(views, y, num_data=options.get("num_data"))
        rows = training_rows(source)
        summary = summarise(source)
        scalers = [ViewScaler.adapted(*pair) for pair in zip(source.schemas, summary.views, strict=True)]
        likelihood = make_likelihood(options.pop("likelihood", "auto"), summary.y)
        head = head_class(likelihood)
        outputs = head.latent_width(likelihood, len(summary.y.mean))

        shape = DataShape(rows, [scaler.width for scaler in scalers], outputs, head)
        architecture = choose_architecture(shape, {name: options.pop(name, None) for name in ARCHITECTURE_OPTIONS})
        sample = source.sample(initial_values.sample_size(shape.columns, architecture.num_inducing), seed)
        concatenate = options.get("concatenate") or ViewConcatenate()
        placement = initial_values.Placement(seed, options.get("keep_rows", True), sample.groups)
        built = LayerBuilder(architecture, shape, placement).build(sample, scalers, concatenate)

        options |= {"num_samples": architecture.num_samples, "prediction_samples": architecture.prediction_samples}
        model = cls(built.view_layers, built.shared_layers, likelihood, scalers=scalers, seed=seed, **options)
        model.check_rows(sample)
        model.concatenate.remember(built.joined)
        if model.head.scales_targets:
            model.target_scaler.adapt(summary.y)
        return model

    def adjust(
        self, alignments: Sequence[ViewAlignment | None] = (), recalibration: Recalibration | None = None
    ) -> None:
        """Give a fitted model a first step and a last one, which are saved and exported with it.

        :param alignments: for another cohort: one for each view, with None for a view that stays as it comes.
        :param recalibration: to follow any that the model has.
        """
        self.stacks.alignments = list(alignments)
        self.view_alignments = [part for part in alignments if part is not None]  # for Keras to find
        if recalibration is not None:
            self.stacks.recalibration = recalibration.after(self.stacks.recalibration)
        self.runtime.cache.clear()

    # What the model is made of.

    @property
    def alignments(self) -> list[Alignment | None]:
        """By view, for use in NumPy; none unless the model has been adapted."""
        return [None if part is None else part.arrays for part in self.stacks.alignments]

    @property
    def view_layers(self) -> dict[str, list[GPLayer]]:
        """Each view's GP layers, from its input on."""
        return {name: [self.stacks.layers[key] for key in keys] for name, keys in self.stacks.view_keys.items()}

    @property
    def shared_layers(self) -> list[GPLayer]:
        """The GP layers after the concatenation, the output layer last."""
        return [self.stacks.layers[key] for key in self.stacks.shared_keys]

    def named_parameters(self) -> parameters.Parameters:
        """List the model's GPflow parameters.

        :return: each under a name such as "words/layer_0/lengthscales".
        """
        named = parameters.named_parameters(self.stacks.layers)
        for name, part in zip(("network", "term"), self.joint_parts, strict=False):
            named |= parameters.module_parameters(part, f"{self.stacks.joint_name}/{name}/")
        for name, screen in zip(self.view_names, self.screens, strict=False):
            named |= parameters.module_parameters(screen, f"{name}/screen/")
        for name, alignment in zip(self.view_names, self.stacks.alignments, strict=False):
            named |= {} if alignment is None else parameters.module_parameters(alignment, f"{name}/alignment/")
        return named | parameters.module_parameters(self.likelihood, "likelihood/")

    def named_variables(self) -> dict[str, tf.Variable]:
        """List all the model's state.

        :return: every variable, under the name that a file gives it.
        """
        named = self._standard_variables(self.named_parameters())
        known = set(map(id, named.values()))
        rest = [variable for variable in self.variables if id(variable) not in known]  # of users' own layers
        return named | {f"custom/{index}": variable for index, variable in enumerate(rest)}

    def _standard_variables(self, named_parameters: parameters.Parameters) -> dict[str, tf.Variable]:
        """The `named_variables` that need no search through the whole model."""
        named = {name: getattr(part, "unconstrained_variable", part) for name, part in named_parameters.items()}
        owners = {f"{scaler.schema.name}/scaler": scaler for scaler in self.scalers} | self.stacks.layers
        for prefix, layer in (owners | {"target_scaler": self.target_scaler}).items():
            named |= parameters.own_variables(layer, prefix)
        return named | self.concatenate.named_variables() | {"step": self.step} | self.inference.named_state()

    def kl_by_layer(self) -> dict[str, float]:
        """Measure how far each layer has moved from its prior.

        :return: KL[q(u) || p(u)] by the layer's key. Under SGHMC, the negative log prior of the current u.
        """
        return {key: float(self.inference.penalty(layer)) for key, layer in self.stacks.distinct_layers().items()}

    def remembered_views(self) -> tuple[list[np.ndarray], np.ndarray]:
        """Recall some typical rows, from which the value of a missing view is estimated.

        :return: each view's outputs for K rows, as the forward pass's `by_view` gives them, [K, width]; and which views
            those rows have, [K, V].
        """
        outputs, present = self.concatenate.remembered_views()
        if self.propagation == "samples":
            return outputs, present
        joint = self.stacks.joint
        if joint is not None:
            features = np.split(joint.term.examples.numpy(), np.cumsum(joint.network.widths)[:-1], 1)
            outputs = [np.hstack(parts) for parts in zip(outputs, features, strict=True)]
        # Zeros say that there is no doubt about these rows, and that they are described as typical ones.
        pairs = zip(outputs, reading_widths(self.stacks), strict=True)
        return [np.pad(part, [(0, 0), (0, sum(widths) - part.shape[1])]) for part, widths in pairs], present

    # Training, as the engine asks for it.

    def after_fit(self, source: Source) -> None:
        self.forget_rows(source)

    def forget_rows(self, source: Source) -> None:
        """Unless the model may keep rows, clear what training steps have left of them.

        The memory for missing views gets averages of rows, and the optimiser loses its running means of the gradients.

        :param source: the training rows.
        """
        if self.keep_rows:
            return
        if self.propagation == "samples":
            self.concatenate.memory.replace_with(forgetting.average_outputs(self, source))
        forgetting.clear_optimiser(self)

    def check_training_data(self, x: object) -> None:
        self.inference.check_training_data(x)

    def expect_batches(self, rows: int) -> None:
        super().expect_batches(rows)
        self.stacks.expect_rows(rows // self.distribute_strategy.num_replicas_in_sync, self.num_samples)

    def draw_noise(self, shard: Shard) -> Draws:
        shape = [self.num_samples, self.stacks.draws_per_sample(self.head)]
        noise = row_noise(tf.random.stateless_normal, self.noise_key(), shard, shape, self.dtype)
        return self.stacks.split_draws(self.head, tf.transpose(noise, [1, 0, 2]))

    def training_terms(self, shard: Shard, noise: Draws) -> Terms:
        """The two terms of equation 15: each row's expected log likelihood, and the KL of every layer."""
        layers = {key: partial(self.inference.marginals, layer) for key, layer in self.stacks.layers.items()}
        forward = PASSES[self.propagation](self.stacks, layers, noise)
        forward = forward.for_training(shard.present is not None, self.inference.marginals_of_each)
        with parameters.factors_read_once():
            f, outputs = self.inference.latent(forward, shard)
            kl = self.inference.total_penalty(list(self.stacks.distinct_layers().values()))
        fit = tf.reduce_mean(self.inference.data_term(self.head, f, shard.y), 0)
        penalty = self.kl_weight * kl
        for parameter in self.cached("priors", self._parameters_with_priors):
            penalty -= tf.cast(parameter.log_prior_density(), penalty.dtype)
        return Terms(fit, penalty, tf.concat(outputs, -1)[0], self.head.predict(f) if self.metrics else None)

    def _parameters_with_priors(self) -> list[gpflow.Parameter]:
        distinct = {id(part): part for part in self.cached("parameters", self.named_parameters).values()}.values()
        return [part for part in distinct if getattr(part, "prior", None) is not None and part.trainable]

    def after_step(self, rows: tf.Tensor) -> None:
        self.concatenate.remember(rows)

    def changing_variables(self) -> list[tf.Variable]:
        named = self.cached("parameters", self.named_parameters)
        fixed = {id(part.unconstrained_variable) for part in named.values() if not part.trainable}
        return [variable for variable in self.all_variables() if id(variable) not in fixed]

    @property
    def takes_sparse(self) -> bool:  # type: ignore[override]
        are_stationary = all(stack and is_stationary(stack[0]) for stack in self.view_layers.values())
        return are_stationary and not self.stacks.alignments

    @property
    def suits_xla(self) -> bool:  # type: ignore[override]
        """For the built-in layers and heads under the papers' inference, unless a view is wide enough to be sparse."""
        is_built_in = type(self) is MvDGP and type(self.concatenate) is ViewConcatenate
        is_plain = type(self.inference) is Variational and type(self.head) in HEADS.values()
        is_narrow = max(schema.width for schema in self.schemas) < SPARSE_WIDTH
        return is_built_in and is_plain and is_narrow and all(map(is_stationary, self.gp_layers))

    def graph_key(self, training: bool) -> GraphKey | None:
        parts = graph_key.describe_parts(self.stacks, training)
        likelihood = graph_key.describe_likelihood(self.likelihood)
        if type(self) is not MvDGP or parts is None or likelihood is None:
            return None
        kinds = (type(self.inference), type(self.head), self.propagation, self.concatenate.noise_variance)
        steps = (tuple(part is None for part in self.stacks.alignments), self.stacks.recalibration)
        settings: tuple[object, ...]
        if training:
            settings = (self.seed, self.num_samples, self.kl_weight, tuple(self.stacks.view_widths))
        else:  # a prediction is given a layer's values as arguments, so its use of a part can't be told from variables
            settings = (self.prediction_samples, tuple(self.class_weight or ()), tuple(parts.values()))
        variables = self._standard_variables(self.cached("parameters", self.named_parameters))
        return GraphKey((kinds, steps, settings, likelihood, tuple(parts)), variables, parts)

    # Prediction.

    @property
    def prediction_rows(self) -> int:  # type: ignore[override]
        in_layers = [self._samples_at(key) * cells_per_row(layer) for key, layer in self.stacks.layers.items()]
        if self.stacks.joint is not None:
            in_layers.append(self.stacks.joint.network.cells_per_row)
        in_head = 4 * self.prediction_samples * self.head.width
        return max(_CELLS_PER_BATCH // max(*in_layers, in_head), _FEWEST_ROWS_PER_BATCH)

    def fixed_draws(self, dtype: str | None = None) -> Draws:
        """Make the random numbers that every prediction uses, so that it is repeatable.

        :param dtype: by default `prediction_dtype`.
        :return: them by what they are for.
        """
        draws = fixed_draws(self.prediction_samples, self.stacks.draws_per_sample(self.head), self.seed)
        return self.stacks.split_draws(self.head, tf.constant(draws, dtype or self.prediction_dtype))

    def posterior(self, for_export: bool = False) -> ForwardPass:
        """Factorise the layers for prediction.

        :param for_export: use float64, since an export has no say in whether a GPU rounds float32 products.
        :return: the forward pass through each layer's `posterior`, with the fixed draws.
        """
        dtype = "float64" if for_export else self.prediction_dtype
        layers = {}
        for key, layer in self.stacks.layers.items():
            many_samples = for_export or self._samples_at(key) > 1
            layers[key] = self.inference.posterior(layer, dtype, self.prediction_samples, many_samples)
        return PASSES[self.propagation](self.stacks, layers, self.fixed_draws(dtype)).for_prediction()

    def posterior_variables(self) -> list[tf.Variable]:
        if self.propagation == "samples":
            return self.all_variables()
        # A graph reads the default model's other parts as it runs.
        return self.cached("layers' variables", lambda: [part for layer in self.gp_layers for part in layer.variables])

    def _samples_at(self, key: str) -> int:
        return 1 if self.propagation == "moments" or key in self.stacks.first_keys else self.prediction_samples

    def latent(self, posterior: ForwardPass, shard: Shard) -> Latent:
        return posterior(shard)[0]

    def _map_latent(
        self, name: str, read: Callable[[Latent, tf.Tensor], Any], source: Source, batch_size: int | None
    ) -> Any:
        """`read(f, y)` for all rows, traced once under `name`."""

        def answer(posterior: ForwardPass, shard: Shard) -> Result:
            return Result(rows=read(self.latent(posterior, shard), shard.y))

        results = map_batches(self, name, answer, source, batch_size, standard=name in ("outputs", "latent"))
        return join_rows([result.rows for result in results])

    def predict_outputs(self, views: AnyViews, batch_size: int | None = None) -> dict[str, np.ndarray]:
        """Predict with the uncertainty, as an export does.

        :param views: in any form that `predict` takes.
        :param batch_size: the rows at a time, which does not change the answer.
        :return: arrays [N, ...] by name: such as probabilities and label, or mean and variance; then aleatoric and
            epistemic.
        """
        return self._map_latent("outputs", lambda f, _: self.head.outputs(f), self.inputs_only(views), batch_size)

    def predict_distribution(self, views: AnyViews, batch_size: int | None = None) -> tfp.distributions.Distribution:
        """Predict the whole distribution of y.

        :param views: in any form that `predict` takes.
        :param batch_size: the rows at a time.
        :return: the mixture over samples, with batch shape [N], and event shape [] for classes or [T].
        """

        def by_row(f: Latent, y: tf.Tensor) -> list[tf.Tensor]:
            parts = [f.mean, f.variance + tf.zeros_like(f.mean), *([] if f.descriptors is None else [f.descriptors])]
            return [tf.transpose(part, [1, 0, 2]) for part in parts]

        parts = self._map_latent("latent", by_row, self.inputs_only(views), batch_size)
        mean, variance, *descriptors = (tf.constant(part.transpose(1, 0, 2)) for part in parts)
        return self.head.distribution(Latent(mean, variance, current_posterior(self).draws["head"], *descriptors))

    def elbo(self, views: AnyViews, y: ArrayLike | None = None, batch_size: int | None = None) -> float:
        """Compute equation 15 for some rows, with the prediction's fixed draws.

        :param views: in any form that `fit` takes.
        :param y: the targets, unless `views` is a dataset that has them.
        :param batch_size: the rows at a time.
        :return: their expected log likelihood, less the KL of every layer.
        """
        if not self.inference.has_bound:
            raise TypeError("A model trained by SGHMC has no variational bound. Score it with `evaluate`.")

        def expected_log_likelihood(f: Latent, y: tf.Tensor) -> tf.Tensor:
            by_sample = self.head.in_units_of_y(self.head.expected_log_density, f, y)
            return tf.cast(tf.reduce_mean(by_sample, 0), tf.float64)

        source = self.source(views, y).map(self.check_rows)
        fits = self._map_latent("elbo", expected_log_likelihood, source, batch_size)
        return float(fits.sum()) - sum(self.kl_by_layer().values())

    def embed(self, views: AnyViews, batch_size: int | None = None) -> np.ndarray:
        """Compute the fused representation of some rows.

        :param views: in any form that `predict` takes.
        :param batch_size: the rows at a time.
        :return: the mean of the joined views' outputs, [N, W].
        """

        def read(forward: ForwardPass, shard: Shard) -> tf.Tensor:
            _, outputs = forward(shard)
            return tf.reduce_mean(self.concatenate.join_samples(outputs), 0)

        return map_rows(self, "embed", read, self.inputs_only(views), batch_size)

    # Files. `KerasFiles` has `save`, `save_weights` and `load_weights`.

    def get_config(self) -> dict[str, Any]:
        """Describe the model without its values. A class or function of your own is refused by name.

        :return: JSON for `from_config`.
        """
        if type(self.concatenate) not in FUSIONS.values():
            refuse_to_store("concatenate", self.concatenate)
        config = {name: getattr(self, name) for name in ("view_layers", "shared_layers", "likelihood", *_PLAIN_OPTIONS)}
        config |= {
            "class_weight": self.class_weight and tuple(self.class_weight),
            "joint": self.stacks.joint and tuple(self.stacks.joint),
            "screens": list(self.screens),
            "alignments": list(self.stacks.alignments),
            "recalibration": self.stacks.recalibration,
            "column_spreads": self.column_spreads and list(self.column_spreads),
            "keep_rows": self.keep_rows,
            "num_data": self.given_num_data,
            "noise_variance": self.concatenate.noise_variance,
            "scalers": [scaler.get_config() for scaler in self.scalers],
            "natural_gradient": isinstance(self.inference, NaturalGradient),
            "sampler": asdict(self.inference.settings) if isinstance(self.inference, SGHMC) else None,
        }
        return encode_all(config)

    @classmethod
    def from_config(cls, config: Mapping[str, Any], custom_objects: object = None) -> "MvDGP":
        """Build a model from its description.

        :param config: as `get_config` gives it, in this release or an earlier one.
        :param custom_objects: Keras's, which is not used.
        :return: the same structure, with placeholder values.
        """
        options = migrations.model_options(decode_all(migrations.model_config(config)))
        options["scalers"] = [ViewScaler.from_config(scaler) for scaler in options["scalers"]]
        concatenate = FUSIONS[options["propagation"]](options.pop("noise_variance"))
        alignments = options.pop("alignments", ())
        recalibration = options.pop("recalibration", None)
        model = cls(concatenate=concatenate, **options)
        model.adjust(alignments, recalibration and Recalibration(*recalibration))
        return model

    def export(self, filepath: str | PathLike[str], *, classes: Sequence[object] | None = None, **notes: Any) -> None:
        """Write the prediction as a function of raw views, which runs without this package.

        :param filepath: a folder for a SavedModel, or a name that ends in `.onnx`.
        :param classes: the names of the classes, labels or targets; by default they are numbered.
        :param notes: JSON to add to the export's description.
        """

        def write(model: MvDGP) -> None:
            posterior = model.posterior(for_export=True)
            export_predictions(model, posterior, model.screens, model.stacks.alignments, filepath, classes, notes)

        on_chief(self, write)


def _check_counts(**counts: int | None) -> None:
    for option, count in counts.items():
        if count is not None and (count != int(count) or count < 1):
            raise ValueError(f"{option} must be a whole number from 1, not {count!r}.")


def _fusion_for(propagation: str, given: ViewConcatenate | None) -> ViewConcatenate:
    if propagation not in FUSIONS:
        raise ValueError(f"propagation must be one of {tuple(FUSIONS)}, not {propagation!r}.")
    concatenate = given or FUSIONS[propagation]()
    if concatenate.propagation != propagation:
        raise ValueError(f"{type(concatenate).__name__} joins {concatenate.propagation}, not {propagation}.")
    return concatenate
