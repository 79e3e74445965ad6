"""Matching rows by their labels: the ids of files, and the indexes of data frames."""

import re
import traceback
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd


class Part(NamedTuple):
    """A view, a target or anything else that has a value per row. `name` is for messages."""

    name: str
    rows: int
    labels: pd.Index | None


def is_counter(labels: pd.Index, start: int = 0) -> bool:
    """Tell labels that pandas made up from ids.

    :param labels: An index.
    :param start: The number of the first row.
    :return: Whether the labels only count the rows.
    """
    return all(str(label) == str(number) for number, label in enumerate(labels, start))


def can_match(parts: Sequence[Part]) -> bool:
    """Check that labels can be trusted. If they differ and can't, a warning says why.

    :param parts: The views and the values per row.
    :return: Whether the labels tell which rows belong together.
    """
    labelled = [(name, labels) for name, _, labels in parts if labels is not None]
    if all(labels.equals(labelled[0][1]) for _, labels in labelled):
        return bool(labelled) and labelled[0][1].is_unique
    for place, (name, labels) in enumerate(labelled):
        others = (other for _, other in labelled[:place] + labelled[place + 1 :])
        if labels.has_duplicates or labels.hasnans:
            cause = "has repeated or empty labels"
        elif is_counter(labels):
            cause = "only counts the rows"
        elif not any(labels.isin(other).any() for other in others):
            cause = "shares no label with the others"
        else:
            continue
        warnings.warn(f"The indexes differ, but rows are matched by position: that of {name} {cause}.", stacklevel=2)
        return False
    return True


def refuse_reordering_in_folds(parts: Sequence[Part]) -> None:
    """Raise if scikit-learn's model selection has handed over parts whose labels differ.

    Those tools cut and shuffle X and y by position. Matching the pieces by label would undo the shuffle of a
    permutation test, and drop rows from a fold. Nothing in the data tells such pieces from a y that its owner keeps in
    another order, so the caller decides.

    :param parts: The views and the values per row, whose labels are not all equal.
    """
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    if any(caller.startswith("sklearn.model_selection") for caller in callers):
        labelled = [(name, labels) for name, _, labels in parts if labels is not None]
        first, leading = labelled[0]
        other = next(name for name, labels in labelled if not labels.equals(leading))
        raise ValueError(
            f"The index of {other} differs from that of {first}. scikit-learn splits and shuffles rows by "
            f"position, so they can't be matched by index here. Pass {other}.loc[X.index].to_numpy()."
        )


def match_rows(parts: Sequence[Part]) -> tuple[pd.Index, list[np.ndarray]]:
    """Join parts by their labels. A part without labels is in the order of the first that has them.

    :param parts: The views and the values per row. At least one has labels.
    :return: All labels in order of first appearance; and for each part, the row that has each label, or -1.
    """
    labelled = [(name, labels) for name, _, labels in parts if labels is not None]
    first, leading = labelled[0]
    joined = leading
    for name, labels in labelled[1:]:
        new = labels[~labels.isin(joined)]
        unmatched = {_loosely(label): label for label in joined[~joined.isin(labels)]}
        for label in new:
            if _loosely(label) in unmatched:
                raise ValueError(
                    f"{name} has the id {label!r} where another file has {unmatched[_loosely(label)]!r}. "
                    "Spell them the same way: spreadsheets drop leading zeros, and R turns - into a point."
                )
        if len(new) == len(labels):
            warnings.warn(f"{name} shares no id with those before it.", stacklevel=2)
        joined = joined.append(new) if len(new) else joined
    for name, rows, labels in parts:
        if labels is None and rows != len(leading):
            raise ValueError(f"{name} has no index, so it must follow the {len(leading)} rows of {first}, not {rows}.")
    return joined, [(leading if labels is None else labels).get_indexer(joined) for *_, labels in parts]


def _loosely(label: object) -> str:
    """A label without what spreadsheets and R change in it."""
    return re.sub(r"[- ]", ".", re.sub(r"^X?0*(?=\d)|[.,]0+$", "", str(label))).casefold()
