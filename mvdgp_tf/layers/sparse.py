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
        """That of the values."""
        return self.values.dtype

    @property
    def shape(self) -> tf.TensorShape:
        """As one sample of the rows, [1, None, D]."""
        return tf.TensorShape([1, None, *self.offset.shape])

    @property
    def cells(self) -> tf.SparseTensor:
        """The matrix without its offset, [N, D]."""
        return tf.SparseTensor(self.places, self.values, tf.stack([self.count, self.offset.shape[0]]))

    def cast(self, dtype: tf.DType | str) -> "SparseRows":
        """Change the dtype.

        :param dtype: the new one.
        :return: the same rows in it.
        """
        return replace(self, values=tf.cast(self.values, dtype), offset=tf.cast(self.offset, dtype))

    def __mul__(self, factors: tf.Tensor) -> "SparseRows":
        """Scale the columns.

        :param factors: one for each column, [D], or one for all.
        :return: the scaled rows.
        """
        factors = tf.broadcast_to(factors, self.offset.shape)
        return replace(self, values=self.values * self.by_cell(factors), offset=self.offset * factors)

    def by_cell(self, columns: tf.Tensor) -> tf.Tensor:
        """Look up each stored cell's column.

        :param columns: a value for each column, [D].
        :return: a value for each stored cell, [Z].
        """
        return tf.gather(columns, self.places[:, 1])

    def squared(self) -> "SparseRows":
        """Square each element: (cell + offset)^2 = cell (cell + 2 offset) + offset^2.

        :return: the squares, which are as sparse.
        """
        values = self.values * (self.values + 2.0 * self.by_cell(self.offset))
        return replace(self, values=values, offset=tf.square(self.offset))

    def row_sums(self) -> tf.Tensor:
        """Add up each row.

        :return: the sums, [N, 1].
        """
        stored = tf.math.unsorted_segment_sum(self.values, self.places[:, 0], self.count)
        return stored[:, None] + tf.reduce_sum(self.offset)


Input: TypeAlias = "tf.Tensor | SparseRows"
"""Rows [N, D], or samples of them [S, N, D]. Sparse rows stand for one sample."""


def as_dense(x: Input) -> tf.Tensor:
    """Fill in the zeros, for whatever has no sparse route.

    :param x: dense or sparse rows.
    :return: dense rows as they are, and sparse ones as a tensor [N, D].
    """
    if not isinstance(x, SparseRows):
        return x
    cells = tf.scatter_nd(x.places, x.values, x.cells.dense_shape)
    return tf.ensure_shape(cells, [None, *x.offset.shape]) + x.offset


def product(x: Input, matrix: tf.Tensor, transposed: bool = False) -> tf.Tensor:
    """Multiply rows by a matrix.

    :param x: dense or sparse rows, [N, D].
    :param matrix: [D, K].
    :param transposed: whether the matrix is given as [K, D].
    :return: the product, [N, K].
    """
    if not isinstance(x, SparseRows):
        return tf.matmul(x, matrix, transpose_b=transposed)
    of_cells = tf.sparse.sparse_dense_matmul(x.cells, matrix, adjoint_b=transposed)  # [N, K]
    of_offset = tf.matmul(x.offset[None], matrix, transpose_b=transposed)  # [1, K]
    return tf.ensure_shape(of_cells, [None, of_offset.shape[1]]) + of_offset


def weighted_sums(weights: tf.Tensor, x: Input) -> tf.Tensor:
    """Add up the rows, once with each column of weights.

    :param weights: [N, K].
    :param x: dense or sparse rows, [N, D].
    :return: weights' x, [K, D].
    """
    if not isinstance(x, SparseRows):
        return tf.matmul(weights, x, transpose_a=True)
    of_cells = tf.transpose(tf.sparse.sparse_dense_matmul(x.cells, weights, adjoint_a=True))  # [K, D]
    of_offset = tf.reduce_sum(weights, 0)[:, None] * x.offset  # [K, D]
    return of_offset + tf.ensure_shape(of_cells, [weights.shape[1], *x.offset.shape])
