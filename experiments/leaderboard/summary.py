"""From the runs, a row per fold, to means, ranks and our gap to the best baseline."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats

from experiments.leaderboard import cohorts
from experiments.leaderboard.methods import METHODS, OURS, REFERENCE, SINGLE_TARGET
from experiments.leaderboard.sets import FOLDS, LEFT_ALONE, PAPERS, SETS
from experiments.records import markdown

TITLES = {"accuracy": "Accuracy, %", "r2": "R²", "log loss": "Log loss", "calibration error": "Calibration error"}
TITLES |= {"concordance": "Concordance", "brier": "Integrated Brier score"}
TITLES |= {"label log loss": "Log loss per label", "hamming loss": "Hamming loss"}
TITLES |= {"covered": "Coverage at 90%", "size": "Size of the 90% sets or intervals"}
TITLES |= {"cpu seconds": "CPU seconds per fold", "seconds": "Seconds per fold"}
DIGITS = dict.fromkeys(TITLES, 3) | dict.fromkeys(["accuracy", "covered", "cpu seconds", "seconds"], 1)
LARGE = 2000
"""The rows from which a set counts as large."""
HIGHER_IS_BETTER = ("accuracy", "r2", "concordance")
TASKS = {
    "Classification": ["accuracy", "log loss", "calibration error"],
    "Regression": ["r2"],
    "Survival": ["concordance", "brier"],
    "Several labels": ["label log loss", "hamming loss"],
}


def means(runs: pd.DataFrame, score: str) -> pd.DataFrame:
    """Sets by methods. A method that lacks one of a set's folds is left out there, since it could not be compared."""
    if score not in runs or runs[score].isna().all():
        return pd.DataFrame()
    cells = runs.dropna(subset=score).groupby(["set", "method"])[score]
    counts = cells.size().unstack()
    return _in_order(cells.mean().unstack().where(counts.eq(counts.max(axis=1), axis=0)))


def _in_order(table: pd.DataFrame) -> pd.DataFrame:
    order = [*(name for name in SETS if name in table.index), *table.index.difference(SETS)]
    return table.loc[order, [method for method in METHODS if method in table]].dropna(axis=1, how="all")


def ranks(table: pd.DataFrame, score: str) -> pd.DataFrame:
    """1 is best, and ties share their ranks. Only the sets that every ranked method has finished count.

    CatBoost and AutoGluon serve only some of the sets, so they are compared by `loss_ratios` and not ranked.
    """
    # Equal accuracies differ in their last stored digit.
    finished = table.drop(columns=[REFERENCE, *SINGLE_TARGET], errors="ignore").dropna().round(DIGITS[score] + 1)
    return finished.rank(axis=1, ascending=score not in HIGHER_IS_BETTER)


def corrected_t_test(differences: np.ndarray) -> float:
    """The two-sided p of paired differences, with Nadeau and Bengio's allowance for overlapping training rows."""
    if len(differences) < 2:
        return np.nan
    variance = differences.var(ddof=1) * (1 / len(differences) + 1 / (FOLDS - 1))
    if variance == 0:
        return float(differences.mean() == 0)
    return 2 * stats.t.sf(abs(differences.mean()) / np.sqrt(variance), len(differences) - 1)


def gaps(runs: pd.DataFrame, score: str) -> pd.DataFrame:
    """For each set, ours minus the best baseline, and whether the folds can tell the two apart."""
    rows = []
    sign = 1 if score in HIGHER_IS_BETTER else -1
    for name, row in means(runs, score).iterrows():
        baselines = row.drop([OURS, REFERENCE], errors="ignore").dropna()
        if baselines.empty or pd.isna(row.get(OURS)):
            continue
        best = (sign * baselines).idxmax()
        folds = runs[runs["set"] == name].pivot(index="fold", columns="method", values=score)
        gap = row[OURS] - row[best]
        p = corrected_t_test((folds[OURS] - folds[best]).dropna().to_numpy())
        verdict = ("ahead" if sign * gap > 0 else "behind") if p < 0.05 else "can't tell"
        ours, theirs = (_number(row[method], score) for method in (OURS, best))
        rows.append([_label(name), ours, best, theirs, f"{gap:+.{DIGITS[score]}f}", f"{p:.2f}", verdict])
    return pd.DataFrame(rows, columns=["Set", OURS, "Best baseline", "Its score", "Gap", "p", "Verdict"])


def loss_ratios(runs: pd.DataFrame) -> pd.DataFrame:
    """Sets by methods: a method's mean loss over ours, on the folds that both have. Above 1, ours is better."""
    runs = runs.reindex(columns=["set", "method", "fold", "loss", "log loss", "label log loss", "brier", "r2"])
    for score in ("log loss", "label log loss", "brier"):
        runs["loss"] = runs["loss"].fillna(runs[score])
    pairs = runs[runs["method"] != OURS].merge(runs[runs["method"] == OURS], on=["set", "fold"], suffixes=("", " ours"))
    # A run may hold R² alone. sqrt(1 - R²) is the RMSE in the test rows' standard deviations, so both sides take that.
    has_losses = pairs["loss"].notna() & pairs["loss ours"].notna()
    pairs["theirs"] = pairs["loss"].where(has_losses, np.sqrt(1 - pairs["r2"]))
    pairs["ours"] = pairs["loss ours"].where(has_losses, np.sqrt(1 - pairs["r2 ours"]))
    totals = pairs.dropna(subset=["theirs", "ours"]).groupby(["set", "method"])[["theirs", "ours"]].sum()
    return _in_order((totals["theirs"] / totals["ours"]).unstack())


