"""What prediction calls in a GP layer's place: the same marginals, from factors that are computed once.

A posterior is a callable from inputs [S, N, D] to `Moments` [S, N, Q or 1], for S samples of N rows. It is a nest, so
that a traced function can take its tensors as arguments and outlive a change of the weights. M counts inducing points.
"""

from itertools import pairwise
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import tensorflow as tf
from gpflow.inducing_variables import InducingPoints, SharedIndependentInducingVariables
from gpflow.kernels import SharedIndependent
from gpflux.layers import GPLayer
from scipy import linalg

from mvdgp_tf import private
from mvdgp_tf.layers.equations import Moments, marginal_mean, marginal_variance
from mvdgp_tf.layers.features import Basis, KernelBasis, basis_of, sees_every_column
from mvdgp_tf.layers.mean_functions import PriorMean
from mvdgp_tf.layers.parameters import covariance_factors, value
from mvdgp_tf.layers.sparse import Input, SparseRows

Nest = TypeVar("Nest")

# A triangle is multiplied in bands of rows, which skips its zeros. More or thinner bands would skip few more of them.
_BAND_ROWS = 96
_MOST_BANDS = 8
_PRIOR_MARGIN = 1e-13
"""Keeps I - S positive definite, despite rounding, in directions where the data have left the prior as it was."""


class Posterior(Protocol):
    """A layer's marginals at fixed weights."""

    def __call__(self, x: tf.Tensor, /) -> Moments:
        """Evaluate the marginals.

        :param x: samples of the inputs, [S, N, D].
        :return: the means [S, N, Q] and variances [S, N, Q or 1].
        """


