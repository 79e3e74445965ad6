"""The scaling of views and targets. It is part of the model, and done in float64 before any cast."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.scaling import Scaling
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.summary import ColumnSummary
from mvdgp_tf.keras import keras
from mvdgp_tf.layers.sparse import SparseRows

_SPARSE_ZERO_SHARE = 0.7
_COUNTS_WIDTH = 100
_ARRAYS = ("fill", "centre", "multiplier", "shift", "gain", "softening")
_Spread = Callable[[tf.Tensor], tf.Tensor]


class ViewScaler(keras.layers.Layer):
    """From a view's raw columns to those that its first GP layer reads. Until it is given a scaling it changes nothing.

    A category becomes one column per value. Then it applies a `Scaling` of this `form`: "linear", "squash" or "root".
    """

    def __init__(self, schema: ViewSchema, form: str = "linear", **kwargs: object) -> None:
        super().__init__(dtype="float64", autocast=False, **kwargs)
        self.schema, self.form, self.sources = schema, form, _sources(schema)
        """For each scaled column, the raw column that it comes from."""
        self.width = len(self.sources)
        for name in _ARRAYS:
            initial = np.full(() if name == "softening" else self.width, float(name in ("multiplier", "gain")))
            setattr(self, name, tf.Variable(initial, trainable=False, name=name))
        self.built = True

    @classmethod
    def of(cls, schema: ViewSchema, scaling: Scaling) -> "ViewScaler":
        scaler = cls(schema, "root" if scaling.root else "squash" if scaling.squash else "linear")
        if scaler.form == "linear":  # its two steps fold into one
            centre = scaling.centre + scaling.shift / np.where(scaling.multiplier == 0, np.inf, scaling.multiplier)
            ones = np.ones_like(centre)
            scaling = Scaling(scaling.fill, centre, scaling.multiplier * scaling.gain, 0 * ones, ones)
        for name in _ARRAYS:
            getattr(scaler, name).assign(getattr(scaling, name))
        return scaler

    @classmethod
    def adapted(cls, schema: ViewSchema, summary: ColumnSummary) -> "ViewScaler":
        """A scaling from column statistics alone, which a stream of any length can give.

        Columns are standardised. In a view that is mostly zeros they are divided by the size of their non-zero cells
        instead, since the standard deviation would blow up rare words. Wide, sparse counts get the "root" form, which
        makes distances behave like cosines.
        """
        is_sparse, sources = summary.zero_share > _SPARSE_ZERO_SHARE, _sources(schema)
        mean, std = summary.mean[sources], summary.std[sources]
        density = (summary.nonzero / np.maximum(summary.count, 1))[sources]
        unit = np.hypot(mean, std) / np.sqrt(np.maximum(density, 1e-12))  # the non-zero cells' root mean square
        zeros, ones = np.zeros_like(mean), np.ones_like(mean)
        if is_sparse and schema.width >= _COUNTS_WIDTH and not schema.categories and (summary.low >= 0).all():
            multiplier = (std > 0) / max(np.average(unit, weights=density + 1e-12), 1e-300)
            length = max(mean @ multiplier, 1e-12)
            return cls.of(
                schema, Scaling(mean, zeros, multiplier, zeros, length**0.5 * ones, False, True, 0.1 * length)
            )
        divisor = np.where(density < 0.5, unit, 2.0 * std) if is_sparse else std.copy()
        for position, totals in summary.category_counts.items():
            columns, shares = sources == position, totals / max(totals.sum(), 1.0)
            mean[columns], std[columns] = shares, np.sqrt(shares * (1 - shares))
            divisor[columns] = 1 if is_sparse else 0.5
        # A column that never varied says nothing, whatever it holds later.
        return cls.of(
            schema, Scaling(mean, mean, np.divide(1.0, divisor, out=zeros.copy(), where=std > 0), zeros, ones)
        )

    def get_config(self) -> dict[str, Any]:
        return {"schema": self.schema.get_config(), "form": self.form}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ViewScaler":
        form = config.get("form") or ("root" if config["counts"] else "linear")  # format 1 had two forms
        return cls(ViewSchema.from_config(config["schema"]), form)

    def call(self, raw: tf.Tensor, has_gaps: bool = True) -> tf.Tensor:
        """[N, raw width] to [N, width]. Rows that are known to have no gaps are spared the search for NaN."""
        return self._scaled(self.one_hot(raw), has_gaps, tf.convert_to_tensor, lambda x: tf.reduce_sum(x, 1, True))

    def of_sparse(self, raw: tf.SparseTensor, has_gaps: bool) -> SparseRows:
        """The same for a view without categories, from its stored cells and one row of zeros."""
        zeros = tf.zeros([self.width], tf.float64)
        cells, rows = SparseRows(raw.indices, raw.values, zeros, raw.dense_shape[0]), raw.indices[:, 0]

        def row_total(x: tf.Tensor) -> tf.Tensor:
            return tf.gather(tf.math.unsorted_segment_sum(x, rows, cells.count), rows)

        values = self._scaled(raw.values, has_gaps, cells.by_cell, row_total)
        offset = self._scaled(zeros, False, tf.convert_to_tensor, tf.ones_like)
        return replace(cells, values=values - cells.by_cell(offset), offset=offset)

    def _scaled(self, x: tf.Tensor, has_gaps: bool, spread: _Spread, row_total: _Spread) -> tf.Tensor:
        """`spread` takes a value for each column to the cells of x, and `row_total` gives each cell its row's sum."""
        if has_gaps:
            x = tf.where(tf.math.is_nan(x), spread(self.fill), x)
        if self.form == "root":
            x = tf.nn.relu(x * spread(self.multiplier))
            x = tf.sqrt(x / (row_total(x) + self.softening))
        else:
            x = (x - spread(self.centre)) * spread(self.multiplier)
        if self.form == "linear":
            return x
        return ((tf.asinh(x) if self.form == "squash" else x) - spread(self.shift)) * spread(self.gain)

    def one_hot(self, raw: tf.Tensor) -> tf.Tensor:
        """The raw columns, with a column per value in the place of each category's codes."""
        if not self.schema.categories:
            return raw
        x = tf.gather(raw, self.sources, axis=1)
        codes = np.arange(self.width) - np.searchsorted(self.sources, self.sources)
        categorical = np.isin(self.sources, list(self.schema.categories))
        return tf.where(categorical & ~tf.math.is_nan(x), tf.cast(tf.equal(x, codes.astype(float)), x.dtype), x)


def _sources(schema: ViewSchema) -> np.ndarray:
    repeats = [len(schema.categories.get(position, "-")) for position in range(schema.width)]
    return np.repeat(np.arange(schema.width), repeats)


class TargetScaler(keras.layers.Layer):
    """y = offset + scale * (what the likelihood sees). Until it is adapted it changes nothing."""

    def __init__(self, width: int, **kwargs: object) -> None:
        super().__init__(dtype="float64", autocast=False, **kwargs)
        self.offset = tf.Variable(np.zeros(width), trainable=False, name="offset")
        self.scale = tf.Variable(np.ones(width), trainable=False, name="scale")
        self.built = True

    def adapt(self, summary: ColumnSummary) -> None:
        self.offset.assign(summary.mean)
        # A target that never varied is predicted as that constant, whatever the layers say.
        self.scale.assign(np.where(summary.std > 0, summary.std, 1e-9 * np.maximum(np.abs(summary.mean), 1.0)))

    def standardise(self, y: tf.Tensor) -> tf.Tensor:
        return (y - self.offset) / self.scale

    def restore(self, standardised: tf.Tensor) -> tf.Tensor:
        return self.offset + self.scale * standardised
