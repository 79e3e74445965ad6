"""`mvdgp evaluate`."""

import json
import math
from argparse import Namespace
from typing import Any

from mvdgp_tf.analysis.assessment import Assessment
from mvdgp_tf.cli.console import print_table
from mvdgp_tf.cli.saved import load_with_tables, rows_to_score


def run(arguments: Namespace) -> None:
    model, fitted_on, tables = load_with_tables(arguments)
    tables = rows_to_score(tables, fitted_on).tables
    rows = Assessment(model, tables.views, tables.y, fitted_on.target_names)
    if arguments.json:
        print(json.dumps(_nan_as_null({"rows": rows.num_rows, **rows.scores}), indent=2))
    else:
        print_scores(rows)


def print_scores(rows: Assessment) -> None:
    by_target = {name: value for name, value in rows.scores.items() if isinstance(value, dict)}
    overall = [(name.replace("_", " "), f"{value:.4g}") for name, value in rows.scores.items() if name not in by_target]
    print_table([("rows", str(rows.num_rows)), *overall])
    if by_target:
        print()
        lines = [(name, *(f"{values[name]:.4g}" for values in by_target.values())) for name in rows.target_names]
        print_table([("target", *by_target), *lines])


def _nan_as_null(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _nan_as_null(part) for key, part in value.items()}
    return value if math.isfinite(value) else None
