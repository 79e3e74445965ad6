"""How long and how fast the stages of the paper's recipe train, as it follows from the data's shape."""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from mvdgp_tf.engine.devices import device_of
from mvdgp_tf.models.defaults import DataShape, between, clip
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.recipes.running.runner import epochs_for, even_batch_size

_STEP_BUDGET = 3e6  # steps times columns: up to 5,000 rows, this takes about half a minute
_COLUMNS_PER_LAYER = 500  # a layer costs a step about as much as this many columns
_ROW_BUDGET = 5.6e6  # the most rows that fine-tuning sees on a CPU


@dataclass(frozen=True)
class Schedule:
    """`epochs` and `learning_rate` are those of fine-tuning."""

    batch_size: int
    dnn_epochs: int
    svgp_epochs: int
    epochs: int
    dnn_learning_rate: float
    learning_rate: float
    kl_weight: float
    hidden_noise: float
    """The least noise of a hidden layer's SVGP, as a share of its targets' variance."""
    output_noise: float
    dropout: float
    input_dropout: float
    view_dropout: float
    hidden_units: int = 64
    svgp_learning_rate: float = 0.01

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            least = 0 if field.name == "epochs" else 1
            if field.type is int and not (isinstance(value, int | np.integer) and value >= least):
                raise ValueError(f"{field.name} must be a whole number from {least}, not {value!r}.")
        if not (self.learning_rate > 0 and 0 <= self.dropout < 1):
            raise ValueError(
                f"learning_rate must be positive and dropout in [0, 1), not {self.learning_rate} and {self.dropout}."
            )

    @classmethod
    def for_model(cls, model: MvDGP, rows: int, **choices: Any) -> "Schedule":
        """Choose the schedule of a model on its device.

        :param model: the paper's.
        :param rows: that it trains on.
        :param choices: as for `default`.
        :return: the schedule.
        """
        shape = DataShape(rows, [scaler.width for scaler in model.scalers], model.head.width, type(model.head))
        return cls.default(shape, device_of(model.distribute_strategy).batch_factor, **choices)

    @classmethod
    def default(cls, shape: DataShape, batch_factor: int = 1, **choices: Any) -> "Schedule":
        """Choose the schedule for data of some shape.

        :param shape: of the training data.
        :param batch_factor: how many times larger a batch the device takes in its stride than a CPU.
        :param choices: the user's values for any fields; None leaves the default.
        :return: the schedule.
        """
        choices = {name: choice for name, choice in choices.items() if choice is not None}
        rows = shape.rows
        views = len(shape.view_widths)
        richness = shape.richness
        scarcity = 1 - richness
        largest_batch = clip(2.5 * math.sqrt(rows), 128, 1024 * batch_factor)
        batch_size = choices.get("batch_size") or even_batch_size(rows, largest_batch)

        step_cost = shape.columns + _COLUMNS_PER_LAYER * (views + 1)
        affordable_steps = max(rows / 5000, 1) ** 2 * _STEP_BUDGET / step_cost
        affordable_steps = min(affordable_steps, _ROW_BUDGET * batch_factor / batch_size)
        steps = clip(100 + richness * (900 + rows), 100, affordable_steps)
        dnn_epochs = epochs_for(clip(rows / 3, 150 + 300 * richness, 2500), rows, batch_size)

        defaults: dict[str, Any] = {
            "batch_size": batch_size,
            "dnn_epochs": dnn_epochs,
            "svgp_epochs": dnn_epochs,
            "epochs": epochs_for(steps, rows, batch_size),
            "dnn_learning_rate": between(0.003, 0.02, richness),
            "learning_rate": between(0.01, 0.03, richness),
            # q(u) is independent across layers, so the untempered bound prefers to switch hidden layers off.
            "kl_weight": between(shape.head.scarce_kl_weight, 0.5, richness) / (1 + rows / 30_000),
            "hidden_noise": between(0.01, 0.001, richness),
            "output_noise": between(0.1, 0.003, richness),
            "dropout": 0.2 * scarcity,
            "input_dropout": 0.2 * scarcity**4,
            "view_dropout": min(max(0.6 - 1.2 / views, 0.0), 0.4) * scarcity,  # none with fewer than three views
        }
        return cls(**defaults | choices)
