"""How the default model trains: its shared layer learns from the views' out-of-sample outputs (Wolpert, 1992).

On the views' outputs for their own training rows it would learn to be sure of noise. N counts rows and Q outputs.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol, cast

import numpy as np
import tensorflow as tf
from gpflux.layers import GPLayer

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.sources import Rows
from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.inference.variational import Forward, Variational
from mvdgp_tf.outcomes.head import Head, Latent


class OutputSchema(ViewSchema):
    """Marks a view whose columns are the outputs of its layer."""


def rows_of_outputs(rows: Rows, outputs: Sequence[np.ndarray]) -> Rows:
    """Make the rows that the default model trains on.

    :param rows: whose targets, weights and groups are kept.
    :param outputs: for each view, the means and then the variance from a layer that has not seen the row, [N, Q + 1];
        NaN where the view is missing. Those of the joint term's layer come last, if the model has one.
    :return: the rows, with those in the views' places.
    """
    schemas = [OutputSchema(f"layer {place}", part.shape[1]) for place, part in enumerate(outputs)]
    return replace(rows, schemas=tuple(schemas), views=tuple(outputs))


class PooledForward(Protocol):
    """The default model's forward pass, from the outputs of the layers below the shared one."""

    def pooled(self, moments: Sequence[tf.Tensor], present: tf.Tensor | None) -> tuple[Latent, list[tf.Tensor]]: ...


class Stacking(Variational):
    """Trains the output layer alone, on `rows_of_outputs`."""

    traces_slowly = True

    def check_training_data(self, x: object) -> None:
        if not isinstance(x, Rows) or not isinstance(x.schemas[0], OutputSchema):
            raise ValueError(
                "The default model can't be trained further: its views' layers were solved for all its training rows "
                "at once, and its shared layer learned from their out-of-sample outputs. Fit the estimator again, to "
                "the old rows and the new. With pretrain='closed_form' you get the paper's model, which does train on."
            )

    def latent(self, forward: Forward, shard: Shard) -> tuple[Latent, list[tf.Tensor]]:
        moments = [tf.where(tf.math.is_nan(part), tf.zeros_like(part), part) for part in shard.views]
        return cast(PooledForward, forward).pooled(moments, shard.present)

    def total_penalty(self, layers: Sequence[GPLayer]) -> tf.Tensor:
        return self.penalty(layers[-1])

    def data_term(self, head: Head, f: Latent, y: tf.Tensor) -> tf.Tensor:
        # The views' variance is calibrated for the predictive density. The bound's expectation would shrink f instead.
        return head.mixture_log_density(f, y)[None]
