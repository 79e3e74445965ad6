"""The default model's way from raw views to the last layer's Gaussian. N counts rows, V views and Q outputs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import tensorflow as tf

from mvdgp_tf.data.screening.screen import Screen, Screened
from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.layers.equations import Moments
from mvdgp_tf.layers.fusion.view_pool import Doubts, JointMoments, ViewPool
from mvdgp_tf.layers.posterior import Posterior
from mvdgp_tf.layers.screen import IN_TENSORFLOW
from mvdgp_tf.models.stacks import AtOnce, Draws, LayerStacks, with_draws
from mvdgp_tf.outcomes.head import Latent


class ViewReading(NamedTuple):
    """All that the rest of the model takes from one view. A part that the model has no use for has no columns."""

    moments: tf.Tensor  # [N, Q + 1], the means and then their variance
    features: tf.Tensor  # [N, the DNN's]
    doubts: tf.Tensor  # [N, 2], 1 less the trust, and the share that gaps have lost
    descriptors: tf.Tensor  # [N, F], for the head


def reading_widths(stacks: LayerStacks) -> list[list[int]]:
    """Measure the parts of each view's `ViewReading`.

    :param stacks: of a default model.
    :return: by view, their four widths.
    """
    V = len(stacks.view_keys)
    features = stacks.joint.network.widths if stacks.joint else [0] * V
    descriptors = [0] * V
    if stacks.gives_descriptors:
        descriptors = [Screen(*screen.summary).descriptor_count for screen in stacks.screens]
    doubts = 2 if stacks.screens else 0
    return [[stacks.view_widths[0] + 1, features[view], doubts, descriptors[view]] for view in range(V)]


class MomentPass(NamedTuple):
    """For one layer per view under an output layer whose linear mean weighs them.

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
        return self._from_readings(self._read_views(shard), shard.present)

    def for_training(self, has_gaps: bool, at_once: AtOnce) -> "MomentPass":
        """Get ready for a step, which takes nothing.

        :param has_gaps: whether any row may lack a view.
        :param at_once: not used, since the views' layers are fixed.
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
        :return: what `join` takes: each view's `ViewReading` side by side, [1, N, width].
        """
        return [tf.concat(reading, 1)[None] for reading in self._read_views(shard)]

    def join(self, outputs: Sequence[tf.Tensor], present: tf.Tensor | None) -> Latent:
        """Run the rest of the model.

        :param outputs: as `by_view` gives them.
        :param present: the views that each row is taken to have, [N, V]; None for all.
        :return: the last layer's Gaussian.
        """
        return self._from_readings(self._readings_in(outputs), present)[0]

    def moments(self, outputs: Sequence[tf.Tensor], present: tf.Tensor | None) -> list[tf.Tensor]:
        """Run the DNN and its layer too.

        :param outputs: as `by_view` gives them.
        :param present: as for `join`.
        :return: each view's means and then their variance, [N, Q + 1]; and last the joint layer's, if there is one.
        """
        return self._all_moments(self._readings_in(outputs), present)

    def pooled(
        self, moments: Sequence[tf.Tensor], present: tf.Tensor | None, doubts: Doubts | None = None
    ) -> tuple[Latent, list[tf.Tensor]]:
        """Join the layers' outputs, and run the shared layer.

        :param moments: as `moments` gives them.
        :param present: as for `join`. Any further column is ignored.
        :param doubts: about the views that are present.
        :return: the last layer's Gaussian; and its inputs, with missing views filled in, [1, N, Q] each.
        """
        V = len(self.stacks.view_keys)
        of_views = tf.stack(moments[:V], 1)  # [N, V, Q + 1]
        joint = self.stacks.joint and JointMoments(moments[V][:, :-1], moments[V][:, -1:], self.stacks.joint.term)
        pool = cast(ViewPool, self.stacks.concatenate)
        present = None if present is None else present[:, :V]
        filled, variance_below = pool.pool(of_views[..., :-1], of_views[..., -1], present, joint, doubts)
        outputs = tf.unstack(filled[None], axis=2)
        mean, own_variance = self._shared(outputs)
        return with_draws(self.stacks.recalibrated((mean, own_variance + variance_below)), self.draws["head"]), outputs

    def mean_of(self, scaled: Sequence[tf.Tensor], for_dnn: Sequence[tf.Tensor] = ()) -> tf.Tensor:
        """Run the model on the layers' means, with no view set aside.

        :param scaled: every view, after its scaler, [N, D].
        :param for_dnn: every view as `LayerStacks.dnn_columns` gives it, [N, D].
        :return: the last layer's mean, [N, Q].
        """
        means = [self.layers[key](x[None])[0] for key, x in zip(self.stacks.first_keys, scaled, strict=True)]
        features = self._features(for_dnn, [tf.zeros_like(x) for x in for_dnn])
        means += [part[None, :, :-1] for part in self._joint_moments(features, None)]
        return self.stacks.recalibrated(self._shared(means))[0][0]

    def _read_views(self, shard: Shard) -> list[ViewReading]:
        stacks = self.stacks
        views = stacks.aligned(shard.views)
        screened = stacks.screened(views)
        filled = [part.filled for part in screened] or views
        gaps = [part.gaps for part in screened] or [tf.cast(tf.math.is_nan(raw), raw.dtype) for raw in views]
        has_gaps = shard.present is not None or bool(screened)  # a wild cell becomes one
        scaled = [scaler.call(raw, has_gaps) for scaler, raw in zip(stacks.scalers, filled, strict=True)]
        by_scaled_column = [tf.gather(part, s.sources, axis=1) for s, part in zip(stacks.scalers, gaps, strict=True)]
        features = self._features(stacks.dnn_columns(filled, scaled), by_scaled_column) if stacks.joint else []

        readings = []
        for view, (key, x) in enumerate(zip(stacks.first_keys, scaled, strict=True)):
            nothing = x[:, :0]
            reading = ViewReading(self._moments_of(key, x), features[view] if features else nothing, nothing, nothing)
            readings.append(self._with_screen(reading, view, screened[view]) if screened else reading)
        return readings

    def _with_screen(self, reading: ViewReading, view: int, rows: Screened) -> ViewReading:
        screen = self.stacks.screens[view]
        summary = screen.tensors
        means = reading.moments[:, :-1] + screen.gap_term(rows.gaps)
        doubts = [1.0 - summary.trust(rows, IN_TENSORFLOW), screen.lost_share(rows.gaps)]
        if self.stacks.gives_descriptors:
            reading = reading._replace(descriptors=summary.descriptors(rows, IN_TENSORFLOW))
        return reading._replace(moments=tf.concat([means, reading.moments[:, -1:]], 1), doubts=tf.concat(doubts, 1))

    def _readings_in(self, outputs: Sequence[tf.Tensor]) -> list[ViewReading]:
        pairs = zip(outputs, reading_widths(self.stacks), strict=True)
        return [ViewReading(*tf.split(output[0], widths, 1)) for output, widths in pairs]

    def _from_readings(
        self, readings: Sequence[ViewReading], present: tf.Tensor | None
    ) -> tuple[Latent, list[tf.Tensor]]:
        doubts = None
        if self.stacks.screens:
            by_view = tf.stack([reading.doubts for reading in readings], 1)  # [N, V, 2]
            doubts = Doubts(trust=1.0 - by_view[:, :, 0], lost=by_view[:, :, 1])
        f, outputs = self.pooled(self._all_moments(readings, present), present, doubts)
        if doubts is not None and self.stacks.gives_descriptors:
            seen = doubts.trust if present is None else doubts.trust * tf.cast(present, tf.float64)
            descriptors = [seen[:, view : view + 1] * reading.descriptors for view, reading in enumerate(readings)]
            f = f._replace(descriptors=tf.concat(descriptors, 1)[None])
        return f, outputs

    def _all_moments(self, readings: Sequence[ViewReading], present: tf.Tensor | None) -> list[tf.Tensor]:
        joint = self._joint_moments([reading.features for reading in readings], present)
        return [*(reading.moments for reading in readings), *joint]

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
