"""Stochastic-gradient Hamiltonian Monte Carlo for deep GPs, with moving-window MCEM (Havasi et al., 2018).

The sampler is that of Chen, Fox and Guestrin (2014), with the mass adapted as in Springenberg et al. (2016).
N counts rows, S samples, M inducing points, Q outputs, and U the inducing values of all layers together.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import tensorflow as tf
from gpflux.layers import GPLayer

from mvdgp_tf.data.sources import Batch
from mvdgp_tf.engine.trainer import Logs, Trainer
from mvdgp_tf.inference.variational import Variational
from mvdgp_tf.layers.equations import Moments
from mvdgp_tf.layers.fused_marginals import shared_marginals
from mvdgp_tf.layers.gp_layer import is_fused
from mvdgp_tf.layers.parameters import hold_fixed, own_variables, value
from mvdgp_tf.layers.posterior import FactorisedPosterior, Posterior, cast_tensors, flatten, unflatten
from mvdgp_tf.outcomes.head import Head, Latent

_LEAST_DIVISOR = 1e-16
"""Keeps the mass and the time constant finite for a value whose gradient has always been zero."""
_NOISE_STREAM = 1
"""Sets the chain's noise apart from the order of the batches, which is keyed by the same seed and step."""


@dataclass(frozen=True)
class Sampler:
    """The settings of a chain."""

    burn_in: int = 2000
    """Iterations, of one sampler step and one optimiser step each, before samples are kept."""
    spacing: int = 20
    """Sampler steps between two kept samples."""
    window: int = 100
    """From how many recent samples the optimiser's u is drawn."""
    step_size: float = 0.01
    """The integrator's."""
    friction: float = 0.05
    """The share of the momentum that each step loses."""

    def __post_init__(self) -> None:
        if self.burn_in < 0 or min(self.spacing, self.window) < 1 or self.step_size <= 0 or not 0 < self.friction <= 1:
            raise ValueError(f"{self} is out of range: counts and step_size must be positive, and friction in (0, 1].")

    def steps(self, samples: int) -> int:
        """Count the training steps of a whole chain.

        :param samples: how many are to be kept.
        :return: the steps of the burn-in and of the sampling.
        """
        return 2 * self.burn_in + samples * self.spacing


