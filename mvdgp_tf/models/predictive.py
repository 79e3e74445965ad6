"""Keras `predict` and `evaluate`: the one prediction path of every model that has a likelihood head."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf

from mvdgp_tf.data.sources import Batch, Rows, Source
from mvdgp_tf.data.targets import numeric_targets
from mvdgp_tf.data.views import Views
from mvdgp_tf.keras import keras, refuse_keras3
from mvdgp_tf.layers.concatenate import ViewConcatenate
from mvdgp_tf.layers.heads import Head, Latent, head_for
from mvdgp_tf.layers.heads.base import log_mean_exp
from mvdgp_tf.layers.scaler import TargetScaler, ViewScaler, is_present
from mvdgp_tf.models import replicas
from mvdgp_tf.models.compiling import as_metrics, update_metrics
from mvdgp_tf.models.replicas import Result, Shard
from mvdgp_tf.models.trainable import BatchModel, as_keras_returns

_CELLS_PER_BATCH = 2**21
_BATCHES_UNDER_WAY = 2


class PredictiveModel(BatchModel):
    """Views, through their scalers and whatever a subclass puts between them and the likelihood head."""

    prediction_samples = 1
    cells_per_sample = 128
    """The size of the largest intermediate result, per row and sample."""
    freezes_eagerly = False

    def __init__(
        self,
        scalers: Sequence[ViewScaler],
        concatenate: ViewConcatenate,
        likelihood: gpflow.likelihoods.Likelihood,
        width: int,
        **kwargs: Any,
    ) -> None:
        super().__init__([scaler.schema for scaler in scalers], **kwargs)
        self.scalers, self.concatenate, self.likelihood = list(scalers), concatenate, likelihood
        self.head: Head = head_for(likelihood, width)
        self.target_scaler = TargetScaler(self.head.target_width)

    @property
    def view_names(self) -> list[str]:
        return [schema.name for schema in self.schemas]

    @property
    def trainable_noise(self) -> gpflow.Parameter | None:
        """A Gaussian likelihood's variance, unless it is held fixed."""
        noise = self.likelihood.variance if type(self.likelihood) is gpflow.likelihoods.Gaussian else None
        return noise if noise is not None and noise.trainable else None

    def freeze(self) -> Any:
        """Everything that prediction needs and the input does not change, as a nest of tensors."""
        return ()

    def freeze_memory(self, frozen: Any) -> Any:
        """`frozen`, with what missing views need as well."""
        return frozen

    def latent(self, frozen: Any, views: Sequence[tf.Tensor], complete: bool) -> tuple[Latent, tf.Tensor]:
        """The last layer's Gaussian and the joined views [S, N, W], from raw float64 views and fixed draws."""
        raise TypeError(f"{type(self).__name__} does not predict.")

    def frozen(self, complete: bool = False) -> Any:
        """`freeze`, compiled. Unless every row is `complete`, it has the memory of the views too."""
        function = self.freeze if complete else lambda: self.freeze_memory(self.freeze())
        if self.freezes_eagerly or tf.config.functions_run_eagerly():
            return function()
        key = ("freeze", complete, self.prediction_samples)
        return self.cached(key, lambda: tf.function(function, autograph=False).get_concrete_function())()

    def scaled(self, views: Sequence[tf.Tensor], complete: bool, dtype: Any) -> list[tf.Tensor]:
        return [tf.cast(scaler.call(raw, complete), dtype) for scaler, raw in zip(self.scalers, views, strict=True)]

    def presence(self, views: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.stack([is_present(raw) for raw in views], 1)  # [N, V]

    def check_rows(self, rows: Rows) -> Rows:
        return replace(rows, y=self.head.check_targets(numeric_targets(rows.y)))

    def after_step(self, rows: tf.Tensor) -> None:
        self.concatenate.remember(rows)

    def compile(
        self,
        optimizer: Any = "adam",
        loss: Any = None,
        metrics: Any = None,
        *,
        weighted_metrics: Any = None,
        **options: Any,
    ) -> None:
        """As in Keras, without a loss. Metrics score the predicted probabilities or means."""
        super().compile(optimizer, loss, **options)
        with self.distribute_strategy.scope():
            self._runtime.metrics = as_metrics(metrics, self.head)
            self._runtime.weighted_metrics = as_metrics(weighted_metrics, self.head, "weighted_" if metrics else "")

    def prediction_for_metrics(self, f: Latent) -> tf.Tensor | None:
        return self.head.predict(f, self.target_scaler) if self.metrics else None

    def record_metrics(self, shard: Shard, prediction: Any) -> None:
        update_metrics(self._runtime.metrics, self.head, shard.y, prediction, None)
        update_metrics(self._runtime.weighted_metrics, self.head, shard.y, prediction, shard.weights)

    def in_units_of_y(self, density: Callable[..., tf.Tensor], f: Any, y: tf.Tensor) -> tf.Tensor:
        """One of the head's log densities, for raw targets."""
        if not self.head.scales_targets:
            return density(f, y)
        standardised = density(f, self.target_scaler.standardise(y))
        return standardised + tf.cast(self.target_scaler.log_jacobian(), standardised.dtype)

    def call(self, inputs: Any, training: bool = False) -> tf.Tensor:
        """What `predict` returns, for dense tensors, and differentiable."""
        if not isinstance(inputs, dict):
            inputs = dict(zip(self.view_names, inputs if isinstance(inputs, list | tuple) else [inputs], strict=True))
        if unknown := set(inputs) - set(self.view_names):
            raise ValueError(f"Unknown view {unknown.pop()!r}. The model's views are {self.view_names}.")
        rows = tf.shape(next(iter(inputs.values())))[0]
        views = [
            tf.ensure_shape(tf.cast(inputs[schema.name], tf.float64), [None, schema.width])
            if schema.name in inputs
            else tf.fill([rows, schema.width], np.float64("nan"))
            for schema in self.schemas
        ]
        return self.head.predict(self.latent(self.freeze_memory(self.freeze()), views, False)[0], self.target_scaler)

    def map_batches(
        self, name: str, read: Callable[..., Result], source: Source, batch_size: int | None = None
    ) -> Iterator[tuple[Batch, Result]]:
        """`read(shard, f, joined)` for each batch, spread over the replicas and traced once under `name`."""

        def on_replicas(complete: bool, batch: Batch, frozen: Any) -> Result:
            def on_shard(shard: Shard, frozen: Any) -> Result:
                return read(shard, *self.latent(frozen, shard.views, complete))

            return replicas.run(self.distribute_strategy, on_shard, batch, frozen)

        # Larger batches are no faster, and a stream's may not fit in memory once every row has its samples.
        limit = min(max(_CELLS_PER_BATCH // (self.prediction_samples * self.cells_per_sample), 16), source.chunk_size)
        size = batch_size or limit * self.distribute_strategy.num_replicas_in_sync
        frozen = cache(self.frozen)
        parts = (piece for part in source.parts(size) for piece in part.parts(size))
        # With a second batch under way, one's serial stretches overlap the other's. Collectives and metrics need order.
        overlaps = not self.metrics and not replicas.is_distributed(self.distribute_strategy)
        running: deque[tuple[Batch, Callable[[], Result]]] = deque()
        with ThreadPoolExecutor(_BATCHES_UNDER_WAY) as threads:
            for part in parts if not isinstance(source, Rows) or source.num_rows else [source]:
                batch = part.dense()
                key = (name, complete := batch.complete, self.prediction_samples)
                function = self.batch_function(key, partial(on_replicas, complete))
                call = partial(function, batch, frozen(complete))
                running.append((batch, threads.submit(call).result if overlaps and function.is_traced else call))
                while len(running) > (_BATCHES_UNDER_WAY if overlaps and function.is_traced else 0):
                    batch, finish = running.popleft()
                    yield batch, finish()
            yield from ((batch, finish()) for batch, finish in running)

    def map_rows(self, name: str, read: Callable[..., Any], source: Source, batch_size: int | None = None) -> Any:
        """The nest of tensors [N, ...] that `read(shard, f, joined)` gives, as arrays for all the rows."""
        results = self.map_batches(name, lambda *parts: Result(rows=read(*parts)), source, batch_size)
        return _join([result.rows for _, result in results])

    def inputs_only(self, views: Views) -> Source:
        return self.source(views).map(lambda rows: replace(rows, y=np.empty((rows.num_rows, 0))))

    def predict(
        self,
        x: Views,
        batch_size: int | None = None,
        verbose: Any = 0,
        steps: int | None = None,
        callbacks: Sequence[Any] | None = None,
        **_: Any,
    ) -> np.ndarray:
        """Class probabilities [N, C], or means [N, T]. A row's answer does not depend on the other rows."""

        def read(shard: Shard, f: Latent, joined: tf.Tensor) -> Result:
            return Result(rows=self.head.predict(f, self.target_scaler))

        listeners = self._listeners(callbacks, verbose, steps)
        listeners.on_predict_begin()
        parts = []
        for step, (_batch, result) in enumerate(
            islice(self.map_batches("predict", read, self.inputs_only(x), batch_size), steps)
        ):
            listeners.on_predict_batch_begin(step)
            parts.append(result.rows)
            listeners.on_predict_batch_end(step, {"outputs": result.rows})
        listeners.on_predict_end()
        return _join(parts)

    def predict_on_batch(self, x: Views) -> np.ndarray:
        return self.predict(x)

    def predict_outputs(self, views: Views, batch_size: int | None = None) -> dict[str, np.ndarray]:
        """What an export returns: probabilities and label, or mean and variance; then aleatoric and epistemic."""
        source = self.inputs_only(views)
        return self.map_rows("outputs", lambda _, f, __: self.head.outputs(f, self.target_scaler), source, batch_size)

    def predict_distribution(self, views: Views, batch_size: int | None = None) -> Any:
        """The mixture over samples, as a TFP distribution of y: batch shape [N], event shape [] for classes or [T]."""

        def read(shard: Shard, f: Latent, joined: tf.Tensor) -> list[tf.Tensor]:
            return [tf.transpose(part + tf.zeros_like(f.mean), [1, 0, 2]) for part in (f.mean, f.variance)]

        moments = self.map_rows("latent", read, self.inputs_only(views), batch_size)
        mean, variance = (tf.constant(part.transpose(1, 0, 2)) for part in moments)
        return self.head.distribution(Latent(mean, variance, self.head_draws(mean.dtype)), self.target_scaler)

    def head_draws(self, dtype: Any) -> tf.Tensor:
        return tf.zeros([1, 1, self.head.noise_width], dtype)

    def log_density(self, views: Views, y: Any = None, batch_size: int | None = None) -> np.ndarray:
        """Each row's log predictive density, [N]."""
        source = self.source(views, y).map(self.check_rows)
        return self.map_rows("density", lambda shard, f, _: self._log_density(shard, f), source, batch_size)

    def embed(self, views: Views, batch_size: int | None = None) -> np.ndarray:
        """The fused representation: the mean of the joined views' outputs, [N, W]."""
        source = self.inputs_only(views)
        return self.map_rows("embed", lambda _, __, joined: tf.reduce_mean(joined, 0), source, batch_size)

    def _log_density(self, shard: Shard, f: Latent) -> tf.Tensor:
        by_sample = self.in_units_of_y(self.head.log_density, f, shard.y)
        return tf.cast(log_mean_exp(tf.ensure_shape(by_sample, f.mean.shape[:2])), tf.float64)

    def evaluate(
        self,
        x: Views = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
        **options: Any,
    ) -> Any:
        """As in Keras. The loss is the mean negative log predictive density."""

        def read(shard: Shard, f: Latent, joined: tf.Tensor) -> Result:
            self.record_metrics(shard, self.prediction_for_metrics(f))
            return Result(-tf.reduce_sum(shard.weights * self._log_density(shard, f)))

        source = self.source(x, y, sample_weight).map(self.check_rows)
        if isinstance(source, Rows) and source.num_rows == 0:
            raise ValueError("There are no rows to evaluate.")
        if options.get("_use_cached_eval_dataset"):
            batch_size = None  # validation inside `fit`, where the training batch size would only be slower
        listeners = self._listeners(callbacks, verbose, steps)
        with self.distribute_strategy.scope():
            self.reset_metrics()
            listeners.on_test_begin()
            for step, (batch, result) in enumerate(islice(self.map_batches("test", read, source, batch_size), steps)):
                listeners.on_test_batch_begin(step)
                self.track_loss(float(result.sums), len(batch.weights))
                listeners.on_test_batch_end(step, self.get_metrics_result())
            logs = as_keras_returns(self.get_metrics_result(), return_dict=True)
            listeners.on_test_end(logs)
        return as_keras_returns(logs, return_dict)

    def test_on_batch(self, x: Views, y: Any = None, sample_weight: Any = None, **options: Any) -> Any:
        return self.evaluate(x, y, verbose=0, sample_weight=sample_weight, **options)

    def _listeners(self, callbacks: Any, verbose: Any, steps: int | None) -> keras.callbacks.CallbackList:
        if isinstance(callbacks, keras.callbacks.CallbackList):
            return callbacks
        for callback in callbacks or ():
            refuse_keras3(callback, "callbacks")
        verbose = 1 if verbose == "auto" else verbose
        return keras.callbacks.CallbackList(
            callbacks, add_progbar=bool(verbose), model=self, verbose=verbose, epochs=1, steps=steps
        )


def _join(parts: list[Any]) -> Any:
    return tf.nest.map_structure(lambda *pieces: np.concatenate([piece.numpy() for piece in pieces]), *parts)
