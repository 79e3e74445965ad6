"""Stops a fit whose loss is no longer finite, and leaves the model on good weights."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import tensorflow as tf

_INTERVAL = 64


class DivergenceGuard:
    """Keeps a copy of the state that last gave a finite loss, and goes back to it when the loss does not.

    :param total_loss: reads the sum of the losses so far, which makes the host wait for the device.
    """

    def __init__(self, variables: Sequence[tf.Variable], total_loss: Callable[[], float]) -> None:
        self._variables, self._total_loss = variables, total_loss
        self._steps = 0
        self._good = self._copy()

    @contextmanager
    def steps(self, count: int) -> Iterator[None]:
        """Wraps training steps. A copy costs about a step, so it is frequent only at the start, where fits blow up."""
        is_due = any(step in (1, 2, 4, 16) or step % _INTERVAL == 0 for step in range(self._steps, self._steps + count))
        candidate = self._copy() if is_due else None
        yield
        self._steps += count
        if candidate is not None:
            self.check_loss()
            self._good = candidate

    def check_loss(self) -> None:
        if not math.isfinite(loss := self._total_loss()):
            self._stop(f"The loss became {loss}")

    def check_weights(self, weights: Sequence[tf.Variable]) -> None:
        if not all(np.isfinite(weight.numpy()).all() for weight in weights):
            self._stop("The weights became NaN")

    def _copy(self) -> tuple[int, list[tf.Tensor]]:
        return self._steps, [tf.convert_to_tensor(variable) for variable in self._variables]

    def _stop(self, cause: str) -> None:
        step, values = self._good
        for variable, value in zip(self._variables, values, strict=True):
            variable.assign(value)
        raise FloatingPointError(
            f"{cause} (not finite) by step {self._steps} of this fit. The model is back at its last good weights, "
            f"from step {step}. Lower the learning rate, scale the inputs, or use dtype='float64'."
        )
