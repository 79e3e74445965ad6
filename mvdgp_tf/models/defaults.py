"""The default architecture, as a function of the data's shape alone. docs/defaults.md gives the reasons."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpflow import likelihoods

from mvdgp_tf.layers.scaler import ViewScaler


@dataclass(frozen=True)
class Shape:
    rows: int
    widths: dict[str, int]
    outputs: int
    is_classification: bool

    @classmethod
    def of(cls, rows: int, scalers: Sequence[ViewScaler], likelihood: Any, outputs: int) -> "Shape":
        classes = isinstance(likelihood, likelihoods.Bernoulli | likelihoods.Softmax | likelihoods.MultiClass)
        return cls(rows, {scaler.schema.name: scaler.width for scaler in scalers}, outputs, classes)

    @property
    def columns(self) -> int:
        return sum(self.widths.values())

    @property
    def is_wide(self) -> bool:
        """Whether there are too few rows per column to fit a linear mean, which no prior holds back."""
        return self.rows < (200 if self.is_classification else 8) * self.columns

    @property
    def is_large(self) -> bool:
        return self.rows > 20_000 and not self.is_wide


def clip(value: float, low: float, high: float) -> int:
    return round(max(min(value, high), low))


def default_architecture(shape: Shape) -> dict[str, Any]:
    design: dict[str, Any] = {
        "view_layers": (clip(shape.outputs, 10, 32),),
        "shared_layers": (),
        "num_inducing": 128,
        "covariance": "shared",
        "mean_function": "zero" if shape.is_wide else "linear",
        "kernel": "rbf",
        "dtype": "float32",
        "num_samples": 1,
        "prediction_samples": 128 if shape.rows <= 5000 else 32,
    }
    if shape.is_large:
        return design | {"view_layers": (16,), "shared_layers": (16, 16), "num_inducing": 256, "covariance": "diagonal"}
    if shape.is_classification:
        return design
    least = clip(shape.outputs, 2, 32)
    return design | {
        "view_layers": {name: (clip(width, least, 8),) for name, width in shape.widths.items()},
        "shared_layers": () if shape.is_wide else (clip(shape.columns / 2, least, 8),),
        "num_inducing": clip(0.4 * shape.rows, 16, 128),
        "kernel": "matern32",
        # Little noise and few rows need the precision and the samples, and can afford them.
        "dtype": "float64" if shape.rows <= 500 else "float32",
        "num_samples": clip(256 / shape.rows, 1, 4),
    }
