"""Runs a stage of a fit with its progress bar, TensorBoard run, checkpoint and early stopping."""

import math
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import tensorflow as tf
from tqdm.auto import tqdm

from mvdgp_tf.data.sources import Source
from mvdgp_tf.engine.devices import device_of
from mvdgp_tf.engine.model import ViewModel
from mvdgp_tf.engine.strategies import is_chief
from mvdgp_tf.keras import keras
from mvdgp_tf.recipes.running.callbacks import CosineRate, EarlyStopping, Progress, Validation
from mvdgp_tf.recipes.running.checkpoints import Checkpoint, check_folder, data_fingerprint
from mvdgp_tf.recipes.running.tensorboard import TensorBoard, write_values

History = dict[str, list[float]]
"""Each logged value by epoch. Validation values are there for the epochs in `val_epoch` only."""

_TITLES = {"dnn": "Stage 1/3, DNN", "svgp": "Stage 2/3, SVGPs", "fine_tuning": "Stage 3/3, fine-tuning"}
_VALIDATIONS = 20
_PATIENCE = 8
_STEPS_THAT_REPAY_XLA = 2000
_FEWEST_CALLS = 200  # of the training graph, since the rate changes only between them


class StageRunner:
    """Holds what the stages of one fit share.

    :param strategy: under which they run. Only its chief logs and shows progress.
    :param source: the training rows.
    :param settings: whatever else a checkpoint must agree with, as an object with a stable `repr`.
    :param verbose: show a progress bar for each stage.
    :param log_dir: a folder for TensorBoard.
    :param checkpoint_dir: a folder from which a broken fit resumes.
    """

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        source: Source,
        settings: object,
        verbose: bool,
        log_dir: str | PathLike[str] | None,
        checkpoint_dir: str | PathLike[str] | None,
    ) -> None:
        self.strategy = strategy
        self.histories: dict[str, History] = {}
        """The logs of the stages that have run."""
        self.verbose = bool(verbose) and is_chief(strategy)
        self.log_dir = Path(log_dir) if log_dir is not None and is_chief(strategy) else None
        self.checkpoint_dir = None if checkpoint_dir is None else Path(checkpoint_dir)
        if self.checkpoint_dir is not None:
            self.fingerprint = {"data": data_fingerprint(source), "settings": joblib.hash(repr(settings))}
            check_folder(self.checkpoint_dir, self.fingerprint)

    def fit(
        self,
        stage: str,
        model: ViewModel,
        source: Source,
        batch_size: int,
        epochs: int,
        learning_rate: float,
        *,
        validation: Source | Callable[[], float] | None = None,
        stop_early: bool = False,
        decay: bool = True,
        callbacks: Sequence[keras.callbacks.Callback] = (),
    ) -> History:
        """Compile a model with Adam and train it, from its checkpoint if there is one.

        :param stage: names its TensorBoard run and its checkpoint.
        :param model: to train.
        :param source: the rows to train on.
        :param batch_size: the rows in a step.
        :param epochs: the most passes over them.
        :param learning_rate: Adam's highest.
        :param validation: rows; or a function that gives the current loss, and then the start is a candidate too.
        :param stop_early: end on the weights that do best on `validation`.
        :param decay: warm the rate up and then let it decay, in place of a constant one.
        :param callbacks: the user's.
        :return: the stage's logs.
        """
        validation_loss = validation if callable(validation) else None
        validation_rows = None if callable(validation) else validation
        steps = epochs * source.num_batches(batch_size)
        self._compile(model, learning_rate, steps, is_validated=validation_rows is not None, by_step=bool(callbacks))
        if not epochs:  # which Keras would refuse
            return self.histories.setdefault(stage, {"loss": []})

        stopping = None
        if stop_early and validation is not None:
            stopping = EarlyStopping(model, _PATIENCE, validation_loss() if validation_loss else np.inf)
        checkpoint = None
        if self.checkpoint_dir is not None:
            path = self.checkpoint_dir / f"{stage}.checkpoint"
            checkpoint = Checkpoint(path, self.fingerprint, model, stopping)
        validated_epochs = list(range(epochs, 0, -max(epochs // _VALIDATIONS, 1)))
        listeners = [
            Validation(validation_loss, validated_epochs),
            CosineRate(learning_rate) if decay else None,
            *callbacks,
            TensorBoard(self.log_dir / stage) if self.log_dir else None,
            stopping,
            checkpoint,
            Progress(_TITLES.get(stage, stage)) if self.verbose else None,
        ]
        history = model.fit(
            source,
            batch_size=batch_size,
            epochs=epochs,
            initial_epoch=checkpoint.restore() if checkpoint else 0,
            verbose=0,
            callbacks=[listener for listener in listeners if listener is not None],
            validation_data=validation_rows,
            validation_freq=validated_epochs,
        ).history
        as_floats = {name: list(map(float, part)) for name, part in history.items()}
        self.histories[stage] = checkpoint.history if checkpoint else as_floats
        return self.histories[stage]

    def record(self, stage: str, history: History, parameters: Mapping[str, Any]) -> History:
        """Report a stage that was solved in one go.

        :param stage: names its TensorBoard run.
        :param history: with one "loss".
        :param parameters: the values that it found, by name.
        :return: the history.
        """
        self.histories[stage] = history
        (loss,) = history["loss"]
        if self.verbose:
            tqdm(total=1, initial=1, desc=_TITLES[stage], unit="pass", postfix={"loss": f"{loss:.3f}"}).close()
        if self.log_dir is not None:
            writer = tf.summary.create_file_writer(str(self.log_dir / stage))
            write_values(writer, {"loss": loss, **parameters}, 0)
            writer.close()
        return history

    def _compile(self, model: ViewModel, learning_rate: float, steps: int, is_validated: bool, by_step: bool) -> None:
        with model.distribute_strategy.scope():
            optimizer = keras.optimizers.Adam(learning_rate, beta_2=0.99)
        # A user's callbacks expect every step.
        most_per_call = 1 if by_step else device_of(model.distribute_strategy).steps_per_execution
        model.compile(
            optimizer,
            metrics=list(model.head.monitored_metrics) if is_validated and self.log_dir is not None else None,
            jit_compile=None if steps >= _STEPS_THAT_REPAY_XLA else False,
            steps_per_execution=int(np.clip(steps // _FEWEST_CALLS, 1, most_per_call)),
        )


def even_batch_size(rows: int, largest: int) -> int:
    """Choose a batch size at which the last batch is not tiny.

    :param rows: in an epoch.
    :param largest: the most rows in a batch.
    :return: the size.
    """
    return math.ceil(rows / math.ceil(rows / largest))


def epochs_for(steps: float, rows: int, batch_size: int) -> int:
    """Turn steps into epochs.

    :param steps: that are wanted.
    :param rows: in an epoch.
    :param batch_size: the rows in a step.
    :return: the nearest whole number of epochs, and at least 1.
    """
    return max(round(steps / math.ceil(rows / batch_size)), 1)
