"""The Keras base class of every model: Keras's own methods, for views in any form and on any number of replicas.

N counts rows, C classes and T targets.
"""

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
from mvdgp_tf.engine.conventions import Callbacks, Scores, as_scores, callback_list, refuse_unknown_options
from mvdgp_tf.engine.devices import device_of
from mvdgp_tf.engine.feed import Feed, split_off_last, step_numbers, weigh_classes
from mvdgp_tf.engine.metrics import MetricChoices, Metrics
from mvdgp_tf.engine.objective import Terms
from mvdgp_tf.engine.prediction import join_rows, map_batches
from mvdgp_tf.engine.replicas import Result, Shard
from mvdgp_tf.engine.reuse import GraphKey
from mvdgp_tf.engine.strategies import is_distributed
from mvdgp_tf.engine.tracing import BatchFunction
from mvdgp_tf.engine.trainer import Inference, Logs, Trainer
from mvdgp_tf.keras import keras, refuse_keras3
from mvdgp_tf.layers.precision import exact_products
from mvdgp_tf.outcomes.head import Head, Latent

DEFAULT_BATCH_SIZE = 32
"""Keras's own default."""
_STREAM_SHIFT = 40
"""A stream's number goes into the bits of the key above those of any usual seed."""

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
    """Set only during `fit`."""