def mean_loss_ratios(ratios: pd.DataFrame, sizes: pd.Series) -> pd.DataFrame:
    """Each method's geometric mean of `ratios`, with the number of sets in brackets. `sizes` has each set's rows."""
    sizes = sizes.reindex(ratios.index)
    parts = {
        "All sets": ratios,
        f"Under {LARGE:,} rows": ratios[sizes < LARGE],
        f"{LARGE:,} rows or more": ratios[sizes >= LARGE],
        "Left alone": ratios[ratios.index.isin(LEFT_ALONE)],
    }

    def cell(column: pd.Series) -> str:
        return f"{stats.gmean(column.dropna()):.3f} ({column.count()})" if column.count() else ""

    rows = [[method, *(cell(part[method]) for part in parts.values())] for method in ratios]
    return pd.DataFrame(rows, columns=["Method", *parts])


def loss_report(runs: pd.DataFrame) -> Iterator[str]:
    """The loss ratios, in Markdown. Survival stands apart, since its loss is of another kind."""
    runs = runs[~runs["set"].str.contains(":")]  # one view of a set would count that set twice
    sizes = runs.reindex(columns=["set", "rows"]).groupby("set")["rows"].max()
    is_survival = runs["set"].isin(means(runs, "brier").index)
    for title, part in (("Log loss or RMSE", runs[~is_survival]), (TITLES["brier"], runs[is_survival])):
        ratios = loss_ratios(part)
        if ratios.empty:
            continue
        yield f"### {title} over ours: geometric mean (sets)\n\n{markdown(mean_loss_ratios(ratios, sizes))}"
        cells = ratios.map("{:.3f}".format, na_action="ignore").rename(index=_label)
        yield f"### {title} over ours, by set\n\n{markdown(cells.rename_axis('Set').reset_index())}"


def subsets(names: pd.Index) -> dict[str, pd.Index]:
    return {
        "all sets": names,
        "the suite": names.difference([*PAPERS, *cohorts.NAMES]),
        "developed on": names.difference(LEFT_ALONE),
        "left alone": names.intersection(LEFT_ALONE),
    }


def standings(runs: pd.DataFrame, scores: list[str], names: pd.Index) -> tuple[int, pd.DataFrame]:
    """The number of these sets that every method has finished, and each method's mean ranks and scores on them."""
    tables = {score: means(runs, score) for score in scores}
    finished = ranks(tables[scores[0]], scores[0]).index.intersection(names)
    columns = {}
    for score, table in tables.items():
        columns[TITLES[score]] = table.loc[finished].mean(skipna=False).map(lambda value, s=score: _number(value, s))
        if score in (*HIGHER_IS_BETTER, "log loss"):
            title = f"Rank in {'R²' if score == 'r2' else score}"
            columns[title] = ranks(table, score).loc[finished].mean().map("{:.2f}".format)
    return len(finished), pd.DataFrame(columns, tables[scores[0]].columns).rename_axis("Method").reset_index()


def report(runs: pd.DataFrame) -> Iterator[str]:
    """Headings and tables, in Markdown."""
    yield from loss_report(runs)
    for task, quality in TASKS.items():
        names = means(runs, quality[0]).index
        if names.empty:
            continue
        part = runs[runs["set"].isin(names)]
        scores = [*quality, "cpu seconds", "seconds"]
        for subset, members in subsets(names).items():
            count, table = standings(part, scores, members)
            if count and (subset in ("all sets", "left alone") or len(members) < len(names)):
                yield f"### {task}, {subset}: means over {count} of {len(members)}\n\n{markdown(table)}"
        for score in [*quality, "covered", "size", "cpu seconds"]:
            table = means(part, score)
            if not table.empty:
                yield f"### {task} by set: {TITLES[score]}\n\n{markdown(_by_set(table, score))}"
        for score in quality[:2]:
            table = gaps(part, score)
            if not table.empty:
                yield f"### {task}, against the best baseline: {TITLES[score]}\n\n{markdown(table)}"
    yield "A * marks a set that was left alone during development. The best score of a set is in bold."


def _by_set(table: pd.DataFrame, score: str) -> pd.DataFrame:
    cells = table.map(_number, score=score)
    if score not in ("covered", "cpu seconds"):
        ranked = table.drop(columns=REFERENCE, errors="ignore").round(DIGITS[score])
        is_best = ranked.rank(axis=1, method="min", ascending=score not in HIGHER_IS_BETTER) == 1
        cells = cells.mask(is_best.reindex(columns=cells.columns, fill_value=False), "**" + cells + "**")
    return cells.rename(index=_label).rename_axis("Set").reset_index()


def _number(value: float, score: str) -> str:
    return "" if pd.isna(value) else f"{value:.{DIGITS[score]}f}"


def _label(name: str) -> str:
    return f"{name} *" if name in LEFT_ALONE else name
