"""An `.h5ad` or `.h5mu` file: its matrices as views, and `obs` as a table."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from mvdgp_tf.data.frames import NamedSparse, View, is_mudata, obs_column
from mvdgp_tf.data.tables.hdf5 import read_hdf5
from mvdgp_tf.data.tables.options import ReadOptions, TableError
from mvdgp_tf.data.tables.table import Table
from mvdgp_tf.data.text import listed


class _AnnotatedMatrix(NamedTuple):
    """One matrix of a file, with the tables that describe its rows and its columns."""

    values: Any
    obs: pd.DataFrame
    var: pd.DataFrame


class Container:
    """An AnnData or a MuData, read from its file.

    :param source: the file's name in messages.
    :param path: the file.
    :param options: where the samples are, and the size limit.
    """

    def __init__(self, source: str, path: Path, options: ReadOptions) -> None:
        self.source = source
        self.options = options
        self.data = read_hdf5(source, path, options)

    def views(self, name: str, chosen: str | None, id_column: str | None) -> dict[str, tuple[View | Table, Table]]:
        """Take the chosen matrix, or else the X of an AnnData or of each modality.

        :param name: the view's name. It chooses the modality of that name, if there is one.
        :param chosen: a part such as "layers.counts", "raw", "obsm.X_pca", "rna" or "rna.layers.counts".
        :param id_column: a column of `obs` that holds the ids.
        :return: one matrix under `name`, or each modality under its own name, each with a table of its rows' ids.
        """
        matrices = self._matrices()
        if chosen is not None:
            parts = {name: chosen}
        elif not is_mudata(self.data):
            parts = {name: "X"}
        elif name in self.data.mod:
            parts = {name: name}
        else:
            parts = {modality: modality for modality in self.data.mod}
        views = {}
        for key, part in parts.items():
            matrix = self._find(matrices, part)
            if (self.options.axis(key) or self.options.axis(name)) == "columns":
                matrix = _AnnotatedMatrix(matrix.values.T, obs=matrix.var, var=matrix.obs)
            ids = matrix.obs.filter([id_column])
            if id_column in self.data.obs and ids.empty:
                ids = self.data.obs[[id_column]].reindex(matrix.obs.index)
            views[key] = (self._as_view(part, matrix), self._table(ids))
        return views

    def obs(self, names: Sequence[str], id_column: str | None) -> Table:
        """Take columns of `obs`, such as the target.

        :param names: the columns.
        :param id_column: a column of `obs` that holds the ids.
        :return: a table of those columns and the ids.
        """
        if not names:
            known = listed(self.data.obs.columns)
            raise TableError(f"{self.source}: name the target's column of obs (--target-column); it has {known}.")
        try:
            columns = {name: obs_column(self.data, name) for name in names}
        except ValueError as error:
            raise TableError(f"{self.source}: {error}") from None
        return self._table(self.data.obs.filter([id_column]).assign(**columns))

    def _matrices(self) -> dict[str, _AnnotatedMatrix]:
        """Every matrix of the file, by the part that chooses it."""
        if not is_mudata(self.data):
            return _matrices_of(self.data)
        matrices: dict[str, _AnnotatedMatrix] = {}
        for modality, data in self.data.mod.items():
            matrices |= {f"{modality}.{part}": matrix for part, matrix in _matrices_of(data).items()}
        # Under each modality's name a MuData keeps a mask of its rows.
        embeddings = [key for key in self.data.obsm if key not in self.data.mod]
        return matrices | {f"obsm.{key}": _embedding(self.data, key) for key in embeddings}

    def _find(self, matrices: dict[str, _AnnotatedMatrix], part: str) -> _AnnotatedMatrix:
        dotted = part.replace("/", ".")  # as tools for HDF5 show the same part
        for key in (part, dotted, f"{dotted}.X"):
            if key in matrices:
                return matrices[key]
        problem = f"{self.source} has no matrix {part!r}"
        choices = list(matrices)
        if is_mudata(self.data) and part in self.data.mod:
            problem = f"{self.source}: the modality {part!r} has no matrix X"
            choices = [key for key in matrices if key.startswith(f"{part}.")] or choices
        elif is_mudata(self.data) and "." not in dotted:
            problem = f"{self.source} has no modality {part!r}"
        if not choices:
            raise TableError(f"{problem}, nor any other.")
        raise TableError(f"{problem}. Choose one of {listed(choices, 20)}, as in {self.source}:{choices[0]}")

    def _as_view(self, part: str, matrix: _AnnotatedMatrix) -> View | Table:
        if sparse.issparse(matrix.values):
            view = NamedSparse(matrix.values)
            view.columns = matrix.var.index
            return view
        if isinstance(matrix.values, pd.DataFrame):  # `obsm` may hold tables, with categories and dates
            return Table.of(f"{self.source}:{part}", matrix.values)
        if matrix.values.ndim != 2:
            raise TableError(f"{self.source}: {part!r} must be a matrix, not of shape {matrix.values.shape}.")
        return pd.DataFrame(np.asarray(matrix.values), matrix.obs.index, matrix.var.index, copy=False)

    def _table(self, obs: pd.DataFrame) -> Table:
        return Table.of(self.source, obs.reset_index(names="obs_names"), "obs_names")


def _matrices_of(data: Any) -> dict[str, _AnnotatedMatrix]:
    """Those of one AnnData."""
    matrices = {"X": _AnnotatedMatrix(data.X, data.obs, data.var)}
    for key, layer in data.layers.items():
        matrices[f"layers.{key}"] = _AnnotatedMatrix(layer, data.obs, data.var)
    if data.raw is not None:
        matrices["raw.X"] = _AnnotatedMatrix(data.raw.X, data.obs, data.raw.var)
    for key in data.obsm:
        matrices[f"obsm.{key}"] = _embedding(data, key)
    return {part: matrix for part, matrix in matrices.items() if matrix.values is not None}


def _embedding(data: Any, key: str) -> _AnnotatedMatrix:
    """An entry of `obsm`. The columns of an array are called KEY_0, KEY_1, ..."""
    values = data.obsm[key]
    if values.ndim == 1:
        values = values[:, None]
    names = values.columns if isinstance(values, pd.DataFrame) else [f"{key}_{at}" for at in range(values.shape[1])]
    return _AnnotatedMatrix(values, data.obs, pd.DataFrame(index=names))
