"""The flags that several commands share."""

from argparse import ArgumentParser, BooleanOptionalAction
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mvdgp_tf.cli import values


def add_output(parser: ArgumentParser, metavar: str, meaning: str) -> None:
    """Add `--out`.

    :param parser: a command's.
    :param metavar: what its value is called.
    :param meaning: its help.
    """
    parser.add_argument("--out", type=Path, required=True, metavar=metavar, help=meaning)


def add_data(parser: ArgumentParser, *, target_required: bool | None) -> None:
    """Add the flags that say which files to read, and how.

    :param parser: a command's.
    :param target_required: None for a command that takes no target.
    """
    parser.set_defaults(allow_missing_columns=False, subgroup=[], given=[], sites=None)
    add = parser.add_argument_group("data (text, xlsx, Parquet, npz, MATLAB, h5ad or h5mu files)").add_argument
    add(
        "--view",
        type=values.view,
        action="append",
        required=True,
        metavar="[NAME=]FILE",
        help="a view, named after its file by default; repeat it for each. FILE:PART takes a sheet or another part",
    )
    if target_required is None:
        parser.set_defaults(target=None, target_column=None, time=None, event=None)
    else:
        add("--target", required=target_required, metavar="FILE", help="the labels or values; may be a view's file")
        add("--target-column", action="append", metavar="COLUMN", help="the target's column; repeat it for several")
        add("--time", metavar="COLUMN", help="for survival: the target's column of times to the event or to censoring")
        add("--event", metavar="COLUMN", help="for survival: its column with 0 for censoring, else 1 or the cause")
    add("--id", metavar="COLUMN", help="the column that matches rows across files (default: row names, else position)")
    add(
        "--columns",
        type=values.pair,
        action="append",
        default=[],
        metavar="VIEW=PATTERN",
        help="give a view only the columns like PATTERN, such as 'genes=ENSG*'; may be repeated",
    )
    add("--drop", action="append", default=[], metavar="PATTERN", help="leave out such columns; may be repeated")
    add(
        "--samples",
        type=values.axis,
        action="append",
        default=[],
        metavar="[VIEW=]AXIS",
        help="rows or columns: where the samples are, in all views or in one. With columns, the header has the ids",
    )

    add = parser.add_argument_group("where a file is ambiguous or large").add_argument
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    add("--header", action=BooleanOptionalAction, help="whether text files and sheets have a row of column names")
    add("--encoding", default="utf-8", metavar="NAME", help="of text files, such as cp1252 or utf-16 (default: utf-8)")
    add("--max-bytes", type=values.size, metavar="SIZE", help="the limit on each file, such as 2G (default: 256M)")


def add_settings(add: Callable[..., Any]) -> None:
    """Add the flags of a command that fits a model.

    :param add: adds a flag to one of its groups.
    """
    add(
        "--seed",
        type=values.number(int, 0, 2**31 - 1),
        default=0,
        metavar="N",
        help="of all random choices (default: 0)",
    )
    add(
        "--set",
        type=values.setting,
        action="append",
        default=[],
        metavar="OPTION=VALUE",
        help="any other option of the estimator, such as num_inducing=64 or shared_layers=[16,16]; may be repeated",
    )
    add("--quiet", action="store_true", help="show no progress bars")
