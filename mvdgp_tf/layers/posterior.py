"""What prediction calls in a GP layer's place: the same marginals, from factors that are computed once.

A posterior is a callable from inputs [S, N, D] to `Moments` [S, N, Q or 1], for S samples of N rows. It is a nest, so
that a traced function can take its tensors as arguments and outlive a change of the weights.
"""

from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import tensorflow as tf
from gpflow.inducing_variables import InducingPoints, SharedIndependentInducingVariables
from gpflow.kernels import SharedIndependent
from gpflux.layers import GPLayer
from tensorflow.python.eager.record import could_possibly_record

from mvdgp_tf.layers.equations import Moments, marginal_mean, marginal_variance
from mvdgp_tf.layers.features import Basis, basis_of, sees_every_column
from mvdgp_tf.layers.mean_functions import PriorMean
from mvdgp_tf.layers.parameters import covariance_factors, value
from mvdgp_tf.layers.sparse import Input, SparseRows

Nest = TypeVar("Nest")


class Posterior(Protocol):
    def __call__(self, x: tf.Tensor, /) -> Moments: ...


class FactorisedPosterior(NamedTuple):
    """The posterior of a layer that `shares_a_kernel`. It leaves no Cholesky in the graph."""

    basis: Basis
    q_mu: tf.Tensor  # [M, Q], or [S, M, Q] for samples of u
    factors: tf.Tensor | None  # None for samples of u
    prior_mean: PriorMean

    @classmethod
    def of(cls, layer: GPLayer, jitter: float, diagonalise: bool = False) -> "FactorisedPosterior":
        """In float64. With `diagonalise`, the basis is turned so that a single full covariance becomes diagonal."""
        basis = basis_of(layer.kernel.kernel, layer.inducing_variable.inducing_variable, jitter)
        parts = (value(layer.q_mu), covariance_factors(layer.q_sqrt), PriorMean.of(layer.mean_function))
        q_mu, factors, prior_mean = cast_tensors(parts, tf.float64)
        if diagonalise and factors.shape[:-2] == [1]:
            variances, axes = _eigh(tf.matmul(factors[0], factors[0], transpose_a=True))
            basis = basis._replace(whitening=tf.matmul(axes, basis.whitening, transpose_a=True))
            q_mu, factors = tf.matmul(axes, q_mu, transpose_a=True), tf.sqrt(tf.nn.relu(variances))[:, None]
        return cls(basis, q_mu, factors, prior_mean)

    def mean_only(self) -> "FactorisedPosterior":
        """The same mean at a cost that is linear in the inducing points. Its variance means nothing."""
        q_mu = self.q_mu if self.q_mu.shape.rank == 2 else tf.reduce_mean(self.q_mu, 0)
        basis = self.basis._replace(whitening=tf.matmul(q_mu, self.basis.whitening, transpose_a=True))
        return self._replace(basis=basis, q_mu=tf.eye(q_mu.shape[1], dtype=q_mu.dtype), factors=None)

    def __call__(self, x: Input) -> Moments:
        samples, rows = x.shape[0], flatten(x)
        (A, prior), prior_mean = self.basis.features(rows), self.prior_mean(rows)
        variance = unflatten(marginal_variance(A, self.factors, prior), samples)
        if self.q_mu.shape.rank == 2:
            return unflatten(marginal_mean(A, self.q_mu, prior_mean), samples), variance
        prior_mean = None if prior_mean is None else unflatten(prior_mean, samples)
        return marginal_mean(unflatten(A, samples), self.q_mu, prior_mean), variance


def _eigh(matrix: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """By LAPACK, which is many times faster, unless a graph or a gradient needs TensorFlow's."""
    if not tf.executing_eagerly() or could_possibly_record() or not np.isfinite(matrix).all():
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
