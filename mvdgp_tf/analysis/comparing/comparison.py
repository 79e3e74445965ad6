"""The result of a cross-validation: its scores, its findings in words, and its page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from mvdgp_tf.analysis.comparing.added_value import GAIN_COLUMNS, AddedValue, Split
from mvdgp_tf.analysis.comparing.answers import OURS, Answers, alone
from mvdgp_tf.analysis.comparing.jackknife import Jackknife
from mvdgp_tf.analysis.comparing.panels import Panels, Selected
from mvdgp_tf.analysis.comparing.sites import Sites
from mvdgp_tf.analysis.plots import plot_intervals
from mvdgp_tf.analysis.tripod import cohort, methods, performance
from mvdgp_tf.data.views import PerRow
from mvdgp_tf.metrics.scores import Score
from mvdgp_tf.outcomes.baselines import BASELINES, CHANCE
from mvdgp_tf.pages.content import Columns, Quality, with_interval
from mvdgp_tf.pages.writing import write_page

_VERBS = {"better": "beat", "worse": "lost to", "tie": "can't be told apart from"}


@dataclass(frozen=True)
class Setting:
    """What a cross-validation was asked, beyond comparing the methods."""

    single_views: Sequence[str] = ()
    """Those to which our model was also fitted alone."""
    split: Split | None = None
    sites: np.ndarray | None = None
    """Each row's, if they were the folds."""
    selected: Sequence[Selected] = ()
    """Each fold's panel."""
    by_size: Answers | None = None
    """Of a linear model on panels of several sizes."""
    characteristics: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Columns for the table of the cohort."""
    design: str = ""
    """Sentences for the paragraph of methods."""
    advice: Sequence[str] = ()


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
        differences: For each other method, our `gain` over it in the main score, with `lower` and `upper`.
        added_value: With `given`, the same over the best model of the known views; otherwise None, like those below.
        added_value_by_view: That of each further view, when only it is added.
        selection: With `max_columns`, each `view` and `column` that any fold chose, and its `frequency` among them.
        panel_sizes: With `max_columns`, a linear model's main score by the number of columns.
        site_scores: With `sites`, each site's `rows` and scores, with their ends in `_lower` and `_upper`.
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
    differences: pd.DataFrame
    added_value: pd.Series | None
    added_value_by_view: pd.DataFrame | None
    selection: pd.DataFrame | None
    panel_sizes: pd.DataFrame | None
    site_scores: pd.DataFrame | None
    findings: list[str]
    _setting: Setting = field(repr=False)
    _sections: Mapping[str, Quality] = field(repr=False)
    _answers: Answers = field(repr=False)
    _folds: int = field(repr=False)

    @classmethod
    def of(
        cls, answers: Answers, main: str, folds: int, is_vector: bool, index: pd.Index, setting: Setting | None = None
    ) -> "Comparison":
        """Draw the conclusions.

        :param answers: of every method.
        :param main: the score to judge by.
        :param folds: how many there were.
        :param is_vector: whether the user's y was one.
        :param index: the rows' labels.
        :param setting: what else was asked.
        :return: the comparison.
        """
        setting = setting or Setting()
        jackknife = Jackknife.of(answers)
        lower, upper = jackknife.intervals()
        score = answers.outcome.score_table[main]
        values = jackknife.scores[main]
        sign = 1 if score.higher_is_better else -1
        best_first = (sign * values).sort_values(ascending=False, kind="stable").index.drop(OURS)
        best_baseline = best_first[best_first.isin(BASELINES)][0]
        single_views = best_first[best_first.isin(list(map(alone, setting.single_views)))]
        gains = {other: jackknife.gain(main, other) for other in values.index.drop(OURS)}

        beats_constant = bool(sign * values[OURS] > sign * answers.constant_score(main))
        beats_chance = beats_constant and jackknife.verdict(main, CHANCE) == "better"
        verdict = jackknife.verdict(main, best_baseline)
        if verdict == "better" and not beats_chance:
            verdict = "tie"

        def sentence(finding: str, other: str) -> str:
            scores = f"its {score.words} is {score.show(values[OURS])} against {score.show(values[other])}"
            return f"{finding}: {scores}, a gain of {with_interval(gains[other], score.show, '95% interval ')}."

        findings = [sentence(f"{OURS} {_VERBS[verdict]} the best baseline ({best_baseline})", best_baseline)]
        if not beats_chance:
            findings.insert(0, sentence(f"On these rows {OURS} is not shown to do better than chance", CHANCE))
        elif best_baseline != CHANCE:
            findings.append(sentence("It does clearly better than chance", CHANCE))
        if len(single_views) and beats_chance:
            best_view = single_views[0]
            verb = _VERBS[jackknife.verdict(main, best_view)]
            findings.append(sentence(f"With all views it {verb} {best_view}", best_view))

        added = setting.split and AddedValue.of(jackknife, main, score, setting.split)
        panels = setting.by_size and Panels.of(setting.selected, Jackknife.of(setting.by_size), jackknife, main)
        sites = None if setting.sites is None else Sites.of(answers.of(OURS), setting.sites[answers.tested])
        parts = {"Added value: do the further views help?": added, "The panel": panels, "Site by site": sites}
        sections = {heading: part.section for heading, part in parts.items() if part is not None}
        findings = [*(added.findings if added else ()), *findings]
        findings += [*(part.section.finding for part in (panels, sites) if part), *setting.advice]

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
            differences=pd.DataFrame.from_dict(gains, "index", columns=GAIN_COLUMNS).rename_axis("method"),
            added_value=added and added.total,
            added_value_by_view=added and added.by_view,
            selection=panels and panels.selection,
            panel_sizes=panels and panels.sizes,
            site_scores=sites and sites.table,
            findings=findings,
            _setting=setting,
            _sections=sections,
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
        by_label = ("scores", "lower", "upper", "differences", "added_value_by_view", "panel_sizes", "site_scores")
        present = {name: getattr(self, name) for name in by_label if getattr(self, name) is not None}
        tables = {name: table.rename(index=str).to_dict("index") for name, table in present.items()}
        if self.added_value is not None:
            tables["added_value"] = self.added_value.to_dict()
        if self.selection is not None:
            tables["selection"] = self.selection.to_dict("records")
        return {
            "rows": len(self.index),
            "folds": self._folds,
            **{name: getattr(self, name) for name in facts},
            **tables,
        }

    def write_report(
        self,
        path: str | PathLike[str],
        *,
        title: str = "Cross-validation",
        subgroups: PerRow = None,
        threshold: performance.Thresholds = None,
        positive: object = None,
        files: str | PathLike[str] | None = None,
    ) -> None:
        """Write one HTML page: the findings, the scores with their intervals, and our errors out of fold.

        :param path: the file.
        :param title: of the page.
        :param subgroups: a label per row, or a table of them: with the views' index, or in the order of `index`.
        :param threshold: the risk, or risks, from which a row is called positive.
        :param positive: the class, label or cause that is looked for.
        :param files: a folder in which to save each figure as SVG too, and each table as CSV.
        """
        answers = self._answers
        main = self.score_table[self.main_score]
        values = self.scores[self.main_score].to_numpy()
        ends = np.array([self.lower[self.main_score], self.upper[self.main_score]])
        # A row counts once, however often the folds were dealt, or the page's tests and bands would be too sure.
        rows, first = np.unique(answers.tested, return_index=True)
        once = answers.of(OURS).take(first)
        labels = None if subgroups is None else self._in_order(subgroups).iloc[rows]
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
            files=files,
            cohort=cohort.cohort_table(self._setting.characteristics, answers.outcome, answers.y, answers.groups),
            study_sections=self._sections,
            quality=performance.scored_quality(once),
            sections=performance.sections(once, threshold, positive, labels),
            methods=methods.of_comparison(self._setting.design),
        )

    def _in_order(self, labels: PerRow) -> pd.DataFrame:
        table = pd.DataFrame(labels)
        if table.index.is_unique and self.index.isin(table.index).all():
            return table.loc[self.index]
        if len(table) != len(self.index):
            raise ValueError(
                f"subgroups has {len(table):,} rows, but {len(self.index):,} were scored. Give it their index."
            )
        return table

    def _scores_with_intervals(self) -> Columns:
        table: Columns = {"Method": list(self.scores.index)}
        for name in self.scores:
            score = self.score_table[name]
            cells = zip(self.scores[name], self.lower[name], self.upper[name], strict=True)
            table[score.title] = [with_interval(cell, score.show) for cell in cells]
        return table

    def to_frame(self) -> pd.DataFrame:
        """Lay our answers out of fold out as `mvdgp predict` writes them.

        :return: a table with the rows' `index`.
        """
        outputs = {key: self._answers.by_row(key) for key in self._answers.outputs[OURS]}
        return pd.DataFrame(self._answers.outcome.columns(outputs), self.index)
