"""The layer that joins the views."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from mvdgp_tf.keras import keras


class ViewConcatenate(keras.layers.Layer):
    """Joins the views' outputs side by side: the paper's merged layer F0.

    To join them in another way, subclass it, override `call`, and give the layer to `MvDGP` as `concatenate`. The
    model calls it in pre-training, training, prediction and the export, after missing views have been filled in.

    :param noise_variance: of Gaussian noise added to every joined unit. 1 gives the other reading of the paper's
        "unit variance".
    """

    def __init__(self, noise_variance: float = 0.0, **kwargs: object) -> None:
        super().__init__(autocast=False, **kwargs)
        if not noise_variance >= 0:
            raise ValueError(f"noise_variance must not be negative, but is {noise_variance}.")
        self.noise_variance = float(noise_variance)

    def get_config(self) -> dict[str, object]:
        return {**super().get_config(), "noise_variance": self.noise_variance}

    def call(self, inputs: Sequence[tf.Tensor] | Mapping[str, tf.Tensor], draws: tf.Tensor | None = None) -> tf.Tensor:
        """[N, W] from a list or dict of the views' outputs, [N, width] each.

        :param draws: the standard normal noise, [N, W]. A model passes it only if `noise_variance` is above 0.
        """
        joined = tf.concat(list(inputs.values() if isinstance(inputs, Mapping) else inputs), -1)
        if not self.noise_variance:
            return joined
        draws = tf.random.normal(tf.shape(joined), dtype=joined.dtype) if draws is None else draws
        return joined + self.noise_variance**0.5 * draws

    def join_samples(self, outputs: Sequence[tf.Tensor], draws: tf.Tensor | float = 0.0) -> tf.Tensor:
        """Call the layer on samples [S, N, width], with draws that broadcast to [S, N, W]."""
        samples = outputs[0].shape[0]
        rows = [tf.reshape(output, [-1, output.shape[-1]]) for output in outputs]
        if self.noise_variance:
            draws += tf.zeros_like(tf.concat(list(outputs), -1))
            joined = self(rows, draws=tf.reshape(draws, [-1, sum(part.shape[1] for part in rows)]))
        else:
            joined = self(rows)
        return tf.reshape(joined, [samples, -1, joined.shape[-1]])
