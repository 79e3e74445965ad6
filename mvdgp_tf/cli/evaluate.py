"""`mvdgp evaluate`."""

import json
import math
from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

from mvdgp_tf.cli.console import print_table
from mvdgp_tf.cli.saved import load_with_tables
from mvdgp_tf.cli.selection import rows_to_score


def run(arguments: Namespace) -> None:
    """Print a model's scores, on the held-out rows if the files are those of its fit.

    :param arguments: the parsed command line.
    """
    saved, tables, groups = load_with_tables(arguments)
    chosen = rows_to_score(tables, groups, saved.origin, arguments.rows)
    rows = saved.assess(chosen.tables, chosen.groups)
    show = print_json if arguments.json else print_scores
    show({"rows": rows.num_rows, **rows.evaluation()})


def print_scores(scores: Mapping[str, Any]) -> None:
    """Print scores as tables, with their 95% intervals. The confusion matrix is left to the JSON and the report.

    :param scores: as `evaluate` gives them.
    """
    intervals = scores["intervals"]
    by_target = {name: value for name, value in scores.items() if isinstance(value, dict) and name in intervals}
    lines = [("rows", str(scores["rows"]), "95% interval")]
    for name, ends in intervals.items():
        if name not in by_target:
            lines.append((name.replace("_", " "), f"{scores[name]:.4g}", _ends(ends)))
    print_table(lines)
    if by_target:
        print()
        cells = {
            target: [f"{values[target]:.4g} ({_ends(intervals[name][target])})" for name, values in by_target.items()]
            for target in next(iter(by_target.values()))
        }
        print_table([("target", *by_target), *((target, *own) for target, own in cells.items())])


def _ends(interval: Sequence[float]) -> str:
    return " to ".join(f"{end:.4g}" for end in interval)


def print_json(value: Mapping[str, Any]) -> None:
    """Print JSON, with null for what is not finite.

    :param value: plain data.
    """
    print(json.dumps(_nan_as_null(value), indent=2))


def _nan_as_null(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _nan_as_null(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(_nan_as_null, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
