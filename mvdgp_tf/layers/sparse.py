"""A scaled sparse view, on its way to the first product. N counts rows, D columns and Z stored cells."""

from dataclasses import dataclass, replace
from typing import TypeAlias

import tensorflow as tf


@dataclass(frozen=True, eq=False)
class SparseRows:
    """The matrix `cells + offset`, [N, D]. Scaling moves a column's zeros, so what they become is kept apart."""

    places: tf.Tensor  # [Z, 2], row and column
    values: tf.Tensor  # [Z]
    offset: tf.Tensor  # [D]
    count: tf.Tensor  # N

    @property
    def dtype(self) -> tf.DType:
        return self.values.dtype

    @property
    def shape(self) -> tf.TensorShape:
        """As samples."""
        return tf.TensorShape([1, None, *self.offset.shape])

    def cast(self, dtype: tf.DType | str) -> "SparseRows":
        return replace(self, values=tf.cast(self.values, dtype), offset=tf.cast(self.offset, dtype))

    def __mul__(self, factors: tf.Tensor) -> "SparseRows":
        """With a factor for each column, [D], or one for all."""
        factors = tf.broadcast_to(factors, self.offset.shape)
        return replace(self, values=self.values * self.by_cell(factors), offset=self.offset * factors)

    def by_cell(self, columns: tf.Tensor) -> tf.Tensor:
        """From a value for each column, [D], to one for each stored cell, [Z]."""
        return tf.gather(columns, self.places[:, 1])

    def squared(self) -> "SparseRows":
        values = self.values * (self.values + 2.0 * self.by_cell(self.offset))
        return replace(self, values=values, offset=tf.square(self.offset))

    def row_sums(self) -> tf.Tensor:
        """[N, 1]."""
        stored = tf.math.unsorted_segment_sum(self.values, self.places[:, 0], self.count)
        return stored[:, None] + tf.reduce_sum(self.offset)

    @property
    def cells(self) -> tf.SparseTensor:
        return tf.SparseTensor(self.places, self.values, tf.stack([self.count, self.offset.shape[0]]))


Input: TypeAlias = "tf.Tensor | SparseRows"
"""Rows [N, D], or samples of them [S, N, D]. Sparse rows stand for one sample."""


def as_dense(x: Input) -> tf.Tensor:
    """[N, D], for whatever has no sparse route."""
    if not isinstance(x, SparseRows):
        return x
    return tf.ensure_shape(tf.scatter_nd(x.places, x.values, x.cells.dense_shape), [None, *x.offset.shape]) + x.offset


def product(x: Input, matrix: tf.Tensor, transposed: bool = False) -> tf.Tensor:
    """x times a matrix [D, K], or one that is given `transposed`; [N, K]."""
    if not isinstance(x, SparseRows):
        return tf.matmul(x, matrix, transpose_b=transposed)
    stored = tf.sparse.sparse_dense_matmul(x.cells, matrix, adjoint_b=transposed)
    shift = tf.matmul(x.offset[None], matrix, transpose_b=transposed)
    return tf.ensure_shape(stored, [None, shift.shape[1]]) + shift


def weighted_sums(weights: tf.Tensor, x: Input) -> tf.Tensor:
    """The rows of x added up with each column of `weights` [N, K]; [K, D]."""
    if not isinstance(x, SparseRows):
        return tf.matmul(weights, x, transpose_a=True)
    stored = tf.transpose(tf.sparse.sparse_dense_matmul(x.cells, weights, adjoint_a=True))
    return tf.reduce_sum(weights, 0)[:, None] * x.offset + tf.ensure_shape(stored, [weights.shape[1], *x.offset.shape])
