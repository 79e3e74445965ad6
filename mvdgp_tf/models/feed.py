"""Feeds Keras's training loop with batches, and stops it when the loss is no longer finite."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.sources import Batch, Source
from mvdgp_tf.keras import keras


class Feed(keras.callbacks.Callback):
    """The batches of one `fit`.

    Keras's own data adapter rounds float64 to float32 and can't take sparse rows, so its loop only counts steps and
    the train function reads from here. A pass's order is keyed by the model's seed and step, so a resumed fit sees
    what an unbroken one would.
    """

    def __init__(self, source: Source, batch_size: int, shuffle: bool, steps_per_epoch: int | None) -> None:
        super().__init__()
        self._source, self._batch_size, self._shuffle = source, batch_size, shuffle
        self._whole_passes = steps_per_epoch is None
        self.steps_per_epoch = steps_per_epoch or source.num_batches(batch_size)
        self._batches: Iterator[Batch] = iter(())
        self.steps_left = 0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.steps_left = self.steps_per_epoch
        if self._whole_passes:
            self.end_pass()

    def end_pass(self) -> None:
        """Close a stream's iterator now: the garbage collector might do it from inside another stream's thread."""
        self._batches = iter(())

    def __next__(self) -> Batch:
        self.steps_left -= 1
        batch = next(self._batches, None)
        if batch is None:
            seed = (self.model.seed, int(self.model.step.numpy())) if self._shuffle else None
            self._batches = self._source.batches(self._batch_size, seed)
            batch = next(self._batches, None)
        if batch is None:
            raise ValueError("The dataset ran out and yields nothing when it is read again.")
        return batch


class DivergenceGuard:
    """Keeps a copy of the state that last gave a finite loss, and goes back to it when the loss does not."""

    def __init__(self, variables: Sequence[tf.Variable]) -> None:
        self._variables = variables
        self._steps = 0
        self._good = self._candidate = self._copy()

    def before_step(self) -> None:
        # A copy costs about as much as a step, so it is taken often only at the start, where fits tend to blow up.
        if self._steps and (self._steps % 64 == 0 or self._steps in (1, 2, 4, 16)):
            self._candidate = self._copy()

    def after_step(self, loss: float) -> None:
        if not math.isfinite(loss):
            self._stop(f"The loss became {loss}")
        self._good = self._candidate
        self._steps += 1

    def finish(self, weights: Sequence[tf.Variable]) -> None:
        if not all(np.isfinite(weight.numpy()).all() for weight in weights):
            self._stop("The weights became NaN")

    def _copy(self) -> tuple[int, list[tf.Tensor]]:
        return self._steps, [tf.convert_to_tensor(variable) for variable in self._variables]

    def _stop(self, cause: str) -> None:
        step, values = self._good
        for variable, value in zip(self._variables, values, strict=True):
            variable.assign(value)
        raise FloatingPointError(
            f"{cause} (not finite) at step {self._steps + 1} of this fit. The model is back at its last good weights, "
            f"from step {step}. Lower the learning rate, scale the inputs, or use dtype='float64'."
        )
