"""Telling the views, labels and ids of an npz or MATLAB file apart, and turning samples into rows."""

from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from mvdgp_tf.data.tables.arrays import load_variables
from mvdgp_tf.data.tables.options import ReadOptions, TableError, listed
from mvdgp_tf.data.tables.table import Table, as_cells

Matrix: TypeAlias = np.ndarray | sparse.csr_matrix

_LABEL_NAMES = ("y", "label", "labels", "target", "gt", "gnd", "truth", "truelabel")


class Bundle:
    """The variables of one file."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path, self.options = path, options
        self.variables = load_variables(path, options)
        self.is_matlab = path.suffix.lower() == ".mat"

    def views(
        self, name: str, chosen: str | None, *, excluded: list[str], samples_elsewhere: int | None
    ) -> dict[str, Matrix]:
        """The chosen view under `name`, or all views under their own names. `excluded` are the ids and the target."""
        found = self._find_views(excluded, chosen)
        if chosen is None and name in found:
            chosen = name
        if chosen is not None and chosen not in found:
            value = self._variable(chosen)
            found = _name_cells(value) if _is_cell_of_matrices(value) else {chosen: value}
        if not found:
            raise TableError(f"{self.path} has no matrix to use as a view; it has {listed(list(self.variables))}.")
        for key, value in found.items():
            if not _is_numeric(value) or value.ndim not in (1, 2) or 0 in value.shape:
                raise TableError(
                    f"{self.path}: {key!r} must be a matrix of real numbers, not {value.dtype} of shape {value.shape}."
                )
        found = {key: value.reshape(-1, 1) if value.ndim == 1 else value for key, value in found.items()}
        transposed = self._find_transposed(found, samples_elsewhere)
        views = {
            key: self._as_float(key, value.T if key in transposed else value)
            for key, value in found.items()
            if chosen not in found or key == chosen
        }
        return views if len(views) > 1 else {name: next(iter(views.values()))}

    def label_name(self) -> str:
        names = [name for name in self.variables if name.lower() in _LABEL_NAMES]
        if not names and len(self.variables) == 1:
            names = list(self.variables)
        if len(names) != 1:
            raise TableError(
                f"{self.path}: say which of {listed(names or list(self.variables))} is the target, "
                f"as in {self.path}:NAME"
            )
        return names[0]

    def table(self, name: str) -> Table:
        """A variable of labels, targets or ids, with a row per sample."""
        value = self._variable(name)
        if _is_cell_of_matrices(value):  # some collections repeat the labels for each view
            if not all(np.array_equal(copy, value.flat[0]) for copy in value.flat):
                raise TableError(f"{self.path}: the cells of {name!r} differ, so it is not one list of labels.")
            value = value.flat[0]
        if sparse.issparse(value):
            self.options.check_cells(self.path, value.shape[0] * value.shape[1])
            value = value.toarray()
        if value.dtype == object and all(item.size <= 1 for item in value.flat):
            value = np.array([item.item() if item.size else "" for item in value.flat])
        if value.ndim not in (1, 2) or value.size == 0 or value.dtype.kind not in "biufUS":
            raise TableError(f"{self.path}: {name!r} must be a vector or a matrix of numbers or text.")
        self.options.check_cells(self.path, value.size)
        value = value.reshape(len(value), -1)
        if self.is_matlab and value.shape[0] < value.shape[1]:
            value = value.T
        names = [name] if value.shape[1] == 1 else [f"{name}{index}" for index in range(value.shape[1])]
        return Table(str(self.path), names, as_cells(value), np.arange(1, len(value) + 1))

    def _variable(self, name: str) -> Any:
        if name not in self.variables:
            raise TableError(f"{self.path} has no variable {name!r}; it has {listed(list(self.variables))}.")
        return self.variables[name]

    def _find_views(self, excluded: list[str], chosen: str | None) -> dict[str, Any]:
        others = {
            name: value
            for name, value in self.variables.items()
            if name not in excluded and name.lower() not in _LABEL_NAMES
        }
        cell_arrays = [name for name, value in others.items() if _is_cell_of_matrices(value)]
        if len(cell_arrays) == 1:
            return _name_cells(others[cell_arrays[0]])
        if cell_arrays and chosen is None:
            raise TableError(
                f"{self.path} has several cell arrays: {listed(cell_arrays)}. "
                f"Choose one, as in {self.path}:{cell_arrays[0]}"
            )
        matrices = {name: value for name, value in others.items() if _is_numeric(value) and value.ndim >= 2}
        if self.is_matlab:  # where every vector and scalar has two axes
            return {name: value for name, value in matrices.items() if min(value.shape) > 1} or matrices
        return matrices

    def _find_transposed(self, views: dict[str, Any], samples_elsewhere: int | None) -> set[str]:
        """The views whose columns are the samples. The number of samples is the size that all views share."""
        if self.options.samples or not self.is_matlab:
            return set(views) if self.options.samples == "columns" else set()
        shapes = ", ".join(f"{name} {view.shape}" for name, view in views.items())
        sizes = set.intersection(*(set(view.shape) for view in views.values()))
        if not sizes:
            raise TableError(f"{self.path}: the views share no number of samples: {shapes}.")
        labels = [value for name, value in self.variables.items() if name.lower() in _LABEL_NAMES]
        hints = {samples_elsewhere, *(max(value.shape) for value in labels if not _is_cell_of_matrices(value))}
        sizes = sizes & hints or sizes
        if len(sizes) == 1:
            (samples,) = sizes
            oblong = {name for name, view in views.items() if view.shape[0] != view.shape[1]}
            transposed = {name for name in oblong if views[name].shape[0] != samples}
            undecided = [name for name in views.keys() - oblong if (views[name] != views[name].T).sum()]
            if not undecided or (oblong and not transposed):
                return transposed
            if oblong and transposed == oblong:  # square views follow the others
                return set(views)
        raise TableError(
            f"{self.path}: the samples may be the rows or the columns of {shapes}. "
            "Set the samples option to 'rows' or 'columns'."
        )

    def _as_float(self, name: str, value: Any) -> Matrix:
        is_sparse = sparse.issparse(value)
        self.options.check_cells(self.path, max(*value.shape, value.nnz) if is_sparse else value.size)
        matrix = sparse.csr_matrix(value, dtype=np.float64) if is_sparse else np.ascontiguousarray(value, np.float64)
        rows, columns = (abs(matrix) == np.inf).nonzero()
        if len(rows):
            raise TableError(f"{self.path}: {name!r} is infinite in sample {rows[0] + 1}, column {columns[0] + 1}.")
        return matrix


def _is_numeric(value: Any) -> bool:
    return value.dtype.kind in "biuf"


def _is_cell_of_matrices(value: Any) -> bool:
    return value.dtype == object and any(_is_numeric(item) and max(item.shape) > 1 for item in value.flat)


def _name_cells(cell_array: np.ndarray) -> dict[str, Any]:
    return {f"view{index}": value for index, value in enumerate(cell_array.ravel(order="F"))}
