"""What prediction calls in a GP layer's place: the same marginals, from factors that are computed once.

A posterior is a callable from inputs [S, N, D] to `Moments` [S, N, Q or 1], for S samples of N rows. It is a nest, so
that a traced function can take its tensors as arguments and outlive a change of the weights.
"""

from itertools import pairwise
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import tensorflow as tf
from gpflow.inducing_variables import InducingPoints, SharedIndependentInducingVariables
from gpflow.kernels import SharedIndependent
from gpflux.layers import GPLayer
from scipy import linalg
from tensorflow.python.eager.record import could_possibly_record

from mvdgp_tf.layers.equations import Moments, marginal_mean, marginal_variance
from mvdgp_tf.layers.features import Basis, KernelBasis, basis_of, sees_every_column
from mvdgp_tf.layers.mean_functions import PriorMean
from mvdgp_tf.layers.parameters import covariance_factors, value
from mvdgp_tf.layers.sparse import Input, SparseRows

Nest = TypeVar("Nest")

_BAND_ROWS, _MOST_BANDS = 96, 8


class Posterior(Protocol):
    def __call__(self, x: tf.Tensor, /) -> Moments: ...


class FactorisedPosterior(NamedTuple):
    """The posterior of a layer that `shares_a_kernel`. It leaves no Cholesky in the graph."""

    basis: Basis
    q_mu: tf.Tensor  # [M, Q], or [S, M, Q] for samples of u
    factors: tf.Tensor | None  # None for samples of u, or if the basis has absorbed them
    prior_mean: PriorMean

    @classmethod
    def of(cls, layer: GPLayer, jitter: float) -> "FactorisedPosterior":
        """In float64."""
        basis = basis_of(layer.kernel.kernel, layer.inducing_variable.inducing_variable, jitter)
        parts = (value(layer.q_mu), covariance_factors(layer.q_sqrt), PriorMean.of(layer.mean_function))
        return cls(basis, *cast_tensors(parts, tf.float64))

    def diagonalised(self) -> "FactorisedPosterior":
        """With the basis turned so that a single full covariance becomes diagonal, which halves the work."""
        if self.factors is None or self.factors.shape[:-2] != [1]:
            return self
        variances, axes = _eigh(tf.matmul(self.factors[0], self.factors[0], transpose_a=True))
        basis = self.basis._replace(whitening=tf.matmul(axes, self.basis.whitening, transpose_a=True))
        q_mu, factors = tf.matmul(axes, self.q_mu, transpose_a=True), tf.sqrt(tf.nn.relu(variances))[:, None]
        return self._replace(basis=basis, q_mu=q_mu, factors=factors)

    def triangular(self) -> "FactorisedPosterior":
        """A third of the work, for a large layer whose one covariance S lies within the prior's, as a pooled view's.

        With I - S = U U', the variance is k(x, x) - |U' L^-1 k|^2, and U' L^-1 is a triangle. It needs float64.
        """
        factors, size = self.factors, self.q_mu.shape[0]
        if factors is None or factors.shape[:-2] != [1] or not isinstance(self.basis, KernelBasis):
            return self
        if size < 2 * _BAND_ROWS or not _suits_lapack(factors):
            return self
        upper = factors.numpy()[0]
        explained = (1.0 + 1e-13) * np.eye(size) - upper.T @ upper
        try:
            U = linalg.cholesky(explained[::-1, ::-1], lower=True)[::-1, ::-1]
        except linalg.LinAlgError:
            return self
        triangle = linalg.blas.dtrmm(1.0, U, np.asarray(self.basis.whitening), trans_a=True)
        stops = np.linspace(0, size, min(size // _BAND_ROWS, _MOST_BANDS) + 1).astype(int)
        bands = tuple(tf.constant(triangle[start:stop, :stop]) for start, stop in pairwise(stops))
        q_mu = tf.constant(linalg.solve_triangular(U, self.q_mu.numpy(), check_finite=False))
        return self._replace(basis=self.basis._replace(whitening=bands), q_mu=q_mu, factors=None)

    def mean_only(self) -> "FactorisedPosterior":
        """The same mean at a cost that is linear in the inducing points. Its variance means nothing."""
        q_mu = self.q_mu if self.q_mu.shape.rank == 2 else tf.reduce_mean(self.q_mu, 0)
        bands = tf.nest.flatten(self.basis.whitening)
        whitening = tf.concat([tf.pad(band, [(0, 0), (0, q_mu.shape[0] - band.shape[1])]) for band in bands], 0)
        basis = self.basis._replace(whitening=tf.matmul(q_mu, whitening, transpose_a=True))
        return self._replace(basis=basis, q_mu=tf.eye(q_mu.shape[1], dtype=q_mu.dtype), factors=None)

    def __call__(self, x: Input) -> Moments:
        samples, rows = x.shape[0], flatten(x)
        (A, prior), prior_mean = self.basis.features(rows), self.prior_mean(rows)
        variance = unflatten(marginal_variance(A, self.factors, prior), samples)
        if self.q_mu.shape.rank == 2:
            return unflatten(marginal_mean(A, self.q_mu, prior_mean), samples), variance
        prior_mean = None if prior_mean is None else unflatten(prior_mean, samples)
        return marginal_mean(unflatten(A, samples), self.q_mu, prior_mean), variance


def _suits_lapack(matrix: tf.Tensor) -> bool:
    """LAPACK is many times faster than TensorFlow, but serves no graph or gradient."""
    return tf.executing_eagerly() and not could_possibly_record() and bool(np.isfinite(matrix).all())


def _eigh(matrix: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    if not _suits_lapack(matrix):
        return tf.linalg.eigh(matrix)
    values, vectors = np.linalg.eigh(matrix)
    return tf.constant(values), tf.constant(vectors)


def shares_a_kernel(layer: GPLayer) -> bool:
    """Whether the layer is whitened, and its outputs share one kernel and one set of inducing points."""
    return (
        layer.whiten
        and type(layer.kernel) is SharedIndependent
        and sees_every_column(layer.kernel)
        and type(layer.inducing_variable) is SharedIndependentInducingVariables
        and type(layer.inducing_variable.inducing_variable) is InducingPoints
    )


def cast_tensors(nest: Nest, dtype: tf.DType | str) -> Nest:
    return tf.nest.map_structure(lambda part: tf.cast(part, dtype) if isinstance(part, tf.Tensor) else part, nest)


def flatten(samples: Input) -> Input:
    """[S, N, D] to [S * N, D]."""
    return samples if isinstance(samples, SparseRows) else tf.reshape(samples, [-1, samples.shape[-1]])


def unflatten(rows: tf.Tensor, samples: int) -> tf.Tensor:
    """[S * N, Q] to [S, N, Q]."""
    return tf.reshape(rows, [samples, -1, rows.shape[-1]])
