"""The training step of any model, and the part in it that a method of inference may take over."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.sources import Batch
from mvdgp_tf.engine import adam, replicas
from mvdgp_tf.engine.replicas import Result, Shard
from mvdgp_tf.engine.tracing import BatchFunction
from mvdgp_tf.keras import keras

if TYPE_CHECKING:
    from mvdgp_tf.engine.model import ViewModel

Logs = dict[str, Any]


class Terms(NamedTuple):
    """A shard's part in the training loss."""

    fit: tf.Tensor  # [N], each row's data term
    penalty: tf.Tensor  # [], for the whole data set
    rows: Any = ()
    """A nest of tensors [N, ...] for the model's `after_step`."""
    prediction: tf.Tensor | None = None
    """For the compiled metrics."""


def negative_bound(terms: Terms, shard: Shard, num_data: tf.Tensor, replica_count: int = 1) -> tf.Tensor:
    """Equation 15, negated and per row: KL / num_data - mean(weight * E[log p(y | f)]), [].

    The replicas' values add up to the global batch's, however unevenly its rows are shared.
    """
    dtype = terms.fit.dtype
    fit = tf.reduce_sum(terms.fit * tf.cast(shard.weights / tf.cast(shard.global_rows, tf.float64), dtype))
    return tf.cast(terms.penalty, dtype) * tf.cast(1.0 / (replica_count * num_data), dtype) - fit


class Inference(keras.layers.Layer):
    """Trains some of a model's variables in the optimiser's place. This base class takes none.

    It is a layer so that its state is among the model's weights.
    """

    def __init__(self, **kwargs: object) -> None:
        super().__init__(**{**kwargs, "dtype": "float64"})
        self.built = True

    @property
    def handled_variables(self) -> list[tf.Variable]:
        """The variables that no optimiser must touch."""
        return []

    def update(self, gradients: Sequence[tf.Tensor], num_data: tf.Tensor, batch_rows: tf.Tensor) -> None:
        """Move `handled_variables`, in replica context, given this replica's share of the loss's gradients."""

    def train_on(self, trainer: "Trainer", batch: Batch) -> Logs:
        """Everything that is done with one batch."""
        return trainer.optimiser_step(batch)

    def named_state(self) -> dict[str, tf.Variable]:
        """Its own variables, by their meaning."""
        return {}


class Trainer:
    """Takes a model's training steps, from one `compile` to the next. The loss stays on the device between steps."""

    def __init__(self, model: "ViewModel", jit_compile: bool, eager: bool, steps_per_execution: int) -> None:
        self.model, self.steps_per_execution, self._jit_compile = model, steps_per_execution, jit_compile
        self.optimiser_step: BatchFunction[Logs] = BatchFunction(model.train_step, eager)
        self.num_data = tf.Variable(float(model.num_data or 1), dtype=tf.float64, trainable=False)
        self._totals = tf.Variable(np.zeros(3), trainable=False)  # of the loss, the data term and the rows

    def train_on(self, batch: Batch) -> Logs:
        return self.model.inference.train_on(self, batch)

    def reset(self) -> None:
        self._totals.assign(np.zeros(3), read_value=False)

    def means(self) -> tuple[float, float]:
        """The loss and the unweighted data term, per row, over the steps since `reset`."""
        loss, fit, rows = self._totals.numpy()
        return float(loss / max(rows, 1)), float(fit / max(rows, 1))

    def free_variables(self) -> list[tf.Variable]:
        """What trains until the next `compile`. Keras itself does not notice every `gpflow.set_trainable`."""
        model = self.model
        return model.cached("free variables", lambda: [part for part in model.trainable_weights if part.trainable])

    def optimised_variables(self) -> list[tf.Variable]:
        handled = set(map(id, self.model.inference.handled_variables))
        return [variable for variable in self.free_variables() if id(variable) not in handled]

    def build_optimizer(self) -> list[tf.Variable]:
        """Create the optimiser's state, and return its variables."""
        optimizer = self.model.optimizer
        with self.model.distribute_strategy.scope():
            is_legacy = isinstance(optimizer, keras.optimizers.legacy.Optimizer)
            (optimizer._create_all_weights if is_legacy else optimizer.build)(self.optimised_variables())
        return list(optimizer.variables())

    def guarded_variables(self) -> list[tf.Variable]:
        """What goes back to its last good value if the loss stops being finite."""
        exempt = set(map(id, self.model.unguarded_variables()))
        return [part for part in self.model.changing_variables() if id(part) not in exempt] + self.build_optimizer()

    def optimise(self, batch: Shard) -> Logs:
        """One step in which the method of inference moves its variables, and the optimiser the rest."""
        handled, optimised = self.model.inference.handled_variables, self.optimised_variables()

        def learn(gradients: list[tf.Tensor]) -> tuple[()]:
            self.model.inference.update(gradients[: len(handled)], self.num_data, batch.global_rows)
            if optimised:
                adam.apply_gradients(self.model.optimizer, gradients[len(handled) :], optimised)
            return ()

        return self.step(batch, [*handled, *optimised], learn)[0]

    def step(
        self, batch: Shard, variables: list[tf.Variable], learn: Callable[[list[tf.Tensor]], Any]
    ) -> tuple[Logs, Any]:
        """Call `learn` on each replica with the loss's gradients in `variables`; return the logs and its sums."""
        model, strategy = self.model, self.model.distribute_strategy

        def differentiate(shard: Shard, noise: object, num_data: tf.Tensor) -> tuple[tf.Tensor, Terms, list[tf.Tensor]]:
            with tf.GradientTape() as tape:
                terms = model.training_terms(shard, noise)
                loss = negative_bound(terms, shard, num_data, strategy.num_replicas_in_sync)
            return loss, terms, tape.gradient(loss, variables, unconnected_gradients="zero")

        def on_replica(shard: Shard) -> Result:
            # Keras would compile the whole step, whose collectives XLA can't take.
            route = (
                tf.function(differentiate, jit_compile=True, autograph=False) if self._jit_compile else differentiate
            )
            loss, terms, gradients = route(shard, model.draw_noise(shard), tf.convert_to_tensor(self.num_data))
            model.runtime.metrics.update(shard, terms.prediction)
            return Result((loss, tf.reduce_sum(terms.fit), learn(gradients)), terms.rows)

        (loss, fit, learnt), kept = replicas.run(strategy, on_replica, batch)
        model.after_step(kept)
        model.step.assign_add(1)
        loss, fit, rows = (tf.cast(part, tf.float64) for part in (loss, fit, batch.global_rows))
        totals = tf.unstack(tf.convert_to_tensor(self._totals.assign_add(tf.stack([loss * rows, fit, rows]))))
        return {"loss": totals[0] / totals[2], **model.runtime.metrics.results()}, learnt
