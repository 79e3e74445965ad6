"""The batches of one Keras `fit`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.sources import Batch, Rows, Source
from mvdgp_tf.engine.guard import DivergenceGuard
from mvdgp_tf.engine.strategies import own_share
from mvdgp_tf.engine.trainer import Logs, Trainer
from mvdgp_tf.keras import keras


class Feed(keras.callbacks.Callback):
    """Hands batches to the trainer, while Keras's loop counts the steps and runs the callbacks.

    Keras's own data adapter rounds float64 to float32 and can't take sparse rows. A `tf.data` generator can, for 3% of
    a small step, but inside Keras's graph the host could neither pick the step without gaps nor drive a sampler.
    A pass's order is keyed by the model's seed and step, so a resumed fit sees what an unbroken one would.
    """

    def __init__(self, trainer: Trainer, source: Source, batch_size: int, shuffle: bool, steps: int | None) -> None:
        super().__init__()
        self._trainer, self._source, self._batch_size, self._shuffle = trainer, source, batch_size, shuffle
        self._whole_passes, self.steps_per_epoch = steps is None, steps or source.num_batches(batch_size)
        self._batches: Iterator[Batch] = iter(())
        self._share = own_share(trainer.model.distribute_strategy)
        self.guard = DivergenceGuard(trainer.guarded_variables(), lambda: trainer.means()[0])

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._steps_left = self.steps_per_epoch
        self._trainer.reset()
        if self._whole_passes:
            self.end_pass()

    def end_pass(self) -> None:
        """Close a stream's iterator now: the garbage collector might do it from inside another stream's thread."""
        self._batches = iter(())

    def train_function(self, step_numbers: tf.data.Iterator) -> Logs:
        """What Keras's loop calls: `steps_per_execution` steps."""
        batches = [self._next_batch(ahead) for ahead in range(min(self._trainer.steps_per_execution, self._steps_left))]
        with self.guard.steps(len(batches)):
            logs = self._trainer.train_on_each(batches)
        self._steps_left -= len(batches)
        if not self._steps_left:
            self.guard.check_loss()
        return logs

    def _next_batch(self, steps_ahead: int) -> Batch:
        batch = next(self._batches, None)
        if batch is None:
            seed = (self.model.seed, int(self.model.step.numpy()) + steps_ahead) if self._shuffle else None
            self._batches = self._source.batches(self._batch_size, seed, self._share, self.model.keeps_sparse)
            batch = next(self._batches, None)
        if batch is None:
            raise ValueError("The dataset ran out and yields nothing when it is read again.")
        return batch


def step_numbers() -> tf.data.Dataset:
    """The dataset that Keras's loop is given in the rows' place. It is never read."""
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return tf.data.Dataset.range(2**62).batch(1).with_options(options)


def split_off_last(source: Source, fraction: float) -> tuple[Rows, Rows]:
    """Keras's `validation_split`: the last rows are held out."""
    if not isinstance(source, Rows):
        raise ValueError("validation_split needs rows in memory. With a tf.data.Dataset, pass validation_data.")
    kept = int(source.num_rows * (1.0 - fraction))
    if not 0 < kept < source.num_rows:
        raise ValueError(f"validation_split={fraction} leaves none of the {source.num_rows} rows on one side.")
    return source.take(slice(kept)), source.take(slice(kept, None))


def weigh_classes(class_weight: Mapping[int, float] | None, rows: Rows) -> Rows:
    """Keras's `class_weight`, as sample weights."""
    factors = np.ones(rows.num_rows)
    for label, weight in (class_weight or {}).items():
        factors[rows.y[:, 0] == label] = weight
    return replace(rows, weights=rows.weights * factors)
