"""An `.h5ad` or `.h5mu` file: its matrices as views, and `obs` as a table."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from mvdgp_tf.data.frames import View, is_mudata, obs_column, to_native
from mvdgp_tf.data.tables.hdf5 import read_hdf5
from mvdgp_tf.data.tables.options import ReadOptions, TableError
from mvdgp_tf.data.tables.table import Table
from mvdgp_tf.data.text import listed


class Container:
    def __init__(self, source: str, path: Path, options: ReadOptions) -> None:
        self.source, self.options, self.data = source, options, read_hdf5(source, path, options)

    def views(self, name: str, chosen: str | None, id_column: str | None) -> dict[str, tuple[View, Table]]:
        """The chosen modality under `name`, or all under their own names, each with its rows' ids."""
        found = dict(self.data.mod) if is_mudata(self.data) else {name: self.data}
        if chosen is not None and chosen not in found:
            raise TableError(f"{self.source} has no modality {chosen!r}; it has {listed(found)}.")
        views = {}
        for key, data in {name: found[chosen or name]}.items() if (chosen or name) in found else found.items():
            if (self.options.axis(key) or self.options.axis(name)) == "columns":
                data = data.T
            ids = data.obs.filter([id_column])
            if id_column in self.data.obs and ids.empty:
                ids = self.data.obs[[id_column]].reindex(data.obs_names)
            views[key] = to_native(data), self._table(ids)
        return views

    def obs(self, names: Sequence[str], id_column: str | None) -> Table:
        if not names:
            known = listed(self.data.obs.columns)
            raise TableError(f"{self.source}: name the target's column of obs (--target-column); it has {known}.")
        try:
            columns = {name: obs_column(self.data, name) for name in names}
        except ValueError as error:
            raise TableError(f"{self.source}: {error}") from None
        return self._table(self.data.obs.filter([id_column]).assign(**columns))

    def _table(self, obs: pd.DataFrame) -> Table:
        return Table.of(self.source, obs.reset_index(names="obs_names"), "obs_names")
