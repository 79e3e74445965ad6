"""The result of a cross-validation: its scores, its findings in words, and its page."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from mvdgp_tf.analysis.comparing.answers import OURS, Answers
from mvdgp_tf.analysis.comparing.jackknife import Jackknife
from mvdgp_tf.analysis.plots import plot_intervals
from mvdgp_tf.metrics.scores import Score
from mvdgp_tf.outcomes.baselines import BASELINES, CHANCE
from mvdgp_tf.pages.content import Columns
from mvdgp_tf.pages.writing import write_page

_VERBS = {"better": "beat", "worse": "lost to", "tie": "can't be told apart from"}


@dataclass(frozen=True, eq=False)
class Comparison:
    """What `cross_validate` found. Printing it gives the findings and the scores.

    Attributes:
        scores: A row per method, ours first, and a column per score, as `evaluate` names them.
        lower: Like `scores`: the lower ends of their 95% intervals.
        upper: Their upper ends.
        predictions: What `predict_proba`, or else `predict`, gave for each row while it was held out.
        index: The labels, or the numbers, of those rows. A row with no target is not among them.
        main_score: The column that the verdict rests on.
        best_baseline: The best on it of chance, the linear model and the forest.
        verdict: "better" or "worse" than that one, or "tie" if these rows can't tell them apart.
        beats_chance: Whether ours is clearly better than using no inputs.
        findings: All this in plain sentences.
    """

    scores: pd.DataFrame
    lower: pd.DataFrame
    upper: pd.DataFrame
    predictions: np.ndarray
    index: pd.Index
    main_score: str
    best_baseline: str
    verdict: str
    beats_chance: bool
    findings: list[str]
    _answers: Answers = field(repr=False)
    _folds: int = field(repr=False)

    @classmethod
    def of(cls, answers: Answers, main: str, folds: int, is_vector: bool, index: pd.Index) -> "Comparison":
        """Draw the conclusions.

        :param answers: of every method.
        :param main: the score to judge by.
        :param folds: how many there were.
        :param is_vector: whether the user's y was one.
        :param index: the rows' labels.
        :return: the comparison.
        """
        jackknife = Jackknife.of(answers)
        lower, upper = jackknife.intervals()
        score = answers.outcome.score_table[main]
        values = jackknife.scores[main]
        sign = 1 if score.higher_is_better else -1
        best_first = (sign * values).sort_values(ascending=False, kind="stable").index.drop(OURS)
        best_baseline = best_first[best_first.isin(BASELINES)][0]
        single_views = best_first.drop(list(BASELINES))

        beats_constant = bool(sign * values[OURS] > sign * answers.constant_score(main))
        beats_chance = beats_constant and jackknife.verdict(main, CHANCE) == "better"
        verdict = jackknife.verdict(main, best_baseline)
        if verdict == "better" and not beats_chance:
            verdict = "tie"

        def sentence(finding: str, other: str) -> str:
            return f"{finding}: its {score.words} is {score.show(values[OURS])} against {score.show(values[other])}."

        findings = [sentence(f"{OURS} {_VERBS[verdict]} the best baseline ({best_baseline})", best_baseline)]
        if not beats_chance:
            findings.insert(0, sentence(f"On these rows {OURS} is not shown to do better than chance", CHANCE))
        elif best_baseline != CHANCE:
            findings.append(sentence("It does clearly better than chance", CHANCE))
        if len(single_views) and beats_chance:
            best_view = single_views[0]
            verb = _VERBS[jackknife.verdict(main, best_view)]
            findings.append(sentence(f"With all views it {verb} {best_view}", best_view))

        predictions = answers.by_row(answers.outcome.prediction)
        if is_vector and predictions.shape[1:] == (1,):
            predictions = predictions[:, 0]
        return cls(
            scores=jackknife.scores,
            lower=lower,
            upper=upper,
            predictions=predictions,
            index=index,
            main_score=main,
            best_baseline=best_baseline,
            verdict=verdict,
            beats_chance=beats_chance,
            findings=findings,
            _answers=answers,
            _folds=folds,
        )

    @property
    def score_table(self) -> Mapping[str, Score]:
        """What each column of `scores` is called, and how it is shown."""
        return self._answers.outcome.score_table

    def __repr__(self) -> str:
        return "\n".join([*self.findings, "", self.scores.round(3).to_string()])

    def to_dict(self) -> dict[str, Any]:
        """Describe the result as `mvdgp compare --json` prints it.

        :return: everything but the predictions.
        """
        facts = ("findings", "verdict", "best_baseline", "beats_chance", "main_score")
        tables = {name: getattr(self, name).to_dict("index") for name in ("scores", "lower", "upper")}
        return {
            "rows": len(self.index),
            "folds": self._folds,
            **{name: getattr(self, name) for name in facts},
            **tables,
        }

    def write_report(self, path: str | PathLike[str], *, title: str = "Cross-validation") -> None:
        """Write one HTML page: the findings, the scores with their intervals, and our errors out of fold.

        :param path: the file.
        :param title: of the page.
        """
        answers = self._answers
        main = self.score_table[self.main_score]
        values = self.scores[self.main_score].to_numpy()
        ends = np.array([self.lower[self.main_score], self.upper[self.main_score]])
        # A row counts once, however often the folds were dealt, or the page's tests and bands would be too sure.
        rows, first = np.unique(answers.tested, return_index=True)
        outputs = {key: part[first] for key, part in answers.outputs[OURS].items()}
        write_page(
            path,
            "comparison.html",
            title=title,
            findings=self.findings,
            task=answers.outcome.words,
            rows=len(self.index),
            groups=int(answers.groups.max() + 1),
            folds=self._folds,
            main=main,
            intervals=plot_intervals(list(self.scores.index), values, ends, main.title),
            scores=self._scores_with_intervals(),
            quality=answers.outcome.quality(answers.y[rows], outputs),
        )

    def _scores_with_intervals(self) -> Columns:
        table: Columns = {"Method": list(self.scores.index)}
        for name in self.scores:
            score = self.score_table[name]
            cells = zip(self.scores[name], self.lower[name], self.upper[name], strict=True)
            table[score.title] = ["{} ({} to {})".format(*map(score.show, cell)) for cell in cells]
        return table

    def to_frame(self) -> pd.DataFrame:
        """Lay our answers out of fold out as `mvdgp predict` writes them.

        :return: a table with the rows' `index`.
        """
        outputs = {key: self._answers.by_row(key) for key in self._answers.outputs[OURS]}
        return pd.DataFrame(self._answers.outcome.columns(outputs), self.index)
