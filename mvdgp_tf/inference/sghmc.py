"""Stochastic-gradient Hamiltonian Monte Carlo with an adapted mass, and moving-window MCEM (Havasi et al., 2018)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import tensorflow as tf
from gpflux.layers import GPLayer

from mvdgp_tf.data.sources import Batch
from mvdgp_tf.engine.trainer import Logs, Trainer
from mvdgp_tf.heads import Head, Latent
from mvdgp_tf.inference.variational import Variational
from mvdgp_tf.layers.equations import Moments
from mvdgp_tf.layers.gp_layer import is_fused, shared_marginals
from mvdgp_tf.layers.parameters import hold_fixed, own_variables, value
from mvdgp_tf.layers.posterior import FactorisedPosterior, Posterior, cast_tensors, flatten, unflatten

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


class SGHMC(Variational):
    """Samples of the inducing values in place of q(u). Each layer's `q_mu` is the chain's current, whitened u.

    During burn-in, steps alternate between the sampler and the optimiser, which moves the kernels, inducing points and
    likelihood at a u drawn from the recent window. After it those are fixed, and every `spacing` steps u is kept.
    Prediction mixes the last `samples` that were kept.
    """

    has_bound = False
    needs_the_host = True

    def __init__(self, layers: Sequence[GPLayer], samples: int, settings: Sampler) -> None:
        if not all(map(is_fused, layers)):
            raise ValueError("SGHMC needs plain FusedGPLayers whose outputs share a kernel.")
        super().__init__()
        self.settings, self._layers = settings, lambda: layers  # hidden from Keras, which would count their weights
        hold_fixed(*(layer.q_sqrt for layer in layers))
        size = len(self._read_u())
        self.state = tf.Variable(np.vstack([np.zeros(size), np.ones((3, size))]), trainable=False, name="state")
        """Momentum, and the running gradient, squared gradient and their time constant."""
        self.window = tf.Variable(np.zeros((settings.window, size)), trainable=False, name="window")
        self.samples = tf.Variable(np.zeros((samples, size)), trainable=False, name="samples")
        self.kept = tf.Variable(0, dtype=tf.int64, trainable=False, name="kept")

    @property
    def handled_variables(self) -> list[tf.Variable]:
        return [layer.q_mu.unconstrained_variable for layer in self._layers()]

    def named_state(self) -> dict[str, tf.Variable]:
        return own_variables(self, "chain")

    def marginals(self, layer: GPLayer, x: tf.Tensor) -> Moments:
        """The GP's conditional given u."""
        mean, variance = shared_marginals(layer, layer.jitter, flatten(x), exact_u=True)
        return unflatten(mean, x.shape[0]), unflatten(variance, x.shape[0])

    def penalty(self, layer: GPLayer) -> tf.Tensor:
        """The negative log prior of u."""
        return tf.nn.l2_loss(value(layer.q_mu))

    def data_term(self, head: Head, f: Latent, y: tf.Tensor) -> tf.Tensor:
        return head.in_units_of_y(head.log_density, f, y)

    def posterior(self, layer: GPLayer, dtype: str, samples: int, many_samples: bool) -> Posterior:
        """Mixture component k has the k-th kept sample; before any is kept, all have the current u."""
        rows = tf.range(samples, dtype=tf.int64) % tf.clip_by_value(self.kept, 1, self.samples.shape[0])
        index = list(map(id, self._layers())).index(id(layer))
        current, kept = FactorisedPosterior.of(layer, layer.jitter), self._split_u(tf.gather(self.samples, rows))[index]
        return cast_tensors(current._replace(q_mu=tf.where(self.kept > 0, kept, current.q_mu), factors=None), dtype)

    def train_on(self, trainer: Trainer, batch: Batch) -> Logs:
        model, settings, u = trainer.model, self.settings, self._read_u()
        step = int(model.step.numpy())
        generator, sampling_step = np.random.default_rng((model.seed, step, 1)), step - 2 * settings.burn_in
        if sampling_step < 0 and step % 2:
            self._write_u(self.window[generator.integers(min(step // 2 + 1, settings.window))].numpy())
            logs = trainer.optimiser_step(batch)
        else:
            differentiate = partial(trainer.step, variables=self.handled_variables, learn=_flattened)
            logs, gradient = model.batch_function("gradient", differentiate)(batch)
            noise = generator.standard_normal(len(u))
            u = self._move(u, gradient.numpy(), model.num_data or 1, noise, adapt=sampling_step < 0)
            if sampling_step < 0:
                _set_row(self.window, step // 2, u)
            elif (sampling_step + 1) % settings.spacing == 0:
                _set_row(self.samples, int(self.kept.assign_add(1).numpy()) - 1, u)
        self._write_u(u)
        return logs

    def _move(self, u: np.ndarray, gradient: np.ndarray, num_data: int, noise: np.ndarray, adapt: bool) -> np.ndarray:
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

    def _read_u(self) -> np.ndarray:
        return np.concatenate([variable.numpy().ravel() for variable in self.handled_variables], dtype=float)

    def _split_u(self, flat: tf.Tensor) -> list[tf.Tensor]:
        """[..., size] to each layer's [..., M, Q]."""
        variables = self.handled_variables
        parts = tf.split(flat, [variable.shape.num_elements() for variable in variables], -1)
        return [tf.reshape(part, part.shape[:-1] + u.shape) for part, u in zip(parts, variables, strict=True)]

    def _write_u(self, flat: np.ndarray) -> None:
        variables = self.handled_variables
        for variable, part in zip(variables, self._split_u(flat.astype(variables[0].dtype.name)), strict=True):
            variable.assign(part, read_value=False)


def _flattened(gradients: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.reshape(gradient, [-1]) for gradient in gradients], 0)


def _set_row(table: tf.Variable, count: int, u: np.ndarray) -> None:
    """Write the `count`-th row, in place of the oldest once the table is full."""
    table.scatter_update(tf.IndexedSlices(tf.constant(u[None]), [count % table.shape[0]]))
