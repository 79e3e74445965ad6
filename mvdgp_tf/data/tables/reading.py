"""Views and a target from several files, with their rows matched."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np
import pandas as pd

from mvdgp_tf.data.frames import View, take_rows, with_columns
from mvdgp_tf.data.matching import Part, can_match, match_rows
from mvdgp_tf.data.tables.cells import check_no_formula_errors, type_columns
from mvdgp_tf.data.tables.files import PathLike, split_address
from mvdgp_tf.data.tables.options import ReadOptions, TableError
from mvdgp_tf.data.tables.pairing import check_for_unused_ids, rows_by_position
from mvdgp_tf.data.tables.reader import FilePart, Reader
from mvdgp_tf.data.tables.table import Table
from mvdgp_tf.data.tables.targets import TargetType, type_target
from mvdgp_tf.data.text import as_text, listed


class Tables(NamedTuple):
    """What `read_tables` found. Row i of every part is the same sample.

    :param views: a DataFrame for each table or dense AnnData, and an array or a CSR matrix for each other matrix.
        Dates such as 31/01/2024 stay text, since a model learns their order of day and month and keeps to it.
    :param y: a Series for one target column, a DataFrame for several, None if no target was asked for.
    :param ids: the samples' ids as text, None where rows were matched by position.
    """

    views: dict[str, View]
    y: pd.Series | pd.DataFrame | None
    ids: list[str] | None


def read_tables(
    views: Mapping[str, PathLike],
    target: PathLike | None = None,
    *,
    id_column: str | None = None,
    target_columns: Sequence[str] | None = None,
    target_type: TargetType | None = None,
    categorical: Mapping[str, Collection[str]] | None = None,
    columns: Mapping[str, Sequence[str]] | None = None,
    patterns: Mapping[str, Collection[str]] | None = None,
    drop: Collection[str] = (),
    texts: Collection[str] = (),
    side_column: str | Sequence[str] | None = None,
    copied_columns: Sequence[str] = (),
    skip_unlabelled: bool = False,
    options: ReadOptions | None = None,
) -> Tables:
    """Read text, xlsx, Parquet, npz, MATLAB, h5ad and h5mu files. A fault or an ambiguity raises a `ValueError`.

    :param views: a file by view name. `FILE:PART` chooses a sheet, a variable, a modality or a layer. A file with
        several views gives them all, under their own names.
    :param target: the file of the target. No view has the target's columns.
    :param id_column: the column, or variable, that matches rows across files. A file that lacks it is matched by its
        own row names. A view whose file lacks an id has a row of NaN there. Without ids, rows match by position.
    :param target_columns: the target's columns; by default all but the id.
    :param target_type: "text" keeps labels as they are written, "numbers" demands numbers, and "events" takes a
        column of times and one of numbers or words; by default the cells decide.
    :param categorical: by view, the columns that hold categories whatever their cells look like.
    :param columns: by view, the columns that a model was fitted on. Only these are read, in this order, and those that
        are not in `categorical` must be numbers, dates or durations.
    :param patterns: by view, shell-style patterns such as "gene_*". Only the columns that fit one are read.
    :param drop: shell-style patterns of columns to leave out of every file.
    :param texts: the views whose cells are kept as text, for an encoder.
    :param side_column: a column that is neither data nor target, such as the patient, in the target's file or a view's.
        It comes back as text, as a view of that name. There may be several.
    :param copied_columns: further columns that come back in that way, but which a view that has them also keeps.
    :param skip_unlabelled: leave out the samples that have no target, with a warning, where they would be an error.
    :param options: how to settle what the files leave open, and the size limit.
    :return: the views, the target and the ids, with their rows matched.
    """
    if not views:
        raise ValueError("Give at least one view.")
    if target_type not in (None, "text", "numbers", "events"):
        raise ValueError(f"target_type must be 'text', 'numbers' or 'events', not {target_type!r}.")
    options = options or ReadOptions()
    categorical = categorical or {}
    columns = columns or {}
    patterns = {name: _as_list(given) for name, given in (patterns or {}).items()}
    side_columns = list(dict.fromkeys(_as_list(side_column or ())))
    apart = list(dict.fromkeys([*side_columns, *copied_columns]))
    texts = _as_list(texts) + apart
    reader = Reader(id_column, options, categorical, columns, patterns, _as_list(drop), side_columns, copied_columns)
    reader.text_files = {split_address(address)[0].resolve() for name, address in views.items() if name in texts}
    labels = None if target is None else reader.target(target, _as_list(target_columns or ()))
    parts: dict[str, FilePart] = {}
    for name, address in views.items():
        found = reader.views(name, address, labels)
        repeated = [key for key in found if key in parts]
        if repeated:
            raise TableError(f"Two files hold a view called {listed(repeated)}. Name each view, with FILE:PART.")
        parts |= found
    reader.check_arguments_were_used([*views, *parts])
    for name in apart:
        if name in parts:
            raise TableError(f"A view and a column of groups are both called {name!r}. Rename the view.")
        parts[name] = reader.side(name)

    everything = [*parts.values(), *([labels] if labels else [])]
    ids, positions = _pair(everything, id_column)
    y = None
    kept = np.ones(len(positions[0]), bool)
    if labels is not None and isinstance(labels.data, Table):
        y, kept = type_target(labels.data, positions[-1], ids, target_type, options.decimal, skip=skip_unlabelled)

    typed = {}
    for (name, part), all_rows in zip(parts.items(), positions, strict=False):
        is_fitted = name in columns
        view = part.data
        if isinstance(view, Table):
            if not is_fitted:  # to a fitted model, such a cell is a category like another
                check_no_formula_errors(view)
            declared = [column for column in categorical.get(name, ()) if not is_fitted or column in view.names]
            view = _as_texts(view) if name in texts else _as_typed(view, declared, options, is_fitted=is_fitted)
        rows = all_rows[kept]
        options.check_cells(f"{part.source}, with rows for the ids it lacks,", int((rows < 0).sum()) * view.shape[1])
        view = take_rows(view, rows)
        if isinstance(view, pd.DataFrame):
            view = view.reset_index(drop=True)
            if y is not None and not is_fitted and name not in apart:
                view = _without_target(part.source, view, y)
        if is_fitted and options.allow_missing_columns:
            view = with_columns(view, columns[name], part.source)
        typed[name] = view
    return Tables(typed, y, None if ids is None else ids[kept].tolist())


def _as_texts(table: Table) -> pd.DataFrame:
    """Every cell as it is written, with None for an empty one."""
    cells = table.frame.astype(object).where(table.frame.notna(), "")
    return cells.map(as_text).replace({"": None})


def _as_typed(table: Table, categorical: Collection[str], options: ReadOptions, *, is_fitted: bool) -> pd.DataFrame:
    """A fitted model has settled every column's type, so none becomes categories by its cells."""
    declared = table.select(list(categorical)).names
    numeric = set(table.names) - set(declared) if is_fitted else set()
    return type_columns(table, decimal=options.decimal, categorical=declared, numeric=numeric, is_fitted=is_fitted)


