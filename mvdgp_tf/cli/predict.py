"""`mvdgp predict`."""

from argparse import Namespace

import pandas as pd

from mvdgp_tf.analysis.assessment import Assessment
from mvdgp_tf.cli import files
from mvdgp_tf.cli.console import say
from mvdgp_tf.cli.saved import load_with_tables
from mvdgp_tf.data.tables import check_table_path, write_table


def run(arguments: Namespace) -> None:
    check_table_path(arguments.out)
    files.check_output(arguments, [arguments.out.suffix.lower()])
    model, fitted_on, tables = load_with_tables(arguments)
    frame = _as_table(Assessment(model, tables.views, target_names=fitted_on.target_names))
    if tables.ids is not None:
        # `write_table` has the message for an id column that is named like one of the answers.
        frame.insert(0, arguments.id or fitted_on.id_column or "id", tables.ids, allow_duplicates=True)
    write_table(frame, arguments.out)
    say(f"Wrote {len(frame):,} prediction{'' if len(frame) == 1 else 's'} to {arguments.out}.")


def _as_table(rows: Assessment) -> pd.DataFrame:
    outputs = rows.outputs
    parts = {"aleatoric": outputs["aleatoric"], "epistemic": outputs["epistemic"]}
    if rows.classes is not None:
        columns = {"prediction": rows.classes[outputs["label"]]}
        columns |= {
            f"probability_{label}": p for label, p in zip(rows.classes, outputs["probabilities"].T, strict=True)
        }
        return pd.DataFrame({**columns, "uncertainty": rows.uncertainty, **parts})
    suffixes = [f"_{name}" for name in rows.target_names] if len(rows.target_names) > 1 else [""]
    parts = {"prediction": outputs["mean"], "std": rows.std, **parts}
    return pd.DataFrame(
        {f"{kind}{suffix}": part[:, index] for kind, part in parts.items() for index, suffix in enumerate(suffixes)}
    )
