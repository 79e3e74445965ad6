"""A saved model, and users' tables read the way that it expects them."""

import warnings
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mvdgp_tf.analysis.kinds import Kind, kind_of
from mvdgp_tf.cli import files, origin
from mvdgp_tf.cli.console import say, start_tensorflow
from mvdgp_tf.cli.origin import Origin
from mvdgp_tf.data.encoders import Encoder
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.tables import Tables
from mvdgp_tf.data.text import as_text, listed
from mvdgp_tf.persistence import archive
from mvdgp_tf.persistence.signature import is_onnx
from mvdgp_tf.serving.exported import Exported


class Saved(NamedTuple):
    """An estimator, an `MvDGP` or an ONNX export, and what is needed to read tables for it."""

    model: Any
    schemas: Sequence[ViewSchema]
    kind: Kind
    encoders: Mapping[str, Encoder]
    origin: Origin

    def assess(self, tables: Tables) -> Any:
        from mvdgp_tf.analysis.assessment import Assessment  # it imports TensorFlow, which an export does without

        return Assessment(self.model, tables.views, tables.y, self.origin.target_names)


class Selection(NamedTuple):
    """The rows to score, their ids or numbers, and what a reader of the scores must know about them."""

    tables: Tables
    names: list[Any]
    notice: str


def load_model(path: Path, debug: bool, *, supervised: bool = False) -> tuple[Any, Origin]:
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
    if takes_onnx and is_onnx(arguments.model):
        notes = (export := Exported(arguments.model)).description
        if "outcome" not in notes:
            raise ValueError(f"{arguments.model} holds a model that has no target. mvdgp serve takes it.")
        encoders = {part["view"]: Encoder.from_config(part) for part in notes.get("takes_encoded_features", ())}
        fitted_on = Origin.from_config(notes)
        return Saved(export, export.schemas, kind_of(notes, fitted_on.target_names), encoders, fitted_on)
    model, fitted_on = load_model(arguments.model, arguments.debug, supervised=True)

    from mvdgp_tf.analysis.assessment import kind_of_model, network_of  # only now may TensorFlow be imported

    kind, encoders = kind_of_model(model, fitted_on.target_names), getattr(model, "encoders_", {})
    return Saved(model, network_of(model).schemas, kind, encoders, fitted_on)


def load_with_tables(arguments: Namespace, *, takes_onnx: bool = False) -> tuple[Saved, Tables]:
    files.check_inputs(arguments)
    saved = _, schemas, kind, encoders, fitted_on = _open(arguments, takes_onnx)
    names, classes = [schema.name for schema in schemas], kind.names if kind.outcome == "classes" else None
    views = files.view_files(arguments, names, was_one_table=fitted_on.is_one_table)
    if (events := files.event_columns(arguments)) and kind.outcome != "survival":
        raise ValueError(f"--time and --event are for survival, but the model is for {kind.task}.")
    target_columns = events or arguments.target_column or fitted_on.target_columns
    raw = {schema.name: encoders.get(schema.name, schema).columns for schema in schemas}
    tables = files.read(
        arguments,
        views,
        {name: encoder.kind for name, encoder in encoders.items()},
        columns={name: columns for name, columns in raw.items() if columns},
        categorical={schema.name: _text_columns(schema) for schema in schemas if schema.columns},
        target_columns=target_columns or (["time", "event"] if kind.outcome == "survival" else None),
        target_type="numbers" if classes is None else "text" if isinstance(classes[0], str) else None,
    )
    if unknown := [name for name in tables.views if name not in names]:
        raise ValueError(f"The model has no view {listed(unknown)}; it has {listed(names)}. Use --view NAME=FILE.")
    if fitted_on.id_column and tables.ids is None and len({*views.values(), arguments.target} - {None}) > 1:
        _warn(f"Rows are matched by position, though the model was fitted with --id {fitted_on.id_column}.")
    if absent := [name for name in names if name not in tables.views]:
        _warn(f"No file was given for {listed(absent)}: treated as missing in every row.")
    for schema in schemas:
        _warn_of_new_categories(schema, tables.views.get(schema.name))
    if kind.outcome == "survival":
        return saved, files.with_events(tables)
    return saved, tables._replace(y=_match_targets(tables.y, fitted_on.target_names, classes, arguments))


def rows_to_score(tables: Tables, fitted_on: Origin) -> Selection:
    """The held-out rows if these are the tables of a fit that kept some; otherwise all."""
    digests = origin.digests(tables)
    rows, notice = np.arange(next(iter(tables.views.values())).shape[0]), ""
    if fitted_on.held_out and digests == fitted_on.digests:
        notice = f"Only the {len(fitted_on.held_out):,} of {len(rows):,} rows that were held out of training are used."
        rows = np.sort(origin.canonical_order(tables)[fitted_on.held_out])
        tables = origin.take(tables, rows)
        say(notice)
    elif tables.y is not None and digests.items() & fitted_on.digests.items():
        notice = "The model was trained on these rows, so the scores flatter it. " + (
            "Give all its files to use only the held-out rows."
            if fitted_on.held_out
            else "Use other rows, or fit with --holdout 0.2."
        )
        _warn(notice)
    return Selection(tables, tables.ids or list(rows + 1), notice)


def _text_columns(schema: ViewSchema) -> list[str]:
    return [schema.column_name(position) for position in schema.categories]


def _match_targets(y: Any, names: list[str] | None, classes: np.ndarray | None, arguments: Namespace) -> Any:
    if classes is not None:
        # TRUE, or a 1 that its file marks as a category, is read as text, but the model may know it as a value.
        if y is None or y.ndim > 1 or y.dtype != object or isinstance(classes[0], str):
            return y
        known = {as_text(label).lower(): label for label in classes.tolist()}
        return y.map(lambda label: known.get(label.lower(), label))
    if not isinstance(y, pd.DataFrame) or not names:
        return y
    if set(names) <= set(y.columns):
        return y[names]
    if arguments.target_column:
        return y
    raise ValueError(
        f"{arguments.target} has the columns {listed(list(y.columns))}, but the model predicts {listed(names)}. "
        "Name them, in that order, with --target-column."
    )


def _warn_of_new_categories(schema: ViewSchema, view: Any) -> None:
    if not isinstance(view, pd.DataFrame) or not schema.columns:
        return
    for name, known in zip(_text_columns(schema), schema.categories.values(), strict=True):
        if new := sorted(set(view[name].dropna()) - set(known)):
            _warn(f"View {schema.name!r}, column {name!r}: {listed(new)} not seen in training, so treated as empty.")


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)
