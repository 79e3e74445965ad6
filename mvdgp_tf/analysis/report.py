"""One self-contained HTML page about a fitted model and some rows."""

from collections import Counter
from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np

from mvdgp_tf.analysis import importance, plots
from mvdgp_tf.analysis.assessment import Assessment
from mvdgp_tf.analysis.report_html import Html, bar, cards, element, number, page, percent, picture, section, table
from mvdgp_tf.data.atomic import atomic_path
from mvdgp_tf.data.views import AnyViews
from mvdgp_tf.layers.parameters import input_width, output_width

_MAX_ROWS = 20
_MAX_COLUMNS = 10
_MAX_PLOTTED_TARGETS = 4
_SCORES: dict[str, tuple[str, Any, str]] = {
    "accuracy": ("Accuracy", percent, "rows with the right class"),
    "log_loss": ("Log loss", number, "nats per row; lower is better"),
    "calibration_error": ("Calibration error", percent, "mean gap between confidence and accuracy"),
    "rmse": ("RMSE", number, "in the target's units"),
    "mae": ("Mean absolute error", number, "in the target's units"),
    "r2": ("R²", number, "share of the variance explained"),
    "coverage": ("Coverage", percent, "of the 95% intervals"),
    "log_density": ("Log density", number, "nats per row; higher is better"),
}


def write_report(
    model: Any,
    views: AnyViews,
    y: Any = None,
    *,
    path: str | PathLike[str],
    ids: Sequence[object] | None = None,
    title: str = "Model report",
    notice: str = "",
    target_names: Sequence[str] | None = None,
) -> None:
    """Report on a classifier, a regressor or an `MvDGP`. Use held-out rows. A failure leaves an existing file whole.

    :param y: without it, the page has no scores and no view importance.
    :param ids: the rows' names; by default they are numbered from 1.
    :param notice: a line to show under the title, such as where the rows come from.
    :param target_names: by default, those of y's columns.
    """
    with atomic_path(path) as temporary:
        rows = Assessment(model, views, y, target_names)
        if ids is not None and len(ids) != rows.num_rows:
            raise ValueError(f"There are {len(ids)} ids, but the views have {rows.num_rows} rows.")
        parts = [
            _summary(rows),
            notice and element("p", notice, kind="notice"),
            *([] if y is None else [_scores(rows), _trust(rows)]),
            _views(rows),
            _columns(rows),
            _representation(rows),
            _least_certain(rows, None if ids is None else list(ids)),
            _architecture(rows.network),
            _training(getattr(model, "history_", {})),
        ]
        temporary.write_text(page(title, *parts), encoding="utf-8", errors="replace")


def _summary(rows: Assessment) -> Html:
    if rows.classes is None:
        task = f"regression on {_counted(len(rows.target_names), 'target')}"
    else:
        task = f"classification into {len(rows.classes):,} classes"
    views, count = _counted(len(rows.views), "view"), _counted(rows.num_rows, "row")
    return element("p", f"A multi-view deep Gaussian process for {task} from {views}, shown on {count}.")


def _scores(rows: Assessment) -> Html:
    single, by_target = [], {}
    for key, value in rows.scores.items():
        name, show, note = _SCORES[key]
        if isinstance(value, dict):
            by_target[name] = [show(part) for part in value.values()]
        else:
            single.append((name, show(value), note))
    if rows.classes is not None:
        return section("Scores", cards(single), _by_class(rows, rows.classes))
    targets = list(zip(rows.y.T, rows.outputs["mean"].T, rows.std.T, rows.target_names, strict=True))
    caption = "Predicted against actual values. Bars are 95% intervals."
    pictures = [picture(plots.plot_predictions(*target), caption) for target in targets[:_MAX_PLOTTED_TARGETS]]
    return section(
        "Scores",
        cards(single),
        table({"Target": rows.target_names, **by_target}) if by_target else "",
        element("p", f"The first {len(pictures)} targets are plotted.") if len(targets) > len(pictures) else "",
        element("div", *pictures, kind="grid"),
    )


