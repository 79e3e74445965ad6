"""The Keras base class of every model: Keras's own methods, for views in any form and on any number of replicas."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from mvdgp_tf import private
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.sources import Rows, Source, as_source, training_rows
from mvdgp_tf.data.targets import numeric_targets
from mvdgp_tf.data.views import AnyViews
from mvdgp_tf.engine.devices import device_of
from mvdgp_tf.engine.feed import Feed, split_off_last, step_numbers, weigh_classes
from mvdgp_tf.engine.metrics import MetricChoices, Metrics
from mvdgp_tf.engine.prediction import callback_list, join_rows, map_batches
from mvdgp_tf.engine.replicas import Result, Shard
from mvdgp_tf.engine.reuse import Structure
from mvdgp_tf.engine.strategies import is_distributed
from mvdgp_tf.engine.tracing import BatchFunction
from mvdgp_tf.engine.trainer import Inference, Logs, Terms, Trainer
from mvdgp_tf.heads import Head, Latent
from mvdgp_tf.keras import keras, refuse_keras3
from mvdgp_tf.layers.precision import exact_products

DEFAULT_BATCH_SIZE = 32
# Keras's options for its own data loaders, which have nothing to act on here.
_LOADER_OPTIONS = {"max_queue_size", "workers", "use_multiprocessing", "_use_cached_eval_dataset"}

Callbacks = Sequence[keras.callbacks.Callback] | None
Scores = Any
"""As in Keras: the loss alone, a list of it and the metrics, or with `return_dict` a dict of them."""
Cached = TypeVar("Cached")


@dataclass(eq=False)
class Runtime:
    """What lasts from one `compile` to the next, and Keras must not track or copy."""

    metrics: Metrics = field(default_factory=Metrics)
    cache: dict[Hashable, Any] = field(default_factory=dict)
    eager: bool = False
    choices: dict[str, Any] = field(default_factory=dict)
    """What `compile` was told about XLA and the steps per call."""
    trainer: Trainer | None = None
    feed: Feed | None = None


class ViewModel(keras.Model):
    """A subclass trains by giving `training_terms`. It predicts by giving `head`, `posterior` and `latent`."""

    head: Head
    prediction_samples = 1
    prediction_rows = 4096
    """The most rows that a CPU predicts at once."""
    takes_sparse = False
    """Whether `training_terms` and `latent` take a sparse view."""
    suits_xla = False
    """Whether the step is known to compile, so that a GPU may do that unasked."""

    def __init__(self, schemas: Sequence[ViewSchema], seed: int, num_data: int | None, **kwargs: object) -> None:
        super().__init__(autocast=False, **kwargs)
        self.schemas, self.seed = tuple(schemas), int(seed)
        self.num_data = self.given_num_data = num_data
        self.step = tf.Variable(0, dtype=tf.int64, trainable=False, name="step")
        self.inference, self.runtime = Inference(), Runtime()
        self.built = True

    def draw_noise(self, shard: Shard) -> Any:
        """A step's random numbers, from `noise_key`."""
        return ()

    def training_terms(self, shard: Shard, noise: Any) -> Terms:
        """Each row's data term and the whole data set's penalty."""
        raise TypeError(f"{type(self).__name__} defines no training loss.")

    def after_step(self, rows: Any) -> None:
        """Runs in cross-replica context, on the global batch's `Terms.rows`."""

    def unguarded_variables(self) -> list[tf.Variable]:
        """Those that need no copy in case the fit diverges."""
        return []

    def changing_variables(self) -> list[tf.Variable]:
        """Those that training may change, which a checkpoint must hold."""
        return self.all_variables()

    def structure(self, training: bool) -> Structure | None:
        """What the graphs of training or of prediction depend on, or None if that can't be told."""
        return None

    def posterior(self) -> Any:
        """Everything that prediction needs and the input does not change, as a nest."""
        return ()

    def latent(self, posterior: Any, shard: Shard) -> Latent:
        """The last layer's Gaussian for these rows, with fixed draws."""
        raise TypeError(f"{type(self).__name__} does not predict.")

    def check_training_data(self, x: object) -> None:
        """Called before the model trains on a user's data. A subclass that must not train on them raises here.

        :param x: the views, as they were given to `fit`, `train_on_batch` or `train_step`.
        """

    def check_rows(self, rows: Rows) -> Rows:
        """The rows with their targets checked, and as the head takes them."""
        return replace(rows, y=self.head.check_targets(numeric_targets(rows.y))) if hasattr(self, "head") else rows

    @property
    def view_names(self) -> list[str]:
        """The views that the model takes, in the order in which a list of matrices is read."""
        return [schema.name for schema in self.schemas]

    @property
    def keeps_sparse(self) -> bool:
        """XLA has no sparse product, and would compile anew for each count of cells."""
        return self.takes_sparse and not self.jit_compile

    def shared_structure(self, training: bool) -> Structure | None:
        """`structure`, unless the graphs hold a strategy's collectives or a metric's state."""
        return None if is_distributed(self.distribute_strategy) or self.metrics else self.structure(training)

    def source(
        self, views: AnyViews, y: ArrayLike | None = None, weights: ArrayLike | None = None, **options: Any
    ) -> Source:
        """Users' data, checked against this model's views."""
        return as_source(views, y, weights, schemas=self.schemas, **options)

    def inputs_only(self, views: AnyViews) -> Source:
        return self.source(views).map(lambda rows: replace(rows, y=np.empty((rows.num_rows, 0))))

    def noise_key(self, stream: int = 0) -> tf.Tensor:
        return tf.stack([tf.constant(self.seed + (stream << 40), tf.int64), self.step])

    def cached(self, key: Hashable, build: Callable[[], Cached]) -> Cached:
        """Something, such as a traced function, that lasts until the next `compile`."""
        if key not in self.runtime.cache:
            self.runtime.cache[key] = build()
        return self.runtime.cache[key]

    def batch_function(
        self, key: Hashable, function: Callable[..., Cached], shared: bool = False
    ) -> BatchFunction[Cached]:
        """It is `shared` with other models if it predicts, and depends on nothing but the key and the model."""

        def structure() -> Structure | None:
            known = self.shared_structure(training=False) if shared else None
            return known and known._replace(settings=(key, known.settings))

        return self.cached(key, lambda: BatchFunction(function, self.runtime.eager, structure))

    def all_variables(self) -> list[tf.Variable]:
        """`variables`, found once: Keras searches GPflow's modules afresh each time, which is slow."""
        return self.cached("variables", lambda: self.variables)

    def trainer(self) -> Trainer:
        if self.runtime.trainer is None:
            raise RuntimeError("You must compile your model before training. Use `model.compile(optimizer)`.")
        return self.runtime.trainer

    @property
    def trainable_variables(self) -> list[tf.Variable]:
        return self.trainable_weights if self.runtime.feed is None else self.trainer().free_variables()

    def compile(
        self,
        optimizer: str | keras.optimizers.Optimizer = "adam",
        loss: None = None,
        metrics: MetricChoices = None,
        *,
        weighted_metrics: MetricChoices = None,
        jit_compile: bool | None = None,
        **options: Any,
    ) -> None:
        """As in Keras, but without a loss. Metrics score the predicted probabilities or means.

        Take optimisers and metrics from `mvdgp_tf.keras`. `jit_compile` compiles the step with XLA; by default that is
        done on a GPU, for the built-in layers. `steps_per_execution` steps run in one call, without the host.
        """
        if loss is not None:
            raise ValueError("The model brings its own loss, which follows from its likelihood. Leave `loss` out.")
        refuse_keras3(optimizer, "optimizers")
        eager, steps = bool(options.get("run_eagerly")), options.pop("steps_per_execution", None)
        steps = 1 if steps in (None, "auto") else int(steps)
        choices = {"jit_compile": None if jit_compile is None else bool(jit_compile), "steps_per_execution": steps}
        if jit_compile is None:
            jit_compile = device_of(self.distribute_strategy).xla and self.suits_xla
        with self.distribute_strategy.scope():
            super().compile(keras.optimizers.get(optimizer), steps_per_execution=steps, **options)
            refuse_keras3(private.given_learning_rate(self.optimizer), "optimizers")
            self.jit_compile = bool(jit_compile) and not eager
            scores = Metrics(getattr(self, "head", None), metrics, weighted_metrics)
            self.runtime = Runtime(scores, eager=eager, choices=choices)
            self.runtime.trainer = Trainer(self, self.jit_compile, eager, steps)

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        return self.runtime.metrics.all

    @property
    def metrics_names(self) -> list[str]:
        return ["loss", *(metric.name for metric in self.metrics)]

    def get_metrics_result(self) -> Logs:
        return {"loss": self.trainer().means()[0], **self.runtime.metrics.results()}

    def train_step(self, data: Any) -> Logs:
        """One step on a global batch, `(views, y)` or `(views, y, weights)`, in cross-replica context."""
        if not isinstance(data, Shard):
            x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
            self.check_training_data(x)
            if tf.executing_eagerly():
                return self.train_on_batch(x, y, weights, reset_metrics=False, return_dict=True)
            data = Shard.of_tensors(self.schemas, x, y, weights)
            with tf.init_scope():
                self.trainer().build_optimizer()
        return self.trainer().optimise(data)

    def make_train_function(self, force: bool = False) -> Callable[[tf.data.Iterator], Logs]:
        if self.runtime.feed is None:
            raise RuntimeError("The train function exists only during `fit`. For one step, use `train_on_batch`.")
        return self.runtime.feed.train_function

    def fit(
        self,
        x: AnyViews = None,
        y: ArrayLike | None = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: Callbacks = None,
        validation_split: float = 0.0,
        validation_data: AnyViews | None = None,
        shuffle: bool = True,
        class_weight: Mapping[int, float] | None = None,
        sample_weight: ArrayLike | None = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        **options: object,
    ) -> keras.callbacks.History:
        """Keras's `fit`, for views as arrays, DataFrames, sparse matrices or a `tf.data.Dataset`.

        `loss` is the negative bound per row, and `val_loss` the mean negative log predictive density. If the loss stops
        being finite, the last good weights are put back and `FloatingPointError` is raised.
        """
        self.check_training_data(x)
        trainer, batch_size, given = self.trainer(), batch_size or DEFAULT_BATCH_SIZE, self.given_num_data
        for callback in callbacks or ():
            refuse_keras3(callback, "callbacks")
        source = self.source(x, y, sample_weight, num_data=given, batch_size=batch_size).map(self.check_rows)
        if validation_data is not None:
            parts = validation_data if isinstance(validation_data, tuple | list) else [validation_data]
            validation_data = self.source(*parts)
        elif validation_split:
            source, validation_data = split_off_last(source, validation_split)
        if class_weight:
            source = source.map(partial(weigh_classes, class_weight))
        if given is None or isinstance(source, Rows):
            rows = training_rows(source)
            self.num_data = given or rows
        self.expect_batches(batch_size if not isinstance(source, Rows) else min(batch_size, source.num_rows))

        feed = self.runtime.feed = Feed(trainer, source, batch_size, shuffle, steps_per_epoch)
        self._training_state = None  # BackupAndRestore deletes the attribute when it is done
        try:
            history = super().fit(
                step_numbers(),
                epochs=epochs,
                verbose=verbose,
                callbacks=[feed, *(callbacks or ())],
                validation_data=None if validation_data is None else (validation_data,),
                initial_epoch=initial_epoch,
                steps_per_epoch=feed.steps_per_epoch,
                **options,
            )
        finally:
            feed.end_pass()
            self.runtime.feed = self.train_function = None
        feed.guard.check_weights(trainer.free_variables())
        return history

    def expect_batches(self, rows: int) -> None:
        """Get ready for training steps on about this many rows."""
        self.trainer().num_data.assign(float(self.num_data or 1), read_value=False)

    def train_on_batch(
        self,
        x: AnyViews,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        class_weight: Mapping[int, float] | None = None,
        reset_metrics: bool = True,
        return_dict: bool = False,
    ) -> Scores:
        """As in Keras. The KL is spread over `num_data` rows."""
        self.check_training_data(x)
        rows = weigh_classes(class_weight, self.check_rows(Rows.checked(x, y, sample_weight, self.schemas)))
        trainer = self.trainer()
        trainer.build_optimizer()
        self.expect_batches(rows.num_rows)
        if reset_metrics:
            self.reset_metrics()
            trainer.reset()
        with self.distribute_strategy.scope():
            return _as_keras_returns(trainer.train_on(rows.batch(self.keeps_sparse)), return_dict)

    def call(self, inputs: AnyViews, training: bool = False) -> tf.Tensor:
        """What `predict` returns, for dense tensors, and differentiable."""
        with exact_products():
            return self.head.predict(self.latent(self.posterior(), Shard.of_tensors(self.schemas, inputs)))

    def predict(
        self,
        x: AnyViews,
        batch_size: int | None = None,
        verbose: int | str = 0,
        steps: int | None = None,
        callbacks: Callbacks = None,
        **options: object,
    ) -> np.ndarray:
        """Class probabilities [N, C], or means [N, T]. A row's answer does not depend on the other rows."""

        def read(posterior: object, shard: Shard) -> Result:
            return Result(rows=self.head.predict(self.latent(posterior, shard)))

        _refuse_unknown("predict", options)
        listeners, parts = callback_list(self, callbacks, verbose, steps), []
        listeners.on_predict_begin()
        for step, result in enumerate(
            islice(map_batches(self, "predict", read, self.inputs_only(x), batch_size, standard=True), steps)
        ):
            listeners.on_predict_batch_begin(step)
            parts.append(result.rows)
            listeners.on_predict_batch_end(step, {"outputs": result.rows})
        listeners.on_predict_end()
        return join_rows(parts)

    def predict_on_batch(self, x: AnyViews) -> np.ndarray:
        """The same as `predict`."""
        return self.predict(x)

    def log_density(self, views: AnyViews, y: ArrayLike | None = None, batch_size: int | None = None) -> np.ndarray:
        """Each row's log predictive density, [N]."""
        source = self.source(views, y).map(self.check_rows)
        return join_rows([result.rows for result in self._score(source, batch_size, metrics=False)])

    def _score(self, source: Source, batch_size: int | None, metrics: bool) -> Iterator[Result]:
        """For each batch: its weighted loss and number of rows, and the rows' log densities."""

        def read(posterior: object, shard: Shard) -> Result:
            densities = self.head.mixture_log_density(f := self.latent(posterior, shard), shard.y)
            if metrics:
                self.runtime.metrics.update(shard, self.head.predict(f))
            rows = tf.cast(tf.size(shard.weights), tf.float64)
            return Result(tf.stack([-tf.reduce_sum(shard.weights * densities), rows]), densities)

        return map_batches(self, ("score", metrics), read, source, batch_size, standard=True)

    def evaluate(
        self,
        x: AnyViews = None,
        y: ArrayLike | None = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        sample_weight: ArrayLike | None = None,
        steps: int | None = None,
        callbacks: Callbacks = None,
        return_dict: bool = False,
        **options: object,
    ) -> Scores:
        """As in Keras. The loss is the mean negative log predictive density."""
        _refuse_unknown("evaluate", options)
        source = self.source(x, y, sample_weight).map(self.check_rows)
        if isinstance(source, Rows) and source.num_rows == 0:
            raise ValueError("There are no rows to evaluate.")
        listeners, totals = callback_list(self, callbacks, verbose, steps), np.zeros(2)
        with self.distribute_strategy.scope():
            self.reset_metrics()
            listeners.on_test_begin()
            for step, result in enumerate(islice(self._score(source, batch_size, bool(self.metrics)), steps)):
                listeners.on_test_batch_begin(step)
                totals += result.sums.numpy()
                logs = {"loss": totals[0] / totals[1], **self.runtime.metrics.results()}
                listeners.on_test_batch_end(step, logs)
            listeners.on_test_end(_as_keras_returns(logs, return_dict=True))
        return _as_keras_returns(logs, return_dict)

    def test_on_batch(
        self, x: AnyViews, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None, **options: Any
    ) -> Scores:
        """The same as `evaluate`, without a progress bar."""
        options.pop("reset_metrics", None)
        return self.evaluate(x, y, verbose=0, sample_weight=sample_weight, **options)

    # Keras builds a data adapter for the validation data unless it finds one here, and deletes it after a fit.
    _eval_data_handler = property(lambda self: True, fdel=lambda self: None)


def _refuse_unknown(method: str, options: Mapping[str, object]) -> None:
    if unknown := set(options) - _LOADER_OPTIONS:
        raise TypeError(f"{method}() got an unexpected keyword argument {unknown.pop()!r}.")


def _as_keras_returns(logs: Logs, return_dict: bool) -> Scores:
    logs = {name: np.asarray(part).item() if np.ndim(part) == 0 else np.asarray(part) for name, part in logs.items()}
    return logs if return_dict else list(logs.values()) if len(logs) > 1 else logs["loss"]
