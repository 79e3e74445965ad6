"""The DNN twin of a deep GP: one block of two dense layers in the place of each GP layer."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from mvdgp_tf.keras import keras
from mvdgp_tf.layers.concatenate import Gaps, ViewConcatenate, spread_of
from mvdgp_tf.layers.gp_layer import input_width, output_width
from mvdgp_tf.layers.heads import Latent
from mvdgp_tf.layers.mean_functions import NetworkMean
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.models.predictive import PredictiveModel
from mvdgp_tf.models.replicas import Shard, row_noise
from mvdgp_tf.models.trainable import Terms

Activations = dict[str, tuple[tf.Tensor, tf.Tensor]]
"""Each block's input and output, by the key of its GP layer."""


@dataclass(frozen=True)
class Regularisation:
    dropout: float = 0.0
    input_dropout: float = 0.0
    view_dropout: float = 0.0
    """How often a whole view is silenced, which makes each one learn to predict without the others."""
    weight_decay: float = 1.0
    """The precision of a Gaussian prior on the weights."""


class Block(keras.layers.Layer):
    """`gain` multiplies the input, and so sets how readily the block learns from it."""

    def __init__(self, inputs: int, units: int, outputs: int, gain: float, seed: int, dtype: str) -> None:
        super().__init__(dtype=dtype)
        self.gain = gain
        self.hidden = keras.layers.Dense(units, kernel_initializer=keras.initializers.GlorotUniform(seed), dtype=dtype)
        self.readout = keras.layers.Dense(
            outputs, kernel_initializer=keras.initializers.GlorotUniform(seed + 1), dtype=dtype
        )
        self.hidden.build((None, inputs))
        self.readout.build((None, units))
        self.built = True

    def call(self, x: tf.Tensor, keep: tf.Tensor | None = None) -> tf.Tensor:
        hidden = tf.nn.relu(self.hidden.call(x if self.gain == 1 else self.gain * x))
        return self.readout.call(hidden if keep is None else hidden * keep)

    def plain_weights(self) -> list[np.ndarray]:
        """Both layers' matrices and biases, with the gain folded in."""
        first, *rest = (weight.numpy().astype(float) for weight in self.weights)
        return [self.gain * first, *rest]

    def sensitivity(self, x: np.ndarray) -> np.ndarray:
        """The root mean square, over the rows x [N, D], of the output's gradient in each input; [D]."""
        first, bias, second, _ = self.plain_weights()
        active = (x @ first + bias > 0).astype(float)
        coupling = (active.T @ active / len(x)) * (second @ second.T)
        return np.sqrt(np.maximum(np.sum((first @ coupling) * first, 1), 0.0))


