"""`mvdgp predict`."""

from argparse import Namespace

import numpy as np
import pandas as pd

from mvdgp_tf.cli import files
from mvdgp_tf.cli.console import say
from mvdgp_tf.cli.saved import Saved, load_with_tables
from mvdgp_tf.data.encoders import encoded
from mvdgp_tf.data.schema import encode
from mvdgp_tf.data.tables import Tables, check_table_path
from mvdgp_tf.data.views import missing_rows
from mvdgp_tf.outcomes import Outputs
from mvdgp_tf.serving.exported import Exported


def run(arguments: Namespace) -> None:
    """Write each row's prediction, its uncertainty and its views' conflicts.

    :param arguments: the parsed command line.
    """
    check_table_path(arguments.out)
    files.check_output(arguments, [arguments.out.suffix.lower()])
    saved, tables, _ = load_with_tables(arguments, takes_onnx=True)
    if isinstance(saved.model, Exported):
        outputs, conflicts = _from_export(saved.model, saved, tables)
    else:
        outputs, conflicts = _from_model(saved, tables)
    frame = pd.DataFrame(saved.outcome.columns(outputs))
    if len(saved.schemas) > 1:
        names = [f"conflict_{schema.name}" for schema in saved.schemas]
        frame = pd.concat([frame, pd.DataFrame(conflicts, columns=names)], axis=1)
    files.write_rows(frame, tables.ids, arguments.id or saved.origin.id_column, arguments.out)
    say(f"Wrote {len(frame):,} prediction{'' if len(frame) == 1 else 's'} to {arguments.out}.")


def _from_model(saved: Saved, tables: Tables) -> tuple[Outputs, np.ndarray]:
    rows = saved.assess(tables)
    return rows.outputs, rows.conflicts


def _from_export(export: Exported, saved: Saved, tables: Tables) -> tuple[Outputs, np.ndarray]:
    views = list(encode(encoded(tables.views, saved.encoders), saved.schemas).values())

    def answer(chosen: np.ndarray) -> Outputs:
        pairs = zip(views, chosen, strict=True)
        return export.run([view if is_chosen else np.broadcast_to(np.nan, view.shape) for view, is_chosen in pairs])

    present = ~np.stack(list(map(missing_rows, views)), 1)
    return answer(np.ones(len(views), bool)), saved.outcome.conflicts(answer, present)
