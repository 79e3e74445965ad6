"""The two ways from raw views to the last layer's Gaussian. S counts samples, N rows, V views and Q outputs.

Training makes a pass for each step, from the layers themselves. Prediction keeps one, made of their posteriors.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np
import tensorflow as tf

from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.layers.equations import Moments, reparameterised_sample
from mvdgp_tf.layers.fusion.concatenate import ViewConcatenate
from mvdgp_tf.layers.fusion.donors import Donors, ExactDonors
from mvdgp_tf.layers.fusion.view_pool import JointMoments, ViewPool
from mvdgp_tf.layers.posterior import Posterior
from mvdgp_tf.models.stacks import Draws, LayerStacks, through
from mvdgp_tf.outcomes.head import Latent


class SampledPass(NamedTuple):
    """The paper's way: each layer passes samples on."""

    stacks: LayerStacks
    layers: Mapping[str, Posterior]
    draws: Draws
    donors: Donors | ExactDonors | None = None

    def __call__(self, shard: Shard) -> tuple[Latent, list[tf.Tensor]]:
        """Run the whole model.

        :param shard: the raw rows.
        :return: the last layer's Gaussian; and the views' outputs with missing ones filled in, [S, N, width] each.
        """
        if shard.present is None or not isinstance(self.donors, ExactDonors):
            outputs = self.stacks.view_outputs(shard, self.draws["head"].dtype, self._sample, self.donors)
            return self.shared(outputs), outputs
        joined = self.donors.fill_joined(self.by_view(shard), shard.present)
        outputs = tf.split(joined, self.stacks.view_widths, -1)
        is_plain = type(self.stacks.concatenate) is ViewConcatenate  # which would only put them together again
        return self.shared([joined] if is_plain else outputs), outputs

    def for_training(self, has_gaps: bool) -> "SampledPass":
        """Give each sample of each row a random donor.

        :param has_gaps: whether any row may lack a view.
        :return: the pass for one step.
        """
        if not has_gaps:
            return self
        uniform = 0.5 * tf.math.erfc(self.draws["donor"][..., 0] / 2**0.5)
        return self._replace(donors=self.stacks.concatenate.memory.donors(uniform))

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
        return self.stacks.view_outputs(shard, self.draws["head"].dtype, self._sample)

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
        return _with_draws(self.layers[last](through(hidden, joined, self._sample)), self.draws["head"])

    def _sample(self, key: str, x: tf.Tensor) -> tf.Tensor:
        return reparameterised_sample(self.layers[key](x), self.draws[key])


