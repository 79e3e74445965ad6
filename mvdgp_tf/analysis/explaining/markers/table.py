"""From the views to the table of markers. N counts rows, G groups, D columns and Q outputs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, stats

from mvdgp_tf.analysis.explaining.markers.columns import ColumnsWithinGroups, IndependentColumns
from mvdgp_tf.analysis.explaining.markers.covariates import Covariates, unexplained, unexplained_where_known
from mvdgp_tf.analysis.explaining.markers.grouped import deviations, group_means, group_sums, log_chance_of_order
from mvdgp_tf.analysis.explaining.markers.patterns import best_tests
from mvdgp_tf.analysis.explaining.markers.score_test import ROUNDING
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.views import Matrix, as_dense
from mvdgp_tf.metrics.regression import Regressors
from mvdgp_tf.outcomes import Outcome
from mvdgp_tf.outcomes.base import TINY

EFFECTS = (20, 100)
"""The fewest and the most columns that get a regression of their own. Between those, the selected ones do."""

_MOST_ADJUSTED_CELLS = 5e7  # of sparse views, which adjusting makes dense


class MarkerSearch(NamedTuple):
    """The rows in which markers are looked for."""

    views: Sequence[Matrix]
    """As `encode` gives them."""
    schemas: Sequence[ViewSchema]
    outcome: Outcome
    y: np.ndarray
    groups: np.ndarray | None = None
    """[N], codes for the rows that belong together."""
    covariates: Covariates | None = None


def find_markers(
    search: MarkerSearch, false_discovery_rate: float = 0.05, effects: tuple[int, int] = EFFECTS
) -> pd.DataFrame:
    """Test every column against the outcome.

    :param search: the rows.
    :param false_discovery_rate: the share of the selected columns that may be expected to be false.
    :param effects: like `EFFECTS`.
    :return: the table of `column_importance`.
    """
    if not 0 < false_discovery_rate < 1:
        raise ValueError(f"false_discovery_rate must lie between 0 and 1, not {false_discovery_rate!r}.")
    outcome = search.outcome
    covariates = search.covariates
    rows = slice(None) if covariates is None else covariates.rows
    y = search.y[rows]
    groups = np.arange(len(y)) if search.groups is None else np.unique(search.groups[rows], return_inverse=True)[1]
    x, gaps, table = _as_numbers([view[rows] for view in search.views], search.schemas, groups)
    codes, outputs = outcome.marker_targets(y)
    codes = np.asarray(codes, float)
    if covariates is None:
        best = _tested(x, gaps, codes, groups, table)
    else:
        best = _tested_beside(covariates, x, gaps, codes, groups, table)

    table["target"] = outputs[best["output"].to_numpy(int)]
    table["importance"] = best["log_p"].abs() / np.log(10)
    table["effect"] = best["slope"]
    table["uncertainty"] = (best["slope"] / best["z"].replace(0.0, np.nan)).abs()
    table["q_value"] = stats.false_discovery_control(np.exp(best["log_p"]))
    table["selected"] = table["q_value"] <= false_discovery_rate
    table["pattern"] = best["pattern"]
    table = table.iloc[np.lexsort([best["log_p_alone"], best["log_p"]])].drop_duplicates(["view", "column"])

    estimates = np.full((len(table), 3), np.nan)
    count = np.clip(table["selected"].sum(), *effects)
    for line, (place, target) in enumerate(table["target"].iloc[:count].items()):
        design = Regressors(_in_steps(x, gaps, place), covariates and covariates.terms, groups)
        estimates[line] = outcome.effect(design, y, target)
    table = table.reset_index(drop=True)
    table[[outcome.effect_name, "lower", "upper"]] = estimates
    return table if table["category"].notna().any() else table.drop(columns="category")


def _tested(
    x: Matrix, gaps: sparse.csc_matrix, codes: np.ndarray, groups: np.ndarray, about: pd.DataFrame
) -> pd.DataFrame:
    found = [best_tests(columns, own, about) for columns, own in _strata(x, gaps, codes, groups)]
    return found[0] if len(found) == 1 else _over_both_strata(*found)


def _tested_beside(
    covariates: Covariates,
    x: Matrix,
    gaps: sparse.csc_matrix,
    codes: np.ndarray,
    groups: np.ndarray,
    about: pd.DataFrame,
) -> pd.DataFrame:
    if sparse.issparse(x) and np.prod(x.shape, dtype=float) > _MOST_ADJUSTED_CELLS:
        raise ValueError(f"Adjusting makes sparse views dense, and {x.shape} is too large for that. Pass fewer rows.")
    x = as_dense(x)
    left = covariates.freedom_left(groups)
    basis = covariates.basis(groups)
    residuals = unexplained(x, basis)
    best = _tested(residuals, gaps, unexplained_where_known(codes, basis), groups, about)
    # The tests have counted degrees of freedom that the covariates took, and a log p-value is about -z² / 2.
    # Nor have they seen the ties of a discrete column, which limit its evidence.
    log_p = np.maximum(left * best["log_p"], log_chance_of_order(x / (x.std(0) + TINY)))
    per_own_deviation = x.std(0) / (residuals.std(0) + TINY)
    slope = best["slope"] * np.where(residuals.any(0), per_own_deviation, 0.0)
    return best.assign(log_p=np.minimum(log_p, 0.0), z=best["z"] * np.sqrt(left), slope=slope)


def _in_steps(x: Matrix, gaps: sparse.csc_matrix, place: int) -> np.ndarray:
    """One column [N], with its gaps, in standard deviations; or from 0 to 1 if it has only two values."""
    column = pd.Series(as_dense(x[:, [place]])[:, 0]).mask(gaps[:, [place]].toarray()[:, 0])
    step = column.max() - column.min() if column.nunique() == 2 else column.std()
    return ((column - column.mean()) / step).to_numpy()


def _as_numbers(
    views: Sequence[Matrix], schemas: Sequence[ViewSchema], groups: np.ndarray
) -> tuple[Matrix, sparse.csc_matrix, pd.DataFrame]:
    """Put the views side by side, with a column for each category.

    :param views: as `encode` gives them.
    :param schemas: theirs.
    :param groups: [N]. A gap gets its group's mean, or else its column's.
    :return: the columns [N, D], a mask of their gaps, and each one's `view`, `column` and `category`.
    """
    blocks = []
    gaps = []
    about: list[tuple[str, object, str | None]] = []
    for view, schema in zip(views, schemas, strict=True):
        names = list(schema.labels)
        about += [(schema.name, name, None) for place, name in enumerate(names) if place not in schema.categories]
        about += [(schema.name, names[place], level) for place, levels in schema.categories.items() for level in levels]
        if sparse.issparse(view) and not schema.categories:
            counts = view.astype(float)
            counts.data = np.nan_to_num(counts.data)  # a missing text has no words
            blocks.append(counts)
            gaps.append(sparse.csc_matrix(view.shape, dtype=bool))
            continue
        cells = np.asarray(view.toarray() if sparse.issparse(view) else view, float)
        one_hot = [
            np.where(np.isnan(cells[:, [place]]), np.nan, cells[:, [place]] == np.arange(len(levels)))
            for place, levels in schema.categories.items()
        ]
        x = np.ma.masked_invalid(np.hstack([np.delete(cells, list(schema.categories), 1), *one_hot]))
        centred = (x.anom(0) * (x.max(0) > x.min(0))).filled(np.nan)
        is_gap = np.isnan(centred)
        blocks.append(np.where(is_gap, np.nan_to_num(group_means(centred, groups))[groups], centred))
        gaps.append(sparse.csc_matrix(is_gap))
    x = sparse.hstack(blocks, format="csc") if any(map(sparse.issparse, blocks)) else np.hstack(blocks)
    return (
        x,
        sparse.hstack(gaps, format="csc"),
        pd.DataFrame(about, columns=["view", "column", "category"], dtype=object),
    )


def _strata(
    x: Matrix, gaps: sparse.csc_matrix, codes: np.ndarray, groups: np.ndarray
) -> list[tuple[IndependentColumns, np.ndarray]]:
    """Split the rows' variation into that between the groups and that within them.

    :param x: [N, D].
    :param gaps: its filled cells.
    :param codes: [N, Q].
    :param groups: [N].
    :return: the standardised columns and the codes of each stratum in which the outcome varies; at least one.
    """
    sizes = np.bincount(groups)
    least = ROUNDING * np.square(deviations(codes, np.zeros_like(groups))).mean(0)  # [Q]
    means = group_means(codes, groups)  # [G, Q]
    together = np.zeros(len(sizes), int)
    varies_between = np.square(deviations(means, together)).mean(0) > least
    changes = group_sums(np.square(deviations(codes, groups)), groups) > least  # [G, Q]
    varies_within = changes.sum(0) > 1  # one group gives no variance

    strata: list[tuple[IndependentColumns, np.ndarray]] = []
    if varies_between.any() or not varies_within.any():
        weights = 1 / sizes[groups]
        is_empty = sparse.csc_matrix(group_sums(gaps, groups, weights) > 1 - 0.5 / sizes.max())
        averaged = group_sums(x, groups, weights)
        between = IndependentColumns(averaged.tocsc() if sparse.issparse(averaged) else averaged, is_empty, together)
        strata.append((between.standardised(), means * varies_between))
    if varies_within.any():
        strata.append((ColumnsWithinGroups(x, gaps, groups).standardised(), codes * varies_within))
    return strata


def _over_both_strata(between: pd.DataFrame, within: pd.DataFrame) -> pd.DataFrame:
    """Join the evidence, which may lie in either stratum or be spread over both.

    :param between: the result of `best_tests` for the groups' means.
    :param within: that for the deviations.
    :return: each column's clearer stratum. Its `log_p` is the least of the two and of Fisher's combination, paid for.
    """
    product = between["log_p"] + within["log_p"]
    fisher = product + np.log1p(-product)  # the tail of chi-squared with 4 degrees of freedom, which can't underflow
    candidates = [between["log_p"], within["log_p"], fisher]
    log_p = np.minimum(np.min(candidates, 0) + np.log(len(candidates)), 0.0)
    return between.where(between["log_p"] < within["log_p"], within, axis=0).assign(log_p=log_p)
