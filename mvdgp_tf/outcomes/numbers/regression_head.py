"""The head that serves any GPflow likelihood of numbers. S counts samples, N rows, T targets and G quadrature nodes."""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow import likelihoods
from tensorflow_probability import distributions as tfd

from mvdgp_tf.layers.precision import precision
from mvdgp_tf.outcomes.base import Outcome
from mvdgp_tf.outcomes.expectations import LEAST_DENSITY, at_nodes, average, sum_known
from mvdgp_tf.outcomes.head import Head, Latent
from mvdgp_tf.outcomes.links import logarithmic_mean
from mvdgp_tf.outcomes.numbers.outcome import Numbers
from mvdgp_tf.private import scalar_log_prob


class Support(NamedTuple):
    """The values that y may take: in words, for the error message, and as a test of each cell."""

    words: str
    contains: Callable[[np.ndarray], np.ndarray]


class RegressionHead(Head, likelihood=likelihoods.Likelihood):
    """Any GPflow likelihood. Uncertainty is the variance of y, split into the mean variance given f and the rest."""

    outcome_class = Numbers
    support: ClassVar[Support] = Support("finite numbers", np.isfinite)

    def check_targets(self, y: np.ndarray) -> np.ndarray:
        if y.shape[1] != self.target_width:
            raise ValueError(f"y has {y.shape[1]} columns, but the model predicts {self.target_width}.")
        is_gap = np.isnan(y) & self._takes_gaps
        invalid = np.nonzero(~self.support.contains(y) & ~is_gap)[0]
        if len(invalid):
            name = type(self.likelihood).__name__
            raise ValueError(f"{name} takes {self.support.words}, but y is {y[invalid[0]]} at row {invalid[0]}.")
        return y

    def outcome(self, names: Sequence[object] | None = None) -> Outcome:
        return Numbers.of(self.targets.scale.numpy(), names)

    def expected_log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        return self._with_gaps(super().expected_log_density, average, f, y)

    def log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        def log_average(logs: tf.Tensor) -> tf.Tensor:
            return tf.math.log(average(tf.exp(logs)) + LEAST_DENSITY)

        return self._with_gaps(super().log_density, log_average, f, y)

    def point_log_density(self, f: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        if not self._takes_gaps:
            return super().point_log_density(f, y)
        return sum_known(lambda y: self._by_target(f, y), y, f.dtype)

    def given(self, f: tf.Tensor) -> tfd.Distribution:
        """Make p(y | f), which only sampling needs: GPflow's likelihoods can't draw y.

        :param f: the last layer's outputs, [..., T].
        :return: a distribution with that batch shape.
        """
        raise TypeError(f"Sampling y is not available for {type(self.likelihood).__name__}.")

    def sample(self, f: Latent, count: int, seed: int | tf.Tensor | None) -> tf.Tensor:
        """Draw from the predictive distribution.

        :param f: the last layer's Gaussian, in float64.
        :param count: of the draws.
        :param seed: as TFP takes it.
        :return: y in its own units, [count, N, T].
        """
        latent_seed, noise_seed = tfp.random.split_seed(seed)
        draws = normal_mixture(f.mean, tf.sqrt(f.variance)).sample(count, latent_seed)
        return self.targets.restore(self.given(draws).sample(seed=noise_seed))

    def moments(self, f: Latent) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Compute each sample's mean of y, and split its variance by the law of total variance.

        :param f: the last layer's Gaussian.
        :return: E[y], E[Var(y | f)] and Var(E[y | f]), [S, N, T] each, as the likelihood sees y.
        """
        mean, variance = self.ask_gpflow(self.likelihood.predict_mean_and_var, f)
        noise = self.ask_gpflow(self._expected_noise, f)
        return mean, noise, tf.nn.relu(variance - noise)

    def predict(self, f: Latent) -> tf.Tensor:
        return self.outputs(f)["mean"]

    def outputs(self, f: Latent) -> dict[str, tf.Tensor]:
        means, noise, spread = (tf.cast(part, tf.float64) for part in self.moments(f))
        mean = tf.reduce_mean(means, 0)
        squared_scale = tf.square(self.targets.scale)
        aleatoric = squared_scale * tf.reduce_mean(noise, 0)
        epistemic = squared_scale * tf.reduce_mean(spread + tf.square(means - mean), 0)
        mean = self.targets.restore(mean)
        return {"mean": mean, "variance": aleatoric + epistemic, "aleatoric": aleatoric, "epistemic": epistemic}

    def distribution(self, f: Latent) -> tfd.Distribution:
        return LikelihoodMixture(self, f)

    def mean_slopes(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        if self.scales_targets:
            return super().mean_slopes(start, end)
        return logarithmic_mean(start, end)  # counts and the like, whose link is exponential

    @property
    def _takes_gaps(self) -> bool:
        """Whether there are several targets, each with a density of its own."""
        return self.target_width > 1 and isinstance(self.likelihood, likelihoods.ScalarLikelihood)

    def _by_target(self, f: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        with precision(self.dtype):
            given = tf.cast(f, self.dtype)
            return tf.cast(scalar_log_prob(self.likelihood, given[..., :1], given, tf.cast(y, self.dtype)), f.dtype)

    def _with_gaps(
        self,
        of_whole_rows: Callable[[Latent, tf.Tensor], tf.Tensor],
        over_nodes: Callable[[tf.Tensor], tf.Tensor],
        f: Latent,
        y: tf.Tensor,
    ) -> tf.Tensor:
        """GPflow sums over a row's targets, so a row with gaps is integrated here, target by target."""
        if not self._takes_gaps:
            return of_whole_rows(f, y)
        nodes = tf.transpose(at_nodes(f.mean, f.variance), [3, 0, 1, 2])  # [G, S, N, T]

        def by_target(y: tf.Tensor) -> tf.Tensor:
            return over_nodes(tf.transpose(self._by_target(nodes, y), [1, 2, 3, 0]))

        unknown = tf.math.is_nan(y)
        with_gaps = sum_known(by_target, y, f.mean.dtype)
        whole = of_whole_rows(f, tf.where(unknown, tf.ones_like(y), y))
        return tf.where(tf.reduce_any(unknown, 1), with_gaps, whole)

    def _expected_noise(self, X: tf.Tensor, mean: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
        if not hasattr(self.likelihood, "quadrature"):
            return self.likelihood.conditional_variance(X, mean)
        return self.likelihood.quadrature(
            lambda f, X_: self.likelihood.conditional_variance(X_, f), mean, variance, X_=X
        )


def normal_mixture(mean: tf.Tensor, std: tf.Tensor) -> tfd.Distribution:
    """Mix the samples' normal distributions evenly.

    :param mean: [S, N, T].
    :param std: [S, N, T].
    :return: a distribution with batch shape [N] and event shape [T].
    """
    components = tfd.Normal(tf.transpose(mean, [1, 0, 2]), tf.transpose(std, [1, 0, 2]))
    even = tfd.Categorical(logits=tf.zeros(components.loc.shape[:2], tf.float64))
    return tfd.MixtureSameFamily(even, tfd.Independent(components, 1))


class LikelihoodMixture(tfp.distributions.Distribution):
    """The predictive mixture of any likelihood. TFP has a subclass define the methods with an underscore."""

    def __init__(self, head: RegressionHead, f: Latent) -> None:
        super().__init__(tf.float64, tfd.NOT_REPARAMETERIZED, False, True, parameters={}, name="LikelihoodMixture")
        self._head = head
        self._f = Latent(*(None if part is None else tf.cast(part, tf.float64) for part in f))

    def _batch_shape(self) -> tf.TensorShape:
        return self._f.mean.shape[1:2]

    def _batch_shape_tensor(self) -> tf.Tensor:
        return tf.constant(self._batch_shape())

    def _event_shape(self) -> tf.TensorShape:
        return tf.TensorShape([self._head.target_width])

    def _mean(self) -> tf.Tensor:
        return self._head.predict(self._f)

    def _variance(self) -> tf.Tensor:
        return self._head.outputs(self._f)["variance"]

    def _log_prob(self, y: tf.Tensor) -> tf.Tensor:
        shape = [*self._batch_shape(), *self._event_shape()]
        y += tf.zeros(shape, tf.float64)
        densities = [self._head.mixture_log_density(self._f, rows) for rows in tf.reshape(y, [-1, *shape])]
        return tf.reshape(densities, y.shape[:-1])

    def _sample_n(self, n: int, seed: int | tf.Tensor | None = None) -> tf.Tensor:
        return self._head.sample(self._f, n, seed)
