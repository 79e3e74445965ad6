"""A TensorBoard callback that logs a GP model's bound and constrained parameters under readable tags."""

import time
from collections.abc import Mapping
from os import PathLike, fspath
from typing import Any

import numpy as np
import tensorflow as tf

from mvdgp_tf.engine.strategies import is_chief
from mvdgp_tf.engine.trainer import Logs
from mvdgp_tf.keras import keras

_HISTOGRAM_VALUES = 10_000


class TensorBoard(keras.callbacks.Callback):
    """Writes one run to `log_dir`, by epoch: Keras's logs, `bound/...`, and tags such as `words/layer_0/lengthscales`.

    :param log_dir: the run's folder, for `tensorboard --logdir`.
    :param seconds: the least time between two records of the parameters, which take longer than a small epoch.
        The first and the last epoch are always recorded.
    """

    def __init__(self, log_dir: str | PathLike[str], seconds: float = 0.5) -> None:
        super().__init__()
        self.log_dir = fspath(log_dir)
        self.seconds = seconds
        self._writer: tf.summary.SummaryWriter = None

    def on_train_begin(self, logs: Logs | None = None) -> None:
        if is_chief(self.model.distribute_strategy):
            self._writer = tf.summary.create_file_writer(self.log_dir)
        self._next_record = 0.0
        self._unrecorded_epoch: int | None = None

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if self._writer is None:
            return
        values = {name: part for name, part in (logs or {}).items() if name != "val_epoch"}
        if hasattr(self.model, "kl_by_layer"):
            divergences = self.model.kl_by_layer()
            _, fit = self.model.trainer().means()
            kl = sum(divergences.values()) / self.model.num_data
            values |= {f"{key}/kl": divergence for key, divergence in divergences.items()}
            values |= {"bound/elbo": fit - kl, "bound/expected_log_likelihood": fit, "bound/kl": kl}
        write_values(self._writer, values, epoch)
        self._unrecorded_epoch = epoch
        if time.monotonic() >= self._next_record:
            self._record_parameters()

    def on_train_end(self, logs: Logs | None = None) -> None:
        if self._writer is not None:
            self._record_parameters()
            self._writer.close()

    def _record_parameters(self) -> None:
        if self._unrecorded_epoch is None:
            return
        if hasattr(self.model, "named_parameters"):
            write_values(self._writer, self.model.named_parameters(), self._unrecorded_epoch)
        self._writer.flush()
        self._next_record = time.monotonic() + self.seconds
        self._unrecorded_epoch = None


def write_values(writer: tf.summary.SummaryWriter, values: Mapping[str, Any], step: int) -> None:
    """Write single numbers as scalars, and arrays as histograms. A triangular factor is shown by its diagonal.

    :param writer: of the run.
    :param values: by tag.
    :param step: their place on TensorBoard's horizontal axis.
    """
    with writer.as_default(step):
        for tag, value in values.items():
            array = np.asarray(value.numpy() if hasattr(value, "numpy") else value, dtype=float)
            if tag.endswith("q_sqrt") and array.ndim == 3:
                array = np.diagonal(array, axis1=1, axis2=2)
            if array.size == 1:
                tf.summary.scalar(tag, array.item())
            else:
                tf.summary.histogram(tag, array.ravel()[:: array.size // _HISTOGRAM_VALUES + 1])
