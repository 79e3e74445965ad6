"""Rows that a stage does not train on, so that they can judge it."""

import numpy as np

from mvdgp_tf.data.sources import Rows


def choose_held(rows: Rows, size: int, seed: int, stratify: bool) -> np.ndarray:
    """A mask of about `size` rows, which splits no group. With `stratify`, each class gives its share, rounded down."""
    generator, groups = np.random.default_rng(seed), rows.groups
    groups = np.arange(rows.num_rows) if groups is None else np.unique(groups, return_inverse=True)[1]
    _, first, counts = np.unique(groups, return_index=True, return_counts=True)
    strata = rows.y[first, 0] if stratify else np.zeros(len(first))
    # A group's turn is its place among those of its class, as a share of them. A class's last one never comes up.
    turns = np.empty(len(first))
    for stratum in np.unique(strata):
        members = generator.permutation(np.flatnonzero(strata == stratum))
        turns[members] = np.arange(1, len(members) + 1) / len(members)
    order = np.lexsort([generator.random(len(first)), turns])
    # The group that reaches the size is held too, so that large groups leave some rows to judge on.
    return np.isin(groups, order[(counts[order].cumsum() - counts[order] < size) & (turns[order] < 1)])


def split(rows: Rows, held: np.ndarray) -> tuple[Rows, Rows | None]:
    """The rows to train on, and the others if there are any."""
    return (rows.take(np.flatnonzero(~held)), rows.take(np.flatnonzero(held))) if held.any() else (rows, None)


def is_clear_gain(gains: np.ndarray) -> bool:
    """Whether held-out rows' gains in log density add up to more than two standard errors. Four rows never do."""
    return bool(gains.sum() > 2 * np.sqrt(np.square(gains).sum() + 1))
