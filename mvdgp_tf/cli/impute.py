"""`mvdgp impute`."""

from argparse import Namespace
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from mvdgp_tf.cli import files, latent
from mvdgp_tf.cli.console import say
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.views import Matrix


def run(arguments: Namespace) -> None:
    """Write the views with their gaps filled.

    :param arguments: the parsed command line.
    """
    latent.check_outputs(arguments)
    job = latent.read(arguments, arguments.groups)
    tables = job.tables
    lvm = latent.fitted(arguments, job)
    filled, std = lvm.impute(tables.views, return_std=True)
    for path, views in ((arguments.out, filled), (arguments.std, std)):
        if path:
            files.write_rows(_side_by_side(views, lvm.model_.schemas), tables.ids, arguments.id, path)
    cells = sum(np.count_nonzero(view) for view in std.values())
    say(f"Filled in {cells:,} cell{'' if cells == 1 else 's'}, and wrote all the views to {arguments.out}.")
    latent.write_report(arguments, lvm, filled_std=std)


def _side_by_side(views: Mapping[str, Matrix], schemas: Sequence[ViewSchema]) -> pd.DataFrame:
    """Columns keep their names if those tell them apart, and are otherwise all called VIEW:COLUMN."""
    frames = {}
    for schema in schemas:
        view = views[schema.name]
        frames[schema.name] = view if isinstance(view, pd.DataFrame) else pd.DataFrame(view, columns=schema.columns)
    table = pd.concat({name: frame.reset_index(drop=True) for name, frame in frames.items()}, axis=1)
    names = table.columns.get_level_values(1).astype(str)
    return table.set_axis(names if names.is_unique else [f"{view}:{name}" for view, name in table.columns], axis=1)
