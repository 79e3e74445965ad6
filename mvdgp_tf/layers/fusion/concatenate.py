"""The layer that joins the views. S counts samples, N rows, V views and W the views' joined outputs."""

from collections.abc import Mapping, Sequence
from copy import deepcopy

import numpy as np
import tensorflow as tf

from mvdgp_tf.keras import keras
from mvdgp_tf.layers.fusion.memory import ViewMemory
from mvdgp_tf.layers.parameters import own_variables


class ViewConcatenate(keras.layers.Layer):
    """Joins the views' outputs side by side: the paper's merged layer F0.

    In a model it has a `memory` of the views' outputs for recent training rows, from which a missing view is drawn.

    To join the views in another way, subclass it, override `call`, and give the layer to `MvDGP` as `concatenate`. The
    model calls it in pre-training, training, prediction and the export, after missing views have been filled in.

    :param noise_variance: of Gaussian noise added to every joined unit. 1 gives the other reading of the paper's
        "unit variance".
    """

    propagation = "samples"
    """What it takes from the views' layers."""
    view_widths: tuple[int, ...] = ()
    """Of the views' outputs, once the layer is in a model."""

    def __init__(self, noise_variance: float = 0.0, **kwargs: object) -> None:
        super().__init__(autocast=False, **kwargs)
        if not noise_variance >= 0:
            raise ValueError(f"noise_variance must not be negative, but is {noise_variance}.")
        self.noise_variance = float(noise_variance)

    def get_config(self) -> dict[str, object]:
        """Describe the layer, as in Keras.

        :return: its constructor's arguments.
        """
        return {**super().get_config(), "noise_variance": self.noise_variance}

    def call(self, inputs: Sequence[tf.Tensor] | Mapping[str, tf.Tensor], draws: tf.Tensor | None = None) -> tf.Tensor:
        """Join the views.

        :param inputs: a list or a dict of the views' outputs, [N, width] each.
        :param draws: the standard normal noise, [N, W]. A model passes it only if `noise_variance` is above 0.
        :return: [N, W].
        """
        joined = tf.concat(list(inputs.values() if isinstance(inputs, Mapping) else inputs), -1)
        if not self.noise_variance:
            return joined
        draws = tf.random.normal(tf.shape(joined), dtype=joined.dtype) if draws is None else draws
        return joined + self.noise_variance**0.5 * draws

    def join_samples(self, outputs: Sequence[tf.Tensor], draws: tf.Tensor | float = 0.0) -> tf.Tensor:
        """Call the layer on samples.

        :param outputs: the views', [S, N, width] each.
        :param draws: the standard normal noise, in a shape that broadcasts to [S, N, W].
        :return: [S, N, W].
        """
        samples = outputs[0].shape[0]
        rows = [tf.reshape(output, [-1, output.shape[-1]]) for output in outputs]
        if self.noise_variance:
            draws += tf.zeros_like(tf.concat(list(outputs), -1))
            joined = self(rows, draws=tf.reshape(draws, [-1, sum(part.shape[1] for part in rows)]))
        else:
            joined = self(rows)
        return tf.reshape(joined, [samples, -1, joined.shape[-1]])

    def for_model(self, view_widths: Sequence[int], dtype: str, outputs_compete: bool) -> "ViewConcatenate":
        """Give the layer the state that one model needs for missing views.

        :param view_widths: of the views' outputs.
        :param dtype: of the model's layers.
        :param outputs_compete: whether the model's outputs are the logits of a softmax.
        :return: this layer, or a copy if another model has it already.
        """
        layer = deepcopy(self) if self.view_widths else self
        layer.view_widths = tuple(view_widths)
        layer.outputs_compete = outputs_compete
        layer._create_state(dtype)
        return layer

    def _create_state(self, dtype: str) -> None:
        self.memory = ViewMemory(sum(self.view_widths), dtype)

    def named_variables(self) -> dict[str, tf.Variable]:
        """List the layer's state.

        :return: its variables, under the names that a file gives them.
        """
        return own_variables(self, "concatenate") | own_variables(self.memory, "concatenate/memory")

    def remember(self, joined: tf.Tensor) -> None:
        """Take note of a training step's rows. Call it in cross-replica context.

        :param joined: the views' outputs side by side, [N, W].
        """
        self.memory.remember(joined)

    def remembered_views(self) -> tuple[list[np.ndarray], np.ndarray]:
        """Recall some training rows, from which the value of a missing view is estimated.

        :return: each view's outputs for K rows, [K, width]; and which views those rows have, [K, V].
        """
        rows = self.memory.remembered().numpy()
        by_view = np.split(rows, np.cumsum(self.view_widths)[:-1], 1)
        return by_view, np.ones((len(rows), len(self.view_widths)), bool)
