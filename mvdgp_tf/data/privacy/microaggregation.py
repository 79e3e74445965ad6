"""Points that summarise rows without being any of them.

Source: microaggregation (Domingo-Ferrer and Mateo-Sanz, 2002), with trimmed means.
N counts rows, D columns and C clusters.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

CLUSTER_ROWS = 5
"""The fewest rows behind a point. With five, a point correlates at about 0.5 with each, if the columns are many."""

_NOISE_STREAM = 7919  # any number that a user is unlikely to spawn
_SEEDS_AT_ONCE = 256  # whose distances to all rows take one product
_LEAST_NUDGE = 0.1  # of a column's standard deviation: it parts points that start from the same centre


class Clusters(NamedTuple):
    """Sets of neighbouring rows, of one size and without overlap. A few rows may be left over."""

    members: np.ndarray  # [C, size], in random order
    trimmed: int
    """How many of the highest and of the lowest values a centre leaves out: as many as one group may supply."""

    @classmethod
    def of(cls, x: np.ndarray, groups: np.ndarray | None, most: int, seed: int) -> "Clusters":
        """Gather the outermost row that is left with its nearest neighbours, until too few are left.

        :param x: [N, D], in units in which distances mean something.
        :param groups: a label per row, such as its patient. A cluster has rows of five groups, if there are so many.
        :param most: the most clusters. It makes them larger.
        :param seed: of their order.
        :return: the clusters; none if there are under five rows.
        """
        rows = len(x)
        groups = np.arange(rows) if groups is None else np.unique(groups, return_inverse=True)[1]
        size = max(CLUSTER_ROWS, math.ceil(rows / most))
        group_count = groups.max() + 1
        if group_count < rows:  # five groups must be able to share it evenly
            size = CLUSTER_ROWS * math.ceil(size / CLUSTER_ROWS)
        per_group = math.ceil(size / min(CLUSTER_ROWS, group_count))
        centred = x - x.mean(0)
        found = list(_gathered(centred, groups, size, per_group))
        members = np.array(found, int).reshape(-1, size)
        return cls(np.random.default_rng(seed).permutation(members), min(per_group, size // 3))

    def centres(self, x: np.ndarray) -> np.ndarray:
        """Average each cluster, without each column's extremes. A value that only one row has never shows.

        :param x: any values of the rows that were clustered, [N, ...].
        :return: [C, ...].
        """
        ordered = np.sort(x[self.members], 1)  # [C, size, D]
        return ordered[:, self.trimmed : -self.trimmed].mean(1)


def anonymous_points(x: np.ndarray, groups: np.ndarray | None, count: int, seed: int) -> np.ndarray:
    """Place points among rows: the clusters' centres, and then random points around those, which tell nothing more.

    :param x: [N, D], in units in which distances mean something.
    :param groups: a label per row, or None.
    :param count: of the points.
    :param seed: of their order and of the random ones.
    :return: [count, D], the centres first.
    """
    clusters = Clusters.of(x, groups, count, seed)
    centres = clusters.centres(x)
    spread = _LEAST_NUDGE * x.std(0)
    if len(centres):
        within = x[clusters.members] - centres[:, None]
        spread = np.maximum(spread, np.sqrt(np.mean(np.square(within), (0, 1))))
    else:
        centres = x.mean(0, keepdims=True)
    # Columns of a few values give the same centre many times.
    _, first = np.unique(centres, axis=0, return_index=True)
    centres = centres[np.sort(first)]

    around = centres[np.arange(count - len(centres)) % len(centres)]
    # A stream of its own: rows that were simulated from the same seed would otherwise come back as the noise.
    stream = np.random.SeedSequence(seed, spawn_key=(_NOISE_STREAM,))
    noise = np.random.default_rng(stream).standard_normal(around.shape)
    return np.concatenate([centres, around + (spread if spread.any() else _LEAST_NUDGE) * noise])


def _gathered(centred: np.ndarray, groups: np.ndarray, size: int, per_group: int) -> Iterator[np.ndarray]:
    """Each cluster's rows."""
    squares = np.einsum("nd,nd->n", centred, centred)
    outermost_first = np.argsort(-squares, kind="stable")
    is_free = np.ones(len(centred), bool)
    for start in range(0, len(centred), _SEEDS_AT_ONCE):
        seeds = outermost_first[start : start + _SEEDS_AT_ONCE]
        seeds = seeds[is_free[seeds]]
        # The squared distances, less the seed's own square, which does not change their order.
        for row, distances in zip(seeds, squares - 2 * centred[seeds] @ centred.T, strict=True):
            if not is_free[row]:
                continue
            nearest = _nearest(distances, is_free, groups, size, per_group)
            if len(nearest) < size:
                return
            is_free[nearest] = False
            yield nearest


def _nearest(distances: np.ndarray, is_free: np.ndarray, groups: np.ndarray, size: int, per_group: int) -> np.ndarray:
    """The nearest free rows, with no more than `per_group` of any group; fewer than `size` if there are no more."""
    free = np.flatnonzero(is_free)
    ranked = free[np.argsort(distances[free], kind="stable")]
    taken: dict[int, int] = {}
    nearest = []
    for row in ranked:
        taken[groups[row]] = taken.get(groups[row], 0) + 1
        if taken[groups[row]] <= per_group:
            nearest.append(row)
        if len(nearest) == size:
            break
    return np.array(nearest, int)
