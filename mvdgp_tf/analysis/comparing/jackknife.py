"""How sure scores are, by the delete-a-group jackknife: they are taken again without each block of whole groups."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from mvdgp_tf.analysis.comparing.answers import OURS, Answers

_BLOCKS = 20
_LEAST_GAIN = 0.01  # of the way to a perfect score: two methods that answer alike differ surely, by nothing


class Jackknife(NamedTuple):
    """Tables of methods by scores: one from all rows, and one without each block."""

    answers: Answers
    scores: pd.DataFrame
    replicates: list[pd.DataFrame]

    @classmethod
    def of(cls, answers: Answers) -> "Jackknife":
        """Take the scores.

        :param answers: of every method.
        :return: the tables.
        """
        block_of_group = np.random.default_rng(0).permutation(answers.groups.max() + 1) % _BLOCKS
        blocks = block_of_group[answers.groups[answers.tested]]
        return cls(answers, answers.scores(), [answers.scores(blocks != block) for block in np.unique(blocks)])

    def intervals(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Give every score its 95% interval.

        :return: the lower ends and the upper ends, each like `scores`.
        """
        margin = _margin(np.array(self.replicates))
        lower = self.scores - margin
        upper = self.scores + margin
        for name in self.scores:
            bounds = self.answers.outcome.score_table[name].bounds
            lower[name] = lower[name].clip(*bounds)
            upper[name] = upper[name].clip(*bounds)
        return lower, upper

    def verdict(self, name: str, other: str) -> str:
        """Compare our method with another, on the same rows.

        :param name: of the score.
        :param other: the method.
        :return: "better" or "worse", or "tie" if these rows can't tell them apart.
        """
        higher_is_better = self.answers.outcome.score_table[name].higher_is_better
        sign = 1 if higher_is_better else -1
        perfect = 1.0 if higher_is_better else 0.0
        gain = sign * (self.scores[name][OURS] - self.scores[name][other])
        gains = sign * np.array([table[name][OURS] - table[name][other] for table in self.replicates])
        # Nadeau and Bengio's (2003) allowance: the folds' models share training rows, so their errors are alike.
        is_sure = abs(gain) > _margin(gains) * np.sqrt(1 + self.answers.overlap)
        is_large = abs(gain) > _LEAST_GAIN * abs(self.scores[name][other] - perfect)
        if not (is_sure and is_large):
            return "tie"
        return "better" if gain > 0 else "worse"


def _margin(jackknifed: np.ndarray) -> np.ndarray:
    """Half the width of a 95% interval, from a score without each of the blocks on the first axis."""
    freedom = len(jackknifed) - 1
    variance = np.ma.filled(np.ma.masked_invalid(jackknifed).var(0), np.nan)
    return stats.t.ppf(0.975, freedom) * np.sqrt(freedom * variance)