def _by_class(rows: Assessment, classes: np.ndarray) -> Html:
    predicted = rows.outputs["label"]
    actual, claimed, right = (
        np.bincount(codes, minlength=len(classes)) for codes in (rows.y, predicted, rows.y[rows.y == predicted])
    )
    present = np.flatnonzero(actual)
    shown = present[np.argsort(right[present] / actual[present], kind="stable")[:_MAX_ROWS]]

    def usual_mistake(code: int) -> str:
        mistakes = Counter(predicted[(rows.y == code) & (predicted != code)]).most_common(1)
        return "".join(f"{classes[other]} ({_counted(count, 'row')})" for other, count in mistakes)

    columns: dict[str, Sequence[object]] = {
        "Class": list(classes[shown]),
        "Rows": [number(count) for count in actual[shown]],
        "Recall": [percent(right[code] / actual[code]) for code in shown],
        "Precision": [percent(right[code] / claimed[code]) if claimed[code] else number(np.nan) for code in shown],
        "Most often taken for": [usual_mistake(code) for code in shown],
    }
    whole = len(shown) == len(present)
    return table(columns, "Classes, hardest first" if whole else f"The {len(shown)} hardest of {len(present)} classes")


def _trust(rows: Assessment) -> Html:
    rejection = "Error as the least certain rows are set aside. It falls if the model knows when it is wrong."
    if rows.classes is None:
        figure = plots.plot_coverage(rows.y, rows.outputs["mean"], rows.std, rows.target_names)
        caption = "Reliability of the intervals. Below the diagonal they are too narrow."
        if len(rows.target_names) > 1:
            rejection += " Each target counts in its standard deviations."
    else:
        figure = plots.plot_reliability(rows.y, rows.outputs["probabilities"])
        caption = "Reliability. Below the diagonal the model is too sure. Small points stand for few rows."
    curve = plots.plot_rejection(rows.errors, rows.uncertainty, squared=rows.classes is None)
    pictures = element("div", picture(figure, caption), picture(curve, rejection), kind="grid")
    return section("Can the uncertainty be trusted?", pictures)


def _views(rows: Assessment) -> Html:
    schemas = rows.network.schemas
    columns: dict[str, Sequence[object]] = {
        "View": [schema.name for schema in schemas],
        "Columns": [number(schema.width) for schema in schemas],
        "Missing rows": [percent(gaps.mean()) for gaps in rows.missing.values()],
    }
    if rows.y is None:
        return section("Views", table(columns))
    scores = importance.view_importance(rows.network, rows.views, rows.y)
    columns["Importance"] = [number(score) for score in scores.values()]
    caption = "View importance. A view that only repeats the others scores near 0, and one that misleads below 0."
    figure = plots.plot_importance(scores, "Log density lost without it (nats)")
    return section("Views", element("div", table(columns), picture(figure, caption), kind="grid"))


def _columns(rows: Assessment) -> str:
    tables = []
    for view, shares in importance.column_relevance(rows.network).items():
        names = sorted(shares, key=shares.__getitem__, reverse=True)[:_MAX_COLUMNS]
        caption = view if len(names) == len(shares) else f"{view}: the first {len(names)} of {len(shares):,}"
        bars = [bar(shares[name], shares[names[0]]) for name in names]
        tables.append(table({"Column": names, "Relevance": bars}, caption))
    note = element(
        "p",
        "Each column's share of its view's relevance: how strongly the view's first layer responds to it. "
        "Shares compare columns within a view, and say nothing of cause.",
    )
    return section("Columns", note, element("div", *tables, kind="tables")) if tables else ""


def _representation(rows: Assessment) -> Html:
    embedding, source = rows.network.embed(rows.views), "predicted" if rows.y is None else "actual"
    if rows.classes is None:
        values = rows.outputs["mean"] if rows.y is None else rows.y
        figure, colour = plots.plot_embedding(embedding, values=values[:, 0], name=rows.target_names[0]), "value"
    else:
        codes = rows.outputs["label"] if rows.y is None else rows.y
        figure, colour = plots.plot_embedding(embedding, labels=rows.classes[codes]), "class"
    caption = f"The joined views' {embedding.shape[1]:,} units on their principal components, by {source} {colour}."
    return section("Fused representation", picture(figure, caption))


