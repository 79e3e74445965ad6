"""The callbacks that every stage of a fit runs with."""

import math

import numpy as np
from tqdm.auto import tqdm

from mvdgp_tf.engine.model import ViewModel
from mvdgp_tf.engine.trainer import Logs
from mvdgp_tf.keras import keras


class CosineRate(keras.callbacks.Callback):
    """Warms the rate up for a tenth of the fit, so that Adam doesn't undo a good start, then decays it to 1%."""

    def __init__(self, peak: float) -> None:
        super().__init__()
        self.peak = peak
        self._supports_tf_logs = True

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._first_step = epoch * self.params["steps"]

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        step, steps = self._first_step + batch, self.params["epochs"] * self.params["steps"]
        warmth = min((step + 1) / (steps / 10 + 1), 1.0)
        decay = 0.505 + 0.495 * math.cos(math.pi * step / steps)
        self.model.optimizer.learning_rate.assign(self.peak * warmth * decay, read_value=False)


class EarlyStopping(keras.callbacks.Callback):
    """Stops after `patience` validations without a lower loss, and ends on the best weights.

    Unlike Keras's, its state is a list of arrays that a checkpoint can hold.
    """

    def __init__(self, model: ViewModel, patience: int, loss_to_beat: float = np.inf) -> None:
        super().__init__()
        self.patience = patience
        self.state = [np.array(loss_to_beat), np.array(0), *_values(model)]
        """The best loss, the validations since, and the best weights."""

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if "val_loss" not in logs:
            return
        if logs["val_loss"] < self.state[0]:
            self.state = [np.array(logs["val_loss"]), np.array(0), *_values(self.model)]
        else:
            self.state[1] = self.state[1] + 1
            self.model.stop_training |= bool(self.state[1] >= self.patience)

    def on_train_end(self, logs: Logs | None = None) -> None:
        if np.isfinite(self.state[0]):
            for variable, value in zip(self.model.changing_variables(), self.state[2:], strict=True):
                variable.assign(value)


def _values(model: ViewModel) -> list[np.ndarray]:
    return [variable.numpy() for variable in model.changing_variables()]


class Progress(keras.callbacks.Callback):
    """One bar for a whole stage."""

    def __init__(self, title: str) -> None:
        super().__init__()
        self.title = title
        self._supports_tf_logs = True

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._bar = tqdm(
            total=self.params["epochs"] * self.params["steps"], desc=self.title, unit="step", mininterval=0.5
        )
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
