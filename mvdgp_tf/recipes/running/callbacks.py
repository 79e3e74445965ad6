"""The callbacks that every stage of a fit runs with."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from tqdm.auto import tqdm

from mvdgp_tf.engine.model import ViewModel
from mvdgp_tf.engine.trainer import Logs
from mvdgp_tf.keras import keras
from mvdgp_tf.private import pass_logs_as_tensors


class CosineRate(keras.callbacks.Callback):
    """Warms the rate up for a tenth of the fit, so that Adam doesn't undo a good start, then decays it to 1%.

    :param peak: the highest rate.
    """

    def __init__(self, peak: float) -> None:
        super().__init__()
        self.peak = peak
        pass_logs_as_tensors(self)

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._first_step = epoch * self.params["steps"]

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        step = self._first_step + batch
        steps = self.params["epochs"] * self.params["steps"]
        warm_up = min((step + 1) / (steps / 10 + 1), 1.0)
        decay = 0.505 + 0.495 * math.cos(math.pi * step / steps)
        self.model.optimizer.learning_rate.assign(self.peak * warm_up * decay, read_value=False)


class Validation(keras.callbacks.Callback):
    """Notes which epochs were validated, and validates them if that takes a function.

    :param loss: gives the current validation loss, if Keras does not.
    :param epochs: after which to validate, counted from 1.
    """

    def __init__(self, loss: Callable[[], float] | None, epochs: Sequence[int]) -> None:
        super().__init__()
        self.loss = loss
        self.epochs = epochs

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if self.loss is not None and epoch + 1 in self.epochs:
            logs["val_loss"] = self.loss()
        if "val_loss" in logs:
            logs["val_epoch"] = epoch


class EarlyStopping(keras.callbacks.Callback):
    """Ends on the weights with the lowest validation loss. Unlike Keras's, it has a state that a checkpoint can hold.

    :param model: that is trained.
    :param patience: after how many validations without a lower loss to stop.
    :param loss_to_beat: that of the weights at the start, if they are a candidate.
    """

    def __init__(self, model: ViewModel, patience: int, loss_to_beat: float = np.inf) -> None:
        super().__init__()
        self.patience = patience
        self.state = [np.array(loss_to_beat), np.array(0), *_values(model)]
        """The best loss, the validations since, and the best weights."""

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if "val_loss" not in logs:
            return
        best_loss, waited, *best_weights = self.state
        if logs["val_loss"] < best_loss:
            self.state = [np.array(logs["val_loss"]), np.array(0), *_values(self.model)]
        else:
            self.state = [best_loss, waited + 1, *best_weights]
            self.model.stop_training |= bool(waited + 1 >= self.patience)

    def on_train_end(self, logs: Logs | None = None) -> None:
        best_loss, _, *best_weights = self.state
        if np.isfinite(best_loss):
            for variable, value in zip(self.model.changing_variables(), best_weights, strict=True):
                variable.assign(value)


class Progress(keras.callbacks.Callback):
    """One bar for a whole stage.

    :param title: shown before it.
    """

    def __init__(self, title: str) -> None:
        super().__init__()
        self.title = title
        pass_logs_as_tensors(self)

    def on_train_begin(self, logs: Logs | None = None) -> None:
        steps = self.params["epochs"] * self.params["steps"]
        self._bar = tqdm(total=steps, desc=self.title, unit="step", mininterval=0.5)
        self._shown: dict[str, str] = {}

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._first_step = epoch * self.params["steps"]
        self._bar.update(self._first_step - self._bar.n)

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        self._bar.update(self._first_step + batch + 1 - self._bar.n)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self._shown |= {name: f"{logs[name]:.3f}" for name in ("loss", "val_loss") if name in logs}
        self._bar.set_postfix(self._shown, refresh=False)

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._bar.close()


def _values(model: ViewModel) -> list[np.ndarray]:
    return [variable.numpy() for variable in model.changing_variables()]