def _least_certain(rows: Assessment, ids: list[object] | None) -> Html:
    shown = np.argsort(-rows.uncertainty, kind="stable")[:_MAX_ROWS]
    columns: dict[str, Sequence[object]] = {"Row": [row + 1 if ids is None else ids[row] for row in shown]}
    if rows.classes is None:
        columns |= _uncertain_values(rows, shown)
    else:
        columns |= _uncertain_classes(rows, rows.classes, shown)
    lacking = [", ".join(name for name, gaps in rows.missing.items() if gaps[row]) for row in shown]
    if any(lacking):
        columns["Missing views"] = lacking
    note = "The epistemic share is the part of the uncertainty that more data could remove; the rest is noise."
    return section("Least certain rows", element("p", note), table(columns))


def _uncertain_classes(rows: Assessment, classes: np.ndarray, shown: np.ndarray) -> dict[str, Sequence[object]]:
    probabilities, entropy = rows.outputs["probabilities"][shown], rows.uncertainty[shown]
    ranking = np.argsort(-probabilities, axis=1, kind="stable")
    return {
        **({} if rows.y is None else {"Actual": list(classes[rows.y[shown]])}),
        "Predicted": list(classes[ranking[:, 0]]),
        "Probability": [percent(value) for value in probabilities.max(1)],
        "Runner-up": list(classes[ranking[:, 1]]),
        "Entropy (nats)": [number(value) for value in entropy],
        "Epistemic share": [percent(value) for value in rows.outputs["epistemic"][shown] / np.maximum(entropy, 1e-300)],
    }


def _uncertain_values(rows: Assessment, shown: np.ndarray) -> dict[str, Sequence[object]]:
    """Each row with its least certain target."""
    targets = np.argmax(rows.std[shown] / rows.target_units, 1)
    mean, std, epistemic = (
        part[shown, targets] for part in (rows.outputs["mean"], rows.std, rows.outputs["epistemic"])
    )
    # Enough digits to see the uncertainty, however far from zero the values lie.
    digits = int(np.clip(3 + np.log10(max(np.max(np.abs(mean) / std), 1)), 3, 15))
    return {
        **({"Least certain target": [rows.target_names[i] for i in targets]} if len(rows.target_names) > 1 else {}),
        **({} if rows.y is None else {"Actual": [number(value, digits) for value in rows.y[shown, targets]]}),
        "Predicted": [number(value, digits) for value in mean],
        "Standard deviation": [number(value) for value in std],
        "Epistemic share": [percent(value) for value in epistemic / std**2],
    }


def _architecture(network: Any) -> Html:
    layers = network.layout.layers
    columns: dict[str, Sequence[object]] = {
        "Layer": list(layers),
        "Inputs": [number(input_width(layer)) for layer in layers.values()],
        "Outputs": [number(output_width(layer)) for layer in layers.values()],
        "Inducing points": [number(layer.q_mu.shape[0]) for layer in layers.values()],
        "Kernel": [type(getattr(layer.kernel, "kernel", layer.kernel)).__name__ for layer in layers.values()],
        "Mean": [type(layer.mean_function).__name__ for layer in layers.values()],
    }
    note = (
        "Each view passes through its own layers; their outputs are joined and pass through the shared layers, to a "
        f"{type(network.likelihood).__name__} likelihood. A prediction mixes {network.prediction_samples} samples."
    )
    return section("Architecture", element("p", note), table(columns))


def _training(history: Any) -> str:
    if not any(values.get("loss") for values in history.values()):
        return ""
    caption = "Training curves. Each stage has its own objective, so their losses do not compare."
    return section("Training", picture(plots.plot_training(history), caption))


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
