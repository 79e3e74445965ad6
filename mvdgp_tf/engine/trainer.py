"""The training step of any model, and the part in it that a method of inference may take over."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import groupby
from typing import Any, Protocol, TypeVar

import numpy as np
import tensorflow as tf

from mvdgp_tf import private
from mvdgp_tf.data.sources import Batch
from mvdgp_tf.engine import adam, replicas
from mvdgp_tf.engine.metrics import Metrics
from mvdgp_tf.engine.objective import Terms, negative_bound
from mvdgp_tf.engine.replicas import Result, Shard
from mvdgp_tf.engine.reuse import GraphKey
from mvdgp_tf.engine.strategies import is_distributed
from mvdgp_tf.engine.tracing import BatchFunction
from mvdgp_tf.keras import keras

Logs = dict[str, Any]
"""The running loss and the metrics, by name."""
Cached = TypeVar("Cached")

_as_graph = partial(tf.function, autograph=False)


class Inference(keras.layers.Layer):
    """Trains some of a model's variables in the optimiser's place. This base class takes none.

    It is a layer so that its state is among the model's weights.

    :param kwargs: those of a Keras layer. The dtype is always float64.
    """

    needs_the_host = False
    """Whether `train_on` does more than run the step's graph."""
    traces_slowly = False
    """Whether tracing a prediction of such a model takes many times as long as running it without a graph."""

    def __init__(self, **kwargs: object) -> None:
        super().__init__(**{**kwargs, "dtype": "float64"})
        self.built = True

    @property
    def handled_variables(self) -> list[tf.Variable]:
        """The variables that no optimiser must touch."""
        return []

    def update(self, gradients: Sequence[tf.Tensor], num_data: tf.Tensor, batch_rows: tf.Tensor) -> None:
        """Move `handled_variables`, in replica context.

        :param gradients: this replica's share of the loss's gradients, one for each handled variable.
        :param num_data: the rows in the whole data set, [].
        :param batch_rows: the rows in the global batch, [].
        """

    def train_on(self, trainer: "Trainer", batch: Batch) -> Logs:
        """Do everything that is done with one batch.

        :param trainer: the model's trainer.
        :param batch: the global batch, or this worker's share of it.
        :return: the logs after the step.
        """
        return trainer.optimiser_step(batch)

    def named_state(self) -> dict[str, tf.Variable]:
        """List what a saved model must hold of this method.

        :return: its own variables, by their meaning.
        """
        return {}


class TrainableModel(Protocol):
    """What training asks of a model. `ViewModel` has it all, and describes the members that are not Keras's."""

    distribute_strategy: tf.distribute.Strategy
    optimizer: keras.optimizers.Optimizer
    trainable_weights: list[tf.Variable]
    inference: Inference
    num_data: int | None
    seed: int
    step: tf.Variable

    def train_step(self, data: Shard) -> Logs: ...

    def draw_noise(self, shard: Shard) -> Any: ...

    def training_terms(self, shard: Shard, noise: Any) -> Terms: ...

    def after_step(self, rows: Any) -> None: ...

    def changing_variables(self) -> list[tf.Variable]: ...

    def unguarded_variables(self) -> list[tf.Variable]: ...

    def shared_graph_key(self, training: bool) -> GraphKey | None: ...

    def cached(self, key: Hashable, build: Callable[[], Cached]) -> Cached: ...

    def batch_function(
        self, key: Hashable, function: Callable[..., Cached], shared: bool = False
    ) -> BatchFunction[Cached]: ...


