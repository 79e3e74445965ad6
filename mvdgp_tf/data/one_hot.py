"""A column for each value of a category, in the place of its codes. N counts rows."""

import numpy as np

from mvdgp_tf.data.arrays import IN_NUMPY, Array, ArrayLibrary
from mvdgp_tf.data.schema import ViewSchema


def source_columns(schema: ViewSchema) -> np.ndarray:
    """Trace the columns of `one_hot` back.

    :param schema: the view's.
    :return: for each, the raw column that it comes from, [width].
    """
    repeats = np.ones(schema.width, int)
    for position, values in schema.categories.items():
        repeats[position] = len(values)
    return np.repeat(np.arange(schema.width), repeats)


def one_hot(schema: ViewSchema, raw: Array, xp: ArrayLibrary = IN_NUMPY) -> Array:
    """Put a column per value in the place of each category's codes.

    :param schema: the view's.
    :param raw: its columns, [N, raw width], with NaN for the gaps.
    :param xp: NumPy's operations or TensorFlow's.
    :return: [N, width].
    """
    if not schema.categories:
        return raw
    sources = source_columns(schema)
    codes = np.arange(len(sources)) - np.searchsorted(sources, sources)  # [width], the value of each column
    is_category = np.isin(sources, list(schema.categories))  # [width]
    x = xp.columns(raw, sources)
    indicators = xp.as_float(xp.equal(x, codes.astype(float)))
    return xp.where(is_category & ~xp.isnan(x), indicators, x)
