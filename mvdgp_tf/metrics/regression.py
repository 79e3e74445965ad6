"""One column's coefficient beside some covariates, by statsmodels, which is imported only when it is needed.

Grouped rows get the cluster sandwich of Liang and Zeger (1986). N counts rows and K covariates.
"""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from mvdgp_tf.metrics.intervals import UNKNOWN, Estimate

_LARGEST_LOG_RATIO = 10.0  # beyond it the column separates the outcomes, and the estimate is infinite
_LEAST_LEFT = 1e-8  # of a column's variance beside the covariates
_ROUNDING = 1e-9
_MOST_STEPS = 200
_FIRTH_STEPS = 30


class Regressors(NamedTuple):
    """The right-hand side of a regression."""

    x: np.ndarray
    """The column whose coefficient is wanted, [N]. A row where it is NaN is left out."""
    covariates: np.ndarray | None = None  # [N, K]
    groups: np.ndarray | None = None  # [N]
    weights: np.ndarray | None = None  # [N]


def linear(design: Regressors, y: np.ndarray) -> Estimate:
    """Fit least squares, with errors that allow for unequal variances.

    :param design: the columns.
    :param y: [N], NaN where it is not known. So it is for the others.
    :return: the change in y per unit of x.
    """
    from statsmodels.regression.linear_model import OLS

    def fit(rows: _Complete) -> Any:
        return OLS(rows.y, rows.with_intercept).fit(use_t=True, **rows.covariance("HC3"))

    return _coefficient(fit, design, y, np.inf)


def logistic(design: Regressors, y: np.ndarray) -> Estimate:
    """Fit logistic regression; with Firth's (1993) penalty if the columns all but separate the outcomes.

    :param design: the columns.
    :param y: 0 or 1, [N].
    :return: the log odds ratio per unit of x.
    """
    from statsmodels.genmod import families
    from statsmodels.genmod.generalized_linear_model import GLM

    def fit(rows: _Complete) -> Any:
        model = GLM(rows.y, rows.with_intercept, families.Binomial(), var_weights=rows.weights)
        return model.fit(**rows.covariance("HC0" if np.ptp(rows.weights) else "nonrobust"))

    def fit_with_penalty(rows: _Complete) -> Any:
        # The penalty adds to each row half of its leverage as a case, and half as a control.
        leverages = np.full(len(rows.y), rows.with_intercept.shape[1] / len(rows.y))
        for _ in range(_FIRTH_STEPS):
            weights = rows.weights + leverages
            shares = (rows.weights * rows.y + leverages / 2) / weights
            p = fit(rows._replace(y=shares, weights=weights)).mu
            basis, _ = np.linalg.qr(np.sqrt(rows.weights * p * (1 - p))[:, None] * rows.with_intercept)
            leverages = np.square(basis).sum(1)
        model = GLM(shares, rows.with_intercept, families.Binomial(), var_weights=weights)
        return model.fit(**rows.covariance("nonrobust"))

    estimate = _coefficient(fit, design, y)
    return _coefficient(fit_with_penalty, design, y, np.inf) if np.isnan(estimate.value) else estimate


def logistic_intercept(design: Regressors, y: np.ndarray) -> Estimate:
    """Fit logistic regression in which x has the coefficient 1.

    :param design: x is the predicted log odds.
    :param y: 0 or 1, [N].
    :return: the intercept.
    """
    from statsmodels.genmod import families
    from statsmodels.genmod.generalized_linear_model import GLM

    def fit(rows: _Complete) -> Any:
        ones = np.ones((len(rows.y), 1))
        model = GLM(rows.y, ones, families.Binomial(), offset=rows.columns[:, 0], var_weights=rows.weights)
        return model.fit(**rows.covariance("HC0" if np.ptp(rows.weights) else "nonrobust"))

    return _coefficient(fit, design, y)


def mean_error(design: Regressors, y: np.ndarray) -> Estimate:
    """Fit least squares in which x has the coefficient 1.

    :param design: x is the prediction.
    :param y: [N].
    :return: the intercept.
    """
    from statsmodels.regression.linear_model import OLS

    def fit(rows: _Complete) -> Any:
        return OLS(rows.y - rows.columns[:, 0], np.ones(len(rows.y))).fit(use_t=True, **rows.covariance("nonrobust"))

    return _coefficient(fit, design, y, np.inf)


