"""Where each GP layer sits in a multi-view model, and the checks that the stacks fit together."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import tensorflow as tf
from gpflux.layers import GPLayer

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.engine.replicas import Shard
from mvdgp_tf.heads import Head
from mvdgp_tf.layers.concatenate import ViewConcatenate
from mvdgp_tf.layers.memory import Donors, ExactDonors
from mvdgp_tf.layers.parameters import input_width, output_width
from mvdgp_tf.layers.scaler import ViewScaler
from mvdgp_tf.layers.sparse import Input

Draws = dict[str, tf.Tensor]
"""Standard normal draws [S, N or 1, width]: by the key of each hidden layer, "concatenate", "head" and "donor"."""

Step = Callable[[str, Input], tf.Tensor]
"""From a layer's key and its input [S or 1, N, D] to its output."""


def through(keys: Sequence[str], x: Input, step: Step) -> tf.Tensor:
    for key in keys:
        x = step(key, x)
    return x


class Layout:
    """The layers by key, such as "words/layer_0" or "shared/layer_1", in the order of a forward pass."""

    def __init__(
        self,
        view_layers: Mapping[str, Sequence[GPLayer]] | Sequence[Sequence[GPLayer]],
        shared_layers: Sequence[GPLayer],
        scalers: Sequence[ViewScaler] | None,
        concatenate: ViewConcatenate,
    ) -> None:
        if not isinstance(view_layers, Mapping):
            view_layers = {f"view{index}": stack for index, stack in enumerate(view_layers)}
        if not view_layers or not shared_layers:
            raise ValueError("A model needs at least one view, and at least one shared layer: its output.")
        shared = "shared"
        while shared in view_layers:
            shared += "_"

        self.layers: dict[str, GPLayer] = {}
        self.view_keys = {name: self._add(name, stack) for name, stack in view_layers.items()}
        self.shared_keys = self._add(shared, shared_layers)
        dtypes = {key: layer.dtype for key, layer in self.layers.items()}
        if len(set(dtypes.values())) > 1:
            raise ValueError(f"All layers must have one dtype, but they have {dtypes}.")
        self.dtype: str = shared_layers[0].dtype

        self.scalers = list(scalers or self._plain_scalers())
        stacks = zip(self.view_keys.values(), self.scalers, strict=True)
        self.view_widths = [self._check_widths(keys, scaler.width) for keys, scaler in stacks]
        self.concatenate = concatenate
        joined = concatenate.join_samples([tf.zeros([1, 1, width], self.dtype) for width in self.view_widths])
        self._check_widths(self.shared_keys, joined.shape[-1])
        self.first_keys = [keys[0] for keys in self.view_keys.values() if keys]
        """Of the layers that read a view. They see the same input in every sample, so they run once per row."""

    def view_outputs(
        self,
        shard: Shard,
        dtype: tf.DType,
        step: Step,
        donors: Donors | ExactDonors | None,
        keep: Sequence[tf.Tensor] = (),
    ) -> list[tf.Tensor]:
        """Scale each view, pass it through its stack, and fill in the missing ones; [S, N, width] each.

        :param keep: for dropout, a factor for each scaled view: for its cells, or those that are stored.
        """
        outputs = []
        for index, (scaler, keys) in enumerate(zip(self.scalers, self.view_keys.values(), strict=True)):
            if isinstance(raw := shard.views[index], tf.SparseTensor):
                x = scaler.of_sparse(raw, shard.present is not None).cast(dtype)
                x = replace(x, values=x.values * keep[index]) if keep else x
                outputs.append(through(keys, x, step))
            else:
                x = tf.cast(scaler.call(raw, shard.present is not None), dtype)
                outputs.append(through(keys, tf.expand_dims(x * keep[index] if keep else x, 0), step))
        samples = max(output.shape[0] for output in outputs)
        outputs = [output if output.shape[0] == samples else tf.tile(output, [samples, 1, 1]) for output in outputs]
        return outputs if donors is None or shard.present is None else donors.fill(outputs, shard.present)

    def draws_per_sample(self, head: Head) -> int:
        return sum(self._noise_widths(head).values())

    def split_draws(self, head: Head, draws: tf.Tensor) -> Draws:
        """From [S, N or 1, `draws_per_sample`]."""
        widths = self._noise_widths(head)
        return dict(zip(widths, tf.split(draws, list(widths.values()), axis=2), strict=True))

    def _noise_widths(self, head: Head) -> dict[str, int]:
        widths = {key: output_width(layer) for key, layer in list(self.layers.items())[:-1]}
        joined = sum(self.view_widths) if self.concatenate.noise_variance else 0
        return widths | {"concatenate": joined, "head": head.noise_width, "donor": 1}

    def expect_rows(self, rows: int, samples: int) -> None:
        for key, layer in self.layers.items():
            vars(layer)["expected_rows"] = rows if key in self.first_keys else rows * samples

    def distinct_layers(self) -> dict[str, GPLayer]:
        """Each layer once, under its first key, since one object may serve several views."""
        first = {id(layer): key for key, layer in reversed(self.layers.items())}
        return {key: layer for key, layer in self.layers.items() if first[id(layer)] == key}

    def _add(self, name: str, stack: Sequence[GPLayer]) -> list[str]:
        keys = [f"{name}/layer_{index}" for index in range(len(stack))]
        for key, layer in zip(keys, stack, strict=True):
            if not isinstance(layer, GPLayer):
                raise TypeError(f"{key} must be a GPflux GPLayer, not {type(layer).__name__}.")
            self.layers[key], layer.built = layer, True
        return keys

    def _plain_scalers(self) -> list[ViewScaler]:
        stacks = [keys for keys in self.view_keys.values() if keys]
        if len(self.view_keys) - len(stacks) > 1:
            raise ValueError("The widths of several views without layers can't be told apart. Use MvDGP.from_data.")
        rest = input_width(self.layers[self.shared_keys[0]]) - sum(
            output_width(self.layers[keys[-1]]) for keys in stacks
        )
        return [
            ViewScaler(ViewSchema(name, input_width(self.layers[keys[0]]) if keys else max(rest, 1)))
            for name, keys in self.view_keys.items()
        ]

    def _check_widths(self, keys: Sequence[str], width: int) -> int:
        for key in keys:
            if input_width(self.layers[key]) != width:
                raise ValueError(
                    f"The inducing points of {key} have {input_width(self.layers[key])} columns, "
                    f"but its input has {width}."
                )
            width = output_width(self.layers[key])
        return width
