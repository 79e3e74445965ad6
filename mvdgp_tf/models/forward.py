"""The two ways from raw views to the last layer's Gaussian. S counts samples, N rows, V views and Q outputs.

Training makes a pass for each step, from the layers themselves. Prediction keeps one, made of their posteriors.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.layers.equations import reparameterised_sample
from mvdgp_tf.layers.fusion.concatenate import ViewConcatenate
from mvdgp_tf.layers.fusion.donors import Donors, ExactDonors
from mvdgp_tf.layers.fusion.view_pool import ViewPool
from mvdgp_tf.layers.posterior import Posterior
from mvdgp_tf.models.moment_pass import MomentPass
from mvdgp_tf.models.stacks import AtOnce, Draws, LayerStacks, through, with_draws
from mvdgp_tf.outcomes.head import Latent


class SampledPass(NamedTuple):
    """The paper's way: each layer passes samples on."""

    stacks: LayerStacks
    layers: Mapping[str, Posterior]
    draws: Draws
    donors: Donors | ExactDonors | None = None
    at_once: AtOnce | None = None

    def __call__(self, shard: Shard) -> tuple[Latent, list[tf.Tensor]]:
        """Run the whole model.

        :param shard: the raw rows.
        :return: the last layer's Gaussian; and the views' outputs with missing ones filled in, [S, N, width] each.
        """
        if shard.present is None or not isinstance(self.donors, ExactDonors):
            outputs = self.stacks.view_outputs(shard, self.draws["head"].dtype, self._sample_each, self.donors)
            return self.shared(outputs), outputs
        joined = self.donors.fill_joined(self.by_view(shard), shard.present)
        outputs = tf.split(joined, self.stacks.view_widths, -1)
        is_plain = type(self.stacks.concatenate) is ViewConcatenate  # which would only put them together again
        return self.shared([joined] if is_plain else outputs), outputs

    def for_training(self, has_gaps: bool, at_once: AtOnce) -> "SampledPass":
        """Give each sample of each row a random donor.

        :param has_gaps: whether any row may lack a view.
        :param at_once: runs the views' layers.
        :return: the pass for one step.
        """
        if not has_gaps:
            return self._replace(at_once=at_once)
        uniform = 0.5 * tf.math.erfc(self.draws["donor"][..., 0] / 2**0.5)
        return self._replace(donors=self.stacks.concatenate.memory.donors(uniform), at_once=at_once)

    def for_prediction(self) -> "SampledPass":
        """Spread the samples' donors evenly over the predictions for the remembered rows.

        :return: the pass for any rows.
        """
        concatenate = self.stacks.concatenate
        samples = self.draws["head"].shape[0]
        dtype = self.draws["head"].dtype
        remembered = tf.split(tf.cast(concatenate.memory.remembered(), dtype)[None], self.stacks.view_widths, -1)
        mean = self._shared_mean(remembered)
        rank = tf.cast(tf.argmax(mean, 1), dtype) if concatenate.outputs_compete else mean[:, 0]
        quantiles = tf.constant((np.arange(samples)[:, None] + 0.5) / samples, dtype)
        donors = concatenate.memory.donors(quantiles, tf.argsort(rank, stable=True))
        return self._replace(donors=ExactDonors.of(donors))

    def by_view(self, shard: Shard) -> list[tf.Tensor]:
        """Run the views' own layers.

        :param shard: the raw rows.
        :return: what `join` takes: each view's outputs, [S or 1, N, width].
        """
        return self.stacks.view_outputs(shard, self.draws["head"].dtype, self._sample_each)

    def join(self, outputs: Sequence[tf.Tensor], present: tf.Tensor) -> Latent:
        """Run the rest of the model.

        :param outputs: as `by_view` gives them.
        :param present: the views that each row is taken to have, [N, V].
        :return: the last layer's Gaussian.
        """
        assert self.donors is not None
        zeros = tf.zeros_like(self.draws["donor"])
        return self.shared(self.donors.fill([output + zeros for output in outputs], present))

    def mean_of(self, scaled: Sequence[tf.Tensor], for_dnn: Sequence[tf.Tensor] = ()) -> tf.Tensor:
        """Run the model as if each layer passed only its mean on.

        :param scaled: every view, after its scaler, [N, D].
        :param for_dnn: none, since this model has no DNN.
        :return: the last layer's mean, [N, Q].
        """
        stacks = zip(self.stacks.view_keys.values(), scaled, strict=True)
        return self._shared_mean([through(keys, x[None], lambda key, x: self.layers[key](x)[0]) for keys, x in stacks])

    def _shared_mean(self, view_means: Sequence[tf.Tensor]) -> tf.Tensor:
        no_noise = {key: 0 * part[:1] for key, part in self.draws.items()}
        return tf.reduce_mean(self._replace(draws=no_noise).shared(view_means).mean, 0)

    def shared(self, outputs: Sequence[tf.Tensor]) -> Latent:
        """Join the views and run the shared layers.

        :param outputs: each view's, with none missing, [S, N, width].
        :return: the last layer's Gaussian.
        """
        *hidden, last = self.stacks.shared_keys
        joined = self.stacks.concatenate.join_samples(outputs, self.draws["concatenate"])
        moments = self.layers[last](through(hidden, joined, self._sample))
        return with_draws(self.stacks.recalibrated(moments), self.draws["head"])

    def _sample(self, key: str, x: tf.Tensor) -> tf.Tensor:
        return reparameterised_sample(self.layers[key](x), self.draws[key])

    def _sample_each(self, keys: Sequence[str], inputs: Sequence[tf.Tensor]) -> Iterable[tf.Tensor]:
        if self.at_once is None:
            return map(self._sample, keys, inputs)
        moments = self.at_once([self.stacks.layers[key] for key in keys], inputs)
        return map(reparameterised_sample, moments, [self.draws[key] for key in keys])


ForwardPass = SampledPass | MomentPass
PASSES: dict[str, type[ForwardPass]] = {"samples": SampledPass, "moments": MomentPass}
FUSIONS: dict[str, type[ViewConcatenate]] = {"samples": ViewConcatenate, "moments": ViewPool}
"""The layer that joins the views for each pass, unless the user gives a subclass."""


def with_means_only(forward: ForwardPass) -> ForwardPass:
    """Make a pass cheap for `mean_of`.

    :param forward: for prediction.
    :return: the same with no noise, and with layers whose variances mean nothing.
    """
    layers = {key: layer.mean_only() if hasattr(layer, "mean_only") else layer for key, layer in forward.layers.items()}
    return forward._replace(layers=layers, draws={key: 0 * draws[:1] for key, draws in forward.draws.items()})


def check_passes_moments(stacks: LayerStacks) -> None:
    """Refuse stacks that a `MomentPass` can't run.

    :param stacks: of a model.
    """
    depths = {len(keys) for keys in (*stacks.view_keys.values(), stacks.shared_keys)}
    if depths != {1} or len(set(stacks.view_widths)) > 1:
        raise ValueError("Moments can be passed on only from one layer per view of one width, to one shared layer.")
    forms = {(getattr(layer, "covariance", None), layer.dtype) for layer in stacks.layers.values()}
    if forms != {("shared", "float64")}:
        raise ValueError("Moments can be passed on only by float64 layers whose outputs share a covariance.")
