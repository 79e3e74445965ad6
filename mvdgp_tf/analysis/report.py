"""One self-contained HTML page about a fitted model and some rows. pages/templates/report.html lays it out."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mvdgp_tf.analysis import plots
from mvdgp_tf.analysis.assessment import Assessment, FittedModel
from mvdgp_tf.analysis.explaining import by_view, importance
from mvdgp_tf.analysis.tripod import cohort, methods, performance
from mvdgp_tf.data.alignment import aligned
from mvdgp_tf.data.screening import alerts
from mvdgp_tf.data.views import AnyViews, PerRow, as_dense, dense_chunks
from mvdgp_tf.layers.parameters import input_width, output_width
from mvdgp_tf.models.mvdgp import MvDGP
from mvdgp_tf.pages.content import MAX_TABLE_ROWS, Bar, Columns, counted, number, percent, with_interval
from mvdgp_tf.pages.writing import write_page

_MAX_COLUMNS = 10
_MAX_SHIFT_ROWS = 1000
_REASONS = 3
_LEAST_IMPORTANCE = 0.01  # in nats per row; with less, no view is called the main one


def write_report(
    model: FittedModel,
    views: AnyViews,
    y: PerRow = None,
    groups: PerRow = None,
    show_rows: bool = False,
    *,
    path: str | PathLike[str],
    ids: Sequence[object] | None = None,
    title: str = "Model report",
    notice: str = "",
    target_names: Sequence[str] | None = None,
    given: str | Sequence[str] | None = None,
    subgroups: PerRow = None,
    threshold: performance.Thresholds = None,
    positive: object = None,
    files: str | PathLike[str] | None = None,
) -> None:
    """Report on a fitted estimator or an `MvDGP`. Use held-out rows. A failure leaves an existing file whole.

    :param model: the fitted model.
    :param views: the rows, in any form that it takes.
    :param y: without it, the page has no scores, no view importance and no markers.
    :param groups: a label per row, such as its patient. Without it every row counts as independent.
    :param show_rows: also list the least certain rows and those in conflict, with their ids, outcomes and words.
    :param path: the HTML file to write.
    :param ids: the rows' names in those lists; by default the views' row labels, or else numbers from 1.
    :param title: of the page.
    :param notice: a line to show under the title, such as where the rows come from.
    :param target_names: by default, those of y's columns.
    :param given: the view, or views, that the markers are adjusted for.
    :param subgroups: a label per row, such as its sex or site, or a table of such columns, by which to score the rows.
    :param threshold: the risk, or risks, from which a row is called positive.
    :param positive: the class, label or cause that is looked for; by default each, or the second or rarer of two.
    :param files: a folder in which to save each figure as SVG too, and each table as CSV.
    """
    rows = Assessment(model, views, y, target_names, groups, known=given, subgroups=subgroups)
    if y is None and not all(option is None for option in (subgroups, threshold, positive)):
        raise ValueError("Subgroups and thresholds are for scores, which need the rows' targets.")
    sections = {} if y is None else performance.sections(rows.predicted, threshold, positive, rows.subgroups)
    if ids is not None and len(ids) != rows.num_rows:
        raise ValueError(f"There are {len(ids)} ids, but the views have {rows.num_rows} rows.")
    names = np.fromiter(rows.labels if ids is None else ids, object)
    history = getattr(model, "history_", {})
    has_curves = any(values.get("loss") for values in history.values())
    write_page(
        path,
        "report.html",
        title=title,
        notice=notice,
        rows=rows,
        files=files,
        cohort=_cohort(rows),
        quality=None if y is None else performance.scored_quality(rows.predicted),
        sections=sections,
        methods=methods.of_model(model, rows.network, rows.outcome.words, "" if y is None else _in_words(rows)),
        views=_views(rows),
        novelty=None if rows.novelty is None else _novelty(rows, rows.novelty),
        conflict=_conflict(rows, names if show_rows else None) if _has_conflicts(rows) else None,
        markers=None if y is None else _markers(rows),
        relevance=_relevance(rows),
        uncertain=_least_certain(rows, names) if show_rows else None,
        representation=_representation(rows),
        layers=_layers(rows.network),
        training=plots.plot_training(history) if has_curves else None,
    )


def _in_words(rows: Assessment) -> str:
    return counted(rows.num_rows, "row") + (
        "" if rows.groups is None else f" in {counted(rows.groups.max() + 1, 'group')}"
    )


def _cohort(rows: Assessment) -> Columns:
    """The known views come first, whole; then the columns that the model reads."""
    known = {name: rows.offered[name] for name in rows.known if name in rows.offered}
    read = [(schema, rows.views[schema.name]) for schema in rows.network.schemas if schema.name not in known]
    columns = cohort.columns_to_describe(
        [*known.values(), *(view for view in read if view[0].name not in rows.encoders)]
    )
    groups = np.arange(rows.num_rows) if rows.groups is None else rows.groups
    return cohort.cohort_table(columns, rows.outcome, rows.y, groups)


def _views(rows: Assessment) -> dict[str, Any]:
    table: Columns = {
        "View": list(rows.views),
        "Columns": [number(schema.width) for schema in rows.network.schemas],
        "Missing rows": [percent(gaps.mean()) for gaps in rows.missing.values()],
    }
    if rows.y is None:
        return {"table": table, "figure": None, "best": None}
    scores = importance.view_importance(rows.network, rows.views, rows.y)
    best = max(scores, key=scores.__getitem__)
    return {
        "table": table | {"Importance": list(map(number, scores.values()))},
        "figure": plots.plot_importance(scores, "Log density lost without it (nats)"),
        "best": best if len(scores) > 1 and scores[best] > _LEAST_IMPORTANCE else None,
    }


def _novelty(rows: Assessment, p_values: np.ndarray) -> dict[str, Any]:
    """How like the training rows each view is. It names columns, and no row."""
    table: Columns = {"View": list(rows.views), "Unfamiliar rows": [], "Wild cells": [], "Column that moved most": []}
    findings = []
    moved: dict[str, float] = {}
    views = aligned(list(rows.views.values()), rows.network.alignments)
    by_view = zip(rows.network.screens, rows.network.schemas, views, p_values.T, strict=True)
    for part, schema, view, own in by_view:
        screen = part.arrays
        having = np.flatnonzero(~np.isnan(own))
        shifts, _ = alerts.column_shifts(screen, schema, as_dense(view[having[:_MAX_SHIFT_ROWS]]))
        furthest = np.argsort(-np.abs(shifts), kind="stable")[:_MAX_COLUMNS]
        worst = int(furthest[0])
        moved |= {f"{schema.name}: {schema.column_name(place)}": shifts[place] for place in furthest}
        table["Unfamiliar rows"].append(percent(np.sum(own < alerts.UNFAMILIAR_P) / max(len(having), 1)))
        table["Wild cells"].append(number(sum(int(screen.wild_cells(raw).sum()) for _, raw in dense_chunks(view))))
        table["Column that moved most"].append(f"{schema.column_name(worst)} ({shifts[worst]:+.1f})")
        findings.append(alerts.describe_shift(screen, schema, view, own))
    shown = dict(sorted(moved.items(), key=lambda item: -abs(item[1]))[:_MAX_COLUMNS])
    figure = plots.plot_importance(shown, "Shift in the mean (standard deviations)")
    return {"table": table, "figure": figure, "shifts": list(filter(None, findings))}


def _has_conflicts(rows: Assessment) -> bool:
    """Whether any row's views could be compared. If none could, the page must not say that they agree."""
    return len(rows.views) > 1 and not np.isnan(rows.conflicts).all()


