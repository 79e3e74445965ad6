"""Views and a target from several files, with their rows matched."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from mvdgp_tf.data.frames import View, column_names, take_columns, take_rows
from mvdgp_tf.data.matching import Part, can_match, match_rows
from mvdgp_tf.data.tables.bundle import Bundle
from mvdgp_tf.data.tables.cells import check_no_formula_errors, type_columns
from mvdgp_tf.data.tables.choosing import choose, matching, transposed
from mvdgp_tf.data.tables.containers import Container
from mvdgp_tf.data.tables.files import Contents, PathLike, plain_name, read_file, split_address
from mvdgp_tf.data.tables.options import ReadOptions, TableError
from mvdgp_tf.data.tables.pairing import check_for_unused_ids, read_ids, rows_by_position
from mvdgp_tf.data.tables.table import Table
from mvdgp_tf.data.tables.targets import TargetType, type_target
from mvdgp_tf.data.text import as_text, listed


class Tables(NamedTuple):
    """What `read_tables` found. Row i of every part is the same sample.

    Attributes:
        views: A DataFrame for each table or dense AnnData, and an array or a CSR matrix for each other matrix.
        y: A Series for one target column, a DataFrame for several, None if no target was asked for.
        ids: The samples' ids as text, None where rows were matched by position.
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
    side_column: str | None = None,
    skip_unlabelled: bool = False,
    options: ReadOptions | None = None,
) -> Tables:
    """Read text, xlsx, Parquet, npz, MATLAB, h5ad and h5mu files. A fault or an ambiguity raises a `ValueError`.

    Args:
        views: A file by view name. `FILE:PART` chooses a sheet, a variable or a modality. A file with several views
            gives them all, under their own names.
        target: The file of the target. No view has the target's columns.
        id_column: The column, or variable, that matches rows across files. A file that lacks it is matched by its own
            row names. A view whose file lacks an id has a row of NaN there. Without ids, rows match by position.
        target_columns: The target's columns; by default all but the id.
        target_type: "text" keeps labels as they are written, "numbers" demands numbers; by default the cells decide.
        categorical: By view, the columns that hold categories whatever their cells look like.
        columns: By view, the columns that a model was fitted on. Only these are read, in this order, and those that
            are not in `categorical` must be numbers.
        patterns: By view, shell-style patterns such as "gene_*". Only the columns that fit one are read.
        drop: Shell-style patterns of columns to leave out of every file.
        texts: The views whose cells are kept as text, for an encoder.
        side_column: A column that is neither data nor target, such as the patient, in the target's file or a view's.
            It comes back as text, as a view of that name.
        skip_unlabelled: Leave out the samples that have no target, with a warning, where they would be an error.
        options: How to settle what the files leave open, and the size limit.
    """
    if not views:
        raise ValueError("Give at least one view.")
    if target_type not in (None, "text", "numbers"):
        raise ValueError(f"target_type must be 'text' or 'numbers', not {target_type!r}.")
    options, categorical, columns = options or ReadOptions(), categorical or {}, columns or {}
    patterns = {name: _as_list(given) for name, given in (patterns or {}).items()}
    texts = _as_list(texts) + ([] if side_column is None else [side_column])
    reader = _Reader(id_column, options, categorical, columns, patterns, _as_list(drop), side_column)
    reader.text_files = {split_address(address)[0].resolve() for name, address in views.items() if name in texts}
    labels = None if target is None else reader.target(target, _as_list(target_columns or ()))
    parts: dict[str, _Part] = {}
    for name, address in views.items():
        found = reader.views(name, address, labels)
        if repeated := [key for key in found if key in parts]:
            raise TableError(f"Two files hold a view called {listed(repeated)}. Name each view, with FILE:PART.")
        parts |= found
    reader.check_arguments_were_used([*views, *parts])
    if side_column is not None:
        if side_column in parts:
            raise TableError(f"A view and the column of groups are both called {side_column!r}. Rename the view.")
        parts[side_column] = reader.side()

    everything = [*parts.values(), *([labels] if labels else [])]
    ids, positions = _pair(everything, id_column)
    y, kept = None, np.ones(len(positions[0]), bool)
    if labels is not None and isinstance(labels.data, Table):
        y, kept = type_target(labels.data, positions[-1], ids, target_type, options.decimal, skip=skip_unlabelled)

    typed = {}
    for (name, part), rows in zip(parts.items(), positions, strict=False):
        view, rows = part.data, rows[kept]
        if isinstance(view, Table) and name not in columns:  # to a fitted model, such a cell is a category like another
            check_no_formula_errors(view)
        if isinstance(view, Table) and name in texts:
            view = view.frame.astype(object).where(view.frame.notna(), "").map(as_text).replace({"": None})
        elif isinstance(view, Table):
            declared = view.select(list(categorical.get(name, ()))).names
            numeric = set(view.names) - set(declared) if name in columns else ()
            view = type_columns(view, decimal=options.decimal, categorical=declared, numeric=numeric)
        options.check_cells(f"{part.source}, with rows for the ids it lacks,", int((rows < 0).sum()) * view.shape[1])
        view = take_rows(view, rows)
        if isinstance(view, pd.DataFrame):
            view = view.reset_index(drop=True)
            view = (
                view if y is None or name in columns or name == side_column else _without_target(part.source, view, y)
            )
        typed[name] = view
    return Tables(typed, y, None if ids is None else ids[kept].tolist())


