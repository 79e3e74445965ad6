"""From the views to the table of markers. N counts rows, G groups, D columns and Q outputs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse, stats

from mvdgp_tf.analysis.explaining.markers.columns import ColumnsWithinGroups, IndependentColumns
from mvdgp_tf.analysis.explaining.markers.grouped import deviations, group_means, group_sums
from mvdgp_tf.analysis.explaining.markers.patterns import best_tests
from mvdgp_tf.analysis.explaining.markers.score_test import ROUNDING
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.views import Matrix


def find_markers(
    views: Sequence[Matrix],
    schemas: Sequence[ViewSchema],
    codes: np.ndarray,
    outputs: np.ndarray,
    groups: np.ndarray | None = None,
    false_discovery_rate: float = 0.05,
) -> pd.DataFrame:
    """Test every column against the outcome.

    :param views: as `encode` gives them.
    :param schemas: theirs.
    :param codes: the outcome as numbers [N, Q], which may be NaN.
    :param outputs: [Q], their names.
    :param groups: [N], codes from 0 for the rows that belong together.
    :param false_discovery_rate: the share of the selected columns that may be expected to be false.
    :return: the table of `column_importance`.
    """
    if not 0 < false_discovery_rate < 1:
        raise ValueError(f"false_discovery_rate must lie between 0 and 1, not {false_discovery_rate!r}.")
    groups = np.arange(len(codes)) if groups is None else groups
    x, gaps, table = _as_numbers(views, schemas, groups)
    found = [best_tests(columns, own, table) for columns, own in _strata(x, gaps, np.asarray(codes, float), groups)]
    best = found[0] if len(found) == 1 else _over_both_strata(*found)

    table["target"] = outputs[best["output"].to_numpy(int)]
    table["importance"] = best["log_p"].abs() / np.log(10)
    table["effect"] = best["slope"]
    table["uncertainty"] = (best["slope"] / best["z"].replace(0.0, np.nan)).abs()
    table["q_value"] = stats.false_discovery_control(np.exp(best["log_p"]))
    table["selected"] = table["q_value"] <= false_discovery_rate
    table["pattern"] = best["pattern"]
    table = table.iloc[np.lexsort([best["log_p_alone"], best["log_p"]])]
    table = table.drop_duplicates(["view", "column"], ignore_index=True)
    return table if table["category"].notna().any() else table.drop(columns="category")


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
        names = list(schema.columns or range(schema.width))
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