class FactorisedPosterior(NamedTuple):
    """The posterior of a layer that `shares_a_kernel`. It leaves no Cholesky in the graph."""

    basis: Basis
    q_mu: tf.Tensor  # [M, Q], or [S, M, Q] for samples of u
    factors: tf.Tensor | None  # None for samples of u, or if the basis has absorbed them
    prior_mean: PriorMean

    @classmethod
    def of(cls, layer: GPLayer, jitter: float) -> "FactorisedPosterior":
        """Factorise a layer at its present weights.

        :param layer: one that `shares_a_kernel`.
        :param jitter: added to the diagonal of Kuu.
        :return: its posterior, in float64.
        """
        basis = basis_of(layer.kernel.kernel, layer.inducing_variable.inducing_variable, jitter)
        q_mu = tf.cast(value(layer.q_mu), tf.float64)
        factors = tf.cast(covariance_factors(layer.q_sqrt), tf.float64)
        prior_mean = cast_tensors(PriorMean.of(layer.mean_function), tf.float64)
        return cls(basis, q_mu, factors, prior_mean)

    def diagonalised(self) -> "FactorisedPosterior":
        """Turn the basis so that a single full covariance becomes diagonal, which halves the work.

        :return: a posterior with the same marginals; this one, if it has no such covariance.
        """
        upper = self._single_factor()
        if upper is None:
            return self
        covariance = tf.matmul(upper, upper, transpose_a=True)  # [M, M]
        variances, axes = _eigh(covariance)
        whitening = tf.matmul(axes, self.basis.whitening, transpose_a=True)
        q_mu = tf.matmul(axes, self.q_mu, transpose_a=True)
        deviations = tf.sqrt(tf.nn.relu(variances))[:, None]  # [M, 1]
        return self._replace(basis=self.basis._replace(whitening=whitening), q_mu=q_mu, factors=deviations)

    def triangular(self) -> "FactorisedPosterior":
        """Fold the covariance into the basis, which leaves a third of the work. It needs float64.

        It serves a large layer whose one covariance S lies within the prior's, as an exact GP's does. With
        I - S = U U', the variance is k(x, x) - |U' L^-1 k|^2, and U' L^-1 is a triangle.

        :return: a posterior with the same marginals; this one, if it is not of that kind.
        """
        size = self.q_mu.shape[0]
        if not isinstance(self.basis, KernelBasis) or size < 2 * _BAND_ROWS:
            return self
        factor = self._single_factor()
        if factor is None or not _suits_lapack(factor):
            return self
        upper = factor.numpy()
        explained = (1.0 + _PRIOR_MARGIN) * np.eye(size) - upper.T @ upper  # I - S
        try:
            U = upper_cholesky(explained)
        except linalg.LinAlgError:
            return self
        triangle = linalg.blas.dtrmm(1.0, U, np.asarray(self.basis.whitening), trans_a=True)  # U' L^-1
        band_count = min(size // _BAND_ROWS, _MOST_BANDS)
        edges = np.linspace(0, size, band_count + 1).astype(int)
        bands = tuple(tf.constant(triangle[start:stop, :stop]) for start, stop in pairwise(edges))
        q_mu = tf.constant(linalg.solve_triangular(U, self.q_mu.numpy(), check_finite=False))
        return self._replace(basis=self.basis._replace(whitening=bands), q_mu=q_mu, factors=None)

    def mean_only(self) -> "FactorisedPosterior":
        """Fold `q_mu` into the basis, so that the cost is linear in the inducing points.

        :return: a posterior with the same mean, averaged over any samples of u. Its variance means nothing.
        """
        q_mu = self.q_mu if self.q_mu.shape.rank == 2 else tf.reduce_mean(self.q_mu, 0)
        size, outputs = q_mu.shape
        bands = tf.nest.flatten(self.basis.whitening)
        padded = [tf.pad(band, [(0, 0), (0, size - band.shape[1])]) for band in bands]
        weights = tf.matmul(q_mu, tf.concat(padded, 0), transpose_a=True)  # [Q, M]
        identity = tf.eye(outputs, dtype=q_mu.dtype)
        return self._replace(basis=self.basis._replace(whitening=weights), q_mu=identity, factors=None)

    def __call__(self, x: Input) -> Moments:
        """Evaluate equations 10 and 11.

        :param x: samples of the inputs, [S, N, D].
        :return: the means [S, N, Q] and variances [S, N, Q or 1].
        """
        samples = x.shape[0]
        rows = flatten(x)  # [S * N, D]
        A, prior = self.basis.features(rows)
        prior_mean = self.prior_mean(rows)
        variance = unflatten(marginal_variance(A, self.factors, prior), samples)
        if self.q_mu.shape.rank == 2:
            mean = unflatten(marginal_mean(A, self.q_mu, prior_mean), samples)
            return mean, variance
        # Each sample has its own u.
        if prior_mean is not None:
            prior_mean = unflatten(prior_mean, samples)
        mean = marginal_mean(unflatten(A, samples), self.q_mu, prior_mean)
        return mean, variance

    def _single_factor(self) -> tf.Tensor | None:
        """The transposed factor [M, M], if all outputs have the same full covariance."""
        if self.factors is None or self.factors.shape[:-2] != [1]:
            return None
        return self.factors[0]


def upper_cholesky(matrix: np.ndarray) -> np.ndarray:
    """Factorise a matrix as U U', where LAPACK offers only L L' and U' U.

    :param matrix: positive definite, [M, M].
    :return: the upper triangle U, [M, M].
    """
    return linalg.cholesky(matrix[::-1, ::-1], lower=True)[::-1, ::-1]


def _suits_lapack(matrix: tf.Tensor) -> bool:
    """LAPACK is many times faster than TensorFlow, but serves no graph or gradient."""
    return tf.executing_eagerly() and not private.is_recording() and bool(np.isfinite(matrix).all())


def _eigh(matrix: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    if not _suits_lapack(matrix):
        return tf.linalg.eigh(matrix)
    values, vectors = np.linalg.eigh(matrix)
    return tf.constant(values), tf.constant(vectors)


def shares_a_kernel(layer: GPLayer) -> bool:
    """Find out whether one Cholesky factorisation serves all of a layer's outputs.

    :param layer: a layer or an SVGP.
    :return: whether it is whitened, and its outputs share one kernel and one set of inducing points.
    """
    return (
        layer.whiten
        and type(layer.kernel) is SharedIndependent
        and sees_every_column(layer.kernel)
        and type(layer.inducing_variable) is SharedIndependentInducingVariables
        and type(layer.inducing_variable.inducing_variable) is InducingPoints
    )


def cast_tensors(nest: Nest, dtype: tf.DType | str) -> Nest:
    """Cast the tensors in a nest.

    :param nest: of tensors and other objects.
    :param dtype: the tensors' new dtype.
    :return: the same nest, with the other objects as they were.
    """
    return tf.nest.map_structure(lambda part: tf.cast(part, dtype) if isinstance(part, tf.Tensor) else part, nest)


def flatten(samples: Input) -> Input:
    """Put the samples end to end.

    :param samples: [S, N, D], or sparse rows.
    :return: [S * N, D], or the same sparse rows.
    """
    return samples if isinstance(samples, SparseRows) else tf.reshape(samples, [-1, samples.shape[-1]])


def unflatten(rows: tf.Tensor, samples: int) -> tf.Tensor:
    """Undo `flatten`.

    :param rows: [S * N, Q].
    :param samples: S.
    :return: [S, N, Q].
    """
    return tf.reshape(rows, [samples, -1, rows.shape[-1]])
