"""A user's options for a fit, checked once. `MvDGPEstimator` documents each of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from os import PathLike
from typing import Any

import numpy as np
import tensorflow as tf
from gpflow.kernels import Kernel

_CHOICES = {
    "pretrain": (True, False, "closed_form", "adam", "pooled"),
    "keep_rows": (True, False),
    "inference": ("variational", "sghmc"),
    "early_stopping": (True, False, "auto"),
    "natural_gradient": (True, False, None),
}
_LEAST_COUNTS = {
    "num_inducing": 1,
    "num_samples": 1,
    "prediction_samples": 1,
    "batch_size": 1,
    "epochs": 0,
    "dnn_epochs": 0,
    "svgp_epochs": 1,
}
_NOT_OF_THE_RESULT = ("strategy", "verbose", "log_dir", "checkpoint_dir")


@dataclass(frozen=True)
class FitOptions:
    """None leaves an option to the recipe."""

    view_layers: Mapping[str, Sequence[int]] | Sequence[int] | None = None
    shared_layers: Sequence[int] | None = None
    num_inducing: int | None = None
    covariance: str | None = None
    mean_function: str | None = None
    kernel: str | Callable[[int], Kernel] | None = None
    dtype: str | None = None
    num_samples: int | None = None
    prediction_samples: int | None = None
    kl_weight: float | None = None
    num_data: int | None = None
    keep_rows: bool = False
    pretrain: bool | str = True
    inference: str = "variational"
    natural_gradient: bool = False
    batch_size: int | None = None
    epochs: int | None = None
    dnn_epochs: int | None = None
    svgp_epochs: int | None = None
    learning_rate: float | None = None
    early_stopping: bool | str = "auto"
    validation_fraction: float = 0.1
    strategy: tf.distribute.Strategy | str | None = None
    log_dir: str | PathLike[str] | None = None
    checkpoint_dir: str | PathLike[str] | None = None
    verbose: bool = False
    seed: int = 0
    chooses_likelihood: bool = True
    """False if the user has named one."""

    def __post_init__(self) -> None:
        for name, allowed in _CHOICES.items():
            if getattr(self, name) not in allowed:
                raise ValueError(f"{name} must be one of {allowed}, not {getattr(self, name)!r}.")
        for name, count in self.given(*_LEAST_COUNTS).items():
            if not isinstance(count, int | np.integer) or count < _LEAST_COUNTS[name]:
                raise ValueError(f"{name} must be a whole number from {_LEAST_COUNTS[name]}, not {count!r}.")
        if self.dtype is not None and self.dtype not in (tf.float32, tf.float64):
            raise ValueError(f"dtype must be 'float32' or 'float64', not {self.dtype!r}.")
        if self.learning_rate is not None and not self.learning_rate > 0:
            raise ValueError(f"learning_rate must be positive, not {self.learning_rate!r}.")
        if not 0 < self.validation_fraction < 1:
            raise ValueError(f"validation_fraction must lie between 0 and 1, not {self.validation_fraction!r}.")

    @classmethod
    def among(cls, params: Mapping[str, Any]) -> "FitOptions":
        """Pick the options out of an estimator's parameters.

        :param params: by name, with others among them.
        :return: the options.
        """
        return cls(**{field.name: params[field.name] for field in fields(cls) if field.name in params})

    def given(self, *names: str) -> dict[str, Any]:
        """Pick some options.

        :param names: of those that are wanted.
        :return: by name, those of them that are not None.
        """
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def fingerprint(self) -> str:
        """Describe what a checkpoint must agree with. A function is known by the layers that it builds.

        :return: text that is the same in every process.
        """
        named = self.given(*(field.name for field in fields(self) if field.name not in _NOT_OF_THE_RESULT))
        return repr({name: "a function" if callable(option) else option for name, option in named.items()})
