"""What `mvdgp embed` and `mvdgp impute` share: a `DeepGPLVM`, fitted or loaded, its tables, and what is written."""

import warnings
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import mvdgp_tf
from mvdgp_tf.cli import files
from mvdgp_tf.cli.console import say, start_tensorflow
from mvdgp_tf.cli.origin import Origin
from mvdgp_tf.cli.saved import load_model, needed_columns
from mvdgp_tf.cli.task import with_settings
from mvdgp_tf.data.schema import describe
from mvdgp_tf.data.tables import Tables, check_table_path
from mvdgp_tf.data.text import listed

if TYPE_CHECKING:  # these import TensorFlow, which must first be started quietly
    from mvdgp_tf.estimators.gplvm import DeepGPLVM


class LatentJob(NamedTuple):
    """What was read, before the slow work starts."""

    tables: Tables
    groups: np.ndarray | None
    loaded: "DeepGPLVM | None"


def check_outputs(arguments: Namespace, *more_tables: Path | None) -> None:
    """Refuse a file that could not be written at the end.

    :param arguments: the parsed command line.
    :param more_tables: to be written beside `--out` and `--std`.
    """
    tables = [path for path in (arguments.out, arguments.std, *more_tables) if path]
    for path in tables:
        check_table_path(path)
    outputs = [(path, [path.suffix.lower()]) for path in tables]
    for path, suffixes in (*outputs, (arguments.report, [".html", ".htm"]), (arguments.save, [".keras"])):
        if path:
            files.check_output(arguments, suffixes, path)
    resolved = [path.resolve() for path in tables]
    for path in tables:
        if resolved.count(path.resolve()) > 1:
            raise ValueError(f"Two tables are to be written to {path}. Give each its own file.")


def read(arguments: Namespace, groups_column: str | None) -> LatentJob:
    """Read the views, and any `--model`.

    :param arguments: the parsed command line.
    :param groups_column: a column of a view's file that holds the rows' groups.
    :return: what was read.
    """
    files.check_inputs(arguments)
    if arguments.model:
        lvm, tables = _load(arguments, groups_column)
        return LatentJob(tables, files.pop_groups(tables, groups_column), lvm)
    tables = files.read(arguments, files.view_files(arguments), side_column=groups_column)
    groups = files.pop_groups(tables, groups_column)
    unknown = [name for name in arguments.given if name not in tables.views]
    if unknown:
        raise ValueError(f"--given names {listed(unknown)}, but the views are {listed(tables.views)}.")
    for schema in describe(tables.views):
        text = [schema.column_name(position) for position in schema.categories]
        if text and schema.name not in arguments.given:
            raise ValueError(
                f"View {schema.name!r} has text in {listed(text, 4)}, and this model takes numbers only. "
                "Name a column of ids with --id, a view of batches with --given, and leave out others with --drop."
            )
    return LatentJob(tables, groups, None)


def fitted(arguments: Namespace, job: LatentJob) -> "DeepGPLVM":
    """Fit a model and save it, unless one was loaded.

    :param arguments: the parsed command line.
    :param job: what `read` gave.
    :return: the model.
    """
    if job.loaded is not None:
        return job.loaded
    start_tensorflow(arguments.debug)
    lvm = mvdgp_tf.DeepGPLVM(
        arguments.components, given=arguments.given or None, random_state=arguments.seed, verbose=not arguments.quiet
    )
    with_settings(lvm, arguments).fit(job.tables.views, groups=job.groups)
    if arguments.save:
        # These belong to this run, not to a later fit of the loaded estimator.
        lvm.set_params(verbose=False, log_dir=None, checkpoint_dir=None)
        views = files.view_files(arguments)
        is_one_table = len(views) > 1 and len(set(views.values())) == 1
        Origin(arguments.id, is_one_table=is_one_table).save_with(lvm, arguments.save)
        say(f"Saved the model to {arguments.save}.")
    return lvm


def write_report(arguments: Namespace, lvm: "DeepGPLVM", **answers: Any) -> None:
    """Write the page that `--report` asks for, if it does.

    :param arguments: the parsed command line.
    :param lvm: the fitted model.
    :param answers: further arguments of `write_latent_report`.
    """
    if arguments.report:
        from mvdgp_tf.analysis.latent.report import write_latent_report

        write_latent_report(lvm, arguments.report, **answers)
        say(f"Wrote the report to {arguments.report}.")


def _load(arguments: Namespace, groups_column: str | None) -> tuple["DeepGPLVM", Tables]:
    given = [f"--{flag}" for flag in ("components", "given", "save", "set") if getattr(arguments, flag)]
    if given:
        raise ValueError(f"--model fits nothing, so it does not go with {' or '.join(given)}.")
    lvm, fitted_on = load_model(arguments.model, arguments.debug)
    if not isinstance(lvm, mvdgp_tf.DeepGPLVM):
        raise ValueError(f"{arguments.model} holds an {type(lvm).__name__}. --model takes a file that --save wrote.")
    schemas = lvm._inputs.schemas
    names = [schema.name for schema in schemas]
    views = files.view_files(arguments, names, was_one_table=fitted_on.is_one_table)
    columns = {schema.name: needed_columns(schema) for schema in schemas if schema.columns}
    categorical = {schema.name: list(map(schema.column_name, schema.categories)) for schema in schemas}
    tables = files.read(arguments, views, columns=columns, categorical=categorical, side_column=groups_column)
    unknown = [name for name in tables.views if name not in (*names, groups_column)]
    if unknown:
        raise ValueError(f"The model has no view {listed(unknown)}; it has {listed(names)}. Use --view NAME=FILE.")
    if fitted_on.id_column and tables.ids is None and len(set(views.values())) > 1:
        message = f"Rows are matched by position, though the model was fitted with --id {fitted_on.id_column}."
        warnings.warn(message, stacklevel=2)
    return lvm, tables
