"""Stochastic-gradient Hamiltonian Monte Carlo with an adapted mass, and the window of moving-window MCEM."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from mvdgp_tf.keras import keras

_GUARD = 1e-16


@dataclass(frozen=True)
class Sampler:
    """The settings of a chain."""

    burn_in: int = 2000
    """Iterations, of one sampler step and one optimiser step each, before samples are kept."""
    spacing: int = 20
    """Sampler steps between two kept samples."""
    window: int = 100
    step_size: float = 0.01
    friction: float = 0.05

    def __post_init__(self) -> None:
        if self.burn_in < 0 or min(self.spacing, self.window) < 1 or self.step_size <= 0 or not 0 < self.friction <= 1:
            raise ValueError(f"{self} is out of range: counts and step_size must be positive, and friction in (0, 1].")

    def steps(self, samples: int) -> int:
        """How many training steps it takes to fill the samples."""
        return 2 * self.burn_in + samples * self.spacing


class Chain(keras.layers.Layer):
    """The state of a chain over a vector u of `size` numbers. It is a layer so that it is saved with the weights."""

    def __init__(self, size: int, samples: int, settings: Sampler) -> None:
        super().__init__(dtype="float64")
        self.settings = settings
        start = np.stack([np.zeros(size), np.ones(size), np.ones(size), np.ones(size)])
        self.state = tf.Variable(start, trainable=False, name="state")
        """Momentum, and the running gradient, squared gradient and their time constant."""
        self.window = tf.Variable(np.zeros((settings.window, size)), trainable=False, name="window")
        self.samples = tf.Variable(np.zeros((samples, size)), trainable=False, name="samples")
        self.kept = tf.Variable(0, dtype=tf.int64, trainable=False, name="kept")
        self.built = True

    def move(self, u: np.ndarray, gradient: np.ndarray, num_data: int, noise: np.ndarray, adapt: bool) -> np.ndarray:
        """The next u, from the gradient of the negative log posterior per row and standard normal noise."""
        momentum, mean, square, memory = self.state.numpy()
        squared_step, friction = self.settings.step_size**2, self.settings.friction
        inverse_mass = 1.0 / (np.sqrt(square + _GUARD) + _GUARD)
        momentum = (1.0 - friction) * momentum - squared_step * inverse_mass * gradient
        momentum += np.sqrt(2.0 * squared_step * friction * inverse_mass / num_data) * noise
        if adapt:
            rate, memory = 1.0 / (memory + 1.0), 1.0 + memory * (1.0 - mean**2 / (square + _GUARD))
            mean, square = mean + rate * (gradient - mean), square + rate * (gradient**2 - square)
        self.state.assign(np.stack([momentum, mean, square, memory]))
        return u + momentum

    def push_to_window(self, iteration: int, u: np.ndarray) -> None:
        self.window.scatter_update(tf.IndexedSlices(tf.constant(u[None]), [iteration % self.settings.window]))

    def draw_from_window(self, iteration: int, generator: np.random.Generator) -> np.ndarray:
        return self.window[generator.integers(min(iteration + 1, self.settings.window))].numpy()

    def keep(self, u: np.ndarray) -> None:
        """Keep a sample, in place of the oldest once they are full."""
        place = int(self.kept.numpy()) % self.samples.shape[0]
        self.samples.scatter_update(tf.IndexedSlices(tf.constant(u[None]), [place]))
        self.kept.assign_add(1)
