"""A saved model, and users' tables read the way that it expects them."""

import warnings
from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mvdgp_tf.cli import files
from mvdgp_tf.cli.console import no_news_of_categories, start_tensorflow
from mvdgp_tf.cli.origin import Origin
from mvdgp_tf.data.encoders import Encoder
from mvdgp_tf.data.paired import within_groups
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.tables import TableError, Tables
from mvdgp_tf.data.text import listed
from mvdgp_tf.outcomes import Outcome, outcome_from_description
from mvdgp_tf.persistence import archive
from mvdgp_tf.persistence.signature import is_onnx
from mvdgp_tf.serving.exported import Exported, carried_export

if TYPE_CHECKING:  # these import TensorFlow, which must first be started quietly
    from mvdgp_tf.analysis.assessment import Assessment, FittedModel


class Saved(NamedTuple):
    """An estimator, an `MvDGP` or an ONNX export, and what is needed to read tables for it."""

    model: "FittedModel | Exported"
    schemas: Sequence[ViewSchema]
    outcome: Outcome
    encoders: Mapping[str, Encoder]
    origin: Origin
    unread_views: Sequence[str] = ()
    """Those of a panel's fit from which it chose no column."""
    offered: Sequence[ViewSchema] = ()
    """All the views of a panel's fit, whole. An export does not have them."""

    @property
    def view_names(self) -> list[str]:
        """Those that may be given."""
        return [*(schema.name for schema in self.schemas), *self.unread_views]

    def assess(self, tables: Tables, groups: np.ndarray | None = None) -> "Assessment":
        """Put some rows before the model, which must not be an export.

        :param tables: as `load_with_tables` gives them.
        :param groups: theirs, if they have any.
        :return: its answers.
        """
        from mvdgp_tf.analysis.assessment import Assessment  # it imports TensorFlow, which an export does without

        return Assessment(self.model, tables.views, tables.y, self.origin.target_names, groups)


def load_model(path: Path, debug: bool, *, supervised: bool = False) -> tuple["FittedModel", Origin]:
    """Start TensorFlow and open a model, once its file has been checked.

    :param path: a `.keras` file.
    :param debug: whether the user passed `--debug`, which hides nothing.
    :param supervised: refuse a model that has no target.
    :return: the model, and the note on the tables of its fit.
    """
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    if path.is_dir() or is_onnx(path):
        form = "a folder" if path.is_dir() else "an ONNX file"
        raise ValueError(f"{path} is {form}. This command takes a .keras file; an export is for mvdgp serve.")
    kind, config, _ = archive.read(path)
    if supervised and kind == "DeepGPLVM":
        raise ValueError(
            f"{path} holds a DeepGPLVM, which has no target. Give it as --model to mvdgp embed or mvdgp impute; "
            "mvdgp export and mvdgp serve take its decoder."
        )
    start_tensorflow(debug)
    return archive.load(path), Origin.from_config(config or {})


def _open(arguments: Namespace, takes_onnx: bool) -> Saved:
    config = None
    export = None
    if takes_onnx and is_onnx(arguments.model):
        export = Exported(arguments.model)
    elif takes_onnx and arguments.model.is_file():
        config, export = carried_export(arguments.model)
    if export is not None:
        notes = export.description
        if "outcome" not in notes:
            raise ValueError(f"{arguments.model} holds a model that has no target. mvdgp serve takes it.")
        encoders = {part["view"]: Encoder.from_config(part) for part in notes.get("takes_encoded_features", ())}
        fitted_on = Origin.from_config(config or notes)
        outcome = outcome_from_description({"targets": fitted_on.target_names} | notes)
        return Saved(export, export.schemas, outcome, encoders, fitted_on, notes.get("unread_views", ()))
    model, fitted_on = load_model(arguments.model, arguments.debug, supervised=True)

    from mvdgp_tf.analysis.assessment import network_of, outcome_of_model  # only now may TensorFlow be imported

    outcome = outcome_of_model(model, fitted_on.target_names)
    encoders = getattr(model, "encoders_", {})
    network = network_of(model)
    offered = getattr(model, "_offered", ())
    unread = [schema.name for schema in offered if schema.name not in network.view_names]
    return Saved(model, network.schemas, outcome, encoders, fitted_on, unread, offered)


