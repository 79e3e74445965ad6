"""Every default that follows from the data's shape. docs/defaults.md gives the reasons."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from gpflow.likelihoods import Likelihood

from mvdgp_tf.heads import ClassHead, head_class
from mvdgp_tf.layers.scaler import ViewScaler

WARM_UP = 100


@dataclass(frozen=True)
class Shape:
    rows: int
    widths: dict[str, int]
    outputs: int
    is_classification: bool

    @classmethod
    def of(cls, rows: int, scalers: Sequence[ViewScaler], likelihood: Likelihood, outputs: int) -> "Shape":
        classes = issubclass(head_class(likelihood), ClassHead)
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


@dataclass(frozen=True)
class Schedule:
    batch_size: int
    dnn_epochs: int
    svgp_epochs: int
    epochs: int
    dnn_learning_rate: float
    learning_rate: float
    kl_weight: float
    hidden_noise: float = 0.001
    """The least noise of a hidden layer's SVGP, as a share of its targets' variance."""
    output_noise: float = 0.001
    guidance: float = 1.0
    """How far lengthscales start from the DNN's sensitivity to each input: 0 not at all, 1 in inverse proportion."""
    dropout: float = 0.0
    input_dropout: float = 0.0
    view_dropout: float = 0.0
    dnn_holdout: float = 0.0
    """The share of rows in memory that the DNN does not train on, but stops early on. The GP stages see them all."""
    noise_margin: float = 0.0
    """The share that is added to a Gaussian likelihood's noise at the end, for what the layers have overfitted."""
    hidden_units: int = 64
    svgp_learning_rate: float = 0.01
    warm_up: int = WARM_UP
    """The most steps over which fine-tuning's rate rises to its peak."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value, least = getattr(self, field.name), 0 if field.name == "epochs" else 1
            if field.type is int and not (isinstance(value, int | np.integer) and value >= least):
                raise ValueError(f"{field.name} must be a whole number from {least}, not {value!r}.")
        if not (self.learning_rate > 0 and 0 <= self.dropout < 1):
            raise ValueError(
                f"learning_rate must be positive and dropout in [0, 1), not {self.learning_rate} and {self.dropout}."
            )


def default_schedule(shape: Shape, **choices: Any) -> Schedule:
    """`choices` are the user's values for fields of `Schedule`, or None."""
    choices = {name: choice for name, choice in choices.items() if choice is not None}
    rows, views = shape.rows, len(shape.widths)
    is_huge = rows > 100_000
    target = 1024 if is_huge else 512 if shape.is_large else 128 if shape.is_classification and rows > 256 else 256
    batch_size = choices.get("batch_size", 0) or -(-rows // -(-rows // target))  # so that the last batch is not tiny

    def epochs(steps: float) -> int:
        return max(round(steps / -(-rows // batch_size)), 1)

    # A step's cost grows with the columns and the layers. This many take about half a minute per 5,000 rows.
    affordable = max(rows / 5000, 1) * 3e6 / (shape.columns + 500 * (views + 1))
    settings: dict[str, Any] = {"dnn_learning_rate": 0.02, "learning_rate": 0.03}
    few_per_class = shape.is_classification and rows <= 20 * shape.outputs
    if shape.is_large:
        # The doubled batch doubles a step's cost, so there are fewer steps.
        steps, dnn_steps = 5500 if is_huge else clip(rows / 4, 5000, 9000), 1000
        kl_weight = 0.03 if shape.is_classification and is_huge else 0.3
        settings |= {"dnn_learning_rate": 0.01, "kl_weight": kl_weight, "output_noise": 0.01}
        settings["warm_up"] = 500 if is_huge else WARM_UP
    elif shape.is_classification:
        steps, dnn_steps = clip(rows / 4, 100, affordable), clip(rows / 3, 150, 2 * affordable)
        settings["kl_weight"] = 0.3 if not shape.is_wide else 0.01 if few_per_class else 0.1
        settings["view_dropout"] = min(max(0.6 - 1.2 / views, 0.0), 0.4) * shape.is_wide
    else:
        steps, dnn_steps = clip(1000 + rows / 2, 100, affordable), clip(300 + rows / 3, 150, 2 * affordable)
        # The more columns per row, the more there is to overfit with, so the more KL and margin.
        crowding = (shape.columns - 1) / rows
        settings["kl_weight"] = 1.0 if shape.is_wide else 0.5 + 2 * crowding
        settings["noise_margin"] = 0.0 if shape.is_wide else 6 * crowding
        settings["dnn_holdout"] = min(0.2, 200 / rows) * (rows >= 30)
    if shape.is_wide:
        settings |= {"dropout": 0.2, "hidden_noise": 0.01, "output_noise": 0.1}
        settings["learning_rate"] = 0.02 if few_per_class else 0.01
    if shape.is_wide and shape.columns > 50:
        settings |= {"dnn_learning_rate": 0.003, "input_dropout": 0.2, "guidance": float(not shape.is_classification)}
    lengths = {"dnn_epochs": epochs(dnn_steps), "svgp_epochs": epochs(dnn_steps), "epochs": epochs(steps)}
    return Schedule(**{"batch_size": batch_size, **lengths, **settings, **choices})


def default_components(rows: int, columns: int) -> int:
    """A deep GP-LVM's latent dimensions."""
    return max(min(30, math.ceil(0.6 * columns), rows // 4), min(2, columns))


def default_latent_inducing(rows: int, components: int) -> int:
    """A GP needs more inducing points than inputs even to be linear."""
    return max(clip(math.sqrt(rows), 24, 64), min(2 * components, components + 32))


def default_latent_steps(rows: int, batch_size: int) -> float:
    return max(clip(3 * rows, 500, 5000), 10 * rows / batch_size)
