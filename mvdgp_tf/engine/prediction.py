"""The one path on which any model answers for rows: in batches, on every replica, from its cached posterior."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.sources import Rows, Source
from mvdgp_tf.engine import replicas
from mvdgp_tf.engine.devices import device_of
from mvdgp_tf.engine.replicas import Result, Shard
from mvdgp_tf.engine.strategies import is_distributed
from mvdgp_tf.keras import keras, refuse_keras3
from mvdgp_tf.layers.precision import exact_products

if TYPE_CHECKING:
    from mvdgp_tf.engine.model import ViewModel

_BATCHES_UNDER_WAY = 2


def current_posterior(model: "ViewModel") -> Any:
    """`model.posterior()`, which is computed again only when a weight has changed."""
    # These arrays hold on to the variables' memory, so a variable that has been assigned since lies elsewhere.
    values = [np.asarray(tf.convert_to_tensor(part)) for part in (model.prediction_samples, *model.all_variables())]
    kept, posterior = model.runtime.cache.get("posterior", ([], None))
    if not kept or not all(
        np.may_share_memory(*pair) or np.array_equal(*pair) for pair in zip(kept, values, strict=True)
    ):
        with exact_products():
            posterior = model.posterior()
        model.runtime.cache["posterior"] = values, posterior
    return posterior


def map_batches(
    model: "ViewModel",
    name: Hashable,
    read: Callable[[Any, Shard], Result],
    source: Source,
    batch_size: int | None,
    standard: bool = False,
) -> Iterator[Result]:
    """`read(posterior, shard)` for each batch, spread over the replicas and traced once under `name`.

    A `standard` one is a fixed function of the model's `latent`. It may get sparse views, and serve other models.
    """
    strategy, posterior = model.distribute_strategy, current_posterior(model)
    function = model.batch_function(
        name, lambda batch, given: replicas.run(strategy, partial(read, given), batch), standard
    )
    # Larger batches are no faster, and a stream's may not fit in memory once every row has its samples.
    factor = model.cached("device", lambda: device_of(strategy)).batch_factor * strategy.num_replicas_in_sync
    keep_sparse = standard and model.cached("takes sparse", lambda: model.takes_sparse)
    size = batch_size or min(model.prediction_rows, source.rows_per_chunk(keep_sparse)) * factor
    parts: Iterable[Rows] = (piece for part in source.parts(size) for piece in part.parts(size))
    if is_one_batch := isinstance(source, Rows) and source.num_rows <= size:
        parts = [cast(Rows, source)]
    calls = (function.bind(part.batch(keep_sparse), posterior) for part in parts)
    if is_one_batch or function.runs_eagerly or model.metrics or is_distributed(strategy):
        yield from (call() for call in calls)
        return
    # With a second batch under way, one's serial stretches overlap the other's. Collectives and metrics need order.
    with ThreadPoolExecutor(_BATCHES_UNDER_WAY) as threads:
        running: deque[Any] = deque()
        for call in calls:
            running.append(threads.submit(call))
            if len(running) > _BATCHES_UNDER_WAY:
                yield running.popleft().result()
        yield from (future.result() for future in running)


def map_rows(
    model: "ViewModel", name: Hashable, read: Callable[[Any, Shard], Any], source: Source, batch_size: int | None = None
) -> Any:
    """The nest of tensors [N, ...] that `read(posterior, shard)` gives, as arrays for all the rows."""
    results = map_batches(model, name, lambda *given: Result(rows=read(*given)), source, batch_size)
    return join_rows([result.rows for result in results])


def join_rows(parts: Sequence[Any]) -> Any:
    return tf.nest.map_structure(lambda *pieces: np.concatenate([piece.numpy() for piece in pieces]), *parts)


def callback_list(
    model: "ViewModel", callbacks: Sequence[keras.callbacks.Callback] | None, verbose: int | str, steps: int | None
) -> keras.callbacks.CallbackList:
    """The listeners of one `predict` or `evaluate`."""
    if isinstance(callbacks, keras.callbacks.CallbackList):
        return callbacks
    for callback in callbacks or ():
        refuse_keras3(callback, "callbacks")
    verbose = 1 if verbose == "auto" else verbose
    options = {"add_progbar": bool(verbose), "verbose": verbose, "epochs": 1, "steps": steps}
    return keras.callbacks.CallbackList(callbacks, model=model, **options)
