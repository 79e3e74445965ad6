"""`mvdgp predict`."""

from argparse import Namespace
from typing import NamedTuple

import numpy as np
import pandas as pd

from mvdgp_tf.cli import files
from mvdgp_tf.cli.console import say
from mvdgp_tf.cli.saved import Saved, load_with_tables
from mvdgp_tf.data.alignment import aligned
from mvdgp_tf.data.encoders import encoded
from mvdgp_tf.data.schema import encode
from mvdgp_tf.data.screening.alerts import warn_of_unfamiliar_rows
from mvdgp_tf.data.screening.screen import Screen
from mvdgp_tf.data.tables import Tables, check_table_path
from mvdgp_tf.data.views import missing_rows
from mvdgp_tf.outcomes import Outputs
from mvdgp_tf.serving.exported import Exported


class _Answers(NamedTuple):
    """The last two are [N, views], or None if the model has none."""

    outputs: Outputs
    conflicts: np.ndarray | None
    novelty: np.ndarray | None


def run(arguments: Namespace) -> None:
    """Write each row's prediction, its uncertainty, and its views' conflicts and novelty.

    :param arguments: the parsed command line.
    """
    check_table_path(arguments.out)
    files.check_output(arguments, [arguments.out.suffix.lower()])
    saved, tables, _ = load_with_tables(arguments, takes_onnx=True)
    answers = (
        _from_export(saved.model, saved, tables) if isinstance(saved.model, Exported) else _from_model(saved, tables)
    )
    columns = saved.outcome.columns(answers.outputs)
    for title, by_view in (("conflict", answers.conflicts), ("novelty", answers.novelty)):
        if by_view is not None:
            columns |= {f"{title}_{schema.name}": part for schema, part in zip(saved.schemas, by_view.T, strict=True)}
    frame = pd.DataFrame(columns)
    files.write_rows(frame, tables.ids, arguments.id or saved.origin.id_column, arguments.out)
    say(f"Wrote {len(frame):,} prediction{'' if len(frame) == 1 else 's'} to {arguments.out}.")


def _from_model(saved: Saved, tables: Tables) -> _Answers:
    rows = saved.assess(tables)
    return _Answers(rows.outputs, rows.conflicts if len(saved.schemas) > 1 else None, rows.novelty)


def _from_export(export: Exported, saved: Saved, tables: Tables) -> _Answers:
    views = list(encode(encoded(tables.views, saved.encoders), saved.schemas).values())

    def answer(chosen: np.ndarray) -> Outputs:
        if not chosen.any():  # every row then gets the same answer
            of_one = export.run([np.full((1, view.shape[1]), np.nan) for view in views])
            return {name: np.repeat(part, views[0].shape[0], 0) for name, part in of_one.items()}
        pairs = zip(views, chosen, strict=True)
        return export.run([view if is_chosen else np.broadcast_to(np.nan, view.shape) for view, is_chosen in pairs])

    present = ~np.stack(list(map(missing_rows, views)), 1)
    outputs = answer(np.ones(len(views), bool))
    novelty = np.where(present, outputs["novelty"], np.nan) if "novelty" in outputs else None
    screens = list(map(Screen.from_description, export.description.get("screens", ())))
    screened = aligned(views, export.description.get("alignments", ()))
    warn_of_unfamiliar_rows(screens, saved.schemas, screened, tables.ids or range(len(present)), novelty)
    return _Answers(outputs, saved.outcome.conflicts(answer, present) if len(views) > 1 else None, novelty)
