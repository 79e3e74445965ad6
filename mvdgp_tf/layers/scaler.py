"""The scaling of views and targets. It is part of the model, and done in float64 before any cast."""

from typing import Any

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.summary import ColumnSummary
from mvdgp_tf.keras import keras

_SPARSE_ZERO_SHARE = 0.7
_COUNTS_WIDTH = 100
_NORM_SOFTENING = 0.1  # of the mean squared row norm: an almost empty row stays short


class ViewScaler(keras.layers.Layer):
    """From a view's raw columns to those that its first GP layer reads. Until it is adapted it changes nothing.

    - A NaN cell becomes its column's mean, and a category one column per value.
    - Columns are standardised. In a view that is mostly zeros they are divided by the size of their non-zero cells
      instead, since the standard deviation would blow up rare words.
    - `counts=True`, for wide and sparse views, takes square roots and brings rows to about the same length, which
      makes distances behave like cosines.
    """

    def __init__(self, schema: ViewSchema, counts: bool = False, **kwargs: object) -> None:
        super().__init__(dtype="float64", autocast=False, **kwargs)
        self.schema, self.counts = schema, counts
        repeats = np.ones(schema.width, int)
        for position, values in schema.categories.items():
            repeats[position] = len(values)
        self.sources = np.repeat(np.arange(schema.width), repeats)
        """For each scaled column, the raw column that it comes from."""
        self.width = len(self.sources)
        self.offset = tf.Variable(np.zeros(self.width), trainable=False, name="offset")
        self.multiplier = tf.Variable(np.ones(self.width), trainable=False, name="multiplier")
        self.row_norm = tf.Variable(np.float64(1.0), trainable=False, name="row_norm")
        self.built = True

    @classmethod
    def adapted(cls, schema: ViewSchema, summary: ColumnSummary) -> "ViewScaler":
        is_sparse = summary.zero_share > _SPARSE_ZERO_SHARE
        counts = is_sparse and schema.width >= _COUNTS_WIDTH and not schema.categories and (summary.low >= 0).all()
        scaler = cls(schema, bool(counts))
        mean, std = summary.mean[scaler.sources], summary.std[scaler.sources]
        density = (summary.nonzero / np.maximum(summary.count, 1))[scaler.sources]
        unit = np.hypot(mean, std) / np.sqrt(np.maximum(density, 1e-12))  # the non-zero cells' root mean square
        divisor = np.where(density < 0.5, unit, 2.0 * std) if is_sparse else std.copy()
        for position, totals in summary.category_counts.items():
            columns, shares = scaler.sources == position, totals / max(totals.sum(), 1.0)
            mean[columns], std[columns], divisor[columns] = (
                shares,
                np.sqrt(shares * (1 - shares)),
                1 if is_sparse else 0.5,
            )
        # A column that never varied says nothing, whatever it holds later.
        multiplier = np.divide(1.0, divisor, out=np.zeros_like(std), where=std > 0)
        if counts:
            multiplier = np.where(std > 0, 1.0 / max(np.average(unit, weights=density + 1e-12), 1e-300), 0.0)
            scaler.row_norm.assign(max(np.sum(mean * multiplier), 1e-12))
        scaler.offset.assign(mean)
        scaler.multiplier.assign(multiplier)
        return scaler

    def get_config(self) -> dict[str, Any]:
        return {"schema": self.schema.get_config(), "counts": self.counts}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ViewScaler":
        return cls(ViewSchema.from_config(config["schema"]), config["counts"])

    def call(self, raw: tf.Tensor, has_gaps: bool = True) -> tf.Tensor:
        """[N, raw width] to [N, width]. Rows that are known to have no gaps are spared the search for NaN."""
        x = self._one_hot(raw) if self.schema.categories else raw
        if has_gaps:
            x = tf.where(tf.math.is_nan(x), self.offset, x)
        if not self.counts:
            return (x - self.offset) * self.multiplier
        x = tf.nn.relu(x * self.multiplier)
        length = tf.reduce_sum(x, 1, keepdims=True) + _NORM_SOFTENING * self.row_norm
        return tf.sqrt(x * (self.row_norm / length))

    def _one_hot(self, raw: tf.Tensor) -> tf.Tensor:
        x = tf.gather(raw, self.sources, axis=1)
        codes = np.arange(self.width) - np.searchsorted(self.sources, self.sources)
        categorical = np.isin(self.sources, list(self.schema.categories))
        return tf.where(categorical & ~tf.math.is_nan(x), tf.cast(tf.equal(x, codes.astype(float)), x.dtype), x)


class TargetScaler(keras.layers.Layer):
    """y = offset + scale * (what the likelihood sees). Until it is adapted it changes nothing."""

    def __init__(self, width: int, **kwargs: object) -> None:
        super().__init__(dtype="float64", autocast=False, **kwargs)
        self.offset = tf.Variable(np.zeros(width), trainable=False, name="offset")
        self.scale = tf.Variable(np.ones(width), trainable=False, name="scale")
        self.built = True

    def adapt(self, summary: ColumnSummary) -> None:
        self.offset.assign(summary.mean)
        self.scale.assign(np.where(summary.std > 0, summary.std, 1.0))

    def standardise(self, y: tf.Tensor) -> tf.Tensor:
        return (y - self.offset) / self.scale

    def restore(self, standardised: tf.Tensor) -> tf.Tensor:
        return self.offset + self.scale * standardised

    def log_jacobian(self) -> tf.Tensor:
        """What turns a standardised row's log density into that of y."""
        return -tf.reduce_sum(tf.math.log(self.scale))
