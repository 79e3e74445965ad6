"""Heads whose y is a grade, 0 to C - 1. S counts samples, N rows, Q outputs and G quadrature nodes."""

from abc import abstractmethod

import numpy as np
import tensorflow as tf
from gpflow import likelihoods

from mvdgp_tf.data.summary import TargetSummary
from mvdgp_tf.layers.parameters import on_log_scale, value
from mvdgp_tf.outcomes.base import Outcome
from mvdgp_tf.outcomes.classes.heads import ClassHead
from mvdgp_tf.outcomes.expectations import LEAST_DENSITY, Cubature, entropy, log_expectation
from mvdgp_tf.outcomes.grades.outcome import Grades
from mvdgp_tf.outcomes.head import Latent, WorkingTargets
from mvdgp_tf.outcomes.links import logarithmic_mean, relative_scales

_PRIOR_ROWS = 0.5  # of each grade, so that none is impossible
# Of the working targets for the linear and the quadratic contrast. The second is mostly noise, and the outputs share
# their kernels, so it must have little say in tuning them.
_TARGET_SIZES = np.array([1.0, 0.4])
_MATCHING_STEPS = 10


class OrdinalContrasts(likelihoods.QuadratureLikelihood):
    """p(y = c | f) is proportional to base_c exp(contrasts_c f): adjacent-category logits (Agresti, 2010, chapter 4).

    The first output moves a row up the grades. The second moves it to both ends or to the middle, so that what tells
    the low grades apart need not be what tells the high ones apart.

    :param base: the grades' relative chances at an f of 0, [C].
    :param contrasts: [C, Q].
    """

    def __init__(self, base: np.ndarray, contrasts: np.ndarray) -> None:
        self.contrasts = np.asarray(contrasts)
        super().__init__(input_dim=None, latent_dim=self.contrasts.shape[1], observation_dim=1)
        self.base = on_log_scale(tf.convert_to_tensor(base))

    @property
    def num_bins(self) -> int:
        """C, under the name that GPflow's `Ordinal` has for it."""
        return len(self.contrasts)

    def log_probabilities(self, f: tf.Tensor, base: tf.Tensor | None = None) -> tf.Tensor:
        """Compute log p(y | f) for every grade.

        :param f: [..., N, Q].
        :param base: to use in place of its own, [N, C].
        :return: [..., N, C].
        """
        log_base = tf.cast(tf.math.log(value(self.base) if base is None else base), f.dtype)
        return tf.nn.log_softmax(log_base + tf.matmul(f, tf.constant(self.contrasts.T, f.dtype)))

    def _log_prob(self, X: tf.Tensor, F: tf.Tensor, Y: tf.Tensor) -> tf.Tensor:
        is_actual = tf.cast(tf.equal(Y, tf.range(self.num_bins, dtype=Y.dtype)), F.dtype)
        return tf.reduce_sum(is_actual * self.log_probabilities(F), -1)


