"""The default architecture, as a function of the data's shape alone."""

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


def default_architecture(shape: Shape) -> dict[str, Any]:
    return {
        "view_layers": (10,),
        "shared_layers": (),
        "num_inducing": 128,
        "covariance": "shared",
        "mean_function": "linear",
        "kernel": "rbf",
        "dtype": "float32",
    }
