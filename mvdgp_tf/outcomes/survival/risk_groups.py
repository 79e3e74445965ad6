"""Groups of rows by their predicted risk. N counts rows and C causes."""

import numpy as np

DEFAULT_GROUPS = 3

_NAMES = {
    2: ("low", "high"),
    3: ("low", "middle", "high"),
    4: ("lowest", "low", "high", "highest"),
    5: ("lowest", "low", "middle", "high", "highest"),
}


def group_names(count: int) -> np.ndarray:
    """Name the groups.

    :param count: the user's choice, which is checked.
    :return: from the lowest risk up.
    """
    if not isinstance(count, int | np.integer) or count not in _NAMES:
        raise ValueError(f"risk_groups must be a whole number from {min(_NAMES)} to {max(_NAMES)}, not {count!r}.")
    return np.array(_NAMES[count])


def even_cut_offs(risks: np.ndarray, count: int) -> np.ndarray:
    """Find the risks that part some rows into groups of equal size. A row is in the group above each that it exceeds.

    :param risks: [N, C].
    :param count: of the groups.
    :return: [C, count - 1].
    """
    return np.quantile(risks, np.arange(1, count) / count, axis=0).T
