"""Stops a fit whose loss is no longer finite, and leaves the model on good weights."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import tensorflow as tf

# A copy costs about a step, so copies are frequent only at the start, where fits blow up.
_EARLY_STEPS = (1, 2, 4, 16)
_INTERVAL = 64


class _Copy(NamedTuple):
    step: int
    values: list[tf.Tensor]


class DivergenceGuard:
    """Keeps a copy of the state that last gave a finite loss, and goes back to it when the loss does not.

    :param variables: the state.
    :param total_loss: reads the loss over the steps so far, which makes the host wait for the device.
    """

    def __init__(self, variables: Sequence[tf.Variable], total_loss: Callable[[], float]) -> None:
        self._variables = variables
        self._total_loss = total_loss
        self._steps = 0
        self._good = self._copy()

    @contextmanager
    def steps(self, count: int) -> Iterator[None]:
        """Wrap training steps. If a copy is due, it is taken before them, and trusted if their loss is finite.

        :param count: how many steps the block takes.
        :return: the context manager.
        """
        steps = range(self._steps, self._steps + count)
        is_due = any(step in _EARLY_STEPS or step % _INTERVAL == 0 for step in steps)
        candidate = self._copy() if is_due else None
        yield
        self._steps += count
        if candidate is not None:
            self.check_loss()
            self._good = candidate

    def check_loss(self) -> None:
        """Look at the loss now.

        :raises FloatingPointError: if it is not finite, once the good state is back.
        """
        loss = self._total_loss()
        if not math.isfinite(loss):
            self._stop(f"The loss became {loss}")

    def check_weights(self, weights: Sequence[tf.Variable]) -> None:
        """Look at the weights, whose last update no loss has seen.

        :param weights: those that were trained.
        :raises FloatingPointError: if any is not finite, once the good state is back.
        """
        if not all(np.isfinite(weight.numpy()).all() for weight in weights):
            self._stop("The weights became NaN")

    def _copy(self) -> _Copy:
        return _Copy(self._steps, [tf.convert_to_tensor(variable) for variable in self._variables])

    def _stop(self, cause: str) -> None:
        for variable, value in zip(self._variables, self._good.values, strict=True):
            variable.assign(value)
        raise FloatingPointError(
            f"{cause} (not finite) by step {self._steps} of this fit. The model is back at its last good weights, "
            f"from step {self._good.step}. Lower the learning rate, scale the inputs, or use dtype='float64'."
        )
