"""Views that are known already, such as the batch. Their linear effect on each column is taken out before the fit.

N counts rows, G covariates and D a view's columns.
"""

from typing import TypedDict

import numpy as np
import pandas as pd

from mvdgp_tf.data.arrays import IN_NUMPY, Array, ArrayLibrary
from mvdgp_tf.data.one_hot import one_hot
from mvdgp_tf.data.schema import ViewSchema

_ROUNDING = 1e-7  # of a column's range; a spread below it is rounding error


class CovariateScaling(TypedDict):
    """How one given view's one-hot columns are standardised, in a form that a file can hold."""

    centre: np.ndarray
    scale: np.ndarray


def scaling_of(schema: ViewSchema, raw: np.ndarray) -> CovariateScaling:
    """Measure a given view.

    :param schema: The view's.
    :param raw: Its training rows, with codes for categories.
    :return: The means and the standard deviations of its covariates.
    """
    table = pd.DataFrame(one_hot(schema, raw))
    scale = table.std().where(table.max() > table.min(), 1.0)
    return CovariateScaling(centre=table.mean().fillna(0.0).to_numpy(), scale=scale.to_numpy())


def covariates(schema: ViewSchema, scaling: CovariateScaling, raw: Array, xp: ArrayLibrary = IN_NUMPY) -> Array:
    """Turn a given view into covariates. A gap gets the training rows' average, which is 0.

    :param schema: The view's.
    :param scaling: What `scaling_of` gave.
    :param raw: Some rows of it.
    :param xp: NumPy's operations or TensorFlow's.
    :return: [N, any].
    """
    x = one_hot(schema, raw, xp)
    return (xp.where(xp.isnan(x), scaling["centre"], x) - scaling["centre"]) / scaling["scale"]


def regress_columns(y: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit each column by least squares, on the rows in which it is observed.

    :param y: Columns with gaps, [N, D].
    :param given: The covariates, [N, G]. G may be 0.
    :return: The intercepts [D], the effects [G, D] and the residuals' standard deviations [D]; 0 for an empty column.
    """
    observed = ~np.isnan(y)
    least = np.nan_to_num(np.fmin.reduce(y))  # measured from here, a constant column is exactly 0
    fit = np.zeros((given.shape[1] + 2, y.shape[1]))
    patterns = pd.Series([column.tobytes() for column in np.packbits(observed, 0).T])
    for columns in patterns.groupby(patterns).indices.values():
        rows = observed[:, columns[0]]
        if not rows.any():
            continue
        targets = y[np.ix_(rows, columns)] - least[columns]
        # Centred, so that a batch which these rows lack gets their average.
        mean = given[rows].mean(0)
        x = (given[rows] - mean) * (np.ptp(given[rows], axis=0) > 0)
        effects = np.linalg.lstsq(x, targets - targets.mean(0), _ROUNDING)[0]
        spread = np.std(targets - x @ effects, 0)
        intercept = least[columns] + targets.mean(0) - mean @ effects
        fit[:, columns] = np.vstack([intercept, effects, np.where(spread > _ROUNDING * targets.max(0), spread, 0.0)])
    return fit[0], fit[1:-1], fit[-1]
