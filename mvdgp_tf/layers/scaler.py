"""The scaling of views and targets. It is part of the model, and done in float64 before any cast."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from mvdgp_tf.data.one_hot import one_hot, source_columns
from mvdgp_tf.data.scaling import Operations, Scaling
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.summary import ColumnSummary
from mvdgp_tf.keras import keras
from mvdgp_tf.layers.screen import IN_TENSORFLOW
from mvdgp_tf.layers.sparse import SparseRows

_SPARSE_ZERO_SHARE = 0.7
_COUNTS_WIDTH = 100  # a sparse view of fewer columns is unlikely to be a bag of words
_SOFTENING = 0.1  # of the mean row sum: an almost empty row stays short
_TINY = 1e-12  # keeps a view without any non-zero cell from dividing by zero
_CONSTANT_TARGET_SCALE = 1e-9  # of its size: the prediction is then that constant, whatever the layers give
_PER_COLUMN = ("fill", "centre", "multiplier", "shift", "gain")
_DENSE = Operations(tf.asinh, tf.nn.relu, tf.sqrt, lambda x: tf.reduce_sum(x, 1, keepdims=True))


class ViewScaler(keras.layers.Layer):
    """From a view's raw columns to those that its first GP layer reads. Until it is given a scaling it changes nothing.

    A category becomes one column per value. Then a `Scaling` is applied.

    :param schema: the view's.
    :param form: that of the scaling: "linear", "squash" or "root".
    """

    def __init__(self, schema: ViewSchema, form: str = "linear", **kwargs: object) -> None:
        super().__init__(dtype="float64", autocast=False, **kwargs)
        self.schema = schema
        self.form = form
        self.sources = source_columns(schema)
        """For each scaled column, the raw column that it comes from."""
        self.width = len(self.sources)
        self.fill = tf.Variable(np.zeros(self.width), trainable=False, name="fill")
        self.centre = tf.Variable(np.zeros(self.width), trainable=False, name="centre")
        self.multiplier = tf.Variable(np.ones(self.width), trainable=False, name="multiplier")
        self.shift = tf.Variable(np.zeros(self.width), trainable=False, name="shift")
        self.gain = tf.Variable(np.ones(self.width), trainable=False, name="gain")
        self.softening = tf.Variable(np.zeros(()), trainable=False, name="softening")
        self.built = True

    @classmethod
    def of(cls, schema: ViewSchema, scaling: Scaling) -> "ViewScaler":
        """Make the layer that applies a scaling.

        :param schema: the view's.
        :param scaling: of its columns, after `one_hot`.
        :return: the layer.
        """
        if scaling.root:
            scaler = cls(schema, "root")
        elif scaling.squash:
            scaler = cls(schema, "squash")
        else:
            scaler = cls(schema, "linear")
            scaling = _in_one_step(scaling)
        for name in (*_PER_COLUMN, "softening"):
            getattr(scaler, name).assign(getattr(scaling, name))
        return scaler

    @classmethod
    def adapted(cls, schema: ViewSchema, summary: ColumnSummary) -> "ViewScaler":
        """Choose a scaling from column statistics alone, which a stream of any length can give.

        :param schema: the view's.
        :param summary: of its raw columns.
        :return: the layer.
        """
        return cls.of(schema, _scaling_from(schema, summary))

    def get_config(self) -> dict[str, Any]:
        return {"schema": self.schema.get_config(), "form": self.form}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ViewScaler":
        return cls(ViewSchema.from_config(config["schema"]), config["form"])

    def call(self, raw: tf.Tensor, has_gaps: bool = True) -> tf.Tensor:
        """Scale rows.

        :param raw: [N, raw width].
        :param has_gaps: False spares the search for NaN.
        :return: [N, width].
        """
        return self._scaled(one_hot(self.schema, raw, IN_TENSORFLOW), has_gaps, tf.convert_to_tensor, _DENSE)

    def of_sparse(self, raw: tf.SparseTensor, has_gaps: bool) -> SparseRows:
        """Scale the rows of a view without categories, from its stored cells and one row of zeros.

        :param raw: [N, width].
        :param has_gaps: False spares the search for NaN.
        :return: the scaled rows, as what they add to a scaled row of zeros.
        """
        zeros = tf.zeros([self.width], tf.float64)
        cells = SparseRows(raw.indices, raw.values, zeros, raw.dense_shape[0])
        row_of_cell = raw.indices[:, 0]

        def row_total(x: tf.Tensor) -> tf.Tensor:
            return tf.gather(tf.math.unsorted_segment_sum(x, row_of_cell, cells.count), row_of_cell)

        values = self._scaled(raw.values, has_gaps, cells.by_cell, _DENSE._replace(row_total=row_total))
        offset = self._scaled(zeros, False, tf.convert_to_tensor, _DENSE._replace(row_total=tf.ones_like))
        return replace(cells, values=values - cells.by_cell(offset), offset=offset)

    def _scaled(
        self, x: tf.Tensor, has_gaps: bool, spread: Callable[[tf.Variable], tf.Tensor], operations: Operations
    ) -> tf.Tensor:
        """`spread` takes a value for each column to the cells of x."""
        arrays = {name: spread(getattr(self, name)) for name in _PER_COLUMN}
        scaling = Scaling(**arrays, squash=self.form == "squash", root=self.form == "root", softening=self.softening)
        if has_gaps:
            x = tf.where(tf.math.is_nan(x), scaling.fill, x)
        x = scaling.transformed(x, operations)
        return x if self.form == "linear" else scaling.recentred(x)


def _in_one_step(scaling: Scaling) -> Scaling:
    """A linear scaling whose second step does nothing, so that the layer can skip it."""
    nonzero_multiplier = np.where(scaling.multiplier == 0, np.inf, scaling.multiplier)
    centre = scaling.centre + scaling.shift / nonzero_multiplier
    multiplier = scaling.multiplier * scaling.gain
    return Scaling(scaling.fill, centre, multiplier, np.zeros_like(centre), np.ones_like(centre))


def _scaling_from(schema: ViewSchema, summary: ColumnSummary) -> Scaling:
    """Columns are standardised, unless the view is mostly zeros: the standard deviation would blow up rare words."""
    sources = source_columns(schema)
    mean = summary.mean[sources]
    std = summary.std[sources]
    density = (summary.nonzero / np.maximum(summary.count, 1))[sources]
    unit = np.hypot(mean, std) / np.sqrt(np.maximum(density, _TINY))  # the non-zero cells' root mean square
    zeros = np.zeros_like(mean)
    ones = np.ones_like(mean)

    is_sparse = summary.zero_share > _SPARSE_ZERO_SHARE
    is_counts = is_sparse and schema.width >= _COUNTS_WIDTH and not schema.categories and (summary.low >= 0).all()
    if is_counts:  # the roots of each row's shares make distances behave like cosines
        typical_cell = np.average(unit, weights=density + _TINY)
        multiplier = (std > 0) / max(typical_cell, np.finfo(float).tiny)
        length = max(mean @ multiplier, _TINY)
        return Scaling(mean, zeros, multiplier, zeros, length**0.5 * ones, root=True, softening=_SOFTENING * length)

    divisor = np.where(density < 0.5, unit, 2.0 * std) if is_sparse else std.copy()
    for position, totals in summary.category_counts.items():
        columns = sources == position
        shares = totals / max(totals.sum(), 1.0)
        mean[columns] = shares
        std[columns] = np.sqrt(shares * (1 - shares))
        divisor[columns] = 1 if is_sparse else 0.5
    # A column that never varied has no effect, whatever it holds later.
    multiplier = np.divide(1.0, divisor, out=np.zeros_like(mean), where=std > 0)
    return Scaling(mean, mean, multiplier, zeros, ones)


class TargetScaler(keras.layers.Layer):
    """y = offset + scale * (what the likelihood sees). Until it is adapted it changes nothing.

    :param width: T, the number of targets.
    """

    def __init__(self, width: int, **kwargs: object) -> None:
        super().__init__(dtype="float64", autocast=False, **kwargs)
        self.offset = tf.Variable(np.zeros(width), trainable=False, name="offset")
        self.scale = tf.Variable(np.ones(width), trainable=False, name="scale")
        self.built = True

    def adapt(self, summary: ColumnSummary) -> None:
        """Take the offset and scale that standardise some targets.

        :param summary: of the training targets.
        """
        if_constant = _CONSTANT_TARGET_SCALE * np.maximum(np.abs(summary.mean), 1.0)
        self.offset.assign(summary.mean)
        self.scale.assign(np.where(summary.std > 0, summary.std, if_constant))

    def standardise(self, y: tf.Tensor) -> tf.Tensor:
        """Leave the targets' own units.

        :param y: [..., T].
        :return: what the likelihood sees, [..., T].
        """
        return (y - self.offset) / self.scale

    def restore(self, standardised: tf.Tensor) -> tf.Tensor:
        """Return to the targets' own units.

        :param standardised: what the likelihood sees, [..., T].
        :return: y, [..., T].
        """
        return self.offset + self.scale * standardised
