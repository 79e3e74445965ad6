"""Which columns go with the outcome, by tests that a fit to the same rows can't flatter.

Each column is tested four ways: alone, beside the strongest other columns, for a U shape, and in a product with another
column. Its p-value is the best of them, paid for by their number; Benjamini and Hochberg's rule then selects.

Grouped rows have two error strata, as in a split-plot analysis of variance: the groups' means, and the rows' deviations
from them. Each stratum in which the outcome varies is tested, and in both the independent unit is the group.
N counts rows, G groups, D columns and Q classes, labels or targets.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, stats

from mvdgp_tf.analysis.grouped import deviations, group_means, group_sums, welch_test
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.views import Matrix

# How the chance of a false discovery is shared among the tests.
_SHARES = {"alone": 0.45, "beside other columns": 0.4, "at both extremes": 0.05, "together with": 0.1}
_MOST_STRONG = 40
_PAIR_PRODUCTS = 4e9  # multiplications for the pairs, which allows every pair of 1,500 columns on 300 rows
_DENSE_CELLS = 4_000_000  # of a matrix that a test builds: 32 MB, of which it holds a few at once
_LARGEST_SCORE = 3.0  # in standard deviations; heavy tails would let one row make a product
_ROUNDING = 1e-12  # a smaller share of a variance is only rounding error
_PLAIN_ENOUGH = 0.8  # of the best test's log p-value: a test alone that reaches it is the one that is shown


class _Test(NamedTuple):
    """For each column: the log of its p-value, the output that it goes with most, and its slope and z there."""

    log_p: np.ndarray
    output: np.ndarray
    slope: np.ndarray
    z: np.ndarray


@dataclass(frozen=True)
class _Columns:
    """Columns [N, D] of independent rows. Sparse ones stay sparse, since their centre is subtracted from the results.

    :param x: the columns, with their gaps filled.
    :param gaps: a sparse mask of the cells that were filled.
    :param groups: [N], the rows that are centred together. Here that is all of them.
    """

    x: Matrix
    gaps: sparse.csc_matrix
    groups: np.ndarray

    @property
    def clusters(self) -> np.ndarray | None:
        """[N]: the rows that depend on each other, if any do."""
        return None

    @cached_property
    def _squares(self) -> Matrix:
        return _squared(self.x)

    @cached_property
    def _centre(self) -> np.ndarray:
        return np.ravel(self.x.mean(0))

    def sizes(self, known: np.ndarray) -> np.ndarray:
        """The centred columns' sums of squares.

        :param known: [N, Q], 1 for the rows that count.
        :return: [D, Q].
        """
        centre = self._centre[:, None]
        return np.maximum(self._squares.T @ known - 2 * centre * (self.x.T @ known) + centre**2 * known.sum(0), 0)

    def sandwich(self, residuals: np.ndarray) -> np.ndarray:
        """The variance of the sums of x r, whatever the variance of each row.

        :param residuals: [N, Q].
        :return: [D, Q].
        """
        return self.sizes(residuals**2)

    def standardised(self) -> "_Columns":
        """:return: the columns with a variance of 1, or as 0 where they do not vary."""
        variance = self.sizes(np.ones((len(self.groups), 1)))[:, 0] / len(self.groups)
        varies = variance > _ROUNDING * np.ravel(self._squares.mean(0))
        scale = np.divide(1.0, np.sqrt(variance), out=np.zeros_like(variance), where=varies)
        return replace(self, x=self.x @ sparse.diags(scale) if sparse.issparse(self.x) else self.x * scale)

    def take(self, columns: Sequence[int] | np.ndarray) -> "_Columns":
        """:return: the `columns` at these positions, as an array."""
        chosen = self.x[:, columns]
        return replace(self, x=chosen.toarray() if sparse.issparse(chosen) else chosen, gaps=self.gaps[:, columns])

    def centred(self, columns: Sequence[int] | np.ndarray) -> np.ndarray:
        """:return: the `columns` at these positions, less their means; [N, K]."""
        return deviations(self.take(columns).x, self.groups)

    def test(self, codes: np.ndarray, strong: Sequence[int] = ()) -> _Test:
        """The score test of a straight line.

        :param codes: [N, Q], which may be NaN.
        :param strong: the columns that first explain what they can.
        :return: each column's test.
        """
        basis = np.linalg.qr(self.centred(list(strong)))[0]
        known = (~np.isnan(codes)).astype(float)
        # The basis and the residuals are centred, so their products with x need no centring of x.
        residuals = _residuals(codes, basis, self.groups)
        left = 1 - np.square(self.x.T @ basis).sum(1, keepdims=True) / len(codes)
        sizes = self.sizes(known) * np.where(left > 1e-4, left, 0.0)
        freedom = known.sum(0) - np.count_nonzero(group_sums(known, self.groups), 0) - len(strong)
        return _tested(self.x.T @ residuals, sizes, self.sandwich(residuals) * left, residuals, freedom)

    def affordable(self, outputs: int) -> int:
        """:return: the number of columns whose pairs can all be tested against this many `outputs`."""
        return int(np.sqrt(_PAIR_PRODUCTS / (6 * outputs * max(len(self.groups), 300))))

    def products(self, codes: np.ndarray, tried: np.ndarray, strong: list[int]) -> tuple[_Test, _Test, np.ndarray]:
        """Test the columns' squares and products.

        :param codes: [N, Q].
        :param tried: [K], the columns to test.
        :param strong: the columns that first explain what they can.
        :return: the test of each one's square, that of its best product, and its partner's place in `tried`.
        """
        return _products(self.centred(tried), codes, self.centred(strong))


class _WithinGroups(_Columns):
    """Columns as deviations from the means of their `groups`, with the cluster sandwich of Liang and Zeger (1986)."""

    @property
    def clusters(self) -> np.ndarray:
        return self.groups

    def sizes(self, known: np.ndarray) -> np.ndarray:
        counts = np.maximum(group_sums(known, self.groups), 1)  # [G, Q]
        between = self.sandwich(known / np.sqrt(counts[self.groups]))
        return np.maximum(self._squares.T @ known - between, 0)

    def sandwich(self, residuals: np.ndarray) -> np.ndarray:
        totals = (group_sums(self.x, self.groups, weights) for weights in residuals.T)  # each [G, D]
        return np.stack([np.ravel(_squared(total).sum(0)) for total in totals], 1)

    def affordable(self, outputs: int) -> int:
        return max(int(np.sqrt(_DENSE_CELLS / len(self.groups))), 2)

    def products(self, codes: np.ndarray, tried: np.ndarray, strong: list[int]) -> tuple[_Test, _Test, np.ndarray]:
        x = self.take(tried).x
        x = _winsorised((x - x.mean(0)) / (x.std(0) + 1e-300))
        count = len(tried)
        # A product's deviations are not the product of deviations, so every product is written out.
        written = (x[:, :, None] * x[:, None, :]).reshape(len(x), count**2)
        unexplained = _residuals(codes, np.linalg.qr(self.centred(strong))[0], self.groups)
        columns = replace(self, x=written, gaps=sparse.csc_matrix(written.shape, dtype=bool))
        every = columns.test(np.where(np.isnan(codes), np.nan, unexplained))
        log_p = np.where(np.eye(count), np.inf, every.log_p.reshape(count, count) + np.log(max(count - 1, 1)))
        partners = log_p.argmin(1)
        best = np.arange(count) * count + partners
        squares = _Test(*(part[:: count + 1] for part in every))
        return squares, _Test(log_p.min(1), *(part[best] for part in every[1:])), partners


def _squared(x: Matrix) -> Matrix:
    return x.power(2) if sparse.issparse(x) else np.square(x)


def _winsorised(x: np.ndarray) -> np.ndarray:
    """:return: the standard scores `x` [N, K] without their far tails, and centred again."""
    clipped = np.clip(x, -_LARGEST_SCORE, _LARGEST_SCORE)
    return clipped - clipped.mean(0)


def _residuals(codes: np.ndarray, basis: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """What neither the groups' means nor some columns explain.

    :param codes: [N, Q], which may be NaN.
    :param basis: [N, K], orthonormal and centred.
    :param groups: [N].
    :return: [N, Q], with 0 for NaN.
    """
    centred = deviations(codes, groups)
    unexplained = centred - basis @ (basis.T @ centred)
    unexplained *= np.square(unexplained).sum(0) > _ROUNDING * np.square(centred).sum(0)
    return deviations(np.where(np.isnan(codes), np.nan, unexplained), groups)


def _tested(sums: np.ndarray, sizes: np.ndarray, weighted: np.ndarray, r: np.ndarray, freedom: np.ndarray) -> _Test:
    """From the sums of x r, of x² and of x² r², all [D, Q]."""
    # The larger of the usual variance and the sandwich's: neither a rare word in a rare class nor an outlier passes.
    variance = np.maximum(sizes * np.square(r).sum(0) / np.maximum(freedom, 1), weighted)
    usable = (sizes > 1e-9) & (variance > 0)
    z, slopes = (np.divide(sums, by, out=np.zeros_like(sums), where=usable) for by in (np.sqrt(variance), sizes))
    rows, best, count = np.arange(len(z)), np.abs(z).argmax(1), z.shape[1]
    log_p = np.log(2 * count) + stats.norm.logsf(np.abs(z[rows, best]))
    if count > 1:  # many small effects add up; Satterthwaite's scale allows for outputs that are correlated
        unit = r / (np.linalg.norm(r, axis=0) + 1e-300)
        scale = max(np.square(unit.T @ unit).sum() / count, 1.0)
        together = stats.chi2.logsf(np.square(z).sum(1) / scale, count / scale)
        log_p = np.log(2) + np.minimum(log_p, np.maximum(together, -700))
    return _Test(log_p, best, slopes[rows, best], z[rows, best])


def _alone(columns: _Columns, codes: np.ndarray) -> _Test:
    """Test each column by itself.

    The score test counts a large effect as noise, so its z can't pass the root of the number of cases, or of groups.
    The columns that are most correlated with an output therefore also get Welch's test, which has no such ceiling.

    :param columns: standardised.
    :param codes: [N, Q].
    :return: for each column, the clearer of the two tests.
    """
    test = columns.test(codes)
    residuals = deviations(codes, columns.groups)
    correlations = np.abs(columns.x.T @ residuals) / (np.linalg.norm(residuals, axis=0) + 1e-300)  # [D, Q]
    outputs = correlations.argmax(1)
    retested = np.argsort(-correlations.max(1), kind="stable")[: max(_DENSE_CELLS // len(codes), 1)]
    for output in np.unique(outputs[retested]):
        places = retested[outputs[retested] == output]
        chosen = columns.take(places)
        observed = np.where(chosen.gaps.toarray(), np.nan, chosen.x)
        welch = welch_test(observed, codes[:, output], columns.clusters)
        log_p = welch.log_p + np.log(codes.shape[1])
        is_clearer = log_p < test.log_p[places]
        for whole, own in zip(test, (log_p, np.full(len(places), output), welch.slope, welch.t), strict=True):
            whole[places[is_clearer]] = own[is_clearer]
    return test


def _beside_the_strongest(columns: _Columns, codes: np.ndarray) -> tuple[_Test, list[int]]:
    """Add columns one by one for as long as one stands out, and then test each of those beside the rest.

    :param columns: standardised.
    :param codes: [N, Q].
    :return: each column's test, and the columns that were added.
    """
    strong: list[int] = []
    test = columns.test(codes)
    while len(strong) < min(_MOST_STRONG, len(codes) // 10) and test.log_p.min() < -np.log(2 * len(test.log_p)):
        strong.append(int(test.log_p.argmin()))
        test = columns.test(codes, strong)
    few = columns.take(strong)
    for place, column in enumerate(strong):
        for whole, own in zip(test, few.test(codes, np.delete(np.arange(len(strong)), place).tolist()), strict=True):
            whole[column] = own[place]
    return test, strong


def _products(x: np.ndarray, codes: np.ndarray, strong: np.ndarray) -> tuple[_Test, _Test, np.ndarray]:
    """The tests of each column's square and of its best product with another of x [N, K], and which that is."""
    r = _residuals(codes, np.linalg.qr(strong)[0], np.zeros(len(codes), int))
    known = (~np.isnan(codes)).astype(float)
    x = _winsorised(x)
    squares, count = np.square(x), x.shape[1]
    freedom = known.sum(0) - 1 - strong.shape[1]
    curved = squares - squares.mean(0) - x * np.sum(x * squares, 0) / (squares.sum(0) + 1e-300)
    alone = _tested(curved.T @ r, np.square(curved).T @ known, np.square(curved).T @ r**2, r, freedom)

    def sums(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.stack([(columns.T * weight) @ columns for weight in weights.T], 2).reshape(count**2, -1)

    pairs = _tested(sums(x, r), sums(squares, known), sums(squares, r**2), r, freedom)
    log_p = np.where(np.eye(count), np.inf, pairs.log_p.reshape(count, count) + np.log(max(count - 1, 1)))
    best = np.arange(count) * count + (partners := log_p.argmin(1))
    return alone, _Test(log_p.min(1), *(part[best] for part in pairs[1:])), partners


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
) -> list[tuple[_Columns, np.ndarray]]:
    """Split the rows' variation into that between the groups and that within them.

    :param x: [N, D].
    :param gaps: its filled cells.
    :param codes: [N, Q].
    :param groups: [N].
    :return: the standardised columns and the codes of each stratum in which the outcome varies; at least one.
    """
    sizes = np.bincount(groups)
    least = _ROUNDING * np.square(deviations(codes, np.zeros_like(groups))).mean(0)  # [Q]
    means = group_means(codes, groups)  # [G, Q]
    together = np.zeros(len(sizes), int)
    varies_between = np.square(deviations(means, together)).mean(0) > least
    changes = group_sums(np.square(deviations(codes, groups)), groups) > least  # [G, Q]
    varies_within = changes.sum(0) > 1  # one group gives no variance

    strata: list[tuple[_Columns, np.ndarray]] = []
    if varies_between.any() or not varies_within.any():
        weights = 1 / sizes[groups]
        is_empty = sparse.csc_matrix(group_sums(gaps, groups, weights) > 1 - 0.5 / sizes.max())
        averaged = group_sums(x, groups, weights)
        between = _Columns(averaged.tocsc() if sparse.issparse(averaged) else averaged, is_empty, together)
        strata.append((between.standardised(), means * varies_between))
    if varies_within.any():
        strata.append((_WithinGroups(x, gaps, groups).standardised(), codes * varies_within))
    return strata


