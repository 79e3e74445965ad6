"""The two ways from raw views to the last layer's Gaussian. S counts samples, N rows, V views and Q outputs.

Training makes a pass for each step, from the layers themselves. Prediction keeps one, made of their posteriors.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.heads import Latent
from mvdgp_tf.layers.concatenate import ViewConcatenate
from mvdgp_tf.layers.equations import Moments, reparameterised_sample
from mvdgp_tf.layers.memory import Donors, ExactDonors, ViewMemory
from mvdgp_tf.layers.posterior import Posterior
from mvdgp_tf.layers.view_pool import ViewPool
from mvdgp_tf.models.layout import Draws, Layout, through


class SampledPass(NamedTuple):
    """The paper's way: each layer passes samples on."""

    layout: Layout
    layers: Mapping[str, Posterior]
    draws: Draws
    donors: Donors | ExactDonors | None = None

    @staticmethod
    def make_gaps(layout: Layout, by_class: bool) -> ViewMemory:
        return ViewMemory(sum(layout.view_widths), layout.dtype)

    def for_training(self, gaps: ViewMemory, has_gaps: bool) -> "SampledPass":
        """With a random donor for each sample of each row."""
        if not has_gaps:
            return self
        return self._replace(donors=gaps.donors(0.5 * tf.math.erfc(self.draws["donor"][..., 0] / 2**0.5)))

    def for_prediction(self, gaps: ViewMemory, by_class: bool) -> "SampledPass":
        """With donors that are spread evenly over the predictions for the remembered rows."""
        samples, dtype = self.draws["head"].shape[0], self.draws["head"].dtype
        remembered = tf.split(tf.cast(gaps.remembered(), dtype)[None], self.layout.view_widths, -1)
        mean = self._replace(draws={key: 0 * part[:1] for key, part in self.draws.items()}).shared(remembered).mean[0]
        order = tf.argsort(tf.cast(tf.argmax(mean, 1), dtype) if by_class else mean[:, 0], stable=True)
        quantiles = tf.constant((np.arange(samples)[:, None] + 0.5) / samples, dtype)
        return self._replace(donors=ExactDonors.of(gaps.donors(quantiles, order)))

    def __call__(self, shard: Shard) -> tuple[Latent, list[tf.Tensor]]:
        """The last layer's Gaussian, and the views' outputs, [S, N, width] each, with missing views filled in."""
        if shard.present is None or not isinstance(self.donors, ExactDonors):
            outputs = self.layout.view_outputs(shard, self.draws["head"].dtype, self._sample, self.donors)
            return self.shared(outputs), outputs
        joined = self.donors.fill_joined(self.by_view(shard), shard.present)
        outputs = tf.split(joined, self.layout.view_widths, -1)
        return self.shared([joined] if type(self.layout.concatenate) is ViewConcatenate else outputs), outputs

    def by_view(self, shard: Shard) -> list[tf.Tensor]:
        """Each view's outputs, [S or 1, N, width], for `join`."""
        return self.layout.view_outputs(shard, self.draws["head"].dtype, self._sample, None)

    def join(self, outputs: Sequence[tf.Tensor], present: tf.Tensor) -> Latent:
        """The rest of the pass, had each row only the views that are `present` [N, V]."""
        assert self.donors is not None
        zeros = tf.zeros_like(self.draws["donor"])
        return self.shared(self.donors.fill([output + zeros for output in outputs], present))

    def shared(self, outputs: Sequence[tf.Tensor]) -> Latent:
        *hidden, last = self.layout.shared_keys
        joined = self.layout.concatenate.join_samples(outputs, self.draws["concatenate"])
        return _with_draws(self.layers[last](through(hidden, joined, self._sample)), self.draws["head"])

    def _sample(self, key: str, x: tf.Tensor) -> tf.Tensor:
        return reparameterised_sample(self.layers[key](x), self.draws[key])


class MomentPass(NamedTuple):
    """For one layer per view under an output layer whose linear mean weighs them.

    The output layer reads the views' means, and the variance of their weighted sum is added to its own.
    Samples would give a target with little noise a density of spikes.
    """

    layout: Layout
    layers: Mapping[str, Posterior]
    draws: Draws
    gaps: Any = None
    """The model's `ViewPool`."""

    @staticmethod
    def make_gaps(layout: Layout, by_class: bool) -> ViewPool:
        depths = {len(keys) for keys in (*layout.view_keys.values(), layout.shared_keys)}
        if depths != {1} or len(set(layout.view_widths)) > 1:
            raise ValueError("Moments can be passed on only from one layer per view of one width, to one shared layer.")
        if {(getattr(layer, "covariance", None), layer.dtype) for layer in layout.layers.values()} != {
            ("shared", "float64")
        }:
            raise ValueError("Moments can be passed on only by float64 layers whose outputs share a covariance.")
        return ViewPool(len(layout.view_keys), layout.view_widths[0], by_class)

    def for_training(self, gaps: ViewPool, has_gaps: bool) -> "MomentPass":
        return self._replace(gaps=gaps)

    def for_prediction(self, gaps: ViewPool, by_class: bool) -> "MomentPass":
        return self._replace(gaps=gaps)

    def __call__(self, shard: Shard) -> tuple[Latent, list[tf.Tensor]]:
        """The last layer's Gaussian, and the views' means, [1, N, Q] each, with missing views filled in."""
        means, variance = self.gaps.call(*self.view_moments(shard), shard.present)
        return self.shared(means, variance), tf.unstack(means[None], axis=2)

    def by_view(self, shard: Shard) -> list[tf.Tensor]:
        """Each view's means and then their variance, [1, N, Q + 1], for `join`."""
        means, variances = self.view_moments(shard)
        return tf.unstack(tf.concat([means, variances[..., None]], 2)[None], axis=2)

    def join(self, outputs: Sequence[tf.Tensor], present: tf.Tensor) -> Latent:
        """The rest of the pass, had each row only the views that are `present` [N, V]."""
        moments = tf.stack(list(outputs), 2)[0]
        return self.shared(*self.gaps.call(moments[..., :-1], moments[..., -1], present))

    def view_moments(self, shard: Shard) -> Moments:
        """[N, V, Q] and [N, V]."""
        variances = []

        def mean_of(key: str, x: tf.Tensor) -> tf.Tensor:
            mean, variance = self.layers[key](x)
            variances.append(variance[0, :, 0])  # the outputs share it
            return mean

        means = self.layout.view_outputs(shard, self.draws["head"].dtype, mean_of, None)
        return tf.stack(means, 2)[0], tf.stack(variances, 1)

    def shared(self, means: tf.Tensor, variance: tf.Tensor) -> Latent:
        """From what the `ViewPool` gives."""
        joined = self.layout.concatenate.join_samples(tf.unstack(means[None], axis=2))
        mean, own_variance = self.layers[self.layout.shared_keys[0]](joined)
        return _with_draws((mean, own_variance + variance), self.draws["head"])


ForwardPass = SampledPass | MomentPass
PASSES: dict[str, type[ForwardPass]] = {"samples": SampledPass, "moments": MomentPass}


def _with_draws(moments: Moments, draws: tf.Tensor) -> Latent:
    mean, variance = moments
    if draws.shape[2] and mean.shape[0] < draws.shape[0]:
        mean = tf.tile(mean, [draws.shape[0], 1, 1])
    return Latent(mean, variance, draws)
