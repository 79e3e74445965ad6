"""The files that the arguments name: checked before any slow work, then read."""

import os
import tempfile
import warnings
from argparse import Namespace
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mvdgp_tf.cli.origin import take
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.tables import MAX_BYTES, ReadOptions, Tables, read_tables, write_table
from mvdgp_tf.data.tables.files import plain_name, split_address
from mvdgp_tf.data.text import listed
from mvdgp_tf.outcomes.reading import TargetTable


def check_inputs(arguments: Namespace) -> None:
    """Refuse an input file that does not exist, or is too large.

    :param arguments: the parsed command line.
    """
    for path in _input_paths(arguments):
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist.")
        _read_options(arguments, ()).check_bytes(path, path.stat().st_size, "on disk")


def check_output(arguments: Namespace, suffixes: Sequence[str], out: Path | None = None) -> None:
    """Refuse an output that can't be written, or that would replace one of the inputs.

    :param arguments: the parsed command line.
    :param suffixes: in which its name may end.
    :param out: the file; by default `--out`.
    """
    out = out or arguments.out
    if out.suffix.lower() not in suffixes or (out.exists() and not out.is_file()):
        raise ValueError(f"Cannot write {out}: name a file that ends in {' or '.join(suffixes)}.")
    if not out.resolve().parent.is_dir():
        raise FileNotFoundError(f"Cannot write {out}: the folder {out.parent} does not exist.")
    if out.exists() and any(path.exists() and out.samefile(path) for path in _input_paths(arguments)):
        raise ValueError(f"Cannot write {out}: it is one of the input files.")
    check_writable(out.resolve().parent, out)


def check_writable(folder: Path, wanted: object) -> None:
    """Try the folder, or the nearest one above it that exists. Permission bits do not tell the whole story.

    :param folder: which need not exist.
    :param wanted: what was to be written, for the error.
    """
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    try:
        os.rmdir(tempfile.mkdtemp(dir=existing, prefix=".partial-"))
    except OSError as error:
        raise OSError(f"Cannot write {wanted}: {existing}: {error.strerror}.") from error


def view_files(arguments: Namespace, known: Sequence[str] = (), *, was_one_table: bool = False) -> dict[str, str]:
    """Each `--view` by name. One without a name takes its part's or its file's, or that of a model's only view.

    A single file without a name gives all the views that `--columns` names, or that one table gave the model.

    :param arguments: the parsed command line.
    :param known: the names of a fitted model's views.
    :param was_one_table: whether one table gave them all.
    :return: each view's file, or part of a file.
    """
    files: dict[str, str] = {}
    for given, address in arguments.view:
        path, part = split_address(address)
        name = given or (known[0] if len(known) == 1 else part or plain_name(path).stem)
        if name in files:
            raise ValueError(f"Two views are called {name!r}. Give each its own name: --view NAME=FILE.")
        files[name] = address
    chosen = [view for view, _ in arguments.columns] or (known if was_one_table and name not in known else ())
    if len(files) == 1 and given is None and chosen and plain_name(path).suffix.lower() != ".h5mu":
        return dict.fromkeys(chosen, address)
    return files


