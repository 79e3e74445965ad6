"""The size of the paper's model, as it follows from the data's shape."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import gpflow
import numpy as np

from mvdgp_tf.outcomes.head import Head

KERNELS = {"rbf": gpflow.kernels.RBF, "matern32": gpflow.kernels.Matern32, "matern52": gpflow.kernels.Matern52}
MEAN_FUNCTIONS = ("zero", "linear", "network")

_ROWS_PER_COLUMN = 20  # at which data is half rich
_LARGE_ROWS = 40_000
_MOST_INDUCING_CELLS = 12_800_000  # inducing points are dense, and a step holds about a dozen arrays of their size
_FEWEST_INDUCING = 32


@dataclass(frozen=True)
class DataShape:
    """All that the defaults know of the data."""

    rows: int
    view_widths: Sequence[int]
    """After scaling, which gives each category a column."""
    outputs: int
    head: type[Head]

    @property
    def columns(self) -> int:
        """Of all views."""
        return sum(self.view_widths)

    @property
    def richness(self) -> float:
        """From 0 to 1 with the rows per column. Rich data can fit what no prior holds back, such as a linear mean."""
        return self.rows / (self.rows + _ROWS_PER_COLUMN * self.columns)

    @property
    def size(self) -> float:
        """From 0 to 1 with the rows."""
        return min(self.rows / _LARGE_ROWS, 1.0)


@dataclass(frozen=True)
class Architecture:
    """The options of `MvDGP.from_data` that decide its layers."""

    view_layers: Mapping[str, Sequence[int]] | Sequence[int]
    """The widths of each view's layers by name, or one tuple for all views. () passes a view on as it is."""
    shared_layers: Sequence[int]
    """Hidden widths after the concatenation. The output layer is always added."""
    num_inducing: int
    """Per layer, and at most the number of rows."""
    covariance: str
    """Of q(u): "full" per output, "shared" by a layer's outputs, or "diagonal"."""
    mean_function: str
    """Of the hidden layers: "zero", "linear", or "network" for the layer's DNN block."""
    kernel: str | Callable[[int], gpflow.kernels.Kernel]
    """"rbf", "matern32", "matern52", or a function from a layer's input width to any GPflow kernel."""
    dtype: str
    num_samples: int
    prediction_samples: int

    def __post_init__(self) -> None:
        if self.mean_function not in MEAN_FUNCTIONS:
            raise ValueError(f"mean_function must be one of {MEAN_FUNCTIONS}, not {self.mean_function!r}.")
        if not callable(self.kernel) and self.kernel not in KERNELS:
            raise ValueError(f"kernel must be one of {tuple(KERNELS)} or a function of a width, not {self.kernel!r}.")
        if self.dtype not in ("float32", "float64"):
            raise ValueError(f"dtype must be 'float32' or 'float64', not {self.dtype!r}.")
        _checked_widths("num_inducing", [self.num_inducing])
        _checked_widths("shared_layers", self.shared_layers)

    @classmethod
    def default(cls, shape: DataShape) -> "Architecture":
        """Choose every option.

        :param shape: of the training data.
        :return: the architecture.
        """
        width = clip(shape.outputs, between(9, 16, shape.size), 32)
        affordable_points = max(_MOST_INDUCING_CELLS // max(shape.view_widths), _FEWEST_INDUCING)
        return cls(
            view_layers=(width,),
            shared_layers=(width,) * round(shape.richness + shape.size),
            num_inducing=min(round(between(128, 256, shape.size)), affordable_points),
            covariance="shared" if shape.size < 0.5 else "diagonal",
            # No prior holds a linear mean back, so with many columns it takes over and the model is too sure.
            mean_function="zero" if shape.richness < 0.5 else "linear",
            kernel=shape.head.default_kernel,
            dtype="float32",
            num_samples=1,
            prediction_samples=round(between(128, 32, shape.size)),
        )

    def widths_by_view(self, names: Sequence[str]) -> dict[str, Sequence[int]]:
        """Spell out `view_layers`.

        :param names: of the data's views.
        :return: the widths of each one's layers.
        """
        given = self.view_layers if isinstance(self.view_layers, Mapping) else dict.fromkeys(names, self.view_layers)
        if set(given) != set(names):
            raise ValueError(f"view_layers names the views {sorted(given)}, but the data has {sorted(names)}.")
        return {name: _checked_widths(f"view_layers[{name!r}]", given[name]) for name in names}


def between(low: float, high: float, share: float) -> float:
    """Interpolate geometrically.

    :param low: the value at a share of 0.
    :param high: that at 1.
    :param share: from 0 to 1.
    :return: the value there.
    """
    return low * (high / low) ** share


def clip(value: float, low: float, high: float) -> int:
    """Round a count and keep it within bounds.

    :param value: any number.
    :param low: the least result, which wins if it is above `high`.
    :param high: the greatest.
    :return: a whole number.
    """
    return round(max(min(value, high), low))


def _checked_widths(option: str, widths: object) -> Sequence[int]:
    if not isinstance(widths, list | tuple) or not all(isinstance(w, int | np.integer) and w > 0 for w in widths):
        raise ValueError(f"{option} takes positive whole numbers, as a tuple for widths, not {widths!r}.")
    return [int(width) for width in widths]