def _as_list(names: Collection[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


@dataclass(eq=False)
class _Part:
    """A view or the target. `filled` marks the rows that are not wholly empty, and `ids` are theirs."""

    source: str
    data: Table | View
    filled: np.ndarray
    ids: pd.Index | None
    origin: Table | None = None
    """The whole table that it is from, or that has its ids."""


class _Reader:
    """The files of one call. Each is read once, however many views and targets it holds."""

    def __init__(
        self,
        id_column: str | None,
        options: ReadOptions,
        categorical: Mapping[str, Collection[str]],
        columns: Mapping[str, Sequence[str]],
        patterns: Mapping[str, Collection[str]],
        drop: Collection[str],
        side_column: str | None,
    ) -> None:
        self.side_column = side_column
        self.text_files: set[Path] = set()
        self.id_column, self.options, self.columns = id_column, options, columns
        self.patterns, self.drop, self.unused_drop = patterns, drop, list(drop)
        self.categorical = set().union(*categorical.values())
        self.opened: dict[tuple[Path, str | None], Contents] = {}
        self.target_file: Contents | None = None
        self.target_names: list[str] = []

    def _open(self, address: PathLike, *, all_text: bool, is_turned: bool = False) -> tuple[Contents, str | None]:
        path, part = split_address(address)
        key = (path.resolve(), part if plain_name(path).suffix.lower() == ".xlsx" else None)
        if key not in self.opened:
            all_text = all_text or key[0] in self.text_files
            texts = {self.id_column, self.side_column, *self.categorical, *self.target_names}
            # Ids that are numbers would make the header look like data.
            has_ids = is_turned and self.id_column is not None and self.options.header is None
            options = replace(self.options, header=True) if has_ids else self.options
            self.opened[key] = read_file(path, part, options, self.id_column, lambda name: all_text or name in texts)
        return self.opened[key], part

    def target(self, address: PathLike, names: list[str]) -> _Part:
        self.target_names = names
        contents, chosen = self._open(address, all_text=not names)
        self.target_file = contents
        if isinstance(contents, Bundle):
            self.target_names = [chosen] if chosen else names or [contents.label_name()]
            return self._bundled(contents, self.target_names[0], contents.table(*self.target_names))
        if isinstance(contents, Container):
            names = [chosen] if chosen else names
            contents = contents.obs(names, self.id_column)
        self.target_names = names or contents.names
        return self._tabled(contents, names or self._choose(contents.source, None, self._data_names(contents)))

    def views(self, name: str, address: PathLike, target: _Part | None) -> dict[str, _Part]:
        is_turned = self.options.axis(name) == "columns"
        contents, chosen = self._open(address, all_text=is_turned and bool(self.categorical), is_turned=is_turned)
        excluded = self.target_names if contents is self.target_file else []
        if isinstance(contents, Container):
            found = contents.views(name, chosen, self.id_column)
            return {key: self._contained(key, view, ids) for key, (view, ids) in found.items()}
        if isinstance(contents, Bundle):
            samples = int(target.filled.sum()) if target else None
            if self.id_column is not None:
                excluded, samples = [*excluded, self.id_column], len(contents.table(self.id_column).filled)
            excluded = [*excluded, self.side_column] if self.side_column else excluded
            matrices = contents.views(name, chosen, excluded=excluded, samples_elsewhere=samples)
            if {name, *matrices} & set(self.patterns):
                raise TableError(f"{contents.source} has no column names to choose from (--columns).")
            return {key: self._bundled(contents, key, matrix) for key, matrix in matrices.items()}
        if is_turned:
            self._choose(contents.source, None, contents.names)
            contents = transposed(contents, self.drop, has_header=contents.names[:2] != ["x0", "x1"])
        names = [column for column in self._data_names(contents) if column not in excluded]
        if not (names := self._choose(contents.source, name, names)) and excluded:
            raise TableError(
                f"{contents.source} has no columns of data. Name the target's columns (--target-column), "
                "so that the others are left for the view."
            )
        if self.id_column is None and (ids := [column for column in names if column.lower() == "id"]):
            message = f"{contents.source}: column {ids[0]!r} is read as data. To match rows by it, name it with --id."
            warnings.warn(message, stacklevel=2)
        return {name: self._tabled(contents, names)}

    def side(self) -> _Part:
        """The side column, from the first file that has it."""
        name = str(self.side_column)
        for contents in self.opened.values():
            with suppress(TableError):
                if isinstance(contents, Bundle):
                    return self._bundled(contents, name, contents.table(name))
                table = contents.obs([name], self.id_column) if isinstance(contents, Container) else contents
                return self._tabled(table, [name])
        raise TableError(f"Neither the target's file nor a view's has a column {name!r} (--groups).")

    def check_arguments_were_used(self, views: Sequence[str]) -> None:
        by_view = [*self.patterns, *(self.options.samples if isinstance(self.options.samples, Mapping) else ())]
        if unknown := [name for name in by_view if name not in views]:
            raise TableError(f"There is no view {listed(unknown)}; the views are {listed(dict.fromkeys(views))}.")
        if self.unused_drop and not self.columns:
            raise TableError(f"No file has a column like {listed(self.unused_drop)} (--drop).")

    def _data_names(self, table: Table) -> list[str]:
        # A named index is data unless it serves as the ids.
        is_ids = table.index and self.id_column not in table.names and table.texts(table.index).is_unique
        others = ("", self.id_column, self.side_column, table.index if is_ids else "")
        return [name for name in table.names if name not in others]

    def _choose(self, source: str, view: str | None, names: Sequence[str]) -> list[str]:
        self.unused_drop = [pattern for pattern in self.unused_drop if not matching(names, [pattern])]
        if view is not None and view in self.columns:
            return list(self.columns[view])
        return choose(source, names, self.patterns.get(view or "", ()), self.drop)

    def _tabled(self, table: Table, names: Sequence[str]) -> _Part:
        ids = read_ids(table, self.id_column)
        if not names:
            raise TableError(f"{table.source} has no columns of data.")
        return _Part(table.source, table.select(names), table.filled, ids, table)

    def _contained(self, name: str, view: View | Table, ids: Table) -> _Part:
        if isinstance(view, Table):
            view = view.select(self._choose(view.source, name, view.names))
            return _Part(view.source, view, ids.filled, read_ids(ids, self.id_column), ids)
        source, names = f"{ids.source} ({name})", pd.Index(column_names(view))
        chosen = self._choose(source, name, names.tolist())
        if lacking := set(chosen) - set(names):
            raise TableError(f"{source} has no column {listed(sorted(lacking))}.")
        view = take_columns(view, names.get_indexer_for(list(dict.fromkeys(chosen))))
        return _Part(source, view, ids.filled, read_ids(ids, self.id_column), ids)

    def _bundled(self, bundle: Bundle, name: str, data: Table | View) -> _Part:
        source, rows = f"{bundle.source} ({name})", len(data.filled) if isinstance(data, Table) else data.shape[0]
        ids = None if self.id_column is None else read_ids(bundle.table(self.id_column), self.id_column)
        if ids is not None and len(ids) != rows:
            raise TableError(f"{source} has {rows} rows but {len(ids)} ids.")
        return _Part(source, data, np.ones(rows, dtype=bool), ids)


def _pair(parts: Sequence[_Part], id_column: str | None) -> tuple[pd.Index | None, list[np.ndarray]]:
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
            part.data, part.filled = part.data.take(part.filled), part.filled[part.filled]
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


def _check_orientation(part: _Part, other: _Part) -> None:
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
        outcome = (
            "is left out, since it holds the target"
            if is_copy
            else "is named like the target. If it gives the answer away, --drop it"
        )
        warnings.warn(f"{source}: column {name!r} {outcome}.", stacklevel=2)
        view = view.drop(columns=name) if is_copy else view
    return view
