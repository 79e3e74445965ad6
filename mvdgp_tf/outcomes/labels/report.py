"""The report's section on labels. N counts rows and L labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mvdgp_tf.metrics.predictions import ranking_scores
from mvdgp_tf.outcomes.classes.probabilities import recall_and_precision
from mvdgp_tf.pages.content import MAX_TABLE_ROWS, Columns, Quality, number, percent
from mvdgp_tf.pages.plots import REJECTION_CAPTION, RELIABILITY_CAPTION, plot_rejection, plot_reliability


def section(
    names: np.ndarray, y: np.ndarray, probabilities: np.ndarray, uncertainty: np.ndarray, scores: Mapping[str, Any]
) -> Quality:
    """Show which labels are hard, and whether the probabilities can be trusted.

    :param names: of the labels, [L].
    :param y: [N, L].
    :param probabilities: [N, L].
    :param uncertainty: [N].
    :param scores: of these predictions.
    :return: the section.
    """
    confusion = np.array(scores["confusion_matrix"])  # [L, 2, 2]
    is_known = ~np.isnan(y)
    commoner = confusion.sum(2).max(1).sum() / is_known.sum()
    no_and_yes = np.c_[1 - probabilities[is_known], probabilities[is_known]]
    errors = np.ma.masked_invalid(np.abs(y - (probabilities > 0.5))).mean(1).filled(0.0)
    return Quality(
        f"The model gets {percent(1 - scores['hamming_loss'])} of these rows' single labels right. Always giving each "
        f"label's commoner answer would get {percent(commoner)}.",
        tables=[_hardest_labels(names, y, probabilities, confusion)],
        figures=[
            (plot_reliability(y[is_known], no_and_yes), RELIABILITY_CAPTION),
            (plot_rejection(errors, uncertainty), REJECTION_CAPTION),
        ],
    )


def _hardest_labels(
    names: np.ndarray, y: np.ndarray, probabilities: np.ndarray, confusion: np.ndarray
) -> tuple[Columns, str]:
    aucs = np.array([ranking_scores(y[:, [i]], probabilities[:, [i]])["auc"] for i in range(len(names))])
    shown = np.argsort(aucs, kind="stable")[:MAX_TABLE_ROWS]
    table = {
        "Label": list(names[shown]),
        **recall_and_precision(confusion[shown, 1].sum(1), confusion[shown, :, 1].sum(1), confusion[shown, 1, 1]),
        "Missed": list(map(number, confusion[shown, 1, 0])),
        "False alarms": list(map(number, confusion[shown, 0, 1])),
        "AUC": list(map(number, aucs[shown])),
    }
    return table, f"The {len(shown)} hardest labels" if len(shown) < len(names) else "Labels, hardest first"