class SGHMC(Variational):
    """Samples of the inducing values in place of q(u). Each layer's `q_mu` is the chain's current, whitened u.

    During burn-in, steps alternate between the sampler and the optimiser, which moves the kernels, inducing points and
    likelihood at a u drawn from the recent window. After it those are fixed, and every `spacing` steps u is kept.

    :param layers: all the model's GP layers, which must take the fast route.
    :param samples: how many are kept. Prediction mixes the last that many.
    :param settings: of the chain.
    """

    has_bound = False
    needs_the_host = True

    def __init__(self, layers: Sequence[GPLayer], samples: int, settings: Sampler) -> None:
        if not all(is_fused(layer) for layer in layers):
            raise ValueError("SGHMC needs plain FusedGPLayers whose outputs share a kernel.")
        super().__init__()
        self.settings = settings
        self._layers = lambda: layers  # hidden from Keras, which would count their weights as ours
        for layer in layers:
            hold_fixed(layer.q_sqrt)
        size = len(self._read_u())
        self.state = tf.Variable(np.vstack([np.zeros(size), np.ones((3, size))]), trainable=False, name="state")
        """[4, U]: the momentum, the running means of the gradient and of its square, and their time constant."""
        self.window = tf.Variable(np.zeros((settings.window, size)), trainable=False, name="window")
        self.samples = tf.Variable(np.zeros((samples, size)), trainable=False, name="samples")
        self.kept = tf.Variable(0, dtype=tf.int64, trainable=False, name="kept")

    @property
    def handled_variables(self) -> list[tf.Variable]:
        """Each layer's u."""
        return [layer.q_mu.unconstrained_variable for layer in self._layers()]

    def named_state(self) -> dict[str, tf.Variable]:
        """List what a saved model must hold of this method.

        :return: the chain's state and its samples, by name.
        """
        return own_variables(self, "chain")

    def marginals(self, layer: GPLayer, x: tf.Tensor) -> Moments:
        """Evaluate the GP's conditional given the current u.

        :param layer: one of the layers.
        :param x: samples of its inputs, [S, N, D].
        :return: the means [S, N, Q] and variances [S, N, 1].
        """
        mean, variance = shared_marginals(layer, layer.jitter, flatten(x), exact_u=True)
        return unflatten(mean, x.shape[0]), unflatten(variance, x.shape[0])

    def marginals_of_each(self, layers: Sequence[GPLayer], inputs: Sequence[tf.Tensor]) -> list[Moments]:
        return list(map(self.marginals, layers, inputs))

    def penalty(self, layer: GPLayer) -> tf.Tensor:
        """Evaluate the negative log prior of a layer's u, up to a constant.

        :param layer: one of the layers.
        :return: |u|^2 / 2, [].
        """
        return tf.nn.l2_loss(value(layer.q_mu))

    def data_term(self, head: Head, f: Latent, y: tf.Tensor) -> tf.Tensor:
        """Evaluate the log likelihood given u, with the last layer's outputs integrated out.

        :param head: the model's.
        :param f: the last layer's Gaussian.
        :param y: the targets, [N, T].
        :return: the log density for each sample of each row, [S, N].
        """
        return head.in_units_of_y(head.log_density, f, y)

    def posterior(self, layer: GPLayer, dtype: str, samples: int, many_samples: bool) -> Posterior:
        """Make what stands for a layer in a prediction.

        :param layer: one of the layers.
        :param dtype: what the posterior computes in.
        :param samples: S, how many components the prediction mixes.
        :param many_samples: unused.
        :return: a posterior whose k-th component has the k-th kept u. Before any is kept, all have the current u.
        """
        available = tf.clip_by_value(self.kept, 1, self.samples.shape[0])
        rows = tf.range(samples, dtype=tf.int64) % available
        index = [id(own) for own in self._layers()].index(id(layer))
        current = FactorisedPosterior.of(layer, layer.jitter)
        kept = self._split_u(tf.gather(self.samples, rows))[index]  # [S, M, Q]
        u = tf.where(self.kept > 0, kept, current.q_mu)
        return cast_tensors(current._replace(q_mu=u, factors=None), dtype)

    def train_on(self, trainer: Trainer, batch: Batch) -> Logs:
        """Take the sampler's step or the optimiser's, whichever is due.

        :param trainer: the model's trainer.
        :param batch: the global batch, or this worker's share of it.
        :return: the logs after the step.
        """
        model = trainer.model
        settings = self.settings
        u = self._read_u()
        step = int(model.step.numpy())
        generator = np.random.default_rng((model.seed, step, _NOISE_STREAM))
        steps_since_burn_in = step - 2 * settings.burn_in
        is_burn_in = steps_since_burn_in < 0

        if is_burn_in and step % 2:
            filled = min(step // 2 + 1, settings.window)
            self._write_u(self.window[generator.integers(filled)].numpy())
            logs = trainer.optimiser_step(batch)
            self._write_u(u)
            return logs

        differentiate = partial(trainer.step, variables=self.handled_variables, learn=_flattened)
        logs, gradient = model.batch_function("gradient", differentiate)(batch)
        noise = generator.standard_normal(len(u))
        u = self._move(u, gradient.numpy(), model.num_data or 1, noise, adapt=is_burn_in)
        if is_burn_in:
            _set_row(self.window, step // 2, u)
        elif (steps_since_burn_in + 1) % settings.spacing == 0:
            kept = int(self.kept.assign_add(1).numpy())
            _set_row(self.samples, kept - 1, u)
        self._write_u(u)
        return logs

    def _move(self, u: np.ndarray, gradient: np.ndarray, num_data: int, noise: np.ndarray, adapt: bool) -> np.ndarray:
        """The next u, [U], from the gradient of the negative log posterior per row and standard normal noise."""
        momentum, mean, square, time_constant = self.state.numpy()
        squared_step = self.settings.step_size**2
        friction = self.settings.friction
        inverse_mass = 1.0 / (np.sqrt(square + _LEAST_DIVISOR) + _LEAST_DIVISOR)
        momentum = (1.0 - friction) * momentum - squared_step * inverse_mass * gradient
        momentum += np.sqrt(2.0 * squared_step * friction * inverse_mass / num_data) * noise
        if adapt:
            rate = 1.0 / (time_constant + 1.0)
            time_constant = 1.0 + time_constant * (1.0 - mean**2 / (square + _LEAST_DIVISOR))
            mean = mean + rate * (gradient - mean)
            square = square + rate * (gradient**2 - square)
        self.state.assign(np.stack([momentum, mean, square, time_constant]))
        return u + momentum

    def _read_u(self) -> np.ndarray:
        return np.concatenate([variable.numpy().ravel() for variable in self.handled_variables], dtype=float)

    def _split_u(self, flat: tf.Tensor) -> list[tf.Tensor]:
        """[..., U] to each layer's [..., M, Q]."""
        shapes = [variable.shape for variable in self.handled_variables]
        parts = tf.split(flat, [shape.num_elements() for shape in shapes], -1)
        return [tf.reshape(part, part.shape[:-1] + shape) for part, shape in zip(parts, shapes, strict=True)]

    def _write_u(self, flat: np.ndarray) -> None:
        variables = self.handled_variables
        parts = self._split_u(flat.astype(variables[0].dtype.name))
        for variable, part in zip(variables, parts, strict=True):
            variable.assign(part, read_value=False)


def _flattened(gradients: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.reshape(gradient, [-1]) for gradient in gradients], 0)


def _set_row(table: tf.Variable, count: int, u: np.ndarray) -> None:
    """Write the `count`-th row, in place of the oldest once the table is full."""
    table.scatter_update(tf.IndexedSlices(tf.constant(u[None]), [count % table.shape[0]]))
