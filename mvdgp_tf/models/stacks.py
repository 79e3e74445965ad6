"""Where each GP layer sits in a multi-view model, and the checks that the stacks fit together.

S counts samples and N rows.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

import tensorflow as tf
from gpflux.layers import GPLayer

from mvdgp_tf.data.one_hot import one_hot
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.screening.screen import Screened
from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.layers.adjustments import Recalibration, ViewAlignment
from mvdgp_tf.layers.equations import Moments
from mvdgp_tf.layers.fusion.concatenate import ViewConcatenate
from mvdgp_tf.layers.fusion.donors import Donors, ExactDonors
from mvdgp_tf.layers.fusion.joint_term import JointTerm
from mvdgp_tf.layers.network import Network
from mvdgp_tf.layers.parameters import input_width, output_width
from mvdgp_tf.layers.scaler import ViewScaler
from mvdgp_tf.layers.screen import IN_TENSORFLOW, ViewScreen
from mvdgp_tf.layers.sparse import Input
from mvdgp_tf.outcomes.head import Head, Latent

Draws = dict[str, tf.Tensor]
"""Standard normal draws [S, N or 1, width]: by the key of each hidden layer, "concatenate", "head" and "donor"."""

Step = Callable[[str, Input], tf.Tensor]
"""From a layer's key and its input [S or 1, N, D] to its output."""
Steps = Callable[[Sequence[str], Sequence[Input]], Iterable[tf.Tensor]]
"""The same for several layers, none of which reads another."""
AtOnce = Callable[[Sequence[GPLayer], Sequence[Input]], list[Moments]]
"""From such layers and their inputs to their marginals."""


def through(keys: Sequence[str], x: Input, step: Step) -> tf.Tensor:
    """Pass an input through a stack.

    :param keys: of its layers, in order.
    :param x: [S or 1, N, D].
    :param step: applies one layer.
    :return: the last layer's output.
    """
    for key in keys:
        x = step(key, x)
    return x


def with_draws(moments: Moments, draws: tf.Tensor) -> Latent:
    """Hand the last layer's output to the head.

    :param moments: its means and variances, [S or 1, N, ...].
    :param draws: the head's own, [S, N or 1, its noise width].
    :return: the Gaussian, with a sample for each draw if the head has any.
    """
    mean, variance = moments
    samples = draws.shape[0]
    if draws.shape[2] and mean.shape[0] < samples:
        mean = tf.tile(mean, [samples, 1, 1])
    return Latent(mean, variance, draws)


class JointBranch(NamedTuple):
    """The default model's way from all views at once to one more input of its shared layer."""

    network: Network
    layer: GPLayer
    """It reads the network's hidden activations."""
    term: JointTerm