class GradesHead(ClassHead):
    """What the two likelihoods share. Expectations over f are by quadrature."""

    outcome_class = Grades
    outputs_compete = False

    @classmethod
    def latent_width(cls, likelihood: likelihoods.Likelihood, targets: int) -> int:
        return likelihood.latent_dim or 1

    @classmethod
    def check_likelihood(cls, likelihood: str | likelihoods.Likelihood, outcome: Outcome) -> None:
        count = len(outcome.names)
        if not isinstance(likelihood, str) and likelihood.num_bins != count:
            raise ValueError(f"y has {count} grades, so the likelihood needs {count - 1} bin edges.")

    @property
    def num_classes(self) -> int:
        return self.likelihood.num_bins

    def expected_log_density(self, f: Latent, y: tf.Tensor) -> tf.Tensor:
        return self._rule.average(self.point_log_density(self._at_nodes(f), y))

    def probabilities(self, f: Latent) -> tf.Tensor:
        return self._rule.average(tf.exp(self._log_probabilities(self._at_nodes(f))))

    def expected_entropy(self, f: Latent) -> tf.Tensor:
        return self._rule.average(entropy(tf.exp(self._log_probabilities(self._at_nodes(f)))))

    def slopes(self, start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # As under any softmax, end - start = L (the logits - their L-weighted mean), with L their logarithmic mean.
        L = logarithmic_mean(start, end)  # [N, C]
        centres = L @ self._contrasts / L.sum(1, keepdims=True)  # [N, Q]
        directions = L.T[..., None] * (self._contrasts[:, None] - centres)  # [C, N, Q]
        return directions, np.tile(np.eye(self.num_classes), (len(end), 1, 1))

    @property
    def _rule(self) -> Cubature:
        return Cubature.of(self.width)

    def _at_nodes(self, f: Latent) -> tf.Tensor:
        return self._rule.place(f.mean, tf.sqrt(f.variance))  # [G, S, N, Q]

    @property
    @abstractmethod
    def _contrasts(self) -> np.ndarray:
        """[C, Q]: the slopes of the grades' logits in f."""


class ContrastsHead(GradesHead, name="ordinal", likelihood=OrdinalContrasts, pooled=True):
    """The contrasts are orthogonal polynomials in the grades' ranks, and the learners predict a row's values of them.

    Its positive parameters in stacking are the base, and then a scale for each contrast.
    """

    @classmethod
    def default_likelihood(cls, y: TargetSummary) -> likelihoods.Likelihood:
        if not y.std.any():
            raise ValueError("y has only one grade, so there is nothing to tell apart.")
        codes = np.maximum(y.sample[:, 0], 0).astype(int)  # `check_targets` refuses what this changes
        shares = _shares(np.bincount(codes, minlength=max(int(y.high[0]), 1) + 1))
        return OrdinalContrasts(shares, _orthogonal_polynomials(shares))

    def working_targets(self, y: np.ndarray, weights: np.ndarray) -> WorkingTargets:
        counts = self._class_counts(y, weights)
        by_grade = (self._contrasts - counts @ self._contrasts / counts.sum()) * _TARGET_SIZES[: self.width]
        noise = np.r_[_shares(counts), np.ones(self.width)]
        return WorkingTargets(lambda y: by_grade[y[:, 0].astype(int)], np.zeros(self.width), noise)

    def stacking_log_density(
        self, mean: tf.Tensor, std: tf.Tensor | None, noise: tf.Tensor, y: np.ndarray, smoothing: float
    ) -> tf.Tensor:
        base = noise[:, : self.num_classes]
        scales = relative_scales(noise[:, self.num_classes :])
        log_probabilities = log_expectation(
            lambda f: self.likelihood.log_probabilities(scales * f, base), mean, std, is_joint=True
        )
        targets = (1 - smoothing) * np.eye(self.num_classes)[y[:, 0].astype(int)] + smoothing / self.num_classes
        return tf.reduce_sum(targets * log_probabilities, 1)

    @classmethod
    def set_noise(cls, likelihood: likelihoods.Likelihood, noise: np.ndarray) -> None:
        super().set_noise(likelihood, noise[: likelihood.num_bins])
        likelihood.contrasts = likelihood.contrasts * relative_scales(noise[likelihood.num_bins :]).numpy()

    def output_for_no_view(self, f: Latent, y: np.ndarray, weights: np.ndarray, step: float) -> np.ndarray:
        """The mean at which the contrasts are on average what they are in training, by Fisher scoring."""
        shares = _shares(self._class_counts(y, weights))
        information = np.atleast_2d(np.cov(self._contrasts.T, aweights=shares, bias=True))
        mean = f.mean.numpy()[0, 0]
        for _ in range(_MATCHING_STEPS):
            predicted = self._unweighted(f._replace(mean=tf.constant(mean[None, None]))).numpy()[0]
            mean = mean + np.linalg.solve(information, (shares - predicted) @ self._contrasts)
        return mean

    @property
    def _contrasts(self) -> np.ndarray:
        return self.likelihood.contrasts

    def _log_probabilities(self, f: tf.Tensor) -> tf.Tensor:
        return self.likelihood.log_probabilities(f)


class ProbitHead(GradesHead, likelihood=likelihoods.Ordinal):
    """GPflow's cumulative probit (Chu and Ghahramani, 2005). Its own gradient is NaN: it divides an infinite edge."""

    @property
    def _contrasts(self) -> np.ndarray:
        """Those of a normal density at the middle of each bin, which is close enough to share an effect out."""
        edges = np.pad(self.likelihood.bin_edges, 1, "edge")
        sigma = float(self.likelihood.sigma.numpy())
        middles = (edges[:-1] + edges[1:]) / 2 + sigma * np.r_[-1.0, np.zeros(self.num_classes - 2), 1.0]
        return middles[:, None] / sigma**2

    def _log_probabilities(self, f: tf.Tensor) -> tf.Tensor:
        margins = (self.likelihood.bin_edges - f) / tf.cast(value(self.likelihood.sigma), f.dtype)
        below = 0.5 + 0.5 * tf.math.erf(margins / 2**0.5)
        zeros = tf.zeros_like(below[..., :1])
        chances = tf.concat([below, zeros + 1.0], -1) - tf.concat([zeros, below], -1)
        return tf.math.log(tf.nn.relu(chances) + LEAST_DENSITY)


def _shares(counts: np.ndarray) -> np.ndarray:
    return (counts + _PRIOR_ROWS) / np.sum(counts + _PRIOR_ROWS)


def _orthogonal_polynomials(shares: np.ndarray) -> np.ndarray:
    """[C, Q]: of each grade's mean rank, with a mean of 0 and a variance of 1 under these shares."""
    ranks = shares.cumsum() - shares / 2
    powers = np.vander(ranks, min(len(shares), len(_TARGET_SIZES) + 1), increasing=True)
    roots = np.sqrt(shares)[:, None]
    basis, triangle = np.linalg.qr(roots * powers)
    return (basis * np.sign(triangle.diagonal()) / roots)[:, 1:]
