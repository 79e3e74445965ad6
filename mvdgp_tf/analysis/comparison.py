"""From several methods' answers out of fold to their scores, how sure those are, and what they amount to."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from mvdgp_tf.analysis.pages import write_page
from mvdgp_tf.analysis.plots import plot_intervals
from mvdgp_tf.analysis.quality import quality
from mvdgp_tf.analysis.scores import SCORES
from mvdgp_tf.outcomes import Outcome, Outputs

OURS, CHANCE, LINEAR, FOREST = "MvDGP", "no inputs", "tuned linear model", "random forest"

_BLOCKS = 20
_LEAST_GAIN = 0.01  # of the way to a perfect score: two methods that answer alike differ surely, by nothing


def alone(view: str) -> str:
    return f"{OURS} on {view} alone"


class Answers(NamedTuple):
    """Each method's `outputs` for the rows `tested` [M], among which a row comes up once for each repeat."""

    outcome: Outcome
    y: np.ndarray
    groups: np.ndarray
    tested: np.ndarray
    outputs: Mapping[str, Outputs]
    overlap: float
    """The tested rows over the training rows of a fold."""

    def scores(self, kept: np.ndarray | slice = slice(None)) -> pd.DataFrame:
        """Methods by scores. Several targets are averaged."""
        y, rows = self.y[self.tested][kept], {}
        for method, outputs in self.outputs.items():
            scores = self.outcome.scores(y, {key: part[kept] for key, part in outputs.items()})
            rows[method] = {name: pd.Series(value).mean() for name, value in scores.items() if name in SCORES}
        return pd.DataFrame(rows).T.rename_axis("method")

    def constant_score(self, name: str) -> float:
        """That of one answer for all rows. Out of fold, chance does worse: a fold has more of what training lacks."""
        constant = {key: np.broadcast_to(part.mean(0), part.shape) for key, part in self.outputs[CHANCE].items()}
        return self._replace(outputs={CHANCE: constant}).scores()[name][CHANCE]

    def by_row(self, key: str) -> np.ndarray:
        """One of our outputs in the rows' order, averaged over the repeats; NaN for a row that was never tested."""
        values = self.outputs[OURS][key]
        means = pd.DataFrame(values).groupby(self.tested).mean().reindex(range(len(self.y)))
        return means.to_numpy().reshape(-1, *values.shape[1:])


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
        # The jackknife: the scores are taken again without each block of whole groups.
        blocks = (np.random.default_rng(0).permutation(answers.groups.max() + 1) % _BLOCKS)[answers.groups]
        blocks = blocks[answers.tested]
        scores, again = answers.scores(), [answers.scores(blocks != block) for block in np.unique(blocks)]
        lower, upper = (scores + sign * _margin(np.array(again)) for sign in (-1, 1))
        for name in scores:
            lower[name], upper[name] = (part[name].clip(*SCORES[name].bounds) for part in (lower, upper))

        sign = 1 if SCORES[main].higher_is_better else -1

        def against(other: str) -> str:
            gains = sign * np.array([part[main][OURS] - part[main][other] for part in (scores, *again)])
            # Nadeau and Bengio's allowance: the folds' models share training rows, so their errors are alike.
            is_clear = abs(gains[0]) > _margin(gains[1:]) * np.sqrt(1 + answers.overlap)
            is_clear &= abs(gains[0]) > _LEAST_GAIN * abs(scores[main][other] - SCORES[main].higher_is_better)
            return "tie" if not is_clear else "better" if gains[0] > 0 else "worse"

        ranked = (sign * scores[main]).sort_values(ascending=False, kind="stable").index.drop(OURS)
        best, views = ranked[ranked.isin([CHANCE, LINEAR, FOREST])][0], ranked.drop([CHANCE, LINEAR, FOREST])
        beats_chance = against(CHANCE) == "better" and bool(
            sign * scores[main][OURS] > sign * answers.constant_score(main)
        )
        verdict = against(best) if beats_chance or against(best) == "worse" else "tie"

        def sentence(finding: str, other: str) -> str:
            ours, theirs = (SCORES[main].show(scores[main][method]) for method in (OURS, other))
            return f"{finding}: its {SCORES[main].words} is {ours} against {theirs}."

        findings = [sentence(f"{OURS} {_VERBS[verdict]} the best baseline ({best})", best)]
        if not beats_chance:
            findings.insert(0, sentence(f"On these rows {OURS} is not shown to do better than chance", CHANCE))
        elif best != CHANCE:
            findings.append(sentence("It does clearly better than chance", CHANCE))
        if len(views) and beats_chance:
            findings.append(sentence(f"With all views it {_VERBS[against(views[0])]} {views[0]}", views[0]))
        predictions = answers.by_row(answers.outcome.prediction)
        predictions = predictions[:, 0] if is_vector and answers.outcome.name == "numbers" else predictions
        return cls(
            scores, lower, upper, predictions, index, main, best, verdict, beats_chance, findings, answers, folds
        )

    def __repr__(self) -> str:
        return "\n".join([*self.findings, "", self.scores.round(3).to_string()])

    def to_dict(self) -> dict[str, Any]:
        """Everything but the predictions, as `mvdgp compare --json` prints it."""
        facts = ("findings", "verdict", "best_baseline", "beats_chance", "main_score")
        tables = {name: getattr(self, name).to_dict("index") for name in ("scores", "lower", "upper")}
        return {
            "rows": len(self.index),
            "folds": self._folds,
            **{name: getattr(self, name) for name in facts},
            **tables,
        }

    def write_report(self, path: str | PathLike[str], *, title: str = "Cross-validation") -> None:
        """Write one HTML page: the findings, the scores with their intervals, and our errors out of fold."""
        answers, main = self._answers, SCORES[self.main_score]
        table: dict[str, list[Any]] = {"Method": list(self.scores.index)}
        for name in self.scores:
            cells = zip(
                *(map(SCORES[name].show, part[name]) for part in (self.scores, self.lower, self.upper)), strict=True
            )
            table[SCORES[name].title] = ["{} ({} to {})".format(*cell) for cell in cells]
        middle, *ends = (part[self.main_score].to_numpy() for part in (self.scores, self.lower, self.upper))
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
            intervals=plot_intervals(table["Method"], middle, np.array(ends), main.title),
            scores=table,
            quality=quality(answers.outcome, answers.y[answers.tested], answers.outputs[OURS]),
        )

    def to_frame(self) -> pd.DataFrame:
        """Our answers out of fold as `mvdgp predict` writes them, with the rows' `index`."""
        outputs = {key: self._answers.by_row(key) for key in self._answers.outputs[OURS]}
        return pd.DataFrame(self._answers.outcome.columns(outputs), self.index)


_VERBS = {"better": "beat", "worse": "lost to", "tie": "can't be told apart from"}


def _margin(jackknifed: np.ndarray) -> np.ndarray:
    """Half the width of a 95% interval, from a score without each of the blocks on the first axis."""
    freedom, variance = len(jackknifed) - 1, np.ma.filled(np.ma.masked_invalid(jackknifed).var(0), np.nan)
    return stats.t.ppf(0.975, freedom) * np.sqrt(freedom * variance)
