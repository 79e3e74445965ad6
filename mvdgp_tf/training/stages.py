"""Runs a stage of a fit with its progress bar, TensorBoard run, checkpoint and early stopping."""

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
from mvdgp_tf.engine.trainer import Logs
from mvdgp_tf.heads import ClassHead
from mvdgp_tf.keras import keras
from mvdgp_tf.training.callbacks import CosineRate, EarlyStopping, Progress
from mvdgp_tf.training.checkpoints import Checkpoint, check_folder, data_fingerprint
from mvdgp_tf.training.tensorboard import TensorBoard, write_values

History = dict[str, list[float]]
"""Each logged value by epoch. Validation values are there for the epochs in `val_epoch` only."""

_TITLES = {"dnn": "Stage 1/3, DNN", "svgp": "Stage 2/3, SVGPs", "fine_tuning": "Stage 3/3, fine-tuning"}
_VALIDATIONS = 20
_PATIENCE = 8
_STEPS_THAT_REPAY_XLA = 2000
_FEWEST_CALLS = 200


class StageRunner:
    """Holds what the stages of one fit share: where they log and checkpoint, and whether they show progress."""

    def __init__(
        self,
        model: ViewModel,
        source: Source,
        settings: object,
        verbose: bool,
        log_dir: str | PathLike[str] | None,
        checkpoint_dir: str | PathLike[str] | None,
    ) -> None:
        """`settings` are whatever else, beside the model and the data, a checkpoint must agree with."""
        chief = is_chief(model.distribute_strategy)
        self.verbose = bool(verbose) and chief
        self.log_dir = Path(log_dir) if log_dir is not None and chief else None
        self.checkpoint_dir = None if checkpoint_dir is None else Path(checkpoint_dir)
        if self.checkpoint_dir is not None:
            digest = joblib.hash((repr(settings), _structure(model)))
            self.fingerprint = {"data": data_fingerprint(source), "settings": digest}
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
        """Compile `model` with Adam and train it, from its checkpoint if there is one.

        `validation` is rows, or a function that gives the current validation loss. Then the start is a candidate too.
        """
        rows, score = (None, validation) if callable(validation) else (validation, None)
        scored = rows is not None and self.log_dir is not None and isinstance(model.head, ClassHead)
        with model.distribute_strategy.scope():
            optimizer = keras.optimizers.Adam(learning_rate, beta_2=0.99)
        steps, device = epochs * source.num_batches(batch_size), device_of(model.distribute_strategy)
        model.compile(
            optimizer,
            metrics=["accuracy"] if scored else None,
            jit_compile=None if steps >= _STEPS_THAT_REPAY_XLA else False,
            # The rate changes once a call, and a user's callbacks expect every step.
            steps_per_execution=1 if callbacks else int(np.clip(steps // _FEWEST_CALLS, 1, device.steps_per_execution)),
        )
        if not epochs:  # which Keras would refuse
            return {"loss": []}
        validated = list(range(epochs, 0, -max(epochs // _VALIDATIONS, 1)))
        stopping = (
            EarlyStopping(model, _PATIENCE, score() if score else np.inf)
            if stop_early and validation is not None
            else None
        )
        checkpoint, first_epoch = None, 0
        if self.checkpoint_dir is not None:
            # One fit may fine-tune two models, each with its own method of inference.
            path = self.checkpoint_dir / f"{stage}-{type(model.inference).__name__}.checkpoint"
            checkpoint = Checkpoint(path, self.fingerprint, model, stopping)
            first_epoch = checkpoint.restore()
        listeners = [
            _Validation(score, validated),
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
            initial_epoch=first_epoch,
            verbose=0,
            callbacks=[listener for listener in listeners if listener is not None],
            validation_data=rows,
            validation_freq=validated,
        ).history
        return checkpoint.history if checkpoint else {name: list(map(float, part)) for name, part in history.items()}

    def record(self, stage: str, history: History, parameters: Mapping[str, Any]) -> History:
        """Report a stage that was solved in one go."""
        if self.verbose:
            tqdm(
                total=1, initial=1, desc=_TITLES[stage], unit="pass", postfix={"loss": f"{history['loss'][0]:.3f}"}
            ).close()
        if self.log_dir is not None:
            writer = tf.summary.create_file_writer(str(self.log_dir / stage))
            write_values(writer, {"loss": history["loss"][0], **parameters}, 0)
            writer.close()
        return history


class _Validation(keras.callbacks.Callback):
    """Notes which epochs were validated, and validates them if that takes a function."""

    def __init__(self, score: Callable[[], float] | None, epochs: Sequence[int]) -> None:
        super().__init__()
        self.score, self.epochs = score, epochs

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if self.score is not None and epoch + 1 in self.epochs:
            logs["val_loss"] = self.score()
        if "val_loss" in logs:
            logs["val_epoch"] = epoch


def _structure(model: ViewModel) -> list[Any]:
    shapes = [
        (name, tuple(part.shape), part.dtype.name, part.trainable) for name, part in model.named_variables().items()
    ]
    kinds = sorted(type(part).__name__ for layer in model.gp_layers for part in layer.kernel.submodules)
    options = (model.seed, model.kl_weight, model.num_samples, model.prediction_samples, model.given_num_data)
    return [shapes, kinds, type(model.likelihood).__name__, options]
