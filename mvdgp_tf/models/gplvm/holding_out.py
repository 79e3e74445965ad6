"""Chooses the rows that the first stages of a fit leave out. Rows that are too alike to judge each other stay together.

N counts rows.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from mvdgp_tf.data.copies import Copies
from mvdgp_tf.data.sources import Rows
from mvdgp_tf.data.summary import summarise
from mvdgp_tf.models.gplvm.rows import NumberedRows

_DIMENSIONS = 32  # of a random projection, which keeps distances within about a fifth
# Rows are in series if most are closer to the one before than this share of random pairs are.
_VERY_CLOSE = 0.01
_CLOSE = 0.2  # a series then goes on until a step is longer than this share of them
_FEWEST_SERIES = 5  # fewer are rows that were sorted
_FEWEST_HELD_OUT = 8
_MOST_OVERSHOOT = 1.5  # of the rows that are wanted, which whole groups seldom meet


def with_groups(rows: Rows) -> Rows:
    """Join the user's groups with the rows' copies, and with series, such as the frames of a recording.

    :param rows: The training rows, in the order in which they were given.
    :return: The same rows, with groups.
    """
    bare = replace(rows, y=rows.y[:, :0])
    copies = Copies.among(bare)
    groups = rows.group_numbers() if copies is None else copies.groups
    follows = _follows(rows) if rows.groups is None else np.zeros(rows.num_rows - 1, bool)
    count = groups.max() + 1
    links = sparse.coo_array((np.ones(follows.sum()), (groups[:-1][follows], groups[1:][follows])), (count, count))
    found, joined = connected_components(links, directed=False)
    return replace(rows, groups=joined[groups] if found >= _FEWEST_SERIES else groups)


def held_out_rows(groups: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Draw whole groups.

    :param groups: Each row's, numbered from 0, [N].
    :param fraction: The share of the rows that is wanted.
    :param seed: Of the draw.
    :return: Whether each row is held out, [N]. None is, if they would be too few to learn from.
    """
    sizes = np.bincount(groups)
    wanted = fraction * len(groups)
    chosen = np.zeros(len(sizes), bool)
    total = 0
    for group in np.random.default_rng(seed).permutation(len(sizes)):
        if total < wanted and total + sizes[group] <= _MOST_OVERSHOOT * wanted:
            chosen[group] = True
            total += sizes[group]
    return chosen[groups] & (total >= _FEWEST_HELD_OUT)


def _follows(rows: Rows) -> np.ndarray:
    """[N - 1]: whether each row but the first goes on from the one before it. In most tables none does."""
    generator = np.random.default_rng(0)
    x = np.zeros((rows.num_rows, _DIMENSIONS))
    for view, summary in enumerate(summarise(NumberedRows.of(rows)).views):
        directions = generator.standard_normal((len(summary.std), _DIMENSIONS))
        directions /= np.where(summary.std > 0, summary.std, np.inf)[:, None]
        parts = (part.dense().views[view] for part in rows.parts(rows.chunk_size))
        x += np.concatenate([np.nan_to_num(part - summary.mean) @ directions for part in parts])
    steps = np.square(np.diff(x, axis=0)).sum(1)
    by_chance = np.square(np.diff(generator.permutation(x), axis=0)).sum(1)
    very_close, close = np.quantile(by_chance, [_VERY_CLOSE, _CLOSE])
    return (steps < close) & (np.median(steps) < very_close)
