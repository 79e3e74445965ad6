"""Finds rows that are copies of each other, exact or with a little noise, so that they are left out together.

A model that is judged on a copy of a training row learns to be sure of noise. Rows count as copies only if chance
can't explain how alike they are. N counts rows and D columns.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from mvdgp_tf.data.one_hot import one_hot
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.sources import Rows
from mvdgp_tf.data.summary import ColumnSummary
from mvdgp_tf.data.views import Matrix, as_dense

_DIMENSIONS = 32  # a random projection to so many keeps distances within about a fifth
_DECIMALS = 9  # of that projection, beyond which rows are equal
_COINCIDENCES = 0.01  # equal rows are copies if fewer other rows than this would match by chance
_MOST_COLUMNS = 256  # by view, for that chance; more could only lower it
_MOST_NEAR_COPIES = 10
_NEIGHBOURS = 20
_LEAST_JUMP = 1.5  # from a row's furthest copy to the next row, as a ratio of distances
_FALSE_DISCOVERIES = 0.1
_LEAST_SHARE_NEAR = 0.05  # of the rows; a few close pairs flatter nothing
_BLOCK_ROWS = 2048  # neighbours are sought within blocks of up to twice this, so that the cost is linear
# With fewer, what looks like sets of copies are the clusters or the classes themselves, which new rows fall into too.
_FEWEST_SETS = 20
_FEWEST_SETS_OF_A_CLASS = 3


class Copies(NamedTuple):
    """Which rows belong together. Both are codes from 0, [N]."""

    groups: np.ndarray
    """The given groups, joined wherever rows are copies."""
    repeats: np.ndarray
    """Rows that share one are the same in the views, the targets and the given groups."""

    @classmethod
    def among(cls, rows: Rows, strata: np.ndarray | None = None) -> "Copies | None":
        """Look for copies.

        :param rows: with any groups. Their targets may have no columns.
        :param strata: [N], the rows' classes if they have any.
        :return: what was found; or None if that is nothing beyond the given groups.
        """
        given = rows.group_numbers()
        if rows.num_rows < 2 * _FEWEST_SETS_OF_A_CLASS:
            return None
        x = _coordinates(rows)
        y = _as_numbers(rows.y)
        patterns = _codes(x.round(_DECIMALS))
        with_targets = _codes(np.c_[patterns, y])
        is_copy = _is_beyond_chance(rows, y, patterns, with_targets)
        own = np.arange(rows.num_rows)

        exact = np.where(is_copy, patterns, rows.num_rows + own)
        near = _near_copies(np.c_[x, _standardised(y)], patterns)
        groups = _joined([given, exact, near])
        if strata is not None:
            sets_of_class = pd.Series(groups).groupby(strata).transform("nunique").to_numpy()
            near = np.where(sets_of_class < _FEWEST_SETS_OF_A_CLASS, rows.num_rows + own, near)
            groups = _joined([given, exact, near])
        if groups.max() + 1 < _FEWEST_SETS:
            groups = given

        repeats = _codes(np.c_[groups, np.where(is_copy, with_targets, rows.num_rows + own)])
        if groups.max() == given.max() and repeats.max() + 1 == rows.num_rows:
            return None
        return cls(groups, repeats)

    @property
    def distinct(self) -> np.ndarray:
        """The position of the first of each set of repeats, ascending."""
        return np.unique(self.repeats, return_index=True)[1]

    @property
    def distinct_groups(self) -> np.ndarray | None:
        """The groups of the `distinct` rows; None if each is on its own."""
        groups = self.groups[self.distinct]
        return groups if groups.max() + 1 < len(groups) else None

    def merged(self, rows: Rows) -> Rows:
        """Turn repeats into weight, so that a row that is given twice is a row of weight 2.

        :param rows: those that were searched.
        :return: the `distinct` ones, with their weights and groups.
        """
        weights = np.bincount(self.repeats, rows.weights)
        return replace(rows.take(self.distinct), weights=weights, groups=self.distinct_groups)


def groups_of_copies(
    views: Mapping[str, Matrix], y: np.ndarray | None, groups: np.ndarray | None, strata: np.ndarray | None
) -> np.ndarray | None:
    """Look for copies among views that no model has read yet, so as to keep them on one side of a split.

    :param views: matched, with any kinds of columns. Texts and pictures count as equal or not.
    :param y: the targets [N, T], if they may be used.
    :param groups: codes [N], if rows are known to belong together.
    :param strata: [N], the rows' classes if they have any.
    :return: `Copies.groups`; or None if there are no copies.
    """
    schemas, matrices = zip(*(_coded(name, views[name]) for name in sorted(views)), strict=True)
    count = matrices[0].shape[0]
    rows = Rows(schemas, matrices, np.zeros((count, 0)) if y is None else y, np.ones(count), groups)
    copies = Copies.among(rows, strata)
    return None if copies is None else copies.groups


def _coded(name: str, view: Matrix) -> tuple[ViewSchema, Matrix]:
    """The view as numbers. Each text becomes a random number, unless every cell of its column differs."""
    if not sparse.issparse(view):
        table = pd.DataFrame(view).infer_objects()
        is_number = np.array([dtype.kind in "biuf" for dtype in table.dtypes], bool)
        texts = (table.iloc[:, place].astype(str) for place in np.flatnonzero(~is_number))
        hashes = [pd.util.hash_array(cells.to_numpy(object)) / 2.0**64 for cells in texts if not cells.is_unique]
        numbers = table.loc[:, is_number].to_numpy(float, na_value=np.nan)
        view = np.column_stack([numbers, *hashes, np.zeros(len(table))])
    return ViewSchema(name, view.shape[1]), view


def _codes(table: np.ndarray) -> np.ndarray:
    """[N]: equal rows get one code, in the order in which they first come."""
    return pd.factorize(pd.util.hash_pandas_object(pd.DataFrame(table + 0.0), index=False))[0]


def _as_numbers(y: np.ndarray) -> np.ndarray:
    if y.dtype.kind in "biuf":
        return y.astype(float)
    columns = (column for _, column in pd.DataFrame(y).infer_objects().items())  # times may stand beside named causes
    numbers = [column if column.dtype.kind == "f" else pd.factorize(column)[0] for column in columns]
    return np.array(numbers, float).reshape(-1, len(y)).T


def _standardised(y: np.ndarray) -> np.ndarray:
    """All targets together weigh as much as one column."""
    table = pd.DataFrame(y)
    return np.nan_to_num(((table - table.mean()) / table.std()).to_numpy()) / np.sqrt(max(y.shape[1], 1))


def _joined(partitions: Sequence[np.ndarray]) -> np.ndarray:
    """[N]: rows get one code if a chain of shared codes links them."""
    rows = np.arange(len(partitions[0]))
    firsts = []
    for codes in partitions:
        _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
        firsts.append(first[inverse])
    return _components(np.tile(rows, len(partitions)), np.concatenate(firsts), len(rows))


def _components(starts: np.ndarray, ends: np.ndarray, count: int) -> np.ndarray:
    from scipy.sparse.csgraph import connected_components

    links = sparse.coo_array((np.ones(len(starts)), (starts, ends)), (count, count))
    return connected_components(links, directed=False)[1]


# Where the rows lie.


def _coordinates(rows: Rows) -> np.ndarray:
    """[N, at most `_DIMENSIONS`]: the standardised columns, projected at random if they are more."""
    widths = [schema.width + sum(len(values) - 1 for values in schema.categories.values()) for schema in rows.schemas]
    if sum(widths) <= _DIMENSIONS:
        directions = np.eye(sum(widths))
    else:
        directions = np.random.default_rng(0).standard_normal((sum(widths), _DIMENSIONS)) / np.sqrt(_DIMENSIONS)
    by_view = zip(rows.schemas, rows.views, np.split(directions, np.cumsum(widths)[:-1]), strict=True)
    return np.sum([_projected(schema, view, part, rows.chunk_size) for schema, view, part in by_view], 0)


def _projected(schema: ViewSchema, view: Matrix, directions: np.ndarray, chunk_size: int) -> np.ndarray:
    """A gap stands at the mean. No view counts for more columns than there are dimensions."""
    starts = range(0, view.shape[0], chunk_size)
    summary = ColumnSummary(len(directions))
    if sparse.issparse(view) and not schema.categories:
        cells = sparse.csr_matrix(view, dtype=float, copy=True)
        cells.data = np.nan_to_num(cells.data)
        summary.add(cells)
        total = np.sum(summary.std**2) or 1.0
        return cells @ directions * np.sqrt(min(schema.width, _DIMENSIONS) / total)

    def chunk(start: int) -> np.ndarray:
        return one_hot(schema, as_dense(view[start : start + chunk_size]))

    for start in starts:
        summary.add(chunk(start))
    # A column of two values counts by its step, or rows that share a rare category would seem far from all others.
    varies = summary.std > 0
    low = np.where(varies, summary.low, 0.0)
    high = np.where(varies, summary.high, 0.0)
    has_two_values = np.isclose(summary.std**2, (summary.mean - low) * (high - summary.mean), atol=0)
    unit = np.where(varies, np.where(has_two_values, high - low, summary.std), np.inf)
    scaled = directions / unit[:, None] * np.sqrt(min(_DIMENSIONS / max(varies.sum(), 1), 1.0))
    return np.concatenate([np.nan_to_num(chunk(start) - summary.mean) @ scaled for start in starts])


# Equal rows.


def _is_beyond_chance(rows: Rows, y: np.ndarray, patterns: np.ndarray, with_targets: np.ndarray) -> np.ndarray:
    """[N]: marks the rows that equal another in every view, and would not if the columns were independent."""
    _, first, sizes = np.unique(patterns, return_index=True, return_counts=True)
    if sizes.max() == 1 or len(sizes) < _FEWEST_SETS:
        return np.zeros(rows.num_rows, bool)
    log_chance = np.sum([_log_chance(view[first]) for view in rows.views], 0)
    has_one_target = pd.Series(with_targets).groupby(patterns).nunique().to_numpy() == 1
    log_chance += has_one_target * _log_chance(y[first])
    return ((sizes > 1) & (log_chance + np.log(rows.num_rows) < np.log(_COINCIDENCES)))[patterns]


def _log_chance(distinct: Matrix) -> np.ndarray:
    """[N]: of each row's values, by how many of the other rows have each. A gap says nothing."""
    filled = np.ravel((distinct != 0).sum(0))
    chosen = distinct[:, np.argsort(-filled, kind="stable")[:_MOST_COLUMNS]]
    log_chance = np.zeros(distinct.shape[0])
    for column in as_dense(chosen).T:
        codes, _ = pd.factorize(column)
        others = np.bincount(codes + 1)[codes + 1] - 0.5  # without the row itself, but never none
        log_chance += np.where(codes < 0, 0.0, np.log(others / (max(np.sum(codes >= 0), 1) - 0.5)))
    return log_chance