class Trainer:
    """Takes a model's training steps, from one `compile` to the next. The loss stays on the device between steps.

    :param model: the model, which has its optimiser.
    :param metrics: those that each step updates.
    :param jit_compile: whether XLA compiles the step.
    :param eager: whether the step runs without a graph.
    :param steps_per_execution: the most steps in one call.
    """

    def __init__(
        self, model: TrainableModel, metrics: Metrics, jit_compile: bool, eager: bool, steps_per_execution: int
    ) -> None:
        self.model = model
        self.steps_per_execution = steps_per_execution
        self._scores = metrics
        # XLA can't take collectives on every device, so under a strategy it gets the loss and its gradient only.
        self._compiles_gradient = jit_compile and is_distributed(model.distribute_strategy)
        self._compiles_step = jit_compile and not self._compiles_gradient
        self.optimiser_step: BatchFunction[Logs] = BatchFunction(self._step, eager, self._graph_key)
        self._several_steps: BatchFunction[Logs] = BatchFunction(self._loop, eager, self._graph_key)
        self.num_data = tf.Variable(float(model.num_data or 1), dtype=tf.float64, trainable=False)
        self._totals = tf.Variable(np.zeros(3), trainable=False)  # of the loss, the data term and the rows

    def train_on(self, batch: Batch) -> Logs:
        """Take one step, in the way of the model's method of inference.

        :param batch: the global batch, or this worker's share of it.
        :return: the logs after the step.
        """
        return self.model.inference.train_on(self, batch)

    def train_on_each(self, batches: Sequence[Batch]) -> Logs:
        """Take a step on each batch, in as few calls as can be.

        :param batches: at least one, and at most `steps_per_execution`.
        :return: the logs after the last step.
        """
        if self.steps_per_execution == 1 or self.optimiser_step.runs_eagerly or self.model.inference.needs_the_host:
            for batch in batches:
                logs = self.train_on(batch)
            return logs
        # A collective in a loop must keep its shape, so a short last batch gets a call of its own.
        for _, group in groupby(batches, lambda batch: batch.placed().rows):
            of_one_size = list(group)
            logs = self._several_steps(Batch.joined(of_one_size), tf.constant(len(of_one_size)))
        return logs

    def reset(self) -> None:
        """Start the running loss afresh."""
        self._totals.assign(np.zeros(3), read_value=False)

    def means(self) -> tuple[float, float]:
        """Read the running loss, which makes the host wait for the device.

        :return: the loss and the unweighted data term, per row, over the steps since `reset`.
        """
        loss, fit, rows = self._totals.numpy()
        rows = max(rows, 1)
        return float(loss / rows), float(fit / rows)

    def free_variables(self) -> list[tf.Variable]:
        """Find what trains. Keras itself does not notice every `gpflow.set_trainable`.

        :return: the variables that train until the next `compile`.
        """

        def find() -> list[tf.Variable]:
            return [variable for variable in self.model.trainable_weights if variable.trainable]

        return self.model.cached("free variables", find)

    def optimised_variables(self) -> list[tf.Variable]:
        """Find what the optimiser trains.

        :return: the free variables that the method of inference does not handle.
        """
        handled = {id(variable) for variable in self.model.inference.handled_variables}
        return [variable for variable in self.free_variables() if id(variable) not in handled]

    def build_optimizer(self) -> list[tf.Variable]:
        """Create the optimiser's state, unless it exists.

        :return: the optimiser's variables, with its count of steps first.
        """
        optimizer = self.model.optimizer
        with self.model.distribute_strategy.scope():
            if isinstance(optimizer, keras.optimizers.legacy.Optimizer):
                private.build_legacy_optimizer(optimizer, self.optimised_variables())
            else:
                optimizer.build(self.optimised_variables())
        return list(optimizer.variables())

    def guarded_variables(self) -> list[tf.Variable]:
        """Find what goes back to its last good value if the loss stops being finite.

        :return: the model's variables of that kind, and the optimiser's.
        """
        exempt = {id(variable) for variable in self.model.unguarded_variables()}
        guarded = [variable for variable in self.model.changing_variables() if id(variable) not in exempt]
        return guarded + self.build_optimizer()

    def optimise(self, batch: Shard) -> Logs:
        """Take one step in which the method of inference moves its variables, and the optimiser the rest.

        :param batch: the global batch, in cross-replica context.
        :return: the logs after the step.
        """
        handled = self.model.inference.handled_variables
        optimised = self.optimised_variables()

        def learn(gradients: list[tf.Tensor]) -> tuple[()]:
            self.model.inference.update(gradients[: len(handled)], self.num_data, batch.global_rows)
            if optimised:
                adam.apply_gradients(self.model.optimizer, gradients[len(handled) :], optimised)
            return ()

        logs, _ = self.step(batch, [*handled, *optimised], learn)
        return logs

    def step(
        self, batch: Shard, variables: list[tf.Variable], learn: Callable[[list[tf.Tensor]], Any]
    ) -> tuple[Logs, Any]:
        """Differentiate the loss on every replica, and count the step.

        :param batch: the global batch, in cross-replica context.
        :param variables: those whose gradients are wanted.
        :param learn: is called on each replica with its share of the gradients, and returns a nest of tensors.
        :return: the logs after the step, and the sums over the replicas of what `learn` returned.
        """
        model = self.model
        strategy = model.distribute_strategy

        def differentiate(shard: Shard, noise: object, num_data: tf.Tensor) -> tuple[tf.Tensor, Terms, list[tf.Tensor]]:
            with tf.GradientTape() as tape:
                terms = model.training_terms(shard, noise)
                loss = negative_bound(terms, shard, num_data, strategy.num_replicas_in_sync)
            return loss, terms, tape.gradient(loss, variables, unconnected_gradients="zero")

        def on_replica(shard: Shard) -> Result:
            route = _as_graph(differentiate, jit_compile=True) if self._compiles_gradient else differentiate
            noise = model.draw_noise(shard) if shard.noise is None else shard.noise
            loss, terms, gradients = route(shard, noise, tf.convert_to_tensor(self.num_data))
            self._scores.update(shard, terms.prediction)
            fit = tf.reduce_sum(terms.fit)
            learnt = learn(gradients)
            return Result(sums=(loss, fit, learnt), rows=terms.rows)

        result = replicas.run(strategy, on_replica, batch)
        loss, fit, learnt = result.sums
        model.after_step(result.rows)
        model.step.assign_add(1)
        running_loss = self._add_to_totals(loss, fit, batch.global_rows)
        return {"loss": running_loss, **self._scores.results()}, learnt

    def _add_to_totals(self, loss: tf.Tensor, fit: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        """The loss per row since `reset`, once this batch's mean loss and summed data term are counted."""
        loss = tf.cast(loss, tf.float64)
        fit = tf.cast(fit, tf.float64)
        rows = tf.cast(rows, tf.float64)
        totals = self._totals.assign_add(tf.stack([loss * rows, fit, rows]))
        total_loss, _, total_rows = tf.unstack(tf.convert_to_tensor(totals))
        return total_loss / total_rows

    def _step(self, batch: Shard) -> Logs:
        if not self._compiles_step:
            return self.model.train_step(batch)
        # XLA makes other random numbers from the same key, so it is handed them.
        with_noise = batch._replace(noise=self.model.draw_noise(batch))
        return _as_graph(self.model.train_step, jit_compile=True)(with_noise)

    def _loop(self, joined: Shard, count: tf.Tensor) -> Logs:
        """`count` steps in one graph, on batches of one size that lie end to end."""
        rows = tf.size(joined.weights) // count

        @_as_graph
        def step(index: tf.Tensor) -> Logs:
            batch = joined.cut(index * rows, (index + 1) * rows)
            return self._step(batch._replace(start=joined.start))

        traced = step.get_concrete_function(tf.TensorSpec([], tf.int32))
        blank_logs = {name: tf.zeros(part.shape, part.dtype) for name, part in traced.structured_outputs.items()}
        _, logs = tf.while_loop(
            cond=lambda index, _: index < count,
            body=lambda index, _: (index + 1, traced(index)),
            loop_vars=(0, blank_logs),
            parallel_iterations=1,
        )
        return logs

    def _graph_key(self) -> GraphKey | None:
        """All that a step's graph depends on, or None if a user's code or schedule may be in it."""
        optimizer = self.model.optimizer
        is_plain_adam = type(optimizer) is keras.optimizers.Adam and not private.rate_schedule(optimizer)
        if not is_plain_adam or "train_step" in vars(self.model):
            return None
        of_model = self.model.shared_graph_key(training=True)
        if of_model is None:
            return None

        names = {id(variable): name for name, variable in of_model.variables.items()}
        order = tuple(names.get(id(variable)) for variable in self.optimised_variables())
        # The rate is a variable, so its value is not in the graph.
        optimizer_settings = repr(optimizer.get_config() | {"learning_rate": None})
        state = [*optimizer.variables, optimizer.learning_rate, self.num_data, self._totals]
        own_variables = {f"trainer {index}": variable for index, variable in enumerate(state)}
        return GraphKey(
            settings=(of_model.settings, optimizer_settings, order, self._compiles_step),
            variables={**of_model.variables, **own_variables},
            parts=of_model.parts,
        )
