"""Checkpoints from which a killed fit goes on to the result that an unbroken one would have had."""

import time
from collections.abc import Mapping
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

from mvdgp_tf.data.sources import Rows, Source
from mvdgp_tf.engine.model import ViewModel
from mvdgp_tf.engine.strategies import from_chief, is_chief
from mvdgp_tf.engine.trainer import Logs
from mvdgp_tf.keras import keras
from mvdgp_tf.persistence import archive
from mvdgp_tf.recipes.running.callbacks import EarlyStopping

Fingerprint = Mapping[str, str]
"""A digest for each thing that a checkpoint must agree with, under the word that an error has for it."""

_SECONDS_BETWEEN = 1.0


def data_fingerprint(source: Source) -> str:
    """Digest the training rows.

    :param source: the rows. A stream may come in another order each time, so its order does not count.
    :return: the digest.
    """
    if isinstance(source, Rows):
        return joblib.hash((source.schemas, source.views, source.y, source.weights, source.groups))
    total = 0
    for batch in source.batches(source.chunk_size):
        cells = np.column_stack([*batch.views, batch.y, batch.weights])
        by_cell = pd.util.hash_array(cells.ravel()).reshape(cells.shape)
        by_row = pd.util.hash_array(by_cell @ np.arange(1, 2 * cells.shape[1], 2, dtype=np.uint64))
        total = (total + int(by_row.sum())) % 2**64
    return joblib.hash((source.schemas, total))


def model_fingerprint(model: ViewModel) -> str:
    """Digest a model's structure, without its values.

    :param model: any that a stage trains.
    :return: the digest.
    """
    variables = [(tuple(part.shape), part.dtype.name, part.trainable) for part in model.all_variables()]
    parts = [getattr(model, "likelihood", None)]
    parts += [part for layer in getattr(model, "gp_layers", ()) for part in layer.kernel.submodules]
    options = [getattr(model, name, None) for name in ("seed", "kl_weight", "num_samples", "given_num_data")]
    return joblib.hash(repr((variables, [type(part).__name__ for part in parts], options)))


def check_folder(folder: Path, fingerprint: Fingerprint) -> None:
    """Refuse a folder that holds checkpoints of another fit, before anything in it is changed.

    :param folder: the user's `checkpoint_dir`.
    :param fingerprint: of this fit.
    """
    for path in folder.glob("*.checkpoint"):
        _check(path, archive.read(path)[1]["fingerprint"], fingerprint)


class Checkpoint(keras.callbacks.Callback):
    """One stage's state, written at the end of an epoch at most once a second. List it after the early stopping.

    :param path: of its file.
    :param fingerprint: of the fit.
    :param model: that the stage trains, compiled.
    :param stopping: the stage's early stopping, if it has any.
    """

    def __init__(self, path: Path, fingerprint: Fingerprint, model: ViewModel, stopping: EarlyStopping | None) -> None:
        super().__init__()
        self.path = path
        self.fingerprint = {**fingerprint, "layers": model_fingerprint(model)}
        self.stopping = stopping
        self.variables = [*model.changing_variables(), *model.trainer().build_optimizer()]
        self.strategy = model.distribute_strategy
        self.history: dict[str, list[float]] = {}
        self._next_write = 0.0

    def restore(self) -> int:
        """Give the model the stored state, if there is one. Only the chief reads, so the folder need not be shared.

        :return: the epoch to go on from.
        """
        state = self._state(0)
        if is_chief(self.strategy) and self.path.exists():
            _, config, arrays = archive.read(self.path)
            _check(self.path, config["fingerprint"], self.fingerprint)
            state = list(arrays.values())
            self.history = config["history"]
        epoch, *values = from_chief(self.strategy, state)
        for variable, value in zip(self.variables, values, strict=False):
            variable.assign(value)
        if self.stopping is not None:
            self.stopping.state = values[len(self.variables) :]
        return int(epoch)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        for name, value in logs.items():
            self.history.setdefault(name, []).append(float(value))
        is_finished = self.model.stop_training or epoch + 1 == self.params["epochs"]
        if is_chief(self.strategy) and (is_finished or time.monotonic() >= self._next_write):
            state = self._state(self.params["epochs"] if is_finished else epoch + 1)
            if all(np.isfinite(value).all() for value in state[: len(self.variables) + 1]):
                config = {"fingerprint": self.fingerprint, "history": self.history}
                archive.write(self.path, "checkpoint", config, {str(i): value for i, value in enumerate(state)})
            self._next_write = time.monotonic() + _SECONDS_BETWEEN

    def _state(self, epoch: int) -> list[np.ndarray]:
        stopping = self.stopping.state if self.stopping is not None else []
        return [np.array(epoch), *(variable.numpy() for variable in self.variables), *stopping]


def _check(path: Path, stored: Fingerprint, fingerprint: Fingerprint) -> None:
    differing = [name for name, digest in fingerprint.items() if stored.get(name) != digest]
    if differing:
        raise ValueError(
            f"The checkpoint in {path.parent} is from a fit with other {' and '.join(differing)}. "
            "Choose another checkpoint_dir (--checkpoint-dir), or delete this one to start again."
        )
