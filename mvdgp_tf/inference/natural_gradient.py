"""Trains the Gaussian q(u) of GP layers by natural gradients, while the optimiser trains the rest.

That division is the one of Salimbeni, Eleftheriadis and Hensman (2018). `natural_step` has the mathematics of a step,
and `adaptive_rate` that of its size.
"""

import math
from collections.abc import Sequence
from numbers import Real

import gpflow
import tensorflow as tf
from gpflux.layers import GPLayer

from mvdgp_tf.engine.replicas import all_reduce
from mvdgp_tf.inference.adaptive_rate import AdaptiveRate
from mvdgp_tf.inference.natural_step import DenseGradient, DiagonalGradient
from mvdgp_tf.inference.variational import Variational
from mvdgp_tf.layers.parameters import own_variables

ADAPTIVE_RATES = ("kl", "euclidean")

Assignment = tuple[tf.Variable, tf.Tensor]
"""A variable and its next value."""


def check_rate(rate: object) -> None:
    """Check a user's `rate` option.

    :param rate: what was given.
    :raises ValueError: unless it is one of `ADAPTIVE_RATES` or a number in (0, 1].
    """
    is_fixed = isinstance(rate, Real) and not isinstance(rate, bool) and 0 < float(rate) <= 1
    is_adaptive = isinstance(rate, str) and rate in ADAPTIVE_RATES
    if not is_fixed and not is_adaptive:
        raise ValueError(f"rate must be one of {ADAPTIVE_RATES} or a number in (0, 1], not {rate!r}.")


class NaturalGradient(Variational):
    """Trains the q(u) of GP layers in an optimiser's place. Each layer has a rate of its own.

    A step that would make a covariance invalid is shrunk. One that is not finite is refused: that layer and its rate
    stay as they were.

    :param layers: `FusedGPLayer`s of any covariance family, or stock `GPLayer`s. Those with a frozen q(u) are left out.
    :param rate: "kl" minimises the expected KL divergence to the full-batch step, "euclidean" is Ranganath's rate, and
        a number in (0, 1] is a fixed rate.
    :param kwargs: those of a Keras layer.
    """

    stale_passes = math.inf
    """After how many passes over the rows a gradient is stale, because other parameters have moved."""

    def __init__(self, layers: Sequence[GPLayer], rate: str | float = "kl", **kwargs: object) -> None:
        check_rate(rate)
        super().__init__(**{"name": "natural_gradient", **kwargs})
        self.rate = rate
        posteriors = [(layer.q_mu, layer.q_sqrt) for layer in layers if layer.q_mu.trainable and layer.q_sqrt.trainable]
        self._posteriors = lambda: posteriors  # hidden from Keras, which would count the layers' weights as ours
        adaptive_rates = []
        if rate in ADAPTIVE_RATES:
            for index, (q_mu, q_sqrt) in enumerate(posteriors):
                size = math.prod(q_mu.shape) + math.prod(q_sqrt.shape)
                adaptive_rates.append(AdaptiveRate(size, name=f"rate_{index}"))
        self.adaptive_rates = adaptive_rates
        self.last_rates = tf.Variable(tf.zeros([len(posteriors)], tf.float64), trainable=False, name="last_rates")
        """The size of each layer's last step, after any shrinking; 0 if it was refused."""

    @property
    def handled_variables(self) -> list[tf.Variable]:
        """The unconstrained q_mu and q_sqrt of each layer. No optimiser must touch them."""
        variables = []
        for q_mu, q_sqrt in self._posteriors():
            variables += [q_mu.unconstrained_variable, q_sqrt.unconstrained_variable]
        return variables

    def named_state(self) -> dict[str, tf.Variable]:
        """List what a saved model must hold of this method.

        :return: the last rates and each layer's running averages, by name.
        """
        named = own_variables(self, "natural_gradient")
        for index, rate in enumerate(self.adaptive_rates):
            named |= own_variables(rate, f"natural_gradient/layer_{index}")
        return named

    def update(
        self, gradients: Sequence[tf.Tensor | None], num_data: tf.Tensor | float, batch_rows: tf.Tensor | int
    ) -> None:
        """Take one step on each layer, in replica context.

        :param gradients: this replica's share of the gradients of -ELBO / `num_data` in `handled_variables`. None
            stands for zeros.
        :param num_data: the rows in the whole data set.
        :param batch_rows: the rows in the global batch.
        """
        variables = self.handled_variables
        if len(gradients) != len(variables):
            raise ValueError(f"Expected {len(variables)} gradients, one per handled variable, got {len(gradients)}.")
        if not variables:
            return
        shares = [
            tf.zeros_like(variable) if gradient is None else tf.convert_to_tensor(gradient)
            for gradient, variable in zip(gradients, variables, strict=True)
        ]
        totals = all_reduce(shares)
        scale = -tf.cast(num_data, tf.float64)
        longest_window = self.stale_passes * num_data / tf.cast(batch_rows, tf.float64)

        rates = []
        assignments = []
        for index in range(len(self._posteriors())):
            of_layer = totals[2 * index : 2 * index + 2]
            rate, changes = self._step(index, of_layer, scale, longest_window)
            rates.append(rate)
            assignments += changes
        assign_mirrored([*assignments, (self.last_rates, tf.stack(rates))])

    def _step(
        self, index: int, gradients: Sequence[tf.Tensor], scale: tf.Tensor, longest_window: tf.Tensor
    ) -> tuple[tf.Tensor, list[Assignment]]:
        """One layer's rate and new values. `scale` turns the loss's gradients into the bound's."""
        parameters = self._posteriors()[index]
        gradient, usable = _gradient_of_bound(parameters, gradients, scale)

        changes: list[Assignment] = []
        if self.rate in ADAPTIVE_RATES:
            adaptive = self.adaptive_rates[index]
            parts = gradient.in_fisher_metric() if self.rate == "kl" else gradient.in_natural_parameters()
            flat = tf.concat([tf.reshape(part, [-1]) for part in parts], 0)
            averages = adaptive.averages().including(flat)
            wanted = averages.rate
            rate = gradient.safe_rate(tf.where(usable, wanted, tf.zeros_like(wanted)))
            changes += zip(adaptive.state, averages.after_step(rate, longest_window), strict=True)
        else:
            rate = gradient.safe_rate(tf.constant(self.rate, tf.float64))

        for parameter, new in zip(parameters, gradient.step(rate), strict=True):
            unconstrained = _unconstrained(parameter, tf.cast(new, parameter.dtype))
            changes.append((parameter.unconstrained_variable, unconstrained))
        accepted = usable & _all_finite([new for _, new in changes])
        kept = [(variable, tf.where(accepted, new, variable)) for variable, new in changes]
        return tf.where(accepted, rate, tf.zeros_like(rate)), kept


