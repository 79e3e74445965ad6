"""The training step of any model, and the part in it that a method of inference may take over."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.sources import Batch
from mvdgp_tf.engine import adam, replicas
from mvdgp_tf.engine.replicas import Result, Shard
from mvdgp_tf.engine.reuse import Structure
from mvdgp_tf.engine.strategies import is_distributed
from mvdgp_tf.engine.tracing import BatchFunction
from mvdgp_tf.keras import keras, rate_schedule

if TYPE_CHECKING:
    from mvdgp_tf.engine.model import ViewModel

Logs = dict[str, Any]
_as_graph = partial(tf.function, autograph=False)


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

    needs_the_host = False
    """Whether `train_on` does more than run the step's graph."""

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
        self.model, self.steps_per_execution = model, steps_per_execution
        # XLA can't take collectives on every device, so under a strategy it gets the loss and its gradient only.
        self._compiles_gradient = jit_compile and is_distributed(model.distribute_strategy)
        self._compiles_step = jit_compile and not self._compiles_gradient
        self.optimiser_step: BatchFunction[Logs] = BatchFunction(self._step, eager, self._structure)
        self._several_steps: BatchFunction[Logs] = BatchFunction(self._loop, eager, self._structure)
        self.num_data = tf.Variable(float(model.num_data or 1), dtype=tf.float64, trainable=False)
        self._totals = tf.Variable(np.zeros(3), trainable=False)  # of the loss, the data term and the rows

    def train_on(self, batch: Batch) -> Logs:
        return self.model.inference.train_on(self, batch)

    def train_on_each(self, batches: Sequence[Batch]) -> Logs:
        """Up to `steps_per_execution` steps in one call. The logs are those after the last."""
        if self.steps_per_execution == 1 or self.optimiser_step.runs_eagerly or self.model.inference.needs_the_host:
            return [self.train_on(batch) for batch in batches][-1]
        # A collective in a loop must keep its shape, so a short last batch gets a call of its own.
        runs = [list(run) for _, run in groupby(batches, lambda batch: batch.placed().rows)]
        return [self._several_steps(Batch.joined(run), tf.constant(len(run))) for run in runs][-1]

    def _step(self, batch: Shard) -> Logs:
        if not self._compiles_step:
            return self.model.train_step(batch)
        # XLA makes other random numbers from the same key, so it is handed them.
        return _as_graph(self.model.train_step, jit_compile=True)(batch._replace(noise=self.model.draw_noise(batch)))

    def _loop(self, joined: Shard, count: tf.Tensor) -> Logs:
        rows = tf.size(joined.weights) // count

        @_as_graph
        def step(index: tf.Tensor) -> Logs:
            return self._step(joined.cut(index * rows, (index + 1) * rows)._replace(start=joined.start))

        traced = step.get_concrete_function(tf.TensorSpec([], tf.int32))
        blank = {name: tf.zeros(part.shape, part.dtype) for name, part in traced.structured_outputs.items()}
        loop = (lambda index, _: index < count), (lambda index, _: (index + 1, traced(index)))
        return tf.while_loop(*loop, (0, blank), parallel_iterations=1)[1]

    def _structure(self) -> Structure | None:
        model, optimizer = self.model, self.model.optimizer
        is_plain = type(optimizer) is keras.optimizers.Adam and not rate_schedule(optimizer)
        if not is_plain or "train_step" in vars(model) or (known := model.shared_structure(training=True)) is None:
            return None
        names = {id(variable): name for name, variable in known.variables.items()}
        order = tuple(names.get(id(variable)) for variable in self.optimised_variables())
        settings = repr(optimizer.get_config() | {"learning_rate": None})
        state = [*optimizer.variables, optimizer.learning_rate, self.num_data, self._totals]
        return Structure(
            (known.settings, settings, order, self._compiles_step),
            {**known.variables, **{f"trainer {index}": variable for index, variable in enumerate(state)}},
            known.parts,
        )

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
            route = _as_graph(differentiate, jit_compile=True) if self._compiles_gradient else differentiate
            noise = model.draw_noise(shard) if shard.noise is None else shard.noise
            loss, terms, gradients = route(shard, noise, tf.convert_to_tensor(self.num_data))
            model.runtime.metrics.update(shard, terms.prediction)
            return Result((loss, tf.reduce_sum(terms.fit), learn(gradients)), terms.rows)

        (loss, fit, learnt), kept = replicas.run(strategy, on_replica, batch)
        model.after_step(kept)
        model.step.assign_add(1)
        loss, fit, rows = (tf.cast(part, tf.float64) for part in (loss, fit, batch.global_rows))
        totals = tf.unstack(tf.convert_to_tensor(self._totals.assign_add(tf.stack([loss * rows, fit, rows]))))
        return {"loss": totals[0] / totals[2], **model.runtime.metrics.results()}, learnt
