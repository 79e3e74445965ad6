"""Every default that follows from the data's shape. docs/defaults.md gives the reasons."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from gpflow.likelihoods import Likelihood

from mvdgp_tf.data.sources import Source
from mvdgp_tf.heads import head_class
from mvdgp_tf.layers.scaler import ViewScaler

FEWEST_HELD = 10
"""Fewer rows than this are too noisy to stop a fit on."""
POOLED_SAMPLES = {"num_samples": 4, "prediction_samples": 128}


@dataclass(frozen=True)
class Shape:
    rows: int
    widths: dict[str, int]
    outputs: int
    is_classification: bool
    batch_factor: int = 1
    """How many times larger a batch the device takes in its stride than a CPU."""

    @classmethod
    def of(cls, rows: int, scalers: Sequence[ViewScaler], likelihood: Likelihood, outputs: int) -> "Shape":
        classes = head_class(likelihood).outcome in ("classes", "labels")
        return cls(rows, {scaler.schema.name: scaler.width for scaler in scalers}, outputs, classes)

    @property
    def columns(self) -> int:
        return sum(self.widths.values())

    @property
    def richness(self) -> float:
        """From 0 to 1 with the rows per column. Rich data can fit what no prior holds back, such as a linear mean."""
        return self.rows / (self.rows + 20 * self.columns)

    @property
    def size(self) -> float:
        """From 0 to 1 with the rows."""
        return min(self.rows / 40_000, 1.0)


def between(low: float, high: float, share: float) -> float:
    """A geometric interpolation."""
    return low * (high / low) ** share


def clip(value: float, low: float, high: float) -> int:
    return round(max(min(value, high), low))


def default_architecture(shape: Shape) -> dict[str, Any]:
    """Of the guided model."""
    width = clip(shape.outputs, between(9, 16, shape.size), 32)
    return {
        "view_layers": (width,),
        "shared_layers": (width,) * round(shape.richness + shape.size),
        "num_inducing": round(between(128, 256, shape.size)),
        "covariance": "shared" if shape.size < 0.5 else "diagonal",
        "mean_function": "zero" if shape.richness < 0.5 else "linear",
        "kernel": "rbf" if shape.is_classification else "matern32",  # an RBF kernel rings around a jump or a kink
        "dtype": "float32",
        "num_samples": 1,
        "prediction_samples": round(between(128, 32, shape.size)),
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
    dropout: float = 0.0
    input_dropout: float = 0.0
    view_dropout: float = 0.0
    hidden_units: int = 64
    svgp_learning_rate: float = 0.01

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
    rows, views, richness = shape.rows, len(shape.widths), shape.richness
    batch_size = choices.get("batch_size", 0) or _even_batch(
        rows, clip(2.5 * math.sqrt(rows), 128, 1024 * shape.batch_factor)
    )
    # A step's cost grows with the columns and the layers. Up to 5,000 rows this many take about half a minute.
    affordable = max(rows / 5000, 1) ** 2 * 3e6 / (shape.columns + 500 * (views + 1))
    affordable = min(affordable, 5.6e6 * shape.batch_factor / batch_size)
    steps, dnn_steps = (
        clip(100 + richness * (900 + rows), 100, affordable),
        clip(rows / 3, 150 + 300 * richness, 2500),
    )
    dnn_epochs, scarcity = _epochs(dnn_steps, rows, batch_size), 1 - richness
    settings: dict[str, Any] = {
        "batch_size": batch_size,
        "dnn_epochs": dnn_epochs,
        "svgp_epochs": dnn_epochs,
        "epochs": _epochs(steps, rows, batch_size),
        "dnn_learning_rate": between(0.003, 0.02, richness),
        "learning_rate": between(0.01, 0.03, richness),
        "kl_weight": between(0.1 if shape.is_classification else 1.0, 0.5, richness) / (1 + rows / 30_000),
        "hidden_noise": between(0.01, 0.001, richness),
        "output_noise": between(0.1, 0.003, richness),
        "dropout": 0.2 * scarcity,
        "input_dropout": 0.2 * scarcity**4,
        "view_dropout": min(max(0.6 - 1.2 / views, 0.0), 0.4) * scarcity,
    }
    return Schedule(**settings | choices)


def held_rows(rows: int) -> int:
    """How many rows can judge a stage, if that is no more than the validation fraction."""
    return round(4 * math.sqrt(rows))


def fine_tuning_gain(rows: int) -> float:
    """The nats per row by which the guided model may end ahead of its DNN. It needs many rows to gain anything."""
    return min(0.1 * math.log1p((rows / 5000) ** 2), 0.15)


def pooled_rows(source: Source) -> int:
    """The most rows that the pooled model is solved for. It holds them densely."""
    columns = sum(schema.width + sum(map(len, schema.categories.values())) for schema in source.schemas)
    return clip(5e7 / columns, 256, 10_000)


def neighbour_rows(columns: int) -> int:
    """The most rows that a view's nearest-neighbour GP stores. Wide views get few, and gain little from neighbours."""
    return round(min(2e7 / columns, 2e8 / columns**2))


def pooled_inducing(views: int) -> int:
    """The most inducing points of a view in the pooled model, which keeps its covariances to 200 MB."""
    return clip(math.sqrt(2.5e7 / views), 256, 2048)


def shared_layer_schedule(rows: int, **choices: Any) -> tuple[int, int, float]:
    """The batch size, epochs and peak rate of the pooled model's fine-tuning, unless `choices` has them."""
    batch_size = choices.get("batch_size") or _even_batch(rows, 256)
    epochs = _epochs(50 + rows / 10, rows, batch_size) if choices.get("epochs") is None else choices["epochs"]
    return batch_size, epochs, choices.get("learning_rate") or 0.05


def _even_batch(rows: int, target: int) -> int:
    """So that the last batch is not tiny."""
    return -(-rows // -(-rows // target))


def _epochs(steps: float, rows: int, batch_size: int) -> int:
    return max(round(steps / -(-rows // batch_size)), 1)