class LayerStacks:
    """The layers by key, such as "words/layer_0" or "shared/layer_1", in the order of a forward pass.

    :param view_layers: each view's stack, by name or as a list.
    :param shared_layers: the stack after the concatenation.
    :param scalers: one per view; None leaves the views as they come.
    :param concatenate: the layer that joins the views.
    :param joint: a branch that reads all views at once.
    :param screens: one per view, or none.
    """

    def __init__(
        self,
        view_layers: Mapping[str, Sequence[GPLayer]] | Sequence[Sequence[GPLayer]],
        shared_layers: Sequence[GPLayer],
        scalers: Sequence[ViewScaler] | None,
        concatenate: ViewConcatenate,
        joint: JointBranch | None = None,
        screens: Sequence[ViewScreen] = (),
    ) -> None:
        if not isinstance(view_layers, Mapping):
            view_layers = {f"view{index}": stack for index, stack in enumerate(view_layers)}
        if not view_layers or not shared_layers:
            raise ValueError("A model needs at least one view, and at least one shared layer: its output.")

        self.layers: dict[str, GPLayer] = {}
        self.view_keys = {name: self._add(name, stack) for name, stack in view_layers.items()}
        self.joint = joint
        self.screens = list(screens)
        self.alignments: list[ViewAlignment | None] = []
        """For another cohort, one per view; or none."""
        self.recalibration: Recalibration | None = None
        self.gives_descriptors = False
        """Whether the head wants the screens' descriptors."""
        self.joint_name = _unused("dnn", view_layers)
        self.joint_keys = self._add(self.joint_name, [joint.layer] if joint else [])
        self.shared_keys = self._add(_unused("shared", view_layers), shared_layers)
        self.first_keys = [keys[0] for keys in self.view_keys.values() if keys]
        """Of the layers that read a view. They see the same input in every sample, so they run once per row."""
        dtypes = {key: layer.dtype for key, layer in self.layers.items()}
        if len(set(dtypes.values())) > 1:
            raise ValueError(f"All layers must have one dtype, but they have {dtypes}.")
        self.dtype: str = shared_layers[0].dtype

        self.scalers = list(scalers or self._plain_scalers())
        stacks = zip(self.view_keys.values(), self.scalers, strict=True)
        self.view_widths = [self._checked_output_width(keys, scaler.width) for keys, scaler in stacks]
        self.concatenate = concatenate
        widths = [*self.view_widths, *(output_width(self.layers[key]) for key in self.joint_keys)]
        joined = concatenate.join_samples([tf.zeros([1, 1, width], self.dtype) for width in widths])
        self._checked_output_width(self.shared_keys, joined.shape[-1])

    def view_outputs(
        self,
        shard: Shard,
        dtype: tf.DType,
        steps: Steps,
        donors: Donors | ExactDonors | None = None,
        input_masks: Sequence[tf.Tensor] = (),
    ) -> list[tf.Tensor]:
        """Scale each view and pass it through its stack.

        :param shard: the raw rows.
        :param dtype: in which the layers compute.
        :param steps: applies the views' layers of one depth.
        :param donors: fill in the missing views; without them, those outputs mean nothing.
        :param input_masks: for dropout, a factor for each scaled view: for its cells, or those that are stored.
        :return: each view's outputs, [S, N, width].
        """
        has_gaps = shard.present is not None
        views = self.aligned(shard.views)
        outputs = []
        for index, (scaler, raw) in enumerate(zip(self.scalers, views, strict=True)):
            if isinstance(raw, tf.SparseTensor):
                x = scaler.of_sparse(raw, has_gaps).cast(dtype)
                x = replace(x, values=x.values * input_masks[index]) if input_masks else x
            else:
                x = tf.cast(scaler.call(raw, has_gaps), dtype)
                x = tf.expand_dims(x * input_masks[index] if input_masks else x, 0)
            outputs.append(x)
        for at_depth in zip_longest(*self.view_keys.values()):
            keys = {view: key for view, key in enumerate(at_depth) if key is not None}
            results = steps(list(keys.values()), [outputs[view] for view in keys])
            for view, result in zip(keys, results, strict=True):
                outputs[view] = result
        samples = max(output.shape[0] for output in outputs)
        outputs = [output if output.shape[0] == samples else tf.tile(output, [samples, 1, 1]) for output in outputs]
        return donors.fill(outputs, shard.present) if donors is not None and has_gaps else outputs

    def aligned(self, raw: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Take a model's first step.

        :param raw: every view as it was given, [N, raw width].
        :return: the same in the training cohort's terms.
        """
        pairs = zip_longest(self.alignments, raw)
        return [view if alignment is None else alignment(view) for alignment, view in pairs]

    def recalibrated(self, moments: Moments) -> Moments:
        """Take a model's last step before its head.

        :param moments: of the last layer.
        :return: those that the head is to read.
        """
        return moments if self.recalibration is None else self.recalibration(moments)

    def screened(self, raw: Sequence[tf.Tensor]) -> list[Screened]:
        """Screen the views.

        :param raw: every view, [N, raw width].
        :return: what each view's screen finds; or none, if the model has no screens.
        """
        views = zip(self.screens, self.scalers, raw, strict=False)
        return [screen.tensors.read(scaler.schema, view, IN_TENSORFLOW) for screen, scaler, view in views]

    def dnn_columns(self, raw: Sequence[tf.Tensor], scaled: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Transform the views' columns for the joint branch.

        :param raw: every view, [N, raw width].
        :param scaled: the same after its scaler, [N, D].
        :return: for each view [N, D], which is 0 at a typical row; or none, if there is no such branch.
        """
        if self.joint is None:
            return []
        views = zip(self.joint.network.features, self.scalers, raw, scaled, strict=True)
        return [part.columns(one_hot(scaler.schema, as_given, IN_TENSORFLOW), x) for part, scaler, as_given, x in views]

    def draws_per_sample(self, head: Head) -> int:
        """Count the random numbers of a forward pass.

        :param head: of the model.
        :return: how many one sample of one row takes.
        """
        return sum(self._noise_widths(head).values())

    def split_draws(self, head: Head, draws: tf.Tensor) -> Draws:
        """Share out the random numbers of a forward pass.

        :param head: of the model.
        :param draws: [S, N or 1, `draws_per_sample`].
        :return: them by what they are for.
        """
        widths = self._noise_widths(head)
        return dict(zip(widths, tf.split(draws, list(widths.values()), axis=2), strict=True))

    def expect_rows(self, rows: int, samples: int) -> None:
        """Tell the layers how large a training step is, by which they pick the faster route.

        :param rows: on one replica.
        :param samples: per row.
        """
        for key, layer in self.layers.items():
            vars(layer)["expected_rows"] = rows if key in self.first_keys else rows * samples

    def distinct_layers(self) -> dict[str, GPLayer]:
        """List each layer once, since one object may serve several views.

        :return: the layers under their first keys.
        """
        first = {id(layer): key for key, layer in reversed(self.layers.items())}
        return {key: layer for key, layer in self.layers.items() if first[id(layer)] == key}

    def _noise_widths(self, head: Head) -> dict[str, int]:
        hidden = {key: output_width(layer) for key, layer in list(self.layers.items())[:-1]}
        joined = sum(self.view_widths) if self.concatenate.noise_variance else 0
        return hidden | {"concatenate": joined, "head": head.noise_width, "donor": 1}

    def _add(self, name: str, stack: Sequence[GPLayer]) -> list[str]:
        keys = [f"{name}/layer_{index}" for index in range(len(stack))]
        for key, layer in zip(keys, stack, strict=True):
            if not isinstance(layer, GPLayer):
                raise TypeError(f"{key} must be a GPflux GPLayer, not {type(layer).__name__}.")
            layer.built = True
            self.layers[key] = layer
        return keys

    def _plain_scalers(self) -> list[ViewScaler]:
        """A view without layers is as wide as what the others leave of the first shared layer's input."""
        stacks = [keys for keys in self.view_keys.values() if keys]
        if len(self.view_keys) - len(stacks) > 1:
            raise ValueError("The widths of several views without layers can't be told apart. Use MvDGP.from_data.")
        taken = sum(output_width(self.layers[keys[-1]]) for keys in stacks)
        rest = max(input_width(self.layers[self.shared_keys[0]]) - taken, 1)
        return [
            ViewScaler(ViewSchema(name, input_width(self.layers[keys[0]]) if keys else rest))
            for name, keys in self.view_keys.items()
        ]

    def _checked_output_width(self, keys: Sequence[str], width: int) -> int:
        for key in keys:
            if input_width(self.layers[key]) != width:
                raise ValueError(
                    f"The inducing points of {key} have {input_width(self.layers[key])} columns, "
                    f"but its input has {width}."
                )
            width = output_width(self.layers[key])
        return width


def _unused(name: str, view_names: Collection[str]) -> str:
    while name in view_names:
        name += "_"
    return name