@private.without_validation_adapter
class ViewModel(keras.Model):
    """A subclass trains by giving `training_terms`. It predicts by giving `head`, `posterior` and `latent`.

    :param schemas: the views that the model takes.
    :param seed: of its noise and of the order of its batches.
    :param num_data: the rows in the training set; None lets each `fit` count them.
    :param kwargs: those of a Keras model.
    """

    head: Head
    prediction_samples = 1
    """How many samples a prediction mixes."""
    prediction_rows = 4096
    """The most rows that a CPU predicts at once."""
    takes_sparse = False
    """Whether `training_terms` and `latent` take a sparse view."""
    suits_xla = False
    """Whether the step is known to compile, so that a GPU may do that unasked."""

    def __init__(self, schemas: Sequence[ViewSchema], seed: int, num_data: int | None, **kwargs: object) -> None:
        super().__init__(autocast=False, **kwargs)
        self.schemas = tuple(schemas)
        self.seed = int(seed)
        self.num_data = num_data
        self.given_num_data = num_data
        self.step = tf.Variable(0, dtype=tf.int64, trainable=False, name="step")
        self.inference = Inference()
        self.runtime = Runtime()
        self.built = True

    # What a subclass gives

    def draw_noise(self, shard: Shard) -> Any:
        """Draw a step's random numbers, from `noise_key`.

        :param shard: one replica's rows.
        :return: a nest of tensors, which `training_terms` gets.
        """
        return ()

    def training_terms(self, shard: Shard, noise: Any) -> Terms:
        """Compute the parts of the loss, in replica context.

        :param shard: one replica's rows.
        :param noise: from `draw_noise`.
        :return: each row's data term and the whole data set's penalty.
        """
        raise TypeError(f"{type(self).__name__} defines no training loss.")

    def after_step(self, rows: Any) -> None:
        """Do what follows each step, in cross-replica context.

        :param rows: the global batch's `Terms.rows`.
        """

    def after_fit(self, source: Source) -> None:
        """Do what follows the last step of a `fit`.

        :param source: the rows that it trained on.
        """

    def unguarded_variables(self) -> list[tf.Variable]:
        """Spare the guard against divergence some copying.

        :return: the variables that need no copy in case the fit diverges.
        """
        return []

    def changing_variables(self) -> list[tf.Variable]:
        """Say what a checkpoint must hold.

        :return: the variables that training may change.
        """
        return self.all_variables()

    def graph_key(self, training: bool) -> GraphKey | None:
        """Let other models of the same structure share this one's graphs.

        :param training: whether the graphs of training are meant, or those of prediction.
        :return: what they depend on, or None if that can't be told.
        """
        return None

    def posterior(self) -> Any:
        """Do the work that predictions share, such as the Cholesky factorisations.

        :return: everything that prediction needs and the input does not change, as a nest.
        """
        return ()

    def latent(self, posterior: Any, shard: Shard) -> Latent:
        """Pass rows through the model, with fixed draws.

        :param posterior: from `posterior`.
        :param shard: one replica's rows.
        :return: the last layer's Gaussian for these rows.
        """
        raise TypeError(f"{type(self).__name__} does not predict.")

    def check_training_data(self, x: object) -> None:
        """Called before the model trains on a user's data. A subclass that must not train on them raises here.

        :param x: the views, as they were given to `fit`, `train_on_batch` or `train_step`.
        """

    def check_rows(self, rows: Rows) -> Rows:
        """Check the targets.

        :param rows: with the targets as the user gave them.
        :return: the rows with the targets as the head takes them; unchanged, for a model without a head.
        """
        if not hasattr(self, "head"):
            return rows
        return replace(rows, y=self.head.check_targets(numeric_targets(rows.y)))

    def expect_batches(self, rows: int) -> None:
        """Get ready for training steps.

        :param rows: about how many each step will bring.
        """
        self.trainer().num_data.assign(float(self.num_data or 1), read_value=False)

    # What a subclass uses

    @property
    def view_names(self) -> list[str]:
        """The views that the model takes, in the order in which a list of matrices is read."""
        return [schema.name for schema in self.schemas]

    @property
    def keeps_sparse(self) -> bool:
        """Whether training gets sparse views. XLA has no sparse product, and would compile for each count of cells."""
        return self.takes_sparse and not self.jit_compile

    def shared_graph_key(self, training: bool) -> GraphKey | None:
        """`graph_key`, if the graphs can be shared.

        :param training: whether the graphs of training are meant, or those of prediction.
        :return: None if they hold a strategy's collectives or a metric's state.
        """
        if is_distributed(self.distribute_strategy) or self.metrics:
            return None
        return self.graph_key(training)

    def source(
        self, views: AnyViews, y: ArrayLike | None = None, weights: ArrayLike | None = None, **options: Any
    ) -> Source:
        """Check a user's data against this model's views.

        :param views: in memory or as a `tf.data.Dataset`.
        :param y: the targets, [N] or [N, T].
        :param weights: the sample weights, [N].
        :param options: those of `as_source`.
        :return: the checked rows.
        """
        return as_source(views, y, weights, schemas=self.schemas, **options)

    def inputs_only(self, views: AnyViews) -> Source:
        """`source`, for prediction.

        :param views: in memory or as a `tf.data.Dataset`.
        :return: the checked rows, without any targets that a dataset brings.
        """
        return self.source(views).map(lambda rows: replace(rows, y=np.empty((rows.num_rows, 0))))

    def noise_key(self, stream: int = 0) -> tf.Tensor:
        """Make the seed of this step's stateless draws.

        :param stream: tells apart draws of one step that must be independent.
        :return: the key, [2], int64.
        """
        seed = tf.constant(self.seed + (stream << _STREAM_SHIFT), tf.int64)
        return tf.stack([seed, self.step])

    def cached(self, key: Hashable, build: Callable[[], Cached]) -> Cached:
        """Keep something, such as a traced function, until the next `compile`.

        :param key: its name.
        :param build: makes it, if it is not there.
        :return: what is kept under the key.
        """
        if key not in self.runtime.cache:
            self.runtime.cache[key] = build()
        return self.runtime.cache[key]

    def batch_function(
        self, key: Hashable, function: Callable[..., Cached], shared: bool = False
    ) -> BatchFunction[Cached]:
        """Keep a function of batches as a graph, until the next `compile`.

        :param key: its name. A later function under the same key is ignored.
        :param function: takes a `Shard` and any other arguments.
        :param shared: whether other models may use its graph. It must then predict, and depend on nothing but the key
            and the model.
        :return: the function, for NumPy batches.
        """

        def graph_key() -> GraphKey | None:
            of_model = self.shared_graph_key(training=False) if shared else None
            if of_model is None:
                return None
            return of_model._replace(settings=(key, of_model.settings))

        return self.cached(key, lambda: BatchFunction(function, self.runtime.eager, graph_key))

    def all_variables(self) -> list[tf.Variable]:
        """`variables`, found once: Keras searches GPflow's modules afresh each time, which is slow.

        :return: the variables, as they were at the first call since `compile`.
        """
        return self.cached("variables", lambda: self.variables)

    def posterior_variables(self) -> list[tf.Variable]:
        """Find what `posterior` is computed from. Each prediction checks whether any of them has changed.

        :return: by default `all_variables`.
        """
        return self.all_variables()

    def trainer(self) -> Trainer:
        """Get what takes the training steps.

        :return: the trainer that `compile` made.
        :raises RuntimeError: if the model is not compiled.
        """
        if self.runtime.trainer is None:
            raise RuntimeError("You must compile your model before training. Use `model.compile(optimizer)`.")
        return self.runtime.trainer

    # Keras's methods for training

    @property
    def trainable_variables(self) -> list[tf.Variable]:
        """As in Keras. During `fit`, exactly those that train."""
        return self.trainable_weights if self.runtime.feed is None else self.trainer().free_variables()

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        """The metrics that `compile` was given."""
        return self.runtime.metrics.all

    @property
    def metrics_names(self) -> list[str]:
        """The names of the scores that `evaluate` returns, in their order."""
        return ["loss", *(metric.name for metric in self.metrics)]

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
        """As in Keras, but without a loss. Take optimisers and metrics from `mvdgp_tf.keras`.

        :param optimizer: an optimiser, or its name.
        :param loss: must be left out, since the loss follows from the likelihood.
        :param metrics: they score the predicted probabilities or means.
        :param weighted_metrics: the same, with the sample weights.
        :param jit_compile: whether XLA compiles the step. By default it does on a GPU, for the built-in layers.
        :param options: Keras's others, such as `run_eagerly`. `steps_per_execution` steps run in one call, without
            the host.
        """
        if loss is not None:
            raise ValueError("The model brings its own loss, which follows from its likelihood. Leave `loss` out.")
        refuse_keras3(optimizer, "optimizers")
        eager = bool(options.get("run_eagerly"))
        steps = options.pop("steps_per_execution", None)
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
            self.runtime.trainer = Trainer(self, scores, self.jit_compile, eager, steps)

    def get_metrics_result(self) -> Logs:
        """As in Keras.

        :return: the running loss and the metrics, by name.
        """
        loss, _ = self.trainer().means()
        return {"loss": loss, **self.runtime.metrics.results()}

    def train_step(self, data: Any) -> Logs:
        """Take one step on a global batch, in cross-replica context.

        :param data: `(views, y)` or `(views, y, weights)`; or, from `fit`, a `Shard`.
        :return: the running loss and the metrics, by name.
        """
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
        """Keras's `fit` calls this for the body of its loop.

        :param force: unused.
        :return: the function that takes the next steps of the running `fit`.
        """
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
        """Keras's `fit`, for views in any form.

        :param x: the views, as arrays, DataFrames or sparse matrices; or a `tf.data.Dataset`, which brings the targets.
        :param y: the targets, [N] or [N, T].
        :param batch_size: the rows in a step, over all replicas; by default 32.
        :param epochs: the epoch at which to stop.
        :param verbose: 0 is silent, 1 shows a progress bar, and 2 a line for each epoch.
        :param callbacks: from `mvdgp_tf.keras.callbacks`.
        :param validation_split: the share of the rows, from the end, that is held out.
        :param validation_data: `(views, y)`, `(views, y, weights)` or a dataset. It overrides `validation_split`.
        :param shuffle: whether each pass over the rows has its own order.
        :param class_weight: a factor on the sample weights for each class's code.
        :param sample_weight: each row's weight in the data term, [N].
        :param initial_epoch: the epoch at which to start, when a fit is resumed.
        :param steps_per_epoch: by default, one pass over the rows.
        :param options: Keras's others, such as `validation_freq`.
        :return: Keras's history. `loss` is the negative bound per row, and `val_loss` the mean negative log predictive
            density.
        :raises FloatingPointError: if the loss stops being finite. The last good weights are put back first.
        """
        self.check_training_data(x)
        trainer = self.trainer()
        batch_size = batch_size or DEFAULT_BATCH_SIZE
        for callback in callbacks or ():
            refuse_keras3(callback, "callbacks")

        source = self.source(x, y, sample_weight, num_data=self.given_num_data, batch_size=batch_size)
        source = source.map(self.check_rows)
        validation: Source | None = None
        if validation_data is not None:
            parts = validation_data if isinstance(validation_data, tuple | list) else [validation_data]
            validation = self.source(*parts)
        elif validation_split:
            source, validation = split_off_last(source, validation_split)
        if class_weight:
            source = source.map(partial(weigh_classes, class_weight))
        self._count_rows(source, batch_size)

        feed = Feed(trainer, source, batch_size, shuffle, steps_per_epoch)
        self.runtime.feed = feed
        private.reset_backup_state(self)
        try:
            history = super().fit(
                step_numbers(),
                epochs=epochs,
                verbose=verbose,
                callbacks=[feed, *(callbacks or ())],
                validation_data=None if validation is None else (validation,),
                initial_epoch=initial_epoch,
                steps_per_epoch=feed.steps_per_epoch,
                **options,
            )
        finally:
            feed.end_pass()
            self.runtime.feed = None
            self.train_function = None
        feed.guard.check_weights(trainer.free_variables())
        self.after_fit(source)
        return history

    def _count_rows(self, source: Source, batch_size: int) -> None:
        """Learn the sizes of the training set and of a batch."""
        is_in_memory = isinstance(source, Rows)
        # Counting a stream may take a pass over it. Rows in memory are always counted, which also checks them.
        if self.given_num_data is None or is_in_memory:
            rows = training_rows(source)
            self.num_data = self.given_num_data or rows
        self.expect_batches(min(batch_size, source.num_rows) if is_in_memory else batch_size)

    def train_on_batch(
        self,
        x: AnyViews,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        class_weight: Mapping[int, float] | None = None,
        reset_metrics: bool = True,
        return_dict: bool = False,
    ) -> Scores:
        """Take one step, as in Keras. The KL is spread over `num_data` rows.

        :param x: the batch's views.
        :param y: its targets, [N] or [N, T].
        :param sample_weight: each row's weight in the data term, [N].
        :param class_weight: a factor on those weights for each class's code.
        :param reset_metrics: whether the scores are of this batch alone, or run on from earlier ones.
        :param return_dict: whether the scores come by name.
        :return: the loss, or a list of it and the metrics.
        """
        self.check_training_data(x)
        rows = self.check_rows(Rows.checked(x, y, sample_weight, self.schemas))
        rows = weigh_classes(class_weight, rows)
        trainer = self.trainer()
        trainer.build_optimizer()
        self.expect_batches(rows.num_rows)
        if reset_metrics:
            self.reset_metrics()
            trainer.reset()
        with self.distribute_strategy.scope():
            logs = trainer.train_on(rows.batch(self.keeps_sparse))
            return as_scores(logs, return_dict)

    # Keras's methods for prediction and scores

    def call(self, inputs: AnyViews, training: bool = False) -> tf.Tensor:
        """What `predict` returns, but differentiable.

        :param inputs: the views, as dense tensors.
        :param training: unused.
        :return: class probabilities [N, C], or means [N, T].
        """
        with exact_products():
            posterior = self.posterior()
            shard = Shard.of_tensors(self.schemas, inputs)
            return self.head.predict(self.latent(posterior, shard))

    def predict(
        self,
        x: AnyViews,
        batch_size: int | None = None,
        verbose: int | str = 0,
        steps: int | None = None,
        callbacks: Callbacks = None,
        **options: object,
    ) -> np.ndarray:
        """Predict for new rows. A row's answer does not depend on the other rows.

        :param x: the views, in memory or as a `tf.data.Dataset`.
        :param batch_size: the most rows at once; by default what suits the model and the device.
        :param verbose: whether to show a progress bar.
        :param steps: the most batches; by default all.
        :param callbacks: from `mvdgp_tf.keras.callbacks`.
        :param options: Keras's options for its data loaders, which are ignored.
        :return: class probabilities [N, C], or means [N, T].
        """

        def read(posterior: object, shard: Shard) -> Result:
            return Result(rows=self.head.predict(self.latent(posterior, shard)))

        refuse_unknown_options("predict", options)
        listeners = callback_list(self, callbacks, verbose, steps)
        listeners.on_predict_begin()
        results = map_batches(self, "predict", read, self.inputs_only(x), batch_size, standard=True)
        parts = []
        for step, result in enumerate(islice(results, steps)):
            listeners.on_predict_batch_begin(step)
            parts.append(result.rows)
            listeners.on_predict_batch_end(step, {"outputs": result.rows})
        listeners.on_predict_end()
        return join_rows(parts)

    def predict_on_batch(self, x: AnyViews) -> np.ndarray:
        """The same as `predict`.

        :param x: the views.
        :return: class probabilities [N, C], or means [N, T].
        """
        return self.predict(x)

    def log_density(self, views: AnyViews, y: ArrayLike | None = None, batch_size: int | None = None) -> np.ndarray:
        """Score each row by how probable the model finds its target.

        :param views: in memory; or a `tf.data.Dataset`, which brings the targets.
        :param y: the targets, [N] or [N, T].
        :param batch_size: the most rows at once; by default what suits the model and the device.
        :return: the log predictive densities, [N].
        """
        source = self.source(views, y).map(self.check_rows)
        results = self._score(source, batch_size, metrics=False)
        return join_rows([result.rows for result in results])

    def _score(self, source: Source, batch_size: int | None, metrics: bool) -> Iterator[Result]:
        """For each batch: its weighted loss and number of rows, and the rows' log densities."""

        def read(posterior: object, shard: Shard) -> Result:
            f = self.latent(posterior, shard)
            densities = self.head.mixture_log_density(f, shard.y)  # [N]
            if metrics:
                self.runtime.metrics.update(shard, self.head.predict(f))
            rows = tf.cast(tf.size(shard.weights), tf.float64)
            loss = -tf.reduce_sum(shard.weights * densities)
            return Result(sums=tf.stack([loss, rows]), rows=densities)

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
        """Score the model, as in Keras. The loss is the mean negative log predictive density.

        :param x: the views, in memory; or a `tf.data.Dataset`, which brings the targets.
        :param y: the targets, [N] or [N, T].
        :param batch_size: the most rows at once; by default what suits the model and the device.
        :param verbose: whether to show a progress bar.
        :param sample_weight: each row's weight in the loss and the weighted metrics, [N].
        :param steps: the most batches; by default all.
        :param callbacks: from `mvdgp_tf.keras.callbacks`.
        :param return_dict: whether the scores come by name.
        :param options: Keras's options for its data loaders, which are ignored.
        :return: the loss, or a list of it and the metrics.
        """
        refuse_unknown_options("evaluate", options)
        source = self.source(x, y, sample_weight).map(self.check_rows)
        if isinstance(source, Rows) and source.num_rows == 0:
            raise ValueError("There are no rows to evaluate.")
        listeners = callback_list(self, callbacks, verbose, steps)
        totals = np.zeros(2)  # of the loss and the rows
        with self.distribute_strategy.scope():
            self.reset_metrics()
            listeners.on_test_begin()
            results = self._score(source, batch_size, bool(self.metrics))
            for step, result in enumerate(islice(results, steps)):
                listeners.on_test_batch_begin(step)
                totals += result.sums.numpy()
                logs = {"loss": totals[0] / totals[1], **self.runtime.metrics.results()}
                listeners.on_test_batch_end(step, logs)
            listeners.on_test_end(as_scores(logs, return_dict=True))
        return as_scores(logs, return_dict)

    def test_on_batch(
        self, x: AnyViews, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None, **options: Any
    ) -> Scores:
        """The same as `evaluate`, without a progress bar.

        :param x: the views.
        :param y: the targets, [N] or [N, T].
        :param sample_weight: each row's weight, [N].
        :param options: those of `evaluate`. The metrics are always reset, whatever `reset_metrics` says.
        :return: the loss, or a list of it and the metrics.
        """
        options.pop("reset_metrics", None)
        return self.evaluate(x, y, verbose=0, sample_weight=sample_weight, **options)
