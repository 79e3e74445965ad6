"""Scores with their 95% intervals, for all of some rows or by subgroup. N counts rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mvdgp_tf.metrics.intervals import SHARE, Estimate, jackknife_blocks, score_interval
from mvdgp_tf.metrics.scores import Score
from mvdgp_tf.outcomes import Outcome, Outputs

FEWEST_ROWS = 10
"""Of a subgroup that is scored or described. Fewer would say little, and much about each."""

ScoreKey = tuple[str, str | None]
"""A score's name; and the target or cause, if it is measured for each."""


class Predicted(NamedTuple):
    """Predictions, and what was true."""

    outcome: Outcome
    y: np.ndarray
    outputs: Outputs
    groups: np.ndarray
    """Codes from 0, [N]. Rows that share one are not independent."""

    def take(self, rows: np.ndarray | slice) -> "Predicted":
        """Choose rows.

        :param rows: their positions, or a mask.
        :return: those rows.
        """
        outputs = {name: part[rows] for name, part in self.outputs.items()}
        return Predicted(self.outcome, self.y[rows], outputs, self.groups[rows])

    def scores(self, *, averaged: bool) -> dict[ScoreKey, float]:
        """Score the rows.

        :param averaged: give only the outcome's `score_table`, with the mean over any targets or causes.
        :return: every score that is a number.
        """
        scores = self.outcome.scores(self.y, self.outputs)
        if averaged:
            return {(name, None): pd.Series(scores[name]).mean() for name in scores if name in self.outcome.score_table}
        by_target = {name: own if isinstance(own, Mapping) else {None: own} for name, own in scores.items()}
        return {(name, key): x for name, own in by_target.items() for key, x in own.items() if isinstance(x, float)}

    def estimates(self, *, averaged: bool) -> dict[ScoreKey, Estimate]:
        """Give the scores their intervals.

        :param averaged: as for `scores`.
        :return: the same scores.
        """
        replicates = [self.take(rows).scores(averaged=averaged) for rows in jackknife_blocks(self.groups)]
        return {
            key: self.estimate(key[0], value, np.array([others.get(key, np.nan) for others in replicates]))
            for key, value in self.scores(averaged=averaged).items()
        }

    def estimate(self, name: str, value: float, replicates: np.ndarray) -> Estimate:
        """Give one score its interval.

        :param name: the score's.
        :param value: from all rows.
        :param replicates: without each of the jackknife's blocks.
        :return: the estimate.
        """
        score = described(self.outcome, name)
        strata = None if score.is_percent else self.outcome.strata(self.y)
        # A ranking is only as sure as its rarest class is large.
        units = pd.Series(self.groups).groupby(np.zeros(len(self.y)) if strata is None else strata).nunique().min()
        return score_interval(value, replicates, score.bounds, units)

    def intervals(self) -> dict[str, Any]:
        """Lay the intervals out as `evaluate` gives them.

        :return: by score its two ends, or a dict of those by target.
        """
        ends: dict[str, Any] = {}
        for (name, target), (_, lower, upper) in self.estimates(averaged=False).items():
            ends[name] = [lower, upper] if target is None else ends.get(name, {}) | {target: [lower, upper]}
        return ends

    def by_subgroup(self, labels: pd.Series) -> pd.DataFrame:
        """Score each subgroup.

        :param labels: [N].
        :return: a row for each: its `rows`, and each score with `_lower` and `_upper`. Those of a small one are NaN.
        """
        names = [name for name, _ in self.scores(averaged=True)]
        columns = [name + end for name in names for end in ("", "_lower", "_upper")]
        table = {}
        for label, rows in labels.groupby(labels, observed=True).indices.items():
            estimates = self.take(rows).estimates(averaged=True) if len(rows) >= FEWEST_ROWS else {}
            cells = [cell for name in names for cell in estimates.get((name, None), [np.nan] * 3)]
            table[label] = [len(rows), *cells]
        return pd.DataFrame.from_dict(table, "index", columns=["rows", *columns])


def described(outcome: Outcome, name: str) -> Score:
    """Say how a score is shown.

    :param outcome: whose score it is.
    :param name: the score's.
    :return: its entry in the `score_table`. The others, such as an AUC at one horizon, are shares.
    """
    return outcome.score_table.get(name, Score(name.replace("_", " ").replace("auc", "AUC"), "", True, SHARE))