def by_view(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Gather the values of a repeated flag VIEW=VALUE.

    :param pairs: as they were parsed.
    :return: each view's values.
    """
    values: dict[str, list[str]] = {}
    for view, value in pairs:
        values.setdefault(view, []).append(value)
    return values


def event_columns(arguments: Namespace) -> list[str] | None:
    """Check `--time` and `--event`.

    :param arguments: the parsed command line.
    :return: the two columns that they name; None if neither is given.
    """
    if (arguments.time is None) != (arguments.event is None):
        raise ValueError("Survival needs both --time and --event.")
    if arguments.time is not None and (arguments.target_column or arguments.time == arguments.event):
        raise ValueError("--time and --event name the target's two columns. Give each its own, and no --target-column.")
    return None if arguments.time is None else [arguments.time, arguments.event]


def with_targets(tables: Tables, y: TargetTable, field_names: Sequence[str] | None) -> Tables:
    """Replace the targets by what their outcome has made of them.

    :param tables: as they were read.
    :param y: the new targets, in which an unusable row is NaN.
    :param field_names: the outcome's, for the warning about such rows.
    :return: the tables without such rows.
    """
    tables = tables._replace(y=y)
    is_usable = pd.DataFrame(y).notna().any(axis=1).to_numpy()
    if is_usable.all():
        return tables
    lacking = " or the ".join(field_names or ["target"])
    warnings.warn(f"{(~is_usable).sum():,} sample(s) lack the {lacking}, and are left out.", stacklevel=2)
    return take(tables, np.flatnonzero(is_usable))


def ignored_columns(schema: ViewSchema) -> list[str]:
    """Name the columns that have no effect, such as ids.

    :param schema: a view's.
    :return: their names; none if the view has no names.
    """
    return [schema.columns[position] for position in schema.ignored] if schema.columns else []


def pop_groups(tables: Tables, column: str | None) -> np.ndarray | None:
    """Take the groups out of the views, among which `read` returns them.

    :param tables: which lose that view.
    :param column: the `side_column` that was read, if any.
    :return: each row's group as text, [N].
    """
    if column is None:
        return None
    groups = np.ravel(tables.views.pop(column))
    empty = np.flatnonzero(pd.isna(groups))
    if len(empty):
        names = [tables.ids[row] if tables.ids else row + 1 for row in empty]
        raise ValueError(f"The column of groups, {column!r}, is empty for {listed(names, 4)}. Give each row a group.")
    return groups


def subgroups(views: Mapping[str, Any], arguments: Namespace) -> pd.DataFrame | None:
    """Find the columns of `--subgroup`, which `read` returns among the views.

    :param views: as they were read.
    :param arguments: the parsed command line.
    :return: a table of them, with numbers as numbers; None if there are none.
    """
    table = {}
    for name in arguments.subgroup:
        texts = pd.Series(np.ravel(views[name]))
        numbers = pd.to_numeric(texts, errors="coerce")
        table[name] = numbers if numbers.count() == texts.count() else texts
    return pd.DataFrame(table) if table else None


def page_options(arguments: Namespace) -> dict[str, Any]:
    """Check the flags that both kinds of report take.

    :param arguments: the parsed command line.
    :return: them as arguments of `write_report`.
    """
    if arguments.files:
        check_writable(arguments.files, arguments.files)
    return {"threshold": arguments.threshold or None, "positive": arguments.positive, "files": arguments.files}


def write_rows(frame: pd.DataFrame, ids: Sequence[str] | None, id_column: str | None, path: Path) -> None:
    """Write a table of results.

    :param frame: a row for each sample.
    :param ids: the samples', which become the first column; or None.
    :param id_column: its name; by default "id".
    :param path: the file.
    """
    if ids is not None:
        # `write_table` has the message for an id column that is named like another.
        frame = pd.concat([pd.Series(ids, name=id_column or "id"), frame.reset_index(drop=True)], axis=1)
    write_table(frame, path)


def read(arguments: Namespace, views: dict[str, str], kinds: Mapping[str, str] = {}, **expectations: Any) -> Tables:
    """Read the views and the target.

    :param arguments: the parsed command line.
    :param views: each one's file.
    :param kinds: "text" or "image" for the views that have an encoder.
    :param expectations: further arguments of `read_tables`.
    :return: the matched rows.
    """
    expectations.setdefault("target_columns", arguments.target_column)
    tables = read_tables(
        views,
        arguments.target,
        id_column=arguments.id,
        patterns=by_view(arguments.columns),
        drop=arguments.drop,
        skip_unlabelled=True,
        options=_read_options(arguments, views),
        texts=list(kinds),
        copied_columns=arguments.subgroup,
        **expectations,
    )
    for name in (name for name in views if kinds.get(name) == "image" and name in tables.views):
        folder = split_address(views[name])[0].parent
        tables.views[name] = pd.DataFrame(tables.views[name]).map(folder.joinpath, na_action="ignore")
    return tables


def _read_options(arguments: Namespace, views: Collection[str]) -> ReadOptions:
    samples = dict(arguments.samples)
    if None in samples:
        samples = dict.fromkeys(views, samples.pop(None)) | samples
    return ReadOptions(
        decimal=arguments.decimal,
        header=arguments.header,
        samples=samples,
        max_bytes=arguments.max_bytes or MAX_BYTES,
        encoding=arguments.encoding,
        allow_missing_columns=arguments.allow_missing_columns,
    )


def _input_paths(arguments: Namespace) -> list[Path]:
    addresses = [address for _, address in arguments.view] + ([arguments.target] if arguments.target else [])
    return [split_address(address)[0] for address in addresses]
