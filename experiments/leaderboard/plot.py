"""The leaderboard as a picture: every method's distance from each set's best baseline, and the mean ranks."""

from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.leaderboard.methods import OURS, REFERENCE
from experiments.leaderboard.sets import LEFT_ALONE
from experiments.leaderboard.summary import HIGHER_IS_BETTER, means, ranks

# A regressor looks like the classifier of its family.
STYLES = {
    OURS: ("#d62728", "D"),
    **dict.fromkeys(["L2 logistic", "ridge"], ("#0072b2", "o")),
    **dict.fromkeys(["L1 logistic", "lasso"], ("#56b4e9", "s")),
    **dict.fromkeys(["RBF SVM", "kernel ridge"], ("#9467bd", "P")),
    "late fusion": ("#555555", "X"),
    "random forest": ("#009e73", "^"),
    "boosting": ("#e69f00", "v"),
    "CatBoost": ("#bcbd22", "h"),
    "AutoGluon": ("#000000", "p"),
    "PLS": ("#8c564b", "*"),
}
# The axis's label, and how far behind it reaches.
AXES = {
    "accuracy": ("Accuracy: points above the best baseline", 12.0),
    "log loss": ("Log loss: below the best baseline's by", 0.4),
    "r2": ("R²: above the best baseline's by", 0.2),
}


def draw(runs: pd.DataFrame, path: Path) -> None:
    tables = {score: means(runs, score).drop(columns=REFERENCE, errors="ignore") for score in AXES}
    tables = {score: table for score, table in tables.items() if not table.columns.difference([OURS]).empty}
    if not tables:
        return
    layout = [["accuracy", "log loss"]] * ("accuracy" in tables) + [["r2", "."]] * ("r2" in tables)
    heights = [max(len(tables[row[0]]), 4) + 2 for row in layout]
    figure = Figure(figsize=(13, 0.27 * sum(heights) + 1.5), layout="constrained")
    for score, axes in figure.subplot_mosaic(layout, height_ratios=heights).items():  # type: ignore[arg-type]
        _panel(axes, tables[str(score)], str(score))
    figure.suptitle("Further right is better. A * marks a set left alone during development; ◂ is off the scale.")
    figure.savefig(path, dpi=110)


def _panel(axes: Axes, table: pd.DataFrame, score: str) -> None:
    label, reach = AXES[score]
    signed = table if score in HIGHER_IS_BETTER else -table
    lead = signed.sub(signed.drop(columns=OURS, errors="ignore").max(axis=1), axis=0).reset_index(drop=True)
    mean_ranks = ranks(table, score).mean().reindex(table.columns)
    for method in mean_ranks.sort_values().index:
        colour, marker = STYLES[method]
        values = lead[method]
        near = values[values >= -reach]
        far = values[values < -reach]
        look = {"s": 50, "zorder": 3} if method == OURS else {"s": 30, "zorder": 2, "alpha": 0.8}
        name = method if pd.isna(mean_ranks[method]) else f"{method}  {mean_ranks[method]:.1f}"
        axes.scatter(near, near.index, c=colour, marker=marker, label=name, **look)  # type: ignore[arg-type]
        axes.scatter(far.clip(-reach), far.index, c=colour, marker="<", **look)  # type: ignore[arg-type]
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(lead.index, [f"{name} *" if name in LEFT_ALONE else name for name in table.index])
    axes.set(xlabel=label, ylim=(len(table) - 0.5, -0.5))
    axes.locator_params(axis="x", nbins=6)
    axes.grid(axis="y", color="0.92")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(title="Mean rank", loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9, handletextpad=0)