def poisson(design: Regressors, y: np.ndarray) -> Estimate:
    """Fit Poisson regression, with errors that allow for overdispersion.

    :param design: the columns.
    :param y: counts, [N].
    :return: the log rate ratio per unit of x.
    """
    from statsmodels.genmod import families
    from statsmodels.genmod.generalized_linear_model import GLM

    def fit(rows: _Complete) -> Any:
        return GLM(rows.y, rows.with_intercept, families.Poisson()).fit(**rows.covariance("HC0"))

    return _coefficient(fit, design, y)


def ordinal(design: Regressors, y: np.ndarray) -> Estimate:
    """Fit the proportional odds model.

    :param design: the columns.
    :param y: codes of grades, [N].
    :return: the log odds ratio of a higher grade, per unit of x.
    """
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    def fit(rows: _Complete) -> Any:
        model = OrderedModel(rows.y, rows.columns, distr="logit", hasconst=False)
        return model.fit(method="bfgs", maxiter=_MOST_STEPS, disp=False, **rows.covariance("nonrobust"))

    return _coefficient(fit, design, y)


def cox(design: Regressors, y: np.ndarray) -> Estimate:
    """Fit Cox's model, with Efron's rule for ties.

    :param design: the columns.
    :param y: the times, and 1 for an event, [N, 2].
    :return: the log hazard ratio per unit of x.
    """
    from statsmodels.duration.hazard_regression import PHReg

    def fit(rows: _Complete) -> Any:
        return PHReg(rows.y[:, 0], rows.columns, rows.y[:, 1], ties="efron").fit(groups=rows.groups)

    return _coefficient(fit, design, y) if y[:, 1].any() else UNKNOWN


class _Complete(NamedTuple):
    """The rows that have x and y. `columns` is x, and then a basis of the covariates in those rows."""

    columns: np.ndarray
    y: np.ndarray
    groups: np.ndarray | None
    weights: np.ndarray

    @property
    def with_intercept(self) -> np.ndarray:
        return np.c_[self.columns, np.ones(len(self.y))]

    def covariance(self, if_independent: str) -> dict[str, Any]:
        if self.groups is None:
            return {"cov_type": if_independent}
        return {"cov_type": "cluster", "cov_kwds": {"groups": self.groups}}


def _coefficient(
    fit: Callable[[_Complete], Any], design: Regressors, y: np.ndarray, largest: float = _LARGEST_LOG_RATIO
) -> Estimate:
    """The first coefficient of a fit; NaN if these rows do not determine it."""
    rows = _complete(design, np.asarray(y, float))
    if rows is None:
        return UNKNOWN
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # a covariate may well separate the outcomes, as a batch of cases does
        try:
            result = fit(rows)
            estimate = Estimate(float(result.params[0]), *map(float, result.conf_int()[0]))
        except (np.linalg.LinAlgError, ValueError, ZeroDivisionError):
            return UNKNOWN
    return estimate if np.all(np.abs(estimate) < largest) else UNKNOWN


def _complete(design: Regressors, y: np.ndarray) -> _Complete | None:
    weights = np.ones(len(y)) if design.weights is None else design.weights
    kept = ~np.isnan(np.c_[design.x, y]).any(1) & (weights > 0)
    x = design.x[kept]
    if len(x) < 3 or not np.ptp(y[kept], axis=0).any():
        return None
    basis = np.zeros((len(x), 0))
    if design.covariates is not None and design.covariates.shape[1]:
        basis = linalg.orth(design.covariates[kept] - design.covariates[kept].mean(0), _ROUNDING)
    centred = x - x.mean()
    if np.square(centred - basis @ (basis.T @ centred)).sum() <= _LEAST_LEFT * np.square(centred).sum():
        return None
    groups = None if design.groups is None else np.unique(design.groups[kept], return_inverse=True)[1]
    is_grouped = groups is not None and groups.max() + 1 < len(x)
    return _Complete(np.c_[x, basis * np.sqrt(len(x))], y[kept], groups if is_grouped else None, weights[kept])