def _best_tests(columns: _Columns, codes: np.ndarray, about: pd.DataFrame) -> pd.DataFrame:
    """Run the four tests in one stratum.

    :param columns: standardised.
    :param codes: [N, Q].
    :param about: each column's `view` and `column`.
    :return: by column: `log_p`, paid for by the number of tests; `log_p_alone`, which breaks ties; and the best test's
        `output`, `slope`, `z` and `pattern`.
    """
    alone = _alone(columns, codes)
    beside, strong = _beside_the_strongest(columns, codes)
    tried = np.argsort(alone.log_p, kind="stable")[: columns.affordable(codes.shape[1])]
    squares, pairs, partners = columns.products(codes, tried, strong)
    tests = np.zeros((len(_SHARES), len(_Test._fields), len(about)))
    tests[:2] = [alone, beside]
    tests[2:, :, tried] = [squares, pairs]
    paid = np.minimum(tests[:, 0] - np.log(list(_SHARES.values()))[:, None], 0.0)
    winner = np.where(paid[0] <= _PLAIN_ENOUGH * paid.min(0), 0, paid.argmin(0))

    partner = np.full(len(about), "", object)
    partner[tried] = [f" {about['column'][other]} ({about['view'][other]})" for other in tried[partners]]
    pattern = np.array(list(_SHARES), object)[winner] + np.where(winner == len(_SHARES) - 1, partner, "")
    pattern += "" if columns.clusters is None else ", within groups"
    best = pd.DataFrame(tests[winner, :, np.arange(len(about))], columns=list(_Test._fields))
    return best.assign(log_p=paid.min(0), log_p_alone=alone.log_p, pattern=pattern)


def _over_both_strata(between: pd.DataFrame, within: pd.DataFrame) -> pd.DataFrame:
    """Join the evidence, which may lie in either stratum or be spread over both.

    :param between: the result of `_best_tests` for the groups' means.
    :param within: that for the deviations.
    :return: each column's clearer stratum. Its `log_p` is the least of the two and of Fisher's combination, paid for.
    """
    product = between["log_p"] + within["log_p"]
    fisher = product + np.log1p(-product)  # the tail of chi-squared with 4 degrees of freedom, which can't underflow
    candidates = [between["log_p"], within["log_p"], fisher]
    log_p = np.minimum(np.min(candidates, 0) + np.log(len(candidates)), 0.0)
    return between.where(between["log_p"] < within["log_p"], within, axis=0).assign(log_p=log_p)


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
    found = [_best_tests(columns, own, table) for columns, own in _strata(x, gaps, np.asarray(codes, float), groups)]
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
