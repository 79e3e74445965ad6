"""Shapley values (Shapley, 1953) of V views: each one's gain as it joins those before it, averaged over orders.

Many views have too many orders, so some are drawn (Castro, Gómez and Tejada, 2009).
"""

from collections.abc import Callable, Iterable
from itertools import permutations

import numpy as np

Worth = Callable[[frozenset[int]], np.ndarray | float]
"""What a set of views, given by their positions, is worth."""

_MOST_SUBSETS = 32  # each costs a pass through the shared layers


def shapley_values(paths: Iterable[tuple[np.ndarray, Worth]]) -> np.ndarray:
    """Average each view's gains.

    :param paths: each an order of all the views, [V], and the worth to measure along it.
    :return: [V, the shape of a worth].
    """
    total: np.ndarray | float = 0.0
    count = 0
    for order, worth in paths:
        steps = np.array([worth(frozenset(order[:size].tolist())) for size in range(len(order) + 1)])
        total = total + np.diff(steps, axis=0)[np.argsort(order)]
        count += 1
    return np.asarray(total) / count


def antithetic_orders(count: int) -> np.ndarray:
    """Choose orders whose subsets are few enough to compute.

    :param count: V.
    :return: [orders, V]: all of them for a few views, and for more some random ones and their reverses.
    """
    if 2**count <= _MOST_SUBSETS:
        return np.array(list(permutations(range(count))))
    pairs = max(_MOST_SUBSETS // (2 * count), 1)
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(count), (pairs, 1)), axis=1)
    return np.r_[orders, orders[:, ::-1]]


def stratified_orders(count: int) -> np.ndarray:
    """Choose random orders in which each view comes first exactly once, since the first gains the most.

    :param count: V.
    :return: [V, V].
    """
    generator = np.random.default_rng(0)
    views = np.arange(count)
    return np.array([[first, *generator.permutation(np.delete(views, first))[::-1]] for first in views])
