"""The arguments of the commands that need no target."""

from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path

from mvdgp_tf.cli import values
from mvdgp_tf.cli.flags import add_data, add_output, add_settings


def add_commands(command: Callable[[str, str, str], ArgumentParser], views: str) -> None:
    """Define `embed` and `impute`.

    :param command: makes a command's parser from its name, its summary and an example.
    :param views: the flags for the views in an example.
    """
    for name, summary, table in (
        ("embed", "find the factors that views share, with no target", "factors.csv"),
        ("impute", "fill in the views' empty cells and missing rows", "filled.csv"),
    ):
        latent = command(name, summary, f"{views} --id id --out {table} --report report.html")
        add_output(latent, "FILE", "the .csv, .tsv, .xlsx or .parquet file to write")
        add_data(latent, target_required=None)
        _add_latent(latent)
        if name == "embed":
            _add_factors(latent)


def _add_latent(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the latent model").add_argument
    add("--std", type=Path, metavar="FILE", help="also write a table of each answer's standard deviation")
    add("--report", type=Path, metavar="FILE", help="also write an .html page on what the views share")
    add(
        "--components", type=values.number(int, 1), metavar="N", help="latent dimensions (default: by the data's shape)"
    )
    add(
        "--given",
        action="append",
        default=[],
        metavar="VIEW",
        help="a view whose effect is taken out, such as the batch; repeat it for several",
    )
    add("--groups", metavar="COLUMN", help="a column that tells which rows belong together, such as the patient")
    add("--save", type=Path, metavar="FILE", help="keep the fitted model in this .keras file")
    add("--model", type=Path, metavar="FILE", help="use a model that --save kept, and fit none")
    add_settings(add)


def _add_factors(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("more about the factors").add_argument
    add("--loadings", type=Path, metavar="FILE", help="write a table of each column's slope along each dimension")
    add("--variance", type=Path, metavar="FILE", help="write a table of the variance that each dimension explains")
    add(
        "--stability",
        type=values.number(int, 1),
        metavar="N",
        help="fit N more models to resamples, and add to --variance and --report how well each dimension comes again",
    )
    add("--metadata", metavar="FILE", help="a table of the samples, or an h5ad or h5mu file's obs, to test against")
    add("--associations", type=Path, metavar="FILE", help="write a table of the tests against --metadata")
    add(
        "--colour-by",
        action="append",
        default=[],
        metavar="COLUMN",
        help="a column of --metadata that colours a plot in --report (default: those with the clearest links)",
    )
    add("--annotated", type=Path, metavar="FILE", help="write a copy of the h5ad or h5mu view with the results in it")
    add("--export", type=Path, metavar="PATH", help="export the function from rows to dimensions, without any row's")
