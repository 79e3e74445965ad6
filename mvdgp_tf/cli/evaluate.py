"""`mvdgp evaluate`."""

import json
import math
from argparse import Namespace
from collections.abc import Mapping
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
    rows = saved.assess(chosen.tables)
    show = print_json if arguments.json else print_scores
    show({"rows": rows.num_rows, **rows.scores})


def print_scores(scores: Mapping[str, Any]) -> None:
    """Print scores as tables. The confusion matrix is left to the JSON and the report.

    :param scores: as `evaluate` gives them.
    """
    single = {name: value for name, value in scores.items() if isinstance(value, int | float)}
    print_table(
        [(name.replace("_", " "), f"{x:.4g}" if isinstance(x, float) else str(x)) for name, x in single.items()]
    )
    by_target = {name: value for name, value in scores.items() if isinstance(value, dict)}
    if by_target:
        print()
        targets = next(iter(by_target.values()))
        lines = [(target, *(f"{values[target]:.4g}" for values in by_target.values())) for target in targets]
        print_table([("target", *by_target), *lines])


def print_json(value: Mapping[str, Any]) -> None:
    """Print JSON, with null for what is not finite.

    :param value: plain data.
    """
    print(json.dumps(_nan_as_null(value), indent=2))


def _nan_as_null(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _nan_as_null(part) for key, part in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
