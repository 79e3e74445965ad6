"""Doubly stochastic variational inference, the papers' method."""

from typing import Any

import tensorflow as tf
from gpflux.layers import GPLayer

from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.engine.trainer import Inference
from mvdgp_tf.heads import Head, Latent
from mvdgp_tf.layers.equations import Moments
from mvdgp_tf.layers.gp_layer import LayerCall, posterior_of, prior_kl
from mvdgp_tf.layers.posterior import Posterior


class Variational(Inference):
    """Each layer has a Gaussian q(u), which the optimiser trains. The other methods override what they do otherwise."""

    has_bound = True

    def latent(self, forward: Any, shard: Shard) -> tuple[Latent, list[tf.Tensor]]:
        """The last layer's Gaussian and the views' outputs, from a model's forward pass."""
        return forward(shard)

    def marginals(self, layer: GPLayer, x: tf.Tensor) -> Moments:
        """A layer's means and variances in training, for samples [S, N, D]."""
        return LayerCall(layer)(x)

    def penalty(self, layer: GPLayer) -> tf.Tensor:
        """What a layer takes from the objective, []."""
        return prior_kl(layer)

    def data_term(self, head: Head, f: Latent, y: tf.Tensor) -> tf.Tensor:
        """What each sample of each row adds to it, [S, N]."""
        return head.in_units_of_y(head.expected_log_density, f, y)

    def posterior(self, layer: GPLayer, dtype: str, samples: int, many_samples: bool) -> Posterior:
        """What stands for a layer in a prediction that mixes this many `samples`."""
        return posterior_of(layer, dtype, many_samples)
