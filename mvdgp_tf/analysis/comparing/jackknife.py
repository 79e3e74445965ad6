"""How sure scores are, by the delete-a-group jackknife: they are taken again without each block of whole groups."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from mvdgp_tf.analysis.comparing.answers import OURS, Answers
from mvdgp_tf.metrics.intervals import LEVEL, Estimate, jackknife_blocks, margin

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
        blocks = jackknife_blocks(answers.groups[answers.tested])
        return cls(answers, answers.scores(), list(map(answers.scores, blocks)))

    def intervals(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Give every score its 95% interval.

        :return: the lower ends and the upper ends, each like `scores`.
        """
        rows = self.answers.of(next(iter(self.answers.outputs)))
        lower = self.scores.copy()
        upper = self.scores.copy()
        for (method, name), value in self.scores.stack(future_stack=True).items():
            estimate = rows.estimate(name, value, np.array([table.loc[method, name] for table in self.replicates]))
            lower.loc[method, name] = estimate.lower
            upper.loc[method, name] = estimate.upper
        return lower, upper

    def gain(
        self, name: str, other: str, method: str = OURS, level: float = LEVEL, of_these_fits: bool = False
    ) -> Estimate:
        """Measure how far one method is ahead of another, on the same rows.

        :param name: of the score.
        :param other: the method to compare with.
        :param method: the one whose lead it is.
        :param level: the interval's coverage.
        :param of_these_fits: whether the interval is for the folds' own models, and so only for the luck of the test
            rows. Otherwise it is for the methods, whatever rows they are trained on.
        :return: the lead. Higher is better, also in a score for which lower is.
        """
        sign = 1 if self.answers.outcome.score_table[name].higher_is_better else -1
        gain, *gains = (sign * (table[name][method] - table[name][other]) for table in (self.scores, *self.replicates))
        reach = margin(np.array(gains), level)
        if not of_these_fits:
            # Nadeau and Bengio's (2003) allowance: the folds' models share training rows, so their errors are alike.
            reach *= np.sqrt(1 + self.answers.overlap)
        return Estimate(gain, gain - reach, gain + reach)

    def verdict(self, name: str, other: str) -> str:
        """Compare our method with another, on the same rows.

        :param name: of the score.
        :param other: the method.
        :return: "better" or "worse", or "tie" if these rows can't tell them apart.
        """
        perfect = 1.0 if self.answers.outcome.score_table[name].higher_is_better else 0.0
        gain = self.gain(name, other)
        is_sure = gain.lower > 0 or gain.upper < 0
        is_large = abs(gain.value) > _LEAST_GAIN * abs(self.scores[name][other] - perfect)
        if not (is_sure and is_large):
            return "tie"
        return "better" if gain.value > 0 else "worse"
