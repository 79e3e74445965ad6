"""The DNN twin of a deep GP: one block of two dense layers in the place of each GP layer."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from mvdgp_tf.engine.model import ViewModel
from mvdgp_tf.engine.replicas import Shard, row_noise
from mvdgp_tf.engine.reuse import Structure
from mvdgp_tf.engine.trainer import Terms
from mvdgp_tf.heads import Latent
from mvdgp_tf.keras import keras
from mvdgp_tf.layers.mean_functions import NetworkMean
from mvdgp_tf.layers.memory import ViewMemory
from mvdgp_tf.layers.parameters import input_width, output_width
from mvdgp_tf.layers.posterior import flatten
from mvdgp_tf.layers.sparse import Input, product
from mvdgp_tf.models.layout import through
from mvdgp_tf.models.mvdgp import MvDGP

Activations = dict[str, tuple[Input, tf.Tensor]]
"""Each block's input and output, by the key of its GP layer."""

_LEAST_RATE = 0.001
"""Rarer dropout does nothing, and large data would spend much of each step on drawing it."""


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

    def call(self, x: Input, keep: tf.Tensor | None = None) -> tf.Tensor:
        gained = x if self.gain == 1 else x * tf.constant(self.gain, x.dtype)
        hidden = tf.nn.relu(tf.nn.bias_add(product(gained, self.hidden.kernel), self.hidden.bias))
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


