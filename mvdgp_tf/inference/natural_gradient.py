"""Natural-gradient steps for the Gaussian q(u) of GP layers.

For q = N(m, S) with S = L L', let a = dELBO/dm and G = dELBO/dS. A step of size r in the natural parameters is

    S^-1 <- S^-1 - 2 r G        m <- m + r S a, with the new S

Everything here works with W = L' G L, so that S is never formed or inverted. M counts inducing points, Q outputs, and
P distinct covariances: Q, or 1 if the outputs share one.
"""

import math
from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple

import gpflow
import tensorflow as tf
from gpflux.layers import GPLayer

from mvdgp_tf.engine.replicas import all_reduce
from mvdgp_tf.inference.adaptive_rate import AdaptiveRate
from mvdgp_tf.inference.variational import Variational
from mvdgp_tf.layers.parameters import own_variables

ADAPTIVE_RATES = ("kl", "euclidean")

Assignment = tuple[tf.Variable, tf.Tensor]


class _DenseGradient(NamedTuple):
    m: tf.Tensor  # [P, M, Q / P]
    L: tf.Tensor  # [P, M, M]
    a: tf.Tensor  # [P, M, Q / P]
    W: tf.Tensor  # [P, M, M], for one output

    @classmethod
    def at(cls, q_mu: tf.Tensor, q_sqrt: tf.Tensor, d_mu: tf.Tensor, d_sqrt: tf.Tensor) -> "_DenseGradient":
        shared = q_sqrt.shape[0] == 1
        m, a = (part[None] if shared else tf.transpose(part)[..., None] for part in (q_mu, d_mu))
        # The Cholesky factor's chain rule: 2 W mirrors the lower triangle of L' dL.
        lower = tf.linalg.band_part(tf.matmul(q_sqrt, d_sqrt, transpose_a=True), -1, 0)
        mirrored = tf.linalg.set_diag(lower + tf.linalg.matrix_transpose(lower), tf.linalg.diag_part(lower))
        return cls(m, q_sqrt, a, mirrored / (2.0 * m.shape[-1]))

    def in_fisher_metric(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Parts whose squares add up to g' F g = a' S a + 2 tr(G S G S), summed over the outputs."""
        return tf.matmul(self.L, self.a, transpose_a=True), math.sqrt(2 * self.m.shape[-1]) * self.W

    def in_natural_parameters(self) -> tuple[tf.Tensor, tf.Tensor]:
        half = tf.linalg.triangular_solve(self.L, self.W, adjoint=True)
        G = tf.linalg.triangular_solve(self.L, tf.linalg.matrix_transpose(half), adjoint=True)
        return self.a - 2.0 * tf.matmul(G, self.m), math.sqrt(self.m.shape[-1]) * G

    def safe_rate(self, rate: tf.Tensor) -> tf.Tensor:
        # tr(W^4)^(1/4) bounds the eigenvalues, and mostly spares finding them.
        bound = tf.reduce_max(tf.reduce_sum(tf.square(tf.matmul(self.W, self.W)), [1, 2])) ** 0.25
        return tf.cond(
            rate * bound <= 0.25, lambda: rate, lambda: _shrink(rate, tf.reduce_max(tf.linalg.eigvalsh(self.W)))
        )

    def step(self, rate: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The new q_mu and q_sqrt. With I - 2 r W = U U' and U upper triangular, the new L is L U^-T."""
        scaled_precision = tf.eye(self.L.shape[-1], dtype=tf.float64) - 2.0 * rate * self.W
        U = tf.reverse(tf.linalg.cholesky(tf.reverse(scaled_precision, [1, 2])), [1, 2])
        transposed = tf.linalg.triangular_solve(U, tf.linalg.matrix_transpose(self.L), lower=False)
        m = self.m + rate * tf.matmul(transposed, tf.matmul(transposed, self.a), transpose_a=True)
        return m[0] if m.shape[0] == 1 else tf.transpose(m[..., 0]), tf.linalg.matrix_transpose(transposed)


class _DiagonalGradient(NamedTuple):
    """The same, element by element; every field is [M, Q]."""

    m: tf.Tensor
    L: tf.Tensor
    a: tf.Tensor
    W: tf.Tensor

    @classmethod
    def at(cls, q_mu: tf.Tensor, q_sqrt: tf.Tensor, d_mu: tf.Tensor, d_sqrt: tf.Tensor) -> "_DiagonalGradient":
        return cls(q_mu, q_sqrt, d_mu, 0.5 * q_sqrt * d_sqrt)

    def in_fisher_metric(self) -> tuple[tf.Tensor, tf.Tensor]:
        return self.L * self.a, math.sqrt(2) * self.W

    def in_natural_parameters(self) -> tuple[tf.Tensor, tf.Tensor]:
        G = self.W / tf.square(self.L)
        return self.a - 2.0 * G * self.m, G

    def safe_rate(self, rate: tf.Tensor) -> tf.Tensor:
        return _shrink(rate, tf.reduce_max(self.W))

    def step(self, rate: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        L = self.L * tf.math.rsqrt(1.0 - 2.0 * rate * self.W)
        return self.m + rate * tf.square(L) * self.a, L


def _shrink(rate: tf.Tensor, largest_eigenvalue: tf.Tensor) -> tf.Tensor:
    """Where a step of size 1 would leave no valid covariance, go only so far that no variance more than doubles."""
    return tf.where(largest_eigenvalue < 0.5, rate, tf.minimum(rate, 0.25 / largest_eigenvalue))


def check_rate(rate: object) -> None:
    fixed = isinstance(rate, Real) and not isinstance(rate, bool) and 0 < float(rate) <= 1
    if not fixed and not (isinstance(rate, str) and rate in ADAPTIVE_RATES):
        raise ValueError(f"rate must be one of {ADAPTIVE_RATES} or a number in (0, 1], not {rate!r}.")


class NaturalGradient(Variational):
    """Trains the q(u) of GP layers in an optimiser's place. Each layer has a rate of its own.

    A step that would make a covariance invalid is shrunk. One that is not finite is refused: that layer and its rate
    stay as they were.

    :param layers: `FusedGPLayer`s of any covariance family, or stock `GPLayer`s. Those with a frozen q(u) are left out.
    :param rate: "kl" minimises the expected KL divergence to the full-batch step, "euclidean" is Ranganath's rate, and
        a number in (0, 1] is a fixed rate.
    """

    stale_passes = math.inf
    """After how many passes over the rows a gradient is stale, because other parameters have moved."""

    def __init__(self, layers: Sequence[GPLayer], rate: str | float = "kl", **kwargs: object) -> None:
        check_rate(rate)
        super().__init__(**{"name": "natural_gradient", **kwargs})
        self.rate = rate
        posteriors = [(layer.q_mu, layer.q_sqrt) for layer in layers if layer.q_mu.trainable and layer.q_sqrt.trainable]
        self._posteriors = lambda: posteriors  # hidden from Keras, which would count the layers' weights as ours
        sizes = [math.prod(q_mu.shape) + math.prod(q_sqrt.shape) for q_mu, q_sqrt in posteriors]
        adaptive = enumerate(sizes if rate in ADAPTIVE_RATES else [])
        self.adaptive_rates = [AdaptiveRate(size, name=f"rate_{index}") for index, size in adaptive]
        self.last_rates = tf.Variable(tf.zeros([len(sizes)], tf.float64), trainable=False, name="last_rates")
        """The size of each layer's last step, after any shrinking; 0 if it was refused."""

    @property
    def handled_variables(self) -> list[tf.Variable]:
        """The unconstrained q_mu and q_sqrt of each layer. No optimiser must touch them."""
        return [part.unconstrained_variable for posterior in self._posteriors() for part in posterior]

    def named_state(self) -> dict[str, tf.Variable]:
        named = own_variables(self, "natural_gradient")
        for index, rate in enumerate(self.adaptive_rates):
            named |= own_variables(rate, f"natural_gradient/layer_{index}")
        return named

    def update(self, gradients: Sequence[tf.Tensor], num_data: tf.Tensor, batch_rows: tf.Tensor) -> None:
        self.apply(gradients, num_data, self.stale_passes * num_data / tf.cast(batch_rows, tf.float64))

    def apply(self, gradients: Sequence[tf.Tensor | None], num_data: float, longest_window: float = math.inf) -> None:
        """Take one step, in replica context.

        :param gradients: this replica's share of the gradients of -ELBO / `num_data` in `handled_variables`.
        :param longest_window: after how many steps a gradient is stale because other parameters have moved.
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
        totals, rates, assignments, scale = all_reduce(shares), [], [], -tf.cast(num_data, tf.float64)
        for index in range(len(variables) // 2):
            rate, changes = self._step(index, totals[2 * index : 2 * index + 2], scale, longest_window)
            rates.append(rate)
            assignments += changes
        assign_mirrored([*assignments, (self.last_rates, tf.stack(rates))])

    def _step(
        self, index: int, gradients: Sequence[tf.Tensor], scale: tf.Tensor, longest_window: float
    ) -> tuple[tf.Tensor, list[Assignment]]:
        parameters = self._posteriors()[index]
        values, slopes = zip(*map(_constrained, parameters, gradients), strict=True)
        # An eigensolver raises on NaN, so a bad gradient is replaced before its step is refused.
        usable = _all_finite([*values, *(tf.square(scale * slope) for slope in slopes)])
        family = _DiagonalGradient if values[1].shape.rank == 2 else _DenseGradient
        gradient = family.at(*values, *(scale * slope for slope in slopes))
        gradient = gradient._replace(W=tf.where(usable, gradient.W, tf.zeros_like(gradient.W)))

        changes: list[Assignment] = []
        if self.rate in ADAPTIVE_RATES:
            parts = gradient.in_fisher_metric() if self.rate == "kl" else gradient.in_natural_parameters()
            adaptive = self.adaptive_rates[index]
            averages = adaptive.averages().including(tf.concat([tf.reshape(part, [-1]) for part in parts], 0))
            rate = gradient.safe_rate(tf.where(usable, averages.rate, tf.zeros_like(averages.rate)))
            changes += zip(adaptive.state, averages.after_step(rate, longest_window), strict=True)
        else:
            rate = gradient.safe_rate(tf.constant(self.rate, tf.float64))

        for parameter, new in zip(parameters, gradient.step(rate), strict=True):
            changes.append((parameter.unconstrained_variable, _unconstrained(parameter, tf.cast(new, parameter.dtype))))
        accepted = usable & _all_finite([new for _, new in changes])
        kept = [(variable, tf.where(accepted, new, variable)) for variable, new in changes]
        return tf.where(accepted, rate, tf.zeros_like(rate)), kept


def assign_mirrored(assignments: Sequence[Assignment]) -> None:
    """From replica context, give variables new values that are the same on every replica."""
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
    return tf.cast(value, tf.float64), tf.cast(tape.gradient(source, value, gradient), tf.float64)


def _all_finite(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.math.is_finite(tf.add_n([tf.cast(tf.reduce_sum(tensor), tf.float64) for tensor in tensors]))
