"""The rows that `mvdgp evaluate` and `mvdgp report` use."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from mvdgp_tf.cli import origin
from mvdgp_tf.cli.cohort import Cohort, UnknownRowsError
from mvdgp_tf.cli.console import say
from mvdgp_tf.cli.origin import Origin
from mvdgp_tf.data.tables import Tables
from mvdgp_tf.data.views import count_rows

_FLATTERED = "The model was trained on these rows, or on many of them, so the scores flatter it."


class Selection(NamedTuple):
    """The rows to score, their groups, their ids or numbers, and what a reader of the scores must know about them."""

    tables: Tables
    groups: np.ndarray | None
    names: list[Any]
    notice: str
    rows: np.ndarray
    """Their positions among all."""


def rows_to_score(tables: Tables, groups: np.ndarray | None, fitted_on: Origin, wanted: str | None) -> Selection:
    """Choose the held-out rows if these are the tables of a fit that kept some, and otherwise all.

    :param tables: as they were read.
    :param groups: [N], or None.
    :param fitted_on: the model's note.
    :param wanted: "held-out" or "all", if the user chose.
    :return: those rows.
    """
    if fitted_on.cohort is None:
        held_out, notice = _by_digests(tables, fitted_on, wanted)
    else:
        held_out, notice = _by_rule(tables, groups, fitted_on.cohort, wanted)
    count = count_rows(tables.views)
    rows = np.arange(count) if held_out is None else held_out
    if held_out is not None:
        if not len(rows):
            raise ValueError(f"None of these {count:,} rows was held out of training. --rows all scores them anyway.")
        notice = f"Only the {len(rows):,} of {count:,} rows that were held out of training are used."
    if tables.y is None and held_out is None:
        notice = ""
    elif notice.startswith(_FLATTERED) or (notice and fitted_on.cohort is None and held_out is None):
        warnings.warn(notice, stacklevel=2)
    elif notice:
        say(notice)
    tables = origin.take(tables, rows)
    return Selection(tables, None if groups is None else groups[rows], tables.ids or list(rows + 1), notice, rows)


def _by_rule(
    tables: Tables, groups: np.ndarray | None, cohort: Cohort, wanted: str | None
) -> tuple[np.ndarray | None, str]:
    """Choose by the fit's rule.

    :param tables: as they were read.
    :param groups: [N], or None.
    :param cohort: the note on the fit's rows.
    :param wanted: "held-out", "all" or None.
    :return: the held-out rows' positions; or None for all rows, and what to say of them.
    """
    if wanted == "all":
        return None, _FLATTERED if cohort.shares_rows_with(tables) else ""
    if wanted is None and cohort.key_kind is None:
        advice = f"{_FLATTERED} Use other rows, or fit with --holdout 0.2."
        return None, advice if cohort.shares_rows_with(tables) else ""
    try:
        if wanted is None and cohort.recognise(tables, groups) == "new":
            return None, "These rows do not look like those of the fit, so all of them are used."
        return np.flatnonzero(cohort.held_out(tables, groups)), ""
    except UnknownRowsError as cause:
        if wanted is None and tables.y is None:  # nothing is scored
            return None, ""
        raise ValueError(
            f"Can't tell which of these rows were held out of training: {cause}. --rows all scores every row, which is "
            "right for new rows. --rows held-out is right if the fit's rows have the ids or groups that they had then."
        ) from None


def _by_digests(tables: Tables, fitted_on: Origin, wanted: str | None) -> tuple[np.ndarray | None, str]:
    """Choose for a model whose note has no rule, and so knows only an exact copy of its data.

    :param tables: as they were read.
    :param fitted_on: the model's note.
    :param wanted: "held-out", "all" or None.
    :return: as `_by_rule`.
    """
    digests = origin.digests(tables) if fitted_on.digests else {}
    if fitted_on.held_out and digests == fitted_on.digests and wanted != "all":
        return np.sort(origin.canonical_order(tables)[fitted_on.held_out]), ""
    if wanted == "held-out":
        raise ValueError("This model's file does not say which of these rows were held out. Fit it with --holdout.")
    if digests.items() & fitted_on.digests.items():
        return None, _FLATTERED
    if fitted_on.held_out and wanted is None:
        return None, (
            "All rows are used, since this model knows its held-out rows only in the unchanged files of its fit. "
            "If these include its training rows, the scores flatter it: fit it again."
        )
    return None, ""
