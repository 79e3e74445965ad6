"""Keras `compile` and `fit` for a model that reads views in batches, on any number of replicas."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.sources import Batch, Rows, Source, as_source, training_rows
from mvdgp_tf.data.views import Views
from mvdgp_tf.keras import keras, refuse_keras3
from mvdgp_tf.models import adam, replicas
from mvdgp_tf.models.compiling import as_optimizer
from mvdgp_tf.models.feed import DivergenceGuard, Feed
from mvdgp_tf.models.replicas import BatchFunction, Result, Shard

DEFAULT_BATCH_SIZE = 32


class Terms(NamedTuple):
    """A shard's part in the training loss: -mean(weight * fit) + penalty / num_data."""

    fit: tf.Tensor  # [N]
    penalty: tf.Tensor  # [], for the whole data set
    rows: Any = ()
    """Tensors [N, ...] for `after_step`."""
    prediction: Any = None
    """For the compiled metrics."""


@dataclass(eq=False)
class _Runtime:
    """What Keras must not track or copy."""

    functions: dict[Any, Any] = field(default_factory=dict)
    feed: Feed | None = None
    guard: DivergenceGuard | None = None
    metrics: list[Any] = field(default_factory=list)
    weighted_metrics: list[Any] = field(default_factory=list)
    loss_sum: float = 0.0
    loss_rows: int = 0
    fit_sum: float = 0.0
    fit_rows: int = 0


