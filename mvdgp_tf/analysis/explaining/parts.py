"""Rows after the views' own layers, from which the answer for any choice of their views is cheap."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.views import AnyViews
from mvdgp_tf.engine.prediction import current_posterior, join_rows
from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.models.forward import ForwardPass
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.outcomes import Outputs
from mvdgp_tf.outcomes.head import Latent

_LEAST_BATCH_ROWS = 350  # these passes run eagerly, so each has a fixed cost


@dataclass(frozen=True)
class Parts:
    """N rows of V views, for S samples."""

    network: MvDGP
    forward: ForwardPass
    outputs: Sequence[tf.Tensor]
    """[S or 1, N, width] for each view."""
    present: np.ndarray
    """[N, V]."""
    raw: Sequence[np.ndarray] = ()
    """[N, D] for each view, if the rows came from `of`."""

    @classmethod
    def of(cls, network: MvDGP, views: AnyViews) -> Iterator["Parts"]:
        """Run the views' own layers.

        :param network: the fitted model.
        :param views: the rows, in any form that it takes.
        :return: a batch of rows at a time.
        """
        source = network.inputs_only(views)
        forward = current_posterior(network)
        if not source.num_rows:
            raise ValueError("The views have no rows.")
        size = min(_batch_rows(network), source.chunk_size)
        for part in source.parts(size):
            for batch in part.batches(size):
                shard = Shard.whole([tf.constant(view) for view in batch.views], has_gaps=True)
                yield cls(network, forward, forward.by_view(shard), np.asarray(shard.present), batch.views)

    @classmethod
    def remembered(cls, network: MvDGP) -> "Parts":
        """Get the typical rows that a model remembers.

        :param network: the fitted model.
        :return: those rows.
        """
        outputs, present = network.remembered_views()
        tensors = [tf.cast(output[None], network.prediction_dtype) for output in outputs]
        return cls(network, current_posterior(network), tensors, present)

    def take(self, rows: np.ndarray) -> "Parts":
        """Choose rows.

        :param rows: their positions.
        :return: those rows, without `raw`.
        """
        outputs = [tf.gather(output, rows, axis=1) for output in self.outputs]
        return replace(self, outputs=outputs, present=self.present[rows], raw=())

    def answer(self, chosen: np.ndarray) -> Outputs:
        """Predict with uncertainty from some of the views.

        :param chosen: a mask of them, [V].
        :return: the head's outputs.
        """
        return self._read(self.network.head.outputs, chosen)

    def predict(self, chosen: np.ndarray) -> np.ndarray:
        """Predict from some of the views.

        :param chosen: a mask of them, [V].
        :return: the prediction, [N, columns].
        """
        return self._read(self.network.head.predict, chosen).reshape(len(self.present), -1)

    def _read(self, read: Callable[[Latent], Any], chosen: np.ndarray) -> Any:
        size = _batch_rows(self.network)
        present = self.present & chosen
        batches = []
        for start in range(0, len(present), size):
            rows = slice(start, start + size)
            f = self.forward.join([output[:, rows] for output in self.outputs], tf.constant(present[rows]))
            batches.append(read(f))
        return join_rows(batches)


def _batch_rows(network: MvDGP) -> int:
    return max(network.prediction_rows, _LEAST_BATCH_ROWS)
