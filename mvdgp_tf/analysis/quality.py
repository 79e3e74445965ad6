"""How good predictions are, as the cards, tables and figures that both reports show, for each kind of outcome."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mvdgp_tf.analysis import metrics, plots
from mvdgp_tf.analysis.pages import Number, counted, number, percent
from mvdgp_tf.analysis.scores import SCORES
from mvdgp_tf.outcomes import Classes, Labels, Numbers, Outcome, Outputs, Survival

MAX_ROWS = 20
"""Of any table."""
_MAX_PLOTTED_TARGETS = 4
_REJECTION = "The error as the least certain rows are set aside. It falls if the model knows when it is wrong."

Columns = dict[str, list[Any]]


@dataclass
class Quality:
    """`finding` is a sentence. Each of the `tables` and the `figures` comes with its caption."""

    finding: str
    tables: list[tuple[Columns, str]] = field(default_factory=list)
    figures: list[tuple[Figure, str]] = field(default_factory=list)
    cards: list[tuple[str, str, str]] = field(default_factory=list)


def quality(outcome: Outcome, y: np.ndarray, outputs: Outputs) -> Quality:
    scores = outcome.scores(y, outputs)
    shown = _BY_OUTCOME[outcome.name](outcome, y, outputs, scores)
    single = ((SCORES[key], scores[key]) for key in SCORES if isinstance(scores.get(key), float))
    shown.cards = [(score.title, score.show(value), score.meaning) for score, value in single]
    return shown


def _classes(outcome: Classes, y: np.ndarray, outputs: Outputs, scores: Mapping[str, Any]) -> Quality:
    confusion = np.array(scores["confusion_matrix"])
    actual, claimed, right = confusion.sum(1), confusion.sum(0), confusion.diagonal()
    present, mistakes = np.flatnonzero(actual), confusion - np.diag(right)
    shown = present[np.argsort(right[present] / actual[present], kind="stable")[:MAX_ROWS]]
    table = {
        "Class": list(outcome.names[shown]),
        **_recall_and_precision(actual[shown], claimed[shown], right[shown]),
        "Most often taken for": [
            f"{outcome.names[row.argmax()]} ({counted(row.max(), 'row')})" if row.any() else ""
            for row in mistakes[shown]
        ],
    }
    caption = (
        "Classes, hardest first"
        if len(shown) == len(present)
        else f"The {len(shown)} hardest of {len(present)} classes"
    )
    return Quality(
        f"The model gives the right class for {percent(scores['accuracy'])} of these rows. Always naming their "
        f"commonest class would give {percent(actual.max() / actual.sum())}.",
        [(table, caption)],
        [
            (
                plots.plot_confusion(confusion, list(outcome.names)),
                "Confusion matrix. Counts off the diagonal are mistakes.",
            ),
            _reliability(y, outputs["probabilities"]),
            (plots.plot_rejection(outcome.errors(y, outputs), outcome.uncertainty(outputs)), _REJECTION),
        ],
    )


def _labels(outcome: Labels, y: np.ndarray, outputs: Outputs, scores: Mapping[str, Any]) -> Quality:
    confusion, known, probabilities = np.array(scores["confusion_matrix"]), ~np.isnan(y), outputs["probabilities"]
    aucs = np.array([metrics.ranking_scores(y[:, [i]], probabilities[:, [i]])["auc"] for i in range(y.shape[1])])
    shown = np.argsort(aucs, kind="stable")[:MAX_ROWS]
    table = {
        "Label": list(outcome.names[shown]),
        **_recall_and_precision(confusion[shown, 1].sum(1), confusion[shown, :, 1].sum(1), confusion[shown, 1, 1]),
        "Missed": list(map(number, confusion[shown, 1, 0])),
        "False alarms": list(map(number, confusion[shown, 0, 1])),
        "AUC": list(map(number, aucs[shown])),
    }
    return Quality(
        f"The model gets {percent(1 - scores['hamming_loss'])} of these rows' single labels right. Always giving each "
        f"label's commoner answer would get {percent(confusion.sum(2).max(1).sum() / known.sum())}.",
        [(table, f"The {len(shown)} hardest labels" if len(shown) < len(aucs) else "Labels, hardest first")],
        [
            _reliability(y[known], np.c_[1 - probabilities[known], probabilities[known]]),
            (plots.plot_rejection(outcome.errors(y, outputs), outcome.uncertainty(outputs)), _REJECTION),
        ],
    )


def _recall_and_precision(actual: np.ndarray, claimed: np.ndarray, right: np.ndarray) -> Columns:
    with np.errstate(invalid="ignore"):
        recall, precision = right / actual, right / claimed
    return {
        "Rows": list(map(number, actual)),
        "Found (recall)": list(map(percent, recall)),
        "Right when named (precision)": list(map(percent, precision)),
    }


def _reliability(codes: np.ndarray, probabilities: np.ndarray) -> tuple[Figure, str]:
    caption = "Reliability. Below the diagonal the model is too sure. Small points stand for few rows."
    return plots.plot_reliability(codes, probabilities), caption


def _numbers(outcome: Numbers, y: np.ndarray, outputs: Outputs, scores: Mapping[str, Any]) -> Quality:
    mean, std, names = outputs["mean"], np.sqrt(outputs["variance"]), outcome.names.tolist()
    r2, coverage = (np.nanmean([*s.values()] if isinstance(s, dict) else s) for s in (scores["r2"], scores["coverage"]))
    explained = percent(r2) if r2 > 0 else "none"
    shown = Quality(
        f"The model explains {explained} of the variation in these rows' {'targets' if len(names) > 1 else 'target'}, "
        f"and its 95% intervals hold {percent(coverage)} of them."
    )
    if by_target := {SCORES[key]: value for key, value in scores.items() if isinstance(value, dict)}:
        columns = {score.title: [Number(score.show(x)) for x in part.values()] for score, part in by_target.items()}
        shown.tables.append(({"Target": names, **columns}, ""))
    for place, known in enumerate(~np.isnan(y.T[:_MAX_PLOTTED_TARGETS])):
        if known.any():
            figure = plots.plot_predictions(y[known, place], mean[known, place], std[known, place], names[place])
            shown.figures.append((figure, "Predicted against actual values. Bars are 95% intervals."))
    rejection = plots.plot_rejection(outcome.errors(y, outputs), outcome.uncertainty(outputs), squared=True)
    shown.figures += [
        (
            plots.plot_coverage(y, mean, std, names),
            "Reliability of the intervals. Below the diagonal they are too narrow.",
        ),
        (rejection, _REJECTION + " Each target counts in its standard deviations." * (len(names) > 1)),
    ]
    return shown


def _survival(outcome: Survival, y: np.ndarray, outputs: Outputs, scores: Mapping[str, Any]) -> Quality:
    shown = outcome.followed(y)
    figure = plots.plot_survival(y, outputs["risk"], outputs["survival"][:, shown], outcome.times[shown])
    caption = (
        "Survival in each third of the rows by predicted risk. Solid lines are what happened (Kaplan-Meier) and dashed "
        "ones what was predicted. In a good model the colours lie apart, and each pair together."
    )
    return Quality(
        f"Of two rows, the model names the one with the earlier event in {percent(scores['concordance'])} of the "
        f"pairs, where chance gives 50%. These rows have {counted(int(y[:, 1].sum()), 'event')}.",
        figures=[(figure, caption)],
    )


_BY_OUTCOME: dict[str, Callable[..., Quality]] = {
    "classes": _classes,
    "labels": _labels,
    "numbers": _numbers,
    "survival": _survival,
}
