"""The report's section on classes. N counts rows and C classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from mvdgp_tf.outcomes.classes.probabilities import recall_and_precision
from mvdgp_tf.pages.axes import (
    SIZE,
    plain_text,
    single_axes,
)
from mvdgp_tf.pages.content import MAX_TABLE_ROWS, Columns, Quality, counted, percent
from mvdgp_tf.pages.plots import REJECTION_CAPTION, RELIABILITY_CAPTION, plot_rejection, plot_reliability


def section(
    names: np.ndarray, y: np.ndarray, probabilities: np.ndarray, uncertainty: np.ndarray, scores: Mapping[str, Any]
) -> Quality:
    """Show which classes are hard, and whether the probabilities can be trusted.

    :param names: of the classes, [C].
    :param y: the codes, [N].
    :param probabilities: [N, C].
    :param uncertainty: [N].
    :param scores: of these predictions.
    :return: the section.
    """
    confusion = np.array(scores["confusion_matrix"])
    commonest = confusion.sum(1).max() / confusion.sum()
    errors = (probabilities.argmax(1) != y).astype(float)
    return Quality(
        f"The model gives the right class for {percent(scores['accuracy'])} of these rows. Always naming their "
        f"commonest class would give {percent(commonest)}.",
        tables=[_hardest_classes(names, confusion)],
        figures=[
            (plot_confusion(confusion, list(names)), "Confusion matrix. Counts off the diagonal are mistakes."),
            (plot_reliability(y, probabilities), RELIABILITY_CAPTION),
            (plot_rejection(errors, uncertainty), REJECTION_CAPTION),
        ],
    )


def _hardest_classes(names: np.ndarray, confusion: np.ndarray) -> tuple[Columns, str]:
    actual = confusion.sum(1)
    claimed = confusion.sum(0)
    right = confusion.diagonal()
    mistakes = confusion - np.diag(right)
    present = np.flatnonzero(actual)
    shown = present[np.argsort(right[present] / actual[present], kind="stable")[:MAX_TABLE_ROWS]]
    taken_for = [f"{names[row.argmax()]} ({counted(row.max(), 'row')})" if row.any() else "" for row in mistakes[shown]]
    table = {
        "Class": list(names[shown]),
        **recall_and_precision(actual[shown], claimed[shown], right[shown]),
        "Most often taken for": taken_for,
    }
    if len(shown) < len(present):
        return table, f"The {len(shown)} hardest of {len(present)} classes"
    return table, "Classes, hardest first"


def plot_confusion(matrix: ArrayLike, names: Sequence[object]) -> Figure:
    """Plot a confusion matrix. The shade is the share of the actual class.

    :param matrix: counts [C, C] of actual classes, in rows, by predicted ones.
    :param names: of the classes.
    :return: the figure.
    """
    counts = np.asarray(matrix)
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    side = np.clip(0.36 * len(counts), 2.4, 4.5)
    figure, axes = single_axes("Predicted", "Actual", (max(side + 1.4, SIZE[0]), side + 0.9))
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    labels = [plain_text(name, 16) for name in names] if len(counts) <= 25 else []
    turned: dict[str, Any] = {"rotation": 45, "ha": "right"} if sum(map(len, labels)) > 24 else {}
    axes.set_xticks(range(len(labels)), labels, fontsize="small", **turned)
    axes.set_yticks(range(len(labels)), labels, fontsize="small")
    for (row, column), count in np.ndenumerate(counts if len(counts) <= 12 else []):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, f"{count:,}" if count else "", ha="center", va="center", color=colour, fontsize="small")
    return figure
