"""Discrimination, calibration and clinical utility, each as a section of a page."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from mvdgp_tf.analysis.scoring import Predicted, ScoreKey, described
from mvdgp_tf.analysis.tripod import subgroups
from mvdgp_tf.data.views import PerRow
from mvdgp_tf.metrics import regression
from mvdgp_tf.metrics.intervals import SHARE, Estimate, jackknife_blocks, score_interval
from mvdgp_tf.metrics.risks import Risk
from mvdgp_tf.pages import risk_plots
from mvdgp_tf.pages.content import MAX_TABLE_ROWS, Columns, Quality, number, percent, with_interval

Thresholds = float | Sequence[float] | None

_MOST_RISKS = 6  # that one plot can tell apart
_AT_A_THRESHOLD = {
    "sensitivity": "Cases found (sensitivity)",
    "specificity": "Others cleared (specificity)",
    "ppv": "Alarms that are right (positive predictive value)",
    "npv": "All-clears that are right (negative predictive value)",
}
_CALIBRATION = "Calibration: do the predictions come true?"


def scored_quality(rows: Predicted) -> Quality:
    """Show how good some predictions are, with an interval on every score.

    :param rows: the predictions.
    :return: the outcome's own section, with cards for its scores and a table of them.
    """
    estimates = rows.estimates(averaged=False)
    quality = rows.outcome.quality(
        rows.y, rows.outputs, {name: own for (name, key), own in estimates.items() if not key}
    )
    quality.tables.insert(0, _score_table(rows, estimates))
    return quality


def _score_table(rows: Predicted, estimates: Mapping[ScoreKey, Estimate]) -> tuple[Columns, str]:
    targets = list(dict.fromkeys(target for _, target in estimates if target))
    keys = [key for key in estimates if key[1] in (None, *targets[:MAX_TABLE_ROWS])]
    scores = [described(rows.outcome, name) for name, _ in keys]
    table: Columns = {"Score": [score.title for score in scores]}
    if targets:
        table["Of"] = [target or "all" for _, target in keys]
    table["Value (95% interval)"] = [with_interval(estimates[key], s.show) for key, s in zip(keys, scores, strict=True)]
    limit = f", for the first {MAX_TABLE_ROWS} of {len(targets):,} targets" * (len(targets) > MAX_TABLE_ROWS)
    return table, f"Scores with 95% confidence intervals{limit}"


def check_thresholds(threshold: Thresholds) -> list[float]:
    """Refuse a threshold that is not a risk.

    :param threshold: the user's: one, several or None.
    :return: them as a list.
    """
    thresholds = np.ravel([] if threshold is None else threshold)
    if thresholds.dtype.kind not in "if" or not ((thresholds > 0) & (thresholds < 1)).all():
        raise ValueError(
            f"threshold must be a risk between 0 and 1, such as 0.2, or a list of them, not {threshold!r}."
        )
    return thresholds.tolist()


def sections(rows: Predicted, threshold: Thresholds, positive: object, labels: PerRow) -> dict[str, Quality]:
    """Judge the predictions as a clinical paper does.

    :param rows: the predictions.
    :param threshold: the risks from which a row is called positive; by default 50% and the observed share.
    :param positive: the class, label or cause that is looked for, if the user has said.
    :param labels: by which to divide the rows into subgroups: one per row, a table of them, or None.
    :return: the sections by their headings.
    """
    found = _of_predictions(rows, threshold, positive)
    if labels is not None:
        table = pd.DataFrame(labels).rename(columns={0: "subgroup"})
        found["Subgroups: does it serve all rows alike?"] = subgroups.section(rows, table)
    return found


def _of_predictions(rows: Predicted, threshold: Thresholds, positive: object) -> dict[str, Quality]:
    thresholds = check_thresholds(threshold)
    quantities = rows.outcome.quantities(rows.y, rows.outputs)
    every = [risk for risk in rows.outcome.risks(rows.y, rows.outputs, positive) if risk.has_both]
    if quantities and thresholds:
        raise ValueError(f"threshold is a risk, but the model is for {rows.outcome.words}.")
    if not every:
        return {_CALIBRATION: _calibration_of_quantities(quantities, rows.groups)} if quantities else {}
    commonest = np.argsort([-risk.prevalence for risk in every], kind="stable")[:_MOST_RISKS]
    risks = [every[place] for place in np.sort(commonest)]
    discrimination = _discrimination(risks, rows.groups)
    if len(risks) < len(every):
        discrimination.finding += f" The {len(risks)} commonest of {len(every):,} outcomes are shown."
    return {
        "Discrimination: are the cases told from the rest?": discrimination,
        "Sensitivity and specificity: what happens at a threshold?": _at_thresholds(risks, thresholds, rows.groups),
        _CALIBRATION: _calibration_of_risks(risks, rows.groups),
        "Clinical utility: is it worth acting on?": _utility(risks),
    }


def _discrimination(risks: Sequence[Risk], groups: np.ndarray) -> Quality:
    table: Columns = {
        "A case is": [risk.name for risk in risks],
        "Cases": [number(np.sum(risk.happened)) for risk in risks],
        "Share of the rows (prevalence)": [percent(risk.prevalence) for risk in risks],
        "AUC, or C statistic (95% interval)": [with_interval(_auc(risk, groups), number) for risk in risks],
    }
    return Quality(
        "The AUC is the chance that a case gets a higher risk than a row that is not one.",
        tables=[(table, "Discrimination")],
        figures=[
            (risk_plots.plot_roc(risks), "ROC curve. Each point is a threshold, and the diagonal is chance."),
            (risk_plots.plot_precision_recall(risks), "Precision-recall curve. The dashed line is chance."),
        ],
    )


def _auc(risk: Risk, groups: np.ndarray) -> Estimate:
    def area(weights: np.ndarray) -> float:
        has_both = risk._replace(weights=weights).has_both
        return float(roc_auc_score(risk.happened, risk.predicted, sample_weight=weights)) if has_both else np.nan

    replicates = np.array([area(risk.weights * rows) for rows in jackknife_blocks(groups)])
    rarer = min(len(np.unique(groups[(risk.weights > 0) & (risk.happened == side)])) for side in (False, True))
    return score_interval(area(risk.weights), replicates, SHARE, rarer)


def _at_thresholds(risks: Sequence[Risk], thresholds: Sequence[float], groups: np.ndarray) -> Quality:
    finding = "A row counts as positive if its predicted risk reaches the threshold. Predictive values hold only "
    finding += "where cases are as common as here."
    pairs = list(product(risks, thresholds))
    if not thresholds:
        pairs = [(risk, at) for risk in risks for at in sorted({float(f"{risk.prevalence:.2g}"), 0.5})]
        finding += " No threshold was chosen (--threshold), so these are 50% and the share of cases."
    results = [risk.at_threshold(threshold, groups) for risk, threshold in pairs]
    table: Columns = {"A case is": [risk.name for risk, _ in pairs], "Threshold": [percent(at) for _, at in pairs]}
    for name, heading in _AT_A_THRESHOLD.items():
        table[heading] = [with_interval(result[name], percent) for result in results]
    return Quality(finding, tables=[(table, "At a threshold, with 95% intervals")])


def _calibration_of_risks(risks: Sequence[Risk], groups: np.ndarray) -> Quality:
    table: Columns = {
        "A case is": [risk.name for risk in risks],
        "Mean predicted risk": [percent(risk.predicted.mean()) for risk in risks],
        "Observed": [percent(risk.prevalence) for risk in risks],
    }
    caption = (
        "Calibration plot. Rows are binned by their risk, with 95% intervals. Below the diagonal it is overstated."
    )
    return Quality(
        "A slope below 1 means that the risks are too extreme, and above 1 too timid. An intercept below 0, in log "
        "odds, means that they are too high on the whole (calibration in the large).",
        tables=[(table | _lines([risk.calibration(groups) for risk in risks]), "Calibration")],
        figures=[(risk_plots.plot_calibration(risks, groups), caption)],
    )


def _calibration_of_quantities(quantities: Mapping[str, tuple[np.ndarray, np.ndarray]], groups: np.ndarray) -> Quality:
    names = list(quantities)[:MAX_TABLE_ROWS]
    lines = []
    for observed, predicted in map(quantities.__getitem__, names):
        design = regression.Regressors(predicted, groups=groups)
        lines.append((regression.linear(design, observed), regression.mean_error(design, observed)))
    return Quality(
        "A slope below 1 means that the predictions are too extreme, and above 1 too timid. The intercept is the mean "
        "of observed less predicted (calibration in the large).",
        tables=[({"Target": names, **_lines(lines)}, "Calibration")],
    )


def _lines(lines: Sequence[tuple[Estimate, Estimate]]) -> Columns:
    return {
        "Calibration slope (95% interval)": [with_interval(slope, number) for slope, _ in lines],
        "Calibration intercept (95% interval)": [with_interval(intercept, number) for _, intercept in lines],
    }


def _utility(risks: Sequence[Risk]) -> Quality:
    caption = (
        "Decision curve. The solid line acts on the model, the dashed one for every row, and the grey one for none."
    )
    return Quality(
        "Net benefit counts the cases found per row, less the false alarms at the price that a threshold implies. The "
        "model is of use at the thresholds where it beats both acting for everyone and acting for no one.",
        figures=[(risk_plots.plot_decision_curve(risks), caption)],
    )
