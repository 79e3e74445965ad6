"""How long and how fast each stage trains, as a function of the data's shape alone."""

from dataclasses import dataclass, replace
from typing import Any

from mvdgp_tf.models.defaults import Shape


@dataclass(frozen=True)
class Schedule:
    batch_size: int
    dnn_epochs: int
    svgp_epochs: int
    epochs: int
    dnn_learning_rate: float = 0.003
    svgp_learning_rate: float = 0.01
    learning_rate: float = 0.01
    hidden_units: int = 64
    dropout: float = 0.2
    input_dropout: float = 0.2
    weight_decay: float = 0.1
    floor: float = 0.01
    output_floor: float = 0.1
    guide: float = 0.0

    def overridden(self, **choices: Any) -> "Schedule":
        """With the user's choices, those that are not None."""
        return replace(self, **{name: choice for name, choice in choices.items() if choice is not None})


def default_schedule(shape: Shape, batch_size: int | None = None) -> Schedule:
    batch_size = batch_size or 128
    steps_per_epoch = -(-shape.rows // batch_size)

    def epochs(steps: float) -> int:
        return max(round(steps / steps_per_epoch), 1)

    return Schedule(batch_size, epochs(500), epochs(500), epochs(300))
