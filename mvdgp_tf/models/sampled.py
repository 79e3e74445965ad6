"""The multi-view deep GP with samples of the inducing values in place of q(u) (Havasi et al., 2018)."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflux.layers import GPLayer

from mvdgp_tf.data.sources import Batch
from mvdgp_tf.inference.sghmc import Chain, Sampler
from mvdgp_tf.layers import posterior
from mvdgp_tf.layers.gp_layer import is_fused, value
from mvdgp_tf.layers.heads import Latent
from mvdgp_tf.models import replicas
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.models.replicas import Result, Shard


class SampledMvDGP(MvDGP):
    """`MvDGP`, trained by SGHMC with moving-window MCEM. Each layer's `q_mu` is the chain's current, whitened u.

    During burn-in, steps alternate between the sampler and the optimiser, which moves the kernels, inducing points and
    likelihood at a u drawn from the recent window. After it those are fixed, and every `spacing` steps u is kept.
    Prediction mixes the last `prediction_samples` that were kept.
    """

    def __init__(self, *args: Any, sampler: Sampler | Mapping[str, Any] | None = None, **options: Any) -> None:
        super().__init__(*args, **options)
        if self.natural_gradient is not None or not all(map(is_fused, self.gp_layers)):
            raise ValueError("SGHMC needs fused layers with an RBF or Matern kernel, and no natural gradients.")
        for layer in self.gp_layers:
            gpflow.set_trainable(layer.q_sqrt, False)
        settings = sampler if isinstance(sampler, Sampler) else Sampler(**(sampler or {}))
        self.chain = Chain(len(self._read_u()), self.prediction_samples, settings)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "sampler": asdict(self.chain.settings)}

    def _sampled_variables(self) -> list[tf.Variable]:
        return [layer.q_mu.unconstrained_variable for layer in self.layout.distinct_layers().values()]

    def _read_u(self) -> np.ndarray:
        return np.concatenate([variable.numpy().ravel() for variable in self._sampled_variables()], dtype=float)

    def _split_u(self, flat: Any) -> list[tf.Tensor]:
        """[..., size] to each layer's [..., M, Q]."""
        variables = self._sampled_variables()
        parts = tf.split(flat, [variable.shape.num_elements() for variable in variables], -1)
        return [tf.reshape(part, part.shape[:-1] + u.shape) for part, u in zip(parts, variables, strict=True)]

    def _write_u(self, flat: np.ndarray) -> None:
        for variable, part in zip(self._sampled_variables(), self._split_u(flat.astype(self.dtype)), strict=True):
            variable.assign(part, read_value=False)

    def layer_terms(self, layer: GPLayer, x: tf.Tensor, rows: int) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The GP's conditional given u, and u's negative log prior."""
        mean, variance = layer.conditional(x)
        return mean, variance, tf.nn.l2_loss(value(layer.q_mu))

    def data_term(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        return self.in_units_of_y(self.head.log_density, f, y)

    def optimised_variables(self) -> list[tf.Variable]:
        sampled = set(map(id, self._sampled_variables()))
        return [variable for variable in self.free_variables() if id(variable) not in sampled]

    def _gradient_step(self, complete: bool, batch: Batch, num_data: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        def on_shard(shard: Shard, num_data: tf.Tensor) -> Result:
            with tf.GradientTape() as tape:
                terms = self.training_terms(shard, self.draw_noise(shard), complete)
                loss = self.shard_loss(shard, terms, num_data)
            self.record_metrics(shard, terms.prediction)
            parts = tape.gradient(loss, self._sampled_variables(), unconnected_gradients="zero")
            return Result((loss, tf.concat([tf.reshape(part, [-1]) for part in parts], 0)), terms.rows)

        result = replicas.run(self.distribute_strategy, on_shard, batch, num_data)
        self.after_step(result.rows)
        self.step.assign_add(1)
        return result.sums

    def _train_on(self, batch: Batch) -> tuple[float, dict[str, Any]]:
        step, settings, u = int(self.step.numpy()), self.chain.settings, self._read_u()
        generator, sampling_step = np.random.default_rng((self.seed, step, 1)), step - 2 * settings.burn_in
        if sampling_step < 0 and step % 2:
            self._write_u(self.chain.draw_from_window(step // 2, generator))
            result = super()._train_on(batch)
            self._write_u(u)
            return result

        complete = batch.complete
        function = self.batch_function(("gradient", complete), partial(self._gradient_step, complete))
        loss, gradient = (part.numpy() for part in function(batch, tf.constant(self.num_data, tf.float64)))
        u = self.chain.move(u, gradient, self.num_data or 1, generator.standard_normal(len(u)), adapt=sampling_step < 0)
        self._write_u(u)
        if sampling_step < 0:
            self.chain.push_to_window(step // 2, u)
        elif (sampling_step + 1) % settings.spacing == 0:
            self.chain.keep(u)
        self.track_loss(float(loss) * len(batch.weights), len(batch.weights))
        return float(loss), self.get_metrics_result()

    def freeze_layer(self, key: str) -> Any:
        """Mixture component k has the k-th kept sample; before any is kept, all have the current u."""
        layer, chain = self.layout.layers[key], self.chain
        rows = tf.range(self.prediction_samples, dtype=tf.int64) % tf.clip_by_value(
            chain.kept, 1, chain.samples.shape[0]
        )
        index = [id(part) for part in self.layout.distinct_layers().values()].index(id(layer))
        kept = tf.cast(self._split_u(tf.gather(chain.samples, rows))[index], self.prediction_dtype)
        factors = posterior.freeze(layer, self.prediction_dtype)
        return factors._replace(q_mu=tf.where(chain.kept > 0, kept, factors.q_mu), q_factors=())

    def kl_by_layer(self) -> dict[str, float]:
        """There is no q(u); its place is taken by the current u's negative log prior."""
        return {key: float(tf.nn.l2_loss(layer.q_mu)) for key, layer in self.layout.distinct_layers().items()}

    def elbo(self, *args: Any, **kwargs: Any) -> float:
        raise TypeError("A model trained by SGHMC has no variational bound. Score it with `evaluate`.")