class MomentPass(NamedTuple):
    """The default model's way, for one layer per view under an output layer whose linear mean weighs them.

    The output layer reads the views' means, and the variance of their weighted sum is added to its own.
    Samples would give a target with little noise a density of spikes. A DNN's layer may give it one more input.
    """

    stacks: LayerStacks
    layers: Mapping[str, Posterior]
    draws: Draws

    def __call__(self, shard: Shard) -> tuple[Latent, list[tf.Tensor]]:
        """Run the whole model.

        :param shard: the raw rows.
        :return: the last layer's Gaussian; and the views' means with missing ones filled in, [1, N, Q] each.
        """
        moments, features = self._read_views(shard)
        return self.pooled([*moments, *self._joint_moments(features, shard.present)], shard.present)

    def for_training(self, has_gaps: bool) -> "MomentPass":
        """Get ready for a step, which takes nothing.

        :param has_gaps: whether any row may lack a view.
        :return: this pass.
        """
        return self

    def for_prediction(self) -> "MomentPass":
        """Get ready to predict, which takes nothing.

        :return: this pass.
        """
        return self

    def by_view(self, shard: Shard) -> list[tf.Tensor]:
        """Run the views' own layers.

        :param shard: the raw rows.
        :return: what `join` takes: each view's means, their variance, and then any features for the DNN;
            [1, N, Q + 1 + features].
        """
        moments, features = self._read_views(shard)
        return [tf.concat([part, *features[view : view + 1]], 1)[None] for view, part in enumerate(moments)]

    def join(self, outputs: Sequence[tf.Tensor], present: tf.Tensor | None) -> Latent:
        """Run the rest of the model.

        :param outputs: as `by_view` gives them.
        :param present: the views that each row is taken to have, [N, V]; None for all.
        :return: the last layer's Gaussian.
        """
        return self.pooled(self.moments(outputs, present), present)[0]

    def moments(self, outputs: Sequence[tf.Tensor], present: tf.Tensor | None) -> list[tf.Tensor]:
        """Run the DNN and its layer too.

        :param outputs: as `by_view` gives them.
        :param present: as for `join`.
        :return: each view's means and then their variance, [N, Q + 1]; and last the joint layer's, if there is one.
        """
        width = self.stacks.view_widths[0] + 1
        joint = self._joint_moments([output[0, :, width:] for output in outputs], present)
        return [*(output[0, :, :width] for output in outputs), *joint]

    def pooled(self, moments: Sequence[tf.Tensor], present: tf.Tensor | None) -> tuple[Latent, list[tf.Tensor]]:
        """Join the layers' outputs, and run the shared layer.

        :param moments: as `moments` gives them.
        :param present: as for `join`. Any further column is ignored.
        :return: the last layer's Gaussian; and its inputs, with missing views filled in, [1, N, Q] each.
        """
        V = len(self.stacks.view_keys)
        of_views = tf.stack(moments[:V], 1)  # [N, V, Q + 1]
        joint = self.stacks.joint and JointMoments(moments[V][:, :-1], moments[V][:, -1:], self.stacks.joint.term)
        pool = cast(ViewPool, self.stacks.concatenate)
        present = None if present is None else present[:, :V]
        filled, variance_below = pool.pool(of_views[..., :-1], of_views[..., -1], present, joint)
        outputs = tf.unstack(filled[None], axis=2)
        mean, own_variance = self._shared(outputs)
        return _with_draws((mean, own_variance + variance_below), self.draws["head"]), outputs

    def mean_of(self, scaled: Sequence[tf.Tensor], for_dnn: Sequence[tf.Tensor] = ()) -> tf.Tensor:
        """Run the model on the layers' means, with no view set aside.

        :param scaled: every view, after its scaler, [N, D].
        :param for_dnn: every view as `LayerStacks.dnn_columns` gives it, [N, D].
        :return: the last layer's mean, [N, Q].
        """
        means = [self.layers[key](x[None])[0] for key, x in zip(self.stacks.first_keys, scaled, strict=True)]
        features = self._features(for_dnn, [tf.zeros_like(x) for x in for_dnn])
        means += [part[None, :, :-1] for part in self._joint_moments(features, None)]
        return self._shared(means)[0][0]

    def _read_views(self, shard: Shard) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        """Each view's means and variance, [N, Q + 1]; and its features for the DNN, if there is one."""
        scalers = self.stacks.scalers
        has_gaps = shard.present is not None
        scaled = [scaler.call(raw, has_gaps) for scaler, raw in zip(scalers, shard.views, strict=True)]
        moments = [self._moments_of(key, x) for key, x in zip(self.stacks.first_keys, scaled, strict=True)]
        if self.stacks.joint is None:
            return moments, []
        is_gap = [tf.cast(tf.math.is_nan(raw), raw.dtype) for raw in shard.views]
        gaps = [tf.gather(part, scaler.sources, axis=1) for scaler, part in zip(scalers, is_gap, strict=True)]
        return moments, self._features(self.stacks.dnn_columns(shard.views, scaled), gaps)

    def _features(self, columns: Sequence[tf.Tensor], gaps: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        by_view = self.stacks.joint.network.features if self.stacks.joint else []
        return [part.features(x, is_gap) for part, x, is_gap in zip(by_view, columns, gaps, strict=True)]

    def _joint_moments(self, features: Sequence[tf.Tensor], present: tf.Tensor | None) -> list[tf.Tensor]:
        """The joint layer's means and variance, [N, Q + 1], as a list that is empty if there is no such layer."""
        if self.stacks.joint is None:
            return []
        seen = tf.ones([tf.shape(features[0])[0], len(features)], tf.float64) if present is None else present
        activations = self.stacks.joint.network(features, tf.cast(seen, tf.float64))
        return [self._moments_of(key, activations) for key in self.stacks.joint_keys]

    def _moments_of(self, key: str, x: tf.Tensor) -> tf.Tensor:
        mean, variance = self.layers[key](x[None])
        return tf.concat([mean[0], variance[0, :, :1]], 1)  # the outputs share the variance

    def _shared(self, view_means: Sequence[tf.Tensor]) -> Moments:
        return self.layers[self.stacks.shared_keys[0]](self.stacks.concatenate.join_samples(view_means))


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


def _with_draws(moments: Moments, draws: tf.Tensor) -> Latent:
    mean, variance = moments
    samples = draws.shape[0]
    if draws.shape[2] and mean.shape[0] < samples:  # the head's own draws make the samples differ
        mean = tf.tile(mean, [samples, 1, 1])
    return Latent(mean, variance, draws)
