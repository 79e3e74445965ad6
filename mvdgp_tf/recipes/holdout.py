"""Rows that a stage does not train on, so that it can be judged on them."""

import math
from typing import NamedTuple

import numpy as np

from mvdgp_tf.data.sources import Rows, Source
from mvdgp_tf.problem import Problem
from mvdgp_tf.recipes.options import FitOptions

MOST_HELD = 4096
FEWEST_HELD = 10
"""Fewer rows than this are too noisy to stop a fit on."""


class Holdout(NamedTuple):
    """How one fit parts its rows."""

    is_held: np.ndarray
    """Marks the problem's rows that stages which learn by gradient leave out. It is empty if none could be."""
    stops_dnn: bool
    stops_fine_tuning: bool
    """Whether these stages end on the weights that predict the held-out rows, or the user's own, best."""

    @classmethod
    def of(cls, problem: Problem, options: FitOptions, *, is_required: bool) -> "Holdout":
        """Hold rows out, as far as the options ask for it or it is useful.

        :param problem: whose rows are parted.
        :param options: the user's.
        :param is_required: hold some out even if no stage stops early on them.
        :return: the choice.
        """
        is_auto = options.early_stopping == "auto"
        is_forced = bool(options.early_stopping) and not is_auto
        has_validation = problem.validation is not None
        stops_dnn = bool(options.early_stopping) and options.dnn_epochs is None
        stops_fine_tuning = is_forced or (is_auto and (options.epochs is None or has_validation))

        is_asked = is_forced and not has_validation
        source = problem.source
        if is_asked and not isinstance(source, Rows):
            raise ValueError("Rows can't be held out of a stream. For early stopping, pass validation_data to fit.")
        size = min(round(options.validation_fraction * problem.num_rows), MOST_HELD)
        size = max(size, 1) if is_asked else min(size, enough_held(problem.num_rows))
        is_useful = stops_fine_tuning and not has_validation and options.inference == "variational"
        if not isinstance(source, Rows) or not (is_asked or is_required or (is_useful and size >= FEWEST_HELD)):
            return cls(np.empty(0, bool), stops_dnn, stops_fine_tuning)

        is_held = choose_held(source, problem.head_class.holdout_strata(source.y), size, options.seed)
        if is_asked and not is_held.any():
            raise ValueError(f"{source.num_rows} rows are too few to hold {size} out. Use early_stopping=False.")
        return cls(is_held, stops_dnn, stops_fine_tuning)


def enough_held(rows: int) -> int:
    """Say how many rows are worth holding out.

    :param rows: of the whole fit.
    :return: a number that grows with their root.
    """
    return round(4 * math.sqrt(rows))


def choose_held(rows: Rows, strata: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Choose rows to hold out, splitting no group.

    :param rows: to choose from.
    :param strata: a label for each. Each label gives its share of the groups, rounded down, and never all.
    :param size: about how many rows to choose.
    :param seed: of the choice.
    :return: a mask of the rows.
    """
    generator = np.random.default_rng(seed)
    groups = rows.group_numbers()
    _, first_rows, sizes = np.unique(groups, return_index=True, return_counts=True)
    # A group's turn is its place among those of its stratum, as a share of them. A stratum's last never comes up.
    turns = np.empty(len(sizes))
    for stratum in np.unique(strata[first_rows]):
        members = generator.permutation(np.flatnonzero(strata[first_rows] == stratum))
        turns[members] = np.arange(1, len(members) + 1) / len(members)
    order = np.lexsort([generator.random(len(sizes)), turns])
    # The group that reaches the size is held too, so that large groups leave some rows to judge on.
    rows_before = sizes[order].cumsum() - sizes[order]
    return np.isin(groups, order[(rows_before < size) & (turns[order] < 1)])


def split(source: Source, is_held: np.ndarray) -> tuple[Source, Rows | None]:
    """Part the rows.

    :param source: all of them.
    :param is_held: marks those to hold out.
    :return: the rows to train on, and the others if there are any.
    """
    if not isinstance(source, Rows) or not is_held.any():
        return source, None
    return source.take(np.flatnonzero(~is_held)), source.take(np.flatnonzero(is_held))
