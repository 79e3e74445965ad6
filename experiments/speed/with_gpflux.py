"""Stock GPflux layers in one compiled step, with shape checks off and Keras's faster, legacy Adam.

This is faster than GPflux's own Keras route, which builds a TFP distribution per layer.
"""

from collections.abc import Callable
from typing import Any

import check_shapes
import gpflow
import numpy as np
import tensorflow as tf
from gpflow.inducing_variables import InducingPoints, SharedIndependentInducingVariables
from gpflux.layers import GPLayer

from experiments.speed.problems import LayerStart, Problem, peer_start
from mvdgp_tf.keras import optimizers


class Contender:
    steps = 25
    batch_size = 64
    """For prediction. The benchmark sets it to the fastest."""

    def __init__(
        self,
        problem: Problem,
        views: list[np.ndarray],
        y: np.ndarray,
        dtype: str,
        means: bool = False,
        rate: float = 0.001,
    ) -> None:
        check_shapes.set_enable_check_shapes(False)
        self.problem = problem
        self.views = views
        self.y = y[:, None]
        view_starts, shared_starts = peer_start(problem, views, means)
        self.stacks = [[self._layer(part) for part in stack] for stack in view_starts]
        self.shared = [self._layer(part) for part in shared_starts]
        self.layers = [*(layer for stack in self.stacks for layer in stack), *self.shared]
        many = problem.classes > 2
        self.likelihood = gpflow.likelihoods.Softmax(problem.classes) if many else gpflow.likelihoods.Bernoulli()
        self.likelihood.num_monte_carlo_points = 2  # as many as ours; GPflow's default is 100
        self.variables = [variable for layer in self.layers for variable in layer.trainable_variables]
        self.optimizer = optimizers.legacy.Adam(rate)
        self.generator = np.random.default_rng(0)
        self._step = tf.function(self._train_step)
        self._predict = tf.function(self._probabilities, reduce_retracing=True)

    def _layer(self, start: LayerStart) -> GPLayer:
        width = start.Z.shape[1]
        mean = gpflow.mean_functions.Zero(start.outputs)
        if start.projection is not None:
            mean = gpflow.mean_functions.Linear(start.projection, np.zeros(start.outputs))
            gpflow.set_trainable(mean, False)
        kernel = gpflow.kernels.SharedIndependent(gpflow.kernels.RBF(1.0, np.full(width, width**0.5)), start.outputs)
        layer = GPLayer(kernel, SharedIndependentInducingVariables(InducingPoints(start.Z)), len(self.y), mean)
        if self.problem.is_diagonal:
            layer.q_sqrt = gpflow.Parameter(np.ones(layer.q_mu.shape), transform=gpflow.utilities.positive())
        if start.projection is not None:
            layer.q_sqrt.assign(1e-5 * layer.q_sqrt)
        return layer

    def _latent(self, views: list[tf.Tensor], samples: int) -> tuple[tf.Tensor, tf.Tensor]:
        def through(layers: list[GPLayer], x: tf.Tensor, copies: int) -> tf.Tensor:
            for layer in layers:
                mean, variance = (tf.tile(part, [copies, 1]) for part in layer.predict(x))
                x = mean + tf.sqrt(variance) * tf.random.normal(tf.shape(mean), dtype=mean.dtype)
                copies = 1
            return tf.tile(x, [copies, 1])

        # As in ours, a first layer runs once per row, not once per sample.
        joined = tf.concat([through(stack, x, samples) for stack, x in zip(self.stacks, views, strict=True)], 1)
        return self.shared[-1].predict(through(self.shared[:-1], joined, 1))

    def _train_step(self, views: list[tf.Tensor], y: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            fit = self.likelihood.variational_expectations(views[0], *self._latent(views, 1), y)
            loss = tf.add_n([layer.prior_kl() for layer in self.layers]) / len(self.y) - tf.reduce_mean(fit)
        self.optimizer.apply_gradients(zip(tape.gradient(loss, self.variables), self.variables, strict=True))
        return loss

    def _probabilities(self, views: list[tf.Tensor]) -> tf.Tensor:
        samples = self.problem.prediction_samples
        mean, variance = self._latent(views, samples)
        probabilities = self.likelihood.predict_mean_and_var(mean, mean, variance)[0]
        probabilities = tf.reduce_mean(tf.reshape(probabilities, [samples, -1, self.problem.outputs]), 0)
        return probabilities if self.problem.classes > 2 else tf.concat([1 - probabilities, probabilities], 1)

    def train(self, steps: int) -> None:
        for _ in range(steps):
            rows = self.generator.integers(len(self.y), size=self.problem.batch_size)
            self._step([tf.constant(view[rows]) for view in self.views], tf.constant(self.y[rows])).numpy()

    def predict(self, views: list[np.ndarray]) -> np.ndarray:
        spans = (slice(at, at + self.batch_size) for at in range(0, len(views[0]), self.batch_size))
        return np.concatenate([self._predict([tf.constant(view[span]) for view in views]) for span in spans])

    def server(self, views: list[np.ndarray]) -> Callable[[], Any]:
        inputs = [tf.constant(view) for view in views]
        serve = tf.function(self._probabilities).get_concrete_function(inputs)
        return lambda: serve(inputs).numpy()
