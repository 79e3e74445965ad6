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
    rows = saved.assess(rows_to_score(tables, groups, saved.origin, arguments.rows).tables)
    (print_json if arguments.json else print_scores)({"rows": rows.num_rows, **rows.scores})


def print_scores(scores: Mapping[str, Any]) -> None:
    """The confusion matrix is left to the JSON and the report."""
    single = {name: value for name, value in scores.items() if isinstance(value, int | float)}
    print_table(
        [(name.replace("_", " "), f"{x:.4g}" if isinstance(x, float) else str(x)) for name, x in single.items()]
    )
    if by_target := {name: value for name, value in scores.items() if isinstance(value, dict)}:
        print()
        lines = [(name, *(f"{values[name]:.4g}" for values in by_target.values())) for name in by_target["rmse"]]
        print_table([("target", *by_target), *lines])


def print_json(value: Mapping[str, Any]) -> None:
    print(json.dumps(_nan_as_null(value), indent=2))


def _nan_as_null(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _nan_as_null(part) for key, part in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