def _conflict(rows: Assessment, names: np.ndarray | None) -> dict[str, Any]:
    """Find the rows in which a view contradicts the others.

    :param rows: the model's answers.
    :param names: [N], or None to list no row.
    :return: their `count`, and a `table` of them or None.
    """
    scores = np.nan_to_num(rows.conflicts, nan=-np.inf)
    flagged = np.flatnonzero(scores.max(1) > by_view.STRONG_CONFLICT)
    if not len(flagged) or names is None:
        return {"count": len(flagged), "table": None}
    shown = flagged[np.argsort(-scores[flagged].max(1), kind="stable")[:MAX_TABLE_ROWS]]
    table = {
        "Row": list(names[shown]),
        "View": [list(rows.views)[place] for place in scores[shown].argmax(1)],
        "Conflict": list(map(number, scores[shown].max(1))),
    }
    return {"count": len(flagged), "table": table | _row_table(rows, shown)[0]}


def _row_table(rows: Assessment, shown: np.ndarray) -> tuple[Columns, np.ndarray]:
    outputs = {key: part[shown] for key, part in rows.outputs.items()}
    return rows.outcome.row_table(None if rows.y is None else rows.y[shown], outputs)


def _markers(rows: Assessment) -> dict[str, Any]:
    found = rows.markers(effects=(0, MAX_TABLE_ROWS))
    effect = rows.outcome.effect_name.replace("_", " ")
    shown = found[found["selected"]][:MAX_TABLE_ROWS]
    names = [
        f"{column} = {level}" if pd.notna(level) else f"column {column}" if isinstance(column, int) else column
        for column, level in zip(shown["column"], shown.get("category", [None] * len(shown)), strict=True)
    ]
    largest = shown["effect"].abs().groupby(shown["target"]).transform("max")  # targets have their own units
    effects = zip(shown["effect"], shown["uncertainty"], largest, strict=True)
    estimates = shown[[rows.outcome.effect_name, "lower", "upper"]].to_numpy()
    table = {
        "Column": names,
        "View": list(shown["view"]),
        "Effect on": list(shown["target"]),
        "Effect": [Bar(slope / most, f"{slope:+.3g} ± {error:.2g}") for slope, error, most in effects],
        f"{effect.capitalize()} (95% interval)": [with_interval(ends, number) for ends in estimates],
        "Matters": list(shown["pattern"]),
    }
    counts = {"count": int(found["selected"].sum()), "total": len(found)}
    return counts | {"table": table, "effect": effect, "given": " and ".join(rows.known)}