def load_with_tables(arguments: Namespace, *, takes_onnx: bool = False) -> tuple[Saved, Tables, np.ndarray | None]:
    """Open a model, and read the files for it.

    :param arguments: the parsed command line.
    :param takes_onnx: whether the model may be an export.
    :return: the model, the tables, and the rows' groups if the command takes groups and the files have them.
    """
    files.check_inputs(arguments)
    saved = _open(arguments, takes_onnx)
    outcome = saved.outcome
    fitted_on = saved.origin
    names = saved.view_names
    views = files.view_files(arguments, names, was_one_table=fitted_on.is_one_table)
    tables, groups_column = _read_for_panel(arguments, saved, views)
    unknown = [
        name for name in tables.views if name not in (*names, groups_column, *arguments.subgroup, *arguments.given)
    ]
    if unknown:
        raise ValueError(f"The model has no view {listed(unknown)}; it has {listed(names)}. Use --view NAME=FILE.")
    if fitted_on.id_column and tables.ids is None and len({*views.values(), arguments.target} - {None}) > 1:
        _warn(f"Rows are matched by position, though the model was fitted with --id {fitted_on.id_column}.")
    absent = [schema.name for schema in saved.schemas if schema.name not in tables.views]
    if absent:
        _warn(f"No file was given for {listed(absent)}: treated as missing in every row.")
    if tables.y is not None:
        y = outcome.from_table(tables.y, fitted_on.target_names, arguments.target, bool(arguments.target_column))
        tables = files.with_targets(tables, y, outcome.field_names)
    groups = files.pop_groups(tables, groups_column)
    if fitted_on.is_paired:
        if groups is None:
            raise ValueError(
                f"The model was fitted with --paired, so the files need the column {fitted_on.groups_column!r}."
            )
        tables.views.update(within_groups({name: x for name, x in tables.views.items() if name in names}, groups))
    if fitted_on.cohort and any(schema.categories for schema in saved.schemas) and fitted_on.cohort.is_all_of(tables):
        no_news_of_categories()
    return saved, tables, groups


def _read_for_panel(arguments: Namespace, saved: Saved, views: dict[str, str]) -> tuple[Tables, str | None]:
    """A panel needs only its own columns. But the fit's rows are known by all of theirs, so those are tried first."""
    if saved.offered and "groups" in arguments:  # as in a command that scores rows
        with suppress(TableError):
            strict = Namespace(**vars(arguments) | {"allow_missing_columns": False})
            return _read_as_in_fit(strict, saved._replace(schemas=saved.offered), views)
    unread = set(saved.unread_views) - set(arguments.given)
    if set(views) <= unread:
        raise ValueError(f"The model is a panel that reads only {listed([schema.name for schema in saved.schemas])}.")
    by_view = {
        flag: [pair for pair in vars(arguments)[flag] if pair[0] not in unread] for flag in ("columns", "samples")
    }
    needed = {name: address for name, address in views.items() if name not in unread}
    return _read_as_in_fit(Namespace(**vars(arguments) | by_view), saved, needed)


def _read_as_in_fit(arguments: Namespace, saved: Saved, views: dict[str, str]) -> tuple[Tables, str | None]:
    """Read the files. A command that scores rows also looks for the fit's columns of ids and groups.

    :param arguments: the parsed command line, whose own `--id` and `--groups` must be found.
    :param saved: the model.
    :param views: each view's file.
    :return: the tables, and the name under which their views hold the groups, if they do.
    """
    outcome = saved.outcome
    events = files.event_columns(arguments)
    if events and outcome.field_names is None:
        raise ValueError(f"--time and --event are for survival, but the model is for {outcome.words}.")
    target_columns = events or arguments.target_column or saved.origin.target_columns or outcome.field_names
    raw = {schema.name: needed_columns(schema) for schema in saved.schemas}
    raw |= {name: list(encoder.columns or ()) for name, encoder in saved.encoders.items()}

    def read(id_column: str | None, groups_column: str | None) -> tuple[Tables, str | None]:
        tables = files.read(
            Namespace(**vars(arguments) | {"id": id_column}),
            views,
            {name: encoder.kind for name, encoder in saved.encoders.items()},
            columns={name: columns for name, columns in raw.items() if columns},
            categorical={schema.name: _text_columns(schema) for schema in saved.schemas if schema.columns},
            target_columns=target_columns and list(target_columns),
            target_type=outcome.fitted_cell_type,
            side_column=groups_column,
        )
        return tables, groups_column

    if "groups" not in arguments:
        return read(arguments.id, saved.origin.groups_column if saved.origin.is_paired else None)
    ids = dict.fromkeys([arguments.id or saved.origin.id_column, arguments.id])
    groups = dict.fromkeys([arguments.groups or saved.origin.groups_column, arguments.groups])
    *hopes, given = product(ids, groups)
    for columns in hopes:
        with suppress(TableError):
            return read(*columns)
    return read(*given)


def needed_columns(schema: ViewSchema) -> list[str]:
    """Choose the columns to read for a fitted model. Those that it ignores may be absent, or hold anything.

    :param schema: a view's.
    :return: the names of the others, or of all if there are no others; none if the view has no names.
    """
    ignored = set(files.ignored_columns(schema))
    return [name for name in schema.columns or () if name not in ignored] or list(schema.columns or ())


def _text_columns(schema: ViewSchema) -> list[str]:
    """Those of a `schema`'s `needed_columns` that need not hold numbers."""
    positions = schema.ignored if len(schema.ignored) == schema.width else schema.categories
    return [schema.column_name(position) for position in positions]


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)
