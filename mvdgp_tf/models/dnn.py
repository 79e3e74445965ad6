"""A deep GP's DNN twin: a block of two dense layers in the place of each GP layer (Koriyama and Kobayashi, 2019).

N counts rows and D a block's input columns.
"""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import tensorflow as tf

from mvdgp_tf.engine.model import ViewModel
from mvdgp_tf.engine.objective import Terms
from mvdgp_tf.engine.replicas import Shard, row_noise
from mvdgp_tf.engine.reuse import GraphKey
from mvdgp_tf.keras import keras
from mvdgp_tf.layers.fusion.memory import ViewMemory
from mvdgp_tf.layers.mean_functions import NetworkMean
from mvdgp_tf.layers.parameters import input_width, output_width
from mvdgp_tf.layers.posterior import flatten
from mvdgp_tf.layers.sparse import Input, product
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.models.stacks import through
from mvdgp_tf.outcomes.head import Latent

Activations = dict[str, tuple[Input, tf.Tensor]]
"""Each block's input and output, by the key of its GP layer."""

_LEAST_RATE = 0.001  # rarer dropout does nothing, and large data would spend much of each step on drawing it
_OUTPUT_VARIANCE = 1e-10  # a DNN is certain, but a head takes a Gaussian
# Each use of random numbers has a stream of its own. Sparse views take the pairs from 6 on.
_HIDDEN_STREAM = 1
_INPUT_STREAM = 2
_DONOR_STREAM = 3
_VIEW_STREAM = 4
_FIRST_SPARSE_STREAM = 6


@dataclass(frozen=True)
class Regularisation:
    """The DNN's rates of dropout, and its weight decay."""

    dropout: float = 0.0
    input_dropout: float = 0.0
    view_dropout: float = 0.0
    """How often a whole view is silenced, which makes each one learn to predict without the others."""
    weight_decay: float = 1.0
    """The precision of a Gaussian prior on the weights."""


class Block(keras.layers.Layer):
    """A hidden layer with ReLU units, and a linear readout.

    :param inputs: D.
    :param units: of the hidden layer.
    :param outputs: of the readout.
    :param gain: multiplies the input, and so sets how readily the block learns from it.
    :param seed: of the starting weights.
    :param dtype: of the weights.
    """

    def __init__(self, inputs: int, units: int, outputs: int, gain: float, seed: int, dtype: str) -> None:
        super().__init__(dtype=dtype)
        self.gain = gain
        self.hidden = _dense(inputs, units, seed, dtype)
        self.readout = _dense(units, outputs, seed + 1, dtype)
        self.built = True

    def call(self, x: Input, mask: tf.Tensor | None = None) -> tf.Tensor:
        """Apply the block.

        :param x: [N, D].
        :param mask: for dropout, a factor on the hidden units.
        :return: [N, outputs].
        """
        gained = x if self.gain == 1 else x * tf.constant(self.gain, x.dtype)
        hidden = tf.nn.relu(tf.nn.bias_add(product(gained, self.hidden.kernel), self.hidden.bias))
        return self.readout.call(hidden if mask is None else hidden * mask)

    def plain_weights(self) -> list[np.ndarray]:
        """Read the weights, with the gain folded in.

        :return: the hidden layer's matrix and bias, then the readout's.
        """
        first, *rest = (weight.numpy().astype(float) for weight in self.weights)
        return [self.gain * first, *rest]

    def sensitivity(self, x: np.ndarray) -> np.ndarray:
        """Measure how much each input matters.

        :param x: [N, D].
        :return: the root mean square, over those rows, of the output's gradient in each input; [D].
        """
        first, bias, second, _ = self.plain_weights()
        active = (x @ first + bias > 0).astype(float)
        coupling = (active.T @ active / len(x)) * (second @ second.T)
        return np.sqrt(np.maximum(np.sum((first @ coupling) * first, 1), 0.0))