def _relevance(rows: Assessment) -> list[tuple[Columns, str]]:
    tables: list[tuple[Columns, str]] = []
    for view, shares in importance.column_relevance(rows.network).items():
        names = sorted(shares, key=shares.__getitem__, reverse=True)[:_MAX_COLUMNS]
        most = shares[names[0]] or 1.0
        bars = [Bar(shares[name] / most, f"{shares[name]:.{1 if most > 0.01 else 3}%}") for name in names]
        caption = view if len(names) == len(shares) else f"{view}: the first {len(names)} of {len(shares):,}"
        tables.append(({"Column": list(names), "Relevance": bars}, caption))
    return tables


def _least_certain(rows: Assessment, names: np.ndarray) -> Columns:
    shown = np.argsort(-rows.outcome.uncertainty(rows.outputs), kind="stable")[:MAX_TABLE_ROWS]
    answers, places = _row_table(rows, shown)
    explanation = rows.explain(shown)
    tops = (explanation.top(row, _REASONS, rows.outcome.names[place]) for row, place in enumerate(places))
    reasons = [", ".join(f"{view}: {name} {part:+.2g}" for view, name, part in top.to_numpy() if part) for top in tops]
    table = {"Row": list(names[shown]), **answers, "Main reasons": reasons}
    values = pd.DataFrame(by_view.values(rows.network, rows.outcome, rows.take(shown)), columns=list(rows.views))
    if values.notna().any(axis=None):
        table["Missing views, most useful first"] = [
            ", ".join(row.dropna().sort_values(ascending=False).index) for _, row in values.iterrows()
        ]
    return table


def _representation(rows: Assessment) -> tuple[Figure, str]:
    colours = rows.outcome.colouring(rows.y, rows.outputs)
    embedding = rows.network.embed(rows.views)
    figure = plots.plot_embedding(embedding, labels=colours.labels, values=colours.values, name=colours.name)
    source = "actual" if colours.is_actual else "predicted"
    return figure, (
        f"A map of {counted(min(rows.num_rows, plots.MAX_POINTS), 'row')}, coloured by the "
        f"{source} outcome. Rows that the model sees as alike lie close together."
    )


def _layers(network: MvDGP) -> Columns:
    layers = network.stacks.layers
    return {
        "Layer": list(layers),
        "Inputs": [number(input_width(layer)) for layer in layers.values()],
        "Outputs": [number(output_width(layer)) for layer in layers.values()],
        "Inducing points": [number(layer.q_mu.shape[0]) for layer in layers.values()],
        "Kernel": [type(getattr(layer.kernel, "kernel", layer.kernel)).__name__ for layer in layers.values()],
        "Mean": [type(layer.mean_function).__name__ for layer in layers.values()],
    }
