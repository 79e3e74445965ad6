"""What markers are adjusted for, such as age, sex or batch. N counts rows and K terms.

Both a column and the outcome lose what the covariates explain, and the rest is tested. That stays valid if either of
the two regressions is right (Shah and Peters, 2020).
"""

import warnings
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg
from sklearn.preprocessing import SplineTransformer

from mvdgp_tf.analysis.explaining.markers.grouped import group_means
from mvdgp_tf.analysis.explaining.markers.score_test import ROUNDING
from mvdgp_tf.data.schema import describe, encode
from mvdgp_tf.data.text import listed
from mvdgp_tf.data.views import Matrix, as_dense

_MOST_LEVELS = 24  # whole numbers with so few values are codes, such as those of batches
_ROWS_PER_LEVEL = 4
_KNOTS = np.linspace(0, 1, 4)  # as quantiles
_ROWS_PER_CURVE = 30  # with fewer for each numeric covariate, they enter as straight lines
_LEAST_FREEDOM = 5
_LEAST_SINGULAR_VALUE = 1e-9


class Covariates(NamedTuple):
    """The covariates of the rows that have them all."""

    rows: np.ndarray
    """A mask of those rows."""
    terms: np.ndarray  # [N, K]

    @classmethod
    def of(cls, views: Mapping[str, Matrix]) -> "Covariates":
        """Give each category a term, and each measurement a spline.

        :param views: as the user gave them. They are read afresh, since another cohort has other batches.
        :return: the covariates. A warning counts the rows that lack any, since filling them in would not adjust.
        """
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the fit has named any ids
            schemas = describe(views)
        numbers = encode(views, schemas, report=None)
        columns = [
            (cells, position in schema.categories)
            for schema in schemas
            for position, cells in enumerate(as_dense(numbers[schema.name]).T)
            if position not in schema.ignored
        ]
        if not columns:
            raise ValueError(f"{listed(views)} has no column to adjust for: each is an id, empty or constant.")
        rows = ~np.any([np.isnan(cells) for cells, _ in columns], 0)
        if rows.sum() <= _LEAST_FREEDOM:
            raise ValueError(f"Only {rows.sum()} row(s) have every column of {listed(views)}. Give fewer columns.")
        if not rows.all():
            warnings.warn(f"{np.sum(~rows):,} row(s) lack a column of {listed(views)}, and are left out.", stacklevel=5)
        may_curve = rows.sum() >= _ROWS_PER_CURVE * sum(not is_category for _, is_category in columns)
        return cls(rows, np.hstack([_terms(cells[rows], is_category, may_curve) for cells, is_category in columns]))

    def basis(self, groups: np.ndarray) -> np.ndarray:
        """Span the terms and their groups' means, since an effect within groups may differ (Mundlak, 1978).

        :param groups: codes from 0, [N].
        :return: orthonormal columns, the constant among them, [N, K].
        """
        means = group_means(self.terms, groups)[groups]
        return linalg.orth(np.c_[np.ones(len(groups)), self.terms, means], _LEAST_SINGULAR_VALUE)

    def freedom_left(self, groups: np.ndarray) -> float:
        """Count what the adjustment costs.

        :param groups: codes from 0, [N].
        :return: the share of the groups' degrees of freedom that is left.
        """
        means = group_means(self.terms, groups)
        spent = linalg.orth(np.c_[np.ones(len(means)), means], _LEAST_SINGULAR_VALUE).shape[1]
        if len(means) - spent < _LEAST_FREEDOM:
            raise ValueError(
                f"The given views take {spent:,} terms, too many to adjust for in {len(means):,} independent rows. "
                "Give only a few known factors, such as age, sex and batch."
            )
        return (len(means) - spent) / (len(means) - 1)


def unexplained(x: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Take out what a basis explains.

    :param x: [N, any], without gaps.
    :param basis: orthonormal, [N, K].
    :return: the residuals, which are exactly 0 in a column that has only rounding errors left.
    """
    residuals = x - basis @ (basis.T @ x)
    return residuals * (np.square(residuals).sum(0) > ROUNDING * np.square(x).sum(0))


def unexplained_where_known(codes: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Do the same for the outcome.

    :param codes: [N, Q], which may be NaN.
    :param basis: orthonormal, [N, K].
    :return: the residuals, with the same gaps.
    """
    residuals = np.full(codes.shape, np.nan)
    for place, is_known in enumerate(~np.isnan(codes.T)):
        if is_known.any():
            own = basis if is_known.all() else linalg.orth(basis[is_known], _LEAST_SINGULAR_VALUE)
            residuals[is_known, place] = unexplained(codes[is_known, place, None], own)[:, 0]
    return residuals


def _terms(cells: np.ndarray, is_category: bool, may_curve: bool) -> np.ndarray:
    values = np.unique(cells)
    are_codes = len(values) <= min(_MOST_LEVELS, len(cells) / _ROWS_PER_LEVEL) and not (values % 1).any()
    if is_category or are_codes or len(values) < 3:
        return pd.get_dummies(cells).to_numpy(float)
    x = ((cells - cells.mean()) / cells.std())[:, None]
    if not may_curve:
        return x
    return SplineTransformer(degree=2, knots=np.unique(np.quantile(x, _KNOTS))[:, None]).fit_transform(x)
