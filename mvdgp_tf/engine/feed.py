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

_ENDLESS = 2**62
"""More steps than any fit takes. Keras stops after `steps_per_epoch` of them."""


class Feed(keras.callbacks.Callback):
    """Hands batches to the trainer, while Keras's loop counts the steps and runs the callbacks.

    Keras's own data adapter rounds float64 to float32 and can't take sparse rows. A `tf.data` generator can, for 3% of
    a small step, but inside Keras's graph the host could neither pick the step without gaps nor drive a sampler.
    A pass's order is keyed by the model's seed and step, so a resumed fit sees what an unbroken one would.

    :param trainer: takes the steps.
    :param source: the training rows.
    :param batch_size: the rows in a global batch.
    :param shuffle: whether each pass over the rows has its own order.
    :param steps: in an epoch; None makes an epoch one whole pass.
    """

    def __init__(self, trainer: Trainer, source: Source, batch_size: int, shuffle: bool, steps: int | None) -> None:
        super().__init__()
        self._trainer = trainer
        self._source = source
        self._batch_size = batch_size
        self._shuffle = shuffle
        self._whole_passes = steps is None
        self.steps_per_epoch = steps or source.num_batches(batch_size)
        self._batches: Iterator[Batch] = iter(())
        self._share = own_share(trainer.model.distribute_strategy)
        self.guard = DivergenceGuard(trainer.guarded_variables(), lambda: trainer.means()[0])

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        """Start the count of steps and the running loss afresh.

        :param epoch: Keras's count, unused.
        :param logs: unused.
        """
        self._steps_left = self.steps_per_epoch
        self._trainer.reset()
        if self._whole_passes:
            self.end_pass()

    def end_pass(self) -> None:
        """Close a stream's iterator now: the garbage collector might do it from inside another stream's thread."""
        self._batches = iter(())

    def train_function(self, step_numbers: tf.data.Iterator) -> Logs:
        """What Keras's loop calls: `steps_per_execution` steps, or those that the epoch has left.

        :param step_numbers: Keras's iterator, which is not read.
        :return: the logs after the last step.
        """
        count = min(self._trainer.steps_per_execution, self._steps_left)
        batches = [self._next_batch(steps_ahead) for steps_ahead in range(count)]
        with self.guard.steps(count):
            logs = self._trainer.train_on_each(batches)
        self._steps_left -= count
        if not self._steps_left:
            self.guard.check_loss()
        return logs

    def _next_batch(self, steps_ahead: int) -> Batch:
        batch = next(self._batches, None)
        if batch is None:
            self._start_pass(steps_ahead)
            batch = next(self._batches, None)
        if batch is None:
            raise ValueError("The dataset ran out and yields nothing when it is read again.")
        return batch

    def _start_pass(self, steps_ahead: int) -> None:
        seed = None
        if self._shuffle:
            first_step = int(self.model.step.numpy()) + steps_ahead
            seed = (self.model.seed, first_step)
        self._batches = self._source.batches(self._batch_size, seed, self._share, self.model.keeps_sparse)


def step_numbers() -> tf.data.Dataset:
    """Make the dataset that Keras's loop is given in the rows' place.

    :return: a dataset that is never read, and so is set up as cheaply as can be.
    """
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return tf.data.Dataset.range(_ENDLESS).batch(1).with_options(options)


def split_off_last(source: Source, fraction: float) -> tuple[Rows, Rows]:
    """Keras's `validation_split`: the last rows are held out.

    :param source: rows in memory.
    :param fraction: the share of them to hold out.
    :return: the training rows and the validation rows.
    """
    if not isinstance(source, Rows):
        raise ValueError("validation_split needs rows in memory. With a tf.data.Dataset, pass validation_data.")
    kept = int(source.num_rows * (1.0 - fraction))
    if not 0 < kept < source.num_rows:
        raise ValueError(f"validation_split={fraction} leaves none of the {source.num_rows} rows on one side.")
    return source.take(slice(kept)), source.take(slice(kept, None))


def weigh_classes(class_weight: Mapping[int, float] | None, rows: Rows) -> Rows:
    """Keras's `class_weight`, as sample weights.

    :param class_weight: a factor for each class's code. A class that is left out has a factor of 1.
    :param rows: with the codes as their first target.
    :return: the rows, with their weights multiplied by the factors.
    """
    factors = np.ones(rows.num_rows)
    for label, weight in (class_weight or {}).items():
        factors[rows.y[:, 0] == label] = weight
    return replace(rows, weights=rows.weights * factors)
