"""Which rows each fold trains on and which it tests. N counts rows, and groups are codes from 0."""

import warnings
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.model_selection import (
    BaseCrossValidator,
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    StratifiedGroupKFold,
    StratifiedKFold,
)

Fold = tuple[np.ndarray, np.ndarray]
"""The positions of the training rows, and those of the test rows."""
Splitter: TypeAlias = BaseCrossValidator | Iterable[tuple[ArrayLike, ArrayLike]]


def is_grouped(groups: np.ndarray) -> bool:
    """Tell whether any rows belong together.

    :param groups: [N].
    :return: False if each row is a group of its own.
    """
    return bool(groups.max() + 1 < len(groups))


def given_folds(splitter: Splitter, y: np.ndarray, groups: np.ndarray) -> list[Fold]:
    """Take the user's folds, unless they split a group.

    :param splitter: one of scikit-learn's, or the folds themselves.
    :param y: what it may stratify by.
    :param groups: [N].
    :return: the folds.
    """
    pairs = (
        splitter.split(groups, y, groups if is_grouped(groups) else None) if hasattr(splitter, "split") else splitter
    )
    folds = [(np.asarray(train), np.asarray(test)) for train, test in pairs]
    if any(np.isin(groups[test], groups[train]).any() for train, test in folds):
        raise ValueError("cv puts a row, or rows of one group, on both sides of a split. Pass a number.")
    return folds


def random_folds(count: int, repeats: int, strata: np.ndarray | None, groups: np.ndarray, seed: int) -> list[Fold]:
    """Draw folds of whole groups.

    :param count: of the folds in each repeat.
    :param repeats: each with other folds.
    :param strata: [N], of which the folds should hold even shares; or None.
    :param groups: [N].
    :param seed: of the first repeat.
    :return: the folds that have any test rows.
    """
    most = groups.max() + 1
    if not 2 <= count <= most or repeats < 1:
        raise ValueError(
            f"cv must be from 2 to the {most:,} {'groups' if is_grouped(groups) else 'rows'}, and repeats at least "
            f"1, not {count} and {repeats}."
        )
    if strata is not None and np.bincount(strata).max() < count:
        strata = None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        folds = [fold for repeat in range(repeats) for fold in _split(count, strata, groups, seed + repeat)]
    return [(train, test) for train, test in folds if len(test)]


def _split(count: int, strata: np.ndarray | None, groups: np.ndarray, seed: int) -> Iterable[Fold]:
    if not is_grouped(groups):
        splitter = KFold if strata is None else StratifiedKFold
        return splitter(count, shuffle=True, random_state=seed).split(groups, strata)
    if strata is None:
        return GroupKFold(count, shuffle=True, random_state=seed).split(groups, groups=groups)
    # The groups are renamed, because this splitter's own shuffling spoils its stratification.
    renamed = np.random.default_rng(seed).permutation(groups.max() + 1)[groups]
    return StratifiedGroupKFold(count).split(groups, strata, renamed)


def site_folds(sites: np.ndarray) -> list[Fold]:
    """Leave out one site at a time.

    :param sites: a label per row, [N].
    :return: a fold for each.
    """
    codes, names = pd.factorize(sites)
    if (codes < 0).any():
        raise ValueError(f"sites is empty at row {codes.argmin()}. Give every row its site.")
    if not 2 <= len(names) <= len(codes) / 2:
        raise ValueError(
            f"sites must name two sites or more, with several rows each, but it has {len(names):,} value(s)."
        )
    return list(LeaveOneGroupOut().split(codes, groups=codes))
