"""The report's table of single rows: what was predicted for each, what was true, and how sure the model was."""

import numpy as np

from mvdgp_tf.analysis.assessment import Assessment
from mvdgp_tf.analysis.pages import number, percent
from mvdgp_tf.analysis.quality import Columns
from mvdgp_tf.outcomes import Classes, Labels, Numbers, Outputs, Survival


def answers(rows: Assessment, shown: np.ndarray) -> tuple[Columns, np.ndarray]:
    """The table's columns, and for each row the place of the output that they are mainly about."""
    outputs, y = {key: part[shown] for key, part in rows.outputs.items()}, None if rows.y is None else rows.y[shown]
    return _BY_OUTCOME[rows.outcome.name](rows.outcome, y, outputs)  # type: ignore[operator]


def _classes(outcome: Classes, y: np.ndarray | None, outputs: Outputs) -> tuple[Columns, np.ndarray]:
    ranking = np.argsort(-outputs["probabilities"], axis=1, kind="stable")
    return {
        **({} if y is None else {"Actual": list(outcome.names[y])}),
        "Predicted": list(outcome.names[ranking[:, 0]]),
        "Probability": list(map(percent, outputs["probabilities"].max(1))),
        "Runner-up": list(outcome.names[ranking[:, 1]]),
    }, ranking[:, 0]


def _labels(outcome: Labels, y: np.ndarray | None, outputs: Outputs) -> tuple[Columns, np.ndarray]:
    probabilities = outputs["probabilities"]
    closest = np.abs(probabilities - 0.5).argmin(1)

    def listed(marks: np.ndarray) -> list[str]:
        return [", ".join(map(str, outcome.names[row])) or "none" for row in marks]

    return {
        **({} if y is None else {"Actual": listed(y == 1)}),
        "Predicted": listed(probabilities > 0.5),
        "Least certain label": list(outcome.names[closest]),
        "Its probability": list(map(percent, probabilities[np.arange(len(closest)), closest])),
    }, closest


def _numbers(outcome: Numbers, y: np.ndarray | None, outputs: Outputs) -> tuple[Columns, np.ndarray]:
    """Each row with its least certain target."""
    places = np.arange(len(outputs["mean"])), np.argmax(outputs["variance"] / outcome.units**2, 1)
    mean, std = outputs["mean"][places], np.sqrt(outputs["variance"][places])
    # Enough digits to see the uncertainty, however far from zero the values lie.
    digits = int(np.clip(3 + np.log10(max(np.max(np.abs(mean) / std), 1)), 3, 15))
    return {
        **({"Least certain target": list(outcome.names[places[1]])} if len(outcome.names) > 1 else {}),
        **({} if y is None else {"Actual": [number(value, digits) for value in y[places]]}),
        "Predicted": [number(value, digits) for value in mean],
        "Standard deviation": list(map(number, std)),
    }, places[1]


def _survival(outcome: Survival, y: np.ndarray | None, outputs: Outputs) -> tuple[Columns, np.ndarray]:
    late = f"after {number(outcome.times[-1])}"
    return {
        **({} if y is None else {"Actual": [f"{'event at' if seen else 'none until'} {number(t)}" for t, seen in y]}),
        "Median time": [late if np.isnan(time) else str(number(time)) for time in outcome.median_times(outputs)],
        "Risk": list(map(number, outputs["risk"])),
        "Standard deviation": list(map(number, outputs["risk_std"])),
    }, np.zeros(len(outputs["risk"]), int)


_BY_OUTCOME = {"classes": _classes, "labels": _labels, "numbers": _numbers, "survival": _survival}
