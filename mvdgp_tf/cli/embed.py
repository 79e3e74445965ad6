"""`mvdgp embed`."""

from argparse import Namespace

import pandas as pd

from mvdgp_tf.cli import latent
from mvdgp_tf.cli.console import say


def run(arguments: Namespace) -> None:
    lvm, tables = latent.model_and_tables(arguments)
    mean, std = lvm.transform(tables.views, return_std=True)
    for path, values in ((arguments.out, mean), (arguments.std, std)):
        if path:
            latent.write_rows(arguments, tables, pd.DataFrame(values).add_prefix("dimension_"), path)
    say(f"Wrote the latent dimensions, a table of {len(mean):,} by {mean.shape[1]}, to {arguments.out}.")
    latent.write_report(arguments, lvm, latents=mean)
