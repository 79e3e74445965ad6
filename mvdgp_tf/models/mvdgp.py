"""The multi-view deep GP of Zhu, Zhao and Sun. S counts samples, N rows and W the joined views' width."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow.likelihoods import Likelihood
from gpflux.layers import GPLayer
from numpy.typing import ArrayLike

from mvdgp_tf.data.sources import SPARSE_WIDTH, Source
from mvdgp_tf.data.views import AnyViews
from mvdgp_tf.engine.draws import fixed_draws
from mvdgp_tf.engine.model import ViewModel
from mvdgp_tf.engine.prediction import current_posterior, join_rows, map_batches, map_rows
from mvdgp_tf.engine.replicas import Result, Shard, row_noise
from mvdgp_tf.engine.reuse import Structure
from mvdgp_tf.engine.strategies import is_chief
from mvdgp_tf.engine.trainer import Terms
from mvdgp_tf.heads import ClassHead, Latent, head_class
from mvdgp_tf.heads.base import HEADS
from mvdgp_tf.inference.natural_gradient import NaturalGradient
from mvdgp_tf.inference.sghmc import SGHMC, Sampler
from mvdgp_tf.inference.variational import Variational
from mvdgp_tf.layers import parameters
from mvdgp_tf.layers.concatenate import ViewConcatenate
from mvdgp_tf.layers.gp_layer import cells_per_row, is_stationary
from mvdgp_tf.layers.scaler import ViewScaler
from mvdgp_tf.models.architecture import build
from mvdgp_tf.models.forward import PASSES, ForwardPass
from mvdgp_tf.models.layout import Draws, Layout
from mvdgp_tf.models.structure import structure_of
from mvdgp_tf.persistence import archive, models
from mvdgp_tf.persistence.codec import decode_all, encode_all, refuse_to_store

_CELLS_PER_BATCH = 2**21
_WEIGHT_FILES = (".h5", ".hdf5", ".keras")


class MvDGP(ViewModel):
    """A Keras model: a stack of GP layers per view, joined into a shared stack that ends in a likelihood.

    `from_data` builds one that suits your data. Start it with `pretrain`, then `compile`, `fit` and `predict` as in
    Keras. This constructor takes ready-made GPflux `GPLayer` objects, of any subclass.

    :param view_layers: each view's stack, by name or as a list. An empty stack passes its view on as it is.
    :param shared_layers: the layers after the concatenation, the output layer last.
    :param likelihood: any GPflow likelihood.
    :param num_data: the number of rows that the KL is spread over; by default, those that `fit` trains on.
    :param concatenate: the layer that joins the views; by default a plain `ViewConcatenate`.
    :param num_samples: per row in a training step.
    :param prediction_samples: the number of components of the predictive mixture, the paper's K.
    :param kl_weight: tempers the training loss. `elbo` always uses 1.
    :param natural_gradient: train q(u) by natural gradients with an adaptive rate, the rest by the optimiser.
    :param sampler: the settings of SGHMC, which then takes the place of q(u).
    :param propagation: what the views pass on: "samples", or their "moments" as in the estimators' pooled model.
    :param prediction_dtype: what the layers predict in; by default their own dtype.
    :param scalers: one per view; by default the views are used as they come.
    :param class_weight: a factor on each class's predicted probability. Training and `log_density` ignore it.
    :param seed: of all noise, in training and in prediction.
    """

    def __init__(
        self,
        view_layers: Mapping[str, Sequence[GPLayer]] | Sequence[Sequence[GPLayer]],
        shared_layers: Sequence[GPLayer],
        likelihood: Likelihood,
        num_data: int | None = None,
        *,
        concatenate: ViewConcatenate | None = None,
        num_samples: int = 1,
        prediction_samples: int = 32,
        kl_weight: float = 1.0,
        natural_gradient: bool = False,
        sampler: Sampler | Mapping[str, Any] | None = None,
        propagation: str = "samples",
        prediction_dtype: str | None = None,
        scalers: Sequence[ViewScaler] | None = None,
        class_weight: Sequence[float] | None = None,
        seed: int = 0,
        name: str = "mvdgp",
    ) -> None:
        counts = {"num_samples": num_samples, "prediction_samples": prediction_samples, "num_data": num_data}
        for option, count in counts.items():
            if count is not None and (count != int(count) or count < 1):
                raise ValueError(f"{option} must be a whole number from 1, not {count!r}.")
        if not kl_weight >= 0:
            raise ValueError(f"kl_weight must not be negative, but is {kl_weight}.")
        if propagation not in PASSES:
            raise ValueError(f"propagation must be one of {tuple(PASSES)}, not {propagation!r}.")
        if natural_gradient and sampler is not None:
            raise ValueError("SGHMC has no q(u), so it takes no natural gradients.")
        layout = Layout(view_layers, shared_layers, scalers, concatenate or ViewConcatenate())
        super().__init__([scaler.schema for scaler in layout.scalers], seed, num_data, dtype=layout.dtype, name=name)
        self.layout, self.num_data = layout, num_data or shared_layers[-1].num_data
        self.head = head_class(likelihood)(likelihood, parameters.output_width(shared_layers[-1]))
        self.class_weight = None if class_weight is None else tuple(map(float, class_weight))
        if self.class_weight is not None:
            if not isinstance(self.head, ClassHead) or len(self.class_weight) != self.head.num_classes:
                raise ValueError(f"class_weight must have one number for each class, not {class_weight!r}.")
            self.head.class_weight = self.class_weight
        self.scalers, self.concatenate = layout.scalers, layout.concatenate
        self.propagation, self.gaps = propagation, PASSES[propagation].make_gaps(layout, self._by_class)
        self.likelihood, self.target_scaler = likelihood, self.head.targets
        self.gp_layers = list(layout.layers.values())
        self.num_samples, self.prediction_samples = int(num_samples), int(prediction_samples)
        self.kl_weight, self.prediction_dtype = float(kl_weight), prediction_dtype or layout.dtype
        layers = list(layout.distinct_layers().values())
        if sampler is None:
            self.inference: Variational = NaturalGradient(layers) if natural_gradient else Variational()
        else:
            settings = sampler if isinstance(sampler, Sampler) else Sampler(**sampler)
            self.inference = SGHMC(layers, self.prediction_samples, settings)

    @classmethod
    def from_data(cls, views: AnyViews, y: ArrayLike | None = None, **options: Any) -> "MvDGP":
        """Build a model that suits the data: scalers adapted to it, inducing points placed among it.

        The options are `view_layers` and `shared_layers` as widths, `num_inducing`, `covariance`, `mean_function`,
        `kernel` and `dtype`, as in `MvDGPClassifier`; the constructor's keywords; and `likelihood`: "auto",
        "gaussian", "bernoulli", "softmax", "robustmax", "poisson", "student_t" or a GPflow likelihood.
        """
        return build(cls, views, y, **options)

    @property
    def view_layers(self) -> dict[str, list[GPLayer]]:
        """Each view's GP layers, from its input on."""
        return {name: [self.layout.layers[key] for key in keys] for name, keys in self.layout.view_keys.items()}

    @property
    def shared_layers(self) -> list[GPLayer]:
        """The GP layers after the concatenation, the output layer last."""
        return [self.layout.layers[key] for key in self.layout.shared_keys]

    @property
    def natural_gradient(self) -> NaturalGradient | None:
        """`inference`, if that is by natural gradients."""
        return self.inference if isinstance(self.inference, NaturalGradient) else None

    @property
    def prediction_rows(self) -> int:  # type: ignore[override]
        cells = [self._samples_at(key) * cells_per_row(layer) for key, layer in self.layout.layers.items()]
        return max(_CELLS_PER_BATCH // max(*cells, 4 * self.prediction_samples * self.head.width), 16)

    @property
    def takes_sparse(self) -> bool:  # type: ignore[override]
        return all(stack and is_stationary(stack[0]) for stack in self.view_layers.values())

    @property
    def suits_xla(self) -> bool:  # type: ignore[override]
        """For the built-in layers and heads under the papers' inference, unless a view is wide enough to be sparse."""
        is_plain = type(self.inference) is Variational and self.propagation == "samples"
        is_own = type(self) is MvDGP and type(self.concatenate) is ViewConcatenate and type(self.head) in HEADS.values()
        layers_fit = all(map(is_stationary, self.gp_layers))
        return is_plain and is_own and layers_fit and max(schema.width for schema in self.schemas) < SPARSE_WIDTH

    def structure(self, training: bool) -> Structure | None:
        return structure_of(self, training) if type(self) is MvDGP else None

    def named_parameters(self) -> parameters.Parameters:
        """Every GPflow parameter, under a name such as "words/layer_0/lengthscales"."""
        named = parameters.named_parameters(self.layout.layers)
        return named | parameters.module_parameters(self.likelihood, "likelihood/")

    def kl_by_layer(self) -> dict[str, float]:
        """KL[q(u) || p(u)] of each layer. Under SGHMC, the negative log prior of the current u."""
        return {key: float(self.inference.penalty(layer)) for key, layer in self.layout.distinct_layers().items()}

    def expect_batches(self, rows: int) -> None:
        super().expect_batches(rows)
        self.layout.expect_rows(rows // self.distribute_strategy.num_replicas_in_sync, self.num_samples)

    def draw_noise(self, shard: Shard) -> Draws:
        shape = [self.num_samples, self.layout.draws_per_sample(self.head)]
        noise = row_noise(tf.random.stateless_normal, self.noise_key(), shard, shape, self.dtype)
        return self.layout.split_draws(self.head, tf.transpose(noise, [1, 0, 2]))

    def training_terms(self, shard: Shard, noise: Draws) -> Terms:
        """The two terms of equation 15: each row's expected log likelihood, and the KL of every layer."""
        layers = {key: partial(self.inference.marginals, layer) for key, layer in self.layout.layers.items()}
        forward = PASSES[self.propagation](self.layout, layers, noise)
        with parameters.factors_read_once():
            f, outputs = self.inference.latent(forward.for_training(self.gaps, shard.present is not None), shard)
            penalties = list(map(self.inference.penalty, self.layout.distinct_layers().values()))
        fit = tf.reduce_mean(self.inference.data_term(self.head, f, shard.y), 0)
        penalty = self.kl_weight * tf.add_n(penalties)
        for parameter in self.cached("priors", self._parameters_with_priors):
            penalty -= tf.cast(parameter.log_prior_density(), penalty.dtype)
        return Terms(fit, penalty, tf.concat(outputs, -1)[0], self.head.predict(f) if self.metrics else None)

    def _parameters_with_priors(self) -> list[Any]:
        distinct = {id(part): part for part in self.cached("parameters", self.named_parameters).values()}.values()
        return [part for part in distinct if getattr(part, "prior", None) is not None and part.trainable]

    def after_step(self, rows: tf.Tensor) -> None:
        self.gaps.remember(rows)

    def changing_variables(self) -> list[tf.Variable]:
        parts = self.cached("parameters", self.named_parameters).values()
        fixed = {id(part.unconstrained_variable) for part in parts if not part.trainable}
        return [variable for variable in self.all_variables() if id(variable) not in fixed]

    def fixed_draws(self, dtype: str | None = None) -> Draws:
        """The draws that every prediction uses."""
        draws = fixed_draws(self.prediction_samples, self.layout.draws_per_sample(self.head), self.seed)
        return self.layout.split_draws(self.head, tf.constant(draws, dtype or self.prediction_dtype))

    def posterior(self, for_export: bool = False) -> ForwardPass:
        """The forward pass through each layer's `posterior`, with the fixed draws.

        An export's is in float64, since it has no say in whether a GPU rounds float32 products to TensorFloat-32.
        """
        dtype, samples, layout = (
            "float64" if for_export else self.prediction_dtype,
            self.prediction_samples,
            self.layout,
        )
        layers = {
            key: self.inference.posterior(layer, dtype, samples, for_export or self._samples_at(key) > 1)
            for key, layer in layout.layers.items()
        }
        return PASSES[self.propagation](layout, layers, self.fixed_draws(dtype)).for_prediction(
            self.gaps, self._by_class
        )

    @property
    def _by_class(self) -> bool:
        return isinstance(self.head, ClassHead) and self.head.width > 1

    def _samples_at(self, key: str) -> int:
        return 1 if self.propagation == "moments" or key in self.layout.first_keys else self.prediction_samples

    def latent(self, posterior: ForwardPass, shard: Shard) -> Latent:
        return posterior(shard)[0]

    def _map_latent(
        self, name: str, read: Callable[[Latent, tf.Tensor], Any], source: Source, batch_size: int | None
    ) -> Any:
        def answer(posterior: ForwardPass, shard: Shard) -> Result:
            return Result(rows=read(self.latent(posterior, shard), shard.y))

        results = map_batches(self, name, answer, source, batch_size, standard=name in ("outputs", "latent"))
        return join_rows([result.rows for result in results])

    def predict_outputs(self, views: AnyViews, batch_size: int | None = None) -> dict[str, np.ndarray]:
        """What an export returns: probabilities and label, or mean and variance; then aleatoric and epistemic."""
        return self._map_latent("outputs", lambda f, _: self.head.outputs(f), self.inputs_only(views), batch_size)

    def predict_distribution(self, views: AnyViews, batch_size: int | None = None) -> tfp.distributions.Distribution:
        """The mixture over samples, as a TFP distribution of y: batch shape [N], event shape [] for classes or [T]."""

        def read(f: Latent, y: tf.Tensor) -> list[tf.Tensor]:
            return [tf.transpose(part + tf.zeros_like(f.mean), [1, 0, 2]) for part in (f.mean, f.variance)]

        moments = self._map_latent("latent", read, self.inputs_only(views), batch_size)
        mean, variance = (tf.constant(part.transpose(1, 0, 2)) for part in moments)
        return self.head.distribution(Latent(mean, variance, current_posterior(self).draws["head"]))

    def elbo(self, views: AnyViews, y: ArrayLike | None = None, batch_size: int | None = None) -> float:
        """Equation 15 for these rows, with the prediction's fixed draws: their expected log likelihood less the KL."""
        if not self.inference.has_bound:
            raise TypeError("A model trained by SGHMC has no variational bound. Score it with `evaluate`.")

        def read(f: Latent, y: tf.Tensor) -> tf.Tensor:
            return tf.cast(tf.reduce_mean(self.inference.data_term(self.head, f, y), 0), tf.float64)

        fits = self._map_latent("elbo", read, self.source(views, y).map(self.check_rows), batch_size)
        return float(fits.sum()) - sum(self.kl_by_layer().values())

    def embed(self, views: AnyViews, batch_size: int | None = None) -> np.ndarray:
        """The fused representation: the mean of the joined views' outputs, [N, W]."""

        def read(forward: ForwardPass, shard: Shard) -> tf.Tensor:
            return tf.reduce_mean(self.concatenate.join_samples(forward(shard)[1]), 0)

        return map_rows(self, "embed", read, self.inputs_only(views), batch_size)

    def named_variables(self) -> dict[str, tf.Variable]:
        """Every variable, under the name that a file gives it."""
        named = self.standard_variables(self.named_parameters())
        known = set(map(id, named.values()))
        rest = [variable for variable in self.variables if id(variable) not in known]  # of users' own layers
        return named | {f"custom/{index}": variable for index, variable in enumerate(rest)}

    def standard_variables(self, named_parameters: parameters.Parameters) -> dict[str, tf.Variable]:
        """The `named_variables` that need no search through the whole model."""
        named = {name: getattr(part, "unconstrained_variable", part) for name, part in named_parameters.items()}
        parts = {f"{scaler.schema.name}/scaler": scaler for scaler in self.scalers} | self.layout.layers
        parts |= {"concatenate": self.concatenate, "gaps": self.gaps, "target_scaler": self.target_scaler}
        for prefix, layer in parts.items():
            named |= parameters.own_variables(layer, prefix)
        return named | {"step": self.step} | self.inference.named_state()

    def get_config(self) -> dict[str, Any]:
        """The structure as JSON, without the values. A class or function of your own is refused by name."""
        if type(self.concatenate) is not ViewConcatenate:
            refuse_to_store("concatenate", self.concatenate)
        options = ("num_samples", "prediction_samples", "kl_weight", "propagation", "prediction_dtype", "seed", "name")
        config = {name: getattr(self, name) for name in ("view_layers", "shared_layers", "likelihood", *options)}
        config |= {"class_weight": self.class_weight and tuple(self.class_weight)}
        config |= {"num_data": self.given_num_data, "noise_variance": self.concatenate.noise_variance}
        config |= {"scalers": [scaler.get_config() for scaler in self.scalers]}
        sampler = asdict(self.inference.settings) if isinstance(self.inference, SGHMC) else None
        return encode_all(config | {"natural_gradient": self.natural_gradient is not None, "sampler": sampler})

    @classmethod
    def from_config(cls, config: Mapping[str, Any], custom_objects: object = None) -> "MvDGP":
        """The same structure, with placeholder values."""
        options = decode_all(config)
        options["scalers"] = [ViewScaler.from_config(scaler) for scaler in options["scalers"]]
        return cls(concatenate=ViewConcatenate(options.pop("noise_variance")), **options)

    def get_build_config(self) -> NoReturn:
        # Keras's own saving asks for this before it opens the file.
        raise TypeError("Keras's own format would drop the kernels and inducing points. Use `model.save(path)`.")

    def to_archive(self, include_optimizer: bool = True) -> tuple[dict[str, Any], archive.Arrays]:
        settings = models.describe_compile(self) if include_optimizer else None
        config = {"model": self.get_config(), "num_data": self.num_data, "compile": settings}
        return config, models.stored_arrays(self, include_optimizer)

    @classmethod
    def from_archive(cls, config: Mapping[str, Any], arrays: archive.Arrays) -> "MvDGP":
        model = cls.from_config(config["model"])
        model.num_data = config["num_data"] or model.num_data
        models.restore(model, config["compile"], arrays)
        return model

    def save(
        self, filepath: str | PathLike[str], overwrite: bool = True, include_optimizer: bool = True, **_: object
    ) -> None:
        """Write one `.keras` file, for `mvdgp_tf.load`. Only a job's chief writes."""
        if not overwrite and Path(filepath).exists():
            raise FileExistsError(f"{filepath} exists, and overwrite is False.")
        if is_chief(self.distribute_strategy):
            archive.save(self, filepath, include_optimizer=include_optimizer)

    def save_weights(self, filepath: str | PathLike[str], *args: object, **kwargs: object) -> None:
        """As in Keras. A name such as `x.weights.h5` gets this package's format, which keeps every variable."""
        if not fspath(filepath).endswith(_WEIGHT_FILES):
            super().save_weights(fspath(filepath), *args, **kwargs)
        elif is_chief(self.distribute_strategy):
            archive.write(filepath, archive.WEIGHTS, None, models.stored_arrays(self, include_optimizer=False))

    def load_weights(self, filepath: str | PathLike[str], *args: object, **kwargs: object) -> object:
        """From `save_weights` or `save`."""
        if not Path(filepath).is_file():
            return super().load_weights(fspath(filepath), *args, **kwargs)
        archive.restore(self.named_variables(), archive.read(filepath)[2])
        return None

    def export(self, filepath: str | PathLike[str], *, classes: Sequence[object] | None = None, **notes: Any) -> None:
        """Write a SavedModel that takes raw views, or an ONNX file if the name ends in `.onnx`.

        :param classes: the values of its `label`; by default 0 to C - 1.
        :param notes: JSON to add to the export's description.
        """
        models.on_chief(self, lambda model: models.export_predictions(model, filepath, classes, notes))

    def __reduce__(self) -> tuple[object, ...]:
        return archive.loads, (archive.dumps(self),)

    def __deepcopy__(self, memo: dict[int, object]) -> "MvDGP":
        return archive.loads(archive.dumps(self))