class MultiViewDNN(ViewModel):
    """Shares the deep GP's scalers and likelihood, and trains only its own blocks.

    Dropout masks are keyed like the deep GP's noise, and nothing is normalised across rows, so the number of replicas
    changes nothing.
    """

    def __init__(self, model: MvDGP, units: int, regularisation: Regularisation) -> None:
        super().__init__(model.schemas, model.seed, model.given_num_data, dtype=model.dtype, name="dnn")
        self.head, self.layout, self.gaps = (
            model.head,
            model.layout,
            ViewMemory(sum(model.layout.view_widths), model.dtype),
        )
        self.regularisation, self._twin = regularisation, lambda: model  # hidden from Keras, which would train it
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
    def takes_sparse(self) -> bool:  # type: ignore[override]
        return self._twin().takes_sparse

    @property
    def suits_xla(self) -> bool:  # type: ignore[override]
        return self._twin().suits_xla

    def structure(self, training: bool) -> Structure | None:
        if (twin := self._twin().structure(training=False)) is None:
            return None
        own = {f"dnn {index}": variable for index, variable in enumerate(self.all_variables())}
        blocks = tuple(block.gain for block in self.blocks.values())
        settings = (type(self), twin.settings, blocks, self.regularisation if training else None)
        return Structure(settings, {**twin.variables, **own}, {})

    def draw_noise(self, shard: Shard) -> dict[str, tf.Tensor]:
        """Dropout masks, already rescaled, and a uniform draw that picks a missing view's donor."""
        sizes = {key: block.hidden.units for key, block in self.blocks.items()}
        rates, first_layers = self.regularisation, self.layout.first_keys
        noise = self._masks(shard, sizes, rates.dropout, 1) | self._input_masks(shard, rates.input_dropout)
        for key, keep in self._masks(shard, dict.fromkeys(first_layers, 1), rates.view_dropout, 4).items():
            noise[key] = keep * noise.get(key, 1.0)
        return noise | {"donor": row_noise(tf.random.stateless_uniform, self.noise_key(3), shard, [], self.dtype)}

    def _input_masks(self, shard: Shard, rate: float) -> dict[str, tf.Tensor]:
        views = {f"input {index}": view for index, view in enumerate(shard.views if rate >= _LEAST_RATE else ())}
        pairs = zip(views.items(), self.layout.scalers, strict=False)
        dense = {key: scaler.width for (key, view), scaler in pairs if not isinstance(view, tf.SparseTensor)}
        masks = self._masks(shard, dense, rate, 2)
        for stream, (key, view) in enumerate(views.items(), 3):
            if key not in masks:  # a draw for each row and column, whose sum's fraction is uniform in each stored cell
                rows = row_noise(tf.random.stateless_uniform, self.noise_key(2 * stream), shard, [], "float32")
                columns = tf.random.stateless_uniform([view.shape[1]], self.noise_key(2 * stream + 1), alg="philox")
                uniform = tf.gather(rows, view.indices[:, 0]) + tf.gather(columns, view.indices[:, 1])
                masks[key] = tf.cast(uniform - tf.floor(uniform) >= rate, self.dtype) * (1.0 / (1.0 - rate))
        return {key: masks[key] for key in views}

    def _masks(self, shard: Shard, sizes: dict[str, int], rate: float, stream: int) -> dict[str, tf.Tensor]:
        if rate < _LEAST_RATE or not sizes:
            return {}
        uniform = row_noise(
            tf.random.stateless_uniform, self.noise_key(stream), shard, [sum(sizes.values())], "float32"
        )
        keep = tf.cast(uniform >= rate, self.dtype) * (1.0 / (1.0 - rate))
        return dict(zip(sizes, tf.split(keep, list(sizes.values()), 1), strict=True))

    def activations(self, shard: Shard, noise: Mapping[str, tf.Tensor] | None = None) -> tuple[Activations, tf.Tensor]:
        """Each block's input and output, and the views' outputs side by side.

        With `noise`, as in training; without, with no dropout and the mean row as the donor of missing views.
        """
        recorded: Activations = {}
        masks, donors = noise or {}, None

        def step(key: str, x: Input) -> tf.Tensor:
            recorded[key] = (rows := flatten(x), self.blocks[key].call(rows, masks.get(key)))
            return recorded[key][1][None]

        if shard.present is not None:
            donors = self.gaps.donors(noise["donor"][None]) if noise else self.gaps.mean_donor()
        keep = [mask for key, mask in masks.items() if key.startswith("input ") and key not in self.blocks]
        outputs = self.layout.view_outputs(shard, self.dtype, step, donors, keep)
        through(self.layout.shared_keys, self.layout.concatenate.join_samples(outputs), step)
        return recorded, flatten(tf.concat(outputs, -1))

    def _certain(self, activations: Activations) -> Latent:
        f = activations[self.layout.shared_keys[-1]][1][None]
        return Latent(
            f, tf.fill([1, 1, 1], tf.constant(1e-10, f.dtype)), tf.zeros([1, 1, self.head.noise_width], f.dtype)
        )

    def latent(self, posterior: object, shard: Shard) -> Latent:
        return self._certain(self.activations(shard)[0])

    def training_terms(self, shard: Shard, noise: Mapping[str, tf.Tensor]) -> Terms:
        activations, joined = self.activations(shard, noise)
        f = self._certain(activations)
        fit = self.head.in_units_of_y(self.head.point_log_density, flatten(f.mean), shard.y)
        squares = tf.add_n([tf.nn.l2_loss(weight) for weight in self.cached("matrices", self._matrices)])
        prediction = self.head.predict(f) if self.metrics else None
        return Terms(fit, self.regularisation.weight_decay * squares, joined, prediction)

    def _matrices(self) -> list[tf.Variable]:
        return [weight for weight in self.trainable_weights if weight.shape.rank == 2]

    def after_step(self, rows: tf.Tensor) -> None:
        self.gaps.remember(rows)


def _gains(model: MvDGP) -> dict[int, float]:
    """By the id of a view's first layer. Dense views start with an equal say, whatever their widths."""
    pairs = zip(model.scalers, model.view_layers.values(), strict=True)
    widths = {id(stack[0]): scaler.width for scaler, stack in pairs if stack and scaler.form != "root"}
    return {key: float(np.sqrt(statistics.geometric_mean(widths.values()) / width)) for key, width in widths.items()}
