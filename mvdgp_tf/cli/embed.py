"""`mvdgp embed`."""

from argparse import Namespace

import pandas as pd

from mvdgp_tf.cli import files, latent
from mvdgp_tf.cli.console import say


def run(arguments: Namespace) -> None:
    """Write each row's latent dimensions.

    :param arguments: the parsed command line.
    """
    lvm, tables = latent.model_and_tables(arguments)
    mean, std = lvm.transform(tables.views, return_std=True)
    for path, values in ((arguments.out, mean), (arguments.std, std)):
        if path:
            files.write_rows(pd.DataFrame(values).add_prefix("dimension_"), tables.ids, arguments.id, path)
    say(f"Wrote the latent dimensions, a table of {len(mean):,} by {mean.shape[1]}, to {arguments.out}.")
    latent.write_report(arguments, lvm, latents=mean)