class BatchModel(keras.Model):
    """The training loop that the deep GP, its DNN twin and the SVGP fits share. A subclass gives `training_terms`."""

    shard_rows = 0
    """How many rows a replica had when the training step was traced."""

    def __init__(self, schemas: Sequence[ViewSchema], seed: int, num_data: int | None, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.schemas, self.seed = tuple(schemas), int(seed)
        self.num_data = self.given_num_data = num_data
        self.step = tf.Variable(0, dtype=tf.int64, trainable=False, name="step")
        self._runtime = _Runtime()
        self.built = True

    def draw_noise(self, shard: Shard) -> Any:
        """A step's random numbers, from `self.noise_key()`."""
        return ()

    def training_terms(self, shard: Shard, noise: Any, complete: bool) -> Terms:
        """`complete` promises that the batch holds no NaN."""
        raise TypeError(f"{type(self).__name__} defines no training loss.")

    def after_step(self, rows: Any) -> None:
        """Runs in cross-replica context, on the global batch's `Terms.rows`."""

    def record_metrics(self, shard: Shard, prediction: Any) -> None:
        """Update the compiled metrics."""

    def check_rows(self, rows: Rows) -> Rows:
        """Check and convert the targets."""
        return rows

    def noise_key(self, stream: int = 0) -> tf.Tensor:
        return tf.stack([tf.constant(self.seed + (stream << 40), tf.int64), self.step])

    def source(self, views: Views, y: Any = None, weights: Any = None, **options: Any) -> Source:
        """Users' data, checked against this model's views."""
        return as_source(views, y, weights, schemas=self.schemas, **options)

    def cached(self, key: Any, build: Callable[[], Any]) -> Any:
        """Something, such as a traced function, that lasts until the next `compile`."""
        if key not in self._runtime.functions:
            self._runtime.functions[key] = build()
        return self._runtime.functions[key]

    def batch_function(self, key: Any, function: Callable[..., Any]) -> BatchFunction:
        return self.cached(key, lambda: BatchFunction(function, bool(self._run_eagerly)))

    def compile(self, optimizer: Any = "adam", loss: Any = None, *, jit_compile: bool = False, **options: Any) -> None:
        if loss is not None:
            raise ValueError("The model brings its own loss, which follows from its likelihood. Leave `loss` out.")
        with self.distribute_strategy.scope():
            super().compile(as_optimizer(optimizer), **options)
        self._runtime = _Runtime()
        # Keras would compile the whole step, whose collectives XLA can't take.
        self._compiles_gradients = bool(jit_compile)

    @property
    def metrics(self) -> list[Any]:
        return [*self._runtime.metrics, *self._runtime.weighted_metrics]

    @property
    def metrics_names(self) -> list[str]:
        return ["loss", *(metric.name for metric in self.metrics)]

    def reset_metrics(self) -> None:
        super().reset_metrics()
        self._runtime.loss_sum, self._runtime.loss_rows = 0.0, 0

    def get_metrics_result(self) -> dict[str, Any]:
        loss = self._runtime.loss_sum / max(self._runtime.loss_rows, 1)
        return {"loss": loss, **{metric.name: metric.result() for metric in self.metrics}}

    def take_mean_fit(self) -> float:
        """The data term per row, unweighted, over the training steps since this was last called."""
        mean = self._runtime.fit_sum / max(self._runtime.fit_rows, 1)
        self._runtime.fit_sum, self._runtime.fit_rows = 0.0, 0
        return mean

    def track_loss(self, total: float, rows: int) -> None:
        self._runtime.loss_sum += total
        self._runtime.loss_rows += rows

    def free_variables(self) -> list[tf.Variable]:
        """What trains until the next `compile`. Keras itself does not notice every `gpflow.set_trainable`."""
        return self.cached("free variables", lambda: [part for part in self.trainable_weights if part.trainable])

    def all_variables(self) -> list[tf.Variable]:
        """`variables`, found once: Keras searches GPflow's modules afresh each time, which is slow."""
        return self.cached("variables", lambda: self.variables)

    @property
    def trainable_variables(self) -> list[tf.Variable]:
        return self.trainable_weights if self._runtime.feed is None else self.free_variables()

    def guarded_variables(self) -> list[tf.Variable]:
        """What goes back to its last good value if the loss stops being finite."""
        return self.all_variables()

    def optimised_variables(self) -> list[tf.Variable]:
        return self.free_variables()

    def shard_loss(self, shard: Shard, terms: Terms, num_data: Any) -> tf.Tensor:
        """The replicas' losses add up to the global batch's, however unevenly its rows are shared."""
        dtype, share = terms.fit.dtype, 1.0 / self.distribute_strategy.num_replicas_in_sync
        fit = tf.reduce_sum(terms.fit * tf.cast(shard.weights / tf.cast(shard.global_rows, tf.float64), dtype))
        return tf.cast(terms.penalty, dtype) * tf.cast(share / tf.convert_to_tensor(num_data, tf.float64), dtype) - fit

    def update_weights(self, gradients: list[tf.Tensor], variables: list[tf.Variable], num_data: tf.Tensor) -> None:
        adam.apply_gradients(self.optimizer, gradients, variables)

    def train_step(self, shard: Shard, num_data: tf.Tensor, complete: bool) -> Result:
        """One replica's part of a step."""
        variables = self.free_variables()

        def differentiate(shard: Shard, noise: Any, num_data: tf.Tensor) -> tuple[Any, ...]:
            with tf.GradientTape() as tape:
                terms = self.training_terms(shard, noise, complete)
                loss = self.shard_loss(shard, terms, num_data)
            return loss, terms, tape.gradient(loss, variables, unconnected_gradients="zero")

        if self._compiles_gradients:
            differentiate = tf.function(differentiate, jit_compile=True, autograph=False)
        loss, terms, gradients = differentiate(shard, self.draw_noise(shard), num_data)
        if variables:
            self.update_weights(gradients, variables, num_data)
        self.record_metrics(shard, terms.prediction)
        return Result((loss, tf.reduce_sum(terms.fit)), terms.rows)

    def _global_step(self, complete: bool, batch: Batch, num_data: tf.Tensor) -> tuple[tf.Tensor, dict[str, Any]]:
        result = replicas.run(self.distribute_strategy, partial(self.train_step, complete=complete), batch, num_data)
        self.after_step(result.rows)
        self.step.assign_add(1)
        return result.sums, {metric.name: metric.result() for metric in self.metrics}

    def _train_on(self, batch: Batch) -> tuple[float, dict[str, Any]]:
        complete = batch.complete
        if ("train", complete) not in self._runtime.functions:
            self.shard_rows = len(batch.weights) // self.distribute_strategy.num_replicas_in_sync
        step = self.batch_function(("train", complete), partial(self._global_step, complete))
        sums, metrics = step(batch, tf.constant(self.num_data, tf.float64))
        loss, fit = (float(part.numpy()) for part in sums)
        self._runtime.fit_sum, self._runtime.fit_rows = (
            self._runtime.fit_sum + fit,
            self._runtime.fit_rows + len(batch.weights),
        )
        self.track_loss(loss * len(batch.weights), len(batch.weights))
        return loss, {"loss": self._runtime.loss_sum / max(self._runtime.loss_rows, 1), **metrics}

    def make_train_function(self, force: bool = False) -> Callable[[Any], dict[str, Any]]:
        feed, guard, steps = self._runtime.feed, self._runtime.guard, int(self.steps_per_execution.numpy())
        if feed is None or guard is None:
            raise RuntimeError("The train function exists only during `fit`. For one step, use `train_on_batch`.")

        def train_function(step_numbers: Any) -> dict[str, Any]:
            for _ in range(min(steps, feed.steps_left)):
                guard.before_step()
                loss, logs = self._train_on(next(feed))
                guard.after_step(loss)
            return logs

        return train_function

    def build_optimizer(self) -> list[tf.Variable]:
        """Create the optimiser's state, and return its variables."""
        with self.distribute_strategy.scope():
            if isinstance(self.optimizer, keras.optimizers.legacy.Optimizer):
                self.optimizer._create_all_weights(self.optimised_variables())
            else:
                self.optimizer.build(self.optimised_variables())
        return list(self.optimizer.variables())

    def fit(
        self,
        x: Views = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Sequence[Any] | None = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Mapping[int, float] | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        **options: Any,
    ) -> keras.callbacks.History:
        """Keras's `fit`, for views as arrays, DataFrames, sparse matrices or a `tf.data.Dataset`."""
        self._assert_compile_was_called()
        for callback in callbacks or ():
            refuse_keras3(callback, "callbacks")
        batch_size = batch_size or DEFAULT_BATCH_SIZE
        given = self.given_num_data
        source = self.source(x, y, sample_weight, num_data=given, batch_size=batch_size).map(self.check_rows)
        if validation_split and validation_data is None:
            source, validation_data = _split(source, validation_split)
        elif validation_data is not None:
            validation_data = self.source(
                *(validation_data if isinstance(validation_data, tuple | list) else [validation_data])
            )
        if class_weight:
            source = source.map(partial(_weigh_classes, class_weight))
        if given is None or isinstance(source, Rows):
            rows = training_rows(source)
            self.num_data = given or rows

        feed = Feed(source, batch_size, shuffle, steps_per_epoch)
        guard = DivergenceGuard([*self.guarded_variables(), *self.build_optimizer()])
        self._runtime.feed, self._runtime.guard = feed, guard
        self._training_state = None  # BackupAndRestore deletes the attribute when it is done
        try:
            history = super().fit(
                _step_numbers(),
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
            self._runtime.feed = self._runtime.guard = self.train_function = None
        guard.finish(self.free_variables())
        return history

    def train_on_batch(
        self,
        x: Views,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Mapping[int, float] | None = None,
        reset_metrics: bool = True,
        return_dict: bool = False,
    ) -> Any:
        self._assert_compile_was_called()
        if self.num_data is None:
            raise ValueError("One batch does not tell how many rows there are. Give the model num_data.")
        rows = _weigh_classes(class_weight or {}, self.check_rows(Rows.checked(x, y, sample_weight, self.schemas)))
        self.build_optimizer()
        if reset_metrics:
            self.reset_metrics()
        with self.distribute_strategy.scope():
            return as_keras_returns(self._train_on(rows.dense())[1], return_dict)

    @property
    def _eval_data_handler(self) -> bool:
        """Keras builds a data adapter for the validation data unless it finds one here."""
        return True

    @_eval_data_handler.deleter
    def _eval_data_handler(self) -> None:
        pass


def as_keras_returns(logs: Mapping[str, Any], return_dict: bool) -> Any:
    logs = {
        name: np.asarray(result).item() if np.ndim(result) == 0 else np.asarray(result) for name, result in logs.items()
    }
    return logs if return_dict else list(logs.values()) if len(logs) > 1 else logs["loss"]


def _step_numbers() -> tf.data.Dataset:
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return tf.data.Dataset.range(2**62).batch(1).with_options(options)


def _split(source: Source, fraction: float) -> tuple[Rows, Rows]:
    """As in Keras, the last rows are held out."""
    if not isinstance(source, Rows):
        raise ValueError("validation_split needs rows in memory. With a tf.data.Dataset, pass validation_data.")
    kept = int(source.num_rows * (1.0 - fraction))
    if not 0 < kept < source.num_rows:
        raise ValueError(f"validation_split={fraction} leaves none of the {source.num_rows} rows on one side.")
    return source.take(slice(kept)), source.take(slice(kept, None))


def _weigh_classes(class_weight: Mapping[int, float], rows: Rows) -> Rows:
    factors = np.ones(rows.num_rows)
    for label, weight in class_weight.items():
        factors[rows.y[:, 0] == label] = weight
    return replace(rows, weights=rows.weights * factors)
