"""The files that the arguments name: checked before any slow work, then read."""

import os
import tempfile
from argparse import Namespace
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from mvdgp_tf.data.tables import MAX_BYTES, ReadOptions, Tables, read_tables
from mvdgp_tf.data.tables.files import plain_name, split_address


def check_inputs(arguments: Namespace) -> None:
    for path in _input_paths(arguments):
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist.")
        _read_options(arguments, ()).check_bytes(path, path.stat().st_size, "on disk")


def check_output(arguments: Namespace, suffixes: Sequence[str]) -> None:
    """Refuse an `--out` that can't be written, or that would replace one of the inputs."""
    out = arguments.out
    if out.suffix.lower() not in suffixes or (out.exists() and not out.is_file()):
        raise ValueError(f"Cannot write {out}: name a file that ends in {' or '.join(suffixes)}.")
    if not out.resolve().parent.is_dir():
        raise FileNotFoundError(f"Cannot write {out}: the folder {out.parent} does not exist.")
    if out.exists() and any(path.exists() and out.samefile(path) for path in _input_paths(arguments)):
        raise ValueError(f"Cannot write {out}: it is one of the input files.")
    check_writable(out.resolve().parent, out)


def check_writable(folder: Path, wanted: object) -> None:
    """Try the folder, or the nearest one above it that exists. Permission bits do not tell the whole story."""
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    try:
        os.rmdir(tempfile.mkdtemp(dir=existing, prefix=".partial-"))
    except OSError as error:
        raise OSError(f"Cannot write {wanted}: {existing}: {error.strerror}.") from error


def view_files(arguments: Namespace, known: Sequence[str] = ()) -> dict[str, str]:
    """Each `--view` by name. One without a name takes its part's or its file's, or that of a model's only view.

    A single file without a name gives all the views that `--columns` names.
    """
    files: dict[str, str] = {}
    for given, address in arguments.view:
        path, part = split_address(address)
        name = given or (known[0] if len(known) == 1 else part or plain_name(path).stem)
        if name in files:
            raise ValueError(f"Two views are called {name!r}. Give each its own name: --view NAME=FILE.")
        files[name] = address
    if len(files) == 1 and given is None and arguments.columns and plain_name(path).suffix.lower() != ".h5mu":
        return dict.fromkeys((view for view, _ in arguments.columns), address)
    return files


def by_view(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """The values of a repeated flag VIEW=VALUE."""
    values: dict[str, list[str]] = {}
    for view, value in pairs:
        values.setdefault(view, []).append(value)
    return values


def read(arguments: Namespace, views: dict[str, str], **expectations: Any) -> Tables:
    """`expectations` are further arguments of `read_tables`."""
    expectations.setdefault("target_columns", arguments.target_column)
    return read_tables(
        views,
        arguments.target,
        id_column=arguments.id,
        patterns=by_view(arguments.columns),
        drop=arguments.drop,
        skip_unlabelled=True,
        options=_read_options(arguments, views),
        **expectations,
    )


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
    )


def _input_paths(arguments: Namespace) -> list[Path]:
    addresses = [address for _, address in arguments.view] + ([arguments.target] if arguments.target else [])
    return [split_address(address)[0] for address in addresses]