def _as_list(names: Collection[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _pair(parts: Sequence[FilePart], id_column: str | None) -> tuple[pd.Index | None, list[np.ndarray]]:
    """Take the spacing out of the parts. Return the ids, and each part's row for each sample, or -1."""
    labelled = [part for part in parts if part.ids is not None]
    for part, other in permutations(labelled, 2):
        _check_orientation(part, other)
    if id_column is None:
        check_for_unused_ids(list({id(part.origin): part.origin for part in parts if part.origin}.values()))
        # The views of one container are certainly matched by their names, even if those count the rows.
        is_one_file = len({part.origin.source for part in labelled if part.origin}) == 1
        is_certain = is_one_file and all(part.ids is not None and part.ids.is_unique for part in labelled)
        if not (is_certain or can_match([Part(part.source, 0, part.ids) for part in labelled])):
            labelled = []
    for part in parts:
        if part in labelled and isinstance(part.data, Table):
            part.data = part.data.take(part.filled)
            part.filled = part.filled[part.filled]
    following = [*labelled[:1], *(part for part in parts if part not in labelled)]
    for part, rows in zip(following, rows_by_position([(part.source, part.filled) for part in following]), strict=True):
        part.filled = part.filled[rows]
        part.data = part.data.take(rows) if isinstance(part.data, Table) else part.data
    if not labelled:
        return None, [np.arange(len(part.filled)) for part in parts]
    if len(following) > 1:
        message = f"{following[1].source} has no row names, so its rows are taken to be in the order of"
        warnings.warn(f"{message} {following[0].source}. If it has an id column, name that with --id.", stacklevel=2)
    return match_rows([Part(part.source, len(part.filled), part.ids) for part in parts])


def _check_orientation(part: FilePart, other: FilePart) -> None:
    if part.origin is None or part.ids is None or other.ids is None or part.ids.isin(other.ids).any():
        return
    if 2 * other.ids.isin(part.origin.names).sum() > min(len(other.ids), len(part.origin.names)):
        axis = "rows" if part.origin.is_transposed else "columns"
        raise TableError(f"{part.source} has the ids of {other.source} in its {axis}. Use --samples VIEW={axis}.")


def _without_target(source: str, view: pd.DataFrame, y: pd.Series | pd.DataFrame) -> pd.DataFrame:
    """A view's file may hold a copy of the target, from which a model would learn nothing else."""
    targets = {str(name).casefold(): column for name, column in pd.DataFrame(y).items() if name != "x0"}
    for name in [name for name in view.columns if name.casefold() in targets]:
        pairs = pd.DataFrame({"view": view[name], "target": targets[name.casefold()]}).dropna()
        is_copy = len(pairs) > 0 and view.shape[1] > 1 and pairs.astype(object).map(as_text).nunique(axis=1).eq(1).all()
        if is_copy:
            view = view.drop(columns=name)
            outcome = "is left out, since it holds the target"
        else:
            outcome = "is named like the target. If it gives the answer away, --drop it"
        warnings.warn(f"{source}: column {name!r} {outcome}.", stacklevel=2)
    return view
