"""The one path on which any model answers for rows: in batches, on every replica, from its cached posterior."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.sources import Rows, Source
from mvdgp_tf.engine import replicas
from mvdgp_tf.engine.devices import device_of
from mvdgp_tf.engine.replicas import Result, Shard
from mvdgp_tf.engine.strategies import is_distributed
from mvdgp_tf.engine.tracing import BatchFunction
from mvdgp_tf.keras import keras
from mvdgp_tf.layers.precision import exact_products

Cached = TypeVar("Cached")

_BATCHES_WORTH_A_TRACE = 5
_BATCHES_UNDER_WAY = 2
"""With a second batch under way, one's serial stretches overlap the other's."""


class PredictingModel(Protocol):
    """What prediction asks of a model. `ViewModel` has it all, and describes each member."""

    distribute_strategy: tf.distribute.Strategy
    inference: Any
    prediction_samples: int
    prediction_rows: int
    takes_sparse: bool

    @property
    def metrics(self) -> list[keras.metrics.Metric]: ...

    def posterior(self) -> Any: ...

    def posterior_variables(self) -> list[tf.Variable]: ...

    def cached(self, key: Hashable, build: Callable[[], Cached]) -> Cached: ...

    def batch_function(
        self, key: Hashable, function: Callable[..., Cached], shared: bool = False
    ) -> BatchFunction[Cached]: ...


@dataclass
class _PosteriorCache:
    latest: tuple[list[np.ndarray], Any] | None = None
    """The weights and their posterior. They are set in one assignment, since other threads may read them."""


def current_posterior(model: PredictingModel) -> Any:
    """Get `model.posterior()`, which is computed again only when a weight has changed.

    :param model: the model.
    :return: its posterior, a nest of tensors.
    """
    state = (model.prediction_samples, *model.posterior_variables())
    weights = [np.asarray(tf.convert_to_tensor(part)) for part in state]
    cache = model.cached("posterior", _PosteriorCache)
    if cache.latest is not None:
        kept_weights, posterior = cache.latest
        if all(_is_unchanged(kept, now) for kept, now in zip(kept_weights, weights, strict=True)):
            return posterior
    with exact_products():
        posterior = model.posterior()
    cache.latest = (weights, posterior)
    return posterior


def _is_unchanged(kept: np.ndarray, now: np.ndarray) -> bool:
    # The kept array holds on to the variable's memory, so a variable that has been assigned since lies elsewhere.
    return np.may_share_memory(kept, now) or np.array_equal(kept, now)


def map_batches(
    model: PredictingModel,
    name: Hashable,
    read: Callable[[Any, Shard], Result],
    source: Source,
    batch_size: int | None,
    standard: bool = False,
) -> Iterator[Result]:
    """Call `read` on each batch, spread over the replicas.

    :param model: the model.
    :param name: under which the model keeps the trace of `read`.
    :param read: from the posterior and a replica's shard to that replica's result.
    :param source: the rows.
    :param batch_size: the most rows at once; None lets the model and the device decide.
    :param standard: whether `read` is a fixed function of the model's `latent`. If so it may get sparse views, and its
        trace may serve other models.
    :return: each global batch's result, in the order of the rows.
    """
    strategy = model.distribute_strategy
    posterior = current_posterior(model)

    def on_all_replicas(batch: Shard, posterior: object) -> Result:
        return replicas.run(strategy, partial(read, posterior), batch)

    keep_sparse = standard and model.cached("takes sparse", lambda: model.takes_sparse)
    size = batch_size or _default_batch_size(model, source, keep_sparse)
    function = model.batch_function(name, on_all_replicas, standard)
    asked: set[Hashable] = model.cached("questions asked", set)
    is_short = isinstance(source, Rows) and source.num_rows <= _BATCHES_WORTH_A_TRACE * size
    if name not in asked and is_short and model.inference.traces_slowly and not is_distributed(strategy):
        # Many models are asked only once, as in a cross-validation or by the command.
        function = BatchFunction(on_all_replicas, eager=True)
    asked.add(name)
    if isinstance(source, Rows) and source.num_rows <= size:
        yield function(source.batch(keep_sparse), posterior)
        return

    calls = (function.bind(rows.batch(keep_sparse), posterior) for rows in _in_batches(source, size))
    # Collectives and metrics need the batches in order.
    if function.runs_eagerly or model.metrics or is_distributed(strategy):
        for call in calls:
            yield call()
    else:
        yield from _overlapped(calls)


def _default_batch_size(model: PredictingModel, source: Source, keep_sparse: bool) -> int:
    """Larger batches are no faster, and a stream's may not fit in memory once every row has its samples."""
    strategy = model.distribute_strategy
    device = model.cached("device", lambda: device_of(strategy))
    on_one_cpu = min(model.prediction_rows, source.rows_per_chunk(keep_sparse))
    return on_one_cpu * device.batch_factor * strategy.num_replicas_in_sync


def _in_batches(source: Source, size: int) -> Iterator[Rows]:
    """A stream keeps the size of its own batches, so each is cut again."""
    for part in source.parts(size):
        yield from part.parts(size)


def _overlapped(calls: Iterable[Callable[[], Result]]) -> Iterator[Result]:
    with ThreadPoolExecutor(_BATCHES_UNDER_WAY) as threads:
        running: deque[Future[Result]] = deque()
        for call in calls:
            running.append(threads.submit(call))
            if len(running) > _BATCHES_UNDER_WAY:
                yield running.popleft().result()
        for future in running:
            yield future.result()


def map_rows(
    model: PredictingModel,
    name: Hashable,
    read: Callable[[Any, Shard], Any],
    source: Source,
    batch_size: int | None = None,
) -> Any:
    """`map_batches` for a function that answers for each row.

    :param model: the model.
    :param name: under which the model keeps the trace of `read`.
    :param read: from the posterior and a shard to a nest of tensors [N, ...].
    :param source: the rows.
    :param batch_size: the most rows at once; None lets the model and the device decide.
    :return: the same nest, of arrays [all rows, ...].
    """

    def as_result(posterior: object, shard: Shard) -> Result:
        return Result(rows=read(posterior, shard))

    results = map_batches(model, name, as_result, source, batch_size)
    return join_rows([result.rows for result in results])


def join_rows(parts: Sequence[Any]) -> Any:
    """Put the batches' answers together.

    :param parts: for each batch, the same nest of tensors [N, ...].
    :return: that nest, of arrays [all rows, ...].
    """

    def join(*pieces: tf.Tensor) -> np.ndarray:
        return np.concatenate([piece.numpy() for piece in pieces])

    return tf.nest.map_structure(join, *parts)
