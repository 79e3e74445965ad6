"""Doubly stochastic variational inference (Salimbeni and Deisenroth, 2017), the papers' method.

S counts samples and N rows.
"""

from collections.abc import Sequence
from typing import Protocol

import tensorflow as tf
from gpflux.layers import GPLayer

from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.engine.trainer import Inference
from mvdgp_tf.layers.equations import Moments
from mvdgp_tf.layers.gp_layer import LayerCall, posterior_of, prior_kl
from mvdgp_tf.layers.posterior import Posterior
from mvdgp_tf.layers.side_by_side import marginals_of_each
from mvdgp_tf.outcomes.head import Head, Latent


class Forward(Protocol):
    """A model's forward pass."""

    def __call__(self, shard: Shard) -> tuple[Latent, list[tf.Tensor]]: ...


class Variational(Inference):
    """Each layer has a Gaussian q(u), which the optimiser trains. The other methods override what they do otherwise."""

    has_bound = True

    def check_training_data(self, x: object) -> None:
        """Refuse data that this method would be unsound on.

        :param x: what the model's `fit` was given.
        """

    def latent(self, forward: Forward, shard: Shard) -> tuple[Latent, list[tf.Tensor]]:
        """Run the model on a training batch.

        :param forward: its forward pass.
        :param shard: the rows.
        :return: the last layer's Gaussian; and the views' outputs, [S, N, width] each.
        """
        return forward(shard)

    def marginals(self, layer: GPLayer, x: tf.Tensor) -> Moments:
        """Run one layer in training.

        :param layer: of the model.
        :param x: samples of its input, [S, N, D].
        :return: its means and variances.
        """
        return LayerCall(layer)(x)

    def marginals_of_each(self, layers: Sequence[GPLayer], inputs: Sequence[tf.Tensor]) -> list[Moments]:
        """Run layers in training, none of which reads another.

        :param layers: of the model.
        :param inputs: samples of each one's input, [S, N, D].
        :return: each one's means and variances.
        """
        return marginals_of_each(layers, inputs)

    def penalty(self, layer: GPLayer) -> tf.Tensor:
        """Compute what one layer takes from the objective.

        :param layer: of the model.
        :return: [].
        """
        return prior_kl(layer)

    def total_penalty(self, layers: Sequence[GPLayer]) -> tf.Tensor:
        """Compute what all layers take from the training objective.

        :param layers: each of the model's once, the output layer last.
        :return: [].
        """
        return tf.add_n([self.penalty(layer) for layer in layers])

    def data_term(self, head: Head, f: Latent, y: tf.Tensor) -> tf.Tensor:
        """Compute what each sample of each row adds to the objective.

        :param head: of the model.
        :param f: the last layer's Gaussian.
        :param y: the raw targets, [N, T].
        :return: [S, N].
        """
        return head.in_units_of_y(head.expected_log_density, f, y)

    def posterior(self, layer: GPLayer, dtype: str, samples: int, many_samples: bool) -> Posterior:
        """Make what stands for a layer in prediction.

        :param layer: of the model.
        :param dtype: to compute in.
        :param samples: the components of the predictive mixture.
        :param many_samples: whether the layer sees each row many times.
        :return: a function from its inputs to its means and variances.
        """
        return posterior_of(layer, dtype, many_samples)
