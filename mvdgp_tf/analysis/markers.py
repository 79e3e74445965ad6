"""Which columns go with the outcome, by tests that a fit to the same rows can't flatter.

Each column is tested four ways: alone, beside the strongest other columns, for a U shape, and in a product with another
column. Its p-value is the best of them, paid for by their number; Benjamini and Hochberg's rule then selects.
N counts rows, D columns and Q classes, labels or targets.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, stats

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.views import Matrix

# How the chance of a false discovery is shared among the tests.
_SHARES = {"alone": 0.45, "beside other columns": 0.4, "at both extremes": 0.05, "together with": 0.1}
_MOST_STRONG = 40
_PAIR_PRODUCTS = 4e9  # multiplications for the pairs, which allows every pair of 1,500 columns on 300 rows


class _Test(NamedTuple):
    """For each column: the log of its p-value, the output that it goes with most, and its slope and z there."""

    log_p: np.ndarray
    output: np.ndarray
    slope: np.ndarray
    z: np.ndarray


@dataclass(frozen=True)
class _Columns:
    """Standardised columns x - centre. Sparse ones stay sparse, since their centre is subtracted from the results."""

    x: Matrix
    centre: np.ndarray

    @cached_property
    def _squares(self) -> Matrix:
        return self.x.power(2) if sparse.issparse(self.x) else np.square(self.x)

    def times(self, values: np.ndarray) -> np.ndarray:
        return self.x.T @ values - np.outer(self.centre, values.sum(0))

    def squares_times(self, values: np.ndarray) -> np.ndarray:
        centre = self.centre[:, None]
        return np.maximum(self._squares.T @ values - 2 * centre * (self.x.T @ values) + centre**2 * values.sum(0), 0)

    def dense(self, columns: Sequence[int] | np.ndarray) -> np.ndarray:
        chosen = self.x[:, columns]
        return (chosen.toarray() if sparse.issparse(chosen) else chosen) - self.centre[columns]

    def test(self, codes: np.ndarray, strong: Sequence[int] = ()) -> _Test:
        """Against codes [N, Q], which may be NaN, after the `strong` columns have explained what they can."""
        basis = np.linalg.qr(self.dense(list(strong)))[0]
        residuals, known = _residuals(codes, basis)
        left = 1 - np.square(self.times(basis)).sum(1, keepdims=True) / len(codes)
        sizes = self.squares_times(known) * np.where(left > 1e-4, left, 0.0)
        weighted = self.squares_times(residuals**2) * left
        return _tested(self.times(residuals), sizes, weighted, residuals, known.sum(0) - 1 - len(strong))


def _residuals(codes: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    known = ~np.isnan(codes)
    centred = np.ma.masked_invalid(codes).anom(0).filled(0.0)
    return np.ma.masked_array(centred - basis @ (basis.T @ centred), ~known).anom(0).filled(0.0), known.astype(float)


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


def _beside_the_strongest(columns: _Columns, codes: np.ndarray) -> tuple[_Test, list[int]]:
    """Columns are added one by one for as long as one stands out. Each of those is then tested beside the rest."""
    strong: list[int] = []
    test = columns.test(codes)
    while len(strong) < min(_MOST_STRONG, len(codes) // 10) and test.log_p.min() < -np.log(2 * len(test.log_p)):
        strong.append(int(test.log_p.argmin()))
        test = columns.test(codes, strong)
    few = _Columns(columns.dense(strong), np.zeros(len(strong)))
    for place, column in enumerate(strong):
        for whole, own in zip(test, few.test(codes, np.delete(np.arange(len(strong)), place).tolist()), strict=True):
            whole[column] = own[place]
    return test, strong


def _products(x: np.ndarray, codes: np.ndarray, strong: np.ndarray) -> tuple[_Test, _Test, np.ndarray]:
    """The tests of each column's square and of its best product with another of x [N, K], and which that is."""
    r, known = _residuals(codes, np.linalg.qr(strong)[0])
    # Heavy tails would let one row make a product.
    x = np.clip(x, -3, 3) - np.clip(x, -3, 3).mean(0)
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


