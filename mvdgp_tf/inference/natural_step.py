"""One natural-gradient step on a Gaussian q(u) (Hensman et al., 2013; Salimbeni, Eleftheriadis and Hensman, 2018).

For q = N(m, S) with S = L L', let a = dELBO/dm and G = dELBO/dS. A step of size r in the natural parameters is

    S^-1 <- S^-1 - 2 r G        m <- m + r S a, with the new S

Everything here works with W = L' G L, so that S is never formed or inverted. M counts inducing points, Q outputs, and
P distinct covariances: Q, or 1 if the outputs share one. All tensors are float64.
"""

import math
from typing import NamedTuple

import tensorflow as tf

# A step divides the variance along an eigenvector of W, with the eigenvalue w, by 1 - 2 r w.
_INVALID_STEP = 0.5
"""The r w from which no valid covariance is left."""
_DOUBLING_STEP = 0.25
"""The r w that doubles a variance."""


class DenseGradient(NamedTuple):
    """A q(u) with full covariances, and the bound's gradient there."""

    m: tf.Tensor  # [P, M, Q / P]
    L: tf.Tensor  # [P, M, M]
    a: tf.Tensor  # [P, M, Q / P]
    W: tf.Tensor  # [P, M, M], for one output

    @classmethod
    def at(cls, q_mu: tf.Tensor, q_sqrt: tf.Tensor, d_mu: tf.Tensor, d_sqrt: tf.Tensor) -> "DenseGradient":
        """Convert from a layer's parameters.

        :param q_mu: [M, Q].
        :param q_sqrt: [P, M, M].
        :param d_mu: the bound's gradient in `q_mu`.
        :param d_sqrt: its gradient in `q_sqrt`.
        :return: the same, grouped by covariance.
        """
        if q_sqrt.shape[0] == 1:
            m = q_mu[None]
            a = d_mu[None]
        else:
            m = tf.transpose(q_mu)[..., None]
            a = tf.transpose(d_mu)[..., None]
        # The Cholesky factor's chain rule: 2 W mirrors the lower triangle of L' dL.
        lower = tf.linalg.band_part(tf.matmul(q_sqrt, d_sqrt, transpose_a=True), -1, 0)
        mirrored = tf.linalg.set_diag(lower + tf.linalg.matrix_transpose(lower), tf.linalg.diag_part(lower))
        outputs_per_covariance = m.shape[-1]
        return cls(m, q_sqrt, a, mirrored / (2.0 * outputs_per_covariance))

    def in_fisher_metric(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Give the natural gradient g in coordinates where the Fisher matrix F is the identity.

        :return: two parts, whose squares add up to g' F g = a' S a + 2 tr(G S G S), summed over the outputs.
        """
        of_mean = tf.matmul(self.L, self.a, transpose_a=True)
        of_covariance = math.sqrt(2 * self.m.shape[-1]) * self.W
        return of_mean, of_covariance

    def in_natural_parameters(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Give the natural gradient in the natural parameters.

        :return: its two parts, a - 2 G m and G. A shared G is scaled so that its square counts once for each output.
        """
        half_solved = tf.linalg.triangular_solve(self.L, self.W, adjoint=True)
        G = tf.linalg.triangular_solve(self.L, tf.linalg.matrix_transpose(half_solved), adjoint=True)
        return self.a - 2.0 * tf.matmul(G, self.m), math.sqrt(self.m.shape[-1]) * G

    def safe_rate(self, rate: tf.Tensor) -> tf.Tensor:
        """Shrink a step that might leave no valid covariance.

        :param rate: the size that is wanted, [].
        :return: the size to take, [].
        """

        def shrunk() -> tf.Tensor:
            return _shrink(rate, tf.reduce_max(tf.linalg.eigvalsh(self.W)))

        # tr(W^4)^(1/4) bounds the eigenvalues, and mostly spares finding them.
        traces = tf.reduce_sum(tf.square(tf.matmul(self.W, self.W)), [1, 2])  # [P]
        bound = tf.reduce_max(traces) ** 0.25
        return tf.cond(rate * bound <= _DOUBLING_STEP, lambda: rate, shrunk)

    def step(self, rate: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Take the step. With I - 2 r W = U U' and U upper triangular, the new L is L U^-T.

        :param rate: r, from `safe_rate`.
        :return: the new q_mu [M, Q] and q_sqrt [P, M, M].
        """
        scaled_precision = tf.eye(self.L.shape[-1], dtype=tf.float64) - 2.0 * rate * self.W
        U = tf.reverse(tf.linalg.cholesky(tf.reverse(scaled_precision, [1, 2])), [1, 2])
        new_upper = tf.linalg.triangular_solve(U, tf.linalg.matrix_transpose(self.L), lower=False)
        m = self.m + rate * tf.matmul(new_upper, tf.matmul(new_upper, self.a), transpose_a=True)
        q_mu = m[0] if m.shape[0] == 1 else tf.transpose(m[..., 0])
        return q_mu, tf.linalg.matrix_transpose(new_upper)


class DiagonalGradient(NamedTuple):
    """`DenseGradient` for diagonal covariances, element by element."""

    m: tf.Tensor  # [M, Q]
    L: tf.Tensor  # [M, Q]
    a: tf.Tensor  # [M, Q]
    W: tf.Tensor  # [M, Q]

    @classmethod
    def at(cls, q_mu: tf.Tensor, q_sqrt: tf.Tensor, d_mu: tf.Tensor, d_sqrt: tf.Tensor) -> "DiagonalGradient":
        """Convert from a layer's parameters.

        :param q_mu: [M, Q].
        :param q_sqrt: the standard deviations, [M, Q].
        :param d_mu: the bound's gradient in `q_mu`.
        :param d_sqrt: its gradient in `q_sqrt`.
        :return: the same, with W in the place of `d_sqrt`.
        """
        return cls(q_mu, q_sqrt, d_mu, 0.5 * q_sqrt * d_sqrt)

    def in_fisher_metric(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Give the natural gradient in coordinates where the Fisher matrix is the identity.

        :return: its two parts, [M, Q] each.
        """
        return self.L * self.a, math.sqrt(2) * self.W

    def in_natural_parameters(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Give the natural gradient in the natural parameters.

        :return: its two parts, a - 2 G m and G, [M, Q] each.
        """
        G = self.W / tf.square(self.L)
        return self.a - 2.0 * G * self.m, G

    def safe_rate(self, rate: tf.Tensor) -> tf.Tensor:
        """Shrink a step that might leave no valid covariance.

        :param rate: the size that is wanted, [].
        :return: the size to take, [].
        """
        return _shrink(rate, tf.reduce_max(self.W))

    def step(self, rate: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Take the step.

        :param rate: r, from `safe_rate`.
        :return: the new q_mu and q_sqrt, [M, Q] each.
        """
        L = self.L * tf.math.rsqrt(1.0 - 2.0 * rate * self.W)
        m = self.m + rate * tf.square(L) * self.a
        return m, L


def _shrink(rate: tf.Tensor, largest_eigenvalue: tf.Tensor) -> tf.Tensor:
    """Where a step of size 1 would leave no valid covariance, go only so far that no variance more than doubles."""
    return tf.where(largest_eigenvalue < _INVALID_STEP, rate, tf.minimum(rate, _DOUBLING_STEP / largest_eigenvalue))
