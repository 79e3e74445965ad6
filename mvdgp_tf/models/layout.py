"""Where each GP layer sits in a multi-view model, and the checks that the stacks fit together."""

from collections.abc import Mapping, Sequence

from gpflux.layers import GPLayer

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.layers.gp_layer import input_width, output_width
from mvdgp_tf.layers.scaler import ViewScaler


class Layout:
    """The layers by key, such as "words/layer_0" or "shared/layer_1", in the order of a forward pass."""

    def __init__(
        self,
        view_layers: Mapping[str, Sequence[GPLayer]] | Sequence[Sequence[GPLayer]],
        shared_layers: Sequence[GPLayer],
        scalers: Sequence[ViewScaler] | None,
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
        self._check_widths(self.shared_keys, sum(self.view_widths))

    def distinct_layers(self) -> dict[str, GPLayer]:
        """Each layer once, under its first key, since one object may serve several views."""
        first = {id(layer): key for key, layer in reversed(self.layers.items())}
        return {key: layer for key, layer in self.layers.items() if first[id(layer)] == key}

    def _add(self, name: str, stack: Sequence[GPLayer]) -> list[str]:
        keys = [f"{name}/layer_{index}" for index in range(len(stack))]
        for key, layer in zip(keys, stack, strict=True):
            if not isinstance(layer, GPLayer):
                raise TypeError(f"{key} must be a GPflux GPLayer, not {type(layer).__name__}.")
            self.layers[key] = layer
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