def _standardised(
    views: Sequence[Matrix], schemas: Sequence[ViewSchema], mean: Matrix
) -> tuple[_Columns, pd.DataFrame]:
    """With a column for each category and gaps at the mean, averaged by `mean` [groups, N]; and what each column is."""
    blocks = []
    about: list[tuple[str, object, str | None]] = []
    for view, schema in zip(views, schemas, strict=True):
        names = list(schema.columns or range(schema.width))
        about += [(schema.name, name, None) for place, name in enumerate(names) if place not in schema.categories]
        about += [(schema.name, names[place], level) for place, levels in schema.categories.items() for level in levels]
        if sparse.issparse(view) and not schema.categories:
            counts = view.astype(float)
            counts.data = np.nan_to_num(counts.data)  # a missing text has no words
            blocks.append(mean @ counts)
            continue
        cells = np.asarray(view.toarray() if sparse.issparse(view) else view, float)
        one_hot = [
            np.where(np.isnan(cells[:, [place]]), np.nan, cells[:, [place]] == np.arange(len(levels)))
            for place, levels in schema.categories.items()
        ]
        x = np.ma.masked_invalid(np.hstack([np.delete(cells, list(schema.categories), 1), *one_hot]))
        blocks.append(mean @ (x.anom(0) * (x.max(0) > x.min(0))).filled(0.0))
    x = sparse.hstack(blocks, format="csc") if any(map(sparse.issparse, blocks)) else np.hstack(blocks)
    centre = np.ravel(x.mean(0))
    std = np.sqrt(_Columns(x, centre).squares_times(np.ones((x.shape[0], 1)))[:, 0] / x.shape[0])
    scale = np.divide(1.0, std, out=np.zeros_like(std), where=std > 1e-7 * np.abs(centre))
    x = x @ sparse.diags(scale) if sparse.issparse(x) else x * scale
    return _Columns(x, centre * scale), pd.DataFrame(about, columns=["view", "column", "category"], dtype=object)


def find_markers(
    views: Sequence[Matrix],
    schemas: Sequence[ViewSchema],
    codes: np.ndarray,
    outputs: np.ndarray,
    groups: np.ndarray | None = None,
    false_discovery_rate: float = 0.05,
) -> pd.DataFrame:
    """The table of `column_importance`, for codes [N, Q] whose columns are named `outputs`. A group counts once."""
    if not 0 < false_discovery_rate < 1:
        raise ValueError(f"false_discovery_rate must lie between 0 and 1, not {false_discovery_rate!r}.")
    groups = np.arange(len(codes)) if groups is None else groups
    mean = sparse.csr_matrix((1 / np.bincount(groups)[groups], (groups, np.arange(len(groups)))))
    (columns, table), codes = _standardised(views, schemas, mean), pd.DataFrame(codes).groupby(groups).mean().to_numpy()

    alone, (beside, strong) = columns.test(codes), _beside_the_strongest(columns, codes)
    affordable = int(np.sqrt(_PAIR_PRODUCTS / (6 * codes.shape[1] * max(len(codes), 300))))
    tried = np.argsort(alone.log_p, kind="stable")[:affordable]
    *curved, partners = _products(columns.dense(tried), codes, columns.dense(strong))
    tests = np.zeros((len(_SHARES), len(_Test._fields), len(table)))
    tests[:2], tests[2:, :, tried] = [alone, beside], curved
    paid = np.minimum(tests[:, 0] - np.log(list(_SHARES.values()))[:, None], 0.0)
    # The plain reading is given wherever it is nearly as strong, or where no test finds anything.
    winner = np.where(paid[0] <= 0.8 * paid.min(0), 0, paid.argmin(0))
    _, output, slope, z = tests[winner, :, np.arange(len(table))].T

    partner = np.full(len(table), "", object)
    partner[tried] = [f" {table['column'][other]} ({table['view'][other]})" for other in tried[partners]]
    table["target"], table["importance"] = outputs[output.astype(int)], np.abs(paid.min(0)) / np.log(10)
    table["effect"], table["uncertainty"] = slope, np.abs(slope / np.where(z, z, np.nan))
    table["q_value"] = stats.false_discovery_control(np.exp(paid.min(0)))
    table["selected"] = table["q_value"] <= false_discovery_rate
    table["pattern"] = np.array(list(_SHARES), object)[winner] + np.where(winner == 3, partner, "")
    table = table.iloc[np.lexsort([alone.log_p, paid.min(0)])].drop_duplicates(["view", "column"], ignore_index=True)
    return table if table["category"].notna().any() else table.drop(columns="category")
