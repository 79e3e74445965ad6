"""Opening the files of one call, and choosing the columns of each view and of the target."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from mvdgp_tf.data.frames import View, column_names, take_columns
from mvdgp_tf.data.tables.bundle import Bundle
from mvdgp_tf.data.tables.choosing import choose, matching, transposed
from mvdgp_tf.data.tables.containers import Container
from mvdgp_tf.data.tables.files import Contents, PathLike, plain_name, read_file, split_address
from mvdgp_tf.data.tables.options import ReadOptions, TableError
from mvdgp_tf.data.tables.pairing import read_ids
from mvdgp_tf.data.tables.table import Table
from mvdgp_tf.data.text import listed


@dataclass(eq=False)
class FilePart:
    """A view or the target, before its rows are matched.

    :param source: its name in messages.
    :param data: its cells, or its matrix.
    :param filled: marks the rows that are not wholly empty.
    :param ids: those rows' ids, if they have any.
    :param origin: the whole table that it is from, or that has its ids.
    """

    source: str
    data: Table | View
    filled: np.ndarray
    ids: pd.Index | None
    origin: Table | None = None


class Reader:
    """The files of one call. Each is read once, however many views and targets it holds.

    The arguments are those of `read_tables`.
    """

    def __init__(
        self,
        id_column: str | None,
        options: ReadOptions,
        categorical: Mapping[str, Collection[str]],
        columns: Mapping[str, Sequence[str]],
        patterns: Mapping[str, Collection[str]],
        drop: Collection[str],
        side_columns: Sequence[str],
        copied_columns: Sequence[str],
    ) -> None:
        self.copied_columns = copied_columns
        self.side_columns = side_columns
        self.text_files: set[Path] = set()
        self.id_column = id_column
        self.options = options
        self.columns = columns
        self.patterns = patterns
        self.drop = drop
        self.unused_drop = list(drop)
        self.categorical = set().union(*categorical.values())
        self.opened: dict[tuple[Path, str | None], Contents] = {}
        self.target_file: Contents | None = None
        self.target_names: list[str] = []

    def _open(self, address: PathLike, *, all_text: bool, is_turned: bool = False) -> tuple[Contents, str | None]:
        path, part = split_address(address)
        key = (path.resolve(), part if plain_name(path).suffix.lower() == ".xlsx" else None)
        if key not in self.opened:
            all_text = all_text or key[0] in self.text_files
            texts = {self.id_column, *self.side_columns, *self.categorical, *self.target_names}
            # Ids that are numbers would make the header look like data.
            has_ids = is_turned and self.id_column is not None and self.options.header is None
            options = replace(self.options, header=True) if has_ids else self.options
            self.opened[key] = read_file(path, part, options, self.id_column, lambda name: all_text or name in texts)
        return self.opened[key], part

    def target(self, address: PathLike, names: list[str]) -> FilePart:
        """Read the target.

        :param address: its file, as FILE or FILE:PART.
        :param names: its columns. With none, it has all the file's columns of data.
        :return: those columns.
        """
        self.target_names = names
        contents, chosen = self._open(address, all_text=not names)
        self.target_file = contents
        if isinstance(contents, Bundle):
            self.target_names = [chosen] if chosen else names or [contents.label_name()]
            return self._part_of_bundle(contents, self.target_names[0], contents.table(*self.target_names))
        if isinstance(contents, Container):
            names = [chosen] if chosen else names
            contents = contents.obs(names, self.id_column)
        self.target_names = names or contents.names
        available = [name for name in self._data_names(contents) if name not in self.copied_columns]
        return self._part_of_table(contents, names or self._choose(contents.source, None, available))

    def views(self, name: str, address: PathLike, target: FilePart | None) -> dict[str, FilePart]:
        """Read the view or views of one file.

        :param name: the view's name, if the file has only one.
        :param address: the file, as FILE or FILE:PART.
        :param target: what `target` gave, if there is one.
        :return: the views by name, without the target's columns.
        """
        is_turned = self.options.axis(name) == "columns"
        contents, chosen = self._open(address, all_text=is_turned and bool(self.categorical), is_turned=is_turned)
        excluded = self.target_names if contents is self.target_file else []
        if isinstance(contents, Container):
            found = contents.views(name, chosen, self.id_column)
            return {key: self._part_of_container(key, view, ids) for key, (view, ids) in found.items()}
        if isinstance(contents, Bundle):
            return self._views_of_bundle(contents, name, chosen, excluded, target)
        if is_turned:
            self._choose(contents.source, None, contents.names)  # notes the patterns of `drop` that fit
            contents = transposed(contents, self.drop, has_header=contents.names[:2] != ["x0", "x1"])
        return {name: self._view_of_table(contents, name, excluded)}

    def _views_of_bundle(
        self, bundle: Bundle, name: str, chosen: str | None, excluded: list[str], target: FilePart | None
    ) -> dict[str, FilePart]:
        samples = int(target.filled.sum()) if target else None
        if self.id_column is not None:
            excluded = [*excluded, self.id_column]
            samples = len(bundle.table(self.id_column).filled)
        excluded = [*excluded, *self.side_columns]
        matrices = bundle.views(name, chosen, excluded=excluded, samples_elsewhere=samples)
        if {name, *matrices} & set(self.patterns):
            raise TableError(f"{bundle.source} has no column names to choose from (--columns).")
        return {key: self._part_of_bundle(bundle, key, matrix) for key, matrix in matrices.items()}

    def _view_of_table(self, table: Table, name: str, excluded: list[str]) -> FilePart:
        available = [column for column in self._data_names(table) if column not in excluded]
        names = self._choose(table.source, name, table.names if name in self.columns else available)
        if excluded and not names:
            raise TableError(
                f"{table.source} has no columns of data. Name the target's columns (--target-column), "
                "so that the others are left for the view."
            )
        ids = [column for column in names if column.lower() == "id"]
        if ids and self.id_column is None:
            message = f"{table.source}: column {ids[0]!r} is read as data. To match rows by it, name it with --id."
            warnings.warn(message, stacklevel=2)
        return self._part_of_table(table, names)

    def side(self, name: str) -> FilePart:
        """Read a side column.

        :param name: the column's.
        :return: that column of the first file that has it.
        """
        for contents in self.opened.values():
            with suppress(TableError):
                if isinstance(contents, Bundle):
                    return self._part_of_bundle(contents, name, contents.table(name))
                table = contents.obs([name], self.id_column) if isinstance(contents, Container) else contents
                return self._part_of_table(table, [name])
        raise TableError(
            f"Neither the target's file nor a view's has a column {name!r} (--groups, --sites or --subgroup)."
        )

    def check_arguments_were_used(self, views: Sequence[str]) -> None:
        """Refuse a setting for a view that is not among `views`, and a pattern of `drop` that fitted nothing.

        :param views: the names of the views that were asked for or found.
        """
        by_view = [*self.patterns, *(self.options.samples if isinstance(self.options.samples, Mapping) else ())]
        unknown = [name for name in by_view if name not in views]
        if unknown:
            raise TableError(f"There is no view {listed(unknown)}; the views are {listed(dict.fromkeys(views))}.")
        if self.unused_drop and not self.columns:
            raise TableError(f"No file has a column like {listed(self.unused_drop)} (--drop).")

    def _data_names(self, table: Table) -> list[str]:
        # A named index is data unless it serves as the ids.
        is_ids = table.index and self.id_column not in table.names and table.texts(table.index).is_unique
        others = ("", self.id_column, *self.side_columns, table.index if is_ids else "")
        return [name for name in table.names if name not in others]

    def _choose(self, source: str, view: str | None, names: Sequence[str]) -> list[str]:
        self.unused_drop = [pattern for pattern in self.unused_drop if not matching(names, [pattern])]
        if view is not None and view in self.columns:
            return self._fitted_columns(source, self.columns[view], names)
        return choose(source, names, self.patterns.get(view or "", ()), self.drop)

    def _fitted_columns(self, source: str, needed: Sequence[str], names: Sequence[str]) -> list[str]:
        lacking = set(needed) - set(names)
        is_possible = len(lacking) < len(needed)
        if lacking and not (is_possible and self.options.allow_missing_columns):
            remedy = " To count what it lacks as gaps, pass --allow-missing-columns." * is_possible
            raise TableError(f"{source} has no column {listed(sorted(lacking))}; it has {listed(names)}.{remedy}")
        return [name for name in needed if name not in lacking]

    def _part_of_table(self, table: Table, names: Sequence[str]) -> FilePart:
        ids = read_ids(table, self.id_column)
        if not names:
            raise TableError(f"{table.source} has no columns of data.")
        return FilePart(table.source, table.select(names), table.filled, ids, table)

    def _part_of_container(self, name: str, view: View | Table, ids: Table) -> FilePart:
        if isinstance(view, Table):
            view = view.select(self._choose(view.source, name, view.names))
            return FilePart(view.source, view, ids.filled, read_ids(ids, self.id_column), ids)
        source = f"{ids.source} ({name})"
        names = pd.Index(column_names(view))
        chosen = self._choose(source, name, names.tolist())
        view = take_columns(view, names.get_indexer_for(list(dict.fromkeys(chosen))))
        return FilePart(source, view, ids.filled, read_ids(ids, self.id_column), ids)

    def _part_of_bundle(self, bundle: Bundle, name: str, data: Table | View) -> FilePart:
        source = f"{bundle.source} ({name})"
        rows = len(data.filled) if isinstance(data, Table) else data.shape[0]
        ids = None if self.id_column is None else read_ids(bundle.table(self.id_column), self.id_column)
        if ids is not None and len(ids) != rows:
            raise TableError(f"{source} has {rows} rows but {len(ids)} ids.")
        return FilePart(source, data, np.ones(rows, dtype=bool), ids)