def _gradient_of_bound(
    parameters: Sequence[gpflow.Parameter], gradients: Sequence[tf.Tensor], scale: tf.Tensor
) -> tuple[DenseGradient | DiagonalGradient, tf.Tensor]:
    """From the loss's gradients in the unconstrained q_mu and q_sqrt. It comes with whether it is finite, []."""
    q_mu, d_mu = _constrained(parameters[0], gradients[0])
    q_sqrt, d_sqrt = _constrained(parameters[1], gradients[1])
    d_mu = scale * d_mu
    d_sqrt = scale * d_sqrt
    usable = _all_finite([q_mu, q_sqrt, tf.square(d_mu), tf.square(d_sqrt)])
    family = DiagonalGradient if q_sqrt.shape.rank == 2 else DenseGradient
    gradient = family.at(q_mu, q_sqrt, d_mu, d_sqrt)
    # An eigensolver raises on NaN, so a bad gradient is replaced before its step is refused.
    harmless_W = tf.where(usable, gradient.W, tf.zeros_like(gradient.W))
    return gradient._replace(W=harmless_W), usable


def assign_mirrored(assignments: Sequence[Assignment]) -> None:
    """From replica context, give variables new values.

    :param assignments: each variable with its value, which is the same on every replica.
    """
    variables, values = zip(*assignments, strict=True)

    def assign(strategy: tf.distribute.Strategy, values: Sequence[tf.Tensor]) -> None:
        for variable, value in zip(variables, values, strict=True):
            variable.assign(strategy.experimental_local_results(value)[0])

    tf.distribute.get_replica_context().merge_call(assign, args=(values,))


def _unconstrained(parameter: gpflow.Parameter, value: tf.Tensor) -> tf.Tensor:
    # A bijector remembers the tensors that it made and hands back their sources, which no tape would see.
    return value if parameter.transform is None else parameter.transform.inverse(tf.identity(value))


def _constrained(parameter: gpflow.Parameter, gradient: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """A parameter's value and the gradient in it, in float64, from the gradient in its unconstrained variable."""
    value = tf.convert_to_tensor(parameter)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(value)
        source = _unconstrained(parameter, value)
    d_value = tape.gradient(source, value, gradient)
    return tf.cast(value, tf.float64), tf.cast(d_value, tf.float64)


def _all_finite(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    """One element that is not finite makes the sum so too."""
    sums = [tf.cast(tf.reduce_sum(tensor), tf.float64) for tensor in tensors]
    return tf.math.is_finite(tf.add_n(sums))
