"""The way from raw views to the last layer's Gaussian. S counts samples and N rows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf

from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.heads import Latent
from mvdgp_tf.layers.equations import reparameterised_sample
from mvdgp_tf.layers.memory import Donors
from mvdgp_tf.layers.posterior import Posterior
from mvdgp_tf.models.layout import Draws, Layout, through


class ForwardPass(NamedTuple):
    """Training makes one for each step, from the layers themselves. Prediction keeps one, of their posteriors."""

    layout: Layout
    layers: Mapping[str, Posterior]
    draws: Draws
    donors: Donors | None = None

    def sample(self, key: str, x: tf.Tensor) -> tf.Tensor:
        return reparameterised_sample(self.layers[key](x), self.draws[key])

    def view_outputs(self, shard: Shard) -> list[tf.Tensor]:
        """Samples of each view's last layer, [S, N, width], with missing views filled in."""
        return self.layout.view_outputs(shard, self.draws["head"].dtype, self.sample, self.donors)

    def latent(self, view_outputs: Sequence[tf.Tensor]) -> Latent:
        """Through the concatenation and the shared stack."""
        (*hidden, last), head_draws = self.layout.shared_keys, self.draws["head"]
        joined = self.layout.concatenate.join_samples(view_outputs, self.draws["concatenate"])
        mean, variance = self.layers[last](through(hidden, joined, self.sample))
        if head_draws.shape[2] and mean.shape[0] < head_draws.shape[0]:
            mean = tf.tile(mean, [head_draws.shape[0], 1, 1])
        return Latent(mean, variance, head_draws)