class MultiViewDNN(ViewModel):
    """Shares the deep GP's scalers and likelihood, and trains only its own blocks.

    Dropout masks are keyed like the deep GP's noise, and nothing is normalised across rows, so the number of replicas
    changes nothing.

    :param model: the deep GP whose shape it takes.
    :param units: of each block's hidden layer.
    :param regularisation: for training.
    """

    def __init__(self, model: MvDGP, units: int, regularisation: Regularisation) -> None:
        super().__init__(model.schemas, model.seed, model.given_num_data, dtype=model.dtype, name="dnn")
        self.head = model.head
        self.stacks = model.stacks
        self.memory = ViewMemory(sum(model.stacks.view_widths), model.dtype)
        self.regularisation = regularisation
        self._twin = lambda: model  # hidden from Keras, which would train it
        gains = _gains(model)
        blocks = {}
        for index, layer in enumerate(model.stacks.distinct_layers().values()):
            mean = layer.mean_function
            blocks[id(layer)] = Block(
                inputs=input_width(layer),
                units=mean.A.shape[0] if isinstance(mean, NetworkMean) else units,
                outputs=output_width(layer),
                gain=gains.get(id(layer), 1.0),
                seed=(model.seed * 1000 + 2 * index) % (2**31 - 2),
                dtype=model.dtype,
            )
        self.blocks = {key: blocks[id(layer)] for key, layer in model.stacks.layers.items()}

    @property
    def takes_sparse(self) -> bool:  # type: ignore[override]
        return self._twin().takes_sparse

    @property
    def suits_xla(self) -> bool:  # type: ignore[override]
        return self._twin().suits_xla

    def graph_key(self, training: bool) -> GraphKey | None:
        twin = self._twin().graph_key(training=False)
        if twin is None:
            return None
        own = {f"dnn {index}": variable for index, variable in enumerate(self.all_variables())}
        gains = tuple(block.gain for block in self.blocks.values())
        settings = (type(self), twin.settings, gains, self.regularisation if training else None)
        return GraphKey(settings, {**twin.variables, **own}, {})

    def activations(self, shard: Shard, noise: Mapping[str, tf.Tensor] | None = None) -> tuple[Activations, tf.Tensor]:
        """Run the network.

        :param shard: the raw rows.
        :param noise: from `draw_noise`, in training. Without it there is no dropout, and a missing view gets its
            expected value.
        :return: each block's input and output; and the views' outputs side by side, [N, W].
        """
        recorded: Activations = {}
        masks = noise or {}

        def step(key: str, x: Input) -> tf.Tensor:
            rows = flatten(x)
            output = self.blocks[key].call(rows, masks.get(key))
            recorded[key] = (rows, output)
            return output[None]

        donors = None
        if shard.present is not None:
            donors = self.memory.donors(noise["donor"][None]) if noise else self.memory.mean_donor()
        input_masks = [mask for key, mask in masks.items() if key.startswith("input ") and key not in self.blocks]
        outputs = self.stacks.view_outputs(shard, self.dtype, partial(map, step), donors, input_masks)
        through(self.stacks.shared_keys, self.stacks.concatenate.join_samples(outputs), step)
        return recorded, flatten(tf.concat(outputs, -1))

    def latent(self, posterior: object, shard: Shard) -> Latent:
        return self._as_latent(self.activations(shard)[0])

    def training_terms(self, shard: Shard, noise: Mapping[str, tf.Tensor]) -> Terms:
        activations, joined = self.activations(shard, noise)
        f = self._as_latent(activations)
        fit = self.head.in_units_of_y(self.head.point_log_density, flatten(f.mean), shard.y)
        squares = tf.add_n([tf.nn.l2_loss(weight) for weight in self.cached("matrices", self._matrices)])
        prediction = self.head.predict(f) if self.metrics else None
        return Terms(fit, self.regularisation.weight_decay * squares, joined, prediction)

    def after_step(self, rows: tf.Tensor) -> None:
        self.memory.remember(rows)

    def draw_noise(self, shard: Shard) -> dict[str, tf.Tensor]:
        """Dropout masks, already rescaled, and a uniform draw that picks a missing view's donor."""
        rates = self.regularisation
        units = {key: block.hidden.units for key, block in self.blocks.items()}
        noise = self._masks(shard, units, rates.dropout, _HIDDEN_STREAM) | self._input_masks(shard, rates.input_dropout)
        whole_views = self._masks(shard, dict.fromkeys(self.stacks.first_keys, 1), rates.view_dropout, _VIEW_STREAM)
        for key, mask in whole_views.items():
            noise[key] = mask * noise.get(key, 1.0)
        donor = row_noise(tf.random.stateless_uniform, self.noise_key(_DONOR_STREAM), shard, [], self.dtype)
        return noise | {"donor": donor}

    def _input_masks(self, shard: Shard, rate: float) -> dict[str, tf.Tensor]:
        if rate < _LEAST_RATE:
            return {}
        views = {f"input {index}": view for index, view in enumerate(shard.views)}
        dense_widths = {
            key: scaler.width
            for (key, view), scaler in zip(views.items(), self.stacks.scalers, strict=True)
            if not isinstance(view, tf.SparseTensor)
        }
        masks = self._masks(shard, dense_widths, rate, _INPUT_STREAM)
        return {
            key: masks[key] if key in masks else self._sparse_mask(shard, view, rate, _FIRST_SPARSE_STREAM + 2 * index)
            for index, (key, view) in enumerate(views.items())
        }

    def _sparse_mask(self, shard: Shard, view: tf.SparseTensor, rate: float, stream: int) -> tf.Tensor:
        """From a draw for each row and one for each column, whose sum's fraction is uniform in each stored cell."""
        by_row = row_noise(tf.random.stateless_uniform, self.noise_key(stream), shard, [], "float32")
        by_column = tf.random.stateless_uniform([view.shape[1]], self.noise_key(stream + 1), alg="philox")
        total = tf.gather(by_row, view.indices[:, 0]) + tf.gather(by_column, view.indices[:, 1])
        return self._mask(total - tf.floor(total), rate)

    def _masks(self, shard: Shard, sizes: dict[str, int], rate: float, stream: int) -> dict[str, tf.Tensor]:
        if rate < _LEAST_RATE or not sizes:
            return {}
        shape = [sum(sizes.values())]
        uniform = row_noise(tf.random.stateless_uniform, self.noise_key(stream), shard, shape, "float32")
        return dict(zip(sizes, tf.split(self._mask(uniform, rate), list(sizes.values()), 1), strict=True))

    def _mask(self, uniform: tf.Tensor, rate: float) -> tf.Tensor:
        return tf.cast(uniform >= rate, self.dtype) * (1.0 / (1.0 - rate))

    def _as_latent(self, activations: Activations) -> Latent:
        _, output = activations[self.stacks.shared_keys[-1]]
        variance = tf.fill([1, 1, 1], tf.constant(_OUTPUT_VARIANCE, output.dtype))
        return Latent(output[None], variance, tf.zeros([1, 1, self.head.noise_width], output.dtype))

    def _matrices(self) -> list[tf.Variable]:
        return [weight for weight in self.trainable_weights if weight.shape.rank == 2]


def _dense(inputs: int, units: int, seed: int, dtype: str) -> keras.layers.Dense:
    layer = keras.layers.Dense(units, kernel_initializer=keras.initializers.GlorotUniform(seed), dtype=dtype)
    layer.build((None, inputs))
    return layer


def _gains(model: MvDGP) -> dict[int, float]:
    """By the id of a view's first layer. Without them, the widest dense view would dominate when rows are few."""
    pairs = zip(model.scalers, model.view_layers.values(), strict=True)
    widths = {id(stack[0]): scaler.width for scaler, stack in pairs if stack and scaler.form != "root"}
    return {key: float(np.sqrt(statistics.geometric_mean(widths.values()) / width)) for key, width in widths.items()}
