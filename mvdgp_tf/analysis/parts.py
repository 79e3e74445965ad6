"""Rows after the views' own layers, from which the answer for any choice of their views is cheap."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.views import AnyViews
from mvdgp_tf.engine.prediction import current_posterior, join_rows
from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.outcomes import Outputs


@dataclass(frozen=True)
class Parts:
    network: Any
    forward: Any
    outputs: Sequence[tf.Tensor]
    """[S or 1, N, width] for each view."""
    present: np.ndarray
    """[N, V]."""
    raw: Sequence[np.ndarray] = ()

    @classmethod
    def of(cls, network: Any, views: AnyViews) -> Iterator["Parts"]:
        """A batch of rows at a time."""
        source, forward = network.inputs_only(views), current_posterior(network)
        if not source.num_rows:
            raise ValueError("The views have no rows.")
        for part in source.parts(size := min(_batch_rows(network), source.chunk_size)):
            for batch in part.batches(size):
                shard = Shard.whole([tf.constant(view) for view in batch.views], has_gaps=True)
                yield cls(network, forward, forward.by_view(shard), np.asarray(shard.present), batch.views)

    @classmethod
    def remembered(cls, network: Any) -> "Parts":
        """The training rows that the model keeps."""
        outputs, present = network.concatenate.remembered_views()
        tensors = [tf.cast(output[None], network.prediction_dtype) for output in outputs]
        return cls(network, current_posterior(network), tensors, present)

    def take(self, rows: np.ndarray) -> "Parts":
        outputs = [tf.gather(output, rows, axis=1) for output in self.outputs]
        return replace(self, outputs=outputs, present=self.present[rows], raw=())

    def answer(self, chosen: np.ndarray) -> Outputs:
        """The head's outputs from those of each row's views that are `chosen` [V]."""
        return self._read(self.network.head.outputs, chosen)

    def predict(self, chosen: np.ndarray) -> np.ndarray:
        """Only the prediction, [N, columns]."""
        return self._read(self.network.head.predict, chosen).reshape(len(self.present), -1)

    def _read(self, read: Any, chosen: np.ndarray) -> Any:
        size, present = _batch_rows(self.network), self.present & chosen
        spans = (slice(start, start + size) for start in range(0, len(present), size))
        latents = (self.forward.join([x[:, span] for x in self.outputs], tf.constant(present[span])) for span in spans)
        return join_rows([read(f) for f in latents])


def _batch_rows(network: Any) -> int:
    return max(network.prediction_rows, 350)  # these passes run eagerly, so each has a fixed cost