# Rows that are nearly equal.


def _near_copies(x: np.ndarray, patterns: np.ndarray) -> np.ndarray:
    """[N]: codes that join a row to its k nearest, if the next is too far beyond those to be chance.

    Among rows that are spread over d dimensions, k log(r[k + 1] / r[k]) is exponential with the rate d, for the
    distances r to a row's neighbours. Those beyond any copies give d (Levina and Bickel, 2004).
    """
    from scipy import stats

    alone = np.arange(len(x))
    _, first = np.unique(patterns, return_index=True)
    if len(first) < 2 * _NEIGHBOURS:
        return alone
    distances, neighbours = _nearest(x[first])
    ranks = np.arange(1, _NEIGHBOURS)
    log_jumps = np.diff(np.log(distances + 10.0**-_DECIMALS))  # [rows, neighbours - 1]
    spacings = ranks * log_jumps
    dimensions = 1 / max(spacings[:, _MOST_NEAR_COPIES:].mean(), 1e-9)

    # Each number of copies is tested over all rows, since a file tends to have one number throughout.
    p_values = np.exp(-dimensions * spacings[:, :_MOST_NEAR_COPIES])
    is_jump = stats.false_discovery_control(p_values, axis=0) < _FALSE_DISCOVERIES
    is_jump &= log_jumps[:, :_MOST_NEAR_COPIES] > np.log(_LEAST_JUMP)
    is_jump &= is_jump.mean(0) >= _LEAST_SHARE_NEAR
    counts = np.where(is_jump, spacings[:, :_MOST_NEAR_COPIES], 0.0).argmax(1) + 1
    starts, places = np.nonzero(np.arange(_NEIGHBOURS) < (counts * is_jump.any(1))[:, None])
    codes = _components(starts, neighbours[starts, places], len(first))
    is_linked = np.bincount(codes)[codes] > 1
    return np.unique(np.where(is_linked[patterns], codes[patterns], len(x) + alone), return_inverse=True)[1]


def _nearest(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distances to each row's neighbours, and their positions; [N, `_NEIGHBOURS`] each, the nearest first."""
    from sklearn.neighbors import KDTree, NearestNeighbors

    _, order, nodes, _ = KDTree(x, leaf_size=_BLOCK_ROWS).get_arrays()
    distances = np.empty((len(x), _NEIGHBOURS))
    neighbours = np.empty((len(x), _NEIGHBOURS), int)
    for leaf in nodes[nodes["is_leaf"] == 1]:
        block = order[leaf["idx_start"] : leaf["idx_end"]]
        distances[block], found = (
            NearestNeighbors(n_neighbors=_NEIGHBOURS, algorithm="brute").fit(x[block]).kneighbors()
        )
        neighbours[block] = block[found]
    return distances, neighbours