class MultiViewDNN(PredictiveModel):
    """Shares the deep GP's scalers and likelihood, and trains only its own blocks.

    Dropout masks are keyed like the deep GP's noise, and nothing is normalised across rows, so the number of replicas
    changes nothing.
    """

    def __init__(self, model: MvDGP, units: int, regularisation: Regularisation) -> None:
        concatenate = ViewConcatenate(dtype=model.dtype)
        concatenate.build([(width,) for width in model.layout.view_widths])
        options = {"seed": model.seed, "num_data": model.given_num_data}
        super().__init__(
            model.scalers, concatenate, model.likelihood, model.head.width, dtype=model.dtype, name="dnn", **options
        )
        self.target_scaler, self.layout = model.target_scaler, model.layout
        self.regularisation = regularisation
        blocks, gains = {}, _gains(model)
        for index, layer in enumerate(model.layout.distinct_layers().values()):
            mean = layer.mean_function
            size = mean.A.shape[0] if isinstance(mean, NetworkMean) else units
            seed = (model.seed * 1000 + 2 * index) % (2**31 - 2)
            blocks[id(layer)] = Block(
                input_width(layer), size, output_width(layer), gains.get(id(layer), 1.0), seed, model.dtype
            )
        self.blocks = {key: blocks[id(layer)] for key, layer in model.layout.layers.items()}

    @property
    def trainable_weights(self) -> list[tf.Variable]:
        return [weight for key in self.layout.distinct_layers() for weight in self.blocks[key].weights]

    def draw_noise(self, shard: Shard) -> dict[str, tf.Tensor]:
        """Dropout masks, already rescaled, and a uniform draw that picks a missing view's donor."""
        sizes = {key: block.hidden.units for key, block in self.blocks.items()}
        rates, first_layers = self.regularisation, [keys[0] for keys in self.layout.view_keys.values() if keys]
        noise = self._masks(shard, sizes, rates.dropout, 1)
        noise |= self._masks(shard, {f"input {i}": s.width for i, s in enumerate(self.scalers)}, rates.input_dropout, 2)
        for key, keep in self._masks(shard, dict.fromkeys(first_layers, 1), rates.view_dropout, 4).items():
            noise[key] = keep * noise.get(key, 1.0)
        return noise | {"donor": row_noise(tf.random.stateless_uniform, self.noise_key(3), shard, [], self.dtype)}

    def _masks(self, shard: Shard, sizes: dict[str, int], rate: float, stream: int) -> dict[str, tf.Tensor]:
        if not rate or not sizes:
            return {}
        uniform = row_noise(
            tf.random.stateless_uniform, self.noise_key(stream), shard, [sum(sizes.values())], "float32"
        )
        keep = tf.cast(uniform >= rate, self.dtype) * (1.0 / (1.0 - rate))
        return dict(zip(sizes, tf.split(keep, list(sizes.values()), 1), strict=True))

    def activations(self, views: Sequence[tf.Tensor], complete: bool, noise: Any = None) -> Activations:
        """With `noise`, as in training; without, with no dropout and the mean row as the donor of missing views."""
        recorded: Activations = {}
        masks = noise or {}

        def through(keys: Sequence[str], x: tf.Tensor) -> tf.Tensor:
            for key in keys:
                recorded[key] = (x, self.blocks[key].call(x, masks.get(key)))
                x = recorded[key][1]
            return x

        scaled = self.scaled(views, complete, self.dtype)
        scaled = [x * masks[f"input {i}"] if f"input {i}" in masks else x for i, x in enumerate(scaled)]
        outputs = [through(keys, x)[None] for keys, x in zip(self.layout.view_keys.values(), scaled, strict=True)]
        gaps = None
        if not complete and noise:
            gaps = self.concatenate.draw_gaps(self.presence(views), noise["donor"][None])
        elif not complete:
            rows = self.concatenate.remembered()
            gaps = Gaps(self.presence(views), tf.reduce_mean(rows, 0)[None, None], *spread_of(rows))
        through(self.layout.shared_keys, tf.squeeze(self.concatenate.join(outputs, gaps), 0))
        return recorded

    def _ends(self, activations: Activations) -> tuple[Latent, tf.Tensor]:
        f, joined = activations[self.layout.shared_keys[-1]][1][None], activations[self.layout.shared_keys[0]][0]
        return Latent(f, tf.fill([1, 1, 1], tf.constant(1e-10, f.dtype)), self.head_draws(f.dtype)), joined

    def latent(self, frozen: Any, views: Sequence[tf.Tensor], complete: bool) -> tuple[Latent, tf.Tensor]:
        f, joined = self._ends(self.activations(views, complete))
        return f, joined[None]

    def training_terms(self, shard: Shard, noise: Any, complete: bool) -> Terms:
        f, joined = self._ends(self.activations(shard.views, complete, noise))
        fit = self.in_units_of_y(self.head.point_log_density, tf.squeeze(f.mean, 0), shard.y)
        squares = tf.add_n([tf.nn.l2_loss(weight) for weight in self.trainable_weights if weight.shape.rank == 2])
        return Terms(fit, self.regularisation.weight_decay * squares, joined, self.prediction_for_metrics(f))


def _gains(model: MvDGP) -> dict[int, float]:
    """By the id of a view's first layer. Dense views start with an equal say, whatever their widths."""
    pairs = zip(model.scalers, model.view_layers.values(), strict=True)
    widths = {id(stack[0]): scaler.width for scaler, stack in pairs if stack and not scaler.counts}
    return {key: float(np.sqrt(statistics.geometric_mean(widths.values()) / width)) for key, width in widths.items()}
