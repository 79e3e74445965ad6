"""What `mvdgp embed` and `mvdgp impute` share: a `DeepGPLVM`, fitted or loaded, its tables, and what is written."""

import warnings
from argparse import Namespace
from typing import TYPE_CHECKING, Any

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


def model_and_tables(arguments: Namespace) -> tuple["DeepGPLVM", Tables]:
    """Fit a model or load one. Every path is checked before the slow work starts.

    :param arguments: the parsed command line.
    :return: the model, and the tables that were read for it.
    """
    _check_outputs(arguments)
    files.check_inputs(arguments)
    return _load(arguments) if arguments.model else _fit(arguments)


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


def _check_outputs(arguments: Namespace) -> None:
    tables = [path for path in (arguments.out, arguments.std) if path]
    for path in tables:
        check_table_path(path)
    outputs = [(path, [path.suffix.lower()]) for path in tables]
    for path, suffixes in (*outputs, (arguments.report, [".html", ".htm"]), (arguments.save, [".keras"])):
        if path:
            files.check_output(arguments, suffixes, path)
    if len({path.resolve() for path in tables}) < len(tables):
        raise ValueError(f"--out and --std both name {arguments.out}. Give each its own file.")


def _fit(arguments: Namespace) -> tuple["DeepGPLVM", Tables]:
    views = files.view_files(arguments)
    tables = files.read(arguments, views)
    for schema in describe(tables.views):
        text = [schema.column_name(position) for position in schema.categories]
        if text:
            raise ValueError(
                f"View {schema.name!r} has text in {listed(text, 4)}, and this model takes numbers only. "
                "Name a column of ids with --id, and leave out others with --drop."
            )
    start_tensorflow(arguments.debug)
    lvm = mvdgp_tf.DeepGPLVM(arguments.components, random_state=arguments.seed, verbose=not arguments.quiet)
    with_settings(lvm, arguments).fit(tables.views)
    if arguments.save:
        # These belong to this run, not to a later fit of the loaded estimator.
        lvm.set_params(verbose=False, log_dir=None, checkpoint_dir=None)
        is_one_table = len(views) > 1 and len(set(views.values())) == 1
        Origin(arguments.id, is_one_table=is_one_table).save_with(lvm, arguments.save)
        say(f"Saved the model to {arguments.save}.")
    return lvm, tables


def _load(arguments: Namespace) -> tuple["DeepGPLVM", Tables]:
    given = [f"--{flag}" for flag in ("components", "save", "set") if getattr(arguments, flag)]
    if given:
        raise ValueError(f"--model fits nothing, so it does not go with {' or '.join(given)}.")
    lvm, fitted_on = load_model(arguments.model, arguments.debug)
    if not isinstance(lvm, mvdgp_tf.DeepGPLVM):
        raise ValueError(f"{arguments.model} holds an {type(lvm).__name__}. --model takes a file that --save wrote.")
    schemas = lvm.model_.schemas
    names = list(lvm.model_.view_names)
    views = files.view_files(arguments, names, was_one_table=fitted_on.is_one_table)
    tables = files.read(
        arguments, views, columns={schema.name: needed_columns(schema) for schema in schemas if schema.columns}
    )
    unknown = [name for name in tables.views if name not in names]
    if unknown:
        raise ValueError(f"The model has no view {listed(unknown)}; it has {listed(names)}. Use --view NAME=FILE.")
    if fitted_on.id_column and tables.ids is None and len(set(views.values())) > 1:
        message = f"Rows are matched by position, though the model was fitted with --id {fitted_on.id_column}."
        warnings.warn(message, stacklevel=2)
    return lvm, tables
