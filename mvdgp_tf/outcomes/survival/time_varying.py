"""Whether any column's effect changes with time, by the test of Grambsch and Therneau (1994) on Schoenfeld's residuals.

N counts rows, D columns, and y is [N, 2]: the time, and the cause from 1, or 0.
"""

import warnings

import numpy as np
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.linear_model import PoissonRegressor
from sklearn.preprocessing import StandardScaler

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.sources import Source
from mvdgp_tf.metrics.survival import of_cause
from mvdgp_tf.outcomes.base import TINY
from mvdgp_tf.outcomes.survival.baselines import ProportionalHazards

_MOST_ROWS = 5000
_MOST_CELLS = 2e7
_MOST_COLUMNS = 32  # of a view; a wider one is tested on that many principal components
_FEWEST_EVENTS = 40  # of a cause: ten in each of the periods that a trend would have
_SIGNIFICANCE = 0.01  # over all columns and causes together
_PRIOR_EVENTS = 10.0  # the ridge penalty, as the information in so many events


def effects_change(source: Source) -> bool:
    """Test for hazards that are not proportional.

    :param source: the training rows.
    :return: whether that is significant for any column and cause, after Bonferroni's correction.
    """
    size = int(min(_MOST_ROWS, _MOST_CELLS / sum(schema.width for schema in source.schemas)))
    rows = source.sample(size, seed=0)
    causes = np.flatnonzero(np.bincount(rows.y[:, 1].astype(int))[1:] >= _FEWEST_EVENTS) + 1
    if not len(causes):
        return False
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of empty and constant columns, which the fit itself reports
        x = np.hstack([_columns(*pair) for pair in zip(rows.schemas, rows.dense().views, strict=True)])
        z = np.concatenate([trend_scores(x, of_cause(rows.y, cause), rows.group_numbers()) for cause in causes])
    return bool(2 * stats.norm.sf(np.abs(z).max()) * len(z) < _SIGNIFICANCE)


def trend_scores(x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Measure how each column's residual under Cox's model rises with the rank of the event's time.

    :param x: standardised, [N, D].
    :param y: with one cause.
    :param groups: numbers from 0, [N]. The variance is taken over them, so related rows count once.
    :return: [D], about standard normal if the hazards are proportional.
    """
    penalty = _PRIOR_EVENTS / y[:, 1].sum()
    ratios = np.exp(ProportionalHazards(PoissonRegressor(alpha=penalty), rounds=3).fit(x, y).predict(x))
    latest_first = np.argsort(-y[:, 0], kind="stable")
    means = np.cumsum((ratios[:, None] * x)[latest_first], 0) / np.cumsum(ratios[latest_first])[:, None]

    events = np.flatnonzero(y[:, 1])
    at_risk = np.searchsorted(-y[latest_first, 0], -y[events, 0], side="right")
    residuals = x[events] - means[at_risk - 1]
    ranks = stats.rankdata(y[events, 0])
    by_group = np.zeros((groups.max() + 1, x.shape[1]))
    np.add.at(by_group, groups[events], (ranks - ranks.mean())[:, None] * (residuals - residuals.mean(0)))
    return by_group.sum(0) / np.sqrt(np.square(by_group).sum(0) + TINY)


def _columns(schema: ViewSchema, view: np.ndarray) -> np.ndarray:
    """A view's standardised columns, with one for each value of a category, and 0 in the gaps."""
    indicators = [view[:, [column]] == np.arange(len(values)) for column, values in schema.categories.items()]
    x = np.hstack([np.delete(view, list(schema.categories), 1), *indicators])
    x = np.nan_to_num(StandardScaler().fit_transform(x))
    if x.shape[1] > _MOST_COLUMNS:
        x = StandardScaler().fit_transform(PCA(_MOST_COLUMNS, random_state=0).fit_transform(x))
    return x
